//! Calls that a layer makes in place of the one that it was given.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;

use super::Call;
use crate::provider::PricedAs;

impl Call {
    /// Another request in the same format, on the same journey and account. This one stays whole.
    ///
    /// Its answer is not yet the answer to this call, so it has no recorder.
    pub(crate) fn derive(&self, mut head: Parts, body: Bytes) -> Self {
        if let Some(length) = head.headers.get_mut(CONTENT_LENGTH) {
            *length = body.len().into();
        }
        let is_same = head.uri == self.head.uri
            && head.extensions.get::<PricedAs>() == self.head.extensions.get()
            && self.body().is_some_and(|own| std::ptr::eq(&**own, &*body));
        Self {
            head,
            body: body.into(),
            keep: false,
            is_spent: false,
            journey: self.journey.clone(),
            mask: self.mask.clone(),
            recorder: None,
            account: self.account.clone(),
            intake: self.intake.clone(),
            format: self.format.clone(),
            summary: if is_same { self.summary.clone() } else { OnceLock::new() },
            identity: OnceLock::new(),
            ..*self
        }
    }

    /// Gives this call a journey of its own, as urgent and as patient as the callers it stands for.
    pub(crate) fn stand_for<'a>(&mut self, callers: impl Iterator<Item = &'a Self>) {
        self.journey = Arc::default();
        self.journey.depth.store(self.depth, Relaxed);
        callers.for_each(|caller| self.journey.join(caller.priority(), caller.deadline()));
    }
}
