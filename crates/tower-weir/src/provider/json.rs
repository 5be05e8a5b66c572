//! Lenient reading of JSON: a field of an unexpected type is absent, and spoils nothing else.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::usage::MAX_COUNT;

/// A field that is skipped over until someone asks what it holds. `null` is absent.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Field<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Field<'a> {
    /// The value that follows `"key":` at `rest`, which starts just after the key.
    pub(super) fn after_key(rest: &'a [u8]) -> Self {
        let value = rest.trim_ascii_start().strip_prefix(b":").unwrap_or_default();
        Self::deserialize(&mut serde_json::Deserializer::from_slice(value)).unwrap_or_default()
    }

    pub(super) fn is_set(self) -> bool {
        self.0.is_some()
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self(self.0.or(other.0))
    }

    /// The JSON text of the value.
    pub(super) fn raw(self) -> &'a str {
        self.0.map_or("", RawValue::get)
    }

    pub(super) fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }

    /// The items of an array, one at a time, so that a long one takes no memory.
    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = self.raw().strip_prefix('[').unwrap_or_default();
        std::iter::from_fn(move || {
            let mut values = serde_json::Deserializer::from_str(rest).into_iter();
            let item = values.next()?.ok()?;
            rest = rest[values.byte_offset()..].trim_start().strip_prefix(',').unwrap_or_default();
            Some(item)
        })
    }

    /// False for the empty values that some programs send in place of `null`.
    pub(super) fn has_substance(self) -> bool {
        !matches!(self.raw(), "" | "false" | "0" | "\"\"" | "[]" | "{}")
    }

    pub(super) fn is_true(self) -> bool {
        self.raw() == "true"
    }

    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        let text = self.raw().strip_prefix('"')?.strip_suffix('"')?;
        if text.contains('\\') { self.parse().map(Cow::Owned) } else { Some(text.into()) }
    }

    /// A number, written bare or as a string.
    pub(super) fn number(self) -> Option<f64> {
        self.raw().trim_matches('"').parse().ok()
    }

    /// A number that makes sense as a count of tokens.
    pub(super) fn count(self) -> Option<u64> {
        let unusual = || Some(self.number().filter(|&count| count >= 0.0)?.ceil() as u64);
        self.0?.get().parse().ok().or_else(unusual).filter(|&count| count <= MAX_COUNT)
    }
}

/// True if `key` is borrowed from `json`, and a string follows it there. Serde cannot look ahead.
pub(super) fn is_key_of_string(json: &str, key: &str) -> bool {
    let end = key.as_bytes().as_ptr_range().end.addr().checked_sub(json.as_ptr().addr());
    let rest = end.and_then(|end| json.get(end..)?.strip_prefix('"'));
    let value = rest.and_then(|rest| rest.trim_ascii_start().strip_prefix(':'));
    value.is_some_and(|value| value.trim_ascii_start().starts_with('"'))
}

pub(super) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// A name from outside, cut to a length that is safe to keep.
pub(super) fn bounded(name: &str) -> &str {
    &name[..name.floor_char_boundary(256)]
}
