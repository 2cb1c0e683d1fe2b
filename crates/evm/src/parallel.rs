//! A block on several threads, after Block-STM. Threads run transactions ahead of their turn, on a
//! memory that has each word as every earlier transaction left it. One thread commits in block
//! order: it keeps a run if all that the run read still holds, and otherwise runs it again. So a
//! transaction runs at most twice, and the result is the sequential one whatever the timing.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use alloy_primitives::map::B256Map;
use alloy_primitives::map::foldhash::fast::RandomState;
use alloy_primitives::{Address, B256, U256};
use rayon::{ThreadPool, ThreadPoolBuilder};
use revm::bytecode::Bytecode;

use crate::account::{Account, Field, Key};
use crate::error::Result;
use crate::exec::{Message, Run, execute, fees, run_unrewarded};
use crate::outcome::Outcome;
use crate::reads::Read;
use crate::rules::EvmEnv;
use crate::world::{State, World};

/// Another thread pays its way if it has this much gas of work.
const LEAST_SHARED_GAS: u64 = 3_000_000;

/// What a transaction uses without running code, and what it costs to hand it between threads.
const IDLE_GAS: u64 = 21_000 + 5_000;

/// The threads that are at work on blocks in this process.
static BUSY: AtomicUsize = AtomicUsize::new(0);

/// The helper threads are kept between blocks, since a new thread takes long to warm up.
static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().max(4) - 1).build().ok()
});

/// A transaction, a guess at the state before it, and its real outcome if the guesses of later
/// transactions include that already.
pub type ScheduledTx<'a> = (&'a Message, &'a (dyn State + Sync), Option<&'a Outcome>);

/// The words whose hashes have the same remainder.
#[derive(Default)]
struct Shard {
    /// A bit for each account and slot that may be here. Most reads end at these, without a lock
    /// that the threads would hand back and forth.
    written: AtomicU64,
    /// The values of each word, by the position of the transaction that wrote them.
    versions: Mutex<BTreeMap<(Key, usize), U256>>,
}

/// A run ahead of its turn, without fees, and what it read.
type Guess = (Run, Vec<Read>);

/// The transactions of a block, being run ahead of their turns.
#[expect(missing_debug_implementations, reason = "it borrows a trait object")]
pub struct Speculation<'a> {
    env: &'a EvmEnv,
    turns: &'a [ScheduledTx<'a>],
    helped: bool,
    next: AtomicUsize,
    /// One guess for each transaction, which is locked while a thread is making it.
    guesses: Vec<Mutex<Option<Guess>>>,
    shards: Vec<Shard>,
    hasher: RandomState,
    codes: Mutex<B256Map<Bytecode>>,
}

/// The state before one transaction, as far as it is known yet.
struct Before<'a>(&'a Speculation<'a>, usize);

/// How many threads are worth using on a block whose transactions ended like this.
pub fn threads_for<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> usize {
    // A failure can burn any amount of gas in no time.
    let succeeded = outcomes.filter(|outcome| outcome.success != Some(false));
    let work = succeeded.map(|outcome| outcome.gas_used.saturating_sub(IDLE_GAS));
    let (total, most) = work.fold((0, 0), |(total, most), work| (total + work, work.max(most)));
    match ((total - most) / LEAST_SHARED_GAS) as usize {
        0 => 1,
        shares => {
            rayon::current_num_threads().saturating_sub(BUSY.load(Relaxed)).clamp(1, shares + 1)
        }
    }
}

/// While `work` lasts, chains and forks in this process run each block on one thread.
pub fn sequentially<T>(work: impl FnOnce() -> T) -> T {
    occupying(rayon::current_num_threads(), work)
}

/// Locks `mutex` even after a panic, which fails only the trial that it happened in.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn occupying<T>(threads: usize, work: impl FnOnce() -> T) -> T {
    BUSY.fetch_add(threads, Relaxed);
    let result = work();
    BUSY.fetch_sub(threads, Relaxed);
    result
}

/// Runs `transactions` in order on `world`, on so many threads. An invalid one changes nothing.
pub fn execute_block(
    world: &mut World,
    env: &EvmEnv,
    transactions: &[Message],
    threads: usize,
) -> Vec<Result<Run>> {
    let opening = if threads > 1 { world.clone() } else { World::default() };
    let turns: Vec<ScheduledTx<'_>> =
        transactions.iter().map(|tx| (tx, &opening as _, None)).collect();
    speculate(env, &turns, threads, |speculation| {
        let commit = |at| speculation.commit(at, world).inspect(|run| world.apply(&run.outcome));
        (0..turns.len()).map(commit).collect()
    })
}

/// Runs `turns` ahead on all but one of `threads`, while `commit` goes through them on this one.
pub fn speculate<T>(
    env: &EvmEnv,
    turns: &[ScheduledTx<'_>],
    threads: usize,
    commit: impl FnOnce(&Speculation<'_>) -> T,
) -> T {
    // A worker of a pool would take on other jobs while it waits, and those may need its locks.
    let wanted = threads > 1 && rayon::current_thread_index().is_none();
    let helpers = wanted.then(|| HELPERS.as_ref()).flatten();
    let (helped, size) = (helpers.is_some(), helpers.map_or(0, |_| turns.len()));
    let speculation = Speculation {
        env,
        turns,
        helped,
        next: AtomicUsize::new(0),
        guesses: turns.iter().map(|_| Mutex::default()).collect(),
        shards: (0..=8 * size).map(|_| Shard::default()).collect(),
        hasher: RandomState::default(),
        codes: Mutex::default(),
    };
    occupying(threads, || match helpers {
        None => commit(&speculation),
        Some(helpers) => helpers.in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| while speculation.guess_next() {}));
            let committed = commit(&speculation);
            speculation.next.store(turns.len(), Relaxed);
            committed
        }),
    })
}

impl Speculation<'_> {
    /// The run of the transaction `at` on `state`, exactly as [`execute`] gives it.
    pub fn commit(&self, at: usize, state: &dyn State) -> Result<Run> {
        let tx = self.turns[at].0;
        if let Some((mut run, reads)) = self.take_guess(at) {
            let fees = || fees(&self.env.block_env, tx, run.outcome.gas_used);
            // A fee is lost if its transaction destroys the recipient. A recipient with a nonce
            // cannot be created in that transaction, so its destruction shows in the outcome.
            let may_vanish = |address, account: &Option<Account>| {
                account.is_none_or(|account| account.nonce == 0)
                    || run.outcome.destroyed().any(|gone| gone == address)
            };
            let holds = |read: &Read| match read {
                Read::Account(address, account)
                    if fees().any(|fee| fee.0 == *address) && may_vanish(*address, account) =>
                {
                    false
                }
                _ => read.holds_in(state),
            };
            if reads.iter().all(holds) {
                fees().try_for_each(|fee| run.reward(fee, state))?;
                return Ok(run);
            }
            for (key, _) in &run.outcome.writes {
                lock(&self.shard(*key).0.versions).remove(&(*key, at));
            }
        }
        let run = execute(state, self.env, tx)?;
        self.publish(at, &run.outcome);
        Ok(run)
    }

    /// Takes the guess for `at`, and runs later transactions while another thread is making it.
    fn take_guess(&self, at: usize) -> Option<Guess> {
        if self.next.fetch_max(at + 1, Relaxed) <= at {
            return None;
        }
        while self.guesses[at].try_lock().is_err() && self.guess_next() {}
        self.guesses[at].lock().ok()?.take()
    }

    /// Runs the next transaction ahead of its turn. Returns false if none was left.
    fn guess_next(&self) -> bool {
        let at = self.next.fetch_add(1, Relaxed);
        let Some(Ok(mut guess)) = self.guesses.get(at).map(Mutex::lock) else { return false };
        if let (Ok(run), reads) = run_unrewarded(&Before(self, at), self.env, self.turns[at].0) {
            self.publish(at, &run.outcome);
            *guess = Some((run, reads));
        }
        true
    }

    /// The shard of a word, and the word's bit in it.
    fn shard(&self, (address, field): Key) -> (&Shard, u64) {
        let slot = if let Field::Slot(slot) = field { Some(slot) } else { None };
        let hash = self.hasher.hash_one((address, slot));
        (&self.shards[(hash >> 6) as usize % self.shards.len()], 1 << (hash % 64))
    }

    fn publish(&self, at: usize, outcome: &Outcome) {
        if !self.helped {
            return;
        }
        for code in &outcome.codes {
            lock(&self.codes).insert(code.hash_slow(), code.clone());
        }
        let coinbase = (self.env.block_env.beneficiary, Field::Balance);
        for &(key, value) in &outcome.writes {
            let (Shard { written: bits, versions }, bit) = self.shard(key);
            // Publishing a foreseen write could only hide a later one that the guessed states have.
            let is_foreseen = |real: &Outcome| key == coinbase || real.written(key) == Some(value);
            if bits.load(Relaxed) & bit == 0 && self.turns[at].2.is_some_and(is_foreseen) {
                continue;
            }
            bits.fetch_or(bit, Relaxed);
            lock(versions).insert((key, at), value);
        }
    }
}

impl Before<'_> {
    fn may_be_written(&self, key: Key) -> bool {
        let (shard, bit) = self.0.shard(key);
        shard.written.load(Relaxed) & bit != 0
    }

    fn written(&self, key: Key) -> Option<U256> {
        let versions = lock(&self.0.shard(key).0.versions);
        Some(*versions.range((key, 0)..(key, self.1)).next_back()?.1)
    }

    fn guessed(&self) -> &dyn State {
        self.0.turns[self.1].1
    }
}

impl State for Before<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        let update = |account: Option<Account>, field| match self.written((address, field)) {
            Some(value) => Some(account.unwrap_or(Account::EMPTY).with(field, value)),
            None => account,
        };
        let written = self.may_be_written((address, Field::Balance));
        let fields = [Field::Balance, Field::Nonce, Field::Code].into_iter().filter(|_| written);
        Ok(fields.fold(self.guessed().account(address)?, update))
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        Ok(self.guessed().code(hash)?.or_else(|| lock(&self.0.codes).get(&hash).cloned()))
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        let key = (address, Field::Slot(slot));
        match self.may_be_written(key).then(|| self.written(key)).flatten() {
            None => self.guessed().slot(address, slot),
            written => Ok(written),
        }
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        self.guessed().block_hash(number)
    }
}
