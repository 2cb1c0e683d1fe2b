//! The `shadowtest` command: argument parsing over the library and the harness.

mod options;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use shadowtest::report::count;
use shadowtest_harness::{Arguments, Harness};

use self::options::Selection;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Checks a rewritten Ethereum contract against the deployed one, on real transactions.
#[derive(Parser)]
#[command(name = "shadowtest", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the trials that `cargo test --test shadow` would, with libtest's flags
    #[command(help_template = "{about}\n\n{usage-heading} {usage}\n\n{all-args}", after_help = None)]
    Test {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten, next_help_heading = "Trials")]
        arguments: Arguments,
    },
    /// Convert recordings to packs, which are small enough to commit
    Pack {
        /// A recording, or a folder of them
        source: PathBuf,
        /// A file ending in .pack, or a folder for packs named after their blocks
        dest: PathBuf,
    },
}

fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> shadowtest::Result<ExitCode> {
    match command {
        Command::Test { selection, arguments } => {
            return Ok(Harness::with(selection.options(), selection.rerun()).run_with(&arguments));
        }
        Command::Pack { source, dest } => {
            let packed = shadowtest::recording::pack(&source, &dest)?;
            println!(
                "packed {} recordings with {} transactions into {} ({} bytes)",
                count(packed.recordings),
                count(packed.transactions),
                dest.display(),
                count(packed.bytes)
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}
