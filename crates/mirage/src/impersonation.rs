//! How a transaction from a sender without a key is signed and recognised.

use alloy_primitives::{Address, Signature, U256};
use shadowtest_recording::{Envelope, Transaction};

/// A fake signature for a sender without a key. It keeps different senders' hashes apart.
pub fn stand_in_signature(sender: Address) -> Signature {
    Signature::new(sender.into_word().into(), U256::ONE, false)
}

pub(crate) fn is_impersonated(tx: &Transaction) -> bool {
    matches!(&tx.envelope, Envelope::BuiltIn(it) if *it.signature() == stand_in_signature(tx.sender))
}
