//! What a request may change about the state and the block that it is simulated on.

use alloy_consensus::Header;
use alloy_primitives::U256;
use alloy_rpc_types_eth::BlockOverrides;
use alloy_rpc_types_eth::state::{AccountOverride, StateOverride};
use revm::context::TxEnv;
use shadowtest_evm::{EvmEnv, Field, MidBlockState, State, bytecode};
use shadowtest_recording::Block;

use super::Backend;
use crate::errors::{Answer, failure};

/// A state with a request's overrides.
pub(super) type Overridden<'a> = MidBlockState<Box<dyn State + 'a>>;

pub(super) fn override_state(
    chain: &dyn Backend,
    over: &mut Overridden<'_>,
    env: &mut EvmEnv,
    accounts: &StateOverride,
) -> Answer<()> {
    for (&address, account) in accounts {
        let AccountOverride { balance, nonce, code, state, state_diff, move_precompile_to } =
            account;
        let is_precompile = chain.message(TxEnv::default()).has_precompile(env, address);
        if let Some(to) = *move_precompile_to {
            if !is_precompile {
                return Err(failure(format!("account {address} is not a precompile")));
            } else if accounts.contains_key(&to) {
                return Err(failure(format!("account {to} is already overridden")));
            }
            env.moved_precompiles.insert(to, Some(address));
        }
        if is_precompile {
            env.moved_precompiles.insert(address, None);
        }

        if state.is_some() && state_diff.is_some() {
            return Err(failure(format!("account {address} has both 'state' and 'stateDiff'")));
        } else if state.is_some() {
            over.destroyed.insert(address);
            over.set((address, Field::Destroyed), U256::ONE);
        }
        for (slot, word) in state.iter().chain(state_diff).flatten() {
            over.set((address, Field::Slot((*slot).into())), (*word).into());
        }
        let code = code.clone().map(|code| over.seen.add_code(bytecode(code)).into());
        let nonce = nonce.map(U256::from);
        for (field, word) in
            [(Field::Balance, *balance), (Field::Nonce, nonce), (Field::Code, code)]
        {
            word.into_iter().for_each(|word| over.set((address, field), word));
        }
    }
    Ok(())
}

pub(super) fn override_header(header: &mut Header, overrides: &BlockOverrides) {
    header.number = overrides.number.map_or(header.number, |number| number.saturating_to());
    header.timestamp = overrides.time.unwrap_or(header.timestamp);
    header.beneficiary = overrides.coinbase.unwrap_or(header.beneficiary);
    header.gas_limit = overrides.gas_limit.unwrap_or(header.gas_limit);
    header.difficulty = overrides.difficulty.unwrap_or(header.difficulty);
    header.mix_hash = overrides.random.unwrap_or(header.mix_hash);
    let base_fee = overrides.base_fee.map(|fee| fee.saturating_to());
    header.base_fee_per_gas = base_fee.or(header.base_fee_per_gas);
}

/// The environment of an overridden `header` that comes from `base`. A later number or time brings
/// the rules of a later fork.
pub(super) fn overridden_env(
    chain: &dyn Backend,
    base: &Block,
    header: &Header,
    overrides: &BlockOverrides,
) -> Answer<EvmEnv> {
    let header = Header { excess_blob_gas: header.excess_blob_gas.or(Some(0)), ..header.clone() };
    let mut env = chain.rules().env(&base.chain(), &header)?;
    env.cfg_env.chain_id = chain.chain_id();
    let price = overrides.blob_base_fee.map(|fee| fee.saturating_to()).or(base.blob_base_fee);
    if let Some((blobs, price)) = env.block_env.blob_excess_gas_and_price.as_mut().zip(price) {
        blobs.blob_gasprice = price;
    }
    Ok(env)
}

/// Overrides the block of a single call.
pub(super) fn override_block(
    chain: &dyn Backend,
    over: &mut Overridden<'_>,
    base: &Block,
    overrides: &BlockOverrides,
) -> Answer<EvmEnv> {
    let mut block = Block { header: base.header.clone(), ..Block::default() };
    override_header(&mut block.header, overrides);
    let env = overridden_env(chain, base, &block.header, overrides)?;
    over.seen.block_hashes.extend(overrides.block_hash.iter().flatten());
    // With the next number, the call is at the top of the next block, after its system calls.
    if block.header.number.checked_sub(1) == Some(base.header.number) {
        block.header.parent_hash = base.hash;
        block.header.parent_beacon_block_root = overrides.beacon_root;
        block.opening_writes(&env).into_iter().for_each(|(key, value)| over.set(key, value));
    }
    Ok(env)
}
