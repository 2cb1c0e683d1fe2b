//! The layers of `docs/architecture.md`. Cargo keeps cycles out of the crates, and this does the
//! same for the modules of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use shadowtest_testkit::tools;

use crate::common::repository;

/// The top-level modules that the code at `path` names, tests aside.
fn imports(path: &Path) -> BTreeSet<String> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|it| imports(&it.unwrap().path())).collect();
    }
    let text =
        fs::read_to_string(path).ok().filter(|_| !path.ends_with("tests.rs")).unwrap_or_default();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let named = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(str::trim).collect(),
        None => vec![rest],
    });
    named.map(|rest| rest.chars().take_while(|c| is_name(*c)).collect()).collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for layer in fs::read_dir(repository("crates")).unwrap() {
        let modules =
            layer.unwrap().path().join("src").read_dir().unwrap().map(|it| it.unwrap().path());
        let name = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut left: BTreeMap<_, _> = modules.map(|path| (name(&path), imports(&path))).collect();
        assert!(left.values().any(|imports| !imports.is_empty()));
        while let Some((lowest, _)) = left.iter().find(|(own, imports)| {
            imports.iter().all(|other| other == *own || !left.contains_key(other))
        }) {
            left.remove(&lowest.clone());
        }
        assert!(left.is_empty(), "{left:#?}");
    }
}

/// The crates that the tests of `package` compile.
fn compiled_for(package: &str) -> BTreeSet<String> {
    let tree = ["tree", "--locked", "--prefix", "none", "--package", package];
    let tree = tools::run(Command::new(env!("CARGO")).args(tree).current_dir(repository("")));
    let crates = tree.lines().filter(|line| !line.is_empty() && !line.starts_with('['));
    crates.map(|line| line.split(' ').take(2).collect()).collect()
}

#[test]
fn the_checks_and_mirage_do_not_build_each_other() {
    for (package, other) in [("check", "mirage"), ("mirage", "check"), ("server", "check")] {
        let compiled = compiled_for(&format!("shadowtest-{package}"));
        let has =
            |layer: &str| compiled.iter().any(|it| it.starts_with(&format!("shadowtest-{layer}")));
        assert!(has("evm") && !has(other), "{package}");
    }
}

#[test]
fn a_port_compiles_at_most_240_crates() {
    let compiled = compiled_for("shadowtest-port-weth9").len();
    assert!((100..=240).contains(&compiled), "{compiled}");
}
