//! geth's rules for the form of parameters. A lenient parser would guess at `"10"`, which is ten to
//! some clients and sixteen to others.

use serde_json::Value;

use self::Kind::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Bytes or an address.
    Data,
    Hash,
    Quantity,
    /// A block's number or tag.
    Number,
    /// A block's number, tag or hash, also as an object (EIP-1898).
    Block,
    Call,
    Filter,
    /// Whatever the method's own parser takes.
    Any,
}

const TAGS: [&str; 5] = ["earliest", "finalized", "safe", "latest", "pending"];

/// The parameters of a standard method.
pub(crate) fn signature(method: &str) -> Option<&'static [Kind]> {
    Some(match method {
        "eth_getBalance" | "eth_getTransactionCount" | "eth_getCode" => &[Data, Block],
        "eth_getStorageAt" | "eth_getProof" => &[Data, Any, Block],
        "eth_getStorageValues" | "eth_simulateV1" => &[Any, Block],
        "eth_call" | "eth_estimateGas" | "eth_createAccessList" => &[Call, Block, Any, Any],
        "debug_traceCall" => &[Call, Block, Any],
        "eth_sendTransaction" | "eth_signTransaction" => &[Call],
        "eth_sendRawTransaction" | "txpool_contentFrom" | "web3_sha3" => &[Data],
        "eth_getLogs" | "eth_newFilter" => &[Filter],
        "eth_feeHistory" => &[Any, Number, Any],
        "eth_getBlockByNumber" | "debug_traceBlockByNumber" => &[Number, Any],
        "eth_getBlockByHash" | "debug_traceBlockByHash" | "debug_traceTransaction" => &[Hash, Any],
        "eth_getBlockTransactionCountByNumber" | "eth_getUncleCountByBlockNumber" => &[Number],
        "eth_getBlockReceipts" | "debug_getRawBlock" | "debug_getRawHeader" => &[Block],
        "debug_getRawReceipts" => &[Block],
        "eth_getBlockTransactionCountByHash" | "eth_getUncleCountByBlockHash" => &[Hash],
        "eth_getTransactionByHash" | "eth_getTransactionReceipt" => &[Hash],
        "eth_getRawTransactionByHash" | "debug_getRawTransaction" => &[Hash],
        _ if method.ends_with("ByBlockNumberAndIndex") => &[Number, Quantity],
        _ if method.ends_with("ByBlockHashAndIndex") => &[Hash, Quantity],
        _ => return None,
    })
}

impl Kind {
    /// Says what is wrong with the form of `value`. Its length and meaning are left to its parser.
    pub(crate) fn check(self, value: &Value) -> Result<(), String> {
        match (self, value) {
            (Any, _) | (_, Value::Null) => Ok(()),
            (Block | Call | Filter, Value::Object(fields)) => {
                fields.iter().try_for_each(|(name, value)| {
                    Self::of_field(name).check(value).map_err(|cause| format!("{name}: {cause}"))
                })
            }
            (Call | Filter, _) => Err("expected an object".into()),
            (_, Value::String(text)) => self.check_text(text).map_err(Into::into),
            _ => Err("expected a hex string".into()),
        }
    }

    fn of_field(name: &str) -> Self {
        match name {
            "from" | "to" | "data" | "input" => Data,
            "gas" | "gasPrice" | "value" | "nonce" | "chainId" => Quantity,
            "maxFeePerGas" | "maxPriorityFeePerGas" | "maxFeePerBlobGas" => Quantity,
            "blockNumber" | "fromBlock" | "toBlock" => Number,
            "blockHash" => Hash,
            _ => Any,
        }
    }

    fn check_text(self, text: &str) -> Result<(), &'static str> {
        match (self, text.strip_prefix("0x").map(str::len)) {
            (Number | Block, _) if TAGS.contains(&text) => Ok(()),
            (Data, None) if text.is_empty() => Ok(()),
            (_, None) => Err("hex string without 0x prefix"),
            (Data, _) | (Hash | Block, Some(64)) => Ok(()),
            (Hash, _) => Err("hex string of wrong length for a hash, want 64 digits"),
            (_, Some(0)) => Err("hex string \"0x\""),
            (_, Some(2..)) if text.starts_with("0x0") => Err("hex number with leading zero digits"),
            (Number, Some(17..)) => Err("hex number > 64 bits"),
            _ => Ok(()),
        }
    }
}
