//! Packs, and the cache that JSON is packed into.

use std::fs;
use std::process::Stdio;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};
use serde_json::json;
use shadowtest::recording::{Focus, RecordingSet};

use crate::common::{Sandbox, example, recordings};

#[test]
fn a_pack_holds_all_that_its_json_did() {
    let sandbox = Sandbox::new();
    (1..=39).step_by(2).for_each(|number| sandbox.block_folder(number));
    sandbox.run(&["pack", "blocks", "packs"]).passes().says("20 recordings");
    sandbox.run(&["pack", "packs", "one.pack"]).passes();
    let expected: Vec<_> = recordings(&example()).into_iter().step_by(2).collect();
    assert!(recordings(&sandbox.path("packs/1-39.pack")) == expected);
    assert_eq!(
        fs::read(sandbox.path("one.pack")).unwrap(),
        fs::read(sandbox.path("packs/1-39.pack")).unwrap()
    );
}

#[test]
fn packing_replaces_nothing_and_writes_nothing_if_a_source_is_bad() {
    let sandbox = Sandbox::new();
    sandbox.block_folder(7);
    sandbox.write("mine.pack", "precious");
    sandbox.run(&["pack", "blocks", "mine.pack"]).fails().says("exists and differs");
    assert_eq!(sandbox.read("mine.pack"), "precious");
    sandbox.write("blocks/bad.json", "{");
    sandbox.run(&["pack", "blocks", "out"]).fails().says("bad.json");
    assert!(!sandbox.path("out").exists());
}

#[test]
fn any_damage_to_a_pack_is_noticed() {
    let sandbox = Sandbox::new();
    let sound = fs::read(example().join("1-39.pack")).unwrap();
    // The preamble and the index are a small part, and deserve more than their share.
    let offset = prop_oneof![0..24_usize, 0..2500_usize, 0..sound.len()];
    let mut runner = TestRunner::new_with_rng(
        ProptestConfig::with_cases(200),
        TestRng::deterministic_rng(RngAlgorithm::ChaCha),
    );
    let damage = |(offset, flip): (usize, u8)| {
        let mut bytes = sound.clone();
        if flip == 0 {
            bytes.truncate(offset)
        } else {
            bytes[offset] ^= flip
        }
        sandbox.write("damaged.pack", bytes);
        // Another process, since this one may hold sections of the sound pack in memory.
        let ran = sandbox.run(&["test", "--fixtures", "damaged.pack", "replay::"]).fails();
        prop_assert!(
            ran.text.contains("corrupted") || ran.text.contains("truncated"),
            "{}",
            ran.text
        );
        Ok(())
    };
    runner.run(&(offset, prop_oneof![Just(0), 1..=255_u8]), damage).unwrap();
}

#[test]
fn a_block_that_disagrees_with_its_header_is_the_nodes_fault() {
    let sandbox = Sandbox::new();
    type Edit = fn(&mut serde_json::Value);
    let edits: [(&str, Edit, &str); 6] = [
        ("block", |json| json["result"]["gasLimit"] = json!("0x1"), "the header hashes to"),
        (
            "block",
            |json| _ = json["result"]["transactions"].as_array_mut().unwrap().pop(),
            "transactionsRoot",
        ),
        ("receipts", |json| json["result"][0]["logs"] = json!([]), "receiptsRoot"),
        ("receipts", |json| json["result"] = json!(null), "result: null"),
        (
            "prestate",
            |json| json["result"].as_array_mut().unwrap().swap(0, 1),
            "the trace of another transaction",
        ),
        (
            "diff",
            |json| json["result"][2] = json!({ "error": "execution timeout" }),
            "result[2].error",
        ),
    ];
    for (file, edit, words) in edits {
        let _ = fs::remove_dir_all(sandbox.path("blocks/6"));
        [6, 7].into_iter().for_each(|number| sandbox.block_folder(number));
        sandbox.edit(&format!("blocks/6/{file}.json"), edit);
        let ran = sandbox
            .run(&["test", "--fixtures", "blocks"])
            .fails()
            .says(words)
            .says(&format!("6/{file}.json"));
        assert_eq!(ran.trials("FAILED"), ["replay::6"]);
        assert!(ran.trials("ok").contains(&"chain::7"));
        sandbox.run(&["test", "--fixtures", "blocks", "--exact", "replay::6"]).fails();
    }
}

#[test]
fn json_is_packed_once_by_many_processes_and_again_when_it_changes() {
    let sandbox = Sandbox::new();
    sandbox.block_folder(6);
    let _ = fs::remove_dir_all(sandbox.path(".cache"));
    let start = |_| {
        sandbox.shadowtest(&["test", "--fixtures", "blocks"]).stdout(Stdio::null()).spawn().unwrap()
    };
    let processes: Vec<_> = (0..8).map(start).collect();
    processes.into_iter().for_each(|mut process| assert!(process.wait().unwrap().success()));

    let cached = || {
        let folders = sandbox
            .path(".cache/packs")
            .read_dir()
            .unwrap()
            .flat_map(|entry| entry.unwrap().path().read_dir());
        let files: Vec<_> = folders.flatten().map(|file| file.unwrap().path()).collect();
        assert_eq!(files.len(), 1);
        (files[0].metadata().unwrap().modified().unwrap(), files[0].clone())
    };
    let first = cached();
    sandbox.run(&["test", "--fixtures", "blocks", "--list"]).passes();
    assert_eq!(cached(), first);
    fs::write(&first.1, "damaged").unwrap();
    sandbox.run(&["test", "--fixtures", "blocks"]).passes();

    // The same size, and the old time put back.
    let path = sandbox.path("blocks/6/diff.json");
    let modified = path.metadata().unwrap().modified().unwrap();
    fs::write(&path, sandbox.read("blocks/6/diff.json").replacen("\"nonce\":2", "\"nonce\":7", 1))
        .unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    sandbox.run(&["test", "--fixtures", "blocks"]).fails().says("nonce");
    assert_ne!(cached(), first);
}

#[test]
fn one_block_is_found_without_opening_the_others() {
    let sandbox = Sandbox::new();
    sandbox.write("1-5.pack", "damaged");
    fs::copy(example().join("1-39.pack"), sandbox.path("6-39.pack")).unwrap();
    let recording_set =
        RecordingSet::open(&[sandbox.path("")], &Default::default(), &Focus::Block(7));
    assert_eq!((recording_set.readable.len(), recording_set.unreadable.len()), (1, 0));
    // A name that promises too little costs time, and no trial.
    sandbox.run(&["test", "--fixtures", ".", "--exact", "chain::2"]).passes().says("1 passed");
}
