//! A failure as a Foundry test that stands alone. Only numbers and hex go into it.

use std::fmt::Write;

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Address, B256, Log, U256, hex, keccak256};
use itertools::Itertools;
use shadowtest_evm::exec::{Call, CallGas};
use shadowtest_evm::{Difference, Field, World};

use super::executor::DifferentialExecutor;
use super::stand_in::Noted;
use super::{Delivery, Step, actors};
use crate::judge::{Fault, Judged, RunDifferences};

/// The source of the Foundry test. `before` is the state that the last of `steps` runs on.
pub(super) fn test(
    executor: &DifferentialExecutor<'_>,
    steps: &[Step],
    noted: &[Noted],
    judged: &Judged,
    before: &World,
) -> String {
    let (initial, runs) = (executor.initial, judged.decisive());
    let etch = |address, code: &[u8]| format!("vm.etch({}, {});", account(address), bytes(code));
    let store = |address, slot, value| {
        format!("vm.store({}, {}, {});", account(address), B256::from(slot), B256::from(value))
    };

    let mut world = vec![format!("vm.chainId({});", initial.env.cfg_env.chain_id)];
    for (&address, state) in initial.world.accounts.iter().sorted_by_key(|(address, _)| *address) {
        world.push(format!("vm.deal({}, {});", account(address), state.balance));
        world.extend(
            initial
                .world
                .codes
                .get(&state.code_hash)
                .map(|code| etch(address, code.original_byte_slice())),
        );
    }
    let slots = initial.world.slots.iter().filter(|(_, value)| !value.is_zero()).sorted();
    world.extend(slots.map(|(&(address, slot), &value)| store(address, slot, value)));

    let replaced =
        runs.actual.frames.iter().filter(|frame| frame.replaced).map(|frame| &frame.call);
    let placed = replaced
        .filter_map(|call| Some((call.code?, executor.placement.code_for(call)?)))
        .unique_by(|(address, _)| *address);
    let mut port =
        placed.map(|(address, code)| etch(address, code.original_byte_slice())).collect_vec();
    for &((address, field), value) in &executor.placement.writes {
        port.extend(if let Field::Slot(slot) = field {
            Some(store(address, slot, value))
        } else {
            None
        });
    }

    let (expectations, checks) = checks(judged, before);
    let mut calls = Vec::new();
    for (at, step) in steps.iter().enumerate() {
        if step.delivery == Delivery::Forced {
            let [from, to] = [step.from, step.to].map(account);
            calls.push(format!("vm.deal({from}, {from}.balance - {});", step.value));
            calls.push(format!("vm.deal({to}, {to}.balance + {});", step.value));
            continue;
        }
        if steps.iter().any(|step| step.block.is_some()) {
            let block = step.block.clone().unwrap_or_default();
            calls.push(format!("vm.fee({});", block.base_fee));
            calls.push(format!("vm.txGasPrice({});", block.gas_price()));
            calls.push(format!("vm.blobBaseFee({});", block.blob_fee));
            calls.push(format!("vm.coinbase({});", account(block.coinbase)));
            calls.push(format!("vm.prevrandao(bytes32({}));", block.prevrandao));
        }
        let stand_ins = executor.staged(before, step).1;
        let code = stand_ins.as_ref().map_or(&[][..], |it| it.bytecode().original_byte_slice());
        calls.extend(noted[at].accounts.iter().map(|address| etch(*address, code)));
        for asked in &noted[at].forged {
            let (input, signer) = (bytes(&asked.concat()), account(Address::from_word(asked[2])));
            calls.push(format!("vm.mockCall(address(1), {input}, abi.encode({signer}));"));
        }
        calls.push(format!("vm.warp({});", executor.timestamp(step.time)));
        calls.push(format!("vm.roll({});", executor.block_number(step.time)));
        calls.push(etch(
            actors::reenterer(),
            initial.reentering_code(&step.reentry).original_byte_slice(),
        ));
        if at + 1 == steps.len() {
            calls.push("vm.recordLogs();".into());
            calls.extend(expectations.clone());
        }
        calls.push(format!(
            "vm.prank({}, {});",
            account(step.from),
            account(executor.transaction(before, step).caller)
        ));
        calls.push(format!(
            "(ok, output) = {}.{}gas: {}}}({});",
            account(step.to),
            match step.delivery {
                Delivery::Static => "staticcall{".into(),
                _ => format!("call{{value: {}, ", step.value),
            },
            match judged.runs.expected.frames.first() {
                Some(judged) if at + 1 == steps.len() =>
                    judged.call.gas.saturating_sub(stipend(&judged.call)),
                _ => executor.transaction(before, step).gas_limit,
            },
            bytes(&step.input)
        ));
        calls.extend(noted[at].accounts.iter().map(|address| etch(*address, &[])));
        calls.extend(noted[at].forged.first().map(|_| "vm.clearMockedCalls();".into()));
    }
    calls.extend(checks);
    let block = |lines: Vec<String>| {
        lines.iter().fold(String::new(), |mut text, line| {
            let _ = writeln!(text, "        {line}");
            text
        })
    };
    let template = include_str!("counterexample.t.sol.txt");
    template
        .replace("{world}\n", &block(world))
        .replace("{port}\n", &block(port))
        .replace("{calls}\n", &block(calls))
}

/// What to expect before the last call, and what to check after it.
fn checks(judged: &Judged, before: &World) -> (Vec<String>, Vec<String>) {
    let runs = judged.decisive();
    let (deployed, port) = (&runs.expected, &runs.actual);
    let expect = |call: &Call, gas: Option<u64>, times: usize| {
        let gas = gas.map(|gas| format!("{}, ", gas.saturating_sub(stipend(call))));
        format!(
            "vm.expectCall({}, {}, {}{}, {times});",
            account(call.to),
            call.value,
            gas.unwrap_or_default(),
            bytes(&call.input)
        )
    };
    // Foundry counts the calls whose calldata starts as expected.
    let made = |like: &Call, gas: Option<u64>| {
        let same = |call: &&Call| {
            (call.to, call.value) == (like.to, like.value) && call.input.starts_with(&like.input)
        };
        let calls = deployed.frames.iter().map(|frame| &frame.call).filter(same);
        calls.filter(|call| gas.is_none_or(|gas| call.call_gas == CallGas::Amount(gas))).count()
    };
    let (mut expectations, mut checks) = (Vec::new(), Vec::new());
    let none = RunDifferences::default();
    let found = match &judged.verdict {
        Err(Fault::Differs(found) | Fault::DependsOnGas(found)) => found,
        Err(Fault::CallGas(at, sides)) => {
            let (call, gas) = (&port.frames[*at].call, sides.expected.or(sides.actual));
            expectations.push(expect(call, gas, made(call, gas)));
            &none
        }
        _ => &none,
    };
    if let Some(at) = found.outgoing {
        let calls = at
            .expected
            .map(|at| &deployed.frames[at].call)
            .into_iter()
            .chain(at.actual.map(|at| &port.frames[at].call));
        let calls = calls.filter(|call| !call.creates()).unique_by(|call| (call.to, &call.input));
        expectations.extend(calls.map(|call| expect(call, None, made(call, None))));
    }

    let require =
        |condition: String, fact: &str| format!("require({condition}, \"{fact} differs\");");
    checks.push(require(
        format!("ok == {}", deployed.run.outcome.success == Some(true)),
        "the status",
    ));
    checks.push(require(
        format!("keccak256(output) == {}", keccak256(&deployed.run.output)),
        "the output",
    ));
    for difference in &found.differences {
        checks.extend(match difference {
            // Foundry also records the logs of a call that fails.
            Difference::Logs(_) if deployed.run.outcome.success == Some(true) => Some(require(
                format!("logsHash() == {}", logs_hash(&deployed.run.outcome.logs)),
                "a log",
            )),
            &Difference::State(key @ (address, field), sides) => {
                let value = sides.expected.or(before.word(key)).unwrap_or_default();
                match field {
                    Field::Slot(slot) => Some(require(
                        format!(
                            "vm.load({}, {}) == {}",
                            account(address),
                            B256::from(slot),
                            B256::from(value)
                        ),
                        "a slot",
                    )),
                    Field::Balance => Some(require(
                        format!("{}.balance == {value}", account(address)),
                        "a balance",
                    )),
                    _ => None,
                }
            }
            _ => None,
        });
    }
    (expectations, checks)
}

/// What Foundry adds to the gas that a test names.
fn stipend(call: &Call) -> u64 {
    if call.value.is_zero() { 0 } else { 2300 }
}

/// The hash of `logs`, worked out as `logsHash` in the Solidity template does.
fn logs_hash(logs: &[Log]) -> B256 {
    logs.iter().fold(B256::ZERO, |hash, log| {
        let topics = log
            .topics()
            .iter()
            .map(|topic| DynSolValue::Uint(U256::from_be_bytes(topic.0), 256))
            .collect();
        let parts = [
            DynSolValue::FixedBytes(hash, 32),
            log.address.into(),
            DynSolValue::Array(topics),
            log.data.data.to_vec().into(),
        ];
        keccak256(DynSolValue::Tuple(parts.into()).abi_encode_params())
    })
}

fn account(address: Address) -> String {
    format!("address({address})")
}

fn bytes(bytes: &[u8]) -> String {
    format!("hex\"{}\"", hex::encode(bytes))
}
