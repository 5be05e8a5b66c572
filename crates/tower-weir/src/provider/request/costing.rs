//! What a request tells of its cost, beyond its size.
//!
//! For a request that the scan has read, this comes from the scan. Any other may cost money too, so
//! it is sorted here by its head and by what little its body shows.

use http::Method;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, UPGRADE};
use http::request::Parts;
use memchr::memmem;

use crate::provider::azure;
use crate::provider::interface::{CacheLifetime, RequestFields};
use crate::provider::json::edit::each_field;
use crate::provider::json::{Field, bounded, without_bom};

/// How the paths end of the calls that upload a file to a model, and name the model in a form.
const FORM_PATHS: &[&str] =
    &["/audio/transcriptions", "/audio/translations", "/images/edits", "/images/variations"];

/// How the paths end that stop work which is under way. The last is Bedrock's word for that.
const CANCEL_PATHS: &[&str] = &["/cancel", ":cancel", "/stop"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Costing {
    pub(crate) metering: Metering,
    /// The model of a call to an API that we do not know. It sets the price, and no lane or route.
    pub(super) model: Option<Box<str>>,
    /// The provider runs tools for it, whose results are input too.
    pub(crate) has_provider_tools: bool,
    /// The model will read input that the provider keeps, such as a file or an earlier response.
    pub(crate) has_stored_input: bool,
    /// It asks for its prompt to be written to the provider's cache.
    pub(crate) cache_write: Option<CacheLifetime>,
    /// The service tier that it asks for.
    pub(crate) tier: Option<Box<str>>,
    /// It is for a stream that reports no usage unless it is asked to, and it does not ask.
    pub(crate) lacks_usage: bool,
}

/// How the cost of a call can be known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Metering {
    /// We have read the request, and will read the response.
    Full,
    /// It is for an API that we know, but its body cannot be read. The response can.
    UnreadableRequest,
    /// It is for another API, and looks like a call to a model. The response may report a usage.
    UsageOnly,
    /// It may cost money, and nothing will say how much.
    #[default]
    Uncounted,
    /// It costs nothing, as reading, deleting, cancelling and counting tokens do.
    Free,
}

impl Metering {
    /// True if only the response can tell what the call used.
    pub(crate) fn is_by_response(self) -> bool {
        matches!(self, Self::UnreadableRequest | Self::UsageOnly)
    }
}

impl Costing {
    /// The costing of a request that the scan has read.
    pub(super) fn of_fields(fields: &RequestFields<'_>, lacks_usage: bool) -> Self {
        Self {
            metering: Metering::Full,
            model: None,
            has_provider_tools: fields.has_provider_tools,
            has_stored_input: fields.has_input_elsewhere || fields.prompt.has_reference,
            cache_write: fields.prompt.cache_write,
            tier: fields.tier.unescaped_text().map(|tier| bounded(tier).into()),
            lacks_usage,
        }
    }

    /// The costing of a call to an API that we do not know. `is_like_known` says that it is JSON for
    /// a path of one which we do.
    pub(super) fn of_other_api(head: &Parts, body: Option<&[u8]>, is_like_known: bool) -> Self {
        let path = head.uri.path().trim_end_matches('/');
        let is_free = matches!(head.method, Method::GET | Method::HEAD | Method::OPTIONS)
            || head.method == Method::DELETE
            || CANCEL_PATHS.iter().any(|ending| path.ends_with(ending));
        // A `GET` may open a WebSocket, over which a model is then paid for by the token.
        if is_free && !head.headers.contains_key(UPGRADE) {
            return Self::of(Metering::Free);
        }
        let in_path = azure::deployment_in(path, |_| true).map(|range| path[range].to_owned());
        let model = in_path.or_else(|| match is_form(head) {
            true => model_in_form(body?),
            false => model_in_json(body?),
        });
        let is_for_a_model = model.is_some() || is_like_known || has_model_in_form(head);
        Self {
            model: model.map(|model| bounded(&model).into()),
            ..Self::of(if is_for_a_model { Metering::UsageOnly } else { Metering::Uncounted })
        }
    }

    pub(super) fn of(metering: Metering) -> Self {
        Self { metering, ..Self::default() }
    }
}

/// True for a body that a provider may well accept as JSON, although the scan could not read it.
/// `body` is absent if it is not in memory. Forms and plain texts are for other APIs.
pub(super) fn may_be_json(head: &Parts, body: Option<&[u8]>) -> bool {
    let is_encoded = head.headers.get(CONTENT_ENCODING).is_some_and(|it| it != "identity");
    // In UTF-16, a zero or a byte order mark may come first.
    let is_like_an_object = |body| {
        matches!(without_bom(body).trim_ascii_start(), [b'{' | 0 | 0xFE | 0xFF, ..])
            && memchr::memrchr(b'}', body).is_some()
    };
    !is_form(head) && (is_encoded || body.is_none_or(is_like_an_object))
}

/// True for an upload that has to be in memory for its model to be known.
pub(crate) fn has_model_in_form(head: &Parts) -> bool {
    let path = head.uri.path().trim_end_matches('/');
    is_form(head) && FORM_PATHS.iter().any(|ending| path.ends_with(ending))
}

fn is_form(head: &Parts) -> bool {
    const FORM: &[u8] = b"multipart/";
    let start = head.headers.get(CONTENT_TYPE).and_then(|it| it.as_bytes().get(..FORM.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(FORM))
}

/// The value of the form's field `model`, which follows the blank line after that field's headers.
fn model_in_form(body: &[u8]) -> Option<String> {
    let after = |bytes: &[u8], mark: &[u8]| Some(memmem::find(bytes, mark)? + mark.len());
    let field =
        &body[after(body, b"; name=\"model\"").or_else(|| after(body, b"; name=model"))?..];
    let value = &field[after(field, b"\r\n\r\n")?..];
    let value = str::from_utf8(&value[..memmem::find(value, b"\r\n")?]).ok()?;
    Some(bounded(value).to_owned())
}

pub(super) fn model_in_json(body: &[u8]) -> Option<String> {
    // Most calls to other APIs name no model, and a search shows that far sooner than a parse.
    memmem::find(body, b"\"model\"")?;
    let mut model = None;
    each_field(body, |name, value| {
        if name == "model" {
            model = Field::at_start_of(value.as_bytes()).text();
        }
        Some(())
    })?;
    Some(bounded(&model?).to_owned())
}
