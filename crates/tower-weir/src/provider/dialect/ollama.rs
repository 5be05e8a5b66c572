//! Ollama's own API: chat, generation and embeddings.
//!
//! It streams unless it is told not to, with one JSON object on each line. The last has
//! `"done": true`, and has the counts at its top level and in no object of their own.

use crate::provider::framing::Framing;
use crate::provider::interface::{
    Dialect, Event, EventKey, Findings, Operation, PartKey, RequestFields, RequestKey, Vocabulary,
};
use crate::provider::json::{Object, SearchKey};

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] = &[&Generate, &Embed];

/// The keys of a chat's text, of a generation's text, of reasoning and of a tool's name.
static TEXT_KEYS: [SearchKey; 4] = [
    SearchKey::new(r#"content""#),
    SearchKey::new(r#""response""#),
    SearchKey::new(r#""thinking""#),
    SearchKey::new(r#""name""#),
];

/// The key of the list of vectors.
static VECTOR_KEYS: [SearchKey; 1] = [SearchKey::new(r#""embeddings""#)];

#[derive(Debug)]
struct Generate;

impl Dialect for Generate {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/api/chat", "/api/generate"]
    }

    fn operation(&self) -> Operation {
        Operation::Chat
    }

    fn owns(&self, fields: &RequestFields<'_>) -> bool {
        has_model_and_prompt(fields)
    }

    fn is_stream(&self, fields: &RequestFields<'_>) -> bool {
        fields.stream.raw() != "false"
    }

    fn framing(&self, is_stream: bool, _is_json: bool) -> Framing {
        if is_stream { Framing::JsonLines } else { Framing::Document }
    }

    fn text_keys(&self, _is_document: bool) -> &'static [SearchKey] {
        &TEXT_KEYS
    }

    /// The key is too common a word to end the streams of other APIs.
    fn read_event<'a>(&self, event: &Event<'a>, findings: &mut Findings<'a>) {
        findings.is_terminal |= event.get(DONE).is_true();
        findings.has_stop_reason |= event.get(DONE).is_true();
    }
}

#[derive(Debug)]
struct Embed;

impl Dialect for Embed {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/api/embed"]
    }

    fn operation(&self) -> Operation {
        Operation::Embeddings
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        &VECTOR_KEYS
    }

    fn owns(&self, fields: &RequestFields<'_>) -> bool {
        has_model_and_prompt(fields)
    }
}

/// Many web applications have paths such as `/api/chat`, but their requests name no model.
fn has_model_and_prompt(fields: &RequestFields<'_>) -> bool {
    fields.has_prompt && fields.model.is_set()
}

/// The names that Ollama has beyond those of OpenAI's APIs.
pub(super) static VOCABULARY: Vocabulary = Vocabulary {
    request_key,
    part_key: |key| (key == "images").then_some(PartKey::Media),
    read_options,
    event_keys: &[DONE, INPUT_COUNT, OUTPUT_COUNT],
    read_fields,
    read_kind,
    ..Vocabulary::EMPTY
};

fn request_key(key: &str) -> Option<RequestKey> {
    Some(match key {
        "options" => RequestKey::Options,
        "format" => RequestKey::Schema,
        _ => return None,
    })
}

fn read_options(options: &Object<'_>, fields: &mut RequestFields<'_>) {
    fields.note_cap(options.get("num_predict"));
    fields.note_temperature(options.get("temperature"));
}

/// Every event has this after its text.
const DONE: EventKey = EventKey::near_end("done");
/// The tokens of the prompt, among the statistics that close the last event.
const INPUT_COUNT: EventKey = EventKey::near_end("prompt_eval_count");
/// The tokens that were generated, among the same statistics.
const OUTPUT_COUNT: EventKey = EventKey::near_end("eval_count");

fn read_fields<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    let counts = &mut findings.counts;
    counts.input = counts.input.or(event.get(INPUT_COUNT).count());
    counts.output = counts.output.or(event.get(OUTPUT_COUNT).count());
}

fn read_kind<'a>(event: &Event<'a>, findings: &mut Findings<'a>) {
    findings.is_known |= event.get(DONE).is_set();
}
