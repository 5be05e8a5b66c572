//! Caching each input by itself.
//!
//! An entry is the body of a response to that one input, with no usage.

use std::sync::Arc;

use futures_util::future::join_all;
use http::header::{CACHE_STATUS, CONTENT_TYPE};
use http::{HeaderValue, Response};

use super::merged::{reply_with, vectors_in};
use crate::call::{Call, Reply, Reuse, Source};
use crate::provider::{Ending, Inputs, Portion, Tokens, Usage, Vectors, Verdict};
use crate::support::store::{Identity, Key, Store, Version};

/// What the cache has for each of a call's inputs.
pub(super) struct CachedInputs {
    store: Arc<Store>,
    entries: Vec<Lookup>,
}

/// One input's place in the cache, and what was there.
struct Lookup {
    key: Key,
    found: Option<Vectors>,
}

impl CachedInputs {
    /// `None` if there is no cache for this call. `options` identifies all of it but its inputs.
    pub(super) async fn look_up(call: &Call, options: Identity, inputs: &Inputs) -> Option<Self> {
        let (reuse, reach) = (call.reuse(), call.reach());
        let store = call.settings.store.clone().filter(|_| reuse != Reuse::NoStore)?;
        let entries = join_all(inputs.each.iter().map(|input| {
            let digest = blake3::keyed_hash(options.as_bytes(), input);
            let key = Key { identity: (*digest.as_bytes()).into(), reach };
            let store = &store;
            async move {
                let found = if reuse == Reuse::Any { store.get(key).await } else { None };
                let fresh = found.filter(|found| store.is_fresh(found));
                Lookup { key, found: fresh.and_then(|found| Vectors::read(&found.value, 1)) }
            }
        }));
        let entries = entries.await;
        let mut known = Self { store, entries };
        if known.found().next().is_some_and(|first| !known.all_match(first)) {
            known.forget();
        }
        Some(known)
    }

    /// The whole answer, if every input is known.
    pub(super) fn answer(&self, call: &Call) -> Option<Reply> {
        let first = self.found().next().filter(|_| self.missing().next().is_none())?;
        let body = first.body_with(self.found().flat_map(|found| &found.each), &Portion::NONE);
        let (mut head, ()) = Response::new(()).into_parts();
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        head.headers.insert(CACHE_STATUS, HeaderValue::from_static("weir-inputs; hit"));
        let mut record = call.state.record();
        record.origin.source = Source::Cache;
        record.origin.has_cached_parts = true;
        drop(record);
        Some(reply_with(head, body, Ending::kept(Some(Usage::default()), None)))
    }

    /// A call for the inputs that are not known.
    pub(super) fn request_for_rest(&self, call: &Call, inputs: &Inputs) -> (Call, Inputs) {
        let (mut head, mut rest) = (call.head.clone(), inputs.clone());
        let mut entries = self.entries.iter();
        rest.each.retain(|_| entries.next().is_some_and(|entry| entry.found.is_none()));
        if let Some(body) = call.body().filter(|_| rest.each.len() == inputs.each.len()) {
            return (call.derive(head, body.clone()), rest);
        }
        head.extensions.remove::<Tokens>();
        (call.derive(head, rest.body_with(rest.each.iter())), rest)
    }

    /// Keeps the vectors in the reply to [`Self::request_for_rest`], and adds the known ones.
    ///
    /// `None` if the two cannot be joined. Then nothing is known any more.
    pub(super) fn complete(&mut self, call: &Call, reply: Reply) -> Option<Reply> {
        let fetched = vectors_in(&reply, self.missing().count());
        if let Some(fetched) = fetched.as_ref().filter(|_| !call.state.record().origin.is_fallback)
        {
            self.keep(fetched);
        }
        if self.found().next().is_none() || reply.verdict() != Verdict::Success {
            return Some(reply);
        }
        let Some(fetched) = fetched.filter(|fetched| self.all_match(fetched)) else {
            self.forget();
            return None;
        };
        let mut new = fetched.each.iter();
        let each = self.entries.iter().filter_map(|entry| match &entry.found {
            Some(found) => found.each.first(),
            None => new.next(),
        });
        let ending = reply.as_whole()?.1.clone();
        let (body, mut head) = (fetched.body_with(each, &Portion::ALL), reply.head);
        head.headers.append(CACHE_STATUS, HeaderValue::from_static("weir-inputs; fwd=partial"));
        call.state.record().origin.has_cached_parts = true;
        Some(reply_with(head, body, ending))
    }

    fn keep(&self, fetched: &Vectors) {
        for (key, vector) in self.missing().zip(&fetched.each) {
            let entry = fetched.body_with([vector], &Portion::NONE);
            if entry.len() <= self.store.max_entry_bytes {
                self.store.put(key, entry.into_boxed_slice().into(), Version::First, None);
            }
        }
    }

    /// The vectors of two models cannot be compared, so one answer must never have both.
    fn all_match(&self, other: &Vectors) -> bool {
        self.found().all(|found| found.model == other.model)
    }

    fn forget(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.found = None);
    }

    fn found(&self) -> impl Iterator<Item = &Vectors> {
        self.entries.iter().filter_map(|entry| entry.found.as_ref())
    }

    fn missing(&self) -> impl Iterator<Item = Key> {
        self.entries.iter().filter(|entry| entry.found.is_none()).map(|entry| entry.key)
    }
}
