//! Taking a block's trace apart as it arrives, so that its codes do not pile up as text, and work
//! on its first transactions need not wait for its last.

use std::sync::mpsc::Sender;

use shadowtest_recording::files;
use shadowtest_recording::json::Codes;

/// Far more transactions than any block has. The rest of a longer list stays in one piece.
const MOST_ENTRIES: usize = 1 << 20;

/// Where the parts of a trace go. Those of a failed attempt go there too.
#[derive(Clone)]
pub(crate) struct TraceSink {
    pub(crate) codes: Codes,
    /// Each transaction's JSON. Those of one chunk go together, since each message wakes a thread.
    pub(crate) entries: Sender<Vec<String>>,
}

/// Takes the entries out of an answer's `result`, and the codes out of each entry. It checks no
/// syntax, since every byte but a code's is parsed afterwards.
pub(crate) struct TraceSplitter {
    parts: TraceSink,
    /// The answer so far, without the entries and codes that have been taken out.
    text: Vec<u8>,
    depth: usize,
    /// Where in `text` the string and the entry at hand begin.
    string: Option<usize>,
    entry: Option<usize>,
    extracted: usize,
    unsent: Vec<String>,
}

impl TraceSplitter {
    pub(crate) fn new(parts: TraceSink) -> Self {
        let (text, unsent) = Default::default();
        Self { parts, text, depth: 0, string: None, entry: None, extracted: 0, unsent }
    }

    pub(crate) fn append(&mut self, mut chunk: &[u8]) {
        while let [byte, rest @ ..] = chunk {
            chunk = match self.string {
                Some(start) => self.append_to_string(start, chunk),
                None => {
                    self.append_between_strings(*byte);
                    rest
                }
            };
        }
        if !self.unsent.is_empty() {
            // Nobody listens if the block itself could not be had.
            let _ = self.parts.entries.send(std::mem::take(&mut self.unsent));
        }
    }

    /// The answer, whose list now holds only how many entries it had.
    pub(crate) fn finish(self) -> Vec<u8> {
        self.text
    }

    /// Returns what follows the next quotation mark.
    fn append_to_string<'a>(&mut self, start: usize, chunk: &'a [u8]) -> &'a [u8] {
        let Some(quote) = memchr::memchr(b'"', chunk) else {
            self.text.extend_from_slice(chunk);
            return &[];
        };
        let ((before, begun), end) = (self.text.split_at(start), &chunk[..quote]);
        let backslashes = begun.iter().chain(end).rev().take_while(|byte| **byte == b'\\');
        let closes = backslashes.count() % 2 == 0;
        let code = (closes && before.ends_with(br#""code":""#)).then(|| match begun {
            [] => self.parts.codes.extract(end),
            _ => self.parts.codes.extract(&[begun, end].concat()),
        });
        match code.flatten() {
            Some(mark) => drop(self.text.splice(start.., mark.bytes())),
            None => self.text.extend_from_slice(end),
        }
        self.text.push(b'"');
        self.string.take_if(|_| closes);
        &chunk[quote + 1..]
    }

    fn append_between_strings(&mut self, byte: u8) {
        match (byte, self.depth, self.entry) {
            (b'"', ..) => self.string = Some(self.text.len() + 1),
            (b',', 2, Some(start)) if self.extracted < MOST_ENTRIES => {
                return self.split_entry(start);
            }
            (b']', 2, Some(start)) => {
                if self.extracted > 0 || !self.text[start..].trim_ascii().is_empty() {
                    self.split_entry(start);
                }
                self.text.extend(self.extracted.to_string().bytes());
                (self.depth, self.entry) = (1, None);
            }
            (b'[', 1, _) if self.is_at_result() => {
                (self.depth, self.entry) = (2, Some(self.text.len() + 1));
            }
            (b'[' | b'{', ..) => self.depth += 1,
            (b']' | b'}', ..) => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.text.push(byte);
    }

    fn is_at_result(&self) -> bool {
        let key = self.text.trim_ascii_end().strip_suffix(b":");
        key.is_some_and(|key| key.trim_ascii_end().ends_with(br#""result""#))
    }

    fn split_entry(&mut self, start: usize) {
        self.unsent.push(files::text(&self.text[start..]).into());
        self.text.truncate(start);
        self.extracted += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn extract(whole: &[u8], chunk: usize, codes: &Codes) -> (Vec<u8>, Vec<String>) {
        let (entries, extracted) = mpsc::channel();
        let mut splitter = TraceSplitter::new(TraceSink { codes: codes.clone(), entries });
        whole.chunks(chunk).for_each(|chunk| splitter.append(chunk));
        (splitter.finish(), extracted.try_iter().flatten().collect())
    }

    #[test]
    fn only_the_list_that_is_the_result_is_taken_apart() {
        for whole in [
            r#"{"id":1,"error":{"message":"a \"result\":[1,2]","data":{"result":[1,2]}}}"#,
            r#"{"id":1,"warnings":[1,2],"result":{"a":[1,2]}}"#,
            "<html>]}[502, \"bad {gateway}]</html>",
        ] {
            assert_eq!(extract(whole.as_bytes(), 3, &Codes::default()), (whole.into(), Vec::new()));
        }
    }

    #[test]
    fn an_entry_keeps_its_place_after_one_that_is_null_or_left_out() {
        let (rest, entries) = extract(br#"{"result":[null,,{},]}"#, 1, &Codes::default());
        let expected = ["null", "", "{}", ""].map(String::from);
        assert_eq!((&*rest, entries), (&br#"{"result":[4]}"#[..], expected.into()));
    }

    #[test]
    fn a_list_of_commas_makes_only_so_many_entries() {
        let whole = format!(r#"{{"result":[{}]}}"#, ",".repeat(3 * MOST_ENTRIES));
        assert_eq!(extract(whole.as_bytes(), 1 << 16, &Codes::default()).1.len(), MOST_ENTRIES + 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_parts_say_what_the_whole_does(
            texts in prop::collection::vec(r##"(0x([0-9a-fA-F]{2}){0,9}|"code":"|code|["\\:,\[\]{}0xé]){0,3}"##, 0..6),
            chunk in 1..80_usize,
            is_pretty: bool,
        ) {
            let entries: Vec<_> = texts.iter().map(|text| json!({ "code": text, "notes": [text, {}] })).collect();
            let (whole, codes) = (json!({ "id": 1, "result": entries, "z": [2, 3] }), Codes::default());
            let whole = if is_pretty { format!("{whole:#}") } else { whole.to_string() };
            let (rest, extracted) = extract(whole.as_bytes(), chunk, &codes);
            prop_assert_eq!(serde_json::from_slice::<Value>(&rest)?, json!({ "id": 1, "result": [texts.len()], "z": [2, 3] }));
            prop_assert_eq!(extracted.len(), texts.len());
            for (entry, text) in extracted.iter().zip(&texts) {
                let entry: Value = serde_json::from_str(entry)?;
                let (code, expected) = (entry["code"].as_str().unwrap(), Codes::default().get(text));
                prop_assert_eq!(code.starts_with('#'), expected.is_ok() && !is_pretty);
                prop_assert_eq!((codes.get(code), &entry["notes"]), (expected, &json!([text, {}])));
            }
        }
    }
}
