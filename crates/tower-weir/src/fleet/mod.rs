//! Sharing quotas and budgets between processes.
//!
//! Each lane or budget has a `Link`, whose task has one exchange with the store at a time. An
//! exchange tells what its `Book`s have to report, and asks leave for the calls that wait.

mod book;
mod link;
pub mod seam;
mod tally;

pub(crate) use book::Book;
pub(crate) use link::{Link, Needs, Party, Step};
pub(crate) use tally::{Shape, Tally, View};

use std::time::Duration;

use seam::{FleetStore, Millis};

use crate::support::setting::{FOREVER, Hook};

pub(crate) type Store = Hook<dyn FleetStore>;

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_secs_f64() * 1000.0
}

/// Zero for a negative time.
pub(crate) fn duration(millis: Millis) -> Duration {
    Duration::try_from_secs_f64(millis.max(0.0) / 1000.0).unwrap_or(FOREVER)
}

/// The same moment on the store's clock and on ours, to turn times of one into the other.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub(crate) there: Millis,
    pub(crate) here: crate::support::clock::Time,
}

impl Now {
    pub(crate) fn to_store(self, time: crate::support::clock::Time) -> Millis {
        self.there + millis(time) - millis(self.here)
    }

    pub(crate) fn to_local(self, time: Millis) -> crate::support::clock::Time {
        duration(millis(self.here) + time - self.there)
    }
}
