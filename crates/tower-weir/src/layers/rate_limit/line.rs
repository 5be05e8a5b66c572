//! The groups whose first call waits for a lane, beside the calls in the lane's own queue.
//!
//! A member can be in several groups, and some calls can go to that member alone. So several queues
//! wait for one lane. Each puts its first call in this line, and the lane serves them all by rank.

use std::sync::{Arc, Weak};

use crate::admission::Demand;
use crate::support::worker::Worker;
use crate::wait::Rank;

/// A group's queue. `P` is a lane's permit.
pub(super) trait Claimant<P>: Send + Sync {
    /// Gives a call the permit that a shared store has granted for it.
    fn deliver(&self, rank: Rank, permit: P);
}

/// The first call of one group's queue.
pub(super) struct Place<P> {
    pub(super) rank: Rank,
    pub(super) demand: Demand,
    pub(super) driver: Arc<Worker>,
    pub(super) queue: Weak<dyn Claimant<P>>,
}

pub(super) struct Line<P>(Vec<Place<P>>);

impl<P> Line<P> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    pub(super) fn first(&self) -> Option<&Place<P>> {
        self.0.iter().min_by_key(|place| place.rank)
    }

    pub(super) fn has_ahead_of(&self, rank: Rank) -> bool {
        self.0.iter().any(|place| place.rank < rank)
    }

    /// Returns false if the call is there already.
    pub(super) fn join(&mut self, place: Place<P>) -> bool {
        let is_new = self.0.iter().all(|other| other.rank != place.rank);
        self.0.extend(is_new.then_some(place));
        is_new
    }

    pub(super) fn take(&mut self, rank: Rank) -> Option<Place<P>> {
        let index = self.0.iter().position(|place| place.rank == rank)?;
        Some(self.0.swap_remove(index))
    }

    /// Has each group try its first call again.
    pub(super) fn wake(&self) {
        self.0.iter().for_each(|place| place.driver.wake());
    }
}
