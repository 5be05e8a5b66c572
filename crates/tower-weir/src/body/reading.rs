//! A bound on the memory of requests that are still being read.
//!
//! A caller can send most of a large body and then stall. If the bound only kept newcomers out, a
//! few such callers would shut everybody out. So when it is passed, the upload that has held the
//! most memory for the longest is ended instead. That is never a small or a quick one.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::support::setting::Count;

/// A body up to this size is not counted. Its connection's own buffers take as much, and most
/// requests then never touch the lock.
const UNCOUNTED_BYTES: usize = 64 << 10;

pub(crate) struct ReadingBound {
    pub(crate) max_bytes: usize,
    uploads: Mutex<Uploads>,
}

#[derive(Default)]
struct Uploads {
    each: Slab<Upload>,
    bytes: usize,
}

struct Upload {
    /// Zero once it has been evicted.
    bytes: usize,
    since: Instant,
    on_eviction: Arc<Notify>,
}

/// One upload's part of the bound, until it is dropped.
pub(super) struct Reading<'a> {
    bound: &'a ReadingBound,
    /// Set once the upload is large enough to count.
    entry: Option<Entry>,
}

struct Entry {
    index: usize,
    on_eviction: Arc<Notify>,
}

impl ReadingBound {
    pub(crate) fn new(max_bytes: Count) -> Self {
        Self { max_bytes: max_bytes.as_usize(), uploads: Mutex::default() }
    }

    pub(super) fn begin(&self) -> Reading<'_> {
        Reading { bound: self, entry: None }
    }
}

impl Reading<'_> {
    /// The upload now takes this much memory. This may evict others, or the upload itself.
    pub(super) fn grow_to(&mut self, bytes: usize) {
        if bytes <= UNCOUNTED_BYTES {
            return;
        }
        let mut uploads = self.bound.uploads.lock();
        let entry = self.entry.get_or_insert_with(|| {
            let on_eviction = Arc::new(Notify::new());
            let upload =
                Upload { bytes: 0, since: Instant::now(), on_eviction: on_eviction.clone() };
            Entry { index: uploads.each.insert(upload), on_eviction }
        });
        let before = std::mem::replace(&mut uploads.each[entry.index].bytes, bytes);
        uploads.bytes = uploads.bytes - before + bytes;
        uploads.evict_down_to(self.bound.max_bytes);
    }

    /// Completes if the upload must give up its memory.
    pub(super) async fn evicted(&self) {
        match &self.entry {
            Some(entry) => entry.on_eviction.notified().await,
            None => std::future::pending().await,
        }
    }
}

impl Uploads {
    /// An upload that is alone stays, however large, since `max_body_bytes` bounds it.
    fn evict_down_to(&mut self, max_bytes: usize) {
        let now = Instant::now();
        // A millisecond is added so that sizes decide among uploads that began together.
        let held = |upload: &Upload| ((now - upload.since).as_millis() + 1) * upload.bytes as u128;
        while self.bytes > max_bytes
            && let Some((_, worst)) = self.each.iter_mut().max_by_key(|(_, upload)| held(upload))
            && worst.bytes < self.bytes
        {
            self.bytes -= std::mem::take(&mut worst.bytes);
            worst.on_eviction.notify_one();
        }
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        if let Some(entry) = &self.entry {
            let mut uploads = self.bound.uploads.lock();
            uploads.bytes -= uploads.each.remove(entry.index).bytes;
        }
    }
}
