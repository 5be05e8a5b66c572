//! Sending a batch as one call, and sharing out what comes back.
//!
//! A failure that one input may have caused must not reach the other callers. So such a batch is
//! halved and sent again, until the bad input is alone.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{Either, join_all, select};
use http::header::{CONTENT_LENGTH, ETAG};
use http::response::Parts;

use super::keys_below::KeysBelow;
use super::pending::{self, CallResult, PendingCall, Update};
use super::queued::QueuedBatch;
use super::settings::Settings;
use crate::call::{
    Call, CallState, Merged, Payer, RefusalKind, Reply, SharedError, Source, Urgency,
};
use crate::provider::{Bill, Ending, Portion, Summary, Tokens, Vectors, Verdict};
use crate::support::setting::FOREVER;
use crate::support::telemetry;

/// What all merged calls of one layer have in common.
pub(super) struct Merger {
    max_response_bytes: usize,
    pub(super) keys_below: KeysBelow,
}

impl Merger {
    pub(super) fn new(settings: &Settings) -> Self {
        let max_response_bytes = settings.max_response_bytes.as_usize();
        Self { max_response_bytes, keys_below: KeysBelow::default() }
    }

    /// Sends the calls of those callers who are still waiting.
    pub(super) fn launch(
        self: &Arc<Self>,
        mut members: Vec<PendingCall>,
        queued: Option<QueuedBatch>,
    ) {
        members.retain(|member| !member.caller.is_closed());
        if members.len() > 1 {
            let callers: Vec<_> = members.iter().map(|member| member.caller.clone()).collect();
            let sending = AssertUnwindSafe(send(members, queued, self.clone())).catch_unwind();
            let sending = sending.map(drop).boxed().shared();
            callers.iter().for_each(|caller| _ = caller.send(Update::Launched(sending.clone())));
        } else if let Some(only) = members.pop() {
            only.give(CallResult::Alone(queued));
        }
    }
}

async fn send(members: Vec<PendingCall>, queued: Option<QueuedBatch>, merger: Arc<Merger>) {
    let mut call = merge(&members);
    let merged = Merged::new(members.iter().map(|member| member.call.head.clone()).collect());
    call.head.extensions.insert(merged.clone());
    let states: Vec<_> = members.iter().map(|member| member.call.state.clone()).collect();
    let on_attempt = || states.iter().for_each(|state| state.count_send());
    let next = members[0].next.clone();
    let result = pending::send(&mut call, &*next, queued, on_attempt).await;
    let state = call.state.clone();
    drop(call);
    if let Some(objection) = merged.objection() {
        merger.keys_below.learn(objection);
        return members.into_iter().for_each(|member| member.give(CallResult::Alone(None)));
    }
    // In a task, or else each piece of the body would wake every caller.
    tokio::spawn(receive(members, result, state, merger));
}

/// Reads the response to its end, unless all callers leave first.
async fn receive(
    members: Vec<PendingCall>,
    mut result: Result<Reply, SharedError>,
    state: Arc<CallState>,
    merger: Arc<Merger>,
) {
    if let Ok(reply) = &mut result {
        let all_left = pin!(join_all(members.iter().map(|member| member.caller.closed())));
        let read = pin!(reply.buffer(FOREVER, merger.max_response_bytes));
        if let Either::Right(_) = select(read, all_left).await {
            return;
        }
    }
    share_out(members, result, &state, &merger);
}

/// Gives each caller its result, or sends its call again.
fn share_out(
    mut members: Vec<PendingCall>,
    result: Result<Reply, SharedError>,
    state: &CallState,
    merger: &Arc<Merger>,
) {
    let queued = state.queued();
    members.iter().for_each(|member| member.call.state.add_queued(queued));
    let give = |member: PendingCall, share| {
        member.call.state.adopt_answer_of(state, Source::Provider);
        member.give(share);
    };
    let reply = match result {
        Ok(reply) => reply,
        Err(mut error) => {
            for member in members.into_iter().filter(|member| !member.caller.is_closed()) {
                give(member, CallResult::Failed(error.take_share()));
            }
            return;
        }
    };
    let count = members.iter().map(|member| member.inputs.each.len()).sum();
    match (NextStep::of(&reply, count), reply.as_whole()) {
        (NextStep::Split(vectors), Some((_, ending))) => {
            telemetry::BATCHED.add(&[], members.len() as u64);
            let portions = portions(&members);
            let mut each = vectors.each.iter();
            for (member, portion) in members.into_iter().zip(&portions) {
                let body = vectors.body_with(each.by_ref().take(member.inputs.each.len()), portion);
                let usage = ending.usage.map(|usage| portion.of_usage(usage));
                let billing = ending.billing.as_ref().map(|it| Arc::new(portion.of_billing(it)));
                let ending = Ending { usage, billing, ..ending.clone() };
                give(member, CallResult::Reply(reply_with(reply.head.clone(), body, ending)));
            }
        }
        (NextStep::CopyToAll, Some((body, ending))) => {
            let copy = || Reply::whole(reply.head.clone(), body.clone(), ending.clone());
            members.into_iter().for_each(|member| give(member, CallResult::Reply(copy())));
        }
        (NextStep::Halve, _) => {
            let second = members.split_off(members.len() / 2);
            merger.launch(members, None);
            merger.launch(second, None);
        }
        _ => members.into_iter().for_each(|member| member.give(CallResult::Alone(None))),
    }
}

/// The first member's call, with the inputs of all.
fn merge(members: &[PendingCall]) -> Call {
    let (first, callers) = (&members[0], || members.iter().map(|member| &member.call));
    let mut head = first.call.head.clone();
    if callers().any(|caller| caller.head.extensions.get::<Tokens>().is_some()) {
        head.extensions.insert(Tokens::new(members.iter().map(PendingCall::tokens).sum(), 0));
    }
    let body = first.inputs.body_with(members.iter().flat_map(|member| &member.inputs.each));
    let mut call = first.call.derive(head, body);
    call.state = CallState::new(None);
    // The call goes on for as long as any member waits for it.
    let deadlines: Option<Vec<_>> = callers().map(|caller| caller.urgency.deadline()).collect();
    let last_deadline = deadlines.and_then(|deadlines| deadlines.into_iter().max());
    let priority = callers().map(|caller| caller.urgency.priority()).max().unwrap_or_default();
    call.urgency = Urgency::new(priority, last_deadline);
    call.waited += first.due.elapsed();
    let payers = callers().zip(portions(members));
    let payers = payers
        .filter_map(|(caller, portion)| Some(PartPayer { payer: caller.payer.clone()?, portion }));
    call.payer = Some(Arc::new(SplitPayer(payers.collect())));
    call
}

fn portions(members: &[PendingCall]) -> Vec<Portion> {
    Portion::by_weight(members.iter().map(PendingCall::tokens))
}

/// What follows from the response to a merged call.
enum NextStep {
    /// Each gets its own vectors.
    Split(Vectors),
    /// Each would have met the same failure.
    CopyToAll,
    /// One input is bad, or all are too many. Halving finds out in few calls.
    Halve,
    /// There is no telling whom it concerns, so each goes as it would have without this layer.
    SendEachAlone,
}

impl NextStep {
    fn of(reply: &Reply, inputs: usize) -> Self {
        match (reply.verdict(), reply.refusal(), reply.head.status.as_u16()) {
            (Verdict::Success, ..) => {
                vectors_in(reply, inputs).map_or(Self::SendEachAlone, Self::Split)
            }
            (_, Some(RefusalKind::TooLarge | RefusalKind::RateLimited), _) => Self::Halve,
            (_, None, 413) | (Verdict::CallerError, _, 200 | 400 | 422) => Self::Halve,
            // Some servers fail on an input that is too long, and a quota may be too small for all.
            (Verdict::Refused | Verdict::QuotaExhausted, ..) | (_, _, 500) => Self::SendEachAlone,
            _ => Self::CopyToAll,
        }
    }
}

pub(super) fn vectors_in(reply: &Reply, inputs: usize) -> Option<Vectors> {
    Vectors::read(reply.as_whole().filter(|_| reply.head.status == 200)?.0, inputs)
}

/// The reply that has `head`, but for what describes another body.
pub(super) fn reply_with(mut head: Parts, body: Vec<u8>, ending: Ending) -> Reply {
    head.headers.remove(ETAG);
    if let Some(length) = head.headers.get_mut(CONTENT_LENGTH) {
        *length = body.len().into();
    }
    Reply::whole(head, body.into(), ending)
}

/// Has each member pay its portion of every attempt.
struct SplitPayer(Vec<PartPayer>);

struct PartPayer {
    payer: Arc<dyn Payer>,
    portion: Portion,
}

impl Payer for SplitPayer {
    fn pay(&self, request: &Summary, bill: Bill<'_>) {
        for PartPayer { payer, portion } in &self.0 {
            let usage = portion.of_usage(bill.usage);
            let billing = bill.billing.map(|billing| portion.of_billing(billing));
            payer.pay(request, Bill { usage, billing: billing.as_ref(), ..bill });
        }
    }
}
