//! A call as the manifest writes it.

use alloy_dyn_abi::{DynSolValue, Specifier};
use alloy_json_abi::{Function, JsonAbi, Param};
use alloy_primitives::{Address, Bytes};
use itertools::Itertools;
use serde::Deserialize;
use toml::Value;

use crate::error::ensure;

/// A function with its arguments, or ready calldata.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallSpec {
    /// Its sender, which is the zero address if left out.
    #[serde(default)]
    pub from: Address,
    /// The account that it goes to, if not the port's.
    pub to: Option<Address>,
    call: Option<String>,
    #[serde(default)]
    args: Vec<Value>,
    data: Option<Bytes>,
}

impl CallSpec {
    pub(crate) fn input(&self) -> Result<Bytes, String> {
        match (&self.call, &self.data) {
            (Some(signature), None) => {
                let function = function(signature)?;
                Ok([&function.selector()[..], &self.arguments(&function.inputs)?].concat().into())
            }
            (None, Some(data)) if self.args.is_empty() => Ok(data.clone()),
            _ => Err("give either `call` with its `args`, or `data`".into()),
        }
    }

    pub(super) fn constructor_arguments(&self, abi: &JsonAbi) -> Result<Bytes, String> {
        ensure!(self.call.is_none() && self.to.is_none(), "it takes `args` or `data`, and `from`");
        match &self.data {
            Some(data) => Ok(data.clone()),
            None => {
                self.arguments(abi.constructor().map_or(&[], |constructor| &constructor.inputs))
            }
        }
    }

    fn arguments(&self, params: &[Param]) -> Result<Bytes, String> {
        let (count, types) =
            (self.args.len(), params.iter().map(|param| param.selector_type()).join(", "));
        ensure!(count == params.len(), "it has {count} `args` for the parameters ({types})");
        let values = params.iter().zip(&self.args).map(|(param, value)| {
            let coerced = param.resolve().and_then(|kind| kind.coerce_str(&literal(value)));
            coerced.map_err(|_| format!("{value} is not a valid {}", param.selector_type()))
        });
        Ok(DynSolValue::Tuple(values.collect::<Result<_, _>>()?).abi_encode_params().into())
    }
}

pub(super) fn function(signature: &str) -> Result<Function, String> {
    Function::parse(signature.trim()).map_err(|_| {
        format!("`{signature}` is not a signature such as `transfer(address,uint256)`")
    })
}

fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(literal).join(",")),
        other => other.to_string(),
    }
}
