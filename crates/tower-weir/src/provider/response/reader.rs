//! Follows one response from its head to its end.
//!
//! The head decides how the body is read: as an answer, as an error, or not at all. When the body
//! is over, the reader concludes whether the answer was whole. A connection that closes cleanly
//! does not show that, since a proxy may close it cleanly after the provider has failed.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, StatusCode};

use super::ending::Ending;
use super::error::{self, ErrorHead};
use super::progress::Progress;
use super::usage_only::UsageReader;
use crate::provider::advice;
use crate::provider::framing::{Excerpt, Framing, Kept, Splitter};
use crate::provider::judgement::{Judgement, Problem};
use crate::provider::request::Summary;
use crate::provider::usage::Usage;
use crate::provider::verdict::Verdict;

/// Reads one response. It is shown the body's frames as they pass, and keeps none of them.
pub(crate) struct Reader {
    /// The judgement by all but the events of an answer, which `progress` judges.
    judgement: Judgement,
    status: StatusCode,
    mode: Mode,
    progress: Progress,
    is_request_read: bool,
    /// Set for a success whose request we could not read. The `mode` is then opaque.
    usage_only: Option<Box<UsageReader>>,
}

enum Mode {
    /// A success in a format that we know.
    Answer(Splitter),
    /// An error, whose body may say more than its status.
    Error { body: Excerpt, head: ErrorHead },
    /// The result will come in the trailers.
    AwaitingTrailers,
    /// Nothing more can be learned.
    Opaque,
}

/// Whether all of an answer has come.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Whole,
    /// Something is known to be missing.
    Lacking,
    /// Nothing shows either.
    Unsure,
}

impl Reader {
    pub(crate) fn new(head: &Parts, request: &Summary) -> Self {
        let format = &request.format;
        let dialect = format.dialect();
        let mut judgement = Judgement::bare(Verdict::Success);
        let mut usage_only = None;
        let mode = if let Some(problem) = Problem::of_status(head.status) {
            let head = ErrorHead::of(head, format);
            judgement = Judgement::of(problem, head.advice);
            if dialect.has_json_errors() {
                Mode::Error { body: Excerpt::default(), head }
            } else {
                Mode::Opaque
            }
        } else if let Some(stated) = dialect.judge_headers(&head.headers) {
            judgement = stated;
            Mode::Opaque
        } else if dialect.awaits_trailers(&head.headers) {
            Mode::AwaitingTrailers
        } else if request.costing.metering.is_by_response() {
            usage_only = is_plain(head).then(|| UsageReader::new(&head.headers, request)).flatten();
            Mode::Opaque
        } else if head.status == StatusCode::OK && format.is_understood() && is_plain(head) {
            Mode::Answer(Splitter::new(framing(head, request)))
        } else {
            Mode::Opaque
        };
        let is_document = matches!(&mode, Mode::Answer(splitter) if splitter.is_document());
        let mut progress = Progress::new(request, is_document);
        progress.counts = dialect.usage_in_headers(&head.headers);
        progress.billing.note_tier(dialect.tier_in_headers(&head.headers));
        let is_request_read = format.is_understood() && !request.costing.metering.is_by_response();
        Self { judgement, status: head.status, mode, progress, usage_only, is_request_read }
    }

    /// The judgement so far.
    pub(crate) fn judgement(&self) -> Judgement {
        self.progress.error.unwrap_or(self.judgement)
    }

    /// Takes this as the verdict, whatever the response says.
    pub(crate) fn overrule(&mut self, verdict: Verdict) {
        self.judgement = Judgement { advice: self.judgement.advice, ..Judgement::bare(verdict) };
        self.mode = Mode::Opaque;
    }

    pub(crate) fn is_grpc(&self) -> bool {
        self.progress.format.is_grpc()
    }

    /// True for an error that [`Self::judge_error`] may be able to tell more about.
    pub(crate) fn is_error(&self) -> bool {
        matches!(self.mode, Mode::Error { .. })
    }

    /// Judges an error by as much of its body as has passed.
    pub(crate) fn judge_error(&mut self) {
        let Mode::Error { body, head } = &mut self.mode else { return };
        let vocabularies = self.progress.format.vocabularies();
        let error = error::in_body(body.view().bytes, vocabularies);
        self.judgement = error::judge(error, *head, self.progress.sure_input, vocabularies);
        self.mode = Mode::Opaque;
    }

    /// True while all that has passed could be taken back: no content, no error and no end.
    pub(crate) fn is_opening(&self) -> bool {
        let seen = &self.progress;
        // In a format that is not ours, any event may be content.
        let is_foreign =
            seen.saw_unknown || (seen.saw_known && seen.format.dialect().is_free_form());
        matches!(self.mode, Mode::Answer(_))
            && !(seen.generated > 0 || is_foreign || seen.saw_finish || seen.saw_terminal)
            && seen.error.is_none()
    }

    /// True once a stream has carried something that the model produced.
    pub(crate) fn has_content(&self) -> bool {
        self.progress.generated > 0 && !self.progress.is_document
    }

    /// Reads the next frame. Returns true once the call is over, even if the body is not.
    pub(crate) fn data(&mut self, bytes: &[u8]) -> bool {
        if let Some(reader) = &mut self.usage_only {
            reader.data(bytes);
        }
        match &mut self.mode {
            Mode::Answer(splitter) => splitter.push(bytes, &mut self.progress),
            Mode::Error { body, .. } => body.push(bytes),
            Mode::AwaitingTrailers | Mode::Opaque => {}
        }
        self.progress.saw_terminal
    }

    /// Reads a body that is all in memory. A document is read in place.
    pub(crate) fn read_whole(&mut self, body: &[u8]) -> Ending {
        if self.progress.is_document && body.len() <= Excerpt::WHOLE {
            self.progress.parse(Kept::whole(body));
        } else {
            self.data(body);
        }
        self.end(None)
    }

    pub(crate) fn trailers(&mut self, trailers: &HeaderMap) {
        if let Mode::AwaitingTrailers = self.mode
            && let Some(stated) = self.progress.format.dialect().judge_headers(trailers)
        {
            self.judgement = stated;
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
        let extent = self.extent(interruption.is_none());
        let is_whole = extent == Extent::Whole;
        let is_lacking = extent == Extent::Lacking;
        if is_whole {
            self.progress.note_whole();
        }
        let mut judgement = self.judgement();
        let mut is_truncated = false;
        if judgement.verdict == Verdict::Success && !is_whole {
            // A client that expects trailers notices for itself that they are missing.
            let lacks_trailers = matches!(self.mode, Mode::AwaitingTrailers);
            is_truncated = interruption.is_none() && is_lacking && !lacks_trailers;
            let cut_short = interruption.or(is_lacking.then_some(Verdict::Failed));
            judgement = cut_short.map_or(judgement, Judgement::bare);
        }
        // A stream that was left within its last event would not end well for the next reader.
        let is_closed = interruption.is_none() || was_over || self.progress.is_document;
        let is_worth_keeping = self.progress.content.has_output && !self.progress.is_declined;
        let is_complete =
            judgement.verdict == Verdict::Success && is_whole && is_closed && is_worth_keeping;
        self.progress.drop_absurd_usage();
        let usage = self.usage(judgement.verdict);
        let Judgement { verdict, advice, fault } =
            if usage.is_some() { judgement.charged() } else { judgement };
        let mut ending = Ending {
            verdict,
            advice,
            fault,
            usage,
            billing: self.progress.take_billing(),
            model: self.progress.model.take(),
            is_complete,
            is_truncated,
            has_content: self.has_content(),
        };
        if let Some(reader) = self.usage_only.take() {
            reader.end(&mut ending);
        }
        ending
    }

    /// `is_closed` says that the body came to a clean end.
    fn extent(&self, is_closed: bool) -> Extent {
        let splitter = match &self.mode {
            Mode::Answer(splitter) => splitter,
            Mode::AwaitingTrailers => return Extent::Lacking,
            Mode::Error { .. } | Mode::Opaque => return Extent::Unsure,
        };
        let seen = &self.progress;
        let dialect = seen.format.dialect();
        let is_cut = seen.is_cut || splitter.is_unclosed();
        let is_whole = if seen.is_document && seen.saw_unknown && dialect.is_free_form() {
            is_closed && !is_cut
        } else if seen.is_document {
            seen.saw_known && !is_cut
        } else {
            seen.saw_terminal
                || (dialect.ends_by_closing() && is_closed && seen.saw_finish && !is_cut)
        };
        // Some compatible servers leave out the terminal event, and a foreign format shows nothing.
        let may_be_whole = (seen.saw_finish || (seen.saw_unknown && !seen.saw_known)) && !is_cut;
        if is_whole {
            Extent::Whole
        } else if may_be_whole {
            Extent::Unsure
        } else {
            Extent::Lacking
        }
    }

    /// What the call used, or nothing if the provider did no work that we can count.
    fn usage(&self, verdict: Verdict) -> Option<Usage> {
        let seen = &self.progress;
        if !self.status.is_success() || !self.is_request_read {
            return None;
        }
        let is_unused = seen.error.is_some() && seen.generated == 0 && seen.counts.input.is_none();
        let is_final = verdict == Verdict::Success || seen.saw_terminal;
        (!is_unused).then(|| seen.usage(is_final))
    }
}

/// We ask for no compression, and carry no codecs.
pub(super) fn is_plain(head: &Parts) -> bool {
    head.headers.get(CONTENT_ENCODING).is_none_or(|encoding| encoding == "identity")
}

fn framing(head: &Parts, request: &Summary) -> Framing {
    let content_type = advice::header(&head.headers, CONTENT_TYPE.as_str()).unwrap_or_default();
    Framing::of_content_type(content_type).unwrap_or_else(|| {
        request.format.dialect().framing(request.is_stream, Framing::is_json(content_type))
    })
}
