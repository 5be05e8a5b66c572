//! Finding the strings under a key by searching for the key, with no parsing.
//!
//! Most events of a stream carry a few characters of text in a few hundred bytes of JSON, and a
//! search costs far less than a parse. It is reliable because quotes within strings are escaped:
//! a closing quote with a colon after it can only end a key.

use std::sync::OnceLock;

use memchr::arch::all::packedpair::HeuristicFrequencyRank;
use memchr::memchr2;
use memchr::memmem::{Finder, FinderBuilder};

use super::field::Field;

/// A key to search for. Keep it in a `static`, so that its searcher is built only once.
pub(crate) struct SearchKey {
    needle: &'static str,
    finder: OnceLock<Finder<'static>>,
}

impl SearchKey {
    /// `needle` is the key with its quotes. Without the opening quote, it also finds longer keys
    /// that end in the same way.
    pub(crate) const fn new(needle: &'static str) -> Self {
        Self { needle, finder: OnceLock::new() }
    }

    /// True if the word stands anywhere in `json`, as a key or as a whole string.
    pub(crate) fn occurs_in(&self, json: &[u8]) -> bool {
        self.finder().find(json).is_some()
    }

    /// The strings that stand under this key anywhere in `json` and are not empty. They keep
    /// their escapes.
    pub(crate) fn strings<'a>(&'a self, mut json: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let finder = self.finder();
        std::iter::from_fn(move || {
            loop {
                json = &json[finder.find(json)? + self.needle.len()..];
                let value =
                    json.trim_ascii_start().strip_prefix(b":").map(<[u8]>::trim_ascii_start);
                if let Some(string) = value.and_then(|value| value.strip_prefix(b"\"")) {
                    let len = string_len(string);
                    json = &string[len..];
                    if len > 0 {
                        return Some(&string[..len]);
                    }
                }
            }
        })
    }

    /// True if a number, or a string or a list that is not empty, stands under this key anywhere
    /// in `json`. An object does not count, since that is how a tool's schema describes a key.
    pub(crate) fn has_value_in(&self, json: &[u8]) -> bool {
        self.finder().find_iter(json).any(|at| {
            let after_key = json[at + self.needle.len()..].trim_ascii_start();
            match after_key.strip_prefix(b":").map(<[u8]>::trim_ascii_start) {
                Some([b'"', rest @ ..]) => !rest.starts_with(b"\""),
                Some([b'[', rest @ ..]) => !rest.trim_ascii_start().starts_with(b"]"),
                Some([first, ..]) => first.is_ascii_digit(),
                _ => false,
            }
        })
    }

    /// The values of any type that stand under this key anywhere in `json`.
    pub(crate) fn values<'a>(&'a self, json: &'a [u8]) -> impl Iterator<Item = Field<'a>> {
        let after_key = move |at: usize| Field::after_key(&json[at + self.needle.len()..]);
        self.finder().find_iter(json).map(after_key).filter(|value| value.is_set())
    }

    fn finder(&self) -> &Finder<'static> {
        self.finder
            .get_or_init(|| FinderBuilder::new().build_forward_with_ranker(RankInJson, self.needle))
    }
}

/// A search looks first for a key's rarest bytes, and by default would take quotes for those.
struct RankInJson;

impl HeuristicFrequencyRank for RankInJson {
    fn rank(&self, byte: u8) -> u8 {
        let from_rare_to_common = br#"rslcinote""#;
        from_rare_to_common.iter().position(|&known| known == byte).map_or(0, |at| at as u8 + 1)
    }
}

/// How far it is to the quote that closes the string which `bytes` start within.
fn string_len(bytes: &[u8]) -> usize {
    let mut at = 0;
    while let Some(len) = bytes.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        if bytes[at + len] == b'"' {
            return at + len;
        }
        at += len + 2;
    }
    bytes.len()
}
