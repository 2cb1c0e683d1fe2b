//! What a block does outside its transactions: system calls, requests, withdrawals and rewards.

use std::collections::BTreeMap;

use alloy_eips::eip2935::{HISTORY_SERVE_WINDOW, HISTORY_STORAGE_ADDRESS};
use alloy_eips::eip4788::BEACON_ROOTS_ADDRESS;
use alloy_eips::eip6110::{DEPOSIT_REQUEST_TYPE, MAINNET_DEPOSIT_CONTRACT_ADDRESS};
use alloy_eips::eip7685::Requests;
use alloy_primitives::{Address, Bytes, Log, U256};
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::{CLOSING_CALLS, EvmEnv, Field, Key};

use super::Block;

/// How many roots the contract of EIP-4788 keeps.
const BEACON_ROOTS: u64 = 8191;

/// Where the key, credentials, amount, signature and index are in the data of a deposit's log.
const DEPOSIT_FIELDS: [(usize, usize); 5] = [(192, 48), (288, 32), (352, 8), (416, 96), (544, 8)];

impl Block {
    /// What the system calls before its transactions write. EIP-4788 and EIP-2935 let a client set
    /// these slots directly, which needs no state.
    pub fn opening_writes(&self, env: &EvmEnv) -> Vec<(Key, U256)> {
        let (header, slot) = (&self.header, |slot: u64| Field::Slot(U256::from(slot)));
        let mut writes = Vec::new();
        if let Some(root) = header.parent_beacon_block_root {
            let at = header.timestamp % BEACON_ROOTS;
            writes.push(((BEACON_ROOTS_ADDRESS, slot(at)), U256::from(header.timestamp)));
            writes.push(((BEACON_ROOTS_ADDRESS, slot(at + BEACON_ROOTS)), root.into()));
        }
        if env.cfg_env.spec >= SpecId::PRAGUE {
            let at = header.number.saturating_sub(1) % HISTORY_SERVE_WINDOW as u64;
            writes.push(((HISTORY_STORAGE_ADDRESS, slot(at)), header.parent_hash.into()));
        }
        writes
    }

    /// The request queues that it calls after its transactions (EIP-7002, EIP-7251).
    pub fn closing_calls(&self, env: &EvmEnv) -> &'static [Address] {
        let has_requests = env.cfg_env.spec >= SpecId::PRAGUE && self.chain().rollup.is_none();
        if has_requests { &CLOSING_CALLS } else { &[] }
    }

    /// Sets the header's `requestsHash` from the block's logs and what its closing calls returned.
    pub fn set_requests<'a>(&mut self, logs: impl Iterator<Item = &'a Log>, dequeued: Vec<Bytes>) {
        let deposits = logs.filter(|log| log.address == MAINNET_DEPOSIT_CONTRACT_ADDRESS);
        let deposits = deposits.flat_map(|log| {
            DEPOSIT_FIELDS.iter().filter_map(|&(at, length)| log.data.data.get(at..at + length))
        });
        let mut requests = Requests::default();
        requests.push_request_with_type(DEPOSIT_REQUEST_TYPE, deposits.flatten().copied());
        for (kind, data) in (DEPOSIT_REQUEST_TYPE + 1..).zip(dequeued) {
            requests.push_request_with_type(kind, data);
        }
        self.header.requests_hash = self.header.requests_hash.map(|_| requests.requests_hash());
    }

    /// What each recipient of its withdrawals gets in all, in wei.
    pub(crate) fn withdrawn(&self) -> BTreeMap<Address, U256> {
        let mut totals = BTreeMap::<_, U256>::new();
        for withdrawal in &self.withdrawals {
            *totals.entry(withdrawal.address).or_default() += withdrawal.amount_wei();
        }
        totals
    }

    /// Its withdrawals and its miner's reward. Who mined its uncles is not recorded.
    pub fn paid_outside_transactions(&self) -> BTreeMap<Address, U256> {
        let (mut paid, header) = (self.withdrawn(), &self.header);
        if !header.difficulty.is_zero() {
            let reward = self.chain().block_reward(header.number, self.ommers.len());
            paid.insert(header.beneficiary, reward);
        }
        paid
    }
}
