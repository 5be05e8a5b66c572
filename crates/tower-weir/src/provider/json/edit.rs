//! Finding where the fields of a JSON object stand, so that one can be replaced.
//!
//! Each value is given as a slice of the original text. All that stands around it can then be
//! copied byte for byte, which parsing and writing the JSON again would not do.

use super::cursor::{Cursor, Malformed};
use super::field::without_bom;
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
    mut visit: impl FnMut(&str, &'a str) -> Option<()>,
) -> Result<Option<()>, Malformed> {
    let mut cursor = Cursor::new(without_bom(json));
    let mut is_stopped = false;
    let result = cursor.fields(|cursor, name| {
        is_stopped = visit(&name, cursor.value()?).is_none();
        // Only an error ends the walk.
        if is_stopped { Err(Malformed::Cut) } else { Ok(()) }
    });
    if is_stopped { Ok(None) } else { result.and_then(|()| cursor.end()).map(Some) }
}

/// The JSON text of each item in a list.
pub(crate) fn items(list: &str) -> Option<impl Iterator<Item = &str>> {
    let (mut cursor, mut items) = (Cursor::of_text(list), Vec::new());
    cursor.items(|cursor| cursor.value().map(|item| items.push(item))).ok()?;
    cursor.end().ok().map(|()| items.into_iter())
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
