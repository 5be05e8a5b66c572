//! Asking a second target when the first is slow, and keeping whichever answers first.
//!
//! A hedge costs money, and adds load just when a provider may be struggling. So it is one attempt at
//! most, goes only if quota and money are free at once, and is paid for out of an allowance that
//! ordinary calls fill.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep};

use super::answer::Answer;
use super::step::{Asking, Choice, Step};
use crate::call::{Call, InnerError, Next, SendWatch};
use crate::support::telemetry;

/// The hedges that each call earns. One in twenty covers the slow tail that hedging is for.
const EARNED: f64 = 0.05;
/// The allowance starts at this, so that the first slow calls are hedged too, and never exceeds it.
const MOST_SAVED: f64 = 10.0;
/// A stream has answered only once it has content, so its opening is held for as long as that takes.
/// The timeouts below end it sooner than this.
const HOLD: Duration = Duration::from_secs(3600);

/// How many hedges may be made now.
#[derive(Debug)]
pub(super) struct Allowance(Mutex<f64>);

impl Default for Allowance {
    fn default() -> Self {
        Self(Mutex::new(MOST_SAVED))
    }
}

impl Allowance {
    pub(super) fn earn(&self) {
        self.add(EARNED);
    }

    fn add(&self, hedges: f64) {
        let mut saved = self.0.lock();
        *saved = (*saved + hedges).min(MOST_SAVED);
    }

    fn spend(&self) -> bool {
        let mut saved = self.0.lock();
        let has_one = *saved >= 1.0;
        *saved -= f64::from(has_one);
        has_one
    }
}

/// A call that may be hedged, once.
pub(super) struct Hedge<'a> {
    pub(super) allowance: &'a Allowance,
    pub(super) is_used: bool,
}

impl Hedge<'_> {
    /// Asks `step`, and if that is slow also another member, or else the step that `follows`, or
    /// else the same target again.
    pub(super) async fn ask<'a, E: InnerError>(
        &mut self,
        step: &Step<'a>,
        follows: Option<&Choice<'a>>,
        call: &Call,
        next: &Next<E>,
        asking: Asking,
    ) -> Option<Answer<'a, E>> {
        // Each has a state of its own, so that neither takes the other's send for its own.
        let (first_call, second_call) = (call.branch()?, call.branch()?);
        let asking = Asking { hold: HOLD, ..asking };
        let mut first = pin!(branch(step, &first_call, next, asking));
        if let Some(answer) = unless_slow(first.as_mut(), step, &first_call).await {
            return answer;
        }

        let slow = step.current();
        let others = Some(step.others()).filter(|others| !others.entries.is_empty());
        let same = || Choice { entries: vec![slow], ..step.choice };
        let choice = others.or_else(|| follows.cloned()).unwrap_or_else(same);
        let Some(other) = Step::new(choice, call).filter(|_| self.allowance.spend()) else {
            return first.await;
        };
        self.is_used = true;
        let send = SendWatch::start(&second_call.state);
        let second = pin!(branch(&other, &second_call, next, Asking { is_hedge: true, ..asking }));

        let is_good = |answer: &Answer<'_, E>| answer.setback(call, false).is_none();
        // Another account may reject what the first would accept, such as reasoning that it sealed.
        let wins = |answer: &Answer<'_, E>| is_good(answer) && !answer.is_rejection();
        let (answer, has_won) = match select(first, second).await {
            Either::Left((Some(answer), _)) if is_good(&answer) => (Some(answer), false),
            Either::Right((Some(answer), _)) if wins(&answer) => {
                slow.member.note_overtaken();
                (Some(answer), true)
            }
            Either::Left((failed, second)) => match second.await.filter(wins) {
                Some(answer) => (Some(answer), true),
                None => (failed, false),
            },
            Either::Right((failed, first)) => {
                drop(failed);
                (first.await, false)
            }
        };
        if send.is_sent() {
            telemetry::HEDGES.add(&[("result", if has_won { "won" } else { "lost" })], 1);
        } else {
            self.allowance.add(1.0);
        }
        answer
    }
}

async fn branch<'a, E: InnerError>(
    step: &Step<'a>,
    call: &Call,
    next: &Next<E>,
    asking: Asking,
) -> Option<Answer<'a, E>> {
    let answer = step.ask(call, next, asking).await;
    call.state.pass_origin_up();
    answer
}

/// Runs `attempt` until its target's `hedge_after` is over. That counts from when it is sent, since
/// a call that waits for quota is not slow at any provider.
async fn unless_slow<F: Future>(
    mut attempt: Pin<&mut F>,
    step: &Step<'_>,
    call: &Call,
) -> Option<F::Output> {
    let send = SendWatch::start(&call.state);
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    poll_fn(|cx| {
        if let Poll::Ready(output) = attempt.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        if timer.is_none() && send.is_sent() {
            timer = step.current().target.hedge_after.map(|after| Box::pin(sleep(after.get())));
        }
        timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(cx).map(|()| None))
    })
    .await
}
