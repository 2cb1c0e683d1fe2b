//! A call as the manifest writes it.

use std::collections::BTreeMap;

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

/// Accounts by their names in the manifest.
pub(crate) type Names = BTreeMap<String, Address>;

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
        self.input_with(&Names::new())
    }

    /// Its calldata, with addresses in the place of these `names` wherever no string is wanted.
    pub(crate) fn input_with(&self, names: &Names) -> Result<Bytes, String> {
        match (&self.call, &self.data) {
            (Some(signature), None) => {
                encode_call(signature, &self.arguments(&function(signature)?.inputs, names))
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
                encode(params, &self.arguments(params, &Names::new()))
            }
        }
    }

    fn arguments(&self, params: &[Param], names: &Names) -> Vec<String> {
        let arguments = self.args.iter().enumerate().map(|(at, value)| {
            match (value, params.get(at).and_then(|param| param.resolve().ok())) {
                (Value::String(text), Some(DynSolType::String)) => text.clone(),
                (_, kind) => literal(value, kind.as_ref(), names),
            }
        });
        arguments.collect()
    }
}

/// TOML has only arrays, so the type says which of them are tuples.
fn literal(value: &Value, kind: Option<&DynSolType>, names: &Names) -> String {
    const PUNCTUATION: [char; 6] = ['(', ')', '[', ']', ',', ' '];
    match (value, kind) {
        (Value::String(text), Some(DynSolType::String)) if text.contains('"') => {
            format!("'{text}'")
        }
        (Value::String(text), Some(DynSolType::String)) => format!("\"{text}\""),
        (Value::String(text), _) if let Some(address) = names.get(text) => address.to_string(),
        (Value::String(text), _) => {
            let parts = text.split_inclusive(PUNCTUATION).map(|part| {
                let (name, after) = part.split_at(part.trim_end_matches(PUNCTUATION).len());
                names.get(name).map_or(part.into(), |address| format!("{address}{after}"))
            });
            parts.collect()
        }
        (Value::Array(items), Some(DynSolType::Tuple(types))) => {
            let mut fields =
                items.iter().enumerate().map(|(at, it)| literal(it, types.get(at), names));
            format!("({})", fields.join(","))
        }
        (Value::Array(items), Some(DynSolType::Array(item) | DynSolType::FixedArray(item, _))) => {
            format!("[{}]", items.iter().map(|it| literal(it, Some(item), names)).join(","))
        }
        (other, _) => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use alloy_dyn_abi::DynSolValue;

    use super::*;

    #[test]
    fn strings_stay_as_they_are_written() {
        let call = "call = 'f(string,string[],(address,string))'\n\
                    args = ['alice', ['Hello, world'], ['alice', 'hi, (x)']]";
        let names = Names::from([("alice".into(), Address::repeat_byte(1))]);
        let input = toml::from_str::<CallSpec>(call).unwrap().input_with(&names).unwrap();
        let text = |text: &str| DynSolValue::String(text.into());
        let arguments = DynSolValue::Tuple(vec![
            text("alice"),
            DynSolValue::Array(vec![text("Hello, world")]),
            DynSolValue::Tuple(vec![Address::repeat_byte(1).into(), text("hi, (x)")]),
        ]);
        assert_eq!(input[4..], arguments.abi_encode_params());
    }
}
