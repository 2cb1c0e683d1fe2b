//! A call as the manifest writes it.

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::{JsonAbi, Param};
use alloy_primitives::{Address, Bytes};
use itertools::Itertools;
use serde::Deserialize;
use serde_with::As;
use shadowtest_evm::abi::{encode, encode_call, function};
use shadowtest_evm::ensure;
use shadowtest_recording::Pasted;
use toml::Value;

/// A function with its arguments, or ready calldata.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallSpec {
    /// Its sender, which is the zero address if left out.
    #[serde(default, with = "As::<Pasted>")]
    pub from: Address,
    /// The account that it goes to, if not the port's.
    #[serde(default, with = "As::<Option<Pasted>>")]
    pub to: Option<Address>,
    call: Option<String>,
    #[serde(default)]
    args: Vec<Value>,
    #[serde(default, with = "As::<Option<Pasted>>")]
    data: Option<Bytes>,
}

impl CallSpec {
    pub(crate) fn input(&self) -> Result<Bytes, String> {
        match (&self.call, &self.data) {
            (Some(signature), None) => {
                encode_call(signature, &self.arguments(&function(signature)?.inputs))
            }
            (None, Some(data)) if self.args.is_empty() => Ok(data.clone()),
            _ => Err("give either `call` with its `args`, or `data`".into()),
        }
    }

    pub(crate) fn constructor_arguments(&self, abi: &JsonAbi) -> Result<Bytes, String> {
        ensure!(self.call.is_none() && self.to.is_none(), "it takes `args` or `data`, and `from`");
        match &self.data {
            Some(data) => Ok(data.clone()),
            None => {
                let params = abi.constructor().map_or(&[][..], |constructor| &constructor.inputs);
                encode(params, &self.arguments(params))
            }
        }
    }

    fn arguments(&self, params: &[Param]) -> Vec<String> {
        let kind = |at: usize| params.get(at)?.resolve().ok();
        self.args.iter().enumerate().map(|(at, value)| literal(value, kind(at).as_ref())).collect()
    }
}

/// TOML has only arrays, so the type says which of them are tuples.
fn literal(value: &Value, kind: Option<&DynSolType>) -> String {
    match (value, kind) {
        (Value::String(text), _) => text.clone(),
        (Value::Array(items), Some(DynSolType::Tuple(types))) => {
            let mut fields = items.iter().enumerate().map(|(at, it)| literal(it, types.get(at)));
            format!("({})", fields.join(","))
        }
        (Value::Array(items), Some(DynSolType::Array(item) | DynSolType::FixedArray(item, _))) => {
            format!("[{}]", items.iter().map(|it| literal(it, Some(item))).join(","))
        }
        (other, _) => other.to_string(),
    }
}
