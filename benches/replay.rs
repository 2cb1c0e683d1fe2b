//! Replay and shadowing beside their floor: a bare revm loop over the same transactions, already
//! decoded. `SHADOWTEST_FIXTURES` chooses the recordings, and the default is the worked example's.

use std::hint::black_box;
use std::path::{Path, PathBuf};

use criterion::{Criterion, Throughput};
use shadowtest::primitives::U256;
use shadowtest::recording::{Case, Focus, RecordingSet};
use shadowtest::revm::database::{CacheDB, EmptyDB};
use shadowtest::revm::state::AccountInfo;
use shadowtest::revm::{Context, ExecuteEvm, MainBuilder, MainContext};
use shadowtest::{Account, Config, Options, Port, replay, shadow};

fn main() -> shadowtest::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let fixtures = std::env::var_os("SHADOWTEST_FIXTURES")
        .map_or(root.join("fixtures/recordings"), PathBuf::from);
    let recordings = RecordingSet::open(&[fixtures], &Default::default(), &Focus::All);
    assert!(recordings.unreadable.is_empty(), "{}", recordings.unreadable[0].error);
    let cases: Vec<_> =
        recordings.transactions().map(|(stored, at)| stored.case(at)).collect::<Result<_, _>>()?;

    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    replays(&mut criterion, &recordings, &cases);
    for folder in root.join("ports").read_dir().into_iter().flatten().flatten() {
        for spec in Config::load(&Options { home: folder.path(), ..Options::default() })?.ports {
            let loads = |case: &&Case| {
                case.recorded.pre.contracts().any(|(at, code)| spec.target.matches(at, code))
            };
            let cases: Vec<_> = cases.iter().filter(loads).collect();
            if !cases.is_empty() {
                shadows(&mut criterion, &spec.load()?, &cases);
            }
        }
    }
    criterion.final_summary();
    Ok(())
}

fn replays(criterion: &mut Criterion, recordings: &RecordingSet, cases: &[Case]) {
    let mut databases: Vec<_> = cases.iter().map(database).collect();
    let mut group = criterion.benchmark_group("replay");
    group.throughput(Throughput::Elements(cases.len() as u64));
    group.bench_function("bare revm", |bencher| {
        bencher.iter(|| {
            for (case, database) in cases.iter().zip(&mut databases) {
                let context = Context::mainnet()
                    .with_cfg(case.env.cfg_env.clone())
                    .with_block(&case.env.block_env);
                let done =
                    context.with_db(database).build_mainnet().transact(case.tx.tx.clone()).unwrap();
                assert_eq!(done.result.tx_gas_used(), case.recorded.outcome.gas_used);
            }
        });
    });
    group.bench_function("decoded", |bencher| bencher.iter(|| cases.iter().for_each(matches)));
    group.bench_function("from packs", |bencher| {
        bencher.iter(|| {
            recordings.transactions().for_each(|(stored, at)| matches(&stored.case(at).unwrap()))
        });
    });
}

fn shadows(criterion: &mut Criterion, port: &Port, cases: &[&Case]) {
    let mut group = criterion.benchmark_group(&port.name);
    group.throughput(Throughput::Elements(cases.len() as u64));
    group.bench_function("replay", |bencher| {
        bencher.iter(|| cases.iter().copied().for_each(matches))
    });
    group.bench_function("shadow", |bencher| {
        bencher.iter(|| {
            cases.iter().for_each(|case| {
                assert_eq!(
                    black_box(shadow(case, port).unwrap()).verdict(),
                    shadowtest::Verdict::Passed
                )
            })
        });
    });
}

fn matches(case: &Case) {
    assert_eq!(replay(case).unwrap(), None);
}

fn database(case: &Case) -> CacheDB<EmptyDB> {
    let pre = &case.recorded.pre;
    let mut database = CacheDB::new(EmptyDB::new());
    for &address in pre.accounts.keys().chain(pre.delegates.keys()) {
        if let Some(Account { balance, nonce, code_hash }) =
            pre.get(address).filter(|account| *account != Account::EMPTY)
        {
            let code = pre.codes.get(&code_hash).cloned();
            database.insert_account_info(
                address,
                AccountInfo { balance, nonce, code_hash, code, ..Default::default() },
            );
        }
    }
    for (&(address, slot), &value) in &pre.slots {
        database.insert_account_storage(address, slot, value).unwrap();
    }
    database
        .cache
        .block_hashes
        .extend(pre.block_hashes.iter().map(|(number, hash)| (U256::from(*number), *hash)));
    database
}
