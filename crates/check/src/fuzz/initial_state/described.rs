//! Worlds as the manifest describes them: accounts, code, storage and set-up calls.

use alloy_primitives::{Address, U256, keccak256};
use itertools::Itertools;
use revm::precompile::Precompiles;
use serde::Deserialize;
use shadowtest_evm::abi::Abi;
use shadowtest_evm::{Field, bytecode, ensure};
use toml::{Table, Value};

use super::{Basis, InitialState};
use crate::build::Artifact;
use crate::code::Program;
use crate::fuzz::Step;
use crate::fuzz::actors::{ACTORS, FUNDS, address_of};
use crate::fuzz::spec::{AccountSpec, FuzzSpec};
use crate::fuzz::targets::FuzzTargets;
use crate::port::{CallSpec, Names};

/// The world after its set-up, and after each variant's.
pub(super) fn states(
    spec: &FuzzSpec,
    mut initial: InitialState,
    targets: &mut FuzzTargets,
) -> Result<Vec<InitialState>, String> {
    let mut names: Names = ACTORS.iter().map(|actor| (actor.name.into(), actor.address)).collect();
    names.insert("contract".into(), initial.contract);
    for (name, account) in &spec.accounts {
        let address =
            *names.entry(name.clone()).or_insert(account.address.unwrap_or(address_of(name)));
        ensure!(
            account.address.is_none_or(|given| given == address),
            "accounts.{name}: its address can only be {address:#x}"
        );
        ensure!(
            !Precompiles::latest().contains(&address),
            "accounts.{name}: {address:#x} is a precompile, so an account there would never run"
        );
    }
    if let Some((name, _)) = names.iter().duplicates_by(|(_, address)| **address).next() {
        return Err(format!("accounts.{name}: another account has the same address"));
    }
    for (name, account) in &spec.accounts {
        let within = |cause| format!("accounts.{name}: {cause}");
        install(spec, account, names[name], &names, &mut initial, targets).map_err(within)?;
    }
    initial.names = names.iter().map(|(name, address)| (*address, name.clone())).collect();
    (initial.name, initial.basis) = ("the manifest's world".into(), Basis::Described);
    set_up(&mut initial, &spec.setup, &names, targets).map_err(|cause| format!("setup{cause}"))?;

    let variants = spec.variants.iter().map(|(name, calls)| {
        let mut variant = InitialState { name: format!("the variant `{name}`"), ..initial.clone() };
        set_up(&mut variant, calls, &names, targets)
            .map_err(|cause| format!("variants.{name}{cause}"))?;
        Ok(variant)
    });
    std::iter::once(Ok(initial.clone())).chain(variants).collect()
}

fn install(
    spec: &FuzzSpec,
    account: &AccountSpec,
    address: Address,
    names: &Names,
    initial: &mut InitialState,
    targets: &mut FuzzTargets,
) -> Result<(), String> {
    let world = &mut initial.world;
    if address != initial.contract {
        world.set((address, Field::Nonce), U256::ONE);
        world.set((address, Field::Balance), FUNDS);
        targets.senders.push(address);
        targets.addresses.push(address);
    }
    if let Some(balance) = &account.balance {
        world.set((address, Field::Balance), word(balance, names)?);
    }
    if let Some(code) = &account.code {
        ensure!(address != initial.contract, "its code is the deployed code");
        let artifact =
            match (spec.code.get(code), code.strip_prefix("0x").and_then(|hex| hex.parse().ok())) {
                (Some(build), _) => build.artifact(),
                (None, Some(bytes)) => {
                    Ok(Artifact { runtime: bytecode(bytes), ..Artifact::default() })
                }
                (None, None) => Artifact::read(&spec.base.join(code)),
            };
        let artifact = artifact.map_err(|error| error.to_string())?;
        ensure!(!artifact.has_immutables, "its code has immutables; keep them in storage");
        targets.add(address, artifact.abi.functions(), &[Program::new(&artifact.runtime)]);
        initial.abi.extend(&artifact.abi);
        let hash = world.add_code(artifact.runtime);
        world.set((address, Field::Code), hash.into());
    }
    store(address, &account.storage, names, initial)
}

fn store(
    address: Address,
    storage: &Table,
    names: &Names,
    initial: &mut InitialState,
) -> Result<(), String> {
    for (place, value) in storage {
        initial.world.slots.insert((address, slot(place, names)?), word(value, names)?);
    }
    Ok(())
}

fn set_up(
    initial: &mut InitialState,
    calls: &[Table],
    names: &Names,
    targets: &mut FuzzTargets,
) -> Result<(), String> {
    for (index, call) in calls.iter().enumerate() {
        let within = |cause: String| format!("[{index}]: {cause}");
        if let Some(Value::Table(storage)) = call.get("storage") {
            ensure!(
                call.len() == 1,
                "[{index}]: `storage` sets the contract's slots, and stands alone"
            );
            store(initial.contract, storage, names, initial).map_err(within)?;
            continue;
        }
        let mut call = call.clone();
        let value = call
            .remove("value")
            .map_or(Ok(U256::ZERO), |value| word(&value, names))
            .map_err(within)?;
        call.entry("from").or_insert("alice".into());
        for (_, value) in call.iter_mut().filter(|(key, _)| ["from", "to"].contains(&key.as_str()))
        {
            if let Some(address) = value.as_str().and_then(|name| names.get(name)) {
                *value = address.to_string().into();
            }
        }
        let call = CallSpec::deserialize(call).map_err(|error| within(error.to_string()))?;
        let (to, input) =
            (call.to.unwrap_or(initial.contract), call.input_with(names).map_err(within)?);
        let step = Step { from: call.from, to, value, input, ..Step::default() };
        let run = initial.try_call(&step).map_err(|error| within(error.to_string()))?;
        targets.real.extend((to == initial.contract).then_some(step));
        ensure!(
            run.outcome.success == Some(true),
            "[{index}]: it fails with {}",
            run.failure(&Abi::default())
        );
        initial.world.apply(&run.outcome);
    }
    Ok(())
}

/// A slot's number, with any keys of a Solidity mapping after it: `4[alice][bob]`.
fn slot(text: &str, names: &Names) -> Result<U256, String> {
    let mut parts = text.split('[').map(|part| number(part.trim().trim_end_matches(']'), names));
    let base = parts.next().unwrap_or(Ok(U256::ZERO))?;
    parts.try_fold(base, |base, key| {
        Ok(keccak256([key?, base].map(|word| word.to_be_bytes::<32>()).as_flattened()).into())
    })
}

fn word(value: &Value, names: &Names) -> Result<U256, String> {
    number(&value.as_str().map_or_else(|| value.to_string(), String::from), names)
}

/// A number as an argument may be written, such as `5 ether` or `1e18`, or an account's name.
fn number(text: &str, names: &Names) -> Result<U256, String> {
    let coerced = || {
        alloy_dyn_abi::DynSolType::Uint(256)
            .coerce_str(text)
            .ok()?
            .as_uint()
            .map(|(number, _)| number)
    };
    let named = names.get(text).map(|address| address.into_word().into());
    named
        .or_else(coerced)
        .ok_or_else(|| format!("`{text}` is neither a number nor the name of an account"))
}
