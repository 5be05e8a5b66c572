//! A request on its way down through the layers.

mod derived;
mod extensions;
mod handoff;
mod identity;
mod intake;
mod journey;
pub(crate) mod reply;
mod report;
pub(crate) mod service;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{Request, request::Parts};
use tokio::time::Instant;

pub use extensions::{Deadline, Priority, Scope};
pub(crate) use intake::{Inspection, Intake};
use journey::Patience;
pub(crate) use journey::{Chosen, Journey, Mark};
pub use report::{Outcome, Report, Source};

use crate::body::{Body, BodyError};
use crate::call::reply::Reply;
use crate::provider::{Format, Mask, Summary, Usage, headers};
use crate::support::store::Identity;

pub(crate) struct Call {
    /// Empty once the call has been sent or detached, unless `keep` was set.
    pub(crate) head: Parts,
    body: Body,
    /// A layer may send this call again, so whoever sends it must leave a copy.
    pub(crate) keep: bool,
    pub(crate) journey: Arc<Journey>,
    /// The time already spent in the queue, on another caller's flight.
    pub(crate) waited: Duration,
    /// The call has somewhere else to go, and would rather be refused than wait longer than this.
    pub(crate) max_wait: Option<Duration>,
    /// The request has been given away, and cannot be sent again.
    pub(crate) is_spent: bool,
    /// For a host or an account that must not learn who the caller is. It goes on only as the call
    /// leaves our layers, since a budget must still know whose call it is.
    pub(crate) mask: Option<Mask>,
    pub(crate) recorder: Option<Recorder>,
    pub(crate) account: Option<Arc<dyn Account>>,
    pub(crate) intake: Arc<Intake>,
    priority: Priority,
    deadline: Option<Instant>,
    depth: u32,
    /// What the head suggests. The summary has the last word.
    format: Format,
    summary: OnceLock<Arc<Summary>>,
    identity: OnceLock<Option<Identity>>,
}

/// Keeps an answer for later. A layer that shares one answer among callers takes this over, so
/// that the answer is kept once, and even if this caller leaves.
pub(crate) type Recorder = Arc<dyn Fn(&Journey, &mut Reply) + Send + Sync>;

/// Pays for the attempts that a call makes.
pub(crate) trait Account: Send + Sync {
    /// `answered_as` is the model that the response named.
    fn pay(&self, request: &Summary, answered_as: Option<&str>, usage: Usage);
}

/// What the request's `Cache-Control` allows, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reuse {
    Any,
    /// The caller wants an answer of its own, which others may have later.
    NoCache,
    NoStore,
}

impl Call {
    pub(crate) fn new(request: Request<Body>, intake: Arc<Intake>) -> Self {
        let (head, body) = request.into_parts();
        let in_header = || head.headers.get(intake.priority_header.as_ref()?)?.to_str().ok();
        let priority = head.extensions.get().copied().or_else(|| Priority::parse(in_header()?));
        let stated = head.extensions.get::<Deadline>().map(|deadline| deadline.0);
        let total = intake.total.map(|total| Instant::now() + total);
        let mut call = Self {
            format: Format::of(&head, &intake.inspection().apis),
            priority: priority.unwrap_or_default(),
            deadline: stated.into_iter().chain(total).min(),
            head,
            body,
            keep: false,
            journey: Arc::default(),
            waited: Duration::ZERO,
            max_wait: None,
            is_spent: false,
            mask: None,
            recorder: None,
            account: None,
            intake,
            depth: 0,
            summary: OnceLock::new(),
            identity: OnceLock::new(),
        };
        call.take_over(priority.is_some());
        call
    }

    /// True if the body is JSON that is not in memory yet.
    pub(crate) fn needs_buffering(&self) -> bool {
        if self.body.in_memory().is_some() {
            return false;
        }
        let kind = self.head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let kind = kind.unwrap_or_default();
        let is = |name: &str, end: char| {
            kind.split(end).next().is_some_and(|kind| kind.trim().eq_ignore_ascii_case(name))
        };
        is("application/json", ';') || (self.format.is_understood() && !is("multipart", '/'))
    }

    pub(crate) async fn buffer(&mut self) -> Result<(), BodyError> {
        let limit = self.intake.inspection().max_body_bytes.as_usize();
        self.body = std::mem::take(&mut self.body).buffer(limit).await?;
        Ok(())
    }

    /// The body, if it can be read and sent again.
    pub(crate) fn body(&self) -> Option<&Bytes> {
        let limit = self.intake.inspection().max_body_bytes.as_usize();
        self.body.in_memory().filter(|body| body.len() <= limit && !self.is_grpc())
    }

    /// The memory that the body takes while the call waits.
    pub(crate) fn body_len(&self) -> usize {
        http_body::Body::size_hint(&self.body).lower().try_into().unwrap_or(usize::MAX >> 1)
    }

    pub(crate) fn is_grpc(&self) -> bool {
        self.format.is_grpc()
    }

    /// Scans the request, the first time that it is asked for.
    pub(crate) fn summary(&self) -> &Arc<Summary> {
        self.summary.get_or_init(|| {
            let tokenizer = self.intake.inspection().tokenizer.as_ref().map(|hook| &*hook.0);
            let body = self.body().map(|body| &**body);
            Arc::new(Summary::read(&self.head, body, self.format.clone(), tokenizer))
        })
    }

    /// This takes no scan, so a stateful call has one too, under which nothing must be kept.
    pub(crate) fn identity(&self) -> Option<Identity> {
        let body = || self.body().filter(|_| self.format.is_understood());
        *self.identity.get_or_init(|| Some(self.identity_with(body()?)))
    }

    /// The credential that the provider will see.
    pub(crate) fn credential(&self) -> Option<&[u8]> {
        self.mask.as_ref().map_or_else(|| headers::credential(&self.head), Mask::credential)
    }

    pub(crate) fn reuse(&self) -> Reuse {
        let values = self.head.headers.get_all(CACHE_CONTROL).iter();
        let directives = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let reuse = directives.map(|directive| match directive.trim_ascii() {
            name if name.eq_ignore_ascii_case(b"no-store") => Reuse::NoStore,
            name if name.eq_ignore_ascii_case(b"no-cache") => Reuse::NoCache,
            _ => Reuse::Any,
        });
        reuse.max().unwrap_or(Reuse::Any)
    }

    /// The highest priority of the callers that wait for this call.
    pub(crate) fn priority(&self) -> Priority {
        self.priority.max(Priority::new(self.journey.priority.load(Relaxed)))
    }

    /// The last deadline of the callers that wait for this call.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let own = self.deadline?;
        match self.journey.log().joiners {
            Patience::Nobody => Some(own),
            Patience::Until(theirs) => Some(own.max(theirs)),
            Patience::Endless => None,
        }
    }

    /// True if waiting until `time` would be in vain.
    pub(crate) fn is_due_by(&self, time: Instant) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= time)
    }

    /// This call as one that can outlive its caller.
    pub(crate) fn detach(&mut self) -> Self {
        let summary = self.summary().clone().into();
        let (head, body) = self.take_request();
        Self {
            head,
            body,
            keep: false,
            is_spent: false,
            journey: self.journey.clone(),
            mask: self.mask.clone(),
            recorder: self.recorder.clone(),
            account: self.account.clone(),
            intake: self.intake.clone(),
            format: self.format.clone(),
            summary,
            identity: self.identity.clone(),
            ..*self
        }
    }

    fn take_request(&mut self) -> (Parts, Body) {
        self.is_spent = !self.keep || self.body.in_memory().is_none();
        let body = match self.body.in_memory() {
            Some(bytes) => bytes.clone().into(),
            // What is left in its place is not in memory either, so nobody will send that.
            None => std::mem::replace(&mut self.body, Body::spent()),
        };
        if self.keep {
            return (self.head.clone(), body);
        }
        (std::mem::replace(&mut self.head, Request::new(()).into_parts().0), body)
    }
}
