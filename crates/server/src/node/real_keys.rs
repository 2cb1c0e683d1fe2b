//! Keeping real keys away from the fork. It has upstream's chain id, so whatever is signed for it
//! could be sent to the real chain by anybody who sees it.

use alloy_primitives::{Address, U256, address};
use serde_json::json;
use shadowtest_evm::{ChainSpec, Result, State, lock};
use shadowtest_recording::Transaction;

use super::accounts::ACCOUNTS;
use super::chain::{Chain, Pace};
use crate::errors::{Answer, failure};

/// The ten accounts that Hardhat has beyond anvil's, of the same mnemonic.
const MORE_ACCOUNTS: [Address; 10] = [
    address!("Bcd4042DE499D14e55001CcbB24a551F3b954096"),
    address!("71bE63f3384f5fb98995898A86B02Fb2426c5788"),
    address!("FABB0ac9d68B0B445fB7357272Ff202C5651694a"),
    address!("1CBd3b2770909D4e10f157cABC84C7264073C9Ec"),
    address!("dF3e18d64BC6A983f673Ab319CCaE4f1a57C7097"),
    address!("cd3B766CCDd6AE721141F452C550Ca635964ce71"),
    address!("2546BcD3c84621e976D8185a91A922aE77ECEc30"),
    address!("bDA5747bFD65F08deb54cb465eB87D40e51B197E"),
    address!("dD2FD4581271e230360230F9337D5c0430Bf44C0"),
    address!("8626f6940E2eb28930eFb4CeF49B2d1F2C9C1199"),
];

/// Private networks draw long ids at random, and no public one has an id this large.
const PRIVATE_IDS: u64 = 1 << 40;

/// Refuses a transaction with a signature that is valid upstream, by a key that holds funds there.
/// An impersonated transaction `is_signed` only in its EIP-7702 authorisations.
pub(super) fn refuse(chain: &Chain, tx: &Transaction, is_signed: bool) -> Answer<()> {
    let id = chain.origin.upstream_id;
    if ChainSpec::is_development_id(id) || id >= PRIVATE_IDS {
        return Ok(());
    }
    let sender = (is_signed && chain.fork.chain_id() == id).then_some(tx.sender);
    let authorities = tx
        .authorisations()
        .filter(|(_, it)| it.chain_id.is_zero() || it.chain_id == U256::from(id));
    for key in sender.into_iter().chain(authorities.map(|(authority, _)| authority)) {
        if !ACCOUNTS.contains(&key) && !MORE_ACCOUNTS.contains(&key) && holds_funds(chain, key)? {
            return Err(failure(format!(
                "{key} holds funds on the real chain, where this signature would be valid too: \
                 impersonate the account with anvil_impersonateAccount, or give the fork another \
                 `chain_id` and sign for that"
            )));
        }
    }
    Ok(())
}

fn holds_funds(chain: &Chain, key: Address) -> Result<bool> {
    let is_current =
        chain.pace() == Pace::Live && lock(&chain.shared.stats).upstream_head <= chain.number() + 1;
    let balance: U256 = match chain.shared.source.node().filter(|_| !is_current) {
        Some(upstream) => upstream.node.call("eth_getBalance", json!([key, "latest"]))?,
        None => chain.fork.state().pinned.account(key)?.map_or(U256::ZERO, |it| it.balance),
    };
    Ok(!balance.is_zero())
}
