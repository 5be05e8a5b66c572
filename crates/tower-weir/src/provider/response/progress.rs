//! What the events of a response have shown so far.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Advice;
use super::counts::Counts;
use super::error;
use super::event::{
    self, BLOCK_REASON, ERROR, Event, FINISH_REASON, GEMINI_FINISH_REASON, REFUSAL,
};
use super::excerpt::Excerpt;
use super::split::Sink;
use crate::provider::json::{Field, bounded, without_bom};
use crate::provider::{Api, Format, Summary, Verdict, text};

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
    /// These two are as in the request's [`Summary`].
    pub(super) input: u64,
    pub(super) sure_input: u64,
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
        // The call may have been concluded by now, or not, depending on where a frame ended.
        if self.saw_terminal {
            return;
        }
        let (bytes, is_clipped) = event.view();
        if !self.is_document && !self.error_follows {
            let weight = event::generated(&self.format, bytes, false);
            if weight > 0 {
                // Servers send a token or more at a time.
                self.generated += weight.max(text::weight_of_tokens(1));
                // Of several choices, one may finish while another goes on.
                self.saw_finish = false;
                if self.format.api().is_none() && !ERROR.occurs_in(bytes) {
                    return std::mem::swap(&mut self.deferred, event);
                }
            }
        }
        self.catch_up();
        self.parse(bytes, is_clipped);
    }

    fn error_follows(&mut self) {
        self.catch_up();
        self.error_follows = true;
    }

    fn foreign(&mut self) {
        self.saw_unknown |= !self.saw_terminal;
    }
}

impl Progress {
    pub(super) fn new(request: &Summary, is_document: bool) -> Self {
        Self {
            format: request.format.clone(),
            input: request.input,
            sure_input: request.sure_input,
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
        match bytes {
            b"[DONE]" => self.finish(),
            [b'{', ..] if is_clipped => {
                self.is_cut = !bytes.ends_with(b"}");
                self.saw_known = true;
                self.note(&Event::salvage(bytes), bytes, is_error);
            }
            [b'{', ..] => match Event::parse(bytes) {
                Ok(event) => self.note(&event, bytes, is_error),
                // JSON that stops within a number is invalid, and not merely short.
                Err(error) => self.note_unread(error.is_eof() || !bytes.ends_with(b"}"), is_error),
            },
            [b'[', ..] if !is_clipped => {
                let parsed = serde_json::from_slice::<IgnoredAny>(bytes);
                self.note_unread(parsed.is_err_and(|error| error.is_eof()), is_error);
            }
            [] if !is_error => return,
            _ => self.note_unread(false, is_error),
        }
        if self.is_document && !self.counts.is_full() {
            self.generated = event::generated(&self.format, bytes, true);
        }
        if let Some(api) = self.format.api().filter(|_| !is_clipped).cloned() {
            self.note_described(&api, bytes);
        }
    }

    fn note_unread(&mut self, is_cut: bool, is_error: bool) {
        self.is_cut = is_cut;
        self.saw_unknown |= !is_cut;
        if is_error {
            self.fail(Field::default());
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
        self.is_declined |= matches!(self.format, Format::Chat | Format::Responses)
            && REFUSAL.strings(bytes).any(|text| !text.is_empty());
        let is_done = event.done.is_true() && matches!(self.format, Format::Ollama);
        if is_done || TERMINAL.contains(&&*kind) {
            self.finish();
        }
        let is_known = self.is_document
            || KNOWN.iter().any(|start| kind.starts_with(start))
            || [event.choices, event.candidates, event.usage_metadata, event.done, event.usage]
                .iter()
                .any(|field| field.is_set());
        self.saw_known |= is_known;
        self.saw_unknown |= !is_known;
    }

    fn note_fields(&mut self, event: &Event<'_>) {
        if event.error.has_substance() {
            self.fail(event.error);
        }
        match event.status.raw() {
            "\"failed\"" => self.fail(Field::default()),
            "\"queued\"" | "\"in_progress\"" | "\"cancelled\"" => {
                self.is_declined |= self.is_document;
            }
            _ => {}
        }
        let why_incomplete = event.incomplete_details;
        self.is_declined |= event.stop_reason.raw() == "\"refusal\""
            || (why_incomplete.has_substance()
                && !why_incomplete.raw().contains("max_output_tokens"));
        if self.model.is_none() {
            let model = event.model.or(event.model_version).text().filter(|name| !name.is_empty());
            self.model = model.map(|name| bounded(&name).into());
        }
        if self.format.api().is_some_and(|api| api.usage.is_some()) {
            return;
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
        // A document that is not JSON shows no sign of being whole.
        self.saw_known |= !self.is_document;
        if let Some(usage) = api.usage.as_ref().and_then(|usage| usage(event)) {
            self.counts.replace(usage);
        }
        if api.is_error.as_ref().is_some_and(|is_error| is_error(event)) {
            self.error.get_or_insert((Verdict::Failed, Advice::default()));
        }
        match &api.is_end {
            Some(is_end) => self.saw_terminal |= is_end(event),
            None => self.saw_finish = true,
        }
    }

    /// Notes a terminal event, unless the user's closure is the judge of those.
    fn finish(&mut self) {
        self.saw_terminal |= self.format.api().is_none_or(|api| api.is_end.is_none());
    }

    /// Notes an error, unless the user's closure is the judge of those.
    fn fail(&mut self, error: Field<'_>) {
        if self.error.is_none() && self.format.api().is_none_or(|api| api.is_error.is_none()) {
            self.error = Some(error::judge(error, error::Head::default(), self.sure_input));
        }
    }
}
