//! Reads and writes the file on tokio's threads for blocking work.
//!
//! A read takes one of a few connections. A write joins a queue at once, and one task at a time
//! empties that queue, so that a burst of answers shares a transaction. Nothing is opened until it
//! is needed, and a connection that cannot be opened is tried again by the next call.

use std::collections::{HashSet, VecDeque};
use std::mem::{Discriminant, discriminant};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::database::{Database, Row};
use super::trouble::Trouble;
use crate::support::backlog::{Backlog, Place};
use crate::support::setting::Count;
use crate::support::store::identity::Identity;
use crate::support::store::tiers::Disk;

/// Reads at once. A read takes microseconds, and a stalled disk can hold only so many threads.
const READERS: usize = 4;

/// The most rows in one transaction, so that other processes get their turn to write.
const ROWS_AT_ONCE: usize = 256;

/// What a file takes before it has any entry, with room to spare.
const EMPTY_FILE_BYTES: u64 = 32 << 10;

pub(crate) struct DiskLimits {
    /// For the file.
    pub(crate) max_bytes: u64,
    /// For the entries that wait to be written.
    pub(crate) max_queued_bytes: Count,
    /// For a read, and for a lock.
    pub(crate) timeout: Duration,
}

pub(crate) struct DiskCache(Arc<File>);

struct File {
    path: PathBuf,
    limits: DiskLimits,
    reads: Arc<Semaphore>,
    /// Connections that no thread is using.
    idle: Mutex<Vec<Database>>,
    backlog: Backlog,
    queue: Mutex<Queue>,
    /// The kinds of trouble that have been logged.
    warned: Mutex<HashSet<Discriminant<Trouble>>>,
}

#[derive(Default)]
struct Queue {
    writes: VecDeque<Write>,
    /// True while a [`Flush`] exists.
    is_flushing: bool,
}

struct Write {
    row: Row,
    _place: Place,
}

/// Empties the queue when it is dropped.
///
/// A runtime that shuts down drops the blocking tasks that have not started, and waits for that.
/// So the last answers of a program that ends are written too.
struct Flush(Arc<File>);

/// What would keep the file at `path` from being used, as the rest of a sentence. This blocks.
pub(crate) fn problem_with(path: &Path, timeout: Duration) -> Option<String> {
    Database::examine(path, timeout).err().map(|trouble| trouble.to_string())
}

impl DiskCache {
    pub(crate) fn new(path: PathBuf, limits: DiskLimits) -> Self {
        Self(Arc::new(File {
            path,
            reads: Arc::new(Semaphore::new(READERS)),
            idle: Mutex::default(),
            backlog: Backlog::new(limits.max_queued_bytes),
            queue: Mutex::default(),
            warned: Mutex::default(),
            limits,
        }))
    }

    async fn read(&self, identity: Identity) -> Option<Bytes> {
        let turn = self.0.reads.clone().acquire_owned().await.ok()?;
        let file = self.0.clone();
        let read = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            file.with_database(|database| database.read(identity)).flatten()
        });
        read.await.ok()?
    }
}

impl Disk for DiskCache {
    fn get(&self, identity: Identity) -> BoxFuture<'_, Option<Bytes>> {
        Box::pin(async move {
            let read = tokio::time::timeout(self.0.limits.timeout, self.read(identity)).await;
            read.inspect_err(|_| self.0.warn(&Trouble::Slow)).ok()?
        })
    }

    fn put(&self, identity: Identity, entry: Bytes, expires: Duration) {
        let file = &self.0;
        // It would push out every other entry, and then itself.
        if entry.len() as u64 + EMPTY_FILE_BYTES > file.limits.max_bytes {
            return file.warn(&Trouble::TooSmall(entry.len()));
        }
        let Some(place) = file.backlog.enter(entry.len()) else { return file.warn(&Trouble::Slow) };
        let row = Row { identity, expires: expires.as_secs() as i64 + 1, entry };
        let was_flushing = {
            let mut queue = file.queue.lock();
            queue.writes.push_back(Write { row, _place: place });
            std::mem::replace(&mut queue.is_flushing, true)
        };
        if !was_flushing {
            drop_off_the_runtime(Flush(file.clone()));
        }
    }
}

/// Closing the last connection copies the log into the file, which blocks.
impl Drop for DiskCache {
    fn drop(&mut self) {
        let idle = std::mem::take(&mut *self.0.idle.lock());
        if !idle.is_empty() {
            drop_off_the_runtime(idle);
        }
    }
}

impl File {
    /// Does `work` with a connection. This blocks.
    fn with_database<T>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T, Trouble>,
    ) -> Option<T> {
        let idle = self.idle.lock().pop();
        let database = idle.map_or_else(|| Database::open(&self.path, self.limits.timeout), Ok);
        let result = database.and_then(|mut database| {
            let result = work(&mut database);
            self.idle.lock().push(database);
            result
        });
        result.inspect_err(|trouble| self.warn(trouble)).ok()
    }

    /// The next transaction's writes. If there are none, the flush is over.
    fn next_writes(&self) -> Option<Vec<Write>> {
        let mut queue = self.queue.lock();
        let count = queue.writes.len().min(ROWS_AT_ONCE);
        queue.is_flushing = count > 0;
        (count > 0).then(|| queue.writes.drain(..count).collect())
    }

    fn warn(&self, trouble: &Trouble) {
        if self.warned.lock().insert(discriminant(trouble)) {
            let path = self.path.display();
            tracing::warn!("the cache on disk misses answers, because {path} {trouble}");
        }
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        let file = &self.0;
        while let Some(writes) = file.next_writes() {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
            let rows = writes.iter().map(|write| &write.row);
            file.with_database(|database| database.write(rows, file.limits.max_bytes, now));
        }
    }
}

/// For a value whose drop blocks. Outside a runtime, there is none to block.
fn drop_off_the_runtime(value: impl Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn_blocking(move || drop(value));
    }
}
