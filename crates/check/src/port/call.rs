//! A call as the manifest writes it.

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, Bytes};
use itertools::Itertools;
use serde::Deserialize;
use serde_with::As;
use shadowtest_evm::abi::{encode, encode_call};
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
            (Some(signature), None) => encode_call(signature, &self.arguments()),
            (None, Some(data)) if self.args.is_empty() => Ok(data.clone()),
            _ => Err("give either `call` with its `args`, or `data`".into()),
        }
    }

    pub(crate) fn constructor_arguments(&self, abi: &JsonAbi) -> Result<Bytes, String> {
        ensure!(self.call.is_none() && self.to.is_none(), "it takes `args` or `data`, and `from`");
        match &self.data {
            Some(data) => Ok(data.clone()),
            None => encode(
                abi.constructor().map_or(&[], |constructor| &constructor.inputs),
                &self.arguments(),
            ),
        }
    }

    fn arguments(&self) -> Vec<String> {
        self.args.iter().map(literal).collect()
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(literal).join(",")),
        other => other.to_string(),
    }
}
