//! From the manifest and the flags to what each chain is started with.

use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use shadowtest_evm::{Error, Result, Rules};
use shadowtest_mirage::{
    Adapter, Catalog, Network, Poller, Protocol, Router, Secret, Section, Settings,
};
use shadowtest_recording::{Project, files};

/// What one chain is started with.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Its settings.
    pub section: Section,
    /// Adapters of your own, which are asked before the catalog's.
    pub adapters: Vec<std::sync::Arc<dyn Adapter>>,
    /// What it follows if there is no `rpc_url`.
    pub(super) fixtures: Vec<PathBuf>,
    pub(super) rules: Rules,
    manifest: PathBuf,
}

impl Launch {
    /// A launch for each chain. `flags` override the manifest, and `fixtures` stand in for a node.
    pub fn all(
        config: &(impl AsRef<Project> + AsRef<Section>),
        flags: &Section,
        fixtures: &[PathBuf],
    ) -> Result<Vec<Self>> {
        let (project, mirage): (&Project, &Section) = (config.as_ref(), config.as_ref());
        let mut chains = mirage.chains.clone().unwrap_or_default();
        let all = chains.keys().copied().collect_vec();
        chains.retain(|chain, _| flags.chain.is_none_or(|chosen| chosen == *chain));
        let several = chains.len() > 1;
        if several && (flags.rpc_url.is_some() || flags.port.is_some() || !fixtures.is_empty()) {
            return Err(Error::Config(
                "the manifest has several chains: choose one with --chain".into(),
            ));
        }
        let own = |(chain, section): (Network, Section)| Section { chain: Some(chain), ..section };
        let tables = chains.into_iter().map(own).pad_using(1, |_| Section::default());
        let launch = |table: Section| {
            let at = all.iter().position(|chain| table.chain == Some(*chain)).unwrap_or(0);
            let (mut table, base) = (table.or(mirage), files::folder_of(&project.manifest));
            table.state = Some(base.join(table.state.unwrap_or(".mirage".into())));
            table.strategy = table.strategy.map(|path| base.join(path));
            let mut section = flags.clone().or(&table);
            let from_env =
                std::env::var("ETH_RPC_URL").ok().filter(|url| !url.is_empty() && !several);
            section.rpc_url =
                section.rpc_url.or(from_env.map(Secret::from)).filter(|_| fixtures.is_empty());
            // A driven Anvil is likely to have the usual port.
            let usual = if section.anvil_url.is_some() { 0 } else { 8545 + at as u16 };
            section.port = section.port.or(Some(usual));
            let fixtures =
                if fixtures.is_empty() && !several { &project.fixtures } else { fixtures };
            let (rules, manifest) = (project.rules.clone(), project.manifest.clone());
            Self { section, adapters: Vec::new(), fixtures: fixtures.into(), rules, manifest }
        };
        let launches = tables.map(launch).collect_vec();
        let ids = launches.iter().filter_map(|it| it.section.chain_id);
        if !ids.into_iter().all_unique() || !launches.iter().map(Self::folder).all_equal() {
            return Err(Error::Config(
                "each chain needs its own `chain_id`, and all share one `state`".into(),
            ));
        }
        Ok(launches)
    }

    /// The folder for state and logs.
    pub fn folder(&self) -> &Path {
        self.section.state.as_deref().unwrap_or(Path::new(".mirage"))
    }

    pub(super) fn state_file(&self) -> PathBuf {
        let chain = self.section.chain.filter(|chain| *chain != Network::Ethereum);
        self.folder()
            .join(chain.map_or("state.sqlite".into(), |chain| format!("state-{chain}.sqlite")))
    }

    pub(super) fn port(&self) -> u16 {
        self.section.port.unwrap_or_default()
    }

    pub(super) fn block_time(&self) -> Result<Option<Duration>> {
        let positive =
            |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|it| !it.is_zero());
        let refuse = || Error::Config("`block_time` must be a number of seconds above zero".into());
        self.section.block_time.map(|seconds| positive(seconds).ok_or_else(refuse)).transpose()
    }

    pub(super) fn poller(&self, network: Network) -> Poller {
        let usual = (network.spec().block_time / 2).min(Duration::from_secs(1));
        let interval = self.section.poll_ms.map_or(usual, |ms| Duration::from_millis(ms.max(1)));
        Poller::new(interval, self.section.burst.unwrap_or(32))
    }

    pub(super) fn network(&self, upstream_id: u64) -> Result<Network> {
        match (self.section.chain, Network::of(upstream_id)) {
            (Some(named), Some(real)) if named != real => {
                Err(Error::Config(format!("the chain is to be {named}, but upstream is {real}")))
            }
            (named, real) => Ok(named.or(real).unwrap_or_default()),
        }
    }

    /// The secret's URL, with its environment variables filled in.
    pub(super) fn reveal(&self, secret: &Secret) -> Result<String> {
        let Some(offset) = secret.offset else { return Ok(secret.text.clone()) };
        let set =
            |name: &str| std::env::var(name).ok().filter(|it| !it.is_empty()).map(Some).ok_or(());
        // A password may have a `$`.
        let escaped = secret.text.replace('$', "$$").replace("$${", "${");
        let expanded = shellexpand::env_with_context(&escaped, set).map_err(|unset| {
            let text = std::fs::read(&self.manifest).unwrap_or_default();
            let line =
                files::text(&text).bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
            Error::invalid(
                &self.manifest,
                format!("line {line}: the variable {} is not set", unset.var_name),
            )
        });
        Ok(expanded?.into_owned())
    }

    /// The built-in catalog with the manifest's changes.
    pub(super) fn catalog(&self, network: Network) -> Result<Catalog> {
        let (section, mut catalog) = (self.section.clone(), Catalog::of(network));
        catalog.update(Catalog {
            protocols: section.protocols.unwrap_or_default(),
            tokens: section.tokens.unwrap_or_default(),
            feeds: section.feeds.unwrap_or_default(),
        });
        for name in section.watch.unwrap_or_default() {
            catalog.address(&name).map_err(|cause| Error::Config(format!("watch: {cause}")))?;
            // The watch list does not care which protocol names a contract, so `erc20` will do.
            let protocol = catalog.protocols.entry("erc20".into());
            protocol.or_default().update(Protocol { watch: vec![name], ..Protocol::default() });
        }
        Ok(catalog)
    }

    pub(super) fn settings(&self, upstream_id: u64, catalog: &Catalog) -> Result<Settings> {
        let (section, usual, network) =
            (&self.section, Settings::default(), self.network(upstream_id)?);
        // Only upstream can be asked whether a key holds funds.
        let is_other_chain = |id: &u64| *id != upstream_id && Network::of(*id).is_some();
        if let Some(id) = section.chain_id.filter(is_other_chain) {
            return Err(Error::Config(format!(
                "the chain id cannot be {id}, or transactions signed for the fork would be valid on \
                 that chain"
            )));
        }
        let adapters = [self.adapters.clone(), catalog.adapters()?].concat();
        Ok(Settings {
            mode: section.mode.unwrap_or_default(),
            chain_id: section.chain_id,
            unknown_is_empty: section.unknown_is_empty.unwrap_or_default(),
            cache: section.cache.unwrap_or(usual.cache).min(1 << 26),
            cache_lifetime: section.cache_lifetime.unwrap_or_default(),
            max_watched: section.max_watched.unwrap_or(usual.max_watched),
            network,
            router: Router { options: section.router.clone().unwrap_or_default(), adapters },
            rules: self.rules.clone(),
        })
    }
}
