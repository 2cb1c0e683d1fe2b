//! A user's agent and its invariants.

use alloy_primitives::U256;
use shadowtest::Project;
use shadowtest::mirage::{Agent, Follower};

use super::{ETHER, TRADER, deposit};
use crate::common::{VAULT, example};

#[test]
fn each_broken_invariant_of_an_agent_names_its_first_block() {
    let (project, vault) =
        (Project { fixtures: vec![example()], ..Project::default() }, VAULT.parse().unwrap());
    let agent = |blocks| {
        let shares = move |fork: &Follower| fork.read(vault, "balanceOf(address)", &[&TRADER]);
        Agent::new(blocks, move |fork| {
            deposit(fork, vault);
            Ok(())
        })
        .setup(|fork| Ok(fork.fund(TRADER, U256::from(99 * ETHER))?))
        .invariant("holds", move |fork, _| Ok(!shares(fork)?.is_zero()))
        .invariant("breaks", move |fork, _| Ok(shares(fork)? < U256::from(2 * ETHER + 1)))
        .invariant("errs", move |fork, _| Ok(fork.read(vault, "nothing()", &[])?.is_zero()))
        .invariant("panics", |_, _| panic!("on purpose"))
    };
    let reports = |blocks| -> Vec<_> {
        agent(blocks)
            .run(&project)
            .into_iter()
            .map(|verdict| verdict.err().unwrap_or_default())
            .collect()
    };
    let [holds, breaks, errs, panics] = &reports(7..=12)[..] else { panic!() };
    assert_eq!([holds, breaks], ["", "it does not hold after block 9"]);
    assert!(errs.contains("block 7: nothing() of 0x5F") && panics.ends_with("block 7: on purpose"));
    assert_eq!(reports(38..=41)[0], "the run stopped before block 40: upstream does not have it");
    assert_eq!(reports(70..=71)[0], "block 70 is not recorded whole");
}
