//! One step of a call's way through its route: a target that stands alone, or a group.

use std::sync::Arc;
use std::time::Duration;

use super::answer::Answer;
use super::table::Entry;
use crate::call::{
    Call, Candidate, Candidates, GroupCall, InnerError, Next, OPENING_BYTES, Reply, SendWatch,
};

/// The targets of a step that take the call.
#[derive(Clone)]
pub(super) struct Choice<'a> {
    pub(super) entries: Vec<&'a Entry>,
    /// Its answer is not from the route's first choice.
    pub(super) is_fallback: bool,
}

/// A step that a call has reached.
pub(super) struct Step<'a> {
    pub(super) choice: Choice<'a>,
    /// For a group. They stand in the order of the entries.
    pub(super) candidates: Option<Arc<Candidates>>,
}

/// How a step is to be asked.
#[derive(Clone, Copy)]
pub(super) struct Asking {
    /// The call has somewhere else to go, so it waits for quota only within the step's `max_wait`.
    pub(super) has_next: bool,
    /// How long to hold a stream's opening, to see whether it fails before any content.
    pub(super) hold: Duration,
    /// It is one more attempt beside another, and goes only if it can at once.
    pub(super) is_hedge: bool,
}

impl<'a> Step<'a> {
    /// `None` if the call cannot be changed to suit any member.
    pub(super) fn new(mut choice: Choice<'a>, call: &Call) -> Option<Self> {
        let Some(group) = choice.entries.first()?.target.group.clone() else {
            return Some(Self { choice, candidates: None });
        };
        let mut list = Vec::new();
        choice.entries.retain(|Entry { member, .. }| {
            let request =
                member.destination.summary_of(&call.head, call.summary(), member.priced_as());
            let candidate =
                request.map(|it| Candidate { member: member.clone(), request: it.into() });
            let suits = candidate.is_some();
            list.extend(candidate);
            suits
        });
        (!list.is_empty())
            .then(|| Self { choice, candidates: Some(Candidates::new(group.text, list)) })
    }

    /// The target that the last attempt went to, or the first if none has been made.
    pub(super) fn current(&self) -> &'a Entry {
        let last = self.candidates.as_ref().and_then(|candidates| candidates.last());
        self.choice.entries[last.unwrap_or(0)]
    }

    /// The members other than the current one that the call may still go to.
    pub(super) fn others(&self) -> Choice<'a> {
        let left = self.candidates.iter().flat_map(|candidates| candidates.left());
        let entries = left.map(|index| self.choice.entries[index]);
        let entries = entries.filter(|&entry| !std::ptr::eq(entry, self.current())).collect();
        Choice { entries, ..self.choice }
    }

    /// Passes the call down, for the layers below to make one attempt or several. `None` if it
    /// cannot be changed to suit the target.
    pub(super) async fn ask<E: InnerError>(
        &self,
        call: &Call,
        next: &Next<E>,
        asking: Asking,
    ) -> Option<Answer<'a, E>> {
        let entries = &self.choice.entries;
        let mut routed = match &self.candidates {
            None => call.addressed_to(&entries[0].member)?,
            Some(candidates) => {
                let mut routed = call.copy()?;
                routed.group = Some(GroupCall::new(candidates.clone()));
                routed
            }
        };
        let add = |sum: u64, entry: &&Entry| Some(sum.saturating_add(entry.member.attempts?));
        let attempts = entries.iter().try_fold(0, add);
        routed.terms.attempts = attempts.or(call.terms.attempts);
        if asking.has_next {
            let longest = entries.iter().map(|entry| entry.target.max_wait.get()).max();
            routed.max_wait = call.max_wait.into_iter().chain(longest).min();
        }
        if asking.is_hedge {
            routed.max_wait = Some(Duration::ZERO);
            routed.terms.attempts = Some(1);
            routed.terms.is_hedge = true;
        }

        let send = SendWatch::start(&call.state);
        let mut result: Result<Reply, E> = next.call(&mut routed).await;
        if let Ok(reply) = result.as_mut().map_err(drop)
            && !asking.hold.is_zero()
        {
            reply.hold_opening(asking.hold, OPENING_BYTES).await;
        }
        let (entry, is_fallback) = (self.current(), self.choice.is_fallback);
        Some(Answer { result, entry, is_fallback, is_sent: send.is_sent() })
    }
}
