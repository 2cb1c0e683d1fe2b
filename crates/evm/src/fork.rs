//! Ethereum's hard forks.

use alloy_consensus::Header;
use alloy_eips::eip7840::BlobParams;
use revm::primitives::hardfork::SpecId;
use serde::Deserialize;

use self::Fork::*;

/// A hard fork, in the order of their history. Some changed nothing that revm knows of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Fork {
    Frontier,
    Homestead,
    Dao,
    Tangerine,
    SpuriousDragon,
    Byzantium,
    Constantinople,
    Petersburg,
    Istanbul,
    MuirGlacier,
    Berlin,
    London,
    ArrowGlacier,
    GrayGlacier,
    Paris,
    Shanghai,
    Cancun,
    Prague,
    Osaka,
    Bpo1,
    Bpo2,
    Amsterdam,
}

impl Fork {
    /// The newest fork whose headers have the same fields as this one.
    pub(crate) fn newest_like(header: &Header) -> Self {
        let marks = [
            (header.slot_number.is_some(), Amsterdam),
            (header.requests_hash.is_some(), Osaka),
            (header.parent_beacon_block_root.is_some(), Cancun),
            (header.withdrawals_root.is_some(), Shanghai),
            (header.base_fee_per_gas.is_some() && header.difficulty.is_zero(), Paris),
            (header.base_fee_per_gas.is_some(), London),
        ];
        marks.into_iter().find(|(marked, _)| *marked).map_or(Berlin, |(_, fork)| fork)
    }

    /// Whether the fork is active. `start` is a block number up to Paris, and a timestamp after.
    pub(crate) fn has_started(self, start: u64, header: &Header) -> bool {
        start <= if self <= Paris { header.number } else { header.timestamp }
    }

    pub(crate) fn spec(self) -> SpecId {
        match self {
            Frontier => SpecId::FRONTIER,
            Homestead | Dao => SpecId::HOMESTEAD,
            Tangerine => SpecId::TANGERINE,
            SpuriousDragon => SpecId::SPURIOUS_DRAGON,
            Byzantium => SpecId::BYZANTIUM,
            Constantinople | Petersburg => SpecId::PETERSBURG,
            Istanbul | MuirGlacier => SpecId::ISTANBUL,
            Berlin => SpecId::BERLIN,
            London | ArrowGlacier | GrayGlacier => SpecId::LONDON,
            Paris => SpecId::MERGE,
            Shanghai => SpecId::SHANGHAI,
            Cancun => SpecId::CANCUN,
            Prague => SpecId::PRAGUE,
            Osaka | Bpo1 | Bpo2 => SpecId::OSAKA,
            Amsterdam => SpecId::AMSTERDAM,
        }
    }

    pub(crate) fn blobs(self) -> Option<BlobParams> {
        match self {
            Cancun => Some(BlobParams::cancun()),
            Prague => Some(BlobParams::prague()),
            Osaka => Some(BlobParams::osaka()),
            Bpo1 => Some(BlobParams::bpo1()),
            Bpo2 | Amsterdam => Some(BlobParams::bpo2()),
            _ => None,
        }
    }
}
