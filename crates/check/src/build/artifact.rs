//! A port's code as people have it: hex, raw bytes, or what a compiler or framework wrote.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use alloy_json_abi::JsonAbi;
use alloy_primitives::{B256, Bytes, hex, keccak256};
use itertools::Itertools;
use revm::bytecode::Bytecode;
use serde::Deserialize;
use serde_json::Value;
use shadowtest_evm::abi::check_signature;
use shadowtest_evm::{At, Error, Result, bytecode, ensure};
use shadowtest_recording::files;
use shadowtest_recording::json::{brief, parse};

/// The most that a file of code, a source file or a compiler's output may hold.
pub(super) const MAX_BYTES: u64 = 128 << 20;

/// Far above any chain's limit, and low enough to analyse at once.
const MAX_CODE_BYTES: usize = 1 << 20;

/// How the names of Fe's files end: of its runtime code, its creation code and its ABI.
pub(super) const FE_OUTPUTS: [&str; 3] = [".runtime.bin", ".bin", ".abi.json"];

/// Runtime code, with whatever its compiler said about it.
#[derive(Clone, Debug, Default)]
pub struct Artifact {
    /// The code that the account runs.
    pub runtime: Bytecode,
    /// The code that creates it.
    pub creation: Option<Bytes>,
    /// The contract's ABI, which is empty if unknown.
    pub abi: JsonAbi,
    /// Whether `runtime` is incomplete until the constructor has run.
    pub has_immutables: bool,
    /// Whether `runtime` may have undeclared immutables, as Fe's may. The constructor then runs.
    pub needs_constructor: bool,
    /// The source map of `runtime`, in solc's format.
    pub source_map: Option<String>,
    /// The source files that were found, by their numbers in the source map.
    pub sources: BTreeMap<u64, PathBuf>,
    /// The compiler's version.
    pub compiler: Option<String>,
}

/// A source file as an artifact remembers it.
struct Remembered {
    name: String,
    id: Option<u64>,
    hash: Option<B256>,
}

impl Artifact {
    /// Reads a file of code. An artifact whose sources have changed since is refused.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_within(path, None)
    }

    /// Sources are looked for under `root`, or else in the folders above the artifact.
    pub(super) fn read_within(path: &Path, root: Option<&Path>) -> Result<Self> {
        let bytes = files::read(path, MAX_BYTES)?;
        let text = files::text(&bytes);
        // Compiled code is full of bytes that no text has; a text may have a few stray ones.
        let is_binary = |byte: &&u8| !matches!(byte, 0 | b'\t'..=b'\r' | b' '..=b'~');
        let is_odd =
            |c: char| c == char::REPLACEMENT_CHARACTER || (c.is_control() && !c.is_whitespace());
        let is_mostly_text =
            bytes.len() >= 64 && bytes.iter().filter(is_binary).count() < bytes.len() / 16;
        let artifact = match text.chars().find_position(|c| is_odd(*c)) {
            None if text.trim_start().starts_with('{') => {
                return Self::from_json(&parse(&text).invalid_at(path)?, path, root);
            }
            None => code_from_hex(&text),
            Some((at, odd)) if is_mostly_text => Err(format!(
                "looks like text, but character {} is {odd:?}; save it as plain UTF-8",
                at + 1
            )),
            Some(_) => Ok(bytes.clone().into()),
        };
        artifact.and_then(Self::bare).invalid_at(path)?.with_fe_outputs(path)
    }

    /// Adds the creation code and the ABI that Fe writes beside the runtime code at `path`.
    fn with_fe_outputs(mut self, path: &Path) -> Result<Self> {
        let [runtime, creation, abi] = FE_OUTPUTS;
        let Some(stem) = path.to_str().and_then(|path| path.strip_suffix(runtime)) else {
            return Ok(self);
        };
        let [creation, abi] = [creation, abi]
            .map(|end| Some(PathBuf::from(format!("{stem}{end}"))).filter(|it| it.is_file()));
        if let Some(path) = creation {
            self.creation = Some(Self::read(&path)?.runtime.original_bytes());
            self.needs_constructor = true;
        }
        self.abi = abi.as_deref().map(Self::read_abi).transpose()?.unwrap_or_default();
        Ok(self)
    }

    /// Reads an ABI, alone or in an artifact.
    pub(crate) fn read_abi(path: &Path) -> Result<JsonAbi> {
        let json: Value = parse(&files::text(&files::read(path, MAX_BYTES)?)).invalid_at(path)?;
        abi(json.get("abi").unwrap_or(&json)).invalid_at(path)
    }

    fn bare(code: Bytes) -> Result<Self, String> {
        ensure!(!code.is_empty(), "holds no code");
        ensure!(
            code.len() <= MAX_CODE_BYTES,
            "its code is over the limit of {} KiB",
            MAX_CODE_BYTES >> 10
        );
        Ok(Self { runtime: bytecode(code), ..Self::default() })
    }

    pub(super) fn from_json(json: &Value, path: &Path, root: Option<&Path>) -> Result<Self> {
        let contract = only_contract(json).invalid_at(path)?;
        let build_info = hardhat_build_info(contract, path)?;
        let compiled = build_info.as_ref().and_then(|info| {
            // Hardhat 3 gives the compiler another name for a source than the user knows it by.
            let source = contract["inputSourceName"].as_str().or(contract["sourceName"].as_str());
            info["output"]["contracts"].get(source?)?.get(contract["contractName"].as_str()?)
        });
        let metadata = match &contract["metadata"] {
            Value::String(text) => serde_json::from_str(text).unwrap_or_default(),
            other => other.clone(),
        };
        let find = |pointers: &[&str]| {
            let places = [Some(contract), compiled].into_iter().flatten();
            places
                .flat_map(|place| pointers.iter().filter_map(|pointer| place.pointer(pointer)))
                .next()
        };
        let text =
            |pointers: &[&str]| pointers.iter().find_map(|pointer| find(&[pointer])?.as_str());

        let runtime = text(RUNTIME)
            .ok_or("has no `deployedBytecode`, so it is not an artifact with runtime code");
        let runtime = runtime.map_err(String::from).and_then(code_from_hex).and_then(Self::bare);
        let creation = text(&["/bytecode/object", "/evm/bytecode/object", "/bytecode", "/bin"]);
        let immutables = find(&[
            "/deployedBytecode/immutableReferences",
            "/evm/deployedBytecode/immutableReferences",
            "/immutableReferences",
            "/layout/code_layout",
        ]);
        let source_map = text(&[
            "/deployedBytecode/sourceMap",
            "/evm/deployedBytecode/sourceMap",
            "/deployedSourceMap",
        ]);
        let compiler = metadata["compiler"]["version"].as_str().or(contract["compiler"].as_str());
        let compiler = compiler.or_else(|| build_info.as_ref()?["solcLongVersion"].as_str());
        Ok(Self {
            creation: creation.map(code_from_hex).transpose().invalid_at(path)?,
            abi: find(&["/abi"]).map(abi).transpose().invalid_at(path)?.unwrap_or_default(),
            has_immutables: immutables
                .and_then(Value::as_object)
                .is_some_and(|places| !places.is_empty()),
            needs_constructor: contract["needsConstructor"] == true,
            source_map: source_map.filter(|map| !map.is_empty()).map(String::from),
            sources: locate(
                remembered(contract, &metadata, build_info.as_ref(), path),
                path,
                root,
            )?,
            compiler: compiler.map(String::from),
            ..runtime.invalid_at(path)?
        })
    }
}

/// Where Foundry, solc, Hardhat, Truffle and Vyper put runtime code.
const RUNTIME: &[&str] = &[
    "/deployedBytecode/object",
    "/evm/deployedBytecode/object",
    "/deployedBytecode",
    "/bytecode_runtime",
    "/bin-runtime",
];

fn code_from_hex(text: &str) -> Result<Bytes, String> {
    ensure!(!text.contains("__"), "its code refers to a library that has not been linked");
    let digits: String = text.trim().trim_matches('"').split_whitespace().collect();
    let digits = digits.to_lowercase();
    if let Some(stray) = digits.trim_start_matches("0x").chars().find(|c| !c.is_ascii_hexdigit()) {
        return Err(format!("its code is not hex: it has the character {stray:?}"));
    }
    let decoded = hex::decode(digits);
    Ok(decoded.map_err(|cause| format!("its code is not hex: {cause}"))?.into())
}

fn abi(json: &Value) -> Result<JsonAbi, String> {
    let abi = JsonAbi::deserialize(json).map_err(|cause| format!("abi: {}", brief(cause)))?;
    let functions = abi.functions().map(|function| function.signature_with_outputs());
    let events = abi.events().map(|event| event.signature());
    let errors = abi.errors().map(|error| error.signature());
    let parameters = abi.constructor.iter().flat_map(|constructor| &constructor.inputs);
    let parameters = parameters.map(|parameter| parameter.selector_type().into_owned());
    for signature in functions.chain(events).chain(errors).chain(parameters) {
        check_signature(&signature).map_err(|cause| format!("abi: {cause}"))?;
    }
    Ok(abi)
}

/// The contract itself, or the only one with code in a compiler's whole output.
fn only_contract(json: &Value) -> Result<&Value, String> {
    fn collect<'a>(
        json: &'a Value,
        name: &'a str,
        depth: u8,
        found: &mut Vec<(&'a str, &'a Value)>,
    ) {
        match RUNTIME.iter().find_map(|pointer| json.pointer(pointer)?.as_str()) {
            Some("" | "0x") => {}
            Some(_) => found.push((name, json)),
            None if depth > 0 => {
                for (name, inner) in json.as_object().into_iter().flatten() {
                    collect(inner, name, depth - 1, found);
                }
            }
            None => {}
        }
    }
    let mut found = Vec::new();
    collect(json, "", 3, &mut found);
    let names: Vec<_> = found.iter().map(|(name, _)| *name).collect();
    ensure!(
        found.len() <= 1,
        "holds several contracts ({}); give the artifact of one",
        names.join(", ")
    );
    Ok(found.first().map_or(json, |(_, contract)| contract))
}

/// Hardhat keeps source maps and sources in a file that its artifacts point to.
fn hardhat_build_info(contract: &Value, path: &Path) -> Result<Option<Value>> {
    let read = |path: &Path| -> Result<Value> {
        parse(&files::text(&files::read(path, MAX_BYTES)?)).invalid_at(path)
    };
    let debug = path.with_extension("dbg.json");
    let info = if let Some(id) = contract["buildInfoId"].as_str() {
        path.ancestors()
            .map(|folder| folder.join(format!("build-info/{id}.json")))
            .find(|info| info.is_file())
    } else if debug.is_file() {
        read(&debug)?["buildInfo"].as_str().map(|info| files::folder_of(path).join(info))
    } else {
        None
    };
    let Some(info) = info.filter(|info| info.is_file()) else { return Ok(None) };
    let (mut json, output) = (read(&info)?, info.with_extension("output.json"));
    if output.is_file() && json.is_object() {
        json["output"] = read(&output)?["output"].take();
    }
    Ok(Some(json))
}

fn remembered(
    contract: &Value,
    metadata: &Value,
    hardhat: Option<&Value>,
    path: &Path,
) -> Vec<Remembered> {
    let entries = |json: &'_ Value| json.as_object().cloned().unwrap_or_default();
    if let Some(info) = hardhat {
        let sources = entries(&info["input"]["sources"]).into_iter();
        return sources
            .map(|(name, source)| Remembered {
                id: info["output"]["sources"][&name]["id"].as_u64(),
                hash: source["content"].as_str().map(keccak256),
                name: name.strip_prefix("project/").unwrap_or(&name).into(),
            })
            .collect();
    }
    let mut sources = entries(&metadata["sources"]);
    sources.extend(entries(&contract["sources"]));
    let own = |name: &str| {
        metadata["settings"]["compilationTarget"].get(name).and(contract["id"].as_u64())
    };
    let foundry = foundry_source_ids(contract, metadata, path);
    sources
        .into_iter()
        .map(|(name, source)| Remembered {
            id: source["id"]
                .as_u64()
                .or_else(|| foundry.get(&name).copied())
                .or_else(|| own(&name)),
            hash: source["keccak256"].as_str().and_then(|hash| hash.parse().ok()),
            name,
        })
        .collect()
}

/// A Foundry artifact has the number of its own source only. The others are in the newest build
/// record that agrees on that one.
fn foundry_source_ids(contract: &Value, metadata: &Value, path: &Path) -> BTreeMap<String, u64> {
    let records = path
        .ancestors()
        .skip(1)
        .take(4)
        .find_map(|folder| folder.join("build-info").read_dir().ok());
    let mut records: Vec<_> = records.into_iter().flatten().flatten().collect();
    records.sort_by_key(|record| record.metadata().and_then(|metadata| metadata.modified()).ok());
    let ids = records.iter().rev().find_map(|record| {
        let record: Value =
            serde_json::from_slice(&files::read(&record.path(), MAX_BYTES).ok()?).ok()?;
        let paths = record["source_id_to_path"].as_object()?;
        let own = paths.get(&contract["id"].to_string())?.as_str()?;
        metadata["settings"]["compilationTarget"].get(own)?;
        paths.iter().map(|(id, name)| Some((name.as_str()?.to_owned(), id.parse().ok()?))).collect()
    });
    ids.unwrap_or_default()
}

/// Finds the sources on disk, and refuses the artifact if one has changed.
fn locate(
    sources: Vec<Remembered>,
    path: &Path,
    root: Option<&Path>,
) -> Result<BTreeMap<u64, PathBuf>> {
    let artifact = std::path::absolute(path).io_at(path)?;
    let mut located = BTreeMap::new();
    for Remembered { name, id, hash } in sources {
        let folders =
            root.into_iter().chain(artifact.ancestors().skip(1).filter(|_| root.is_none()));
        let Some(source) = folders.map(|folder| folder.join(&name)).find(|source| source.is_file())
        else {
            continue;
        };
        if let Some(hash) = hash
            && !has_hash(&source, hash)?
        {
            let cause =
                format!("is out of date: {} has changed since; build it again", source.display());
            return Err(Error::invalid(path, cause));
        }
        located.extend(id.map(|id| (id, source)));
    }
    Ok(located)
}

/// Whether `source` has this hash. CRLF may count as LF, since git and Foundry change line ends.
pub(super) fn has_hash(source: &Path, hash: B256) -> Result<bool> {
    let bytes = files::read(source, MAX_BYTES)?;
    Ok(keccak256(&bytes) == hash || keccak256(files::text(&bytes).replace("\r\n", "\n")) == hash)
}
