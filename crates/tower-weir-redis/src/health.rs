//! Whether Redis works, what its time is, and how large the fleet is.

use std::time::Duration;

use tokio::time::Instant;
use tower_weir::__fleet::{Millis, Phase, RECOVERY, TICK};

/// How long the processes have to tell Redis what they spent without it: one tick to find it back,
/// and one for their lanes to see that.
const RESUMING: Duration = TICK.saturating_mul(2);

/// What a heartbeat has found.
pub(crate) struct Beat {
    pub(crate) time: Millis,
    /// When that time was told. It was read earlier, so the clock that follows is never ahead.
    pub(crate) at: Instant,
    pub(crate) processes: u64,
    /// Redis did not know this process. After the first heartbeat, that means it has lost its keys.
    pub(crate) is_unknown: bool,
}

pub(crate) struct Condition {
    /// From when on counts are shared. `None` while Redis is down.
    shares_from: Option<Instant>,
    pub(crate) outages: u64,
    pub(crate) losses: u64,
    /// When Redis was last found to have lost its keys, or zero.
    pub(crate) lost_at: Millis,
    last: Beat,
}

impl Condition {
    pub(crate) fn new(first: Beat) -> Self {
        Self { shares_from: Some(first.at), outages: 0, losses: 0, lost_at: 0.0, last: first }
    }

    pub(crate) fn phase(&self, now: Instant) -> Phase {
        match self.shares_from {
            None => Phase::Down,
            Some(from) if now < from => Phase::Resuming,
            Some(_) => Phase::Sharing,
        }
    }

    pub(crate) fn processes(&self) -> u64 {
        self.last.processes.max(1)
    }

    pub(crate) fn time(&self, now: Instant) -> Millis {
        self.last.time + now.saturating_duration_since(self.last.at).as_secs_f64() * 1000.0
    }

    /// True if a heartbeat has been made since `time`, and so has found any loss before then.
    pub(crate) fn is_checked_since(&self, time: Millis) -> bool {
        time <= self.last.time
    }

    /// Notes the loss that `beat` has found, if it has found one.
    pub(crate) fn note_loss(&mut self, beat: &Beat) {
        if beat.is_unknown {
            self.losses += 1;
            self.lost_at = beat.time;
        }
    }

    /// Returns true if this begins an outage.
    pub(crate) fn fail(&mut self, now: Instant) -> bool {
        let is_new = self.phase(now) == Phase::Sharing;
        self.outages += u64::from(is_new);
        self.shares_from = None;
        is_new
    }

    pub(crate) fn beat(&mut self, beat: Beat) {
        let from = *self.shares_from.get_or_insert(beat.at + RESUMING);
        // The others may not be back yet.
        let is_recovering = beat.time < self.lost_at + RECOVERY.as_millis() as Millis;
        let known = if beat.at < from || is_recovering { self.last.processes } else { 0 };
        self.last = Beat { processes: beat.processes.max(known), ..beat };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_that_fails_again_while_resuming_is_in_one_outage_with_its_fleet_size_kept() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let beat =
            |seconds, processes| Beat { time: 1e12, at: at(seconds), processes, is_unknown: false };
        let mut condition = Condition::new(beat(0, 4));
        assert!(condition.fail(at(1)));
        condition.beat(beat(2, 1));
        assert_eq!((condition.phase(at(3)), condition.processes()), (Phase::Resuming, 4));
        assert!(!condition.fail(at(3)));
        condition.beat(beat(4, 2));
        condition.beat(beat(6, 3));
        assert_eq!((condition.phase(at(6)), condition.processes()), (Phase::Sharing, 3));
        assert_eq!(condition.outages, 1);
    }
}
