//! The `shadowtest` command: argument parsing over the library and the harness.

mod certify;
mod examples;
mod fetch;
mod inspect;
mod mirage;
mod options;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use shadowtest::init::Init;
use shadowtest::recording::Focus;
use shadowtest::report::count;
use shadowtest::{Config, Options};
use shadowtest_harness::{Arguments, Harness};
use shadowtest_server::Server;

use self::certify::CertifyArgs;
use self::fetch::FetchArgs;
use self::inspect::{GasArgs, TraceArgs};
use self::mirage::MirageArgs;
use self::options::{Depth, Selection};

const NEXT_STEPS: &str = "See that shadowtest.toml describes your port, then:
  shadowtest fetch blocks latest 100 --touching ADDRESS --rpc-url URL
  cargo test --test shadow";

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
    #[command(help_template = "{about}\n\n{usage-heading} {usage}\n\n{all-args}{after-help}", after_help = examples::TEST)]
    Test {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        depth: Depth,
        /// Write the port's coverage by line to this file, or each port's to this folder
        #[arg(long, value_name = "PATH")]
        lcov: Option<PathBuf>,
        /// Add the results to this folder, for `certify --results`
        #[arg(long, value_name = "DIR")]
        results: Option<PathBuf>,
        #[command(flatten, next_help_heading = "Trials")]
        arguments: Arguments,
    },
    /// Run every check of a port, and write the whole case as one page
    #[command(after_help = examples::CERTIFY)]
    Certify(CertifyArgs),
    /// Show both call trees of one transaction, and where they part
    #[command(after_help = examples::TRACE)]
    Trace(TraceArgs),
    /// Compare the gas of the port and the deployed code, by function or by opcode
    #[command(after_help = examples::GAS)]
    Gas(GasArgs),
    /// Set a folder, a Foundry project or a crate up to check a port; nothing is overwritten
    #[command(after_help = examples::INIT)]
    Init {
        /// The folder [default: this one]
        folder: Option<PathBuf>,
        /// An address, or a code hash or file of code, meaning every account that runs it
        #[arg(long, value_name = "X")]
        replaces: Option<String>,
        /// The port: hex, raw bytes, a compiler's artifact, or a .sol or .vy file to build
        #[arg(long, value_name = "FILE")]
        runtime: Option<PathBuf>,
        /// The port's contract, in a Foundry project that has several
        #[arg(long, value_name = "NAME", conflicts_with = "runtime")]
        contract: Option<String>,
        /// The harness crate's folder or git URL [default: the source of this command]
        #[arg(long, value_name = "PATH|URL")]
        harness: Option<String>,
    },
    /// Record transactions, blocks or code from a node
    #[command(after_help = examples::FETCH)]
    Fetch(FetchArgs),
    /// Answer JSON-RPC on loopback from recordings, as a node would
    #[command(after_help = examples::SERVE)]
    Serve {
        /// A recording or a folder of them, in place of the manifest's; repeatable
        #[arg(long, value_name = "PATH")]
        fixtures: Vec<PathBuf>,
        /// The manifest [default: shadowtest.toml]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// The port to listen on, or 0 for any that is free
        #[arg(long, default_value_t = 8545)]
        port: u16,
    },
    /// Run a local fork that keeps following its chain, as a node for any client
    #[command(after_help = examples::MIRAGE)]
    Mirage(Box<MirageArgs>),
    /// Convert recordings to packs, which are small enough to commit
    #[command(after_help = examples::PACK)]
    Pack {
        /// A recording, or a folder of them
        source: PathBuf,
        /// A file ending in .pack, or a folder for packs named after their blocks
        dest: PathBuf,
    },
    /// Print a shell's completions for this command
    #[command(after_help = examples::COMPLETIONS)]
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    shadowtest::size_hash_cache();
    // Printing panics once `head` has seen enough, which is no fault to report.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
        Some(message) if message.contains("Broken pipe") => std::process::exit(141),
        _ => report(panic),
    }));
    run(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> shadowtest::Result<ExitCode> {
    match command {
        Command::Test { selection, depth, lcov, results, arguments } => {
            let options = Options { lcov, results, ..depth.options(&selection)? }.or_from_env()?;
            return Ok(
                Harness::with(options, selection.rerun("test", depth.flags())).run_with(&arguments)
            );
        }
        Command::Certify(certify) => return certify.run(),
        Command::Init { folder, replaces, runtime, contract, harness } => {
            let beside = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("harness");
            let harness = harness.or(beside.exists().then(|| beside.display().to_string()));
            let init =
                Init { folder: folder.unwrap_or_default(), replaces, runtime, contract, harness };
            for (path, change) in init.run()? {
                println!("{:>9} {}", format!("{change:?}").to_lowercase(), path.display());
            }
            println!("\n{NEXT_STEPS}");
        }
        Command::Trace(trace) => return trace.run(),
        Command::Gas(gas) => return gas.run(),
        Command::Fetch(fetch) => return fetch.run(),
        Command::Mirage(mirage) => return mirage.run(),
        Command::Serve { fixtures, config, port } => {
            let config = Config::load_without_ports(
                &Options { fixtures, config, ..Options::default() }.or_from_env()?,
            )?;
            let recordings = config.project.recordings(&Focus::All);
            recordings.unreadable.iter().for_each(|file| eprintln!("warning: {}", file.error));
            let server = Server::start(&recordings, port)?;
            println!("serving {} recordings at {}", count(recordings.readable.len()), server.url());
            server.wait();
        }
        Command::Completions { shell } => {
            clap_complete::generate(
                shell,
                &mut Cli::command(),
                "shadowtest",
                &mut std::io::stdout(),
            );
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
