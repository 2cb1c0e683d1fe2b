//! Runs a command with the pinned tools on its path: `cargo run --bin with-tools -- COMMAND`.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    let mut command = Command::new(words.next().expect("a command to run"));
    let status = command.args(words).env("PATH", shadowtest_testkit::tools::path()).status();
    if status.expect("the command starts").success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
