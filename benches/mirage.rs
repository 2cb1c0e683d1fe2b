//! The fork's engine: what one changed pool costs, branching, and blocks on several threads.
//! `SHADOWTEST_FIXTURES` chooses the recordings, and the default is the worked example's.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::json;
use shadowtest::mirage::{
    CowState, Detail, Fate, Follower, Mode, Pin, Recordings, Settings, Upstream,
};
use shadowtest::node::{Node, Recorder};
use shadowtest::primitives::{Address, B256, U256, keccak256};
use shadowtest::recording::{Block, Case, Focus, Recording, RecordingSet, Stored};
use shadowtest::revm::bytecode::Bytecode;
use shadowtest::revm::context::Transaction;
use shadowtest::{
    Account, Backfill, Field, Key, Result, Rules, State, World, chain, execute, execute_block,
    sequentially,
};
use shadowtest_testkit::Anvil;
use shadowtest_testkit::defi::{Tokens, UNIT, Uniswap};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 15;

/// Recordings, and the state that has been asked of them.
#[derive(Debug)]
struct Asked(Recordings, Mutex<Vec<Key>>);

/// A world, and what has been read of it.
struct Reads<'a>(&'a World, Mutex<Vec<Key>>);

fn main() -> Result<()> {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/recordings");
    let fixtures = std::env::var_os("SHADOWTEST_FIXTURES").map_or(example, PathBuf::from);
    let recordings = RecordingSet::open(&[fixtures], &Rules::default(), &Focus::All);
    assert!(recordings.unreadable.is_empty(), "{}", recordings.unreadable[0].error);

    let wanted = |name| std::env::args().skip(1).all(|word| word.starts_with('-') || word == name);
    let benches: [(_, &dyn Fn() -> _); 4] = [
        ("pool", &|| one_changed_pool(&recordings)),
        ("branch", &branching),
        ("swaps", &independent_swaps),
        ("blocks", &|| real_blocks(&recordings)),
    ];
    benches.iter().filter(|bench| wanted(bench.0)).try_for_each(|bench| bench.1())
}

/// In each block, the reserves of the Uniswap V2 pair that trades most are off by a hundredth.
fn one_changed_pool(recordings: &RecordingSet) -> Result<()> {
    let (mut all, mut ran, mut requests, mut blocks, mut depend) = (0, 0, 0, 0, 0);
    for stored in &recordings.readable {
        let recording = stored.recording()?;
        let logs = recording.transactions.iter().flat_map(|tx| &tx.outcome.logs);
        let syncs = logs.filter(|log| log.topics() == [keccak256("Sync(uint112,uint112)")]);
        let busiest = syncs.counts_by(|log| log.address).into_iter().max_by_key(|&(at, n)| (n, at));
        let Some((pair, _)) = busiest else { continue };

        let upstream =
            Arc::new(Asked(Recordings::new(std::slice::from_ref(stored))?, Mutex::default()));
        let settings = Settings { unknown_is_empty: true, ..Settings::default() };
        let mut fork = Follower::new(upstream.clone(), upstream.0.start(), settings)?;
        let reserves = (pair, Field::Slot(U256::from(8)));
        let old = fork.word(reserves)?;
        let new = old - old % (U256::ONE << 112) / U256::from(100);
        fork.set(reserves, new)?;
        upstream.1.lock().unwrap().clear();
        let block = fork.step()?.expect("it is recorded");

        let (dependent, reached) = dependents(stored, reserves, new)?;
        let executed = block.real.iter().positions(|real| real.fate != Fate::Kept).collect_vec();
        assert!(dependent.iter().all(|at| executed.contains(at)), "block {}", stored.number());
        depend += dependent.len();
        let asked = upstream.1.lock().unwrap();
        assert!(asked.iter().all(|key| reached.contains(key)), "block {}", stored.number());
        (all, ran) = (all + block.real.len(), ran + executed.len());
        (requests, blocks) = (requests + asked.len(), blocks + 1);
    }
    println!(
        "one changed pool in each of {blocks} blocks: {ran} of {all} transactions ran, and \
         {depend} depend on it; {requests} requests for state, all newly reached"
    );
    Ok(())
}

/// By plain runs: the transactions that read a word that a change has altered, and what those read
/// that no trace had shown.
fn dependents(stored: &Stored, key: Key, value: U256) -> Result<(Vec<usize>, BTreeSet<Key>)> {
    let mut changed = chain(stored, &Backfill::default())?.before;
    let (mut real, mut shown) = (changed.clone(), World::default());
    changed.set(key, value);
    let (mut dependent, mut reached) = (Vec::new(), BTreeSet::new());
    for at in 0..stored.listed().len() {
        let case = stored.case(at)?;
        shown.fill(&case.recorded.pre);
        [&mut changed, &mut real]
            .into_iter()
            .for_each(|it| it.block_hashes.extend(&shown.block_hashes));
        let reads = |world| {
            let reads = Reads(world, Mutex::default());
            (execute(&reads, &case.env, &case.tx), reads.1.into_inner().unwrap())
        };
        let ((_, mut before), (run, after)) = (reads(&real), reads(&changed));
        // The fee reads the coinbase last, which counts only if the code has paid it something too.
        let (coinbase, Case { tx, env, recorded, .. }) =
            ((case.block.header.beneficiary, Field::Balance), &case);
        let tip = tx.effective_gas_price(env.block_env.basefee.into())
            - u128::from(env.block_env.basefee);
        let with_fee = real.word(coinbase).unwrap_or_default()
            + U256::from(tip * u128::from(recorded.outcome.gas_used));
        let only_fee = recorded.outcome.written(coinbase).is_none_or(|balance| balance == with_fee);
        before.pop_if(|last| *last == coinbase && only_fee);
        let differs = |(address, field): &Key| match field {
            Field::Slot(_) => changed.word((*address, *field)) != real.word((*address, *field)),
            _ => changed.get(*address) != real.get(*address),
        };
        if before.iter().any(differs) {
            dependent.push(at);
            reached.extend(after.into_iter().filter(|key| shown.stated(*key).is_none()));
        }
        run.iter().for_each(|run| changed.apply(&run.outcome));
        real.apply(&case.recorded.outcome);
    }
    Ok((dependent, reached))
}

fn branching() -> Result<()> {
    const TIMES: u32 = 100_000;
    let mut state = CowState::new(Arc::new(World::default()));
    let key = |slot: u32| (Address::ZERO, Field::Slot(keccak256(slot.to_be_bytes()).into()));
    (0..50_000).try_for_each(|slot| state.set(key(slot), U256::ONE))?;
    let written = key(7);
    let repeat = |once: &dyn Fn()| time(|| (0..TIMES).for_each(|_| once()));
    let [branch, write] = fastest([&|| repeat(&|| drop(black_box(state.clone()))), &|| {
        repeat(&|| black_box(state.clone()).set(written, U256::ZERO).unwrap())
    }]);
    println!("a branch of 50,000 slots: {:?}, or {:?} with a write", branch / TIMES, write / TIMES);
    Ok(())
}

fn independent_swaps() -> Result<()> {
    let anvil = Anvil::start(&["--accounts", "100"]);
    let pairs = Uniswap::deploy(&anvil, &Tokens::deploy(&anvil)).more_pairs(&anvil, 100);
    for (pair, from) in pairs.iter().zip(&anvil.accounts) {
        let mut swap = pair.swap(*from, true, UNIT, 0);
        swap["gas"] = json!("0x30000");
        anvil.send(swap);
    }
    let recording =
        Recorder::new(Node::new(&anvil.url)?, Rules::default(), true).block(anvil.mine())?;
    let (env, mut world) = (recording.block.env(&Rules::default())?, World::default());
    recording.transactions.iter().for_each(|tx| world.fill(&tx.pre));
    let swaps = recording.transactions.iter().map(|tx| tx.message()).collect_vec();
    let run = |threads| {
        let (mut world, mut runs) = (world.clone(), Vec::new());
        let time = time(|| runs = execute_block(&mut world, &env, &swaps, threads));
        assert!(runs.iter().all(|run| run.as_ref().unwrap().outcome.success == Some(true)));
        time
    };
    let mean = |threads| (0..20).map(|_| run(threads)).sum::<Duration>() / 20;
    let [one, two] = fastest([&|| mean(1), &|| mean(2)]);
    println!(
        "{} independent swaps: {one:?} on one thread, {two:?} on two, {:.2}x",
        swaps.len(),
        one.div_duration_f64(two)
    );
    Ok(())
}

fn real_blocks(recordings: &RecordingSet) -> Result<()> {
    let as_chain = |stored: &Arc<Stored>| -> Result<Box<dyn Fn() + Sync>> {
        let stored = stored.clone();
        Ok(Box::new(move || {
            assert!(chain(&stored, &Backfill::default()).unwrap().faults.is_empty())
        }))
    };
    let in_all_mode = |stored: &Arc<Stored>| -> Result<Box<dyn Fn() + Sync>> {
        let upstream = Arc::new(Recordings::new(std::slice::from_ref(stored))?);
        let settings = Settings { mode: Mode::All, rules: Rules::default(), ..Settings::default() };
        let fork = Follower::new(upstream.clone(), upstream.start(), settings)?;
        let fetched = fork.fetch(stored.number())?.expect("it is recorded");
        Ok(Box::new(move || drop(fork.clone().follow(fetched.clone()).unwrap())))
    };
    for (name, prepare) in [("chain", &as_chain as &dyn Fn(_) -> _), ("all", &in_all_mode)] {
        let (mut totals, mut worst) = ([Duration::ZERO; 2], (f64::MAX, 0));
        for stored in recordings.readable.iter().filter(|stored| stored.listed().len() > 1) {
            let run = prepare(stored)?;
            let [one, two] = fastest([&|| sequentially(|| time(&run)), &|| time(&run)]);
            totals = [totals[0] + one, totals[1] + two];
            if one.div_duration_f64(two) < worst.0 {
                worst = (one.div_duration_f64(two), stored.number());
            }
        }
        let [one, two] = totals;
        println!(
            "real blocks, {name}: {one:.0?} on one thread, {two:.0?} as selected, {:.2}x; worst {:.2}x, block {}",
            one.div_duration_f64(two),
            worst.0,
            worst.1
        );
    }
    Ok(())
}

fn time(run: impl FnOnce()) -> Duration {
    let start = Instant::now();
    run();
    start.elapsed()
}

/// Each one's best time. They take turns, so that a busy machine slows them alike.
fn fastest<const N: usize>(rivals: [&dyn Fn() -> Duration; N]) -> [Duration; N] {
    let round = |best: [Duration; N], _| std::array::from_fn(|at| best[at].min(rivals[at]()));
    (0..ROUNDS).fold([Duration::MAX; N], round)
}

impl Upstream for Asked {
    fn head(&self) -> Result<u64> {
        self.0.head()
    }

    fn header(&self, number: u64) -> Result<Option<Block>> {
        self.0.header(number)
    }

    fn hash(&self, number: u64) -> Result<Option<B256>> {
        self.0.hash(number)
    }

    fn block(&self, number: u64, detail: Detail) -> Result<Recording> {
        self.0.block(number, detail)
    }

    fn account(&self, after: Pin, address: Address) -> Result<Option<(Account, Option<Bytecode>)>> {
        self.1.lock().unwrap().push((address, Field::Balance));
        self.0.account(after, address)
    }

    fn slot(&self, after: Pin, address: Address, slot: U256) -> Result<Option<U256>> {
        self.1.lock().unwrap().push((address, Field::Slot(slot)));
        self.0.slot(after, address, slot)
    }
}

impl State for Reads<'_> {
    fn account(&self, address: Address) -> Result<Option<Account>> {
        self.1.lock().unwrap().push((address, Field::Balance));
        self.0.account(address)
    }

    fn code(&self, hash: B256) -> Result<Option<Bytecode>> {
        self.0.code(hash)
    }

    fn slot(&self, address: Address, slot: U256) -> Result<Option<U256>> {
        self.1.lock().unwrap().push((address, Field::Slot(slot)));
        self.0.slot(address, slot)
    }

    fn block_hash(&self, number: u64) -> Result<Option<B256>> {
        self.0.block_hash(number)
    }
}
