//! Follows one response from its head to its end.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, StatusCode};

use super::event::Event;
use super::excerpt::Excerpt;
use super::progress::Progress;
use super::split::{Framing, Splitter};
use super::{Advice, advice, error, grpc};
use crate::provider::json::{Field, without_bom};
use crate::provider::{Format, Summary, Usage, Verdict, text};

pub(crate) struct Reader {
    verdict: Verdict,
    advice: Advice,
    status: StatusCode,
    mode: Mode,
    progress: Progress,
}

enum Mode {
    /// A success in a format that we know.
    Answer(Splitter),
    /// An error, whose body may say more than its status.
    Error(Excerpt, error::Head),
    /// Waiting for `grpc-status`.
    Grpc,
    /// Nothing more can be learned.
    Opaque,
}

/// How a response ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ending {
    pub(crate) verdict: Verdict,
    pub(crate) advice: Advice,
    pub(crate) usage: Option<Usage>,
    pub(crate) model: Option<Box<str>>,
    /// A success that was seen whole, and so can be served again.
    pub(crate) is_complete: bool,
    /// It closed early, and nothing in it says so.
    pub(crate) is_truncated: bool,
    /// See [`Reader::has_content`].
    pub(crate) has_content: bool,
}

impl Ending {
    /// The end of an answer that was kept, and is served again.
    pub(crate) fn kept(usage: Option<Usage>, model: Option<Box<str>>) -> Self {
        Self { usage, model, is_complete: true, ..Self::bare(Verdict::Success) }
    }

    /// The end of a call that has no response to read.
    pub(crate) fn bare(verdict: Verdict) -> Self {
        Self {
            verdict,
            advice: Advice::default(),
            usage: None,
            model: None,
            is_complete: false,
            is_truncated: false,
            has_content: false,
        }
    }
}

impl Reader {
    pub(crate) fn new(head: &Parts, request: &Summary) -> Self {
        let format = &request.format;
        let (mut verdict, mut advice) = (Verdict::of_status(head.status), Advice::default());
        let mode = if verdict != Verdict::Success {
            advice = Advice::of_headers(&head.headers);
            let said = error::Head {
                status: Some(head.status),
                advice,
                date: advice::date(&head.headers),
            };
            if format.is_grpc() { Mode::Opaque } else { Mode::Error(Excerpt::default(), said) }
        } else if format.is_grpc() {
            let judged = grpc::judge(&head.headers);
            (verdict, advice) = judged.unwrap_or((verdict, advice));
            if judged.is_some() || grpc::is_web(&head.headers) { Mode::Opaque } else { Mode::Grpc }
        } else if head.status == StatusCode::OK && format.is_understood() && is_plain(head) {
            Mode::Answer(Splitter::new(framing(head, request)))
        } else {
            Mode::Opaque
        };
        let is_document = matches!(&mode, Mode::Answer(splitter) if splitter.is_document());
        let progress = Progress::new(request, is_document);
        Self { verdict, advice, status: head.status, mode, progress }
    }

    /// The verdict so far.
    pub(crate) fn judgement(&self) -> (Verdict, Advice) {
        self.progress.error.unwrap_or((self.verdict, self.advice))
    }

    /// Takes this as the verdict, whatever the response says.
    pub(crate) fn overrule(&mut self, verdict: Verdict) {
        (self.verdict, self.mode) = (verdict, Mode::Opaque);
    }

    pub(crate) fn is_grpc(&self) -> bool {
        self.progress.format.is_grpc()
    }

    /// True for an error that [`Self::judge_error`] may be able to tell more about.
    pub(crate) fn is_error(&self) -> bool {
        matches!(self.mode, Mode::Error(..))
    }

    /// Judges an error by as much of its body as has passed.
    pub(crate) fn judge_error(&mut self) {
        let Mode::Error(body, head) = &mut self.mode else { return };
        let body = without_bom(body.view().0).trim_ascii_start();
        // Gemini's OpenAI-compatible endpoint may wrap its error in an array.
        let mut json =
            serde_json::Deserializer::from_slice(body.strip_prefix(b"[").unwrap_or(body));
        let event: Result<Event<'_>, _> = serde::Deserialize::deserialize(&mut json);
        let error = event.map_or(Field::default(), |event| event.error);
        (self.verdict, self.advice) = error::judge(error, *head, self.progress.sure_input);
        self.mode = Mode::Opaque;
    }

    /// True while all that has passed could be taken back: no content, no error and no end.
    pub(crate) fn is_opening(&self) -> bool {
        let seen = &self.progress;
        // In a format that is not ours, any event may be content.
        let is_foreign = seen.saw_unknown || (seen.saw_known && seen.format.api().is_some());
        matches!(self.mode, Mode::Answer(_))
            && !(seen.generated > 0 || is_foreign || seen.saw_finish || seen.saw_terminal)
            && seen.error.is_none()
    }

    /// True once a stream has carried something that the model produced.
    pub(crate) fn has_content(&self) -> bool {
        self.progress.generated > 0 && !self.progress.is_document
    }

    /// Returns true once the call is over, even if the body is not.
    pub(crate) fn data(&mut self, bytes: &[u8]) -> bool {
        match &mut self.mode {
            Mode::Answer(splitter) => splitter.push(bytes, &mut self.progress),
            Mode::Error(body, _) => body.push(bytes),
            Mode::Grpc | Mode::Opaque => {}
        }
        self.progress.saw_terminal
    }

    /// Reads a body that is all in memory. A document is read in place.
    pub(crate) fn read_whole(&mut self, body: &[u8]) -> Ending {
        if self.progress.is_document && body.len() <= Excerpt::WHOLE {
            self.progress.parse(body, false);
        } else {
            self.data(body);
        }
        self.end(None)
    }

    pub(crate) fn trailers(&mut self, trailers: &HeaderMap) {
        if let (Mode::Grpc, Some(judged)) = (&self.mode, grpc::judge(trailers)) {
            (self.verdict, self.advice) = judged;
            self.mode = Mode::Opaque;
        }
    }

    /// Concludes. `interruption` is the verdict on a body that did not get to its end, which
    /// stands unless the response had already said all that matters.
    pub(crate) fn end(&mut self, interruption: Option<Verdict>) -> Ending {
        let was_over = self.progress.saw_terminal;
        self.judge_error();
        if let Mode::Answer(splitter) = &mut self.mode {
            splitter.flush(&mut self.progress);
            self.progress.catch_up();
        }
        let (is_whole, is_lacking) = self.extent(interruption.is_none());
        let (mut verdict, advice) = self.judgement();
        let mut is_truncated = false;
        if verdict == Verdict::Success && !is_whole {
            // A gRPC client notices for itself that the trailers are missing.
            is_truncated = interruption.is_none() && is_lacking && !self.is_grpc();
            verdict = interruption.unwrap_or(if is_lacking { Verdict::Failed } else { verdict });
        }
        // A stream that was left within its last event would not end well for the next reader.
        let is_sealed = interruption.is_none() || was_over || self.progress.is_document;
        let is_complete =
            verdict == Verdict::Success && is_whole && is_sealed && !self.progress.is_declined;
        let usage = self.usage(verdict);
        Ending {
            verdict,
            advice,
            usage,
            model: self.progress.model.take(),
            is_complete,
            is_truncated,
            has_content: self.has_content(),
        }
    }

    /// Whether the answer is known to be whole, and whether it is known not to be.
    fn extent(&self, is_closed: bool) -> (bool, bool) {
        let seen = &self.progress;
        let Mode::Answer(splitter) = &self.mode else {
            return (false, matches!(self.mode, Mode::Grpc));
        };
        let is_cut = seen.is_cut || splitter.is_unclosed();
        let is_whole = match seen.format {
            Format::Described(_) if seen.is_document && seen.saw_unknown => is_closed && !is_cut,
            _ if seen.is_document => seen.saw_known && !is_cut,
            _ if seen.saw_terminal => true,
            // These have no terminal event.
            Format::Gemini | Format::GeminiStream | Format::Described(_) => {
                is_closed && seen.saw_finish && !is_cut
            }
            _ => false,
        };
        // Some compatible servers leave out `[DONE]`, and a foreign format tells us nothing.
        let may_be_whole = (seen.saw_finish || (seen.saw_unknown && !seen.saw_known)) && !is_cut;
        (is_whole, !is_whole && !may_be_whole)
    }

    fn usage(&self, verdict: Verdict) -> Option<Usage> {
        let seen = &self.progress;
        if !self.status.is_success() || !seen.format.is_understood() {
            return None;
        }
        let passed = text::tokens(seen.generated);
        let is_unused = seen.error.is_some() && passed == 0 && seen.counts.input.is_none();
        let is_final = verdict == Verdict::Success || seen.saw_terminal;
        (!is_unused).then(|| seen.counts.usage(seen.input, passed, is_final))
    }
}

/// We ask for no compression, and carry no codecs.
fn is_plain(head: &Parts) -> bool {
    head.headers.get(CONTENT_ENCODING).is_none_or(|encoding| encoding == "identity")
}

fn framing(head: &Parts, request: &Summary) -> Framing {
    let kind = advice::header(&head.headers, CONTENT_TYPE.as_str()).unwrap_or_default();
    let is = |name: &str| kind.get(..name.len()).is_some_and(|k| k.eq_ignore_ascii_case(name));
    match request.format {
        _ if is("text/event-stream") => Framing::Events(Default::default()),
        _ if is("application/x-ndjson") => Framing::JsonLines(Default::default()),
        Format::GeminiStream => Framing::Array(Default::default()),
        // Some servers give a stream no type, or that of plain text.
        Format::Ollama if request.is_stream => Framing::JsonLines(Default::default()),
        _ if request.is_stream && !is("application/json") => Framing::Events(Default::default()),
        _ => Framing::Document(None),
    }
}
