//! Finding where the fields of a JSON object stand.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::provider::json::{Field, without_bom};

/// Shows `visit` each field's name and JSON text. `None` if `json` is no object, or if `visit`
/// says so.
pub(super) fn each_field<'a>(
    json: &'a [u8],
    visit: impl FnMut(&str, &'a str) -> Option<()>,
) -> Option<()> {
    let mut json = serde_json::Deserializer::from_slice(without_bom(json));
    json.deserialize_map(Each(visit)).ok()??;
    json.end().ok()
}

/// The JSON text of each item in a list.
pub(super) fn items(list: &str) -> Option<impl Iterator<Item = &str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(list).ok()?.into_iter().map(RawValue::get))
}

/// What stands before and after `part`, which is a slice of `whole`.
pub(super) fn around<'a>(whole: &'a [u8], part: &str) -> (&'a [u8], &'a [u8]) {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    (&whole[..start], &whole[start + part.len()..])
}

pub(super) fn quoted(text: &str) -> String {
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
