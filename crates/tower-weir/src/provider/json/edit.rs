//! Finding where the fields of a JSON object stand, so that one can be replaced.
//!
//! Each value is given as a slice of the original text. All that stands around it can then be
//! copied byte for byte, which parsing and writing the JSON again would not do.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::field::{Field, without_bom};
use super::repair::repaired;

/// Shows `visit` each field's name and JSON text. `None` if `json` is no object, or if `visit`
/// says so.
///
/// An object that only a [repair](super::repair) makes readable is shown as it was written.
pub(crate) fn each_field<'a>(
    json: &'a [u8],
    mut visit: impl FnMut(&str, &'a str) -> Option<()>,
) -> Option<()> {
    let mut shown = 0;
    let strict = each_field_strictly(json, |name, value| {
        shown += 1;
        visit(name, value)
    });
    strict.unwrap_or_else(|_| {
        // Only an object is worth a copy.
        without_bom(json).trim_ascii_start().starts_with(b"{").then_some(())?;
        let copy = repaired(json)?;
        let mut seen = 0;
        let lenient = each_field_strictly(&copy, |name, value| {
            seen += 1;
            let start = around(&copy, value).before.len();
            let written = &json[start..start + value.len()];
            if seen <= shown { Some(()) } else { visit(name, str::from_utf8(written).ok()?) }
        });
        lenient.ok()?
    })
}

fn each_field_strictly<'a>(
    json: &'a [u8],
    visit: impl FnMut(&str, &'a str) -> Option<()>,
) -> serde_json::Result<Option<()>> {
    let mut json = serde_json::Deserializer::from_slice(without_bom(json));
    let mut is_stopped = false;
    let result = json.deserialize_map(Each { visit, is_stopped: &mut is_stopped });
    if is_stopped { Ok(None) } else { result.and_then(|()| json.end()).map(Some) }
}

/// The JSON text of each item in a list.
pub(crate) fn items(list: &str) -> Option<impl Iterator<Item = &str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(list).ok()?.into_iter().map(RawValue::get))
}

/// What stands on each side of a value.
pub(crate) struct Sides<'a> {
    pub(crate) before: &'a [u8],
    pub(crate) after: &'a [u8],
}

/// What stands before and after `part`, which is a slice of `whole`.
pub(crate) fn around<'a>(whole: &'a [u8], part: &str) -> Sides<'a> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    Sides { before: &whole[..start], after: &whole[start + part.len()..] }
}

/// Writes a list, and has `put` write each of its items.
pub(crate) fn put_list<T>(
    to: &mut Vec<u8>,
    items: impl Iterator<Item = T>,
    put: impl Fn(&mut Vec<u8>, T),
) {
    to.push(b'[');
    for (position, item) in items.enumerate() {
        to.extend((position > 0).then_some(b','));
        put(to, item);
    }
    to.push(b']');
}

/// `text` as a JSON string.
pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

struct Each<'s, F> {
    visit: F,
    /// `visit` has said to stop, so the error about the unread rest means nothing.
    is_stopped: &'s mut bool,
}

impl<'a, F: FnMut(&str, &'a str) -> Option<()>> Visitor<'a> for Each<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((name, value)) = map.next_entry::<Field<'_>, &RawValue>()? {
            if name.text().and_then(|name| (self.visit)(&name, value.get())).is_none() {
                *self.is_stopped = true;
                break;
            }
        }
        Ok(())
    }
}
