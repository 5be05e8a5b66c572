//! What the events of an answer have shown so far.
//!
//! Each event of a stream is first searched for generated text. One that has text is put aside
//! unparsed, and the next such event replaces it. Usage is a running total and a stop reason comes
//! last, so of a run of such events only the last needs parsing. That is what makes a stream cheap
//! to watch. Any other event is parsed, and shown to the call's vocabularies and its dialect.

use std::sync::Arc;

use serde::de::IgnoredAny;

use super::content::{self, Content};
use super::error::{self, ErrorHead};
use crate::provider::advice::Advice;
use crate::provider::bill::Billing;
use crate::provider::dialect::Format;
use crate::provider::framing::{Excerpt, Kept, Sink};
use crate::provider::interface::{Counts, Estimate, Event, Findings, StopReason};
use crate::provider::json::{Field, Malformed, Object, SearchKey, bounded, without_bom};
use crate::provider::judgement::{Judgement, Problem};
use crate::provider::request::Summary;
use crate::provider::text;
use crate::provider::usage::Usage;

/// An event with this word may report a failure beside its text, so it is never left unparsed.
static ERROR: SearchKey = SearchKey::new(r#""error""#);

/// No real call uses more than this. Its estimate and its cap are no guide, since a provider's own
/// tools can take it past either a thousandfold.
const MOST_TOKENS: u64 = 10_000_000;

pub(super) struct Progress {
    pub(super) format: Format,
    /// The request's input, as in its [`Summary`].
    pub(super) input: u64,
    /// The part of that input which is surely there.
    pub(super) sure_input: u64,
    /// The whole body is one event.
    pub(super) is_document: bool,
    pub(super) counts: Counts,
    pub(super) billing: Billing,
    pub(super) model: Option<Box<str>>,
    /// The weight of the text that has passed.
    pub(super) generated: u64,
    pub(super) content: Content,
    /// The first failure that the events have reported.
    pub(super) error: Option<Judgement>,
    /// An event was in the format that we expected.
    pub(super) saw_known: bool,
    /// An event was not.
    pub(super) saw_unknown: bool,
    /// The model said why it stopped.
    pub(super) saw_finish: bool,
    /// The event that ends the stream has come.
    pub(super) saw_terminal: bool,
    /// The last event stopped in the middle of its JSON.
    pub(super) is_cut: bool,
    /// The answer was withheld or is not final. That is no failure, but not worth keeping.
    pub(super) is_declined: bool,
    /// The framing has said that the next event is an error.
    error_follows: bool,
    /// The latest event with text, not yet parsed.
    deferred: Excerpt,
}

impl Sink for Progress {
    fn event(&mut self, event: &mut Excerpt) {
        // The call may have been concluded by now, or not, depending on where a frame ended.
        if self.saw_terminal {
            return;
        }
        let kept = event.view();
        if !self.is_document && !self.error_follows {
            let weight = self.text_in_stream_event(kept.bytes);
            if weight > 0 {
                // Servers send a token or more at a time.
                self.generated += weight.max(text::weight_of_tokens(1));
                self.content.has_output = true;
                // Of several choices, one may finish while another goes on.
                self.saw_finish = false;
                if !self.format.dialect().is_free_form() && !ERROR.occurs_in(kept.bytes) {
                    return std::mem::swap(&mut self.deferred, event);
                }
            }
        }
        self.catch_up();
        self.parse(kept);
    }

    fn error_follows(&mut self) {
        self.catch_up();
        self.error_follows = true;
    }

    fn foreign(&mut self) {
        self.saw_unknown |= !self.saw_terminal;
        self.content.has_unread |= !self.saw_terminal;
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
            billing: Billing::default(),
            model: None,
            generated: 0,
            content: Content::default(),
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

    /// The usage so far. Unless `is_final`, the counts may date from a stream's first event.
    pub(super) fn usage(&self, is_final: bool) -> Usage {
        let estimate = Estimate { sent: self.input, passed: text::tokens(self.generated) };
        self.billing.usage_of_all_passes(self.counts.usage(estimate, is_final))
    }

    /// Forgets what was reported if it cannot be true, so that the estimate stands in for it.
    pub(super) fn drop_absurd_usage(&mut self) {
        let usage = self.usage(true);
        let tokens = usage.input_tokens().saturating_add(usage.output_tokens());
        if tokens > MOST_TOKENS.max(self.input.saturating_mul(2)) {
            tracing::warn!(tokens, "the reported usage cannot be true, so an estimate is charged");
            self.counts = Counts::default();
            self.billing = Billing::default();
        }
    }

    /// What the events have said of the cost besides the counts, if they have said anything.
    pub(super) fn take_billing(&mut self) -> Option<Arc<Billing>> {
        let billing = std::mem::take(&mut self.billing);
        (billing != Billing::default()).then(|| Arc::new(billing))
    }

    /// Parses the event that was put aside, if there is one.
    pub(super) fn catch_up(&mut self) {
        if !self.deferred.is_empty() {
            let mut deferred = std::mem::take(&mut self.deferred);
            self.parse(deferred.view());
            // The buffer goes back, so that the next event needs no new one.
            deferred.clear();
            self.deferred = deferred;
        }
    }

    /// Notes that all of the answer has come, which is a failure if it is no answer.
    pub(super) fn note_whole(&mut self) {
        let is_understood = !self.format.dialect().is_free_form();
        if is_understood && self.content.is_no_answer() && !self.is_declined {
            self.error.get_or_insert(Judgement::of(Problem::Unexplained, Advice::default()));
        }
    }

    /// Reads one event in full.
    pub(super) fn parse(&mut self, event: Kept<'_>) {
        let bytes = without_bom(event.bytes).trim_ascii();
        let is_error = std::mem::take(&mut self.error_follows);
        let vocabularies = self.format.vocabularies();
        self.is_cut = false;
        match bytes {
            [b'{', ..] if event.is_clipped => {
                self.is_cut = !bytes.ends_with(b"}");
                self.saw_known = true;
                self.content.has_output = true;
                self.note_event(&Event::clipped(bytes), is_error);
            }
            [b'{', ..] => match Event::parse(bytes, vocabularies.event_keys()) {
                Ok(event) => self.note_event(&event, is_error),
                // JSON that stops within a number is invalid, and not merely short.
                Err(error) => {
                    self.note_unread(error == Malformed::Cut || !bytes.ends_with(b"}"), is_error);
                }
            },
            _ if vocabularies.iter().any(|known| known.end_marker == Some(bytes)) => self.finish(),
            [b'[', ..] if !event.is_clipped => {
                let parsed = serde_json::from_slice::<IgnoredAny>(bytes);
                self.note_unread(parsed.is_err_and(|error| error.is_eof()), is_error);
            }
            [] if !is_error => return,
            _ => self.note_unread(false, is_error),
        }
        if self.is_document && !self.counts.is_full() {
            self.generated = self.text_in_document(bytes);
        }
        if self.format.dialect().is_free_form() {
            self.content.has_output |= event.is_clipped;
            if !event.is_clipped {
                self.note_free_form(bytes);
            }
        }
    }

    /// The weight of an event's text. It has one, unless a server repeats it under another name.
    fn text_in_stream_event(&self, json: &[u8]) -> u64 {
        let keys = self.format.dialect().text_keys(false);
        let texts = keys.iter().filter_map(|key| key.strings(json).next());
        texts.map(text::weight).find(|&weight| weight > 0).unwrap_or(0)
    }

    /// The weight of all the texts in a plain answer.
    fn text_in_document(&self, json: &[u8]) -> u64 {
        let keys = self.format.dialect().text_keys(true);
        keys.iter().flat_map(|key| key.strings(json)).map(text::weight).sum()
    }

    /// Notes an event that is no JSON object, or only the start of one.
    fn note_unread(&mut self, is_cut: bool, is_error: bool) {
        self.is_cut = is_cut;
        self.saw_unknown |= !is_cut;
        self.content.has_unread |= !is_cut;
        if is_error {
            self.fail(Field::default());
        }
    }

    /// Notes a JSON object. `is_error` says that the framing has marked it as an error.
    fn note_event(&mut self, event: &Event<'_>, is_error: bool) {
        let vocabularies = self.format.vocabularies();
        self.note_fields(event);
        for &key in vocabularies.iter().flat_map(|vocabulary| vocabulary.nested_keys) {
            let nested = event.get(key);
            if nested.is_object()
                && let Ok(nested) = Event::parse(nested.raw().as_bytes(), vocabularies.event_keys())
            {
                self.note_fields(&nested);
            }
        }

        let mut findings = Findings::default();
        for vocabulary in vocabularies.iter() {
            (vocabulary.read_kind)(event, &mut findings);
        }
        self.format.dialect().read_event(event, &mut findings);
        let dialect = self.format.dialect();
        self.content.search(event.bytes(), dialect);
        if self.is_document || !findings.is_known {
            self.content.note_shape(event.bytes(), || event.is_familiar(vocabularies.event_keys()));
        }
        let is_bare_error =
            findings.may_be_error && !self.content.has_output && !dialect.is_free_form();
        if is_error || is_bare_error {
            findings.fail(event.as_field());
        }
        self.apply(&findings);
        self.note_stop_reasons(event.bytes());

        let is_known = self.is_document || findings.is_known;
        self.saw_known |= is_known;
        self.saw_unknown |= !is_known;
    }

    fn note_fields(&mut self, event: &Event<'_>) {
        let mut findings = Findings::default();
        for vocabulary in self.format.vocabularies().iter() {
            (vocabulary.read_fields)(event, &mut findings);
        }
        self.apply(&findings);
    }

    fn apply(&mut self, findings: &Findings<'_>) {
        if let Some(error) = findings.error {
            self.fail(error);
        }
        if findings.is_terminal {
            self.finish();
        }
        self.content.has_stop_reason |= findings.has_stop_reason;
        self.is_declined |= findings.is_withheld || (findings.is_unfinished && self.is_document);
        if self.model.is_none() {
            let model = findings.model.text().filter(|name| !name.is_empty());
            self.model = model.map(|name| bounded(&name).into());
        }
        if !self.format.dialect().replaced().usage {
            self.billing.note_tier(findings.tier.unescaped_text());
            self.billing.has_unmetered_tool |= findings.has_unmetered_tool;
            self.note_usage(findings.usage);
            self.counts.update(&findings.counts);
        }
    }

    fn note_usage(&mut self, usage: Field<'_>) {
        if usage.is_object() {
            let usage = Object::of(usage);
            let vocabularies = self.format.vocabularies();
            self.counts.update(&vocabularies.read_usage(&usage));
            for vocabulary in vocabularies.iter() {
                (vocabulary.read_billing)(&usage, vocabularies, &mut self.billing);
            }
        }
    }

    fn note_stop_reasons(&mut self, json: &[u8]) {
        let vocabularies = self.format.vocabularies();
        let keys = self.format.dialect().stop_reason_keys();
        for reason in keys.iter().flat_map(|key| key.strings(json)) {
            let meaning = vocabularies.iter().find_map(|known| (known.stop_reason)(reason));
            self.saw_finish = true;
            self.content.has_stop_reason = true;
            self.is_declined |= meaning != Some(StopReason::Finished);
            if meaning == Some(StopReason::Failed) {
                self.fail(Field::default());
            }
        }
    }

    fn note_free_form(&mut self, event: &[u8]) {
        let findings = self.format.dialect().read_free_form(event);
        // A document that is not JSON shows no sign of being whole.
        self.saw_known |= !self.is_document;
        let is_end_marker = findings.is_terminal && !self.is_document;
        self.content.has_output |= !is_end_marker && !content::is_blank(event);
        if let Some(usage) = findings.usage {
            self.counts = usage.into();
        }
        if findings.is_error {
            self.error.get_or_insert(Judgement::of(Problem::Outage, Advice::default()));
        }
        self.saw_terminal |= findings.is_terminal;
        self.saw_finish |= findings.may_be_last;
    }

    /// Notes a terminal event, unless the dialect alone is the judge of those.
    fn finish(&mut self) {
        self.saw_terminal |= !self.format.dialect().replaced().end;
    }

    /// Notes an error, unless the dialect alone is the judge of those.
    fn fail(&mut self, error: Field<'_>) {
        if self.error.is_none() && !self.format.dialect().replaced().errors {
            let vocabularies = self.format.vocabularies();
            let head = ErrorHead::default();
            self.error = Some(error::judge(error, head, self.sure_input, vocabularies));
        }
    }
}
