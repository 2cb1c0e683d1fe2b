//! Which fork a block runs under.

use std::collections::BTreeMap;

use alloy_consensus::Header;
use alloy_eips::eip7840::BlobParams;
use alloy_evm::EvmEnv;
use alloy_hardforks::{EthereumHardfork as Fork, EthereumHardforks, ForkCondition};
use itertools::Itertools;
use revm::primitives::hardfork::SpecId;
use serde::Deserialize;

use crate::error::{Error, Result, ensure};
use crate::recording::Block;

const BLOB_SCHEDULE: [(Fork, BlobParams); 5] = [
    (Fork::Bpo2, BlobParams::bpo2()),
    (Fork::Bpo1, BlobParams::bpo1()),
    (Fork::Osaka, BlobParams::osaka()),
    (Fork::Prague, BlobParams::prague()),
    (Fork::Cancun, BlobParams::cancun()),
];

/// The forks of Ethereum that Base took at its start, and with Canyon, Ecotone, Isthmus and Azul.
const BASE: [(Fork, u64); 5] = [
    (Fork::Paris, 0),
    (Fork::Shanghai, 1_704_992_401),
    (Fork::Cancun, 1_710_374_401),
    (Fork::Prague, 1_746_806_401),
    (Fork::Osaka, 1_779_991_200),
];

/// The fork schedules of the public Ethereum networks, of Base and of the chains that a manifest names.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Rules(BTreeMap<u64, Schedule>);

/// When each fork starts: at a block up to Paris, and at a timestamp after it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, u64>")]
struct Schedule(Vec<(Fork, ForkCondition)>);

/// The one fork that is in force, and so every fork before it.
struct InForce(Fork);

impl Rules {
    /// The environment in which the transactions of `block` ran.
    pub fn env(&self, block: &Block) -> Result<EvmEnv> {
        let (header, chain, fork) = (&block.header, block.chain_id, self.fork(block)?);
        // The blob fee grows exponentially, and so does the time it takes to work it out.
        let priceable = |blobs: &BlobParams| {
            u128::from(header.excess_blob_gas.unwrap_or(0)) < 128 * blobs.update_fraction
        };
        let mut env =
            EvmEnv::for_eth_block(header, InForce(fork), chain, blobs_of(fork).filter(priceable));
        if let (Some(blobs), Some(fee)) =
            (&mut env.block_env.blob_excess_gas_and_price, block.blob_base_fee)
        {
            blobs.blob_gasprice = fee;
        }
        if block.is_from_development_node() && env.cfg_env.spec == SpecId::OSAKA {
            // Development nodes do not enforce EIP-7825 unless they are asked to.
            env.cfg_env.tx_gas_limit_cap = Some(u64::MAX);
        }
        Ok(env)
    }

    /// How many blobs `block` may have, and how they are priced.
    #[cfg(feature = "mirage-node")]
    pub(crate) fn blobs(&self, block: &Block) -> Result<Option<BlobParams>> {
        self.fork(block).map(blobs_of)
    }

    fn fork(&self, block: &Block) -> Result<Fork> {
        let (header, chain) = (&block.header, block.chain_id);
        let development = block.is_from_development_node();
        let built_in = match chain {
            1 => Fork::mainnet().to_vec(),
            11_155_111 => Fork::sepolia().to_vec(),
            17_000 => Fork::holesky().to_vec(),
            560_048 => Fork::hoodi().to_vec(),
            // anvil's rules for Base end with Isthmus's.
            8453 | 84532 if development => vec![(Fork::Prague, starting(Fork::Prague, 0))],
            8453 => BASE.map(|(fork, at)| (fork, starting(fork, at))).to_vec(),
            _ => Vec::new(),
        };
        let named = self.0.get(&chain).map_or(&[][..], |schedule| &schedule.0);
        let schedule: BTreeMap<_, _> = built_in.into_iter().chain(named.iter().copied()).collect();
        let started = |(_, start): &(Fork, ForkCondition)| {
            start.active_at_timestamp_or_number(header.timestamp, header.number)
        };
        let fork = match schedule.into_iter().rfind(started) {
            // A development node may take a network's id and time without its newest fork.
            Some((Fork::Amsterdam, _)) if header.slot_number.is_none() => Fork::Bpo2,
            Some((fork, _)) => fork,
            None if development => newest_fork_with_fields_of(header),
            None => {
                return Err(Error::Config(format!(
                    "the rules of chain {chain} at block {} are unknown; name its forks in the \
                     manifest, for example:\n\n[chain.{chain}]\nprague = 0",
                    header.number
                )));
            }
        };
        if header.slot_number.is_some() && fork < Fork::Amsterdam {
            return Err(Error::Config(format!(
                "block {} has Amsterdam's header, but chain {chain} is not known to have reached \
                 that fork; add its timestamp to the manifest:\n\n[chain.{chain}]\namsterdam = ...",
                header.number
            )));
        }
        Ok(fork)
    }
}

fn blobs_of(fork: Fork) -> Option<BlobParams> {
    BLOB_SCHEDULE.iter().find(|(since, _)| fork >= *since).map(|entry| entry.1)
}

fn newest_fork_with_fields_of(header: &Header) -> Fork {
    let marks = [
        (header.slot_number.is_some(), Fork::Amsterdam),
        (header.requests_hash.is_some(), Fork::Osaka),
        (header.parent_beacon_block_root.is_some(), Fork::Cancun),
        (header.withdrawals_root.is_some(), Fork::Shanghai),
        (header.base_fee_per_gas.is_some() && header.difficulty.is_zero(), Fork::Paris),
        (header.base_fee_per_gas.is_some(), Fork::London),
    ];
    marks.into_iter().find(|(marked, _)| *marked).map_or(Fork::Berlin, |(_, fork)| fork)
}

impl EthereumHardforks for InForce {
    fn ethereum_fork_activation(&self, fork: Fork) -> ForkCondition {
        if fork <= self.0 { starting(fork, 0) } else { ForkCondition::Never }
    }
}

fn starting(fork: Fork, at: u64) -> ForkCondition {
    if fork <= Fork::Paris { ForkCondition::Block(at) } else { ForkCondition::Timestamp(at) }
}

impl TryFrom<BTreeMap<String, u64>> for Schedule {
    type Error = String;

    fn try_from(starts: BTreeMap<String, u64>) -> Result<Self, String> {
        let supported = |fork: &Fork| *fork <= Fork::Bpo2 || *fork == Fork::Amsterdam;
        let mut schedule = Vec::new();
        for (name, at) in starts {
            let fork = name.parse().ok().filter(supported);
            ensure!(
                fork.is_some(),
                "unknown fork `{name}`, expected one of {}",
                Fork::VARIANTS.iter().filter(|fork| supported(fork)).join(", ").to_lowercase()
            );
            schedule.extend(fork.map(|fork| (fork, starting(fork, at))));
        }
        Ok(Self(schedule))
    }
}
