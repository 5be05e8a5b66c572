//! Changing the model that a request names.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::object::{around, each_field, items, quoted};
use crate::provider::Format;
use crate::provider::format::model_in_path;

const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');

/// `path` with `model` in place of the one that it names, if it names one.
pub(super) fn in_path(path: &str, model: &str) -> String {
    let mut path = path.to_owned();
    if let Some(range) = model_in_path(&path) {
        path.replace_range(range, &utf8_percent_encode(model, IN_SEGMENT).to_string());
    }
    path
}

/// `body` with `model` wherever it names one. If it names none, and nor does the path, one is added.
pub(super) fn in_body(
    body: &[u8],
    format: &Format,
    model: &str,
    is_in_path: bool,
) -> Option<Vec<u8>> {
    let mut named = Vec::new();
    find(body, matches!(format, Format::GeminiEmbeddings), &mut named)?;
    let model = quoted(&if format.is_gemini() { format!("models/{model}") } else { model.into() });
    let mut changed = Vec::with_capacity(body.len() + model.len());
    let mut rest = body;
    if named.is_empty() && !is_in_path {
        if matches!(format, Format::Described(_)) {
            return None;
        }
        let opening;
        (opening, rest) = body.split_at(memchr::memchr(b'{', body)? + 1);
        changed.extend([opening, b"\"model\":", model.as_bytes(), b","].concat());
    }
    for old in named {
        let before;
        (before, rest) = around(rest, old);
        changed.extend_from_slice(before);
        changed.extend_from_slice(model.as_bytes());
    }
    changed.extend_from_slice(rest);
    Some(changed)
}

/// Gives up on an object that names two models, since providers differ on which of them counts.
fn find<'a>(object: &'a [u8], has_requests: bool, named: &mut Vec<&'a str>) -> Option<()> {
    let mut own = None;
    each_field(object, |name, value| match name {
        "model" => own.replace(value).is_none().then(|| named.push(value)),
        "requests" if has_requests => {
            items(value)?.try_for_each(|request| find(request.as_bytes(), false, named))
        }
        _ => Some(()),
    })
}
