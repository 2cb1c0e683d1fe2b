//! How each tool is run. Each gives an artifact and the files that went into it.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};
use shadowtest_evm::ensure;
use shadowtest_recording::files;

use super::artifact::{Artifact, MAX_BYTES};
use super::{Build, Tool};

pub(super) type Built = Result<(Value, Vec<PathBuf>), Failed>;

/// Why a build gave no artifact.
#[derive(Debug)]
pub(super) struct Failed {
    pub(super) cause: String,
    /// Whether the compiler has found fault with the source. Any other failure may be transient, as
    /// when the compiler was killed.
    pub(super) is_diagnosed: bool,
}

impl From<String> for Failed {
    fn from(cause: String) -> Self {
        Self { cause, is_diagnosed: false }
    }
}

impl From<&str> for Failed {
    fn from(cause: &str) -> Self {
        cause.to_owned().into()
    }
}

impl Build {
    pub(super) fn run(&self) -> Built {
        ensure!(
            self.settings.is_empty() || self.tool == Tool::Solc,
            "`settings` are for solc; put flags in `command`"
        );
        ensure!(
            self.output.is_none() || self.tool == Tool::Command,
            "`output` is for `tool = \"command\"`"
        );
        match self.tool {
            Tool::Solc => self.solc(),
            Tool::Vyper => self.vyper(),
            Tool::Forge => self.forge(),
            Tool::Fe => self.fe(),
            Tool::Command => self.any_command(),
        }
    }

    /// Whether its tool is known to say when the source is at fault.
    pub(super) fn diagnoses(&self) -> bool {
        matches!(self.tool, Tool::Solc | Tool::Vyper | Tool::Forge)
    }

    /// Enough to notice that another compiler has been installed.
    pub(super) fn compiler_stamp(&self) -> Option<(PathBuf, u64, std::time::SystemTime)> {
        let program = self.program().ok()?;
        let metadata = program.metadata().ok()?;
        Some((program, metadata.len(), metadata.modified().ok()?))
    }

    fn solc(&self) -> Built {
        let source = self.source()?;
        let name = source.to_string_lossy().replace('\\', "/");
        let content = files::read(&self.base.join(source), MAX_BYTES).map_err(text)?;
        let contract = self.contract()?;
        let mut settings = json!(self.settings);
        let wanted = [
            "abi",
            "metadata",
            "evm.bytecode.object",
            "evm.deployedBytecode.object",
            "evm.deployedBytecode.sourceMap",
            "evm.deployedBytecode.immutableReferences",
        ];
        settings["outputSelection"] = json!({ &name: { &contract: wanted } });
        let described = self.interface.as_ref().unwrap_or(&contract);
        if *described != contract {
            settings["outputSelection"]["*"][described] = json!(["abi"]);
        }
        let input = json!({
            "language": "Solidity",
            "sources": { &name: { "content": files::text(&content) } },
            "settings": settings,
        });
        let mut stdin = tempfile::tempfile().map_err(text)?;
        stdin
            .write_all(input.to_string().as_bytes())
            .and_then(|()| stdin.rewind())
            .map_err(text)?;
        let printed =
            run(self.command()?.args(["--standard-json", "--base-path", "."]).stdin(stdin))?;
        // solcjs may print a notice first.
        let output: Value =
            serde_json::from_str(&printed[printed.find('{').unwrap_or(0)..]).map_err(text)?;

        let mut reports = output["errors"].as_array().into_iter().flatten();
        let errors = reports.clone().filter(|report| report["severity"] == "error");
        let errors = errors.filter_map(|error| error["formattedMessage"].as_str()).join("");
        if !errors.is_empty() {
            let cause = format!("solc reports:\n{}", errors.trim_end());
            // solc words its own crashes, such as running out of memory, as errors too.
            let is_diagnosed = !reports.any(|report| report["type"] == "Exception");
            return Err(Failed { cause, is_diagnosed });
        }
        let compiled = &output["contracts"][&name][&contract];
        ensure!(compiled.is_object(), "{name} has no contract `{contract}`");
        let files = output["contracts"].as_object().into_iter().flatten();
        let abi = files.filter_map(|(_, contracts)| contracts.get(described)?.get("abi")).next();
        let abi =
            abi.ok_or_else(|| format!("{name} and its imports have no interface `{described}`"))?;
        let metadata: Value =
            serde_json::from_str(compiled["metadata"].as_str().unwrap_or("{}")).map_err(text)?;
        let artifact = json!({
            "abi": abi,
            "bytecode": compiled["evm"]["bytecode"],
            "deployedBytecode": compiled["evm"]["deployedBytecode"],
            "compiler": format!("solc {}", metadata["compiler"]["version"].as_str().unwrap_or_default()),
            "sources": output["sources"],
        });
        Ok((artifact, keys(&output["sources"]).collect()))
    }

    fn fe(&self) -> Built {
        let out = tempfile::tempdir().map_err(text)?;
        let source = Path::new(".").join(self.source()?);
        run(self.command()?.args(["build", "-O", "2", "--out-dir"]).arg(out.path()).arg(source))?;
        let runtime = out.path().join(format!("{}.runtime.bin", self.contract()?));
        Ok((self.restate(&runtime, None)?, Vec::new()))
    }

    fn any_command(&self) -> Built {
        ensure!(
            !self.inputs.is_empty(),
            "a command needs `inputs`: the files and folders that it reads"
        );
        let output = self
            .base
            .join(self.output.as_ref().ok_or("a command needs the `output` file that it writes")?);
        run(&mut self.command()?)?;
        // A tool may rightly leave an output that is up to date, but never one that is older.
        let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
        let written = modified(&output)
            .ok_or_else(|| format!("the command did not write {}", output.display()))?;
        for input in self.declared_inputs().map_err(text)? {
            let older = modified(&self.base.join(&input)).is_some_and(|changed| changed > written);
            ensure!(!older, "the command left {} older than {}", output.display(), input.display());
        }
        Ok((self.restate(&output, None)?, Vec::new()))
    }

    /// A tool's own file as an artifact that stands alone.
    pub(super) fn restate(&self, path: &Path, root: Option<&Path>) -> Result<Value, String> {
        let artifact = Artifact::read_within(path, root).map_err(text)?;
        let base = std::path::absolute(self.base.join(".")).map_err(text)?;
        let sources = artifact.sources.iter().filter_map(|(id, source)| {
            let source = std::path::absolute(source).ok()?;
            Some((
                source.strip_prefix(&base).unwrap_or(&source).to_str()?.to_owned(),
                json!({ "id": id }),
            ))
        });
        Ok(json!({
            "abi": artifact.abi,
            "bytecode": artifact.creation,
            "deployedBytecode": {
                "object": artifact.runtime.original_bytes(),
                "sourceMap": artifact.source_map,
                "immutableReferences": artifact.has_immutables.then(|| json!({ "some": [] })),
            },
            "needsConstructor": artifact.needs_constructor,
            "compiler": artifact.compiler,
            "sources": Value::Object(sources.collect()),
        }))
    }

    fn program(&self) -> Result<PathBuf, String> {
        let names = match (self.command.first(), self.tool) {
            (Some(program), _) => vec![program.as_str()],
            (None, Tool::Solc) => vec!["solc", "solcjs"],
            (None, Tool::Vyper) => vec!["vyper"],
            (None, Tool::Forge) => vec!["forge"],
            (None, Tool::Fe) => vec!["fe"],
            (None, Tool::Command) => return Err("it needs a `command`, such as [\"make\"]".into()),
        };
        let base = std::path::absolute(self.base.join(".")).map_err(text)?;
        let found = names
            .iter()
            .find_map(|name| which::which_in(name, std::env::var_os("PATH"), &base).ok());
        found.ok_or_else(|| {
            format!("`{}` was not found; install it, or name it in `command`", names[0])
        })
    }

    pub(super) fn command(&self) -> Result<Command, String> {
        let mut command = Command::new(self.program()?);
        command.args(self.command.iter().skip(1)).current_dir(self.base.join("."));
        Ok(command)
    }

    pub(super) fn source(&self) -> Result<&Path, String> {
        Ok(self.source.as_deref().ok_or("it needs a `source`")?)
    }

    /// The contract that is named, or else the one that the source file is named after.
    fn contract(&self) -> Result<String, String> {
        let stem = || Some(self.source.as_ref()?.file_stem()?.to_string_lossy().into_owned());
        Ok(self.contract.clone().or_else(stem).ok_or("it needs a `contract`")?)
    }
}

/// As [`run`], for a compiler that says these words when the source is at fault.
pub(super) fn compile(command: &mut Command, diagnosis: &str) -> Result<String, Failed> {
    run(command).map_err(|cause| Failed { is_diagnosed: cause.contains(diagnosis), cause })
}

/// Returns what the command printed. No shell is involved.
pub(super) fn run(command: &mut Command) -> Result<String, String> {
    let program = Path::new(command.get_program()).display().to_string();
    // Output goes to a file, since solcjs exits before writing more than a pipe's buffer holds.
    let printed = tempfile::NamedTempFile::new().map_err(text)?;
    command.stdout(printed.reopen().map_err(text)?);
    let output = command.output().map_err(|cause| format!("cannot run {program}: {cause}"))?;
    let printed = files::read(printed.path(), MAX_BYTES).map_err(text)?;
    let [stdout, stderr] = [&printed, &output.stderr].map(|printed| files::text(printed));
    ensure!(
        output.status.success(),
        "{program} ended with {}:\n{}",
        output.status,
        [stdout.trim(), stderr.trim()].join("\n").trim()
    );
    Ok(stdout.into_owned())
}

pub(super) fn keys(json: &Value) -> impl Iterator<Item = PathBuf> {
    json.as_object().into_iter().flatten().map(|(key, _)| key.into())
}

pub(super) fn text(error: impl ToString) -> String {
    error.to_string()
}
