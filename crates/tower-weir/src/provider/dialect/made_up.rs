//! A made-up API, which shows that one file and one row of the table are enough to add one.
//!
//! It is compiled only for tests, and differs from the real APIs wherever it can:
//!
//! - A call is `POST /bards/MODEL/recite` or `/bards/MODEL/recite-stream`, with its key in
//!   `x-bard-key`. The prompt is under `verses`, and the cap under `style.longest`.
//! - A plain answer has its usage in the headers `x-bard-heard` and `x-bard-sung`.
//! - A stream has JSON on each line. Its text is under `line`, `ending` says why it stopped, and
//!   after that comes a last event with the usage under `tally`.
//! - An error is `{"complaint": {"why": CODE}}`, or has its code in the header `x-bard-complaint`.

use std::ops::Range;

use http::HeaderMap;

use crate::provider::advice;
use crate::provider::framing::Framing;
use crate::provider::interface::{
    Counts, Dialect, ErrorCode, Event, EventKey, Findings, Operation, PartKey, Relocation,
    RequestFields, RequestKey, StopReason, Vocabulary,
};
use crate::provider::json::{Field, Object, SearchKey};

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] =
    &[&Recite { is_stream: false }, &Recite { is_stream: true }];

/// What stands before the model in a path.
const BARDS: &str = "/bards/";

/// The key of generated text.
static TEXT_KEYS: [SearchKey; 1] = [SearchKey::new(r#""line""#)];
/// The key of the reason to stop.
static STOP_REASON_KEYS: [SearchKey; 1] = [SearchKey::new(r#""ending""#)];

#[derive(Debug)]
struct Recite {
    is_stream: bool,
}

impl Dialect for Recite {
    fn path_endings(&self) -> &'static [&'static str] {
        if self.is_stream { &["/recite-stream"] } else { &["/recite"] }
    }

    fn operation(&self) -> Operation {
        Operation::Chat
    }

    fn own_vocabulary(&self) -> Option<&'static Vocabulary> {
        Some(&VOCABULARY)
    }

    fn note_prompt_key(&self, key: &str, fields: &mut RequestFields<'_>) {
        fields.has_own_prompt |= key == "verses";
    }

    fn model_in_path(&self, path: &str) -> Option<Range<usize>> {
        let start = path.rfind(BARDS)? + BARDS.len();
        Some(start..start + path[start..].find('/')?)
    }

    fn is_stream(&self, _fields: &RequestFields<'_>) -> bool {
        self.is_stream
    }

    fn error_code_in_headers<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        advice::header(headers, "x-bard-complaint")
    }

    fn usage_in_headers(&self, headers: &HeaderMap) -> Counts {
        let count = |name| Field::at_start_of(headers.get(name)?.as_bytes()).count();
        Counts { input: count("x-bard-heard"), output: count("x-bard-sung"), ..Counts::default() }
    }

    fn framing(&self, is_stream: bool, _is_json: bool) -> Framing {
        if is_stream { Framing::JsonLines } else { Framing::Document }
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        &TEXT_KEYS
    }

    fn stop_reason_keys(&self) -> &'static [SearchKey] {
        &STOP_REASON_KEYS
    }

    fn path_under(&self, to: &Relocation<'_>) -> Option<String> {
        let ending = self.ending_of(to.old_path)?;
        Some(self.path_with_model(&format!("{}{BARDS}_{ending}", to.base), to.model))
    }

    fn own_key_header(&self) -> Option<&'static str> {
        Some("x-bard-key")
    }

    fn impersonal_headers(&self) -> &'static [&'static str] {
        &["x-bard-metre"]
    }
}

/// The names of this API, which no other call is read with.
static VOCABULARY: Vocabulary = Vocabulary {
    request_key,
    part_key: |key| (key == "picture").then_some(PartKey::Media),
    read_options: |style, fields| fields.note_cap(style.get("longest")),
    event_keys: &[LINE, ENDING, TALLY, COMPLAINT],
    read_fields,
    read_kind,
    stop_reason: |reason| (reason == b"envoi").then_some(StopReason::Finished),
    read_usage,
    error_codes: &[ErrorCode::throttled("hoarse"), ErrorCode::exhausted("unpaid")],
    read_error: |complaint, _, findings| findings.note_code(complaint.get("why")),
    ..Vocabulary::EMPTY
};

fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        "verses" => RequestKey::Prompt,
        "style" => RequestKey::Options,
        "songbook" => RequestKey::State,
        _ => return None,
    })
}

/// The text is the content, which is what a clipped event lacks.
const LINE: EventKey = EventKey::if_whole("line");
/// The reason to stop follows the text.
const ENDING: EventKey = EventKey::near_end("ending");
/// The usage comes last.
const TALLY: EventKey = EventKey::near_end("tally");
/// An error takes the place of the text.
const COMPLAINT: EventKey = EventKey::near_start("complaint");

fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    findings.usage = event.get(TALLY);
    if event.get(COMPLAINT).is_set() {
        findings.fail(event.get(COMPLAINT));
    }
}

fn read_kind<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    findings.is_known |= [LINE, ENDING, TALLY].into_iter().any(|key| event.get(key).is_set());
    findings.is_terminal |= event.get(TALLY).is_set();
}

fn read_usage(tally: &Object<'_>) -> Counts {
    Counts {
        input: tally.get("heard").count(),
        output: tally.get("sung").count(),
        cached_beside_input: tally.get("by_heart").count(),
        ..Counts::default()
    }
}
