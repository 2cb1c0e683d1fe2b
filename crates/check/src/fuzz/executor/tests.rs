//! The fast comparison against the judge, on small random programs.

use alloy_primitives::{Bytes, hex};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use shadowtest_evm::{Account, bytecode};
use shadowtest_recording::Target;

use super::*;
use crate::fuzz::actors::ACTORS;
use crate::port::Sites;
use crate::testing::{CONTRACT, port};

/// Instructions that leave the stack as they found it. The caller is the callee of any call.
const STATEMENTS: [&str; 21] = [
    "60015f55",                       // Writes slot 0.
    "5f54600101600155",               // Copies slot 0, plus one, to slot 1.
    "600154600255",                   // Copies slot 1 to slot 2.
    "3615600155",                     // Writes slot 1 if there is no calldata, as in the migration.
    "60015f5d",                       // Writes transient storage.
    "5f5c5f52",                       // Reads it.
    "60205fa0",                       // Logs memory.
    "60015f52",                       // Writes memory.
    "5a5f52",                         // Reads the gas left.
    "303b5f52",                       // Reads its own size.
    "5f5f5f5f5f335af150",             // Calls with all gas.
    "5f5f5f5f5f33610834f150",         // Calls with a fixed allowance.
    "5f5f5f5f5f336108345a035a03f150", // The same, worked out from the gas left.
    "5f5f60015f5f335af150",           // Calls with data.
    "5f5f5f5f6001335af150",           // Calls with value.
    "60205f5f5f335afa5f52",           // Notes whether a static call succeeds.
    "5f5f5f5f60045afa50",             // Calls a precompile.
    "5f5f5ff050",                     // Creates.
    "5f630fffffff52",                 // Runs out of gas.
    "3660ff57",                       // Halts if there is calldata.
    "5b",
];
const ENDS: [&str; 5] = ["00", "60205ff3", "5f5ffd", "60205ffd", "fe"];

const MANIFESTS: [&str; 4] = [
    "",
    "migration = [{ data = '0x' }]",
    "migration = [{ data = '0x' }]\naccept = [{ slot = 1, reason = 'r' }]",
    "accept = [{ slot = 0, reason = 'r' }, { outgoing = '*', reason = 'r' }]",
];

/// A program, and the same with a statement or two changed.
fn programs() -> impl Strategy<Value = Sides<Bytes>> {
    let statement = || 0..STATEMENTS.len();
    let changes = vec((any::<prop::sample::Index>(), statement()), 0..3);
    (vec(statement(), 1..5), changes, [0..ENDS.len(), 0..8 * ENDS.len()]).prop_map(
        |(deployed, changes, [end, other_end])| {
            let mut port = deployed.clone();
            changes.into_iter().for_each(|(at, statement)| *at.get_mut(&mut port) = statement);
            let ends = (ENDS[end], *ENDS.get(other_end).unwrap_or(&ENDS[end]));
            Sides::new((deployed, ends.0), (port, ends.1)).map(|(statements, end)| {
                let text: String =
                    statements.iter().map(|at| STATEMENTS[*at]).chain([*end]).collect();
                hex::decode(text).unwrap().into()
            })
        },
    )
}

fn initial(code: Bytes) -> InitialState {
    let (mut world, contract) = (World::default(), CONTRACT);
    let code_hash = world.add_code(bytecode(code));
    world.accounts.insert(contract, Account { balance: U256::from(9), nonce: 1, code_hash });
    actors::install(&mut world);
    let sites = Sites { implementation: Some(contract), accounts: vec![contract] };
    InitialState::new(
        String::new(),
        world,
        EvmEnv::default(),
        contract,
        Target::Address(contract),
        sites,
    )
}

#[test]
fn whatever_the_fast_comparison_passes_the_judge_passes() {
    let calls = vec((0..ACTORS.len(), any::<bool>()), 1..4);
    let config = Config {
        cases: 3_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    // How many calls passed, and how many failed.
    let counts = std::cell::RefCell::new([0; 2]);
    let result = TestRunner::new(config).run(
        &(programs(), 0..MANIFESTS.len(), calls),
        |(codes, manifest, calls)| {
            let (port, initial) =
                (port(&codes.actual.to_string(), MANIFESTS[manifest]), initial(codes.expected));
            let (targets, extension) = (FuzzTargets::default(), Extension::default());
            let Ok(mut executor) = DifferentialExecutor::new(&initial, &targets, &port, &extension)
            else {
                return Ok(());
            };
            let mut worlds = executor.start();
            for (actor, has_data) in calls {
                let input = vec![1; usize::from(has_data)].into();
                let step = Step {
                    from: ACTORS[actor].address,
                    to: initial.contract,
                    input,
                    ..Step::default()
                };
                let compared = executor.compare(&mut worlds, &step, &mut Feedback::disabled())?;
                counts.borrow_mut()[usize::from(compared.failure.is_some())] += 1;
                if compared.failure.is_some() {
                    break;
                }
                let verdict = executor.judge(&worlds, &step)?.0.verdict;
                prop_assert!(verdict.is_ok() || compared.excused, "{verdict:?}");
                compared.apply_to(&mut worlds);
            }
            Ok(())
        },
    );
    result.unwrap();
    assert!(counts.borrow().iter().all(|count| *count > 500), "{counts:?}");
}
