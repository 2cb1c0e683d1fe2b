//! Seeded property tests of all that users hand us: harmless changes give the same result, and no
//! change gives a panic.

use std::fs;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner};
use shadowtest::mirage::Section;
use shadowtest::recording::Source;
use shadowtest::{Config, Options, Result, SourceMap};
use shadowtest_server::node::{Launch, dry_run};

use crate::common::{Sandbox, VAULT, example, repository};

/// What tends to upset a parser.
const PIECES: &[&str] = &[
    "",
    "0x",
    "0X",
    "-",
    "-1",
    "0",
    "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff",
    "99999999999999999999",
    "1e999",
    "\"",
    "'",
    "\\",
    "/",
    ":",
    ";",
    ",",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "\n",
    "\r",
    "\0",
    " ",
    "é",
    "İ",
    "\u{feff}",
    "%",
    "#",
    "null",
    "__$",
];

fn for_all<S: Strategy>(cases: u32, inputs: S, holds: impl Fn(S::Value) -> TestCaseResult) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    TestRunner::new(config).run(&inputs, holds).unwrap();
}

/// Reads `sample` with a few pieces put in, each in place of up to eight characters. Some of those
/// must still be read, and some refused.
fn survives_edits(cases: u32, sample: &str, read: impl Fn(&str) -> Result<()>) {
    read(sample).unwrap();
    let edits =
        prop::collection::vec((any::<Index>(), 0..9_usize, prop::sample::select(PIECES)), 1..4);
    let ends = std::cell::Cell::new([0; 2]);
    for_all(cases, edits, |edits| {
        let mut text: Vec<_> = sample.chars().collect();
        for (at, length, piece) in edits {
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + length), piece.chars());
        }
        let read = read(&String::from_iter(text));
        ends.update(|[good, bad]| [good + u32::from(read.is_ok()), bad + u32::from(read.is_err())]);
        prop_assert!(read.err().is_none_or(|error| error.to_string().len() > 15));
        Ok(())
    });
    assert!(!ends.get().contains(&0), "{:?}", ends.get());
}

fn config(sandbox: &Sandbox) -> Result<Config> {
    Config::load(&Options { home: sandbox.path(""), ..Options::default() })
}

fn with_code(file: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "shadowtest.toml",
        format!("port.p = {{ replaces = '{VAULT}', runtime = '{file}' }}"),
    );
    sandbox
}

#[test]
fn fixtures() {
    let sandbox = Sandbox::new();
    // A transfer of ether, so that most edits fall outside of code.
    let small = (0..6).map(|index| {
        let fixture = sandbox.fixture(8, index).to_string();
        fs::remove_file(sandbox.path("tx.json")).unwrap();
        fixture
    });
    survives_edits(1500, &small.min_by_key(String::len).unwrap(), |text| {
        sandbox.write("edited.json", text);
        Source::Fixture(sandbox.path("edited.json")).read(|_| Ok(()))
    });
}

#[test]
fn manifests() {
    let sandbox = Sandbox::new();
    fs::copy(repository("ports/till/artifact.json"), sandbox.path("artifact.json")).unwrap();
    let manifest = format!(
        "chain.100 = {{ prague = 17, london = 0 }}\n[port.p]\nproxy = '{VAULT}'\nruntime = 'artifact.json'\n\
         constructor.args = ['{VAULT}']\nmigration = [{{ call = 'migrate(uint256,(bool,bytes2)[])', args = [30, '[(true,0x1234)]'] }}]\n\
         accept = [{{ slot = 2, reason = 'r' }}, {{ mapping = '0x3', reason = 'r' }}, {{ revert = 'f(uint8)', reason = 'r' }},\n\
         {{ event = 'A(address indexed)', reason = 'r' }}, {{ reader = '{VAULT}', reason = 'r' }}]\n"
    );
    survives_edits(1500, &manifest, |text| {
        sandbox.write("shadowtest.toml", text);
        config(&sandbox)?.ports.iter().try_for_each(|port| port.load().map(drop))
    });
}

#[test]
fn artifacts_and_their_source_maps() {
    let sandbox = with_code("artifact.json");
    let artifact = r#"{"abi":[{"type":"function","name":"f","inputs":[],"outputs":[],"stateMutability":"view"}],
        "bytecode":{"object":"0x6001"},"deployedBytecode":{"object":"0x600160025b5f57fe","immutableReferences":{},
        "sourceMap":"0:10:0:-:0;;5:2;:3:-1:i;7::0:o:1;1:1"}}"#;
    survives_edits(1500, artifact, |text| {
        sandbox.write("artifact.json", text);
        let port = config(&sandbox)?.ports[0].load()?;
        SourceMap::new(&port.artifact)
            .map(|map| (0..8).for_each(|position| _ = map.locate(position)))
    });
}

#[test]
fn code_is_the_same_in_any_form_of_hex() {
    let sandbox = with_code("my code.hex");
    let space = || prop::sample::select(&["", " ", "\n", "\r\n", "\t", " \r\n\r\n"][..]);
    let start = prop::sample::select(&["", "0x", "0X"][..]);
    let forms = (any::<bool>(), space(), start, any::<bool>(), space());
    for_all(
        300,
        (prop::collection::vec(any::<u8>(), 0..40), forms),
        |(rest, (marked, before, start, upper, after))| {
            let code = [&[0x60, 0xab][..], &rest].concat();
            let digits = if upper {
                alloy_primitives::hex::encode_upper(&code)
            } else {
                alloy_primitives::hex::encode(&code)
            };
            sandbox.write(
                "my code.hex",
                format!("{}{before}{start}{digits}{after}", if marked { "\u{feff}" } else { "" }),
            );
            let port = config(&sandbox)?.ports[0].load()?;
            prop_assert_eq!(port.artifact.runtime.original_byte_slice(), code);
            Ok(())
        },
    );
}

#[test]
fn strategy_files_and_protocols() {
    let sandbox = Sandbox::new();
    let read = || {
        let flags = Section { max_gap: Some(0), from_block: Some(6), ..Section::default() };
        dry_run(&Launch::all(&config(&sandbox)?, &flags, &[example()])?[0], drop)
    };
    let manifest = format!(
        "[mirage]\nwatch = ['ETH/USD', '{VAULT}']\nstrategy = 's.md'\n[mirage.protocols.dex]\naddresses = ['{VAULT}']\n\
         markets = ['usdc']\nprobes = [{{ call = 'f(bytes32)' }}]\nevents = [{{ kind = 'swap', markets = [1], signatures = ['T(bytes32)'] }}]\n\
         # A comment, in which nearly any edit is harmless, so that some manifests are still read."
    );
    let strategy = format!(
        "# Morpho\n0x{}\n## Uniswap V4\nETH/USDC 0.05%, cbBTC-WETH 30 bps, {VAULT}, Aave USDT, ERC-8004",
        "ab".repeat(32)
    );
    sandbox.write("s.md", &strategy);
    survives_edits(100, &manifest, |text| {
        sandbox.write("shadowtest.toml", text);
        read()
    });
    sandbox.write("shadowtest.toml", &manifest);
    for_all(
        100,
        prop::collection::vec((any::<Index>(), prop::sample::select(PIECES)), 1..12),
        |pieces| {
            let mut text: Vec<_> = strategy.chars().collect();
            pieces.into_iter().for_each(|(at, piece)| {
                _ = text.splice(at.index(text.len())..at.index(text.len()), piece.chars())
            });
            sandbox.write("s.md", String::from_iter(&text));
            // Prose is refused only if it is not text.
            prop_assert_eq!(read().is_err(), text.contains(&'\0'));
            Ok(())
        },
    );
}
