//! Worlds in which a real call has just arrived, so that it and its variations can succeed.

use alloy_primitives::U256;
use shadowtest_evm::Field;

use super::{InitialState, InitialStates};
use crate::fuzz::actors::FUNDS;
use crate::fuzz::executor::DifferentialExecutor;
use crate::fuzz::recorded::{Opening, RecordedState};
use crate::port::Port;

/// The first world of `group`, with what each opening's transaction knew laid over it. A world is
/// left out if it has other code, or if the port cannot be put in place there.
pub(super) fn states(
    group: &InitialStates,
    recorded: &RecordedState,
    port: &Port,
) -> Vec<InitialState> {
    let main = &group.all[0];
    let state = |Opening { step, world, transaction, block }: &Opening| {
        let code =
            |world: &shadowtest_evm::World| Some(world.get(recorded.implementation)?.code_hash);
        let name = format!("the state in which a call of {transaction:#x} arrived");
        let mut initial = InitialState {
            name,
            world: world.clone(),
            opening: Some(step.clone()),
            ..main.clone()
        };
        initial.invented.retain(|unknown, _| !world.knows(*unknown));
        initial.world.fill(&main.world);
        initial.world.set((step.from, Field::Balance), FUNDS);
        // The clock is turned back only for a call with a deadline, since the rest of the state is newer.
        if initial.try_call(step).ok()?.outcome.success != Some(true) {
            initial.env.block_env.number = U256::from(block.header.number);
            initial.env.block_env.timestamp = U256::from(block.header.timestamp);
        }
        let is_placed = DifferentialExecutor::can_place(&initial, &group.targets, port);
        (is_placed && code(world) == code(&main.world)).then_some(initial)
    };
    recorded.openings.iter().filter_map(state).collect()
}
