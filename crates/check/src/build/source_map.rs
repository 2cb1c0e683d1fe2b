//! From instructions back to lines of source.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use shadowtest_evm::Result;
use shadowtest_recording::files;

use super::artifact::{Artifact, MAX_BYTES};

/// The source of each instruction of a port, as far as its artifact tells.
#[derive(Debug, Default)]
pub struct SourceMap<'a> {
    files: BTreeMap<u64, SourceFile<'a>>,
    /// The file and bytes of each instruction, by its position.
    spans: Vec<Option<(u64, Range<usize>)>>,
}

/// A source file.
#[derive(Debug)]
pub struct SourceFile<'a> {
    /// Where it is.
    pub path: &'a Path,
    /// What it holds.
    pub text: String,
    line_starts: Vec<usize>,
}

/// The source of one instruction.
#[derive(Clone, Debug)]
pub struct Location<'a> {
    /// Its file.
    pub file: &'a SourceFile<'a>,
    /// The line on which it starts, from one.
    pub line: usize,
    /// Its bytes in the file.
    pub span: Range<usize>,
}

impl<'a> SourceMap<'a> {
    /// Reads the sources of an artifact. It is empty if the artifact has no map.
    pub fn new(artifact: &'a Artifact) -> Result<Self> {
        let mut map = Self::default();
        for (id, path) in &artifact.sources {
            let text = files::text(&files::read(path, MAX_BYTES)?).into_owned();
            let line_starts =
                std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
            map.files.insert(*id, SourceFile { path, text, line_starts });
        }
        // An entry is `start:length:file`, and a field that is left out repeats the last one.
        let mut fields = [None::<usize>; 3];
        for entry in artifact.source_map.iter().flat_map(|map| map.split(';')) {
            for (field, text) in
                fields.iter_mut().zip(entry.split(':')).filter(|(_, text)| !text.is_empty())
            {
                *field = text.parse().ok();
            }
            map.spans.push(match fields {
                [Some(start), Some(length), Some(file)] => {
                    Some((file as u64, start..start.saturating_add(length)))
                }
                _ => None,
            });
        }
        Ok(map)
    }

    /// Whether it can locate nothing.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() || self.spans.is_empty()
    }

    /// The source of the instruction at `position`.
    pub fn locate(&self, position: usize) -> Option<Location<'_>> {
        let (file, span) = self.spans.get(position)?.clone()?;
        let file = self.files.get(&file).filter(|file| span.start < file.text.len())?;
        Some(Location {
            file,
            line: file.line_starts.partition_point(|start| *start <= span.start),
            span,
        })
    }
}

impl Location<'_> {
    /// The whole of its first line.
    pub(crate) fn line_text(&self) -> &str {
        self.file.text[self.file.line_starts[self.line - 1]..].lines().next().unwrap_or_default()
    }
}
