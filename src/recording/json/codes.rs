//! The codes in traces. They are most of the text, and mostly the same few again.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use alloy_primitives::{Bytes, hex};
use quick_cache::sync::Cache;
use revm::bytecode::Bytecode;
use xxhash_rust::xxh3::xxh3_64;

use crate::world::{ByLength, bytecode};

/// Several blocks' worth, by a quick digest, so that each is analysed and hashed only once.
static RECENT: LazyLock<Cache<u64, Bytecode, ByLength>> =
    LazyLock::new(|| Cache::with_weighter(1 << 12, 32 << 20, ByLength));

/// The codes that have been lifted out of some traces, where `#` and a position stands for each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Codes(Arc<Mutex<Vec<Bytecode>>>);

/// Takes the codes out of JSON as it arrives, so that it is never whole in memory. A code that is
/// written in another way stays in the text.
#[cfg(feature = "node")]
pub(crate) struct Lifting {
    codes: Codes,
    /// Where the text goes on after its last quotation mark.
    open: usize,
}

#[cfg(feature = "node")]
impl Lifting {
    pub(crate) fn new(codes: Codes) -> Self {
        Self { codes, open: 0 }
    }

    /// `text` is what the earlier chunks have left.
    pub(crate) fn append(&mut self, mut chunk: &[u8], text: &mut Vec<u8>) {
        while let Some(quote) = memchr::memchr(b'"', chunk) {
            let (before, begun) = text.split_at(self.open);
            let code = before.ends_with(br#""code":""#).then(|| match begun {
                [] => decode(&chunk[..quote]),
                _ => decode(&[begun, &chunk[..quote]].concat()),
            });
            if let Some(Ok(code)) = code {
                let mut lifted = self.codes.0.lock().unwrap_or_else(PoisonError::into_inner);
                text.truncate(self.open);
                text.extend(format!("#{}", lifted.len()).bytes());
                lifted.push(code);
            } else {
                text.extend_from_slice(&chunk[..quote]);
            }
            text.push(b'"');
            (self.open, chunk) = (text.len(), &chunk[quote + 1..]);
        }
        text.extend_from_slice(chunk);
    }
}

impl Codes {
    pub(super) fn get(&self, text: &str) -> Result<Bytecode, String> {
        let lifted = text.strip_prefix('#').and_then(|position| {
            let lifted = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            lifted.get(position.parse::<usize>().ok()?).cloned()
        });
        let code = lifted.map_or_else(|| decode(text.as_bytes()), Ok);
        code.map_err(|cause| format!("code: is not hex: {cause}"))
    }
}

fn decode(text: &[u8]) -> Result<Bytecode, hex::FromHexError> {
    let bytes = hex::decode(text)?;
    let prepare = || {
        let code = bytecode(Bytes::copy_from_slice(&bytes));
        // The code keeps its hash, and this thread has the bytes at hand.
        code.hash_slow();
        Ok(code)
    };
    let code = RECENT.get_or_insert_with(&xxh3_64(&bytes), prepare)?;
    // Anybody can deploy two codes with one digest.
    if code.original_byte_slice() == bytes { Ok(code) } else { prepare() }
}

#[cfg(all(test, feature = "node"))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_code_is_not_taken_for_another_with_its_digest() {
        let (code, other) = ([0x60, 0xd1, 0x60, 0x9e], bytecode(Bytes::from_static(&[0])));
        RECENT.insert(xxh3_64(&code), other);
        let found = Codes::default().get(&hex::encode_prefixed(code)).unwrap();
        assert_eq!(found.original_byte_slice(), code);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn lifting_changes_nothing_but_codes(
            texts in prop::collection::vec(r##"(0x([0-9a-fA-F]{2}){0,9}|"code":"|code|["\\:0x]){0,3}"##, 0..6),
            chunk in 1..80_usize,
        ) {
            let entries: Vec<_> = texts.iter().map(|text| json!({ "code": text, "note": text })).collect();
            let (whole, codes, mut text) = (serde_json::to_vec(&entries)?, Codes::default(), Vec::new());
            let mut lifting = Lifting::new(codes.clone());
            whole.chunks(chunk).for_each(|chunk| lifting.append(chunk, &mut text));
            let lifted: Vec<Value> = serde_json::from_slice(&text)?;
            prop_assert_eq!(lifted.len(), texts.len());
            for (entry, text) in lifted.iter().zip(&texts) {
                let (code, expected) = (entry["code"].as_str().unwrap(), Codes::default().get(text));
                prop_assert_eq!(code.starts_with('#'), expected.is_ok());
                prop_assert_eq!((codes.get(code), &entry["note"]), (expected, &json!(text)));
            }
        }
    }
}
