//! Telling one caller's failures from an outage.
//!
//! A caller can make a provider fail, with an input that always gets a 500 or takes too long. So when
//! a circuit has seen enough failures to open, it first asks whose they are. If nearly all are one
//! caller's while another's calls do not fail, only that caller is stopped.

use std::time::Duration;

use super::history::History;
use crate::call::CallerId;
use crate::support::clock::Time;
use crate::support::expiring::Expiring;
use crate::support::last_two::LastTwo;

/// The failures are one caller's if it has this share of them. The rest is room for the others' bad
/// luck, while two equal callers in an outage stay well below it.
const NEARLY_ALL: f64 = 0.75;

#[derive(Default)]
pub(super) struct Callers {
    /// Those that have called, and have not failed since.
    unharmed: LastTwo<CallerId>,
    /// What each caller has added to the circuit's history, from its first failure on.
    failing: Expiring<CallerId, History>,
    /// Who last met a failure that it may have caused itself, if no call has succeeded since.
    last_unsure: Option<CallerId>,
}

impl Callers {
    pub(super) fn note_call(&mut self, caller: CallerId, now: Time) {
        self.unharmed.note(caller, (), now);
    }

    /// True if a failure that may be the caller's own doing counts, as another has just met one too.
    pub(super) fn confirms(&mut self, caller: CallerId) -> bool {
        self.last_unsure.replace(caller).is_some_and(|other| other != caller)
    }

    pub(super) fn add_success(&mut self, caller: CallerId, window: Duration, now: Time) {
        self.last_unsure = None;
        self.note_call(caller, now);
        if let Some(history) = self.failing.get(caller, now) {
            history.add(false, window, now);
        }
    }

    pub(super) fn add_failure(&mut self, caller: CallerId, window: Duration, now: Time) {
        self.note_failure(caller);
        let history = self.failing.get_or_insert(caller, now + window, now, History::default);
        history.add(true, window, now);
        self.failing.keep_until(caller, now + window);
    }

    /// A failure that adds nothing to the history.
    pub(super) fn note_failure(&mut self, caller: CallerId) {
        self.unharmed.forget(caller);
    }

    /// The caller that has nearly all of the failures in `all`, if there is one.
    pub(super) fn most_failing(
        &mut self,
        all: &History,
        window: Duration,
        now: Time,
    ) -> Option<CallerId> {
        self.failing.iter_mut().find_map(|(caller, own)| {
            own.advance(window, now);
            (own.failures as f64 >= NEARLY_ALL * all.failures as f64).then_some(caller)
        })
    }

    /// True if somebody else is calling, and has met no failure.
    pub(super) fn has_unharmed_besides(
        &self,
        caller: CallerId,
        window: Duration,
        now: Time,
    ) -> bool {
        self.unharmed.other_than(caller, window, now).is_some()
    }

    /// Takes the caller's history away, if it has at least this many calls.
    pub(super) fn take_history(
        &mut self,
        caller: CallerId,
        calls: u64,
        now: Time,
    ) -> Option<History> {
        self.failing.get(caller, now).filter(|history| history.calls >= calls)?;
        self.failing.remove(caller)
    }

    /// The circuit's history has begun anew.
    pub(super) fn clear_histories(&mut self) {
        self.failing = Expiring::default();
    }
}
