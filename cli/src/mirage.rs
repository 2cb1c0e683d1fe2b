//! `shadowtest mirage`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use shadowtest::mirage::{Level, Mode, Network, Section};
use shadowtest::{Config, Options, keyword};
use shadowtest_server::node::{self, Folder, Launch, Mirage};

#[derive(Args)]
pub(crate) struct MirageArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// The node to follow, over HTTP or WebSocket [default: ETH_RPC_URL]
    #[arg(long, short = 'f', visible_alias = "fork-url", value_name = "URL")]
    rpc_url: Option<String>,
    /// Recordings to follow in place of a node; repeatable
    #[arg(long, value_name = "PATH", conflicts_with = "rpc_url")]
    fixtures: Vec<PathBuf>,
    /// The manifest [default: shadowtest.toml]
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// The folder for state and logs [default: .mirage]
    #[arg(long, value_name = "DIR", global = true)]
    state: Option<PathBuf>,
    /// `ethereum` or `base` [default: by upstream's chain id]
    #[arg(long, value_name = "NAME", global = true)]
    chain: Option<Network>,
    /// The port to listen on, or 0 for any that is free [default: 8545]
    #[arg(long, short)]
    port: Option<u16>,
    /// The fork's chain id [default: upstream's]
    #[arg(long, value_name = "ID")]
    chain_id: Option<u64>,
    /// `exact`, `all`, `watched` or `none` [default: exact]
    #[arg(long, value_parser = keyword::<Mode>)]
    mode: Option<Mode>,
    /// Milliseconds between two polls [default: 1000, or 100 for Base]
    #[arg(long, value_name = "N")]
    poll_ms: Option<u64>,
    /// Fork after this block, and play the next ones on demand
    #[arg(long, value_name = "N")]
    from_block: Option<u64>,
    /// Start this many blocks before the head
    #[arg(long, value_name = "N", conflicts_with = "from_block")]
    start_offset: Option<u64>,
    /// anvil's name for --from-block, or for --start-offset if it is negative
    #[arg(long, value_name = "N", allow_negative_numbers = true, conflicts_with_all = ["from_block", "start_offset"])]
    fork_block_number: Option<i64>,
    /// Fork afresh if the saved state is more blocks behind than this [default: catch up]
    #[arg(long, value_name = "N")]
    max_gap: Option<u64>,
    /// Play history, or mine when detached, at this interval
    #[arg(long, short, value_name = "SECONDS")]
    block_time: Option<f64>,
    /// Keep sent transactions pending until a block is asked for
    #[arg(long, alias = "no-mine", conflicts_with = "block_time")]
    no_mining: bool,
    /// Let any account send without its key
    #[arg(long, alias = "auto-unlock")]
    auto_impersonate: bool,
    /// Read state that the recordings lack as empty, where it would be an error
    #[arg(long)]
    unknown_is_empty: bool,
    /// A contract to watch, by address or by the name of a token or feed; repeatable
    #[arg(long, value_name = "X")]
    watch: Vec<String>,
    /// Work out what to watch from an agent's strategy file
    #[arg(long, value_name = "FILE")]
    strategy: Option<PathBuf>,
    /// Drive this Anvil fork in place of serving one
    #[arg(long, value_name = "URL")]
    anvil_url: Option<String>,
    /// Pass upstream's pending transactions on to subscribers
    #[arg(long)]
    relay_pending: bool,
    /// Upstream's WebSocket for that, if --rpc-url is not
    #[arg(long, value_name = "URL")]
    ws_url: Option<String>,
    /// A web origin that may connect, beside those on this machine; repeatable
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// `error`, `warn`, `info` or `debug` [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = keyword::<Level>)]
    log_level: Option<Level>,
    /// Show what would be executed, and neither serve nor save
    #[arg(long)]
    dry_run: bool,
    /// Print nothing at the start
    #[arg(long, short, alias = "silent")]
    quiet: bool,
    #[command(flatten)]
    _always: AlwaysSo,
}

// Flags of anvil's that ask for what Mirage always does.
#[derive(Args)]
struct AlwaysSo {
    #[arg(long, hide = true, value_parser = ["127.0.0.1", "localhost"])]
    host: Option<String>,
    #[arg(long, hide = true, alias = "tracing")]
    steps_tracing: bool,
    #[arg(long, hide = true)]
    no_storage_caching: bool,
    #[arg(long, hide = true, alias = "no-rpc-rate-limit")]
    no_rate_limit: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show replay success, latency, lag, upstream requests and divergences
    Stats {
        /// One JSON object for each chain
        #[arg(long)]
        json: bool,
    },
    /// Fork afresh, and keep the old state in a file
    Reset,
}

impl MirageArgs {
    pub(crate) fn run(self) -> shadowtest::Result<ExitCode> {
        let options = Options { config: self.config.clone(), ..Options::default() };
        let config = Config::load_without_ports(&options.or_from_env()?)?;
        let launches = Launch::all(&config, &self.section(), &self.fixtures)?;
        if self.command.is_none() && !self.dry_run {
            return serve(launches, self.quiet);
        }
        for launch in &launches {
            match self.command {
                Some(Command::Stats { json: true }) => println!("{}", node::stats(launch)?),
                Some(Command::Stats { .. }) => {
                    println!("{}", node::fork_status(&node::stats(launch)?))
                }
                Some(Command::Reset) => println!("{}", node::reset(launch)?),
                None => node::dry_run(launch, |line| println!("{line}"))?,
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn section(&self) -> Section {
        let listed = |list: &[String]| Some(list.to_vec()).filter(|list| !list.is_empty());
        // anvil also takes the block after the URL, as in `https://node.example@1400000`.
        let pinned = self.rpc_url.as_ref().and_then(|url| url.rsplit_once('@'));
        let pinned = pinned.and_then(|(url, block)| Some((url.to_owned(), block.parse().ok()?)));
        let (url, block) = pinned.unzip();
        let block: Option<i64> = self.fork_block_number.or(block);
        let offset = block.filter(|block| *block < 0).map(i64::unsigned_abs);
        Section {
            rpc_url: url.or(self.rpc_url.clone()).map(Into::into),
            ws_url: self.ws_url.clone().map(Into::into),
            anvil_url: self.anvil_url.clone().map(Into::into),
            state: self.state.clone(),
            chain: self.chain,
            port: self.port,
            chain_id: self.chain_id,
            mode: self.mode,
            poll_ms: self.poll_ms,
            from_block: self.from_block.or(block.and_then(|block| block.try_into().ok())),
            start_offset: self.start_offset.or(offset),
            max_gap: self.max_gap,
            block_time: self.block_time,
            no_mining: self.no_mining.then_some(true),
            auto_impersonate: self.auto_impersonate.then_some(true),
            unknown_is_empty: self.unknown_is_empty.then_some(true),
            watch: listed(&self.watch),
            strategy: self.strategy.clone(),
            relay_pending: self.relay_pending.then_some(true),
            allow_origins: listed(&self.allow_origin),
            log_level: self.log_level,
            ..Section::default()
        }
    }
}

/// Serves the forks. All that they have acknowledged is on disk, so any signal may end the process.
fn serve(launches: Vec<Launch>, quiet: bool) -> shadowtest::Result<ExitCode> {
    let folder = Folder::claim(launches[0].folder())?;
    let greet = |fork: &Mirage| {
        if !quiet {
            println!("{}", fork.greeting);
        }
    };
    let start = |launch| Mirage::start(launch, &folder).inspect(greet);
    let forks: Vec<_> = launches.into_iter().map(start).collect::<Result<_, _>>()?;
    while forks.iter().all(Mirage::is_running) {
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(ExitCode::FAILURE)
}
