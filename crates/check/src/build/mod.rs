//! Building a port. A build is done again only if its recipe or the content of an input changed.

mod artifact;
mod forge;
mod source_map;
mod tools;
mod variants;
mod vyper;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use alloy_primitives::{B256, keccak256};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shadowtest_evm::{At, Error, Result};
use shadowtest_recording::files;
use walkdir::WalkDir;

pub use self::artifact::Artifact;
use self::artifact::{FE_OUTPUTS, MAX_BYTES, has_hash};
pub use self::source_map::{Location, SourceFile, SourceMap};
use self::tools::Failed;
pub(crate) use self::variants::Variants;

/// A `[port.NAME.build]` table. Its paths are taken from the manifest's folder.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Build {
    tool: Tool,
    /// The source file, or for forge and Fe the project's folder.
    source: Option<PathBuf>,
    contract: Option<String>,
    /// For solc: an interface in the source, for a contract that dispatches its own calls.
    interface: Option<String>,
    /// The program with its first arguments, in place of the tool's usual name.
    #[serde(default)]
    command: Vec<String>,
    /// The `settings` of solc's standard JSON.
    #[serde(default)]
    settings: toml::Table,
    /// Files and folders that the result depends on, beside those that the tool reports.
    #[serde(default)]
    inputs: Vec<PathBuf>,
    /// The file that a command writes.
    output: Option<PathBuf>,
    /// Where to keep the artifact in place of the cache, so that it can be committed.
    #[serde(skip_serializing)]
    pub(super) keep: Option<PathBuf>,
    #[serde(skip)]
    base: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Tool {
    Solc,
    Vyper,
    Forge,
    Fe,
    Command,
}

/// What an artifact was built from.
#[derive(Deserialize, Serialize)]
struct Stamp {
    recipe: B256,
    inputs: BTreeMap<PathBuf, B256>,
}

/// Where a port's code comes from.
#[derive(Clone, Debug)]
pub enum CodeSource {
    /// Hex, raw bytes or a compiler's artifact.
    File(PathBuf),
    /// A build.
    Build(Box<Build>),
}

impl Build {
    pub(crate) fn within(self, base: &Path) -> Self {
        Self { base: base.into(), ..self }
    }

    /// The artifact, built by whichever process gets here first if it is missing or out of date.
    pub fn artifact(&self) -> Result<Artifact> {
        let ((json, path), base) =
            (self.built()?, std::path::absolute(self.base.join(".")).io_at(&self.base)?);
        Artifact::from_json(&json, &path, Some(&base))
    }

    /// The artifact as it is kept, and where.
    fn built(&self) -> Result<(Value, PathBuf)> {
        let base = std::path::absolute(self.base.join(".")).io_at(&self.base)?;
        let recipe = self.recipe();
        let place = keccak256(format!(
            "{}{recipe}{:?}",
            base.display(),
            self.keep.is_none().then(|| self.compiler_stamp())
        ));
        let cached = files::cache_path(format!("builds/{place:x}.json"))?;
        let path = self.keep.as_ref().map_or(cached, |keep| self.base.join(keep));
        if let Ok(json) = self.current(&path, recipe)? {
            return Ok((json, path));
        }
        // One lock for the folder, since two builds in it may write the same files.
        let _lock = files::lock(&files::cache_path(format!(
            "builds/{:x}",
            keccak256(base.display().to_string())
        ))?)?;
        let stale = match self.current(&path, recipe)? {
            Ok(json) => return Ok((json, path)),
            Err(stale) => stale,
        };

        let started = std::time::SystemTime::now();
        let (mut json, reported) = self.run().map_err(|Failed { cause, .. }| {
            let stale = stale.filter(|_| self.keep.is_some());
            let stale =
                stale.map(|why| format!("{} is out of date, since {why}, and ", path.display()));
            Error::Port(format!("{}the build failed: {cause}", stale.unwrap_or_default()))
        })?;
        let mut inputs = BTreeMap::new();
        for input in reported.into_iter().chain(self.declared_inputs()?) {
            let file = self.base.join(&input);
            let bytes = files::read(&file, MAX_BYTES)?;
            // A file saved during the build may not be in the artifact, so it gets a zero hash.
            let modified = file.metadata().and_then(|metadata| metadata.modified()).io_at(&file)?;
            let during = (started..=std::time::SystemTime::now()).contains(&modified);
            inputs.insert(input, if during { B256::ZERO } else { keccak256(bytes) });
        }
        json["builtFrom"] = json!(Stamp { recipe, inputs });
        files::write(&path, format!("{json:#}\n").as_bytes())?;
        Ok((json, path))
    }

    /// A hash of the table, and of the settings that its tool finds elsewhere.
    fn recipe(&self) -> B256 {
        let mut recipe = json!(self);
        // A command may well run forge.
        let environment =
            matches!(self.tool, Tool::Forge | Tool::Command).then(|| self.forge_environment());
        if let Some(environment) = environment.filter(|it| !it.is_empty()) {
            recipe["environment"] = json!(environment);
        }
        if self.tool == Tool::Fe {
            recipe["outputs"] = json!(FE_OUTPUTS);
        }
        keccak256(recipe.to_string())
    }

    /// The artifact at `path` if it is up to date, or else why not, if there is one.
    fn current(&self, path: &Path, recipe: B256) -> Result<Result<Value, Option<String>>> {
        if !path.exists() {
            return Ok(Err(None));
        }
        let json: Value =
            serde_json::from_slice(&files::read(path, MAX_BYTES)?).unwrap_or_default();
        let stamp = match Stamp::deserialize(&json["builtFrom"]) {
            Ok(stamp) => stamp,
            Err(_) if self.keep.is_none() => return Ok(Err(None)),
            Err(_) => {
                return Err(Error::invalid(
                    path,
                    "was not written by a build, and `keep` would overwrite it",
                ));
            }
        };
        if stamp.recipe != recipe {
            return Ok(Err(Some("its [build] table or its tool's settings have changed".into())));
        }
        let new =
            self.declared_inputs()?.into_iter().find(|input| !stamp.inputs.contains_key(input));
        let changed = |(input, hash): &(&PathBuf, &B256)| {
            !has_hash(&self.base.join(input), **hash).unwrap_or(false)
        };
        match new.as_ref().or(stamp.inputs.iter().find(changed).map(|(input, _)| input)) {
            Some(input) => Ok(Err(Some(format!("{} has changed", input.display())))),
            None => Ok(Ok(json)),
        }
    }

    /// Every file under the inputs that are known before building.
    fn declared_inputs(&self) -> Result<Vec<PathBuf>> {
        let implied = match (self.tool, &self.source) {
            (Tool::Fe, Some(source)) => vec![source.clone()],
            (Tool::Forge, _) => self.forge_configuration(),
            _ => Vec::new(),
        };
        let products: Vec<_> =
            self.output.iter().chain(&self.keep).map(|product| self.base.join(product)).collect();
        let mut found = Vec::new();
        for input in self.inputs.iter().chain(&implied) {
            let root = self.base.join(input);
            let visible =
                |entry: &walkdir::DirEntry| entry.depth() == 0 || !files::is_hidden(entry.path());
            for entry in WalkDir::new(&root).follow_links(true).into_iter().filter_entry(visible) {
                let path = entry.io_at(&root)?.into_path();
                if path.is_file() && !products.contains(&path) {
                    found.push(path.strip_prefix(&self.base).unwrap_or(&path).into());
                }
            }
        }
        Ok(found)
    }
}
