//! Building with forge, whose settings come from the environment as well as from the project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use alloy_primitives::keccak256;
use itertools::Itertools;
use serde_json::Value;
use shadowtest_evm::ensure;
use shadowtest_recording::files;
use walkdir::WalkDir;

use super::Build;
use super::artifact::MAX_BYTES;
use super::tools::{Built, compile, keys, run, text};

const CONFIG: &str = "foundry.toml";

/// Variables that say where Foundry is installed or what it prints, and not what it builds.
const IRRELEVANT: [&str; 2] = ["FOUNDRY_DIR", "FOUNDRY_DISABLE_NIGHTLY_WARNING"];

/// One of forge's artifacts of the contract.
struct Candidate {
    source: PathBuf,
    path: PathBuf,
    json: Value,
}

impl Build {
    pub(super) fn forge(&self) -> Built {
        let project = self.source.clone().unwrap_or_default();
        let root = self.base.join(".").join(&project);
        let named =
            self.contract.as_deref().ok_or("it needs the `contract` to take from the project")?;
        let (file, contract) =
            named.rsplit_once(':').map_or((None, named), |(file, name)| (Some(file), name));
        compile(self.command()?.current_dir(&root).arg("build"), "Compiler run failed")?;
        let config = run(self.command()?.current_dir(&root).args(["config", "--json"]))?;
        let config: Value = serde_json::from_str(&config).map_err(text)?;

        let mut found = candidates(&root, &config, contract)?;
        found.retain(|it| file.is_none_or(|file| it.source == Path::new(file)));
        let sources = found.iter().map(|it| format!("{}:{contract}", it.source.display()));
        let sources = sources.unique().collect_vec();
        ensure!(
            sources.len() <= 1,
            "several contracts are named {contract}; choose one of {}",
            sources.join(", ")
        );
        let Candidate { path, json, .. } = (found.into_iter().max_by_key(Candidate::rank))
            .ok_or_else(|| format!("forge built no contract `{named}`"))?;
        let inputs =
            keys(&json["metadata"]["sources"]).map(|source| project.join(source)).collect();
        Ok((self.restate(&path, Some(&root))?, inputs))
    }

    /// The project's files of settings, from the manifest's folder.
    pub(super) fn forge_configuration(&self) -> Vec<PathBuf> {
        let project = self.source.clone().unwrap_or_default();
        let mut files = vec![project.join(CONFIG), project.join("remappings.txt")];
        files.extend(extended(&self.base.join(&files[0])).map(|base| project.join(base)));
        files.retain(|file| self.base.join(file).exists());
        files
    }

    /// What forge takes its settings from outside the project's own files: variables, also those in
    /// `.env`, and other configurations. It goes into a hash, and is never shown.
    pub(super) fn forge_environment(&self) -> BTreeMap<String, String> {
        let is_setting = |name: &str| {
            let name = name.to_uppercase();
            (name.starts_with("FOUNDRY_") || name.starts_with("DAPP_"))
                && !IRRELEVANT.contains(&&*name)
        };
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let mut settings: BTreeMap<_, _> = variables.filter(|(name, _)| is_setting(name)).collect();

        let project = self.base.join(".").join(self.source.clone().unwrap_or_default());
        let project = project.canonicalize().unwrap_or(project);
        let root = project.ancestors().find(|it| it.join(CONFIG).exists()).unwrap_or(&project);
        let dotenv = [root, &project].map(|folder| read(&folder.join(".env")).unwrap_or_default());
        for line in dotenv.iter().flat_map(|text| text.lines()) {
            let assignment = line.trim().trim_start_matches("export ").split_once('=');
            if let Some((name, value)) = assignment.filter(|(name, _)| is_setting(name.trim())) {
                let value = value.trim().trim_matches(['"', '\'']);
                settings.entry(name.trim().into()).or_insert(value.into());
            }
        }

        let others = [
            settings.get("FOUNDRY_CONFIG").map(|file| root.join(file)),
            (root != project).then(|| root.join(CONFIG)),
            (root != project).then(|| root.join("remappings.txt")),
            std::env::home_dir().map(|home| home.join(".foundry").join(CONFIG)),
        ];
        let others = others.iter().flatten().flat_map(|file| {
            extended(file).map(|base| files::folder_of(file).join(base)).chain([file.clone()])
        });
        let hashes = others.filter_map(|file| read(&file)).map(|text| keccak256(text).to_string());
        settings.extend(hashes.map(|hash| (hash, String::new())));
        settings
    }
}

impl Candidate {
    /// Of several builds of one source, the default profile's by the newest compiler is taken.
    fn rank(&self) -> (bool, Vec<u64>) {
        let name = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let is_default = name.split('.').skip(1).all(|part| part.parse::<u64>().is_ok());
        let version = self.json["metadata"]["compiler"]["version"].as_str().unwrap_or_default();
        (is_default, version.split(['.', '+', '-']).map_while(|part| part.parse().ok()).collect())
    }
}

/// forge adds a compiler's version or a profile's name to the artifacts of a source that it builds
/// more than once, as in `C.0.8.20.json`. `contract` may have that addition too.
fn candidates(root: &Path, config: &Value, contract: &str) -> Result<Vec<Candidate>, String> {
    let json = |path: &Path| -> Result<Value, String> {
        serde_json::from_slice(&files::read(path, MAX_BYTES).map_err(text)?).map_err(text)
    };
    let folder = |key: &str, default| root.join(config[key].as_str().unwrap_or(default));
    let index = json(&folder("cache_path", "cache").join("solidity-files-cache.json")).ok();
    let index = index.filter(|_| config["cache"] != false);
    let mut found = Vec::new();
    for entry in WalkDir::new(folder("out", "out")).sort_by_file_name().into_iter().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if !(name.starts_with(&format!("{contract}.")) && name.ends_with(".json")) {
            continue;
        }
        let json = json(entry.path())?;
        let source =
            keys(&json["metadata"]["settings"]["compilationTarget"]).next().unwrap_or_default();
        // forge leaves behind the artifacts of deleted sources, and of compilers no longer used.
        let listed = index.as_ref().and_then(|it| it["files"][source.to_str()?].get("artifacts"));
        let is_current =
            listed.is_none_or(|listed| listed.to_string().contains(&format!("/{name}\"")));
        if root.join(&source).is_file() && is_current {
            found.push(Candidate { source, path: entry.into_path(), json });
        }
    }
    Ok(found)
}

/// The files that any profile of a configuration `extends`, from its own folder.
fn extended(config: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let table: toml::Table = read(config).and_then(|text| text.parse().ok()).unwrap_or_default();
    let profiles =
        table.get("profile").and_then(toml::Value::as_table).cloned().unwrap_or_default();
    profiles.into_iter().filter_map(|(_, profile)| {
        let extends = profile.get("extends")?;
        Some(extends.get("path").unwrap_or(extends).as_str()?.into())
    })
}

fn read(path: &Path) -> Option<String> {
    Some(files::text(&files::read(path, MAX_BYTES).ok()?).into_owned())
}
