//! How soon a call should go, and how long it may take.
//!
//! A call that has one caller has that caller's priority and deadline. A call that several callers
//! share must be as urgent as the most urgent of them, and as patient as the most patient. Callers
//! can join while it waits, so a layer that waits asks again whenever it wakes.

use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use super::extensions::Priority;
use crate::support::clock::before;

/// The priority and the deadline of a call, as one layer sees them.
#[derive(Clone, Default)]
pub(crate) struct Urgency {
    /// The caller's priority. One who joins the call can only raise it.
    pub(crate) own_priority: Priority,
    /// A deadline that nobody who joins the call can put off.
    pub(crate) own_deadline: Option<Instant>,
    /// Set below a layer that shares the call among callers.
    shared: Option<Arc<SharedUrgency>>,
}

/// The urgency of all the callers that share one call.
pub(crate) struct SharedUrgency {
    /// That of the caller who began the call, which may itself be a shared one.
    first: Urgency,
    followers: Mutex<Option<Followers>>,
    on_raise: Notify,
}

/// The callers that have joined a call, taken together.
#[derive(Clone, Copy)]
struct Followers {
    highest_priority: Priority,
    /// `None` if one of them has no deadline.
    last_deadline: Option<Instant>,
}

impl Urgency {
    pub(crate) fn new(priority: Priority, deadline: Option<Instant>) -> Self {
        Self { own_priority: priority, own_deadline: deadline, shared: None }
    }

    /// The highest priority of the callers that wait for the call.
    pub(crate) fn priority(&self) -> Priority {
        self.priority_of_followers().map_or(self.own_priority, |it| it.max(self.own_priority))
    }

    /// When the last of the callers that wait for the call gives up.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        earlier(self.own_deadline, self.shared.as_ref().and_then(|shared| shared.deadline()))
    }

    /// True if waiting until `time` would be in vain.
    pub(crate) fn is_due_by(&self, time: Instant) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= time)
    }

    /// The own deadline as it would be if the call had to end by `time` too.
    pub(crate) fn own_deadline_or(&self, time: Option<Instant>) -> Option<Instant> {
        earlier(self.own_deadline, time)
    }

    /// Runs `future`, and gives up on it at the deadline, wherever that has moved meanwhile.
    pub(crate) async fn before_deadline<F: Future>(&self, future: F) -> Option<F::Output> {
        let mut future = pin!(future);
        loop {
            let output = before(self.deadline(), &mut future).await;
            if output.is_some() || self.is_due_by(Instant::now()) {
                return output;
            }
        }
    }

    /// Lets other callers join the call from here on, through the value that is returned.
    pub(crate) fn share(&mut self) -> Arc<SharedUrgency> {
        let own_priority = self.own_priority;
        let first = std::mem::take(self);
        let shared =
            Arc::new(SharedUrgency { first, followers: Mutex::new(None), on_raise: Notify::new() });
        *self = Self { own_priority, own_deadline: None, shared: Some(shared.clone()) };
        shared
    }

    /// True if this is the very call that `shared` was made for, seen further down.
    pub(crate) fn is_below(&self, shared: &SharedUrgency) -> bool {
        self.shared
            .as_deref()
            .is_some_and(|own| std::ptr::eq(own, shared) || own.first.is_below(shared))
    }

    /// Completes when the priority may have risen. It sees every rise from the moment when it is
    /// made, so make it before reading the priority. `None` if nobody can join the call.
    pub(crate) fn raised(&self) -> Option<Notified<'_>> {
        Some(self.shared.as_ref()?.signal().notified())
    }

    fn priority_of_followers(&self) -> Option<Priority> {
        let shared = self.shared.as_ref()?;
        let own = shared.followers.lock().map(|followers| followers.highest_priority);
        own.max(shared.first.priority_of_followers())
    }
}

impl SharedUrgency {
    /// Another caller waits for the call.
    pub(crate) fn join(&self, follower: &Urgency) {
        let (priority, deadline) = (follower.priority(), follower.deadline());
        let mut followers = self.followers.lock();
        let before = *followers;
        *followers = Some(match before {
            None => Followers { highest_priority: priority, last_deadline: deadline },
            Some(others) => Followers {
                highest_priority: others.highest_priority.max(priority),
                last_deadline: later(others.last_deadline, deadline),
            },
        });
        drop(followers);
        if before.is_none_or(|others| others.highest_priority < priority) {
            self.signal().notify_waiters();
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let (first, followers) = (self.first.deadline(), *self.followers.lock());
        followers.map_or(first, |followers| later(first, followers.last_deadline))
    }

    /// Where shared calls are nested, all use the outermost signal, so a layer listens to one.
    fn signal(&self) -> &Notify {
        self.first.shared.as_ref().map_or(&self.on_raise, |outer| outer.signal())
    }
}

/// The earlier of two deadlines, where `None` means never.
fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}

/// The later of two deadlines, where `None` means never.
fn later(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    Some(one?.max(other?))
}
