//! `shadowtest fetch`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use shadowtest::node::{Fetch, Format, Node, Recorder};
use shadowtest::primitives::{Address, B256};
use shadowtest::report::count;
use shadowtest::{Config, Error, Options, Result, Target, pasted};

#[derive(Args)]
pub(crate) struct FetchArgs {
    #[command(subcommand)]
    what: What,
    /// The node [default: ETH_RPC_URL]
    #[arg(long, global = true, value_name = "URL")]
    rpc_url: Option<String>,
    /// The manifest, for its chains' rules and its folder of recordings
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum What {
    /// Record one transaction
    Tx {
        #[arg(value_parser = pasted::<B256>)]
        hash: B256,
        #[command(flatten)]
        output: Output,
    },
    /// Record a range of blocks; run it again to resume
    Blocks {
        /// A block number, or `latest` for a range that ends safely behind the head
        #[arg(value_parser = first_block)]
        first: First,
        #[arg(default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
        count: u64,
        /// Keep only the transactions that load this address, or this code (a hash or a file)
        #[arg(long, value_name = "ADDRESS|CODE")]
        touching: Option<String>,
        /// How many blocks to fetch at a time
        #[arg(long, short, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
        jobs: u8,
        #[command(flatten)]
        output: Output,
    },
    /// Print an account's code as hex
    Code {
        #[arg(value_parser = pasted::<Address>)]
        address: Address,
        /// As of this block [default: the head]
        #[arg(long, value_name = "NUMBER")]
        block: Option<u64>,
        /// Write it to this file
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
}

#[derive(Args)]
struct Output {
    /// Where to write [default: the manifest's first folder of recordings, or `fixtures`]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "pack")]
    format: FormatArg,
    /// Execute blocks on the node's state in place of asking for traces
    #[arg(long)]
    no_trace: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatArg {
    Pack,
    Json,
    JsonZst,
}

#[derive(Clone, Copy)]
enum First {
    Number(u64),
    Latest,
}

fn first_block(text: &str) -> Result<First, &'static str> {
    if text.eq_ignore_ascii_case("latest") {
        return Ok(First::Latest);
    }
    let number = text
        .replace(',', "")
        .parse::<shadowtest::primitives::U64>()
        .ok()
        .filter(|_| !text.is_empty());
    number.map(|number| First::Number(number.to())).ok_or("expected a block number or `latest`")
}

impl FetchArgs {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let options = Options { config: self.config, rpc_url: self.rpc_url, ..Options::default() }
            .or_from_env()?;
        let url = options
            .rpc_url
            .as_deref()
            .ok_or_else(|| Error::Config("no node: give --rpc-url or set ETH_RPC_URL".into()))?;
        let config = Config::load_without_ports(&options)?;
        let recorder = |traces| {
            Ok::<_, Error>(Recorder::new(Node::new(url)?, config.project.rules.clone(), traces))
        };
        let fetch = |output: Output| {
            let format = match output.format {
                FormatArg::Pack => Format::Pack,
                FormatArg::Json => Format::Json,
                FormatArg::JsonZst => Format::JsonZst,
            };
            let out = output.out.unwrap_or_else(|| config.project.record_to.clone());
            Ok::<_, Error>(Fetch { recorder: recorder(!output.no_trace)?, out, format })
        };
        match self.what {
            What::Tx { hash, output } => {
                println!("recorded {}", fetch(output)?.transaction(hash)?.display())
            }
            What::Code { address, block, out } => {
                let code = format!("{}\n", recorder(true)?.code(address, block)?);
                match out {
                    Some(path) => shadowtest::recording::files::write_new(&path, code.as_bytes())?,
                    None => print!("{code}"),
                }
            }
            What::Blocks { first, count, touching, jobs, output } => {
                let touching = touching
                    .map(|text| shadowtest::parse_target(&text, Path::new("")))
                    .transpose()?;
                return blocks(&fetch(output)?, first, count, touching, jobs);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn blocks(
    fetch: &Fetch,
    first: First,
    blocks: u64,
    touching: Option<Target>,
    jobs: u8,
) -> Result<ExitCode> {
    let range = match first {
        First::Number(first) => first..=first.saturating_add(blocks - 1),
        First::Latest => {
            fetch.recorder.latest().map(|last| last.saturating_sub(blocks - 1)..=last)?
        }
    };
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} blocks, {eta} left")
        .expect("a valid template");
    let bar = ProgressBar::new(range.end() - range.start() + 1).with_style(style);
    let fetched = fetch.blocks(range.clone(), touching, jobs.into(), &|done| bar.inc(done));
    bar.finish_and_clear();
    let fetched = fetched?;
    if fetch.recorder.lacked_traces() {
        eprintln!(
            "note: the node has no debug_trace methods, so blocks were executed on its state"
        );
    }
    println!(
        "blocks {} to {}: recorded {} with {} transactions in {}; {} were there already",
        range.start(),
        range.end(),
        count(fetched.blocks),
        count(fetched.transactions),
        fetch.out.display(),
        count(fetched.resumed)
    );
    for failure in &fetched.failures {
        eprintln!("error: {failure}");
    }
    if fetched.failures.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("Run the same command again to fetch the blocks that are missing.");
    Ok(ExitCode::FAILURE)
}
