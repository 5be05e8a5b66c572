//! What a dialect needs in order to address a request to another model, host or account.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::provider::host::Host;
use crate::provider::json::edit::{around, each_field, items, quoted};
use crate::provider::vertex;

/// The bytes of a model's name that are escaped in a path. Those that real names have, and that
/// mean nothing in a URL, stay as they are.
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');

/// `model` as one segment of a path.
pub(super) fn encode_segment(model: &str) -> String {
    utf8_percent_encode(model, IN_SEGMENT).to_string()
}

/// The text that a segment of a path stands for.
pub(crate) fn decode_segment(segment: &str) -> Cow<'_, str> {
    percent_decode_str(segment).decode_utf8_lossy()
}

/// How a provider takes a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyHeader {
    /// As `authorization: Bearer KEY`.
    Bearer,
    /// As the whole value of the header with this lower-case name.
    Bare(&'static str),
    /// The same, unless the key is an OAuth token, which is taken as a bearer's.
    BareUnlessToken(&'static str),
}

/// A request's move to another base URL.
pub(crate) struct Relocation<'a> {
    /// The path that the caller gave.
    pub(crate) old_path: &'a str,
    /// The host of the base URL.
    pub(crate) host: &'static Host,
    /// That host's name, in lower case.
    pub(crate) host_name: &'a str,
    /// The path of the base URL, with no slash at its end.
    pub(crate) base: &'a str,
    /// The model to ask there.
    pub(crate) model: &'a str,
    /// The request asks for a stream.
    pub(crate) is_stream: bool,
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

    /// The base, less the version that it may end with.
    pub(crate) fn base_without_version(&self) -> &str {
        let last = self.base.rsplit_once('/').filter(|(_, last)| is_version(last));
        last.map_or(self.base, |(before, _)| before)
    }

    /// The base, if it is at Vertex AI or is in its style.
    pub(in crate::provider) fn at_vertex(&self) -> Option<vertex::Base<'_>> {
        let is_vertex = self.host.is_vertex() || vertex::project_in(self.base).is_some();
        is_vertex.then_some(vertex::Base { host: self.host_name, path: self.base })
    }
}

/// The path that a request has been given, to which its body must now be fitted.
pub(crate) struct NewPath<'a> {
    pub(crate) path: &'a str,
    /// The path that the caller gave.
    pub(crate) old_path: &'a str,
    /// The model to ask.
    pub(crate) model: &'a str,
    /// The new path names the model.
    pub(crate) has_model: bool,
}

/// A segment with a colon is a model and its method, even if the model is named like a version.
fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..]) && !segment.contains(':')
}

/// How a body names its model, in a field `model` at its top level.
pub(crate) struct ModelInBody {
    /// What stands before the model's name.
    pub(crate) prefix: &'static str,
    /// The key of an inner request, or of a list of them, that names the model again.
    pub(crate) inner_key: Option<&'static str>,
    /// Whether the field may be added to a request that names no model anywhere.
    pub(crate) may_add: bool,
}

impl ModelInBody {
    /// The way of most APIs.
    pub(crate) const PLAIN: Self = Self { prefix: "", inner_key: None, may_add: true };

    /// `body` with the new model wherever it names one. All else is copied byte for byte.
    pub(crate) fn rewrite(&self, body: &[u8], to: &NewPath<'_>) -> Option<Vec<u8>> {
        let mut old_names = Vec::new();
        find_models(body, self.inner_key, &mut old_names)?;
        let model = quoted(&format!("{}{}", self.prefix, to.model));
        let mut changed = Vec::with_capacity(body.len() + model.len());
        let mut rest = body;
        if old_names.is_empty() && !to.has_model {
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
    inner_key: Option<&str>,
    found: &mut Vec<&'a str>,
) -> Option<()> {
    let mut own = None;
    each_field(object, |name, value| match name {
        "model" => own.replace(value).is_none().then(|| found.push(value)),
        _ if Some(name) == inner_key && value.starts_with('{') => {
            find_models(value.as_bytes(), None, found)
        }
        _ if Some(name) == inner_key => {
            items(value)?.try_for_each(|request| find_models(request.as_bytes(), None, found))
        }
        _ => Some(()),
    })
}
