//! Having idle members look at their records, in case the store has lost what they spent.
//!
//! A member tells a store that has lost its record all of its spending again, but it learns of the
//! loss only in an exchange. An idle member has no task and makes none, and the rest of the fleet
//! would spend its money a second time. So a member that stops with spending leaves a note here, and
//! one task for the whole layer starts the members again in turn, each for one exchange.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::protocol::{FleetStore, Phase, TICK};
use crate::support::setting::Hook;
use crate::support::worker::{Running, Worker};

/// How many members are started at once, which bounds the load that idle ones put on the store.
/// With up to this many, each looks once in a [`TICK`]. With more, they look less often.
const BATCH: usize = 100;
/// After an outage or a known loss, all members look once at this pace: 5,000 in a second.
const HURRIED_PAUSE: Duration = Duration::from_millis(20);

/// Starts one idle member. Returns false if that no longer exists.
pub(super) type Restart = Box<dyn FnOnce() -> bool + Send>;

pub(super) struct Rechecks {
    store: Hook<dyn FleetStore>,
    /// The one that has been idle longest comes first.
    idle: Mutex<VecDeque<Restart>>,
    worker: Arc<Worker>,
}

impl Rechecks {
    pub(super) fn new(store: Hook<dyn FleetStore>) -> Arc<Self> {
        Arc::new(Self { store, idle: Mutex::default(), worker: Arc::default() })
    }

    /// Notes a member that has stopped.
    pub(super) fn add(&self, restart: Restart) {
        self.idle.lock().push_back(restart);
    }

    /// Sees to it that the current runtime has the task. No lock may be held.
    pub(super) fn keep_running(self: &Arc<Self>) {
        self.worker.start(|running| self.clone().run(running));
    }

    async fn run(self: Arc<Self>, mut running: Running) {
        // The store may have been upset while no task ran, so the first round is a hurried one.
        let mut upsets = None;
        // How many members have yet to look since the last upset.
        let mut hurried = 0usize;
        loop {
            sleep(if hurried > 0 { HURRIED_PAUSE } else { TICK }).await;
            let (health, idle) = (self.store.0.health(), self.idle.lock().len());
            if idle == 0 && running.try_stop() {
                return;
            }
            if health.phase == Phase::Down {
                hurried = 0;
                continue;
            }
            if upsets.replace(health.upsets()) != Some(health.upsets()) {
                hurried = idle;
            }
            self.restart_some(idle);
            hurried = hurried.saturating_sub(BATCH);
        }
    }

    /// Starts a batch of the first `idle` members. Those that no longer exist cost nothing.
    fn restart_some(&self, idle: usize) {
        let mut started = 0;
        for _ in 0..idle {
            let Some(restart) = self.idle.lock().pop_front() else { return };
            started += usize::from(restart());
            if started == BATCH {
                return;
            }
        }
    }
}
