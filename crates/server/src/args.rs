//! The arguments of a request.

use alloy_primitives::U64;
use jsonrpsee::types::Params;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::errors::{Answer, invalid};
use crate::params::{Kind, signature};

/// A request's arguments, each parsed on demand so that an error can name the wrong one.
pub(crate) struct Args<'a>(Vec<&'a RawValue>);

impl<'a> Args<'a> {
    pub(crate) fn new(method: &str, params: &'a Params<'_>) -> Answer<Self> {
        let list: Option<_> = serde_json::from_str(params.as_str().unwrap_or("null"))
            .map_err(|_| invalid("non-array args".into()))?;
        let args = Self(list.unwrap_or_default());
        let Some(kinds) = signature(method) else { return Ok(args) };
        if args.0.len() > kinds.len() {
            return Err(invalid(format!("too many arguments, want at most {}", kinds.len())));
        }
        for (at, kind) in kinds.iter().enumerate().filter(|(_, kind)| **kind != Kind::Any) {
            let checked = kind.check(&args.optional(at)?.unwrap_or_default());
            checked.map_err(|cause| invalid(format!("invalid argument {at}: {cause}")))?;
        }
        Ok(args)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, at: usize) -> Answer<T> {
        self.optional(at)?
            .ok_or_else(|| invalid(format!("missing value for required argument {at}")))
    }

    pub(crate) fn optional<T: DeserializeOwned>(&self, at: usize) -> Answer<Option<T>> {
        let text = self.0.get(at).map_or("null", |param| param.get());
        serde_json::from_str(text).map_err(|cause| {
            invalid(format!("invalid argument {at}: {}", shadowtest_recording::json::brief(cause)))
        })
    }

    /// A number, in hex or not.
    pub(crate) fn number(&self, at: usize) -> Answer<u64> {
        Ok(self.get::<U64>(at)?.to())
    }

    pub(crate) fn optional_number(&self, at: usize) -> Answer<Option<u64>> {
        Ok(self.optional::<U64>(at)?.map(|number| number.to()))
    }
}
