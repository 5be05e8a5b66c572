//! Finding where the fields of a JSON object stand, so that one can be replaced.
//!
//! Each value is given as a slice of the original text. All that stands around it can then be
//! copied byte for byte, which parsing and writing the JSON again would not do.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::field::{Field, without_bom};

/// Shows `visit` each field's name and JSON text. `None` if `json` is no object, or if `visit`
/// says so.
pub(crate) fn each_field<'a>(
    json: &'a [u8],
    visit: impl FnMut(&str, &'a str) -> Option<()>,
) -> Option<()> {
    let mut json = serde_json::Deserializer::from_slice(without_bom(json));
    json.deserialize_map(Each(visit)).ok()??;
    json.end().ok()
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

struct Each<F>(F);

impl<'a, F: FnMut(&str, &'a str) -> Option<()>> Visitor<'a> for Each<F> {
    type Value = Option<()>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Option<()>, A::Error> {
        while let Some((name, value)) = map.next_entry::<Field<'_>, &RawValue>()? {
            if name.text().and_then(|name| self.0(&name, value.get())).is_none() {
                return Ok(None);
            }
        }
        Ok(Some(()))
    }
}
