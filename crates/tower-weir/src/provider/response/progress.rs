//! What the events of a response have shown so far.

use serde::Deserialize;

use super::Advice;
use super::counts::Counts;
use super::error;
use super::event::{self, BLOCK_REASON, Event, FINISH_REASON, GEMINI_FINISH_REASON};
use super::excerpt::Excerpt;
use super::split::Sink;
use crate::provider::json::{Field, bounded, without_bom};
use crate::provider::{Api, Format, Verdict, text};

/// The types of the events that end a stream.
const TERMINAL: &[&str] =
    &["message_stop", "response.completed", "response.incomplete", "response.failed"];
/// How the types of the other events that we know begin.
const KNOWN: &[&str] = &["message_", "content_block_", "response.", "ping", "keepalive"];
/// The reasons to stop after which an answer is worth keeping. The others are filters and faults.
const GOOD_REASONS: &[&str] =
    &["stop", "length", "tool_calls", "function_call", "eos", "model_length", "STOP", "MAX_TOKENS"];

pub(super) struct Progress {
    pub(super) format: Format,
    pub(super) input: u64,
    pub(super) is_document: bool,
    pub(super) counts: Counts,
    pub(super) model: Option<Box<str>>,
    /// The weight of the text that has passed.
    pub(super) generated: u64,
    pub(super) error: Option<(Verdict, Advice)>,
    /// An event was in the format that we expected.
    pub(super) saw_known: bool,
    /// An event was not.
    pub(super) saw_unknown: bool,
    /// The model said why it stopped.
    pub(super) saw_finish: bool,
    pub(super) saw_terminal: bool,
    /// The last event stopped in the middle of its JSON.
    pub(super) is_cut: bool,
    /// The answer was withheld or is not final. That is no failure, but not worth keeping.
    pub(super) is_declined: bool,
    error_follows: bool,
    /// The latest event with text, not yet parsed. Usage is a running total, so of a run of such
    /// events only the last needs parsing, and that is what makes a stream cheap to watch.
    deferred: Excerpt,
}

impl Sink for Progress {
    fn event(&mut self, event: &mut Excerpt) {
        let (bytes, is_clipped) = event.view();
        if !self.is_document && !self.error_follows {
            let weight = event::generated(&self.format, bytes, false);
            if weight > 0 {
                // Servers send a token or more at a time.
                self.generated += weight.max(text::weight_of_tokens(1));
                self.saw_known = true;
                return std::mem::swap(&mut self.deferred, event);
            }
        }
        self.catch_up();
        self.parse(bytes, is_clipped);
    }

    fn error_follows(&mut self) {
        self.catch_up();
        self.error_follows = true;
    }
}

impl Progress {
    pub(super) fn new(format: Format, input: u64, is_document: bool) -> Self {
        Self {
            format,
            input,
            is_document,
            counts: Counts::default(),
            model: None,
            generated: 0,
            error: None,
            saw_known: false,
            saw_unknown: false,
            saw_finish: false,
            saw_terminal: false,
            is_cut: false,
            is_declined: false,
            error_follows: false,
            deferred: Excerpt::default(),
        }
    }

    pub(super) fn catch_up(&mut self) {
        if !self.deferred.is_empty() {
            let mut deferred = std::mem::take(&mut self.deferred);
            let (bytes, is_clipped) = deferred.view();
            self.parse(bytes, is_clipped);
            deferred.clear();
            self.deferred = deferred;
        }
    }

    pub(super) fn parse(&mut self, bytes: &[u8], is_clipped: bool) {
        let bytes = without_bom(bytes).trim_ascii();
        let is_error = std::mem::take(&mut self.error_follows);
        self.is_cut = false;
        if is_clipped {
            self.is_cut = bytes.starts_with(b"{") && !bytes.ends_with(b"}");
            self.saw_known = true;
            self.note(&Event::salvage(bytes), bytes, is_error);
        } else if bytes == b"[DONE]" {
            self.saw_terminal = true;
        } else {
            self.parse_whole(bytes, is_error);
        }
        if self.is_document && self.counts.input.is_none() {
            self.generated = event::generated(&self.format, bytes, true);
        }
        if let (Format::Described(api), false) = (self.format.clone(), is_clipped) {
            self.note_described(&api, bytes);
        }
    }

    fn parse_whole(&mut self, bytes: &[u8], is_error: bool) {
        let parsed = bytes.starts_with(b"{").then(|| serde_json::from_slice::<Event<'_>>(bytes));
        match parsed {
            Some(Ok(event)) => self.note(&event, bytes, is_error),
            _ if is_error => self.fail(Field::default()),
            Some(Err(error)) if error.is_eof() => self.is_cut = true,
            _ => self.saw_unknown |= !bytes.is_empty(),
        }
    }

    fn note(&mut self, event: &Event<'_>, bytes: &[u8], is_error: bool) {
        let kind = event.r#type.text().unwrap_or_default();
        self.note_fields(event);
        for nested in [event.message, event.response, event.x_groq, event.delta] {
            if let Some(nested) = nested.raw().starts_with('{').then(|| nested.parse()).flatten() {
                self.note_fields(&nested);
            }
        }
        if is_error || kind == "error" || kind == "response.failed" {
            // The Responses API gives the error's fields in the event itself.
            let mut json = serde_json::Deserializer::from_slice(bytes);
            self.fail(Field::deserialize(&mut json).unwrap_or_default());
        }
        self.note_finish(bytes);
        self.saw_terminal |= TERMINAL.contains(&&*kind) || event.done.is_true();
        let is_known = self.is_document
            || KNOWN.iter().any(|start| kind.starts_with(start))
            || [event.choices, event.candidates, event.usage_metadata, event.done, event.usage]
                .iter()
                .any(|field| field.is_set());
        self.saw_known |= is_known;
        self.saw_unknown |= !is_known;
    }

    fn note_fields(&mut self, event: &Event<'_>) {
        if event.error.is_set() && event.error.raw() != "false" {
            self.fail(event.error);
        }
        match event.status.raw() {
            "\"failed\"" => self.fail(Field::default()),
            "\"queued\"" | "\"in_progress\"" | "\"cancelled\"" => {
                self.is_declined |= self.is_document
            }
            _ => {}
        }
        self.is_declined |= event.stop_reason.raw() == "\"refusal\"";
        if self.model.is_none() {
            let model = event.model.or(event.model_version).text().filter(|name| !name.is_empty());
            self.model = model.map(|name| bounded(&name).into());
        }
        self.counts.update(event.usage.or(event.usage_metadata));
        self.counts.input = event.prompt_eval_count.count().or(self.counts.input);
        self.counts.output = event.eval_count.count().or(self.counts.output);
    }

    fn note_finish(&mut self, bytes: &[u8]) {
        let keys: &[_] = match self.format {
            Format::Chat | Format::Completions => &[&FINISH_REASON],
            Format::Gemini | Format::GeminiStream => &[&GEMINI_FINISH_REASON, &BLOCK_REASON],
            _ => &[],
        };
        for reason in keys.iter().flat_map(|key| key.strings(bytes)).filter(|r| !r.is_empty()) {
            self.saw_finish = true;
            self.is_declined |= !GOOD_REASONS.iter().any(|good| good.as_bytes() == reason);
            if reason == b"error" {
                self.fail(Field::default());
            }
        }
    }

    fn note_described(&mut self, api: &Api, event: &[u8]) {
        self.saw_known = true;
        if let Some(usage) = api.usage.as_ref().and_then(|usage| usage(event)) {
            self.counts.replace(usage);
        }
        if api.is_error.as_ref().is_some_and(|is_error| is_error(event)) {
            self.fail(Field::default());
        }
        match &api.is_end {
            Some(is_end) => self.saw_terminal |= is_end(event),
            None => self.saw_finish = true,
        }
    }

    fn fail(&mut self, error: Field<'_>) {
        let input = self.input;
        self.error.get_or_insert_with(|| error::judge(error, None, Advice::default(), input));
    }
}
