//! Local transactions and signatures. Nothing here goes upstream.

use alloy_consensus::{SignableTransaction, Transaction as _, TxEnvelope};
use alloy_dyn_abi::TypedData;
use alloy_eips::{Decodable2718, Encodable2718};
use alloy_primitives::{Address, B256, Bytes, Signature, TxKind, eip191_hash_message};
use alloy_rpc_types_eth::{BlockId, TransactionRequest};
use revm::context::result::InvalidTransaction as Invalid;
use serde_json::json;
use shadowtest_evm::Error;
use shadowtest_mirage::stand_in_signature;
use shadowtest_recording::{Signed, Transaction};

use super::mining::wait_until;
use super::{Request, Table};
use crate::errors::{Answer, failure, invalid};
use crate::eth::{Backend, Simulation, receipt};
use crate::node::chain::{Chain, Pace};
use crate::node::{accounts, real_keys};

pub(super) const METHODS: Table = &[
    ("eth_sendRawTransaction", |request| send_raw(request).map(|hash| json!(hash))),
    ("eth_sendRawTransactionSync", |request| receipt_when_mined(request, send_raw(request)?)),
    ("eth_sendTransaction", |request| send(request, false).map(|hash| json!(hash))),
    ("eth_sendTransactionSync", |request| receipt_when_mined(request, send(request, false)?)),
    ("eth_sendUnsignedTransaction", |request| send(request, true).map(|hash| json!(hash))),
    ("eth_signTransaction", |request| {
        Ok(json!(Bytes::from(
            complete(request.chain, request.args.get(0)?, false)?.envelope.encoded_2718()
        )))
    }),
    ("eth_sign", |request| {
        sign(request.args.get(0)?, eip191_hash_message(request.args.get::<Bytes>(1)?))
    }),
    ("personal_sign", |request| {
        sign(request.args.get(1)?, eip191_hash_message(request.args.get::<Bytes>(0)?))
    }),
    ("eth_signTypedData", sign_typed_data),
    ("eth_signTypedData_v3", sign_typed_data),
    ("eth_signTypedData_v4", sign_typed_data),
];

/// Takes a transaction, and mines it at once unless it has to wait for a block or a nonce.
fn accept(chain: &mut Chain, tx: Transaction) -> Answer<B256> {
    let is_due = tx.nonce() <= chain.fork.next_nonce(tx.sender)?;
    let at_once = is_due && chain.pace() != Pace::Live && !chain.controls.manual_mining;
    let is_cheap =
        chain.next_base_fee().is_some_and(|fee| tx.envelope.max_fee_per_gas() < fee.into());
    let hash = chain.fork.submit(tx)?;
    if at_once {
        chain.produce()?;
        let dropped =
            chain.news.iter().flat_map(|block| &block.dropped).find(|dropped| dropped.0 == hash);
        let underpriced = is_cheap && chain.fork.pending().any(|tx| tx.hash == hash);
        let underpriced = underpriced.then_some(Error::Rejected(Invalid::GasPriceLessThanBasefee));
        dropped.map(|dropped| dropped.1.clone()).or(underpriced).map_or(Ok(()), Err)?;
    }
    Ok(hash)
}

/// Fills in what a request leaves out, and signs it if the sender's key is at hand.
fn complete(chain: &Chain, mut request: TransactionRequest, unsigned: bool) -> Answer<Transaction> {
    let (from, controls) = (*request.from.get_or_insert(accounts::ACCOUNTS[0]), &chain.controls);
    let is_impersonated = unsigned || controls.impersonated.contains(&from);
    if !is_impersonated && !controls.impersonates_all && !accounts::ACCOUNTS.contains(&from) {
        return Err(failure(format!(
            "unknown account {from}: sign the transaction, or call anvil_impersonateAccount"
        )));
    }
    check_chain_id(chain, *request.chain_id.get_or_insert(chain.fork.chain_id()))?;
    request.to.get_or_insert(TxKind::Create);
    request.populate_blob_hashes();
    if request.nonce.is_none() {
        request.nonce = Some(chain.fork.next_nonce(from)?);
    }
    if request.gas.is_none() {
        let least =
            Simulation::new(chain, request.clone(), BlockId::pending(), None, None)?.estimate()?;
        // While the fork follows, the state may change before the transaction is mined.
        let margin = if least > 21_000 && !chain.fork.detached { least / 4 } else { 0 };
        request.gas = Some((least + margin).min(least.max(1 << 24)));
    }
    match chain.next_base_fee().filter(|_| {
        request.gas_price.is_none() && request.transaction_type.is_none_or(|kind| kind > 1)
    }) {
        Some(base_fee) => {
            let usual = chain.tip().min(request.max_fee_per_gas.unwrap_or(u128::MAX));
            let tip = *request.max_priority_fee_per_gas.get_or_insert(usual);
            request.max_fee_per_gas.get_or_insert(tip.saturating_add(2 * u128::from(base_fee)));
        }
        None => _ = request.gas_price.get_or_insert(chain.gas_price()?),
    }
    if request.has_eip4844_blob_data() {
        let price =
            chain.env.block_env.blob_excess_gas_and_price.map_or(1, |blobs| blobs.blob_gasprice);
        request.max_fee_per_blob_gas.get_or_insert(2 * price);
    }
    let tx = request.build_consensus_tx().map_err(|refused| invalid(refused.error))?;
    let signature = (!is_impersonated).then(|| accounts::sign(from, tx.signature_hash())).flatten();
    let tx =
        local(from, TxEnvelope::new_unhashed(tx, signature.unwrap_or(stand_in_signature(from))));
    real_keys::refuse(chain, &tx, false).map(|()| tx)
}

fn check_chain_id(chain: &Chain, id: u64) -> Answer<()> {
    match chain.fork.chain_id() {
        own if own == id => Ok(()),
        own => Err(failure(format!("invalid chain id for signer: have {id} want {own}"))),
    }
}

/// Makes a local transaction of `envelope`, without its blobs.
fn local(sender: Address, envelope: TxEnvelope) -> Transaction {
    let signed: Signed = envelope.map_eip4844(Into::into);
    Transaction::new(sender, signed.into())
}

fn send_raw(request: &Request<'_>) -> Answer<B256> {
    let raw: Bytes = request.args.get(0)?;
    let envelope =
        TxEnvelope::decode_2718_exact(&raw).map_err(|cause| failure(format!("rlp: {cause}")))?;
    // A transaction without a chain id would be valid on the real chain too.
    let unprotected = || failure("only replay-protected (EIP-155) transactions allowed over RPC");
    check_chain_id(request.chain, envelope.chain_id().ok_or_else(unprotected)?)?;
    let sender = alloy_consensus::transaction::SignerRecoverable::recover_signer(&envelope);
    let tx = local(sender.map_err(|_| failure("invalid sender"))?, envelope);
    real_keys::refuse(request.chain, &tx, true)?;
    request.hub.update(|chain| accept(chain, tx))
}

fn send(request: &Request<'_>, unsigned: bool) -> Answer<B256> {
    request.hub.update(|chain| accept(chain, complete(chain, request.args.get(0)?, unsigned)?))
}

fn receipt_when_mined(request: &Request<'_>, hash: B256) -> Answer {
    let is_gone = |chain: &Chain| chain.fork.pending().all(|tx| tx.hash != hash);
    let receipt = receipt(&*wait_until(request.hub, is_gone)?, hash)?;
    receipt.ok_or_else(|| failure("the transaction was dropped"))
}

fn sign_typed_data(request: &Request<'_>) -> Answer {
    let hash = request.args.get::<TypedData>(1)?.eip712_signing_hash();
    sign(request.args.get(0)?, hash.map_err(|cause| invalid(cause.to_string()))?)
}

fn sign(account: Address, hash: B256) -> Answer {
    let signature: Signature =
        accounts::sign(account, hash).ok_or_else(|| failure("unknown account"))?;
    Ok(json!(Bytes::from(signature.as_bytes())))
}
