//! Turning a folder into a port's repository. Files are created or added to, never overwritten.

use std::fs;
use std::path::{Path, PathBuf};

use shadowtest_check::parse_target;
use shadowtest_evm::{At, Error, Result};
use shadowtest_recording::files;
use toml_edit::{DocumentMut, InlineTable, Item, Table, Value, value};

use crate::config::MANIFEST;

const MAX_BYTES: u64 = 16 << 20;

/// What to set up.
#[derive(Clone, Debug, Default)]
pub struct Init {
    /// The folder: empty, a Foundry project or a crate.
    pub folder: PathBuf,
    /// What the port replaces.
    pub replaces: Option<String>,
    /// The port's code, or its Solidity or Vyper source.
    pub runtime: Option<PathBuf>,
    /// In a Foundry project, the port's contract.
    pub contract: Option<String>,
    /// The harness's folder or git URL, in place of the published crate.
    pub harness: Option<String>,
}

/// What became of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It is new.
    Created,
    /// It gained what it lacked.
    Extended,
    /// It was left as it was.
    Kept,
}

impl Init {
    /// Sets the folder up. Nothing is written unless everything can be.
    pub fn run(&self) -> Result<Vec<(PathBuf, Change)>> {
        let folder = std::path::absolute(self.folder.join(".")).io_at(&self.folder)?;
        let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let words: Vec<_> = name
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let name = if words.is_empty() { "port".into() } else { words.join("-") };

        let new_files = [
            (MANIFEST, self.manifest(&folder, &name)?),
            ("tests/shadow.rs", include_str!("shadow.rs.txt").into()),
            (".config/nextest.toml", include_str!("nextest.toml.txt").into()),
            ("fixtures/.gitkeep", String::new()),
        ];
        let mut plan = Vec::new();
        for (path, text) in new_files {
            let path = folder.join(path);
            plan.push((Some(text).filter(|_| fs::symlink_metadata(&path).is_err()), path));
        }
        let test = read(&folder.join("tests/shadow.rs"))?;
        if test.is_some_and(|test| !test.contains("shadowtest")) {
            return Err(Error::invalid(
                &folder.join("tests/shadow.rs"),
                "is a test of your own; rename it first",
            ));
        }
        plan.extend(self.cargo_manifests(&folder, &name)?);
        if !folder.join("Cargo.toml").exists() {
            let path = folder.join(".gitignore");
            let old = read(&path)?.unwrap_or_default();
            let ignored = old.lines().any(|line| line.trim().trim_matches('/') == "target");
            let gap = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
            plan.push(((!ignored).then(|| format!("{old}{gap}/target\n")), path));
        }

        let write = |(text, path): (Option<String>, PathBuf)| {
            let change = match &text {
                None => Change::Kept,
                Some(_) if path.exists() => Change::Extended,
                Some(_) => Change::Created,
            };
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            text.map_or(Ok(()), |text| files::write(&real, text.as_bytes()))?;
            Ok((path.strip_prefix(&folder).unwrap_or(&path).to_owned(), change))
        };
        plan.into_iter().map(write).collect()
    }

    fn manifest(&self, folder: &Path, name: &str) -> Result<String> {
        // The options are relative to where the command runs, and the manifest to its folder.
        let relative = |path: &Path| -> Result<String> {
            let path = std::path::absolute(path).io_at(path)?;
            Ok(path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into())
        };
        let mut port = Table::new();
        if let Some(replaces) = &self.replaces {
            parse_target(replaces, Path::new(""))?;
            let file = Path::new(replaces);
            port["replaces"] =
                value(if file.exists() { relative(file)? } else { replaces.trim().into() });
        }
        let build = |pairs: [(&str, &str); 2]| value(InlineTable::from_iter(pairs));
        if let Some(code) = &self.runtime {
            match code.extension().and_then(|extension| extension.to_str()) {
                Some("sol") => {
                    port["build"] = build([("tool", "solc"), ("source", &relative(code)?)]);
                    port["build"]["settings"]["optimizer"]["enabled"] = value(true);
                }
                Some("vy") => {
                    port["build"] = build([("tool", "vyper"), ("source", &relative(code)?)])
                }
                _ => port["runtime"] = value(relative(code)?),
            }
        } else if let Some(contract) =
            self.contract.clone().or_else(|| only_foundry_contract(folder))
        {
            port["build"] = build([("tool", "forge"), ("contract", &contract)]);
        }
        // A port that lacks its target or its code would fail every run, so it is commented out.
        let prefix = if port.len() == 2 { "" } else { "# " };
        let table = format!("[port.{name}]\n{port}");
        let lines: Vec<_> = table.lines().map(|line| format!("{prefix}{line}")).collect();
        Ok(include_str!("shadowtest.toml.txt").replace("{port}", &lines.join("\n")))
    }

    /// The crate's `Cargo.toml`, and its workspace's if that is another, with any new text.
    fn cargo_manifests(&self, folder: &Path, name: &str) -> Result<Vec<(Option<String>, PathBuf)>> {
        let path = folder.join("Cargo.toml");
        let old = read(&path)?;
        let fresh = include_str!("Cargo.toml.txt").replace("{name}", name);
        let mut cargo: DocumentMut = old.as_ref().unwrap_or(&fresh).parse().invalid_at(&path)?;
        if !cargo.contains_key("package") {
            return Err(Error::invalid(
                &path,
                "is a workspace without a package; run this in a member's folder",
            ));
        }
        let listed = ["dependencies", "dev-dependencies"]
            .map(|table| cargo.get(table)?.get("shadowtest-harness"));
        if listed.iter().all(Option::is_none) {
            descend(&mut cargo, &["dev-dependencies"])["shadowtest-harness"] =
                value(self.dependency()?);
        }
        let tests = cargo.entry("test").or_insert(toml_edit::array());
        let tests = tests
            .as_array_of_tables_mut()
            .ok_or("`test` is not a list of [[test]] tables")
            .invalid_at(&path)?;
        if !tests.iter().any(|test| test.get("name").and_then(Item::as_str) == Some("shadow")) {
            tests.push(Table::from_iter([("name", value("shadow")), ("harness", value(false))]));
        }

        // Cargo reads profiles only at the root of a workspace.
        let mut plan = Vec::new();
        let above = folder.ancestors().skip(1).filter(|_| !cargo.contains_key("workspace"));
        let root = above.map(|folder| folder.join("Cargo.toml")).find_map(|path| {
            let root: DocumentMut = fs::read_to_string(&path).ok()?.parse().ok()?;
            root.contains_key("workspace").then_some((root, path))
        });
        match root {
            Some((mut root, path)) => {
                plan.push((optimise(&mut root).then(|| root.to_string()), path))
            }
            None => _ = optimise(&mut cargo),
        }
        let unchanged = old.is_some_and(|old| old.replace("\r\n", "\n") == cargo.to_string());
        plan.insert(0, ((!unchanged).then(|| cargo.to_string()), path));
        Ok(plan)
    }

    fn dependency(&self) -> Result<Value> {
        let source = match &self.harness {
            None => return Ok(env!("CARGO_PKG_VERSION").into()),
            Some(url) if url.contains("://") => ("git", url.clone()),
            Some(path) => (
                "path",
                Path::new(path).canonicalize().io_at(Path::new(path))?.to_string_lossy().into(),
            ),
        };
        Ok(InlineTable::from_iter([source]).into())
    }
}

/// Has the EVM built at full speed under `cargo test`. Returns whether that had to be added.
fn optimise(cargo: &mut DocumentMut) -> bool {
    let whole = descend(cargo, &["profile", "dev"]).get("opt-level").and_then(Item::as_integer);
    let profile = descend(cargo, &["profile", "dev", "package", "*"]);
    let absent = profile.get("opt-level").is_none() && whole != Some(3);
    let settings = [
        ("opt-level", value(3)),
        ("debug", value(false)),
        ("debug-assertions", value(false)),
        ("overflow-checks", value(false)),
    ];
    for (key, setting) in settings.into_iter().filter(|_| absent) {
        profile[key].or_insert(setting);
    }
    absent
}

/// The table at `path`, created if need be, with no headings for the tables above it.
fn descend<'a>(cargo: &'a mut DocumentMut, path: &[&str]) -> &'a mut Item {
    path.iter().fold(cargo.as_item_mut(), |item, key| {
        let mut table = Table::new();
        table.set_implicit(true);
        item[key].or_insert(Item::Table(table))
    })
}

fn only_foundry_contract(folder: &Path) -> Option<String> {
    let foundry: DocumentMut =
        fs::read_to_string(folder.join("foundry.toml")).ok()?.parse().ok()?;
    let named = || foundry.get("profile")?.get("default")?.get("src")?.as_str();
    let sources = folder.join(named().unwrap_or("src")).read_dir().ok()?.flatten();
    let mut contracts = sources
        .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".sol")?.to_owned()));
    contracts.next().filter(|_| contracts.next().is_none())
}

fn read(path: &Path) -> Result<Option<String>> {
    path.exists().then(|| Ok(files::text(&files::read(path, MAX_BYTES)?).into_owned())).transpose()
}
