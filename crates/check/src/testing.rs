//! Ports and recorded transactions from a few bytes of code, for tests that need no node.

use std::path::Path;
use std::sync::Arc;

use alloy_consensus::{SignableTransaction, TxLegacy};
use alloy_primitives::{Address, Signature, U256};
use shadowtest_evm::exec::execute;
use shadowtest_evm::{Account, EvmEnv, World, bytecode};
use shadowtest_recording::{Case, Signed, Transaction};

use crate::port::Port;
use crate::spec::{PortSpec, PortTable};

/// The account that is replaced.
pub(crate) const CONTRACT: Address = Address::repeat_byte(0xc1);
/// Another contract.
pub(crate) const OTHER: Address = Address::repeat_byte(0x0b);

/// Describes the port `p` with this hex as its code and these further keys, in `folder`.
pub(crate) fn spec(folder: &Path, code: &str, keys: &str) -> PortSpec {
    std::fs::write(folder.join("port.hex"), code).unwrap();
    let table = format!("replaces = '{CONTRACT}'\nruntime = 'port.hex'\n{keys}");
    toml::from_str::<PortTable>(&table).unwrap().spec("p", folder, None, None).unwrap()
}

pub(crate) fn port(code: &str, keys: &str) -> Port {
    spec(tempfile::tempdir().unwrap().path(), code, keys).load().unwrap()
}

/// A transaction to the first of these contracts, recorded with their slots 0 and 1 as zero.
pub(crate) fn case(contracts: &[(Address, &str)], gas_limit: u64) -> Case {
    let mut pre = World::default();
    for &(address, code) in contracts {
        let code_hash = pre.add_code(bytecode(code.parse().unwrap()));
        pre.accounts.insert(address, Account { nonce: 1, code_hash, ..Account::EMPTY });
        pre.slots.extend([U256::ZERO, U256::ONE].map(|slot| ((address, slot), U256::ZERO)));
    }
    let tx = TxLegacy { to: contracts[0].0.into(), gas_limit, ..TxLegacy::default() };
    let signed = Signed::from(tx.into_signed(Signature::test_signature()));
    let (mut tx, env) =
        (Transaction::new(Address::repeat_byte(0xee), signed.into()), EvmEnv::default());
    (tx.outcome, tx.pre) = (execute(&pre, &env, &tx.message()).unwrap().outcome, pre);
    Case::new(Path::new("case.json").into(), Arc::default(), env.into(), tx)
}
