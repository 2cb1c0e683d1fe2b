//! The operators of Solidity, Vyper and Fe that are in code: not in comments, strings, attributes
//! or imports.

use std::ops::Range;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Language {
    Solidity,
    Vyper,
    Fe,
}

/// An operator, and one that can stand in for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Swap {
    pub(super) span: Range<usize>,
    pub(super) new: &'static str,
    pub(super) label: String,
}

/// Each symbol's name and its stand-ins. Longer symbols come first, and those with no name are
/// there only so that their parts are not taken for operators.
const SYMBOLS: &[(&str, &str, &[&str])] = &[
    ("<<=", "shl_assign", &[">>="]),
    (">>=", "shr_assign", &["<<="]),
    ("//=", "div_assign", &["*="]),
    ("->", "", &[]),
    ("=>", "", &[]),
    ("+=", "add_assign", &["-="]),
    ("-=", "sub_assign", &["+="]),
    ("*=", "mul_assign", &["+="]),
    ("/=", "div_assign", &["*="]),
    ("%=", "mod_assign", &["*="]),
    ("|=", "or_assign", &["&="]),
    ("&=", "and_assign", &["|="]),
    ("^=", "xor_assign", &["|="]),
    ("++", "increment", &["--"]),
    ("--", "decrement", &["++"]),
    ("**", "pow", &["*"]),
    ("//", "div", &["*"]),
    ("<<", "shl", &[">>"]),
    (">>", "shr", &["<<"]),
    ("<=", "le", &["<", ">"]),
    (">=", "ge", &[">", "<"]),
    ("==", "eq", &["!="]),
    ("!=", "ne", &["=="]),
    ("&&", "and", &["||"]),
    ("||", "or", &["&&"]),
    ("<", "lt", &["<=", ">="]),
    (">", "gt", &[">=", "<="]),
    ("+", "add", &["-"]),
    ("-", "sub", &["+"]),
    ("*", "mul", &["+"]),
    ("/", "div", &["*"]),
    ("%", "mod", &["*"]),
    ("&", "bitand", &["|"]),
    ("|", "bitor", &["&"]),
    ("^", "xor", &["|"]),
    ("!", "not", &[""]),
    ("~", "bitnot", &[""]),
];

const ASSEMBLY: &[(&str, &str)] = &[
    ("add", "sub"),
    ("sub", "add"),
    ("mul", "add"),
    ("div", "mul"),
    ("mod", "div"),
    ("exp", "mul"),
    ("lt", "gt"),
    ("gt", "lt"),
    ("slt", "sgt"),
    ("sgt", "slt"),
    ("eq", "lt"),
    ("and", "or"),
    ("or", "and"),
    ("xor", "or"),
    ("shl", "shr"),
    ("shr", "shl"),
    ("iszero", "not"),
    ("not", "iszero"),
];

const VYPER: &[(&str, &str)] = &[
    ("and", "or"),
    ("or", "and"),
    ("not", ""),
    ("unsafe_add", "unsafe_sub"),
    ("unsafe_sub", "unsafe_add"),
    ("unsafe_mul", "unsafe_add"),
    ("unsafe_div", "unsafe_mul"),
];

impl Language {
    pub(super) fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "sol" => Some(Self::Solidity),
            "vy" => Some(Self::Vyper),
            "fe" => Some(Self::Fe),
            _ => None,
        }
    }

    /// The length of what `rest` starts with, if that is not code.
    fn skipped(self, rest: &str, word: &str, starts_line: bool) -> Option<usize> {
        let through = |start: usize, end: &str| {
            Some(rest[start..].find(end).map_or(rest.len(), |at| start + at + end.len()))
        };
        let quote = rest
            .chars()
            .next()
            .filter(|first| *first == '"' || (*first == '\'' && self != Self::Fe));
        match (self, word) {
            (Self::Vyper, _) if rest.starts_with("\"\"\"") || rest.starts_with("'''") => {
                through(3, &rest[..3])
            }
            _ if quote.is_some() => {
                let mut escaped = false;
                let closes = |next: char| {
                    !std::mem::replace(&mut escaped, false) && {
                        escaped = next == '\\';
                        Some(next) == quote
                    }
                };
                Some(rest[1..].find(closes).map_or(rest.len(), |at| at + 2))
            }
            (Self::Vyper, _) if rest.starts_with('#') || (starts_line && rest.starts_with('@')) => {
                through(0, "\n")
            }
            (Self::Vyper, "import" | "from") | (Self::Fe, "use") if starts_line => through(0, "\n"),
            (Self::Vyper, _) => None,
            _ if rest.starts_with("//") => through(0, "\n"),
            _ if rest.starts_with("/*") => through(2, "*/"),
            (Self::Solidity, "pragma" | "import" | "using") => through(0, ";"),
            (Self::Fe, _) if rest.starts_with("#[") || rest.starts_with("#![") => through(0, "]"),
            _ => None,
        }
    }
}

pub(super) fn swaps(text: &str, language: Language) -> Vec<Swap> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    let (mut swaps, mut at) = (Vec::new(), 0);
    // How many braces deep in inline assembly, from its keyword on.
    let mut assembly = None::<usize>;
    while let Some(first) = text[at..].chars().next() {
        let (before, rest) = text.split_at(at);
        let word = &rest[..rest.find(|c| !is_word(c)).unwrap_or(rest.len())];
        let starts_line = !first.is_whitespace()
            && before.trim_end_matches([' ', '\t']).chars().next_back().is_none_or(|c| c == '\n');
        let mut swap = |old: &str, new: &'static str, names: [&str; 2]| {
            let label =
                if new.is_empty() { format!("{}_dropped", names[0]) } else { names.join("_to_") };
            swaps.push(Swap { span: at..at + old.len(), new, label });
        };
        at += if let Some(length) = language.skipped(rest, word, starts_line) {
            length
        } else if !word.is_empty() {
            let words = match language {
                Language::Solidity
                    if assembly.is_some() && rest[word.len()..].trim_start().starts_with('(') =>
                {
                    ASSEMBLY
                }
                Language::Vyper => VYPER,
                _ => &[],
            };
            words
                .iter()
                .filter(|(old, _)| *old == word)
                .for_each(|(old, new)| swap(old, new, [old, new]));
            assembly =
                assembly.or((language == Language::Solidity && word == "assembly").then_some(0));
            word.len()
        } else if let Some((old, name, others)) =
            SYMBOLS.iter().find(|(symbol, ..)| rest.starts_with(symbol))
        {
            // Fe's generics and macros are written without spaces, and its operators with them.
            let spaced = before.ends_with(char::is_whitespace)
                && (rest[old.len()..].starts_with(char::is_whitespace) || *old == "!");
            let exponent = before
                .strip_suffix(['e', 'E'])
                .is_some_and(|digits| digits.ends_with(|c: char| c.is_ascii_digit()))
                && *old == "-";
            for new in others.iter().filter(|_| (language != Language::Fe || spaced) && !exponent) {
                swap(
                    old,
                    new,
                    [
                        name,
                        SYMBOLS
                            .iter()
                            .find(|(symbol, ..)| symbol == new)
                            .map_or("", |(_, name, _)| name),
                    ],
                );
            }
            old.len()
        } else {
            assembly = match (first, assembly) {
                ('{', Some(depth)) => Some(depth + 1),
                ('}', Some(depth)) => depth.checked_sub(1).filter(|depth| *depth > 0),
                _ => assembly,
            };
            first.len_utf8()
        };
    }
    swaps
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::{Language, swaps};

    fn labels(text: &str, language: Language) -> String {
        swaps(text, language).iter().map(|swap| swap.label.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn solidity_is_changed_only_in_code() {
        let text = r#"pragma solidity >=0.8.0 <0.9.0; import * as a from "a-b"; using {add as +} for T;
            /// a + b
            mapping(uint => uint) m; /* c * d */ string s = "e - \" + f"; bytes t = 'g / h';
            function add(uint x) { x+=1e-0; assembly ("memory-safe") { function f() -> r { r := add(1, 2) } let sub := 1 } add(!x); }"#;
        assert_eq!(
            labels(text, Language::Solidity),
            "add_assign_to_sub_assign add_to_sub not_dropped"
        );
    }

    #[test]
    fn vyper_is_changed_only_in_code() {
        let text = "# pragma version ^0.4\n\"\"\"a + 'b'\n\"\"\"\nfrom a import *\n@deploy\ndef f() -> bool:\n    return not 7 // 2 == 3 or 'x or y'  # 1 + 1";
        assert_eq!(labels(text, Language::Vyper), "not_dropped div_to_mul eq_to_ne or_to_and");
    }

    #[test]
    fn fe_is_changed_only_in_code() {
        let text = "use std::*\n#[selector = 1 + 1]\nfn f(m: Map<u8, Vec<u8>>) -> bool { assert!(\"a + b\") // c - d\n 1 < 2 }";
        assert_eq!(labels(text, Language::Fe), "lt_to_le lt_to_ge");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_gives_swaps_that_can_be_made(text in "(assembly|add|use|[-+*/<>=!{}('\"#@\\\\\\n é1e\\[\\]]){0,60}") {
            for language in [Language::Solidity, Language::Vyper, Language::Fe] {
                for swap in swaps(&text, language) {
                    prop_assert!(text.get(swap.span).is_some_and(|old| old != swap.new));
                }
            }
        }
    }
}
