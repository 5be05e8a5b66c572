//! Choosing the member of a group that a call should go to.
//!
//! Each account has a prompt cache of its own, and a cached token costs about a tenth. So of the
//! members that can take a call now, the one that has seen most of its prompt is best, and after
//! that the one with most room. A call that has only just arrived waits a little for a better one.

use std::cmp::{Ordering, Reverse};
use std::time::Duration;

use super::cause::NotUntil;
use super::prompt_cache::Seen;
use crate::support::clock::Time;

/// How long after its arrival a call may still wait for the member that has its prompt cached. It
/// counts from the arrival, so that a backlog never waits for one member while others stand idle.
pub(crate) const CACHE_PATIENCE: Duration = Duration::from_secs(1);

/// With no limits, a member is never full, and would get every call that shares a system prompt.
/// So its cache counts only while it has at most twice the calls of the least busy one, and this
/// many more.
const SPARE_CALLS: u64 = 4;

/// What a lane can do for a call. Asking for this books nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub(crate) not_until: NotUntil,
    pub(crate) seen: Seen,
    /// The share of its fullest quota that is free, or `None` if it knows of no limit.
    pub(crate) room: Option<f64>,
    pub(crate) in_flight: u64,
    /// Of members that are otherwise equal, the one with the lowest is next.
    pub(crate) last_turn: u64,
}

/// The index of the offer to take, now or when its time has come. `None` if no lane has room now,
/// so that the call should wait for all of them.
pub(crate) fn choose(offers: &[Offer], waits_until: Time, now: Time) -> Option<usize> {
    let ready = || offers.iter().filter(|offer| offer.not_until.likely <= now);
    let fewest_calls = ready().map(|offer| offer.in_flight).min()?;
    let seen = |offer: &Offer| {
        let is_crowded = offer.room.is_none() && offer.in_flight > 2 * fewest_calls + SPARE_CALLS;
        if is_crowded { Seen::default() } else { offer.seen }
    };
    let compare = |a: &Offer, b: &Offer| -> Ordering {
        let first = |offer: &Offer| (seen(offer), offer.not_until.likely <= now);
        let room = |offer: &Offer| offer.room.unwrap_or(1.0);
        let last = |offer: &Offer| Reverse((offer.in_flight, offer.last_turn));
        first(a).cmp(&first(b)).then(room(a).total_cmp(&room(b))).then(last(a).cmp(&last(b)))
    };
    let in_time = offers.iter().enumerate();
    let in_time = in_time.filter(|(_, offer)| offer.not_until.likely <= waits_until.max(now));
    // Of equals, the one that the route lists first is taken.
    in_time.rev().max_by(|(_, a), (_, b)| compare(a, b)).map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::cause::Cause;

    const NOW: Time = Time::from_secs(10);

    fn offer(tokens_seen: u64, room: Option<f64>, in_flight: u64) -> Offer {
        let seen = Seen { has_cache_key: false, tokens: tokens_seen };
        Offer { not_until: NotUntil::NOW, seen, room, in_flight, last_turn: 0 }
    }

    #[test]
    fn a_cache_counts_until_a_member_with_no_limit_is_crowded() {
        let chosen = |room, calls| choose(&[offer(0, room, 3), offer(500, room, calls)], NOW, NOW);
        assert_eq!([chosen(None, 10), chosen(None, 11)], [Some(1), Some(0)]);
        assert_eq!(chosen(Some(0.5), 1000), Some(1));
    }

    #[test]
    fn a_call_waits_for_a_cache_and_not_for_more_room() {
        let later = NotUntil::certain(NOW + CACHE_PATIENCE, Cause::Queue);
        let chosen = |tokens_seen, waits_until| {
            let soon = Offer { not_until: later, ..offer(tokens_seen, Some(0.9), 0) };
            choose(&[soon, offer(0, Some(0.1), 0)], waits_until, NOW)
        };
        assert_eq!(chosen(500, NOW + CACHE_PATIENCE), Some(0));
        assert_eq!([chosen(0, NOW + CACHE_PATIENCE), chosen(500, NOW)], [Some(1); 2]);
    }
}
