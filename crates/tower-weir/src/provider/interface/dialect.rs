//! The rules that hold for calls to one API.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use http::request::Parts;
use http::{HeaderMap, Uri};

use super::address::{KeyHeader, ModelInBody, NewPath, Relocation, encode_segment};
use super::counts::Counts;
use super::event::{Event, Findings, FreeFormFindings, Replaced};
use super::request::{Overrides, RequestFields};
use super::vocabulary::Vocabulary;
use crate::provider::framing::Framing;
use crate::provider::json::SearchKey;
use crate::provider::judgement::Judgement;
use crate::provider::{azure, vertex};

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Chat,
    TextCompletion,
    GenerateContent,
    Embeddings,
    /// It orders documents by how well they answer a query.
    Rerank,
    /// It counts a prompt's tokens, and uses none.
    CountTokens,
    /// It has no common name, and may generate tokens.
    Other,
    /// We do not read its bodies, and so cannot tell.
    Unread,
}

impl Operation {
    /// True if we can read the bodies of such a call.
    pub(crate) fn is_understood(self) -> bool {
        self != Self::Unread
    }

    /// False if the call's prompt counts toward no quota and no model.
    pub(crate) fn uses_tokens(self) -> bool {
        self != Self::CountTokens
    }

    /// True if the provider generates tokens in answer.
    pub(crate) fn generates(self) -> bool {
        matches!(self, Self::Chat | Self::TextCompletion | Self::GenerateContent | Self::Other)
    }

    /// OpenTelemetry's `gen_ai.operation.name`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::TextCompletion => "text_completion",
            Self::GenerateContent => "generate_content",
            Self::Embeddings => "embeddings",
            Self::Rerank => "rerank",
            Self::CountTokens | Self::Other | Self::Unread => "other",
        }
    }
}

/// The rules for one kind of call to one API.
///
/// Only the first two methods are required. The defaults are what most APIs do, so a dialect
/// states only where its API differs. A dialect keeps no state: what it finds goes into the value
/// that it is given.
pub(crate) trait Dialect: fmt::Debug + Send + Sync {
    // Which calls these are.

    /// How the paths of these calls end. A gateway may put any prefix in front.
    fn path_endings(&self) -> &'static [&'static str];

    /// What these calls do.
    fn operation(&self) -> Operation;

    /// True if `path` is that of such a call. An ending that other services use too is not enough.
    fn has_path(&self, path: &str) -> bool {
        self.ending_of(path).is_some()
    }

    /// Names that only this API uses. They are tried before those of the shared vocabularies.
    fn own_vocabulary(&self) -> Option<&'static Vocabulary> {
        None
    }

    /// True if bodies and events may be anything, JSON or not.
    ///
    /// Then any request with a body is accepted, any event may be content, and every event is
    /// shown to [`Self::read_free_form`].
    fn is_free_form(&self) -> bool {
        false
    }

    // Reading a request.

    /// Notes that the request has `key`, under which some API keeps a prompt.
    fn note_prompt_key(&self, _key: &str, fields: &mut RequestFields<'_>) {
        fields.has_own_prompt = true;
    }

    /// True if a body with these fields is a call to this API.
    ///
    /// Paths such as `/messages` and `/api/chat` are common in APIs that do other things, and a
    /// call to one of those must not be cached or retried.
    fn owns(&self, fields: &RequestFields<'_>) -> bool {
        fields.has_own_prompt
    }

    /// Where the model stands in `path`, if it is there. It then wins over one in the body.
    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        azure::deployment_in(path, |ending| self.path_endings().contains(&ending))
    }

    /// The name of the model that a path spells as `in_path`, for limits, prices and routes.
    fn model_name<'a>(&self, in_path: &'a str) -> Cow<'a, str> {
        in_path.into()
    }

    /// True if the request asks for a stream.
    fn is_stream(&self, fields: &RequestFields<'_>) -> bool {
        fields.stream.is_true()
    }

    /// True if a stream has no usage unless the request has OpenAI's `stream_options` for that.
    fn streams_usage_only_if_asked(&self) -> bool {
        false
    }

    /// What is known of a request by other means than its fields.
    fn overrides(&self, _head: &Parts, _body: &[u8]) -> Overrides {
        Overrides::default()
    }

    // Reading the head of a response, and its trailers.

    /// The result of the call, if it stands in these headers or trailers and not in the status.
    fn judge_headers(&self, _headers: &HeaderMap) -> Option<Judgement> {
        None
    }

    /// True if a response with these headers has failed unless its trailers give a result.
    fn awaits_trailers(&self, _headers: &HeaderMap) -> bool {
        false
    }

    /// False if the body of an error is no JSON, and so can add nothing to its status.
    fn has_json_errors(&self) -> bool {
        true
    }

    /// The code of an error, if that stands in a header. The vocabularies say what it means.
    fn error_code_in_headers<'a>(&self, _headers: &'a HeaderMap) -> Option<&'a str> {
        None
    }

    /// The usage that stands in the headers of an answer. The body's counts replace these.
    fn usage_in_headers(&self, _headers: &HeaderMap) -> Counts {
        Counts::default()
    }

    /// The service tier that answered, if that stands in a header.
    fn tier_in_headers<'a>(&self, _headers: &'a HeaderMap) -> Option<&'a str> {
        None
    }

    /// How an answer is divided into events, where its content type does not settle that.
    ///
    /// `is_stream` is what the request asked for, and `is_json` what the content type says.
    fn framing(&self, is_stream: bool, is_json: bool) -> Framing {
        Framing::usual(is_stream, is_json)
    }

    // Reading the events of an answer.

    /// The keys under which generated text stands, with the likeliest first.
    ///
    /// These are searched for in every event of a stream. Of a run of events that have text, only
    /// the last is parsed.
    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        &[]
    }

    /// The keys, at any depth, of output that is no text, such as media, vectors or a count.
    ///
    /// An answer with nothing under these or under the keys of text is empty, and is not cached.
    fn other_output_keys(&self) -> &'static [SearchKey] {
        &[]
    }

    /// The keys, at any depth, under which the model says why it stopped.
    fn stop_reason_keys(&self) -> &'static [SearchKey] {
        &[]
    }

    /// The keys under which requests and responses name things that only one account knows, such as
    /// a stored response or a file. Those that say most about a request come first.
    fn reference_keys(&self) -> &'static [SearchKey] {
        &[]
    }

    /// Reads what an event means in this API alone, after the vocabularies have read it.
    fn read_event<'a>(&self, _event: &Event<'a>, _findings: &mut Findings<'a>) {}

    /// True if a stream has no terminal event, and is whole if it closes after a stop reason.
    fn ends_by_closing(&self) -> bool {
        false
    }

    /// Reads the bytes of an event of a free-form API.
    fn read_free_form(&self, _event: &[u8]) -> FreeFormFindings {
        FreeFormFindings::default()
    }

    /// The findings that only [`Self::read_free_form`] may make, and the vocabularies may not.
    fn replaced(&self) -> Replaced {
        Replaced::default()
    }

    // Sending a request elsewhere.

    /// The model's name as it stands in a path, given the name that a route was configured with.
    fn bare_model<'a>(&self, model: &'a str) -> &'a str {
        model
    }

    /// The path of a request under another base URL.
    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        let ending = self.ending_of(to.old_path)?;
        Some(match azure::path_prefix(to.host, to.base, to.old_path) {
            Some(prefix) if azure::has_deployment(&prefix) => {
                self.path_with_model(&format!("{prefix}{ending}"), to.model)
            }
            Some(prefix) => format!("{prefix}{ending}"),
            None => format!("{}{ending}", to.base),
        })
    }

    /// False for a query parameter of the caller's that the server at `_path` would reject.
    fn takes_parameter(&self, _name: &str, _path: &str) -> bool {
        true
    }

    /// `body` for another model and path, or `None` if it cannot be changed safely.
    ///
    /// What the new host takes in a header, and not in the body, is moved to `_headers`.
    fn body_for(&self, to: &NewPath<'_>, body: &[u8], _headers: &mut HeaderMap) -> Option<Vec<u8>> {
        ModelInBody::PLAIN.rewrite(body, to)
    }

    /// The header that is this API's own for a key, if it has one besides `authorization`.
    fn own_key_header(&self) -> Option<&'static str> {
        None
    }

    /// How the provider at `uri` takes a key, for a caller that sent `_headers`.
    fn key_header(&self, uri: &Uri, _headers: &HeaderMap) -> KeyHeader {
        match self.own_key_header() {
            Some(name) if vertex::is_vertex(uri) => KeyHeader::BareUnlessToken(name),
            Some(name) => KeyHeader::Bare(name),
            None if azure::is_azure(uri) => KeyHeader::Bare(azure::KEY_HEADER),
            None => KeyHeader::Bearer,
        }
    }

    /// The request headers of this API that say what is asked, and nothing of who asks.
    fn impersonal_headers(&self) -> &'static [&'static str] {
        &[]
    }

    /// The query parameters of this API that say what is asked, and nothing of who asks.
    fn impersonal_parameters(&self) -> &'static [&'static str] {
        &[]
    }

    /// The JSON of the request's inputs, if they may share one call with those of other requests.
    fn batchable_inputs<'a>(&self, _body: &'a [u8]) -> Option<&'a str> {
        None
    }

    // These follow from the rest, and no dialect needs to replace them.

    /// The one of [`Self::path_endings`] that `path` has.
    fn ending_of(&self, path: &str) -> Option<&'static str> {
        let path = path.trim_end_matches('/');
        self.path_endings().iter().copied().find(|ending| path.ends_with(ending))
    }

    /// `path` with `model` in place of the one that it names, if it names one.
    fn path_with_model(&self, path: &str, model: &str) -> String {
        let mut path = path.to_owned();
        if let Some(range) = self.model_in_path(&path) {
            path.replace_range(range, &encode_segment(model));
        }
        path
    }
}
