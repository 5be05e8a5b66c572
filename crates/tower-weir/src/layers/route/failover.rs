//! Taking one call through the steps of its plan, until a target answers it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::accounts::Accounts;
use super::answer::{Answer, Setback};
use super::hedge::{Allowance, Hedge};
use super::plan::Plan;
use super::step::{Asking, Choice, Step};
use super::table::Route;
use crate::call::{Call, InnerError, Next, OPENING_PATIENCE, Reply};
use crate::provider::Verdict;
use crate::support::telemetry;

pub(super) struct Failover<'a, E> {
    route: &'a Route,
    plan: Plan<'a>,
    call: &'a Call,
    next: &'a Next<E>,
    accounts: &'a Arc<Accounts>,
    /// Set if the call may be hedged.
    hedge: Option<Hedge<'a>>,
    /// The failure so far that would be of most use to the caller.
    best: Option<Failure<'a, E>>,
    /// The models that have found the prompt too long.
    too_small: Vec<Arc<str>>,
}

struct Failure<'a, E> {
    answer: Answer<'a, E>,
    /// The maker of what the call refers to has rejected it. If no other account knows better, the
    /// request is at fault, whatever has become of the others.
    is_makers: bool,
    setback: Setback,
}

impl<'a, E: InnerError> Failover<'a, E> {
    pub(super) fn new(
        route: &'a Route,
        call: &'a Call,
        next: &'a Next<E>,
        accounts: &'a Arc<Accounts>,
        allowance: &'a Allowance,
    ) -> Self {
        let plan = Plan::new(route, call, accounts);
        let may_hedge = route.entries.iter().any(|entry| entry.target.hedge_after.is_some())
            && !call.summary().is_stateful
            && plan.search.is_none();
        let hedge = may_hedge.then(|| {
            allowance.earn();
            Hedge { allowance, is_used: false }
        });
        Self { route, plan, call, next, accounts, hedge, best: None, too_small: Vec::new() }
    }

    /// `None` if no target takes the call.
    pub(super) async fn run(mut self) -> Option<Result<Reply, E>> {
        for place in 0..self.plan.steps.len() {
            let Some(step) = self.choice_at(place).and_then(|it| Step::new(it, self.call)) else {
                continue;
            };
            if let Some(answer) = self.take_step(&step, place).await {
                return Some(self.deliver(answer));
            }
        }
        let best = self.best.take()?;
        Some(self.deliver(best.answer))
    }

    /// The answer for the caller, or `None` if the call should go on to the next step.
    async fn take_step(&mut self, step: &Step<'a>, place: usize) -> Option<Answer<'a, E>> {
        let is_at_maker =
            place == 0 && self.plan.search.as_ref().is_some_and(|it| it.is_maker_known);
        loop {
            let attempts_before = step.candidates.as_ref().map(|it| it.attempts());
            let answer = self.ask(step, place).await?;
            // Another account rejects reasoning that it has not sealed, and would tell the caller to
            // mend a request which has nothing wrong with it.
            let is_unsealed = self.call.summary().is_sealed && self.plan.search.is_none();
            if is_unsealed && answer.is_rejection() && self.best.is_some() {
                return self.best.take().map(|best| best.answer);
            }
            let Some(setback) = answer.setback(self.call, self.plan.search.is_some()) else {
                return Some(answer);
            };
            if setback == Setback::TooLong {
                self.too_small.push(answer.entry.target.destination.model.clone());
            }

            let is_bound = step.candidates.as_ref().map(|it| it.attempts()) != attempts_before;
            let has_member_left = is_bound && self.narrow(step, setback);
            let must_stay = is_at_maker && setback != Setback::Unknown;
            let can_go_on = (has_member_left || (!must_stay && self.choice_after(place).is_some()))
                && !(self.call.summary().is_stateful && answer.may_be_processed())
                && !self.call.urgency.is_due_by(Instant::now());
            let failure = Failure { answer, is_makers: is_at_maker, setback };
            if !can_go_on {
                return Some(failure.or(self.best.take()).answer);
            }
            announce_move(&failure.answer);
            if failure.answer.can_be_kept() {
                self.best = Some(failure.or(self.best.take()));
            }
            if !has_member_left {
                return None;
            }
        }
    }

    async fn ask(&mut self, step: &Step<'a>, place: usize) -> Option<Answer<'a, E>> {
        let follows = self.choice_after(place);
        let can_move_on = follows.is_some() || step.choice.entries.len() > 1;
        let asking = Asking {
            // Only one account can answer a search, so the call waits for each as long as it takes.
            has_next: follows.is_some() && self.plan.search.is_none(),
            hold: if can_move_on { OPENING_PATIENCE } else { Duration::ZERO },
            is_hedge: false,
        };
        let is_hedged = step.choice.entries.iter().any(|entry| entry.target.hedge_after.is_some());
        match self.hedge.as_mut().filter(|hedge| is_hedged && !hedge.is_used) {
            Some(hedge) => {
                Box::pin(hedge.ask(step, follows.as_ref(), self.call, self.next, asking)).await
            }
            None => step.ask(self.call, self.next, asking).await,
        }
    }

    /// Rules out the members that are not worth another attempt. Returns true if any is left.
    fn narrow(&self, step: &Step<'a>, setback: Setback) -> bool {
        let Some(candidates) = &step.candidates else { return false };
        match candidates.last() {
            Some(last) if setback.is_lasting() => candidates.rule_out(last),
            // A retry layer gives a call back at once if there is a member that it has not tried.
            // Otherwise it has made all the attempts that it will.
            _ if candidates.has_untried() => {}
            _ => candidates.rule_out_tried(),
        }
        for (index, entry) in step.choice.entries.iter().enumerate() {
            if self.too_small.contains(&entry.target.destination.model) {
                candidates.rule_out(index);
            }
        }
        !candidates.left().is_empty()
    }

    /// The step at `place`, without the targets whose model is too small, unless none is left.
    fn choice_at(&self, place: usize) -> Option<Choice<'a>> {
        let mut choice = self.plan.steps.get(place)?.clone();
        choice.entries.retain(|entry| !self.too_small.contains(&entry.target.destination.model));
        (!choice.entries.is_empty()).then_some(choice)
    }

    fn choice_after(&self, place: usize) -> Option<Choice<'a>> {
        (place + 1..self.plan.steps.len()).find_map(|place| self.choice_at(place))
    }

    fn deliver(&self, mut answer: Answer<'a, E>) -> Result<Reply, E> {
        if let Ok(reply) = &mut answer.result
            && self.route.has_group()
            && reply.verdict() == Verdict::Success
        {
            let member = &answer.entry.member;
            if let Some(search) = &self.plan.search {
                self.accounts.note(&search.references, member);
            }
            self.accounts.follow(reply, member, &self.call.summary().format);
        }
        answer.deliver(self.call)
    }
}

impl<E> Failure<'_, E> {
    /// This failure, unless an earlier one is of more use to the caller.
    fn or(self, earlier: Option<Self>) -> Self {
        let use_of = |failure: &Self| (failure.is_makers, failure.setback);
        earlier.filter(|earlier| use_of(earlier) > use_of(&self)).unwrap_or(self)
    }
}

fn announce_move<E>(answer: &Answer<'_, E>) {
    let (from, cause) = (&*answer.entry.target.name.text, answer.cause());
    tracing::info!(from, cause, "trying the next target");
    telemetry::FALLBACKS.add(&[("from", telemetry::label(from, true)), ("cause", cause)], 1);
}
