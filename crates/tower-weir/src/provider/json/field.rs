//! One JSON value that is skipped over until someone asks what it holds.
//!
//! Every way of asking gives nothing if the value is of another type, and none of them fails.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::provider::usage::MAX_COUNT;

/// The most bytes that are kept of a name from outside. A host's name has at most 253, and the
/// names of models are shorter.
const MAX_NAME_LEN: usize = 256;

/// The key of a field, which is borrowed unless it has escapes.
#[derive(Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

/// A field that is skipped over until someone asks what it holds. `null` is absent.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Field<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Field<'a> {
    /// The value that follows `"key":` at `rest`, which starts just after the key.
    pub(crate) fn after_key(rest: &'a [u8]) -> Self {
        Self::at_start_of(rest.trim_ascii_start().strip_prefix(b":").unwrap_or_default())
    }

    /// The value that `json` starts with, whatever follows it.
    pub(crate) fn at_start_of(json: &'a [u8]) -> Self {
        Self::deserialize(&mut serde_json::Deserializer::from_slice(json)).unwrap_or_default()
    }

    pub(crate) fn is_set(self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn is_object(self) -> bool {
        self.raw().starts_with('{')
    }

    /// This value, or `other` if this is absent.
    pub(crate) fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    /// The JSON text of the value.
    pub(crate) fn raw(self) -> &'a str {
        self.0.map_or("", RawValue::get)
    }

    /// The items of an array, one at a time, so that a long one takes no memory.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = self.raw().strip_prefix('[').unwrap_or_default();
        std::iter::from_fn(move || {
            let mut values = serde_json::Deserializer::from_str(rest).into_iter();
            let item = values.next()?.ok()?;
            rest = rest[values.byte_offset()..].trim_start().strip_prefix(',').unwrap_or_default();
            Some(item)
        })
    }

    /// False for the empty values that some programs send in place of `null`.
    pub(crate) fn has_substance(self) -> bool {
        !matches!(self.raw(), "" | "false" | "0" | "\"\"" | "[]" | "{}")
    }

    pub(crate) fn is_true(self) -> bool {
        self.raw() == "true"
    }

    /// The text of a string. It is copied only if it has escapes.
    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        match self.unescaped_text() {
            Some(text) => Some(Cow::Borrowed(text)),
            None if self.raw().starts_with('"') => serde_json::from_str(self.raw()).ok(),
            None => None,
        }
    }

    /// The text of a string that has no escapes, as the names and words of an API have none.
    pub(crate) fn unescaped_text(self) -> Option<&'a str> {
        let text = self.raw().strip_prefix('"')?.strip_suffix('"')?;
        (!text.contains('\\')).then_some(text)
    }

    /// True for a string that begins with one of `starts`.
    pub(crate) fn starts_with_any(self, starts: &[&str]) -> bool {
        self.text().is_some_and(|text| starts.iter().any(|start| text.starts_with(start)))
    }

    /// A number, written bare or as a string.
    pub(crate) fn number(self) -> Option<f64> {
        self.0?.get().trim_matches('"').parse().ok()
    }

    /// A number that makes sense as a count of tokens.
    #[inline]
    pub(crate) fn count(self) -> Option<u64> {
        self.0.and_then(|_| self.parse_count())
    }

    fn parse_count(self) -> Option<u64> {
        let unusual = || Some(self.number().filter(|&count| count >= 0.0)?.ceil() as u64);
        self.raw().parse().ok().or_else(unusual).filter(|&count| count <= MAX_COUNT)
    }
}

/// What follows `key` and its closing quote in `json`, if `key` is borrowed from there.
fn after_borrowed_key<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    let end = key.as_bytes().as_ptr_range().end.addr().checked_sub(json.as_ptr().addr())?;
    json.get(end..)?.strip_prefix('"')
}

/// True if `key` is borrowed from `json`, and a string follows it there. Serde cannot look ahead.
pub(crate) fn is_key_of_string(json: &str, key: &str) -> bool {
    let rest = after_borrowed_key(json, key);
    let value = rest.and_then(|rest| rest.trim_ascii_start().strip_prefix(':'));
    value.is_some_and(|value| value.trim_ascii_start().starts_with('"'))
}

/// `bytes` without the byte order mark that some programs put before UTF-8.
pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// A name from outside, cut to a length that is safe to keep.
pub(crate) fn bounded(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_LEN)]
}
