//! Keeping an answer as it passes.
//!
//! The caller gets each frame at once, and a copy is put together beside it. The copy is stored when
//! the call ends complete, and stored again if more data follow a stream's terminal event.

use std::sync::Arc;

use bytes::Bytes;

use super::{entry, usage};
use crate::body::Joined;
use crate::call::{CallState, Observer, Recorder, Reply};
use crate::provider::{Ending, Verdict};
use crate::support::store::{Key, Lease, Store};

/// Keeps an answer under `key`. Other processes wait for it until `lease` is dropped.
pub(super) fn recorder(store: Arc<Store>, key: Key, lease: Option<Lease>) -> Recorder {
    let lease = lease.map(Arc::new);
    Arc::new(move |state: &CallState, reply: &mut Reply| {
        let origin = state.record().origin.clone();
        if reply.verdict() != Verdict::Success || origin.is_fallback || origin.has_cached_parts {
            return;
        }
        let head = entry::encode_head(origin.target.as_ref(), &reply.head.headers);
        reply.observe(Recording {
            head,
            body: Some(Joined::default()),
            kept: None,
            store: store.clone(),
            key,
            lease: lease.clone(),
        });
    })
}

struct Recording {
    head: Vec<u8>,
    /// `None` once it is known that this answer will not be kept.
    body: Option<Joined>,
    kept: Option<Kept>,
    store: Arc<Store>,
    key: Key,
    lease: Option<Arc<Lease>>,
}

/// What was stored when the call ended.
struct Kept {
    ending: Ending,
    body_len: usize,
}

impl Recording {
    fn keep(&mut self, ending: &Ending) {
        let (Some(body), lease) = (&self.body, self.lease.take()) else { return };
        let entry = entry::encode(ending, &self.head, body.as_slice());
        self.store.put(self.key, entry, usage::version_for(ending), lease);
        self.kept = Some(Kept { ending: ending.clone(), body_len: body.len() });
    }
}

impl Observer for Recording {
    fn data(&mut self, data: &Bytes) {
        match &mut self.body {
            Some(body) if body.len() + data.len() <= self.store.max_entry_bytes => {
                body.push_within(data.clone(), self.store.max_entry_bytes);
            }
            _ => (self.body, self.lease) = (None, None),
        }
    }

    /// Some callers hang up at a stream's terminal event, so this cannot wait for the close.
    fn end(&mut self, ending: &Ending) {
        self.body.take_if(|_| !ending.is_complete);
        self.keep(ending);
    }

    fn close(&mut self) {
        if let Some(Kept { ending, body_len }) = self.kept.take()
            && self.body.as_ref().is_some_and(|body| body.len() > body_len)
        {
            self.keep(&ending);
        }
    }
}
