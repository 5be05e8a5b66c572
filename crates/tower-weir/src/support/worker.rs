//! A background task that runs only while there is work for it, on each runtime that brings some.
//!
//! A layer can be shared by several runtimes, and any of them may end, or stand idle between two
//! `block_on` calls. A single task would be stranded there, and calls on the other runtimes with
//! it. So each runtime that needs the work done has a task of its own for it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Default)]
pub(crate) struct Worker {
    tasks: Mutex<Vec<Task>>,
    on_change: Notify,
}

struct Task {
    runtime: runtime::Id,
    /// Work has been brought since the task last tried to stop.
    is_wanted: bool,
}

/// Held by a task for as long as it runs.
pub(crate) struct Running {
    /// `None` once it has stopped.
    worker: Option<Arc<Worker>>,
    runtime: runtime::Id,
}

impl Worker {
    /// Spawns `task`, unless the current runtime has one. Returns true if it did.
    ///
    /// No lock may be held, since a runtime that is shutting down drops the task at once.
    pub(crate) fn start<F>(self: &Arc<Self>, task: impl FnOnce(Running) -> F) -> bool
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let handle = Handle::current();
        let (runtime, mut tasks) = (handle.id(), self.tasks.lock());
        if let Some(running) = tasks.iter_mut().find(|task| task.runtime == runtime) {
            running.is_wanted = true;
            return false;
        }
        tasks.push(Task { runtime, is_wanted: false });
        drop(tasks);
        handle.spawn(task(Running { worker: Some(self.clone()), runtime }));
        true
    }

    /// Makes every task look at its work again.
    pub(crate) fn wake(&self) {
        self.on_change.notify_waiters();
    }

    /// Completes at the next [`wake`](Self::wake). A task makes this before it looks at its work,
    /// so that it misses no change.
    pub(crate) fn woken(&self) -> Notified<'_> {
        self.on_change.notified()
    }
}

impl Running {
    /// Returns true if the task may end. If work was brought meanwhile, it must look again.
    pub(crate) fn try_stop(&mut self) -> bool {
        let Some(worker) = &self.worker else { return true };
        let mut tasks = worker.tasks.lock();
        let is_own = |task: &Task| task.runtime == self.runtime;
        if tasks.iter_mut().any(|task| is_own(task) && std::mem::take(&mut task.is_wanted)) {
            return false;
        }
        tasks.retain(|task| !is_own(task));
        drop(tasks);
        self.worker = None;
        true
    }

    /// False once [`try_stop`](Self::try_stop) has succeeded.
    pub(crate) fn is_running(&self) -> bool {
        self.worker.is_some()
    }
}

/// A task also ends by being dropped with its runtime.
impl Drop for Running {
    fn drop(&mut self) {
        if let Some(worker) = &self.worker {
            worker.tasks.lock().retain(|task| task.runtime != self.runtime);
        }
    }
}
