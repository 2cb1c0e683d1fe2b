//! All that sets one chain apart from another: its forks, fees, pace and system calls.

use std::time::Duration;

use alloy_consensus::Header;
use alloy_eips::eip1559::BaseFeeParams;
use alloy_eips::eip2935::HISTORY_STORAGE_ADDRESS;
use alloy_eips::eip4788::BEACON_ROOTS_ADDRESS;
use alloy_eips::eip7002::WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS;
use alloy_eips::eip7251::CONSOLIDATION_REQUEST_PREDEPLOY_ADDRESS;
use alloy_primitives::{Address, U256, address};
use revm::primitives::ONE_ETHER;

use crate::fork::Fork::{self, *};

/// The system contracts that a block calls before its transactions.
pub const OPENING_CALLS: [Address; 2] = [BEACON_ROOTS_ADDRESS, HISTORY_STORAGE_ADDRESS];

/// The system contracts that a block calls after its transactions.
pub const CLOSING_CALLS: [Address; 2] =
    [WITHDRAWAL_REQUEST_PREDEPLOY_ADDRESS, CONSOLIDATION_REQUEST_PREDEPLOY_ADDRESS];

const SEQUENCER_FEE_VAULT: Address = address!("4200000000000000000000000000000000000011");

const MAINNET: &[(Fork, u64)] = &[
    (Frontier, 0),
    (Homestead, 1_150_000),
    (Tangerine, 2_463_000),
    (SpuriousDragon, 2_675_000),
    (Byzantium, 4_370_000),
    (Petersburg, 7_280_000),
    (Istanbul, 9_069_000),
    (Berlin, 12_244_000),
    (London, 12_965_000),
    (Paris, 15_537_394),
    (Shanghai, 1_681_338_455),
    (Cancun, 1_710_338_135),
    (Prague, 1_746_612_311),
    (Osaka, 1_764_798_551),
    (Bpo1, 1_765_290_071),
    (Bpo2, 1_767_747_671),
];
const SEPOLIA: &[(Fork, u64)] = &[
    (London, 0),
    (Paris, 1_450_409),
    (Shanghai, 1_677_557_088),
    (Cancun, 1_706_655_072),
    (Prague, 1_741_159_776),
    (Osaka, 1_760_427_360),
    (Bpo1, 1_761_017_184),
    (Bpo2, 1_761_607_008),
    (Amsterdam, 1_791_294_816),
];
const HOLESKY: &[(Fork, u64)] = &[
    (Paris, 0),
    (Shanghai, 1_696_000_704),
    (Cancun, 1_707_305_664),
    (Prague, 1_740_434_112),
    (Osaka, 1_759_308_480),
    (Bpo1, 1_759_800_000),
    (Bpo2, 1_760_389_824),
];
const HOODI: &[(Fork, u64)] = &[
    (Cancun, 0),
    (Prague, 1_742_999_832),
    (Osaka, 1_761_677_592),
    (Bpo1, 1_762_365_720),
    (Bpo2, 1_762_955_544),
    (Amsterdam, 1_797_361_944),
];
/// Base took Ethereum's forks at its start, and with Canyon, Ecotone, Isthmus and Azul.
const BASE: &[(Fork, u64)] = &[
    (Paris, 0),
    (Shanghai, 1_704_992_401),
    (Cancun, 1_710_374_401),
    (Prague, 1_746_806_401),
    (Osaka, 1_779_991_200),
];

/// The description of a chain.
#[derive(Clone, Copy, Debug)]
pub struct ChainSpec {
    /// Its chain id.
    pub id: u64,
    /// The time between two blocks.
    pub block_time: Duration,
    /// The settings that only an OP Stack rollup has.
    pub rollup: Option<RollupSpec>,
    /// Whether its blocks come from a development node such as anvil.
    pub is_development: bool,
    /// The forks of Ethereum that it is known to have taken, and when.
    pub(crate) forks: &'static [(Fork, u64)],
    /// `None` where the base fee barely moves from block to block.
    base_fee: Option<BaseFeeParams>,
}

/// What a rollup adds to Ethereum: deposits, and fees for L1 and for its operator.
#[derive(Clone, Copy, Debug)]
pub struct RollupSpec {
    /// The time from which the operator's fee follows Jovian's formula.
    pub jovian: u64,
}

impl ChainSpec {
    /// Ethereum's main network.
    pub const ETHEREUM: Self = Self {
        id: 1,
        block_time: Duration::from_secs(12),
        rollup: None,
        is_development: false,
        forks: MAINNET,
        base_fee: Some(BaseFeeParams::ethereum()),
    };

    /// Base.
    pub const BASE: Self = Self {
        id: 8453,
        block_time: Duration::from_millis(200),
        rollup: Some(RollupSpec { jovian: 1_764_691_201 }),
        is_development: false,
        forks: BASE,
        base_fee: None,
    };

    /// The chain with this id, of which `header` is a block. An unknown one is like Ethereum.
    pub fn of(id: u64, header: &Header) -> Self {
        let other = Self { id, forks: &[], ..Self::ETHEREUM };
        match id {
            1 => Self::ETHEREUM,
            11_155_111 => Self { forks: SEPOLIA, ..other },
            17_000 => Self { forks: HOLESKY, ..other },
            560_048 => Self { forks: HOODI, ..other },
            _ if Self::is_development_id(id) => Self { is_development: true, ..other },
            // anvil takes Base's id if asked. It pays no sequencer, and its rules end with Isthmus.
            8453 | 84532 if header.beneficiary != SEQUENCER_FEE_VAULT => Self {
                id,
                is_development: true,
                rollup: Some(RollupSpec { jovian: u64::MAX }),
                forks: &[(Prague, 0)],
                ..Self::BASE
            },
            8453 => Self::BASE,
            84532 => Self { id, forks: &[], ..Self::BASE },
            _ => other,
        }
    }

    /// Whether this is the chain id of anvil, Hardhat or `geth --dev`.
    pub fn is_development_id(id: u64) -> bool {
        matches!(id, 31337 | 1337)
    }

    /// The most by which a block's timestamp is usually later than its parent's.
    pub fn block_seconds(&self) -> u64 {
        self.block_time.as_secs().max(1)
    }

    /// How many blocks it makes in this time.
    pub fn blocks_in(&self, time: Duration) -> u64 {
        time.div_duration_f64(self.block_time).round() as u64
    }

    /// The base fee of the block after `header`.
    pub fn next_base_fee(&self, header: &Header) -> Option<u64> {
        self.base_fee.map_or(header.base_fee_per_gas, |params| header.next_block_base_fee(params))
    }

    /// Whether receipts of the block `number` have a state root in place of a status.
    pub fn predates_receipt_status(&self, number: u64) -> bool {
        self.is_mainnet_before(Byzantium, number)
    }

    /// What the miner of the block `number` is paid, with so many uncles.
    pub fn block_reward(&self, number: u64, uncles: usize) -> U256 {
        let rewards = [(Byzantium, 5), (Petersburg, 3), (Paris, 2)];
        let ether = rewards.into_iter().find(|(until, _)| self.is_mainnet_before(*until, number));
        let reward = ether.map_or(0, |(_, ether)| ether * ONE_ETHER);
        U256::from(reward + reward / 32 * uncles as u128)
    }

    fn is_mainnet_before(&self, fork: Fork, number: u64) -> bool {
        self.id == Self::ETHEREUM.id
            && MAINNET.iter().any(|&(it, start)| it == fork && number < start)
    }
}

/// Whether a block changes the storage of this contract outside its transactions.
pub fn is_system_contract(address: Address) -> bool {
    OPENING_CALLS.contains(&address) || CLOSING_CALLS.contains(&address)
}
