//! The manifest, and the options that override it or stand in for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Deserialize;

use crate::error::{At, Error, Result};
use crate::files;
use crate::port::{PortSpec, PortTable, Target};
use crate::rules::Rules;

/// The manifest's name, unless an option gives another.
pub const MANIFEST: &str = "shadowtest.toml";

const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// What a run is to check.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The folder of the manifest.
    pub base: PathBuf,
    /// Recordings, or folders of them.
    pub fixtures: Vec<PathBuf>,
    /// Whether having no recordings at all is ignored in place of failing.
    pub fixtures_optional: bool,
    /// The forks of each chain.
    pub rules: Rules,
    /// The ports, by name.
    pub ports: Vec<PortSpec>,
}

/// Settings from the command line or the environment.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What relative paths in these options start from.
    pub root: PathBuf,
    /// Where [`MANIFEST`] is looked for.
    pub home: PathBuf,
    /// Another manifest.
    pub config: Option<PathBuf>,
    /// Recordings in place of the manifest's.
    pub fixtures: Vec<PathBuf>,
    /// Recordings beside the manifest's.
    pub more_fixtures: Vec<PathBuf>,
    /// An address, a code hash or a file of code.
    pub replaces: Option<String>,
    /// The port's code.
    pub runtime: Option<PathBuf>,
    /// Other manifests, whose ports are checked too.
    pub imports: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    #[serde(default)]
    fixtures: Vec<PathBuf>,
    #[serde(default)]
    fixtures_optional: bool,
    #[serde(default)]
    chain: Rules,
    #[serde(default)]
    port: BTreeMap<String, PortTable>,
}

impl Options {
    /// Fills in from `SHADOWTEST_<OPTION>` whatever has not been set.
    pub fn or_from_env(mut self) -> Self {
        let variable =
            |name| std::env::var_os(format!("SHADOWTEST_{name}")).filter(|value| !value.is_empty());
        self.config = self.config.or(variable("CONFIG").map(Into::into));
        self.runtime = self.runtime.or(variable("RUNTIME").map(Into::into));
        self.replaces =
            self.replaces.or(variable("REPLACES").map(|value| value.to_string_lossy().into()));
        if let Some(paths) = variable("FIXTURES").filter(|_| self.fixtures.is_empty()) {
            self.more_fixtures
                .extend(std::env::split_paths(&paths).filter(|path| path != Path::new("")));
        }
        self
    }
}

impl Config {
    /// Reads the manifest, if there is one, and applies the options.
    pub fn load(options: &Options) -> Result<Self> {
        let chosen = options.config.as_ref().map(|path| options.root.join(path));
        let path = chosen.clone().unwrap_or_else(|| options.home.join(MANIFEST));
        let manifest =
            if chosen.is_some() || path.exists() { read(&path)? } else { Manifest::default() };
        let base = path.parent().unwrap_or(&options.home).to_owned();

        let mut tables = manifest
            .port
            .into_iter()
            .map(|(name, table)| (name, table, base.clone()))
            .collect_vec();
        for import in &options.imports {
            let base = files::folder_of(import);
            tables.extend(
                read(import)?.port.into_iter().map(|(name, table)| (name, table, base.into())),
            );
        }
        if let Some(name) = tables.iter().map(|(name, ..)| name).duplicates().next() {
            return Err(Error::Config(format!("two manifests have a port named `{name}`")));
        }
        let target =
            options.replaces.as_ref().map(|text| Target::parse(text, &options.root)).transpose()?;
        let runtime = options.runtime.as_ref().map(|path| options.root.join(path));
        if (target.is_some() || runtime.is_some()) && tables.len() != 1 {
            if !tables.is_empty() && (target.is_none() || runtime.is_none()) {
                return Err(Error::Config(format!(
                    "{} has several ports, so give both --replaces and --runtime, or neither",
                    path.display()
                )));
            }
            tables = vec![("port".into(), PortTable::default(), base.clone())];
        }
        let ports = tables
            .into_iter()
            .map(|(name, table, base)| table.spec(&name, &base, target, runtime.as_deref()));

        let given = options
            .fixtures
            .iter()
            .chain(&options.more_fixtures)
            .map(|path| options.root.join(path));
        let listed = manifest
            .fixtures
            .iter()
            .filter(|_| options.fixtures.is_empty())
            .map(|path| base.join(path));
        // A folder that is yet to be filled is no mistake if there are others.
        let expected = manifest.fixtures_optional;
        let fixtures = listed.filter(|path| !expected || path.exists()).chain(given).collect();
        Ok(Self {
            fixtures,
            fixtures_optional: manifest.fixtures_optional,
            rules: manifest.chain,
            ports: ports.collect::<Result<_>>()?,
            base,
        })
    }
}

fn read(path: &Path) -> Result<Manifest> {
    toml::from_str(&files::text(&files::read(path, MAX_MANIFEST_BYTES)?)).invalid_at(path)
}
