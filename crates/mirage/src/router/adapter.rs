//! What the router asks of a protocol.

use std::fmt::Debug;

use alloy_primitives::{Address, B256, Bytes, Log};
use shadowtest_evm::Result;

use super::{Kind, Strategy};

/// What a log says that its contract did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// The kind of activity, such as a swap.
    pub kind: Kind,
    /// The markets that it changed, if the contract keeps several apart: pool ids, market ids, or
    /// reserves' addresses as words.
    pub markets: Vec<B256>,
    /// Whether it is too small to replay for its own sake.
    pub negligible: bool,
}

/// One protocol. [`Protocol`](super::Protocol) implements this from data, which is enough for most.
pub trait Adapter: Debug + Send + Sync {
    /// Its name in events.
    fn name(&self) -> &str;

    /// What a log means, if it is one of this protocol's.
    fn read_log(&self, log: &Log) -> Option<Activity>;

    /// What a call is for, if it is to this protocol.
    fn read_call(&self, _to: Address, _input: &[u8]) -> Option<Kind> {
        None
    }

    /// How its transactions reach a watched contract. Local changes there force a replay instead.
    fn strategy(&self) -> Strategy {
        Strategy::Replay
    }

    /// The contracts, or single markets of them, to watch from the start.
    fn watched(&self) -> Vec<(Address, Option<B256>)> {
        Vec::new()
    }

    /// For [`Strategy::Simulate`]: makes calls that read all the state to be copied of a contract
    /// or market. `call` returns the output, or `None` if the call fails or has no output.
    fn probe(
        &self,
        _contract: Address,
        _market: Option<B256>,
        _call: &mut dyn FnMut(Address, Bytes) -> Result<Option<Bytes>>,
    ) -> Result<()> {
        Ok(())
    }
}
