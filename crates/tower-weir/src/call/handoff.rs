//! Carrying a call across foreign layers, to those of ours that may lie below them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Uri};
use tokio::time::Instant;

use super::{Account, Call, Inspection, Journey, Mark, Priority};
use crate::body::Body;
use crate::provider::{Format, Summary, Tokens};

/// A request extension. All of it is ignored unless one of our layers finds it.
#[derive(Clone)]
struct Handoff {
    journey: Arc<Journey>,
    sent: Mark,
    /// Weak, since a call is not settled while anyone holds its account.
    account: Option<Weak<dyn Account>>,
    inspection: Option<Arc<Inspection>>,
    priority: Priority,
    deadline: Option<Instant>,
    max_wait: Option<Duration>,
    depth: u32,
    summary: Arc<Summary>,
    /// What the summary was read from.
    read: Option<(Uri, Bytes, Option<Tokens>)>,
}

impl Call {
    /// The request for a foreign service. From here on it counts as sent.
    pub(crate) fn hand_off(&mut self) -> (Request<Body>, Mark) {
        let summary = self.summary().clone();
        let (mut head, body) = self.take_request();
        if let Some(mask) = &self.mask {
            mask.apply(&mut head.headers);
        }
        let sent = self.journey.send();
        let tokens = head.extensions.get().copied();
        head.extensions.insert(Handoff {
            journey: self.journey.clone(),
            sent,
            account: self.account.as_ref().map(Arc::downgrade),
            inspection: self.intake.inspection.clone(),
            priority: self.priority,
            deadline: self.deadline,
            max_wait: self.max_wait,
            depth: self.depth + 1,
            summary,
            read: self.body().map(|body| (head.uri.clone(), body.clone(), tokens)),
        });
        (Request::from_parts(head, body), sent)
    }

    /// Continues the call that our layers further up handed off, if there is one.
    pub(super) fn take_over(&mut self, has_priority: bool) {
        let Some(above) = self.head.extensions.remove::<Handoff>() else { return };
        above.journey.unsend(above.sent);
        above.journey.depth.fetch_max(above.depth, Relaxed);
        (self.journey, self.depth) = (above.journey, above.depth);
        self.account = above.account.and_then(|account| account.upgrade());
        self.deadline = self.deadline.into_iter().chain(above.deadline).min();
        self.max_wait = above.max_wait;
        if !has_priority {
            self.priority = above.priority;
        }
        if self.intake.inspection.is_some() {
            return;
        }
        if above.inspection.is_some() {
            Arc::make_mut(&mut self.intake).inspection = above.inspection;
        }
        self.format = Format::of(&self.head, &self.intake.inspection().apis);
        let is_unchanged =
            above.read.zip(self.body()).is_some_and(|((uri, read, tokens), body)| {
                std::ptr::eq(&*read, &**body)
                    && uri == self.head.uri
                    && tokens.as_ref() == self.head.extensions.get()
            });
        if is_unchanged {
            self.summary = above.summary.into();
        }
    }

    /// True unless layers of ours further up received this call first.
    pub(crate) fn is_outermost(&self) -> bool {
        self.depth == 0
    }

    /// True unless layers of ours further down have taken this call over.
    pub(crate) fn is_innermost(&self) -> bool {
        self.depth == self.journey.depth.load(Relaxed)
    }
}
