//! The symbolic executor and the prover, held against revm.
//!
//! `SHADOWTEST_PROGRAMS` multiplies the number of seeded programs.

mod frames;
mod programs;

use std::ops::ControlFlow;
use std::path::PathBuf;

use alloy_primitives::{Address, U256, hex};
use itertools::Itertools;
use rayon::prelude::*;
use revm::bytecode::Bytecode;
use revm::primitives::hardfork::SpecId;
use shadowtest_evm::bytecode;
use shadowtest_evm::exec::Payment;
use shadowtest_recording::{Focus, RecordingSet};
use shadowtest_symbolic::{Aspect, Budget, Obstacle, Outcome, Scene, Solver, Witness, prove};
use shadowtest_testkit::tools;

use self::frames::{frames, problem};
use self::programs::{Program, run};

const SPEC: SpecId = SpecId::OSAKA;
const BUDGET: Budget = Budget { fuel: 300_000, solver_steps: 400_000 };

fn seeds(count: u64) -> impl ParallelIterator<Item = u64> {
    let factor = std::env::var("SHADOWTEST_PROGRAMS").map_or(1, |it| it.parse().unwrap());
    (0..count * factor).into_par_iter()
}

fn z3() -> Solver {
    Solver { program: which::which_in("z3", Some(tools::path()), ".").unwrap() }
}

fn code(text: &str) -> Bytecode {
    bytecode(text.replace(' ', "").parse().unwrap())
}

fn outcome(codes: [&str; 2], solver: Option<&Solver>) -> Outcome {
    let budget = Budget { fuel: 3_000_000, solver_steps: 4_000_000 };
    prove(&problem(codes.map(code).each_ref(), SPEC), budget, solver, None)
}

#[test]
fn seeded_programs_do_what_they_do_on_revm() {
    let results = seeds(4_000).flat_map_iter(|seed| {
        let code = bytecode(Program::new(seed, seed as usize % 8).code.into());
        let runs = (0..3).map(|nth| run(&code, 3 * seed + nth)).filter(|it| !it.is_cut_short);
        runs.map(|frame| frame.check(SPEC, &|| format!("program {seed}")).is_ok()).collect_vec()
    });
    let results: Vec<_> = results.collect();
    assert!(results.iter().filter(|it| **it).count() * 10 > results.len() * 9);
}

#[test]
fn no_changed_program_is_proved_that_revm_tells_apart() {
    let solver = z3();
    let outcomes = seeds(500).filter_map(|seed| {
        let mut program = Program::new(seed, seed as usize % 4);
        let codes = [bytecode(program.code.clone().into()), program.mutant()?];
        let differs = |nth: u64| {
            let [a, b] = codes.each_ref().map(|code| run(code, 64 * seed + nth));
            let lasts = a.end.as_ref().is_some_and(|(succeeds, _)| *succeeds);
            !a.is_cut_short && !b.is_cut_short && (a.end != b.end || (lasts && a.logs != b.logs))
        };
        let outcome = (0..24)
            .any(differs)
            .then(|| prove(&problem(codes.each_ref(), SPEC), BUDGET, Some(&solver), None))?;
        assert!(
            matches!(outcome, Outcome::Open(_)),
            "program {seed}: {}",
            codes.map(|it| hex::encode(it.original_bytes())).join(" ")
        );
        Some(matches!(outcome, Outcome::Open(Obstacle::Difference(_))))
    });
    let refuted: Vec<_> = outcomes.collect();
    assert!(
        refuted.len() > 100 && refuted.iter().filter(|it| **it).count() * 10 > refuted.len() * 7
    );
}

/// Each program is made to return 1 for exactly the input and the result that revm has seen, and
/// 0 otherwise. The solver can find that it never returns 1 only if it is told something false.
#[test]
fn the_solver_never_rules_out_what_revm_has_done() {
    let solver = z3();
    seeds(200).for_each(|seed| {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let inputs = [(); 3].map(|()| programs::word(rng));
        let expression = programs::arithmetic(rng, 3);
        let constant = |word: U256| format!("7f{word:064x}");
        let with = |words: [String; 3]| {
            (0..3).fold(expression.clone(), |text, at| text.replace(&format!("<{at}>"), &words[at]))
        };
        let concrete = code(&format!("{} 5f52 60205ff3", with(inputs.map(constant))));
        let result = U256::from_be_slice(&run(&concrete, 0).end.unwrap().1);
        let loads = ["600435", "602435", "604435"].map(String::from);
        // Sums keep the inputs from being known before the solver is asked.
        let mut pins = (0..3).map(|at| {
            let sum =
                inputs[at].wrapping_add(inputs[(at + 1) % 3]).wrapping_sub(inputs[(at + 2) % 3]);
            format!(
                "{} {} {} 01 03 {} 14 16",
                loads[(at + 2) % 3],
                loads[(at + 1) % 3],
                loads[at],
                constant(sum)
            )
        });
        let pins = pins.join(" ");
        let test = format!("{} {} 14 {pins} 5f52 60205ff3", with(loads), constant(result));
        let outcome =
            prove(&problem([&code(&test), &code("60205ff3")], SPEC), BUDGET, Some(&solver), None);
        assert!(matches!(outcome, Outcome::Open(_)), "{expression} of {inputs:?}");
    });
}

#[test]
#[ignore = "needs the corpus"]
fn real_transactions_do_what_they_do_on_revm() {
    let root = tools::repository().join(std::env::var("SHADOWTEST_CORPUS").unwrap());
    let recordings = RecordingSet::open(&[root.join("mainnet")], &Default::default(), &Focus::All);
    let transactions = recordings.transactions().collect_vec();
    let results = transactions.into_par_iter().flat_map_iter(|(stored, position)| {
        let case = stored.case(position).unwrap();
        let frames = frames(&case.recorded.pre, &case.env, &case.tx, Payment::Real);
        let name = || stored.name(position);
        frames
            .iter()
            .filter(|it| !it.is_cut_short)
            .map(|it| it.check(case.env.cfg_env.spec, &name).err())
            .collect_vec()
    });
    let counts = results.collect::<Vec<_>>().into_iter().sorted().dedup_with_count().collect_vec();
    println!("frames by what stopped them: {counts:?}");
    assert!(matches!(counts[0], (16_000.., None)), "{counts:?}");
    assert!(counts[1..].iter().map(|it| it.0).sum::<usize>() * 10 < counts[0].0, "{counts:?}");
}

#[test]
fn what_is_not_modelled_stays_open() {
    let open = [
        ("5a 5f52 60205ff3", Obstacle::Gas),
        ("5a 600557 00 5b00", Obstacle::Gas),
        ("5f5f5f5f5f33 60025a04 f1", Obstacle::Gas),
        ("5f5f5ff0", Obstacle::Opcode(0xf0)),
        ("33ff", Obstacle::Opcode(0xff)),
        ("5f5f5f333c", Obstacle::Opcode(0x3c)),
        ("5f5f5f5f5f545af4", Obstacle::Delegation),
        ("5f3556", Obstacle::NotConstant),
    ];
    for (text, obstacle) in open {
        assert_eq!(outcome([text; 2], Some(&z3())), Outcome::Open(obstacle), "{text}");
    }
}

#[test]
fn a_solver_that_is_missing_or_fails_proves_nothing() {
    // One code takes a remainder by 3, and the other subtracts the multiples of 3.
    let codes = ["6003600435 06 5f52 60205ff3", "60036003600435 04 02 600435 03 5f52 60205ff3"];
    assert_eq!(outcome(codes, Some(&z3())), Outcome::Proved);
    let broken =
        ["no such program", "true", "cat"].map(|it| Some(Solver { program: PathBuf::from(it) }));
    for solver in broken.into_iter().chain([None]) {
        assert_eq!(
            outcome(codes, solver.as_ref()),
            Outcome::Open(Obstacle::NoSolver(Aspect::Output))
        );
    }
}

#[test]
fn a_callee_may_change_any_storage_but_what_a_lock_guards() {
    // Each fails if slot 1 is set, calls the caller, and then copies slot 0 to slot 2. One reads
    // slot 0 before the call. A call with ether sets slot 0.
    let program = |lock: &str, reads_early: bool| {
        let (early, late) = if reads_early { ("5f54", "5b5b") } else { ("5b5b", "5f54") };
        format!(
            "600154 15 600857 fe 5b 34 15 601257 345f55 00 5b {lock} {early} 5f5f5f5f5f335af1 50 {late} 600255 5f600155"
        )
    };
    let pair = |lock| outcome([&program(lock, false), &program(lock, true)], Some(&z3()));
    assert_eq!(pair("6001600155"), Outcome::Proved);
    assert_eq!(pair("5f600155"), Outcome::Open(Obstacle::Difference(Aspect::Storage)));
}

#[test]
fn loops_need_no_bound_if_they_step_together() {
    // Each triples a word as often as an argument says. The last triples it only the first 99 times.
    let looping = |step: &str| {
        format!(
            "602435 5f 5b 600435 81 10 15 602557 90 {step} 90 600101 600456 {} 5b 50 5f52 60205ff3",
            "00".repeat(15 - step.replace(' ', "").len() / 2)
        )
    };
    let [times, plus, tiring] = ["600302", "80800101", "6063 82 10 6002 02 600101 02"].map(looping);
    assert_eq!(outcome([&times, &plus], Some(&z3())), Outcome::Proved);
    assert_eq!(outcome([&times, &tiring], Some(&z3())), Outcome::Bounded(8));
}

#[test]
fn a_witness_has_the_input_and_the_storage_that_the_difference_needs() {
    struct Collector(Vec<Witness>);
    impl Scene for Collector {
        fn slot(&self, _: U256) -> Option<U256> {
            None
        }
        fn environment(&self, _: u8) -> Option<U256> {
            None
        }
        fn contract(&self) -> Address {
            Address::ZERO
        }
        fn forged_signature(&self) -> U256 {
            U256::ZERO
        }
        fn run(&mut self, witness: &Witness) -> ControlFlow<()> {
            self.0.push(witness.clone());
            ControlFlow::Break(())
        }
    }
    // The second halts if slot 7 is 9 and three times the first argument is 45.
    let codes = ["00", "600754 6009 14 600435 6003 02 602d 14 16 601457 00 5bfe"].map(code);
    let mut scene = Collector(Vec::new());
    prove(&problem(codes.each_ref(), SPEC), BUDGET, Some(&z3()), Some(&mut scene));
    let [Witness { input, storage, .. }] = &scene.0[..] else { panic!("{:?}", scene.0) };
    assert_eq!(U256::from_be_slice(&input[4..36]), U256::from(15));
    assert_eq!((storage[0].name.as_deref(), storage[0].value), (Some("storage[7]"), U256::from(9)));
}
