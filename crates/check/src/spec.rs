//! A port as the manifest and the options describe it.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_with::As;
use shadowtest_evm::abi::Abi;
use shadowtest_evm::{Error, Result};
use shadowtest_recording::{Pasted, Target};
use shadowtest_symbolic::Assumption;

use crate::build::{Artifact, Build, CodeSource};
use crate::fuzz::FuzzSpec;
use crate::mutant::MutantSpec;
use crate::port::{Accept, Assume, CallSpec, Port};
use crate::proof::ProofSpec;

/// A port as the manifest and the options describe it. Nothing has been built yet.
#[derive(Clone, Debug)]
pub struct PortSpec {
    /// Its part of the names of trials.
    pub name: String,
    /// What it replaces.
    pub target: Target,
    /// Where its code comes from.
    pub code: CodeSource,
    /// A file with an ABI to decode reports with, beside the one in its artifact.
    pub abi: Option<PathBuf>,
    /// The constructor call that fills in its immutables.
    pub constructor: Option<CallSpec>,
    /// The calls that go with the upgrade.
    pub migration: Vec<CallSpec>,
    /// The differences that are intended.
    pub accepts: Vec<Accept>,
    /// What its proofs may take for granted.
    pub assumptions: Vec<Assumption>,
    /// How much work its proofs may take.
    pub proofs: ProofSpec,
    /// How it is fuzzed.
    pub fuzz: FuzzSpec,
    /// Its mutants.
    pub mutants: MutantSpec,
}

/// A `[port.NAME]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortTable {
    replaces: Option<String>,
    #[serde(default, with = "As::<Option<Pasted>>")]
    proxy: Option<alloy_primitives::Address>,
    runtime: Option<PathBuf>,
    build: Option<Build>,
    abi: Option<PathBuf>,
    constructor: Option<CallSpec>,
    #[serde(default)]
    migration: Vec<CallSpec>,
    #[serde(default)]
    accept: Vec<Accept>,
    #[serde(default)]
    assume: Vec<Assume>,
    #[serde(default)]
    proofs: ProofSpec,
    #[serde(default)]
    fuzz: FuzzSpec,
    #[serde(default)]
    mutants: MutantSpec,
}

impl PortTable {
    /// Makes the spec, with paths taken from `base`. The arguments `replaces`, which has its own
    /// base, and `runtime` override the table's keys.
    pub fn spec(
        self,
        name: &str,
        base: &Path,
        replaces: Option<(&str, &Path)>,
        runtime: Option<&Path>,
    ) -> Result<PortSpec> {
        let refuse = |cause: &str| Err(Error::Config(format!("port `{name}` {cause}")));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            return refuse("must be named with letters, digits, `-`, `_` and `.`");
        }
        let own = self.replaces.as_deref().map(|text| (text, base));
        let target = match (replaces, own, self.proxy) {
            (Some((text, base)), ..) | (_, Some((text, base)), None) => parse_target(text, base)?,
            (_, None, Some(proxy)) => Target::Proxy(proxy),
            (_, None, None) => return refuse("does not say what it `replaces` (--replaces)"),
            _ => return refuse("has both `replaces` and `proxy`; keep one"),
        };
        let code_file = replaces.or(own).map(|(text, base)| base.join(text));
        let code_file =
            code_file.filter(|file| matches!(target, Target::Code(_)) && file.is_file());
        // Code given by `--runtime` is for the same contract, so the manifest's ABI still applies.
        let kept =
            self.build.as_ref().and_then(|build| build.keep.clone()).or(self.runtime.clone());
        let kept =
            kept.filter(|file| runtime.is_some() && Artifact::read_abi(&base.join(file)).is_ok());
        let code = match (runtime, self.runtime, self.build) {
            (Some(runtime), ..) => CodeSource::File(runtime.into()),
            (_, Some(runtime), None) => CodeSource::File(base.join(runtime)),
            (_, None, Some(build)) => CodeSource::Build(Box::new(build.within(base))),
            (_, None, None) => {
                return refuse("has no code: give it a `runtime` (--runtime) or a `build`");
            }
            _ => return refuse("has both `runtime` and `build`; keep one"),
        };
        if let Some((mutant, _)) =
            self.mutants.equivalent.iter().find(|(_, reason)| reason.trim().is_empty())
        {
            return refuse(&format!("marks the mutant `{mutant}` equivalent without a reason"));
        }
        let assumptions = match self.assume.iter().map(Assume::parse).collect() {
            Ok(assumptions) => assumptions,
            Err(cause) => {
                return refuse(&format!("has an assumption that cannot be read: {cause}"));
            }
        };
        // Marks of equivalent mutants are about the manifest's code, so `--runtime` drops them.
        let equivalent =
            self.mutants.equivalent.into_iter().filter(|_| runtime.is_none()).collect();
        let mutants = MutantSpec { equivalent, ..self.mutants };
        Ok(PortSpec {
            name: name.into(),
            target,
            code,
            abi: self.abi.or(kept).map(|abi| base.join(abi)),
            constructor: self.constructor,
            migration: self.migration,
            accepts: self.accept,
            assumptions,
            proofs: self.proofs,
            mutants,
            fuzz: self.fuzz.within(base, code_file),
        })
    }
}

impl PortSpec {
    /// Reads the port's code, after building it if the cache does not have it.
    pub fn load(&self) -> Result<Port> {
        let artifact = match &self.code {
            CodeSource::File(path) => Artifact::read(path)?,
            CodeSource::Build(build) => build.artifact()?,
        };
        let mut abi = Abi::default();
        if let Some(path) = &self.abi {
            abi.extend(&Artifact::read_abi(path)?);
        }
        abi.extend(&artifact.abi);

        let refuse = |cause: String| Error::Port(format!("port `{}`: {cause}", self.name));
        let implied = artifact.needs_constructor.then(CallSpec::default);
        let constructor = match (self.constructor.as_ref().or(implied.as_ref()), &artifact.creation)
        {
            (Some(call), Some(_)) => {
                let arguments = call.constructor_arguments(&artifact.abi);
                let arguments =
                    arguments.map_err(|cause| refuse(format!("constructor: {cause}")))?;
                Some((call.clone(), arguments))
            }
            (Some(_), None) if artifact.has_immutables => {
                return Err(refuse("its code has immutables, and its artifact has no creation code to fill them in".into()));
            }
            (None, _) if artifact.has_immutables => {
                return Err(refuse(format!(
                    "its code has immutables, which only its constructor can fill in; add \
                     `constructor = {{ args = [...] }}` under [port.{}]",
                    self.name
                )));
            }
            // Bare runtime code has its immutables already.
            _ => None,
        };
        let migration = self.migration.iter().map(|call| {
            let input = call.input().map_err(|cause| refuse(format!("migration: {cause}")))?;
            Ok((call.clone(), input))
        });
        Ok(Port {
            name: self.name.clone(),
            target: self.target,
            accepts: self.accepts.clone(),
            assumptions: self.assumptions.clone(),
            migration: migration.collect::<Result<_>>()?,
            constructor,
            patch: None,
            artifact,
            abi,
        })
    }
}

/// Reads an address, a code hash, or the name of a file of code under `base`.
pub fn parse_target(text: &str, base: &Path) -> Result<Target> {
    let lower = text.trim().to_lowercase();
    let path = base.join(text);
    if let Ok(address) = lower.parse() {
        Ok(Target::Address(address))
    } else if let Ok(hash) = lower.parse() {
        Ok(Target::Code(hash))
    } else if path.exists() {
        Ok(Target::Code(Artifact::read(&path)?.runtime.hash_slow()))
    } else {
        Err(Error::Config(format!(
            "`{text}` is not an address (40 hex digits) or a code hash (64), and there is no file {}",
            path.display()
        )))
    }
}
