//! Which fork a block runs under, and the environment that follows from that.

use std::collections::BTreeMap;

use alloy_consensus::Header;
use alloy_eips::eip7840::BlobParams;
use alloy_primitives::{Address, U256};
use revm::context::{BlockEnv, CfgEnv};
use revm::context_interface::block::BlobExcessGasAndPrice;
use revm::primitives::eip7825::TX_GAS_LIMIT_CAP;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::Error as NameError;

use crate::chain_spec::ChainSpec;
use crate::error::{Error, Result};
use crate::fork::Fork;

/// The forks that a manifest gives for each chain. They override those of its [`ChainSpec`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Rules(BTreeMap<u64, Schedule>);

/// When each fork starts.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, u64>")]
struct Schedule(Vec<(Fork, u64)>);

/// The rules and the block that a transaction runs under.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EvmEnv {
    /// The fork, the chain id and the limits.
    pub cfg_env: CfgEnv,
    /// What code can learn about its block.
    pub block_env: BlockEnv,
    /// What a simulation has changed about precompiles. Each address runs the precompile that is
    /// usually at the other address, or else its own code.
    pub moved_precompiles: BTreeMap<Address, Option<Address>>,
}

impl Rules {
    /// The environment in which the transactions of a block ran.
    pub fn env(&self, chain: &ChainSpec, header: &Header) -> Result<EvmEnv> {
        let fork = self.fork(chain, header)?;
        // The blob fee takes too long to work out for a huge excess, so such a block gets none.
        let excess = u128::from(header.excess_blob_gas.unwrap_or(0));
        let blobs = fork.blobs().filter(|blobs| excess < 128 * blobs.update_fraction);
        let mut cfg_env = CfgEnv::new_with_spec(fork.spec()).with_chain_id(chain.id);
        cfg_env.max_blobs_per_tx = blobs.map(|blobs| blobs.max_blobs_per_tx);
        // Development nodes do not enforce EIP-7825 unless they are asked to.
        let is_lax = chain.is_development && fork < Fork::Amsterdam;
        let cap = if is_lax { u64::MAX } else { TX_GAS_LIMIT_CAP };
        cfg_env.tx_gas_limit_cap = (fork >= Fork::Osaka).then_some(cap);

        let price = |(excess_blob_gas, blobs): (u64, BlobParams)| BlobExcessGasAndPrice {
            excess_blob_gas,
            blob_gasprice: blobs.calc_blob_fee(excess_blob_gas),
        };
        let is_merged = fork >= Fork::Paris;
        let block_env = BlockEnv {
            number: U256::from(header.number),
            timestamp: U256::from(header.timestamp),
            slot_num: header.slot_number.unwrap_or(0),
            beneficiary: header.beneficiary,
            gas_limit: header.gas_limit,
            basefee: header.base_fee_per_gas.unwrap_or(0),
            blob_excess_gas_and_price: header.excess_blob_gas.zip(blobs).map(price),
            prevrandao: is_merged.then_some(header.mix_hash),
            difficulty: if is_merged { U256::ZERO } else { header.difficulty },
        };
        Ok(EvmEnv { cfg_env, block_env, moved_precompiles: BTreeMap::new() })
    }

    /// How many blobs a block may have, and how they are priced.
    pub fn blobs(&self, chain: &ChainSpec, header: &Header) -> Result<Option<BlobParams>> {
        self.fork(chain, header).map(Fork::blobs)
    }

    fn fork(&self, chain: &ChainSpec, header: &Header) -> Result<Fork> {
        let ChainSpec { id: chain, forks, is_development: development, .. } = *chain;
        let named = self.0.get(&chain).map_or(&[][..], |schedule| &schedule.0);
        let schedule: BTreeMap<_, _> = forks.iter().chain(named).copied().collect();
        let started = |(fork, start): &(Fork, u64)| fork.has_started(*start, header);
        let fork = match schedule.into_iter().rfind(started) {
            // A development node may take a network's id and time without its newest fork.
            Some((Fork::Amsterdam, _)) if header.slot_number.is_none() => Fork::Bpo2,
            Some((fork, _)) => fork,
            None if development => Fork::newest_like(header),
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

impl TryFrom<BTreeMap<String, u64>> for Schedule {
    type Error = String;

    fn try_from(starts: BTreeMap<String, u64>) -> Result<Self, String> {
        let entry = |(name, start): (String, u64)| {
            let fork = Fork::deserialize(name.to_lowercase().into_deserializer());
            let refuse = |error: NameError| error.to_string().replace("variant", "fork");
            Ok((fork.map_err(refuse)?, start))
        };
        starts.into_iter().map(entry).collect::<Result<_, _>>().map(Self)
    }
}
