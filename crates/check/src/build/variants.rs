//! Building a port with one source file changed, in a scratch copy of its inputs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use alloy_primitives::{B256, keccak256};
use serde::Deserialize;
use serde_json::{Value, json};
use shadowtest_evm::{At, Error, Result};
use shadowtest_recording::files;

use super::artifact::{Artifact, MAX_BYTES};
use super::tools::Failed;
use super::{Build, Stamp};

/// Files beside the manifest are copied too, for scripts and settings, unless they are this large.
const MAX_NEIGHBOUR_BYTES: u64 = 1 << 20;

/// The inputs of a build.
pub(crate) struct Variants<'a> {
    build: &'a Build,
    inputs: BTreeMap<PathBuf, Vec<u8>>,
    /// A hash of the recipe, all inputs and the installed compiler.
    key: B256,
}

impl Build {
    pub(crate) fn variants(&self) -> Result<Variants<'_>> {
        let (json, path) = self.built()?;
        let stamp = Stamp::deserialize(&json["builtFrom"]).invalid_at(&path)?;
        let read =
            |input: &PathBuf| Ok((input.clone(), files::read(&self.base.join(input), MAX_BYTES)?));
        let inputs = stamp.inputs.keys().map(read).collect::<Result<_>>()?;
        let key = keccak256(format!("{}{:?}", json!(stamp), self.compiler_stamp()));
        Ok(Variants { build: self, inputs, key })
    }
}

impl Variants<'_> {
    /// Fails unless the unchanged port builds in a scratch folder. Otherwise every variant would
    /// seem to be one that does not compile.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        self.cached(None)?.map(drop).map_err(|cause| {
            Error::Port(format!("the port does not build from a copy of its inputs: {cause}"))
        })
    }

    /// The inputs that are text.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.inputs.iter().filter_map(|(path, bytes)| Some((&**path, str::from_utf8(bytes).ok()?)))
    }

    /// Builds the port with `text` in place of `file`. Returns `None` if that does not build.
    pub(crate) fn build(&self, file: &Path, text: &str) -> Result<Option<Artifact>> {
        Ok(self.cached(Some((file, text)))?.ok())
    }

    fn cached(&self, change: Option<(&Path, &str)>) -> Result<Result<Artifact, String>> {
        let path = files::cache_path(format!(
            "variants/{:x}/{:x}.json",
            self.key,
            keccak256(format!("{change:?}"))
        ))?;
        let _lock = files::lock(&path)?;
        let known =
            fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        // Under nextest each mutant's process lists the mutants again, and all lists must agree.
        let run = json!(std::env::var("NEXTEST_RUN_ID").ok());
        let holds = |json: &Value| {
            json["failed"].is_null()
                || json["diagnosed"] == true
                || (run.is_string() && json["run"] == run)
        };
        let json = match known.filter(holds) {
            Some(json) => json,
            None => {
                let json = match (self.run(change)?, change) {
                    (Ok(json), _) => json,
                    (Err(Failed { cause, is_diagnosed: false }), Some((file, _)))
                        if self.build.diagnoses() =>
                    {
                        let file = file.display();
                        return Err(Error::Port(format!(
                            "the compiler broke down on a mutant of {file}: {cause}"
                        )));
                    }
                    (Err(failed), Some(_)) => {
                        json!({ "failed": failed.cause, "diagnosed": failed.is_diagnosed, "run": run })
                    }
                    // This failure is not cached, since the user may yet supply a missing file.
                    (Err(failed), None) => return Ok(Err(failed.cause)),
                };
                files::write(&path, json.to_string().as_bytes())?;
                json
            }
        };
        Ok(match json["failed"].as_str() {
            Some(cause) => Err(cause.into()),
            None => Artifact::from_json(&json, &path, Some(files::folder_of(&path)))
                .map_err(|error| error.to_string()),
        })
    }

    fn run(&self, change: Option<(&Path, &str)>) -> Result<Result<Value, Failed>> {
        let scratch = tempfile::tempdir().io_at(&std::env::temp_dir())?;
        // The whole path is mirrored, so that inputs above the manifest's folder stay inside.
        let base = self.build.base.join(".").canonicalize().io_at(&self.build.base)?;
        let base_copy = scratch.path().join(
            base.components()
                .filter(|part| matches!(part, Component::Normal(_)))
                .collect::<PathBuf>(),
        );
        fs::create_dir_all(&base_copy).io_at(&base_copy)?;

        let neighbours =
            base.read_dir().io_at(&base)?.flatten().map(|entry| PathBuf::from(entry.file_name()));
        let small = |name: &PathBuf| {
            base.join(name)
                .metadata()
                .is_ok_and(|file| file.is_file() && file.len() < MAX_NEIGHBOUR_BYTES)
        };
        let product =
            |name: &PathBuf| self.build.output.as_ref() == Some(name) || files::is_hidden(name);
        let program = self
            .build
            .command
            .first()
            .map(PathBuf::from)
            .filter(|program| program.is_relative() && small(program));
        for name in neighbours
            .filter(|name| small(name) && !product(name))
            .chain(program)
            .chain(self.inputs.keys().cloned())
        {
            if name.is_absolute() {
                return Ok(Err(format!(
                    "{} is an absolute path, which a copy cannot stand in for",
                    name.display()
                )
                .into()));
            }
            let copy = base_copy.join(&name);
            files::create_parent(&copy)?;
            fs::copy(base.join(&name), &copy).io_at(&copy)?;
        }
        if let Some((file, text)) = change {
            files::write(&base_copy.join(file), text.as_bytes())?;
        }
        let copy = Build { base: base_copy, ..self.build.clone() };
        Ok(copy.run().map(|(mut json, _)| {
            json["sources"].take();
            json
        }))
    }
}
