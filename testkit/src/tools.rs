//! The tools that `tools/` pins, installed into the build folder on first use.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the testkit is in the workspace")
}

/// Where the tools are installed.
pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = repository().join("target/tools");
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    install(&folder, &["package.json", "package-lock.json"], || {
        run(Command::new("npm").args(["ci", "--ignore-scripts"]).current_dir(&folder));
    });
    install_python(&folder, "python", "requirements.txt");
    folder
});

/// A Vyper from before 0.4, which needs an environment of its own.
pub fn old_vyper() -> PathBuf {
    install_python(&FOLDER, "old-vyper", "old-vyper.txt");
    FOLDER.join("old-vyper/bin/vyper")
}

/// A folder whose `node_modules` has Hardhat, and a `PATH` with a Node that is new enough for it.
pub fn hardhat() -> (PathBuf, OsString) {
    let (folder, node) = (FOLDER.join("hardhat"), FOLDER.join("node"));
    let is_old = run(Command::new("node").args(["-p", "parseInt(process.versions.node) < 22"]));
    if is_old.trim() == "true" && !node.join("bin/node").exists() {
        run(Command::new("micromamba")
            .args(["create", "-qy", "-c", "conda-forge", "nodejs=22", "-p"])
            .arg(&node));
    }
    let path =
        std::env::join_paths([node.join("bin")].into_iter().chain(std::env::split_paths(&path())))
            .unwrap();
    fs::create_dir_all(&folder).unwrap();
    install(&FOLDER, &["hardhat/package.json", "hardhat/package-lock.json"], || {
        run(Command::new("npm")
            .args(["ci", "--ignore-scripts"])
            .env("PATH", &path)
            .current_dir(&folder));
    });
    (folder, path)
}

/// `PATH` with the tools first. Foundry's programs are run directly, without their npm wrappers.
pub fn path() -> OsString {
    let foundry = FOLDER.join("node_modules/@foundry-rs").read_dir().unwrap();
    let mut folders: Vec<_> = foundry.map(|package| package.unwrap().path().join("bin")).collect();
    folders.extend([FOLDER.join("node_modules/.bin"), FOLDER.join("python/bin")]);
    folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    std::env::join_paths(folders.into_iter().filter(|folder| folder.is_dir())).unwrap()
}

/// A command that finds the tools, and no node or options from the caller's environment.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", path()).env_remove("ETH_RPC_URL");
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("SHADOWTEST_") && name != "SHADOWTEST_CACHE")
    {
        command.env_remove(name);
    }
    command
}

/// Installs Debian's Chromium, unless there is one.
pub fn need_chromium() {
    static INSTALL: std::sync::Once = std::sync::Once::new();
    INSTALL.call_once(|| {
        if Command::new("chromium").arg("--version").output().is_err() {
            run(Command::new("apt-get").args(["update", "-qq"]));
            run(Command::new("apt-get").args(["install", "-y", "-qq", "chromium"]));
        }
    });
}

/// Runs a command that must succeed, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{:?} failed:\n{stdout}\n{stderr}", command.get_program());
    stdout
}

fn install_python(folder: &Path, environment: &str, requirements: &str) {
    install(folder, &[requirements], || {
        run(Command::new("python3")
            .args(["-m", "venv", "--clear", environment])
            .current_dir(folder));
        let pip = folder.join(environment).join("bin/pip");
        run(Command::new(pip).args(["install", "-r"]).arg(folder.join(requirements)));
    });
}

/// Installs unless the last finished installation was from the same `pins`.
fn install(folder: &Path, pins: &[&str], install: impl FnOnce()) {
    let texts: Vec<_> =
        pins.iter().map(|pin| fs::read(repository().join("tools").join(pin)).unwrap()).collect();
    let stamp = folder.join(pins[0]).with_extension("installed");
    if fs::read(&stamp).ok() != Some(texts.concat()) {
        pins.iter().zip(&texts).for_each(|(pin, text)| fs::write(folder.join(pin), text).unwrap());
        install();
        fs::write(stamp, texts.concat()).unwrap();
    }
}
