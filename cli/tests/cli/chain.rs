//! Blocks run in sequence.

use alloy_primitives::{Address, B256, U256};
use serde_json::json;
use shadowtest::recording::{PackWriter, Recording};
use shadowtest::{Account, Backfill, Field, bytecode, chain};
use shadowtest_testkit::{Proxy, Reply};

use crate::common::{EXAMPLE_NODE, Sandbox, VAULT, example, recording_set, recordings};

fn write(sandbox: &Sandbox, recording: &Recording) {
    let _ = std::fs::remove_file(sandbox.path("block.pack"));
    let mut writer = PackWriter::quick();
    writer.add(recording).unwrap();
    writer.write(&sandbox.path("block.pack")).unwrap();
}

#[test]
fn a_wrong_diff_is_reported_once_although_later_transactions_read_it() {
    let (sandbox, mut recording) = (Sandbox::new(), recordings(&example()).remove(5));
    let supply = (VAULT.parse().unwrap(), Field::Slot(U256::ONE));
    recording.transactions[3]
        .outcome
        .writes
        .iter_mut()
        .find(|write| write.0 == supply)
        .unwrap()
        .1 += U256::ONE;
    write(&sandbox, &recording);
    let ran = sandbox.run(&["test", "--fixtures", ".", "chain::"]).fails().says("transaction 3 (");
    assert_eq!(ran.text.matches("storage slot").count(), 1, "{}", ran.text);
}

#[test]
fn traces_that_each_replay_but_do_not_join_up_fail() {
    let (sandbox, mut recording) = (Sandbox::new(), recordings(&example()).remove(5));
    // An approval does not look at the vault's balance.
    recording.transactions[4]
        .pre
        .accounts
        .get_mut(&VAULT.parse::<Address>().unwrap())
        .unwrap()
        .balance = U256::ONE;
    write(&sandbox, &recording);
    let ran = sandbox
        .run(&["test", "--fixtures", "."])
        .fails()
        .says("transaction 4 (")
        .says("is not what the block had left");
    assert_eq!(ran.trials("FAILED"), ["chain::6"]);
    assert_eq!(ran.text.matches("balance of").count(), 1);
}

#[test]
fn nothing_leaks_into_the_state_before_the_block() {
    let recording_set = recording_set(&example());
    let vault = VAULT.parse().unwrap();
    let created = chain(&recording_set.readable[0], &Backfill::default()).unwrap();
    assert_eq!(created.before.get(vault), Some(Account::EMPTY));
    assert!(created.after.seen.get(vault).unwrap().has_code());
    let delegated = chain(&recording_set.readable[36], &Backfill::default()).unwrap();
    let authority = recording_set.readable[36].case(0).unwrap().recorded.sender;
    assert!(!delegated.before.get(authority).unwrap().has_code());
    assert!(delegated.after.seen.get(authority).unwrap().has_code());
}

#[test]
fn a_transaction_sees_what_the_system_call_wrote() {
    let history: Address = "0x0000F90827F1C53a10cb7A02335B175320002935".parse().unwrap();
    let (sandbox, mut recording) = (Sandbox::new(), recordings(&example()).remove(6));
    let parent = U256::from_be_bytes(recording.block.header.parent_hash.0);
    let slot = U256::from(recording.block.header.number - 1);
    for (seen, passes) in [(parent, true), (U256::ONE, false)] {
        let pre = &mut recording.transactions[0].pre;
        // A client may write the slot of EIP-2935 directly, so any code will do.
        let code_hash = pre.add_code(bytecode("0x00".parse().unwrap()));
        pre.accounts.insert(history, Account { nonce: 1, code_hash, ..Account::EMPTY });
        pre.slots.insert((history, slot), seen);
        write(&sandbox, &recording);
        assert_eq!(sandbox.run(&["test", "--fixtures", ".", "chain::"]).passed, passes);
    }
}

#[test]
fn with_a_node_the_recipients_of_withdrawals_are_checked() {
    let (sandbox, mut recording) = (Sandbox::new(), recordings(&example()).remove(6));
    let withdrawal = json!({ "index": "0x0", "validatorIndex": "0x0", "address": Address::from_word(B256::repeat_byte(7)), "amount": "0x2" });
    recording.block.withdrawals = serde_json::from_value(json!([withdrawal, withdrawal])).unwrap();
    write(&sandbox, &recording);
    let run = |after: Option<u64>| {
        let node =
            Proxy::start(&EXAMPLE_NODE.url(), move |request| match (&*request.method, after) {
                ("eth_getBalance", None) => Reply::Error(-32000, "missing trie node"),
                ("eth_getBalance", Some(after)) => {
                    Reply::Result(json!(U256::from(if request.params[1] == "0x7" {
                        after
                    } else {
                        5
                    })))
                }
                _ => Reply::Forward,
            });
        sandbox.run(&["test", "--fixtures", ".", "chain::", "--rpc-url", &node.url])
    };
    run(Some(4_000_000_005)).passes().omits("note:");
    run(Some(2_000_000_005)).fails().says("- 2000000005\n  + 4000000005");
    run(None).passes().says("lacks the state to check the withdrawals");
}
