//! What a dialect needs in order to address a request to another model, host or account.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::provider::host::Host;
use crate::provider::json::edit::{around, each_field, items, quoted};

/// The bytes of a model's name that are escaped in a path. Those that real names have, and that
/// mean nothing in a URL, stay as they are.
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');

/// `model` as one segment of a path.
pub(super) fn encode_segment(model: &str) -> String {
    utf8_percent_encode(model, IN_SEGMENT).to_string()
}

/// How a provider takes a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyHeader {
    /// As `authorization: Bearer KEY`.
    Bearer,
    /// As the whole value of the header with this lower-case name.
    Bare(&'static str),
}

/// A request's move to another base URL.
pub(crate) struct Relocation<'a> {
    /// The path that the caller gave.
    pub(crate) old_path: &'a str,
    /// The host of the base URL.
    pub(crate) host: &'static Host,
    /// The path of the base URL, with no slash at its end.
    pub(crate) base: &'a str,
    /// The model to ask there.
    pub(crate) model: &'a str,
}

impl Relocation<'_> {
    /// The last segment of the old path that is a version, such as `v1` or `v1beta`.
    pub(crate) fn old_version(&self) -> Option<&str> {
        self.old_path.split('/').rfind(|segment| is_version(segment))
    }

    /// The base with `version` after it, unless it ends with a version of its own.
    ///
    /// Some SDKs take the version as part of the base and others add it, so users write both.
    pub(crate) fn base_with_version(&self, version: &str) -> String {
        if self.base.rsplit('/').next().is_some_and(is_version) {
            self.base.to_owned()
        } else {
            format!("{}/{version}", self.base)
        }
    }
}

/// A segment with a colon is a model and its method, even if the model is named like a version.
fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..]) && !segment.contains(':')
}

/// How a body names its model, in a field `model` at its top level.
pub(crate) struct ModelInBody {
    /// What stands before the model's name.
    pub(crate) prefix: &'static str,
    /// The key of a list of requests, each of which names the model again.
    pub(crate) list_key: Option<&'static str>,
    /// Whether the field may be added to a request that names no model anywhere.
    pub(crate) may_add: bool,
}

impl ModelInBody {
    /// The way of most APIs.
    pub(crate) const PLAIN: Self = Self { prefix: "", list_key: None, may_add: true };

    /// `body` with `model` wherever it names one. All else is copied byte for byte.
    pub(crate) fn rewrite(&self, body: &[u8], model: &str, is_in_path: bool) -> Option<Vec<u8>> {
        let mut old_names = Vec::new();
        find_models(body, self.list_key, &mut old_names)?;
        let model = quoted(&format!("{}{model}", self.prefix));
        let mut changed = Vec::with_capacity(body.len() + model.len());
        let mut rest = body;
        if old_names.is_empty() && !is_in_path {
            if !self.may_add {
                return None;
            }
            let opening = rest.split_off(..=memchr::memchr(b'{', body)?)?;
            changed.extend([opening, b"\"model\":", model.as_bytes(), b","].concat());
        }
        for old_name in old_names {
            let sides = around(rest, old_name);
            changed.extend_from_slice(sides.before);
            changed.extend_from_slice(model.as_bytes());
            rest = sides.after;
        }
        changed.extend_from_slice(rest);
        Some(changed)
    }
}

/// Adds the JSON of each model's name in `object` to `found`, in the order in which they stand.
///
/// It gives up on an object that names two models, since providers differ on which of them counts.
fn find_models<'a>(
    object: &'a [u8],
    list_key: Option<&str>,
    found: &mut Vec<&'a str>,
) -> Option<()> {
    let mut own = None;
    each_field(object, |name, value| match name {
        "model" => own.replace(value).is_none().then(|| found.push(value)),
        _ if Some(name) == list_key => {
            items(value)?.try_for_each(|request| find_models(request.as_bytes(), None, found))
        }
        _ => Some(()),
    })
}
