//! The state at each height, as far as recorded blocks show it. A value carries across a range of
//! consecutive blocks, and never across a gap.

use std::sync::{Arc, OnceLock};

use alloy_primitives::map::{B256Map, HashMap};
use alloy_primitives::{Address, B256, KECCAK256_EMPTY, U256};
use revm::bytecode::Bytecode;
use shadowtest_evm::{Account, Error, Field, Key, Result, State, is_system_contract};

use crate::backfill::Backfill;
use crate::block::Block;
use crate::chain::{ChainFault, chain};
use crate::set::Stored;

/// Consecutive whole blocks. They are run once, when their state is first asked for.
#[derive(Debug)]
pub struct BlockRange {
    blocks: Vec<Arc<Stored>>,
    timeline: OnceLock<Result<Timeline>>,
}

/// What a range shows of state. A height is a position in it, with 0 before the first block.
#[derive(Debug, Default)]
struct Timeline {
    blocks: Vec<Arc<Block>>,
    /// Each word at the heights on either side of the blocks that touch it.
    words: HashMap<Key, Vec<Observation>>,
    /// The blocks that destroy each contract.
    destroyed: HashMap<Address, Vec<usize>>,
    codes: B256Map<Bytecode>,
    block_hashes: HashMap<u64, B256>,
}

#[derive(Clone, Copy, Debug)]
struct Observation {
    height: usize,
    value: U256,
    /// Whether it is from before the block that touched the word, and so held earlier too.
    untouched: bool,
}

/// The state after one block.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    timeline: &'a Timeline,
    height: usize,
}

impl BlockRange {
    /// Splits whole blocks, sorted by number, at their gaps.
    pub fn split(blocks: &[Arc<Stored>]) -> Vec<Self> {
        let runs = blocks.chunk_by(|a, b| a.number() + 1 == b.number());
        runs.map(|blocks| Self { blocks: blocks.into(), timeline: OnceLock::new() }).collect()
    }

    /// The state after the block `number`, if that block is in the range or just before it.
    pub fn after(&self, number: u64) -> Result<Option<Snapshot<'_>>> {
        let height =
            number.checked_add(1).and_then(|next| next.checked_sub(self.blocks[0].number()));
        let Some(height) =
            height.map(|height| height as usize).filter(|height| *height <= self.blocks.len())
        else {
            return Ok(None);
        };
        let timeline = self
            .timeline
            .get_or_init(|| Timeline::new(&self.blocks))
            .as_ref()
            .map_err(Clone::clone)?;
        Ok(Some(Snapshot { timeline, height }))
    }
}

impl Timeline {
    fn new(blocks: &[Arc<Stored>]) -> Result<Self> {
        let mut timeline = Self::default();
        for (at, stored) in blocks.iter().enumerate() {
            let (block, chained) = (stored.block()?, chain(stored, &Backfill::default())?);
            let follows =
                timeline.blocks.last().is_none_or(|parent| parent.hash == block.header.parent_hash);
            let wrong = |fault| !matches!(fault, &ChainFault::Unrunnable(..));
            if chained.faults.iter().any(wrong) || !follows {
                let cause = if follows {
                    "does not pass as a chain"
                } else {
                    "does not follow the block before it"
                };
                return Err(Error::invalid(
                    stored.source(),
                    format!("block {} {cause}", stored.number()),
                ));
            }
            for (height, world) in [(at, &chained.before), (at + 1, &chained.after.seen)] {
                let code_only = world
                    .delegates
                    .iter()
                    .map(|(address, hash)| ((*address, Field::Code), (*hash).into()));
                for (key @ (address, field), value) in world.words().chain(code_only) {
                    if height == at || field != Field::Balance || !may_reward(&block, address) {
                        timeline.words.entry(key).or_default().push(Observation {
                            height,
                            value,
                            untouched: height == at,
                        });
                    }
                }
            }
            for address in chained.after.destroyed {
                timeline.destroyed.entry(address).or_default().push(at);
            }
            timeline.codes.extend(chained.after.seen.codes);
            timeline.block_hashes.extend(chained.after.seen.block_hashes);
            timeline.block_hashes.insert(block.header.number, block.hash);
            timeline.blocks.push(block);
        }
        Ok(timeline)
    }

    /// How much a word grows between two heights without any trace showing it, if that is known.
    fn drift(&self, (address, field): Key, from: usize, to: usize) -> Option<U256> {
        let destroyed =
            || self.destroyed.get(&address).into_iter().flatten().any(|at| (from..to).contains(at));
        match field {
            Field::Balance => self.blocks[from..to].iter().try_fold(U256::ZERO, |sum, block| {
                let paid =
                    block.withdrawals.iter().filter(|withdrawal| withdrawal.address == address);
                (!may_reward(block, address))
                    .then(|| sum + paid.map(|withdrawal| withdrawal.amount_wei()).sum::<U256>())
            }),
            Field::Slot(_) if from < to && (is_system_contract(address) || destroyed()) => None,
            _ => Some(U256::ZERO),
        }
    }
}

/// Before the merge, a block paid its miner and the miners of its uncles, who are not recorded.
fn may_reward(block: &Block, address: Address) -> bool {
    !block.header.difficulty.is_zero()
        && (address == block.header.beneficiary || !block.ommers.is_empty())
}

impl Snapshot<'_> {
    /// One word, if the recordings show it.
    pub(crate) fn word(&self, key @ (address, field): Key) -> Option<U256> {
        let Self { timeline, height } = *self;
        let seen = timeline.words.get(&key).map_or(&[][..], Vec::as_slice);
        let (earlier, later) = seen.split_at(seen.partition_point(|seen| seen.height <= height));
        let carried = || {
            let seen = earlier.last()?;
            Some(seen.value + timeline.drift(key, seen.height, height)?)
        };
        let foreseen = || {
            let seen = later.first().filter(|seen| seen.untouched)?;
            seen.value.checked_sub(timeline.drift(key, height, seen.height)?)
        };
        let never_used = || {
            let blank = matches!(field, Field::Slot(_))
                && self.word((address, Field::Nonce))?.is_zero()
                && B256::from(self.word((address, Field::Code))?) == KECCAK256_EMPTY;
            blank.then_some(U256::ZERO)
        };
        // Every write to a contract that was created within the range has been seen.
        let never_written = || {
            let first = |field| timeline.words.get(&(address, field))?.first();
            let (nonce, code) = (first(Field::Nonce)?, first(Field::Code)?);
            let blank = nonce.value.is_zero() && B256::from(code.value) == KECCAK256_EMPTY;
            let born = blank && nonce.height == code.height && code.height <= height;
            (born && earlier.is_empty() && matches!(field, Field::Slot(_))).then_some(U256::ZERO)
        };
        never_used().or_else(carried).or_else(foreseen).or_else(never_written)
    }
}

impl State for Snapshot<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        let words =
            [Field::Balance, Field::Nonce, Field::Code].map(|field| self.word((address, field)));
        let [Some(balance), Some(nonce), Some(code)] = words else { return Ok(None) };
        Ok(Some(Account { balance, nonce: nonce.saturating_to(), code_hash: code.into() }))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        Ok(self
            .timeline
            .codes
            .get(&hash)
            .cloned()
            .or_else(|| (hash == KECCAK256_EMPTY).then(Bytecode::new)))
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        Ok(self.word((address, Field::Slot(slot))))
    }

    fn value(&self, key: Key) -> Result<Option<U256>> {
        Ok(self.word(key))
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        Ok(self.timeline.block_hashes.get(&number).copied())
    }
}
