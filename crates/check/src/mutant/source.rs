//! Mutants of one operator in the source. They are built in a scratch folder and cached.

use std::path::Path;

use itertools::Itertools;
use rayon::prelude::*;
use shadowtest_evm::Result;
use similar::TextDiff;

use super::lexer::{Language, Swap, swaps};
use super::{Change, Mutant, spread};
use crate::build::{Artifact, Build, SourceMap, Variants};
use crate::code::Program;

/// Folders of other people's code.
const DEPENDENCIES: [&str; 3] = ["lib", "node_modules", "dependencies"];

/// One operator that can be changed.
struct Edit<'a> {
    name: String,
    path: &'a Path,
    text: &'a str,
    line: usize,
    swap: Swap,
}

/// The names of all possible mutants. None is built, so some of them may not compile.
pub(super) fn names(build: &Build) -> Result<Vec<String>> {
    Ok(edits(&build.variants()?).into_iter().map(|edit| edit.name).collect())
}

fn edits<'a>(variants: &'a Variants<'_>) -> Vec<Edit<'a>> {
    let own = |path: &Path| {
        path.iter().next().is_some_and(|top| !DEPENDENCIES.iter().any(|folder| top == *folder))
    };
    let files = variants
        .sources()
        .filter(|(path, _)| own(path))
        .filter_map(|(path, text)| Some((path, text, Language::of(path)?)))
        .collect_vec();
    let mut edits = Vec::new();
    for &(path, text, language) in &files {
        let shared = files.iter().filter(|(other, ..)| other.file_name() == path.file_name());
        let file = if shared.count() > 1 {
            path.as_os_str()
        } else {
            path.file_name().unwrap_or_default()
        };
        for swap in swaps(text, language) {
            let before = &text[..swap.span.start];
            let line = before.matches('\n').count() + 1;
            let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
            let name = format!("{}:{line}:{column}_{}", file.display(), swap.label);
            edits.push(Edit { name, path, text, line, swap });
        }
    }
    edits
}

pub(super) fn mutants(build: &Build, artifact: &Artifact, count: usize) -> Result<Vec<Mutant>> {
    let variants = build.variants()?;
    variants.check_unchanged()?;
    let all = edits(&variants);
    let (program, map) = (Program::new(&artifact.runtime), SourceMap::new(artifact)?);

    let build =
        |&Edit { ref name, path, text, line, ref swap }: &Edit<'_>| -> Result<Option<Mutant>> {
            let changed = [&text[..swap.span.start], swap.new, &text[swap.span.end..]].concat();
            // A mutant that does not build, or builds to the same code, tests nothing.
            let Some(built) =
                variants.build(path, &changed)?.filter(|built| built.runtime != artifact.runtime)
            else {
                return Ok(None);
            };
            let on_line = |at: &usize| {
                map.locate(*at).is_some_and(|found| {
                    found.line == line
                        && found.file.path.ends_with(
                            path.components()
                                .filter(|part| matches!(part, std::path::Component::Normal(_)))
                                .collect::<std::path::PathBuf>(),
                        )
                })
            };
            let diff =
                TextDiff::from_lines(text, &changed).unified_diff().context_radius(2).to_string();
            Ok(Some(Mutant {
                name: name.clone(),
                diff: format!(
                    "{}:{line}\n{}",
                    path.display(),
                    diff.split_once('\n').map_or("", |(_, lines)| lines)
                ),
                offsets: (0..program.instructions.len())
                    .filter(on_line)
                    .map(|at| program.instructions[at].pc)
                    .collect(),
                change: Change::Rebuilt(Box::new(built)),
            }))
        };

    let (mut order, mut mutants) = (spread(all.len()), Vec::new());
    while let batch @ [_, ..] = &order.by_ref().take(count - mutants.len()).collect_vec()[..] {
        let built: Vec<_> = batch
            .par_iter()
            .map(|&at| Ok(build(&all[at])?.map(|mutant| (at, mutant))))
            .collect::<Result<_>>()?;
        mutants.extend(built.into_iter().flatten());
    }
    Ok(mutants.into_iter().sorted_by_key(|(at, _)| *at).map(|(_, mutant)| mutant).collect())
}
