//! Making a call one that goes to a certain member, and learning from how that ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::candidates::GroupCall;
use super::health::Sign;
use super::member::Member;
use crate::call::reply::{Refusal, RefusalKind, Reply};
use crate::call::request::Call;
use crate::provider::{Fault, Owner, PricedAs, Usage, Verdict};
use crate::support::telemetry;

/// How often a call that waits for a circuit looks again, where no limiter has it in a queue.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// A request extension with the target that the request has been rewritten for. As an extension, it
/// also reaches our layers below a foreign one.
#[derive(Clone)]
struct BoundTo(Arc<Member>);

impl Call {
    /// The member that this call goes to, if that has a lane and a circuit of its own.
    pub(crate) fn member(&self) -> Option<&Arc<Member>> {
        self.head.extensions.get::<BoundTo>().map(|bound| &bound.0)
    }

    /// This call as it is to be sent to `member`, or `None` if it cannot be changed to suit.
    pub(crate) fn addressed_to(&self, member: &Arc<Member>) -> Option<Self> {
        let (mut head, body, mask) =
            member.destination.address(&self.head, self.whole_body()?, self.summary())?;
        head.extensions.remove::<PricedAs>();
        head.extensions.remove::<BoundTo>();
        if let Some(name) = member.priced_as() {
            head.extensions.insert(PricedAs(name));
        }
        if member.is_apart {
            head.extensions.insert(BoundTo(member.clone()));
        }
        let mut call = self.derive(head, body);
        call.group = None;
        call.mask = mask.or(call.mask);
        call.terms.response_timeout = member.response_timeout.or(self.terms.response_timeout);
        Some(call)
    }

    /// The attempt at a candidate whose turn this call has [taken](GroupCall::enter).
    pub(crate) fn bind(&self, group: &GroupCall, index: usize) -> Result<Bound, Refusal> {
        let member = group.candidates.list[index].member.clone();
        group.candidates.note_attempt(index);
        member.state.record.lock().totals.attempts += 1;
        let call = self.addressed_to(&member).ok_or_else(|| {
            let message = format!("the request cannot be rewritten for {}", member.name);
            Refusal::new(RefusalKind::UnreadableRequest, message)
        })?;
        let has_own_key = member.destination.is_anonymous(&self.head);
        Ok(Bound { call, watch: MemberWatch { member, has_own_key, verdict: Verdict::Cancelled } })
    }

    /// Binds the call to the member whose turn it is, where nothing knows which has most room.
    pub(crate) async fn bind_by_turn(&self, group: &GroupCall) -> Result<Bound, Refusal> {
        loop {
            let now = Instant::now();
            let choices = group.choices(now);
            match choices.open.iter().min_by_key(|choice| (choice.preference, choice.last_turn)) {
                Some(choice) if group.enter(choice.index) => return self.bind(group, choice.index),
                Some(_) => continue,
                None => {}
            }
            let Some(changes_at) = choices.changes_at else { return Err(Refusal::no_member()) };
            if let Some(refusal) = choices.refusal() {
                return Err(refusal);
            }
            // A probe may close a circuit at any moment, and there is no queue to be woken.
            let waited =
                self.urgency.before_deadline(sleep_until(changes_at.min(now + LOOK_AGAIN)));
            waited.await.ok_or_else(Refusal::deadline)?;
            self.state.add_queued(now.elapsed());
        }
    }
}

/// An attempt at one member.
pub(crate) struct Bound {
    pub(crate) call: Call,
    pub(crate) watch: MemberWatch,
}

/// Tells a member how an attempt at it has ended.
pub(crate) struct MemberWatch {
    member: Arc<Member>,
    has_own_key: bool,
    /// What the attempt is counted as when this is dropped, which may be before any response.
    verdict: Verdict,
}

impl MemberWatch {
    /// `error_fault` says whose fault it is if `result` is an error.
    pub(crate) fn follow<E>(self, result: &mut Result<Reply, E>, error_fault: Fault) {
        let Ok(reply) = result else {
            let is_members = error_fault.owner == Owner::Endpoint;
            let sign = if is_members { Sign::Failed } else { Sign::Nothing };
            return self.end(Verdict::Failed, sign, None);
        };
        if reply.refusal() == Some(RefusalKind::CredentialUnavailable) {
            return self.end(Verdict::Refused, Sign::Failed, None);
        }
        if reply.verdict() == Verdict::Success && reply.as_whole().is_none() {
            self.member.note(Sign::Answers, None);
        }
        reply.on_end(move |ending| {
            let sign = Sign::of(ending.judgement(), self.has_own_key);
            self.end(ending.verdict, sign, ending.usage);
        });
    }

    fn end(mut self, verdict: Verdict, sign: Sign, usage: Option<Usage>) {
        self.member.note(sign, usage);
        self.verdict = verdict;
    }
}

impl Drop for MemberWatch {
    fn drop(&mut self) {
        let (member, verdict) = (telemetry::label(&self.member.name, true), self.verdict.as_str());
        telemetry::MEMBER_ATTEMPTS.add(&[("member", member), ("verdict", verdict)], 1);
    }
}
