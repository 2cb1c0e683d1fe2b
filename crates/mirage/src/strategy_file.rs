//! What to watch, from the prose of an agent's strategy file. Each line is read in the light of its
//! headings, and whatever looks meaningful and cannot be placed is listed.

use std::fmt;
use std::path::Path;

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Address, B256, U256, keccak256};
use itertools::Itertools;
use shadowtest_evm::{Error, Result, State};
use shadowtest_recording::files;

use crate::acting::Tx;
use crate::follower::Follower;
use crate::router::{Catalog, Protocol};

const MAX_BYTES: u64 = 1 << 20;
const MAX_WORDS_IN_LINE: usize = 2000;

/// Each fee of V3 in hundredths of a basis point, with its tick spacing.
const FEES: [(u32, u32); 4] = [(100, 1), (500, 10), (3000, 60), (10_000, 200)];

/// The words that name a protocol. A version is looked for before a bare `uniswap`.
const VENUES: [(&str, &str); 9] = [
    ("morpho", "morpho-blue"),
    ("aave", "aave-v3"),
    ("chainlink", "chainlink"),
    ("erc-8004", "erc8004"),
    ("erc8004", "erc8004"),
    ("v2", "uniswap-v2"),
    ("v3", "uniswap-v3"),
    ("v4", "uniswap-v4"),
    ("uniswap", "uniswap-v3"),
];

/// Protocols that strategies often name, and that have no adapter.
const STRANGERS: [&str; 9] = [
    "aerodrome",
    "balancer",
    "compound",
    "curve",
    "euler",
    "gmx",
    "pancakeswap",
    "pendle",
    "sushiswap",
];

/// What was made of a strategy file.
#[derive(Debug, Default)]
pub struct StrategyFindings {
    understood: Vec<String>,
    missed: Vec<String>,
}

struct Reader<'a> {
    catalog: &'a mut Catalog,
    chain: &'a Follower,
    findings: StrategyFindings,
}

/// Adds what the file mentions to `catalog`. Pools and contracts are looked up on `chain`.
pub fn read(path: &Path, catalog: &mut Catalog, chain: &Follower) -> Result<StrategyFindings> {
    let bytes = files::read(path, MAX_BYTES)?;
    let text = files::text(&bytes);
    if text.contains('\0') {
        return Err(Error::invalid(path, "has a NUL character; save it as UTF-8"));
    }
    let mut reader = Reader { catalog, chain, findings: StrategyFindings::default() };
    let mut headings = Vec::<(usize, Option<&str>)>::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.split('/').map(str::trim).join("/").to_lowercase();
        let words = line.split(|c: char| !c.is_alphanumeric() && !"/-.%".contains(c));
        let words = words
            .map(|word| word.trim_matches(['.', '-', '/']))
            .filter(|word| !word.is_empty())
            .collect_vec();
        if words.len() > MAX_WORDS_IN_LINE {
            return Err(Error::invalid(
                path,
                format!("line {number} is over the limit of {MAX_WORDS_IN_LINE} words"),
            ));
        }
        let (named, depth) =
            (venues(&words), line.bytes().take_while(|byte| *byte == b'#').count());
        if depth > 0 {
            headings.retain(|(above, _)| *above < depth);
            headings.push((depth, named.first().map(|named| named.1)));
        }
        for (at, word) in words.iter().enumerate() {
            let nearest =
                named.iter().min_by_key(|(place, _)| place.abs_diff(at)).map(|named| named.1);
            let venue = nearest.or(headings.iter().rev().find_map(|heading| heading.1));
            match reader.word(word, venue, &words[at + 1..], &words) {
                Err(error @ Error::Node(_)) => return Err(error),
                Err(cause) => {
                    reader.findings.missed.push(format!("line {number}: `{word}`: {cause}"))
                }
                Ok(()) => {}
            }
        }
    }
    Ok(reader.findings)
}

/// The protocols that a line names, by the place of each word.
fn venues(words: &[&str]) -> Vec<(usize, &'static str)> {
    let has_version = words.iter().any(|word| ["v2", "v3", "v4"].iter().any(|it| names(word, it)));
    let venue = |(at, word): (usize, &&str)| {
        let (name, venue) = VENUES.iter().find(|(name, _)| names(word, name))?;
        // Aave has a V3 too.
        let is_aaves = name.starts_with('v') && at > 0 && names(words[at - 1], "aave");
        (!(is_aaves || *name == "uniswap" && has_version)).then_some((at, *venue))
    };
    words.iter().enumerate().filter_map(venue).collect()
}

fn names(word: &str, name: &str) -> bool {
    word == name
        || word.split('-').any(|part| {
            part == name || part.strip_prefix("uniswap").or(part.strip_prefix("uni")) == Some(name)
        })
}

impl Reader<'_> {
    fn word(
        &mut self,
        word: &str,
        venue: Option<&str>,
        after: &[&str],
        line: &[&str],
    ) -> Result<()> {
        let digits = word
            .strip_prefix("0x")
            .or(word.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(word));
        let digits = digits.filter(|digits| digits.len() >= 32);
        let pair = word
            .split_once(['/', '-'])
            .filter(|(one, other)| self.token(one).is_some() || self.token(other).is_some());
        match (digits.map(str::len), pair) {
            (Some(40), _) => self.address(word.parse().map_err(|_| miss("it is not hex"))?, venue),
            (Some(64), _) => {
                self.market(word, venue.filter(|it| ["morpho-blue", "uniswap-v4"].contains(it)))
            }
            (Some(_), _) => Err(miss("it has neither an address's 40 digits nor an id's 64")),
            _ if self.catalog.feeds.keys().any(|name| name.eq_ignore_ascii_case(word))
                && !is_uniswap(venue)
                || word.ends_with("/usd") =>
            {
                self.feed(word)
            }
            // In prose, a hyphen after a token is seldom a pair.
            (_, Some((one, other)))
                if word.contains('/') || self.token(one).and(self.token(other)).is_some() =>
            {
                self.pair([one, other], venue, after, line)
            }
            _ if self.token(word).is_some() => self.asset(word, venue),
            _ if names(word, "erc-8004") || names(word, "erc8004") => {
                let registries = self.protocol("erc8004").addresses.clone().unwrap_or_default();
                registries.into_iter().for_each(|registry| {
                    self.watch("erc8004", registry, "ERC-8004 registry".into())
                });
                Ok(())
            }
            _ if STRANGERS.contains(&word) => {
                Err(miss("it has no adapter; give its contracts' addresses"))
            }
            _ => Ok(()),
        }
    }

    fn address(&mut self, address: Address, venue: Option<&str>) -> Result<()> {
        let name_in = |names: &std::collections::BTreeMap<String, Address>| {
            names.iter().find(|it| *it.1 == address).map(|it| it.0.clone())
        };
        if let Some(symbol) = name_in(&self.catalog.tokens) {
            return self.asset(&symbol, venue);
        }
        if let Some(name) = self.protocol_at(address) {
            self.findings.understood.push(format!("{name} at {address}"));
            return Ok(());
        }
        if !self.chain.state().account(address)?.is_none_or(|account| account.has_code()) {
            return Err(miss("no contract is there"));
        }
        let answers = |signature| self.chain.read(address, signature, &[]).is_ok();
        let (protocol, what) = match () {
            _ if answers("latestRoundData()") => ("chainlink", "feed"),
            _ if answers("slot0()") => ("uniswap-v3", "Uniswap V3 pool"),
            _ if answers("getReserves()") => ("uniswap-v2", "Uniswap V2 pair"),
            _ if answers("decimals()") && venue == Some("aave-v3") => {
                return self.reserve(&address.to_string());
            }
            _ => ("erc20", "contract"),
        };
        self.watch(protocol, address, what.into());
        Ok(())
    }

    fn market(&mut self, id: &str, venue: Option<&str>) -> Result<()> {
        let venue =
            venue.ok_or_else(|| miss("say whether it is a Morpho market or a Uniswap V4 pool"))?;
        let id: B256 = id.parse().map_err(|_| miss("it is not hex"))?;
        self.protocol(venue).markets.push(id.to_string());
        self.findings.understood.push(format!("{venue} market {id}"));
        if venue == "morpho-blue" { self.oracle(id) } else { Ok(()) }
    }

    /// The feeds behind a Morpho market's oracle.
    fn oracle(&mut self, id: B256) -> Result<()> {
        let morpho = self.protocol("morpho-blue").addresses.iter().flatten().next().copied();
        let asked = Tx::call(
            Address::ZERO,
            morpho.unwrap_or_default(),
            "idToMarketParams(bytes32)",
            &[&id],
        )?;
        let oracle = self.chain.call(&asked)?.output.get(76..96).map(Address::from_slice);
        let oracle =
            oracle.filter(|it| !it.is_zero()).ok_or_else(|| miss("Morpho has no such market"))?;
        let feeds = ["BASE_FEED_1()", "BASE_FEED_2()", "QUOTE_FEED_1()", "QUOTE_FEED_2()"]
            .map(|getter| self.chain.read(oracle, getter, &[]).unwrap_or_default());
        let mut found =
            Err(miss(&format!("its oracle {oracle} names no feed; give their addresses")));
        for feed in feeds.into_iter().filter(|feed| !feed.is_zero()) {
            self.watch("chainlink", Address::from_word(feed.into()), "feed".into());
            found = Ok(());
        }
        found
    }

    fn feed(&mut self, name: &str) -> Result<()> {
        let unwrapped = name.replace("weth/", "eth/").replace("wbtc/", "btc/");
        let found =
            self.catalog.feeds.iter().find(|(known, _)| known.eq_ignore_ascii_case(&unwrapped));
        let (name, address) = found
            .map(|(name, address)| (name.clone(), *address))
            .ok_or_else(|| miss("no such feed is known; add it to [mirage.feeds]"))?;
        self.watch("chainlink", address, format!("feed {name}"));
        Ok(())
    }

    fn asset(&mut self, symbol: &str, venue: Option<&str>) -> Result<()> {
        let named = self.token(symbol).map(|(name, address)| format!("asset {name} at {address}"));
        self.findings.understood.extend(named);
        // An asset need not have a feed.
        let _ = self.feed(&format!("{}/usd", symbol.to_lowercase()));
        if venue == Some("aave-v3") {
            // Aave reads some prices from feeds of its own.
            let _ = self.feed(&format!("{}/usd-svr", symbol.to_lowercase()));
            self.token(symbol).map_or(Ok(()), |(name, _)| self.reserve(&name))
        } else {
            Ok(())
        }
    }

    fn reserve(&mut self, token: &str) -> Result<()> {
        self.protocol("aave-v3").markets.push(token.into());
        self.findings.understood.push(format!("aave-v3 reserve {token}"));
        Ok(())
    }

    fn pair(
        &mut self,
        symbols: [&str; 2],
        venue: Option<&str>,
        after: &[&str],
        line: &[&str],
    ) -> Result<()> {
        let token = |symbol| {
            self.token(symbol).map(|it| it.1).ok_or_else(|| {
                miss(&format!(
                    "{} is no known token; add it to [mirage.tokens]",
                    symbol.to_uppercase()
                ))
            })
        };
        let (tokens, name) =
            ([token(symbols[0])?, token(symbols[1])?], symbols.join("/").to_uppercase());
        symbols.iter().try_for_each(|symbol| self.asset(symbol, venue))?;
        // A token's or a router's address does not say which pool is meant.
        let is_known =
            |at| self.protocol_at(at).is_some() || self.catalog.tokens.values().contains(&at);
        let is_id = |word: &&str| {
            word.parse::<B256>().is_ok() || word.parse().is_ok_and(|at| !is_known(at))
        };
        let has_id = line.iter().any(is_id);
        // A fee belongs to the pair before it, unless the line has only one.
        let is_pair = |word: &&&str| word.contains('/');
        let near = if line.iter().filter(is_pair).count() > 1 {
            &after[..after.iter().position(|word| is_pair(&word)).unwrap_or(after.len())]
        } else {
            line
        };
        let stated = FEES.into_iter().filter(|(fee, _)| states_fee(near, *fee)).collect_vec();
        let fees = if stated.is_empty() { FEES.to_vec() } else { stated };
        match venue {
            _ if has_id => Ok(()),
            Some("aave-v3") => Ok(()),
            Some("morpho-blue") => Err(miss("a Morpho market needs its id")),
            Some("uniswap-v2") => {
                self.pools("uniswap-v2", "getPair(address,address)", tokens, &[None], &name)
            }
            Some("uniswap-v4") => {
                // Uniswap V4 holds ether unwrapped, under the zero address.
                let currencies =
                    [0, 1].map(|at| if symbols[at] == "eth" { Address::ZERO } else { tokens[at] });
                fees.into_iter()
                    .try_for_each(|fee| self.market(&pool_id(currencies, fee).to_string(), venue))
            }
            _ => {
                let fees = fees.iter().map(|fee| Some(fee.0)).collect_vec();
                self.pools("uniswap-v3", "getPool(address,address,uint24)", tokens, &fees, &name)
            }
        }
    }

    fn pools(
        &mut self,
        protocol: &str,
        lookup: &str,
        [one, other]: [Address; 2],
        fees: &[Option<u32>],
        name: &str,
    ) -> Result<()> {
        let factory = self.protocol(protocol).factory.unwrap_or_default();
        let mut found = Err(miss(&format!("the {protocol} factory has no such pool")));
        for fee in fees {
            let arguments: [&dyn fmt::Display; 3] = [&one, &other, &fee.unwrap_or(0)];
            let pool = self.chain.read(factory, lookup, &arguments[..2 + fee.iter().len()])?;
            if !pool.is_zero() {
                let fee =
                    fee.map(|fee| format!(" {}%", f64::from(fee) / 10_000.0)).unwrap_or_default();
                self.watch(
                    protocol,
                    Address::from_word(pool.into()),
                    format!("{protocol} pool {name}{fee}"),
                );
                found = Ok(());
            }
        }
        found
    }

    fn protocol_at(&self, address: Address) -> Option<String> {
        let has =
            |it: &Protocol| it.addresses.iter().flatten().chain(&it.factory).contains(&address);
        let found = self.catalog.protocols.iter().find(|(name, it)| has(it) && *name != "erc8004");
        found.map(|(name, _)| name.clone())
    }

    fn token(&self, symbol: &str) -> Option<(String, Address)> {
        let symbol = if symbol.eq_ignore_ascii_case("eth") { "weth" } else { symbol };
        let found =
            self.catalog.tokens.iter().find(|(known, _)| known.eq_ignore_ascii_case(symbol));
        found.map(|(name, address)| (name.clone(), *address))
    }

    fn watch(&mut self, protocol: &str, address: Address, what: String) {
        self.protocol(protocol).watch.push(address.to_string());
        self.findings.understood.push(format!("{what} at {address}"));
    }

    fn protocol(&mut self, name: &str) -> &mut Protocol {
        self.catalog.protocols.entry(name.into()).or_default()
    }
}

fn is_uniswap(venue: Option<&str>) -> bool {
    venue.is_some_and(|venue| venue.starts_with("uniswap"))
}

/// Whether `words` name this fee, as `0.05%`, `5bps`, `5 bps` or `fee 500`. A figure beside a word
/// such as `slippage` is not a fee.
fn states_fee(words: &[&str], fee: u32) -> bool {
    const BESIDE_FEES: &str =
        "fee fees tier tiers pool pools pair and or on at in the via with uniswap v3 v4";
    let (raw, points) = (fee.to_string(), (fee / 100).to_string());
    let percent =
        |word: &str| Some((word.strip_suffix('%')?.parse::<f64>().ok()? * 10_000.0).round());
    let fits = |word: &&str| {
        BESIDE_FEES.split(' ').contains(word) || !word.chars().all(char::is_alphabetic)
    };
    (0..words.len()).any(|at| {
        let length = match words[at..] {
            [word, ..] if percent(word) == Some(fee.into()) => 1,
            [word, ..] if word.strip_suffix("bps") == Some(&points) => 1,
            [figure, "bps" | "bp", ..] if figure == points => 2,
            ["fee" | "tier", figure, ..] if figure == raw => return true,
            _ => return false,
        };
        words[..at].last().into_iter().chain(words.get(at + length)).all(fits)
    })
}

/// The id of a Uniswap V4 pool without hooks.
fn pool_id(mut currencies: [Address; 2], (fee, spacing): (u32, u32)) -> B256 {
    currencies.sort();
    let key = [
        currencies[0].into(),
        currencies[1].into(),
        U256::from(fee).into(),
        U256::from(spacing).into(),
        Address::ZERO.into(),
    ];
    keccak256(DynSolValue::Tuple(key.into()).abi_encode())
}

fn miss(cause: &str) -> Error {
    Error::Config(cause.into())
}

impl fmt::Display for StrategyFindings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |lines: &[String]| match lines {
            [] => " nothing".into(),
            _ => lines.iter().unique().map(|line| format!("\n  {line}")).collect::<String>(),
        };
        write!(
            f,
            "understood of the strategy:{}\nnot understood:{}",
            list(&self.understood),
            list(&self.missed)
        )
    }
}
