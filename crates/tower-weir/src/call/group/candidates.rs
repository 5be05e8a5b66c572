//! The members that one call may go to, and which of them it has tried.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::member::{Member, next_number};
use crate::call::reply::Refusal;
use crate::provider::Summary;
use crate::support::worker::Worker;

/// A member that a call may go to.
pub(crate) struct Candidate {
    pub(crate) member: Arc<Member>,
    /// The call's summary, with the member's host and model.
    pub(crate) request: Arc<Summary>,
}

/// One call's candidates. They last over all of its attempts, and are known by their indexes.
pub(crate) struct Candidates {
    pub(crate) group: Arc<str>,
    pub(crate) list: Vec<Candidate>,
    progress: Mutex<Progress>,
}

struct Progress {
    each: Vec<Tried>,
    /// The candidate that each attempt went to, in their order.
    bound: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Tried {
    attempts: u32,
    is_ruled_out: bool,
}

impl Candidates {
    pub(crate) fn new(group: Arc<str>, list: Vec<Candidate>) -> Arc<Self> {
        let progress = Progress { each: vec![Tried::default(); list.len()], bound: Vec::new() };
        Arc::new(Self { group, list, progress: Mutex::new(progress) })
    }

    /// The call will not go to this candidate again.
    pub(crate) fn rule_out(&self, index: usize) {
        self.progress.lock().each[index].is_ruled_out = true;
    }

    /// The call will not go again to any candidate that it has been to.
    pub(crate) fn rule_out_tried(&self) {
        for tried in &mut self.progress.lock().each {
            tried.is_ruled_out |= tried.attempts > 0;
        }
    }

    /// The indexes of the candidates that the call may still go to.
    pub(crate) fn left(&self) -> Vec<usize> {
        let progress = self.progress.lock();
        (0..self.list.len()).filter(|&index| !progress.each[index].is_ruled_out).collect()
    }

    /// True if a member that seems well has not been tried, so that a retry need not wait.
    pub(crate) fn has_untried(&self) -> bool {
        // If an attempt has gone to one a second time, the untried ones cannot take the call.
        if self.progress.lock().each.iter().any(|tried| tried.attempts > 1) {
            return false;
        }
        let now = Instant::now();
        self.left().into_iter().any(|index| self.preference(index, now) == Preference::BEST)
    }

    /// How many attempts have been bound to a member.
    pub(crate) fn attempts(&self) -> u32 {
        self.progress.lock().bound.len() as u32
    }

    /// The candidate that the last attempt went to.
    pub(crate) fn last(&self) -> Option<usize> {
        self.progress.lock().bound.last().copied()
    }

    /// The candidate that an attempt went to. They are counted from zero.
    pub(crate) fn of_attempt(&self, attempt: u32) -> Option<usize> {
        self.progress.lock().bound.get(attempt as usize).copied()
    }

    /// How many attempts have gone to one candidate.
    pub(crate) fn attempts_at(&self, index: usize) -> u32 {
        self.progress.lock().each[index].attempts
    }

    fn preference(&self, index: usize, now: Instant) -> Preference {
        let state = &self.list[index].member.state;
        let is_resting = state.record.lock().health.rests_until(now).is_some();
        Preference { is_removed: state.is_removed(), is_resting, attempts: self.attempts_at(index) }
    }

    pub(super) fn note_attempt(&self, index: usize) {
        let mut progress = self.progress.lock();
        progress.bound.push(index);
        let tried = &mut progress.each[index];
        tried.attempts += 1;
        let most = self.list[index].member.attempts;
        tried.is_ruled_out |= most.is_some_and(|most| u64::from(tried.attempts) >= most);
    }
}

/// How gladly a call goes to a candidate. The least is best, and a call waits for the best that it
/// can get. Otherwise a member that fails at once, and so always has room, would get every retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Preference {
    is_removed: bool,
    is_resting: bool,
    /// How often this call has been there.
    attempts: u32,
}

impl Preference {
    const BEST: Self = Self { is_removed: false, is_resting: false, attempts: 0 };
}

/// A layer's say in which candidates a call may go to. It is asked when the call is bound, which may
/// be long after the call has passed that layer.
pub(crate) trait Gate: Send + Sync {
    /// If the call may not go to this candidate now, when to ask again.
    fn closed_until(&self, index: usize) -> Option<Instant>;

    /// True if this candidate may be open to other callers while it is closed to this one.
    fn is_callers_own(&self, index: usize) -> bool;

    /// The refusal for a call that finds this candidate closed, and no other open. `None` if the
    /// call should wait.
    fn refusal(&self, index: usize) -> Option<Refusal>;

    /// The call is being bound to this candidate. Returns false if that has just closed.
    fn enter(&self, index: usize) -> bool;
}

/// What a call carries until it is bound to a member.
#[derive(Clone)]
pub(crate) struct GroupCall {
    pub(crate) candidates: Arc<Candidates>,
    pub(crate) gates: Vec<Arc<dyn Gate>>,
}

/// Where a call could go now.
#[derive(Default)]
pub(crate) struct Choices {
    pub(crate) open: Vec<Choice>,
    /// When a member that is closed or resting may be used again.
    pub(crate) changes_at: Option<Instant>,
    /// Some candidate is closed to this call's caller, and may be open to others.
    pub(crate) has_own_closed: bool,
    /// The gate that opens soonest.
    closed: Option<ClosedGate>,
}

#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub(crate) index: usize,
    pub(crate) preference: Preference,
    /// Of members that are otherwise equal, the one with the lowest is next.
    pub(crate) last_turn: u64,
}

struct ClosedGate {
    gate: Arc<dyn Gate>,
    index: usize,
    until: Instant,
}

impl Choices {
    /// True if some candidate is only closed for now.
    pub(crate) fn has_closed(&self) -> bool {
        self.closed.is_some()
    }

    /// The refusal for a call that can use none of the open candidates, unless it should wait for
    /// a closed one.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.closed.as_ref().and_then(|closed| closed.gate.refusal(closed.index))
    }
}

impl GroupCall {
    pub(crate) fn new(candidates: Arc<Candidates>) -> Self {
        Self { candidates, gates: Vec::new() }
    }

    pub(crate) fn choices(&self, now: Instant) -> Choices {
        let mut choices = Choices::default();
        let mut changes = Vec::new();
        for index in self.candidates.left() {
            let closed = self.gates.iter().find_map(|gate| {
                gate.closed_until(index).map(|until| ClosedGate {
                    gate: gate.clone(),
                    index,
                    until,
                })
            });
            if let Some(closed) = closed {
                changes.push(closed.until);
                choices.has_own_closed |= closed.gate.is_callers_own(index);
                choices.closed =
                    choices.closed.into_iter().chain([closed]).min_by_key(|it| it.until);
                continue;
            }
            let preference = self.candidates.preference(index, now);
            let record = self.candidates.list[index].member.state.record.lock();
            changes.extend(record.health.rests_until(now));
            choices.open.push(Choice { index, preference, last_turn: record.last_turn });
        }
        Choices { changes_at: changes.into_iter().min(), ..choices }
    }

    /// Has `driver` woken when a candidate becomes usable sooner than [`Self::choices`] has said.
    pub(crate) fn watch(&self, driver: &Arc<Worker>) {
        self.candidates.list.iter().for_each(|candidate| candidate.member.state.watch(driver));
    }

    /// Takes a candidate's turn for this call. Returns false if a gate has just closed.
    pub(crate) fn enter(&self, index: usize) -> bool {
        if !self.gates.iter().all(|gate| gate.enter(index)) {
            return false;
        }
        let mut record = self.candidates.list[index].member.state.record.lock();
        record.health.note_attempt(Instant::now());
        record.last_turn = next_number();
        true
    }
}
