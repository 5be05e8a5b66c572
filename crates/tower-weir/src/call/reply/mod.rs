//! A response on its way up through the layers.
//!
//! A call ends when its body ends, so most layers must follow the body. The wire wraps it once, in
//! a `Watch` that reads each frame as it passes. A layer that wants to know of the data or of the
//! end registers an observer there, and does not wrap the body again.

mod asked_usage;
mod expiry;
mod refusal;
mod watch;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Response, response::Parts};
use tokio::time::Instant;

use asked_usage::AskedUsage;
use expiry::ExpiringBody;
pub use refusal::{Refusal, RefusalKind};
pub(crate) use watch::Observer;
use watch::{Watch, blame_upload};

use super::upload::Upload;
use crate::body::{Body, BodyError, BodyErrorKind};
use crate::provider::{Ending, Judgement, Reader, Refund, Summary, UsageEventFilter, Verdict};

/// An error's body is read ahead up to this size, and for this long, to learn its cause. Providers'
/// errors are a few hundred bytes that come with the headers, so only an odd one meets either bound.
const ERROR_BYTES: usize = 64 << 10;
const ERROR_PATIENCE: Duration = Duration::from_secs(5);

/// How long, and how much of, a stream's opening is held back unless a setting says otherwise.
/// Errors behind a 200 mostly come within seconds, and a Responses stream opens by repeating the
/// request's tools and instructions, which can be large.
pub(crate) const OPENING_PATIENCE: Duration = Duration::from_secs(5);
pub(crate) const OPENING_BYTES: usize = 256 << 10;

/// A response, and what has been learned from it so far.
pub(crate) struct Reply {
    pub(crate) head: Parts,
    flow: Flow,
}

/// Both kinds are boxed, since a reply is moved several times in each layer.
enum Flow {
    /// The body is in memory, and the call is over.
    Whole(Box<Whole>),
    /// The body is still coming.
    Watched(Box<Watch>),
}

struct Whole {
    body: Bytes,
    ending: Ending,
}

impl Reply {
    /// Begins to read the response to `request`.
    pub(crate) fn new(response: Response<Body>, request: &Summary) -> Self {
        let (head, body) = response.into_parts();
        if let (Some(refusal), Some(bytes)) = (head.extensions.get::<Refusal>(), body.in_memory()) {
            let ending = Ending::bare(refusal.verdict());
            return Self::whole(head, bytes.clone(), ending);
        }
        let mut reader = Reader::new(&head, request);
        if let Some(bytes) = body.in_memory() {
            let ending = reader.read_whole(bytes);
            if !ending.is_truncated {
                return Self::whole(head, bytes.clone(), ending);
            }
            reader = Reader::new(&head, request);
        }
        // A foreign layer has wrapped its body, and it is still not the provider's response.
        if let Some(refusal) = head.extensions.get::<Refusal>() {
            reader.overrule(refusal.verdict());
        }
        Self { head, flow: Flow::Watched(Box::new(Watch::new(body, reader))) }
    }

    /// A reply whose body is in memory, and has been read already.
    pub(crate) fn whole(head: Parts, body: Bytes, ending: Ending) -> Self {
        Self { head, flow: Flow::Whole(Box::new(Whole { body, ending })) }
    }

    /// The reply with which one of our layers refuses a call.
    pub(crate) fn refuse(refusal: Refusal, is_grpc: bool) -> Self {
        refusal.announce(true);
        let ending = Ending::bare(refusal.verdict());
        let (head, body) = refusal.into_response(is_grpc).into_parts();
        Self::whole(head, body.in_memory().cloned().unwrap_or_default(), ending)
    }

    pub(crate) fn refusal(&self) -> Option<RefusalKind> {
        self.head.extensions.get::<Refusal>().map(Refusal::kind)
    }

    /// The judgement so far. A response that is still coming may yet fail.
    pub(crate) fn judgement(&self) -> Judgement {
        match &self.flow {
            Flow::Whole(whole) => whole.ending.judgement(),
            Flow::Watched(watch) => {
                watch.ending.as_ref().map_or_else(|| watch.reader.judgement(), Ending::judgement)
            }
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.judgement().verdict
    }

    /// The body and the ending, if the call is over and the body is in memory.
    pub(crate) fn as_whole(&self) -> Option<(&Bytes, &Ending)> {
        match &self.flow {
            Flow::Whole(whole) => Some((&whole.body, &whole.ending)),
            Flow::Watched(_) => None,
        }
    }

    /// True if a stream has carried content, which has been paid for.
    pub(crate) fn has_content(&self) -> bool {
        match &self.flow {
            Flow::Whole(whole) => whole.ending.has_content,
            Flow::Watched(watch) => watch.reader.has_content(),
        }
    }

    /// True while a response has shown neither content nor a failure.
    pub(crate) fn is_opening(&self) -> bool {
        matches!(&self.flow, Flow::Watched(watch) if watch.ending.is_none() && watch.reader.is_opening())
    }

    /// True if the provider surely did nothing with the request, so that even one with side effects
    /// can be sent again.
    pub(crate) fn is_unprocessed(&self) -> bool {
        /// The status with which a provider says that it had no room to begin a call.
        const OVERLOADED: u16 = 529;
        let (judgement, status) = (self.judgement(), self.head.status);
        // Behind a 200, the provider may have begun the work before it turned the call away.
        let is_turned_away = !status.is_success() && judgement.refund() != Refund::Nothing;
        is_turned_away || status == OVERLOADED || judgement.advice.should_retry == Some(true)
    }

    /// True if the provider kept silent for too long, before its headers or after.
    pub(crate) fn is_timeout(&self) -> bool {
        let is_idle = |error: &BodyError| error.kind() == BodyErrorKind::IdleTimeout;
        self.refusal() == Some(RefusalKind::Timeout)
            || matches!(&self.flow, Flow::Watched(watch) if watch.error().is_some_and(is_idle))
    }

    /// Calls `end` when the call is over, which may be now, or when the body is dropped.
    pub(crate) fn on_end(&mut self, end: impl FnOnce(&Ending) + Send + 'static) {
        struct Once<F>(Option<F>);

        impl<F: FnOnce(&Ending) + Send> Observer for Once<F> {
            fn end(&mut self, ending: &Ending) {
                if let Some(end) = self.0.take() {
                    end(ending);
                }
            }
        }

        match &mut self.flow {
            Flow::Whole(whole) => end(&whole.ending),
            Flow::Watched(watch) => watch.observe(Box::new(Once(Some(end)))),
        }
    }

    /// Shows `observer` all of the body, also what has been read ahead, and then its end.
    pub(crate) fn observe(&mut self, mut observer: impl Observer + 'static) {
        match &mut self.flow {
            Flow::Whole(whole) => {
                observer.data(&whole.body);
                observer.end(&whole.ending);
                observer.close();
            }
            Flow::Watched(watch) => watch.observe(Box::new(observer)),
        }
    }

    /// Removes the usage event from a stream, once it has been read. No layer may have seen the
    /// reply yet.
    pub(crate) fn hide_usage_event(&mut self) {
        if !UsageEventFilter::applies_to(&self.head) {
            return;
        }
        self.head.headers.remove(CONTENT_LENGTH);
        let mut filter = UsageEventFilter::default();
        match &mut self.flow {
            Flow::Whole(whole) => {
                whole.body =
                    [filter.push(std::mem::take(&mut whole.body)), filter.flush()].concat().into();
            }
            Flow::Watched(watch) => watch.filter = Some(filter),
        }
        let usage = AskedUsage::default();
        self.head.extensions.insert(usage.clone());
        self.on_end(move |ending| usage.keep(ending));
    }

    /// Takes the usage that a chain further down has removed from the stream, if one has.
    pub(crate) fn take_usage_from_below(&mut self) {
        let Some(usage) = self.head.extensions.get::<AskedUsage>() else { return };
        match &mut self.flow {
            Flow::Whole(whole) => usage.correct(&mut whole.ending),
            Flow::Watched(watch) => watch.usage_from_below = Some(usage.clone()),
        }
    }

    /// Wraps what is still to come of the body. All observers see the errors that `wrap` adds.
    pub(crate) fn guard(&mut self, wrap: impl FnOnce(Body) -> Body) {
        if let Flow::Watched(watch) = &mut self.flow {
            watch.source = wrap(std::mem::take(&mut watch.source));
        }
    }

    /// Ends the call at `deadline` if its body has not ended by then, whether or not it is read.
    pub(crate) fn end_by(&mut self, deadline: Instant) {
        self.guard(|body| body.with_deadline(deadline));
        if let Flow::Watched(watch) = &mut self.flow {
            watch.deadline = Some(watch.deadline.map_or(deadline, |other| other.min(deadline)));
        }
    }

    /// Makes a failure the call's own, if it comes while `upload` is broken or stalled.
    pub(super) fn depend_on(&mut self, upload: Arc<Upload>) {
        match &mut self.flow {
            Flow::Whole(whole) => blame_upload(&mut whole.ending, &upload),
            Flow::Watched(watch) => watch.upload = Some(upload),
        }
    }

    /// True for an error whose body may say more than its status, and has not been read.
    pub(crate) fn has_unread_error(&self) -> bool {
        matches!(&self.flow, Flow::Watched(watch) if watch.reader.is_error())
    }

    /// Reads an error's body, within bounds, and judges the error by it.
    pub(crate) async fn read_error(&mut self) {
        self.read_ahead(ERROR_PATIENCE, |watch| watch.ahead.len() < ERROR_BYTES).await;
        if let Flow::Watched(watch) = &mut self.flow {
            watch.reader.judge_error();
        }
    }

    /// Reads ahead, within bounds, until the response shows content or fails. The time counts
    /// from when a layer first held it.
    pub(crate) async fn hold_opening(&mut self, patience: Duration, limit: usize) {
        let Flow::Watched(watch) = &mut self.flow else { return };
        let patience =
            patience.saturating_sub(watch.held_at.get_or_insert_with(Instant::now).elapsed());
        self.read_ahead(patience, |watch| watch.reader.is_opening() && watch.ahead.len() < limit)
            .await;
    }

    /// Reads ahead, within bounds, until the body ends. Then [`Self::as_whole`] has it.
    pub(crate) async fn buffer(&mut self, patience: Duration, limit: usize) {
        self.read_ahead(patience, |watch| watch.ahead.len() <= limit).await;
    }

    async fn read_ahead(&mut self, patience: Duration, wants_more: impl Fn(&Watch) -> bool) {
        let Flow::Watched(watch) = &mut self.flow else { return };
        let reading = poll_fn(|cx| watch.poll_ahead(cx, &wants_more));
        _ = tokio::time::timeout(patience, reading).await;
        if let (true, Some(ending)) = (watch.is_all_ahead(), watch.ending.clone()) {
            let body = std::mem::take(&mut watch.ahead).into_bytes();
            self.flow = Flow::Whole(Box::new(Whole { body, ending }));
        }
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        let body = match self.flow {
            Flow::Whole(whole) => whole.body.into(),
            Flow::Watched(watch) => match watch.deadline {
                Some(deadline) => Body::stream(ExpiringBody::new(watch, deadline)),
                None => Body::stream(*watch),
            },
        };
        Response::from_parts(self.head, body)
    }
}
