//! One JSON value that is skipped over until someone asks what it holds.
//!
//! Every way of asking gives nothing if the value is of another type, and none of them fails.

use std::borrow::Cow;

use super::cursor::{Cursor, Malformed, unquoted};
use crate::provider::usage::MAX_COUNT;

/// The most bytes that are kept of a name from outside. A host's name has at most 253, and the
/// names of models are shorter.
const MAX_NAME_LEN: usize = 256;

/// A field that is skipped over until someone asks what it holds. `null` is absent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Field<'a>(&'a str);

impl<'a> Field<'a> {
    /// Steps over the next value of `cursor`.
    #[inline]
    pub(crate) fn next_of(cursor: &mut Cursor<'a>) -> Result<Self, Malformed> {
        cursor.value().map(Self::of)
    }

    /// A value that a cursor has stepped over.
    #[inline]
    pub(crate) fn of(json: &'a str) -> Self {
        Self(if json == "null" { "" } else { json })
    }

    /// The value that follows `"key":` at `rest`, which starts just after the key.
    pub(crate) fn after_key(rest: &'a [u8]) -> Self {
        Self::at_start_of(rest.trim_ascii_start().strip_prefix(b":").unwrap_or_default())
    }

    /// The value that `json` starts with, whatever follows it.
    pub(crate) fn at_start_of(json: &'a [u8]) -> Self {
        Self::next_of(&mut Cursor::at_start_of(json)).unwrap_or_default()
    }

    pub(crate) fn is_set(self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn is_object(self) -> bool {
        self.raw().starts_with('{')
    }

    /// This value, or `other` if this is absent.
    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }

    /// The JSON text of the value.
    pub(crate) fn raw(self) -> &'a str {
        self.0
    }

    /// The items of an array, one at a time, so that a long one takes no memory.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = Cursor::of_text(self.0.strip_prefix('[').unwrap_or_default());
        std::iter::from_fn(move || {
            let item = (rest.peek().ok()? != b']').then(|| Self::next_of(&mut rest).ok())??;
            rest.take(b',');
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
        unquoted(self.0)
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
        self.0.trim_matches('"').parse().ok()
    }

    /// A number that makes sense as a count of tokens.
    #[inline]
    pub(crate) fn count(self) -> Option<u64> {
        if self.is_set() { self.parse_count() } else { None }
    }

    fn parse_count(self) -> Option<u64> {
        let unusual = || Some(self.number().filter(|&count| count >= 0.0)?.ceil() as u64);
        self.raw().parse().ok().or_else(unusual).filter(|&count| count <= MAX_COUNT)
    }
}

/// `bytes` without the byte order mark that some programs put before UTF-8.
pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// A name from outside, cut to a length that is safe to keep.
pub(crate) fn bounded(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_LEN)]
}
