//! The manifest, and the options that override it or stand in for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;
use shadowtest_check::fuzz::Effort;
use shadowtest_check::mutant::MutantKind;
use shadowtest_check::{PortSpec, PortTable, Replays, Results};
use shadowtest_evm::{At, Error, Result, Rules};
#[cfg(feature = "mirage")]
use shadowtest_mirage::Section;
use shadowtest_recording::{Archive, Backfill, Focus, Project, files, keyword};

/// The manifest's name, unless an option gives another.
pub const MANIFEST: &str = "shadowtest.toml";

const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// What a run is to check.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The recordings, the chain's rules and the node.
    pub project: Project,
    /// The ports, by name.
    pub ports: Vec<PortSpec>,
    /// Where to write coverage by line.
    pub lcov: Option<PathBuf>,
    /// The `[mirage]` section.
    pub mirage: Section,
    /// Where the results of checks go, or come from.
    pub results: Arc<Results>,
}

/// Without Mirage, the one key of its section that still bears on a run.
#[cfg(not(feature = "mirage"))]
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Section {
    /// Whether a run of the tests has the `mirage::` trials.
    pub trials: Option<bool>,
}

/// Settings from the command line or the environment.
#[derive(Clone, Default)]
#[expect(missing_debug_implementations, reason = "the URL may hold a key")]
pub struct Options {
    /// What relative paths in these options start from.
    pub root: PathBuf,
    /// Where [`MANIFEST`] is looked for.
    pub home: PathBuf,
    /// A manifest to read in place of [`MANIFEST`].
    pub config: Option<PathBuf>,
    /// Recordings in place of the manifest's.
    pub fixtures: Vec<PathBuf>,
    /// Recordings beside the manifest's.
    pub more_fixtures: Vec<PathBuf>,
    /// What the port replaces: an address, a code hash or a file of code.
    pub replaces: Option<String>,
    /// The port's code.
    pub runtime: Option<PathBuf>,
    /// A file for the port's coverage by line, or a folder for that of each port.
    pub lcov: Option<PathBuf>,
    /// A folder to add the results of checks to.
    pub results: Option<PathBuf>,
    /// How much to fuzz.
    pub effort: Effort,
    /// The factor on each proof's budget.
    pub proof_effort: Option<u64>,
    /// How many mutants to try.
    pub mutants: Option<u64>,
    /// What the mutants change.
    pub mutant_kind: Option<MutantKind>,
    /// The URL of a node.
    pub rpc_url: Option<String>,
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
    #[serde(default)]
    mirage: Section,
}

impl Options {
    /// Fills in from `SHADOWTEST_<OPTION>` and `ETH_RPC_URL` whatever has not been set.
    pub fn or_from_env(mut self) -> Result<Self> {
        let variable =
            |name| std::env::var_os(format!("SHADOWTEST_{name}")).filter(|value| !value.is_empty());
        self.config = self.config.or(variable("CONFIG").map(Into::into));
        self.lcov = self.lcov.or(variable("LCOV").map(Into::into));
        self.results = self.results.or(variable("RESULTS").map(Into::into));
        self.runtime = self.runtime.or(variable("RUNTIME").map(Into::into));
        self.replaces =
            self.replaces.or(variable("REPLACES").map(|value| value.to_string_lossy().into()));
        if let Some(paths) = variable("FIXTURES").filter(|_| self.fixtures.is_empty()) {
            self.more_fixtures
                .extend(std::env::split_paths(&paths).filter(|path| path != Path::new("")));
        }
        self.rpc_url =
            self.rpc_url.or(std::env::var("ETH_RPC_URL").ok()).filter(|url| !url.is_empty());
        let Effort { seeds, runs, steps, mutations, time } = &mut self.effort;
        for (name, setting) in [
            ("SEEDS", seeds),
            ("RUNS", runs),
            ("STEPS", steps),
            ("MUTATIONS", mutations),
            ("FUZZ_TIME", time),
            ("PROOF_EFFORT", &mut self.proof_effort),
            ("MUTANTS", &mut self.mutants),
        ] {
            if let (None, Some(text)) = (&setting, variable(name)) {
                let refuse = |_| {
                    Error::Config(format!("SHADOWTEST_{name} must be a whole number, not {text:?}"))
                };
                *setting = Some(text.to_string_lossy().trim().parse().map_err(refuse)?);
            }
        }
        if let (None, Some(text)) = (self.mutant_kind, variable("MUTANT_KIND")) {
            let refuse = |cause| Error::Config(format!("SHADOWTEST_MUTANT_KIND: {cause}"));
            self.mutant_kind = Some(keyword(&text.to_string_lossy()).map_err(refuse)?);
        }
        Ok(self)
    }

    /// Reads the manifest. It need not exist, unless an option names it.
    fn manifest(&self) -> Result<(Manifest, PathBuf)> {
        let path =
            self.config.as_ref().map_or(self.home.join(MANIFEST), |path| self.root.join(path));
        Ok((
            if self.config.is_some() || path.exists() { read(&path)? } else { Manifest::default() },
            path,
        ))
    }
}

impl Config {
    /// Reads the manifest, if there is one, and applies the options.
    pub fn load(options: &Options) -> Result<Self> {
        let (mut manifest, path) = options.manifest()?;
        let ports = ports(options, std::mem::take(&mut manifest.port), &path)?;
        Ok(Self { ports, ..Self::new(options, manifest, &path) })
    }

    /// Like [`Self::load`], for commands that need no port and so work while one is unfinished.
    pub fn load_without_ports(options: &Options) -> Result<Self> {
        let (manifest, path) = options.manifest()?;
        Ok(Self::new(options, manifest, &path))
    }

    /// The recordings, with their own checks.
    pub fn replays(&self, focus: &Focus) -> Replays {
        Replays::new(self.project.recordings(focus), &self.project, self.results.clone())
    }

    /// The port with this name, or else the only one.
    pub fn port(&self, name: Option<&str>) -> Result<&PortSpec> {
        let named = self.ports.iter().filter(|port| name.is_none_or(|name| port.name == name));
        named.exactly_one().map_err(|_| {
            Error::Config(match self.ports.iter().map(|port| &port.name).join(", ") {
                names if names.is_empty() => {
                    format!("no port: describe one in {MANIFEST}, or give --replaces and --runtime")
                }
                names => match name {
                    Some(name) => format!("no port is named `{name}`; there is {names}"),
                    None => format!("choose a port with --port: {names}"),
                },
            })
        })
    }

    fn new(options: &Options, manifest: Manifest, path: &Path) -> Self {
        let base = path.parent().unwrap_or(&options.home);
        let listed = manifest.fixtures.iter().map(|path| base.join(path));
        let record_to =
            listed.clone().find(|path| !path.is_file()).unwrap_or(base.join("fixtures"));
        let listed = listed.filter(|path| {
            options.fixtures.is_empty() && (!manifest.fixtures_optional || path.exists())
        });
        let given = options
            .fixtures
            .iter()
            .chain(&options.more_fixtures)
            .map(|path| options.root.join(path));
        let archive = options.rpc_url.as_deref().map(|url| connect(url, &manifest.chain));
        Self {
            project: Project {
                manifest: path.into(),
                record_to,
                fixtures: listed.chain(given).collect(),
                fixtures_optional: manifest.fixtures_optional,
                backfill: Arc::new(Backfill::new(archive)),
                rules: manifest.chain,
            },
            ports: Vec::new(),
            lcov: options.lcov.as_ref().map(|path| options.root.join(path)),
            results: options
                .results
                .as_ref()
                .map(|folder| Results::written_to(&options.root.join(folder)))
                .unwrap_or_default()
                .into(),
            mirage: manifest.mirage,
        }
    }
}

impl AsRef<Project> for Config {
    fn as_ref(&self) -> &Project {
        &self.project
    }
}

impl AsRef<Section> for Config {
    fn as_ref(&self) -> &Section {
        &self.mirage
    }
}

#[cfg(feature = "node")]
fn connect(url: &str, rules: &Rules) -> Result<Arc<dyn Archive>> {
    use shadowtest_rpc::{Node, Recorder};
    Ok(Arc::new(Recorder::new(Node::new(url)?, rules.clone(), true)))
}

#[cfg(not(feature = "node"))]
fn connect(_: &str, _: &Rules) -> Result<Arc<dyn Archive>> {
    Err(Error::Config("this build of shadowtest lacks the `node` feature".into()))
}

fn ports(
    options: &Options,
    own: BTreeMap<String, PortTable>,
    path: &Path,
) -> Result<Vec<PortSpec>> {
    let base = path.parent().unwrap_or(&options.home);
    let mut tables = own.into_iter().map(|(name, table)| (name, table, base)).collect_vec();
    for import in &options.imports {
        let base = files::folder_of(import);
        tables.extend(read(import)?.port.into_iter().map(|(name, table)| (name, table, base)));
    }
    if let Some(name) = tables.iter().map(|(name, ..)| name).duplicates().next() {
        return Err(Error::Config(format!("two manifests have a port named `{name}`")));
    }
    let target = options.replaces.as_deref().map(|text| (text, &*options.root));
    let runtime = options.runtime.as_ref().map(|path| options.root.join(path));
    if (target.is_some() || runtime.is_some()) && tables.len() != 1 {
        if !tables.is_empty() && (target.is_none() || runtime.is_none()) {
            return Err(Error::Config(format!(
                "{} has several ports, so give both --replaces and --runtime, or neither",
                path.display()
            )));
        }
        tables = vec![("port".into(), PortTable::default(), base)];
    }
    // Failures are kept beside the manifest, unless `--runtime` gives the port's code.
    let failures = runtime.is_none().then(|| base.join("shadowtest-failures"));
    let spec = |(name, table, base): (String, PortTable, _)| {
        let mut spec = table.spec(&name, base, target, runtime.as_deref())?;
        spec.fuzz.apply(options.effort, failures.as_ref().map(|folder| folder.join(name)))?;
        spec.proofs.apply(options.proof_effort)?;
        spec.mutants.count = options.mutants.or(spec.mutants.count);
        spec.mutants.kind = options.mutant_kind.unwrap_or(spec.mutants.kind);
        Ok(spec)
    };
    tables.into_iter().map(spec).collect()
}

fn read(path: &Path) -> Result<Manifest> {
    // A TOML error quotes the faulty line, so URLs are cut from it: they may hold a key.
    let without_urls = |error: toml::de::Error| {
        let text = error.to_string();
        let shown = |line: &str| {
            let is_quote = line.starts_with(|first: char| first.is_ascii_digit());
            let marks = ["://"].into_iter().chain(is_quote.then_some("_url"));
            let end = marks.filter_map(|mark| Some(line.find(mark)? + mark.len())).min();
            end.map_or(line.into(), |end| format!("{}…", &line[..end]))
        };
        text.lines().map(shown).collect::<Vec<String>>().join("\n")
    };
    let manifest = toml::from_str(&files::text(&files::read(path, MAX_MANIFEST_BYTES)?));
    manifest.map_err(without_urls).invalid_at(path)
}
