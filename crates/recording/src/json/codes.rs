//! The codes in traces. They are most of the text, and mostly the same few again.

use std::sync::{Arc, LazyLock, Mutex};

use alloy_primitives::{Bytes, hex};
use quick_cache::sync::Cache;
use revm::bytecode::Bytecode;
use shadowtest_evm::{ByLength, bytecode, lock};
use xxhash_rust::xxh3::xxh3_64;

/// The codes of the last few blocks, by a quick digest. Each is analysed and hashed only once,
/// since a `Bytecode` remembers its hash.
static RECENT: LazyLock<Cache<u64, Bytecode, ByLength>> =
    LazyLock::new(|| Cache::with_weighter(1 << 12, 32 << 20, ByLength));

/// The codes that were taken out of some traces, which now have `#` and a position for each.
#[derive(Clone, Debug, Default)]
pub struct Codes(Arc<Mutex<Vec<Bytecode>>>);

impl Codes {
    /// Keeps a code that is written in hex, and returns what stands for it.
    pub fn extract(&self, text: &[u8]) -> Option<String> {
        let code = decode(text).ok()?;
        let mut extracted = lock(&self.0);
        extracted.push(code);
        Some(format!("#{}", extracted.len() - 1))
    }

    /// The code that `text` gives in hex, or refers to.
    pub fn get(&self, text: &str) -> Result<Bytecode, String> {
        let extracted = text.strip_prefix('#').and_then(|position| {
            let extracted = lock(&self.0);
            extracted.get(position.parse::<usize>().ok()?).cloned()
        });
        let code = extracted.map_or_else(|| decode(text.as_bytes()), Ok);
        code.map_err(|cause| format!("code: is not hex: {cause}"))
    }
}

fn decode(text: &[u8]) -> Result<Bytecode, hex::FromHexError> {
    let bytes = Bytes::from(hex::decode(text)?);
    let prepare = || Ok(bytecode(bytes.clone()));
    let code = RECENT.get_or_insert_with(&xxh3_64(&bytes), prepare)?;
    // Anybody can deploy two codes with one digest.
    if *code.original_byte_slice() == **bytes { Ok(code) } else { prepare() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_not_taken_for_another_with_its_digest() {
        let (code, other) = ([0x60, 0xd1, 0x60, 0x9e], bytecode(Bytes::from_static(&[0])));
        RECENT.insert(xxh3_64(&code), other);
        let found = Codes::default().get(&hex::encode_prefixed(code)).unwrap();
        assert_eq!(found.original_byte_slice(), code);
    }
}
