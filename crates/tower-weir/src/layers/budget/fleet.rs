//! A budget as one member of a fleet.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::settings::Settings;
use super::wallet::{Balance, Offer, Wallet};
use crate::admission::Calendar;
use crate::fleet::seam::{Answer, Exchange, Health, Kind, Phase, TICK, Weight};
use crate::fleet::{Book, Link, Needs, Party, Shape, Step, Tally, duration};
use crate::support::clock::Time;

/// The most calls that one exchange claims.
const BATCH: usize = 256;

/// An amount to set aside, and its caller. One that is dropped asks again.
type Claim = (u64, oneshot::Sender<Offer>);

pub(super) struct Member {
    link: Link,
    /// It has one tally.
    book: Book,
    claims: VecDeque<Claim>,
}

impl Member {
    pub(super) fn new(name: &str, settings: &Settings) -> Option<Box<Self>> {
        let link = Link::new(settings.store.clone()?);
        let per = match &settings.per {
            Calendar::Every(period) => period.as_millis().to_string(),
            other => other.to_string(),
        };
        let mut book = Book::new(Kind::Budget, format!("{per} {name}"));
        book.tallies.push(Tally::new(
            "cost",
            Shape::Period(settings.per.clone()),
            &settings.alert_at,
        ));
        Some(Box::new(Self { link, book, claims: VecDeque::new() }))
    }

    /// The fleet's balance as last seen, when this process's calls hold `held`.
    pub(super) fn balance(&mut self, held: u64, now: Time) -> Balance {
        let now = self.link.now(now).there;
        self.book.advance(now);
        let tally = &self.book.tallies[0];
        Balance {
            spent: (tally.view.used + tally.unsent()) as u64,
            held: held.saturating_add(tally.view.held_by_others as u64),
            resets_in: duration(tally.ends(now) - now),
        }
    }

    /// The same while the store does not know it all. Each of the other processes is taken to spend
    /// as much, unseen, as this one does.
    fn blind_balance(&mut self, held: u64, health: Health, now: Time) -> Balance {
        let balance = self.balance(held, now);
        let unseen = held.saturating_add(self.book.tallies[0].unsent() as u64);
        let others = unseen.saturating_mul(health.processes - 1);
        self.link.touch();
        Balance { held: balance.held.saturating_add(others), ..balance }
    }

    pub(super) fn spend(&mut self, cost: u64, now: Time) {
        let now = self.link.now(now).there;
        self.book.advance(now);
        self.book.spend(now, |_| cost.try_into().unwrap_or(i64::MAX));
        self.link.touch();
    }
}

impl Wallet {
    /// Sets `amount` aside in the store, or while that is down, of this process's share.
    pub(super) async fn hold_in_fleet(self: &Arc<Self>, amount: u64) -> Offer {
        loop {
            let (sender, decision) = oneshot::channel();
            if let Some(decision) = self.claim((amount, sender)) {
                return decision;
            }
            // The link's task may have gone down with another runtime.
            let patience = self.state.lock().fleet.as_ref().map(|it| it.link.health().timeout);
            let patience = patience.unwrap_or_default().saturating_mul(3).max(TICK);
            if let Ok(Ok(decision)) = timeout(patience, decision).await {
                return decision;
            }
        }
    }

    /// `None` if the claim waits for the store.
    fn claim(self: &Arc<Self>, claim: Claim) -> Option<Offer> {
        let (state, now) = (&mut *self.state.lock(), self.clock.now());
        let member = state.fleet.as_mut()?;
        let (health, mut balance) = (member.link.health(), member.balance(state.held.amount, now));
        member.link.keep(self, now);
        if balance.spent < self.settings.nanos() {
            match health.phase {
                Phase::Sharing | Phase::Resuming => {
                    member.claims.push_back(claim);
                    member.link.wake();
                    return None;
                }
                Phase::Down if health.refuses => return Some(Err(Link::refusal())),
                Phase::Down => balance = member.blind_balance(state.held.amount, health, now),
            }
        }
        Some(self.decide(&balance, &mut state.held, claim.0))
    }
}

impl Party for Wallet {
    type Asked = Vec<Claim>;

    fn prepare(&self) -> Step<Vec<Claim>> {
        let (state, now) = (&mut *self.state.lock(), self.clock.now());
        let Some(member) = &mut state.fleet else { return Step::Stop };
        let (health, there) = (member.link.health(), member.link.now(now).there);
        member.book.advance(there);
        member.claims.retain(|(_, caller)| health.phase != Phase::Down && !caller.is_closed());
        let needs = Needs {
            is_due: !member.claims.is_empty() || member.book.has_news(),
            is_busy: state.held.calls > 0 || !member.claims.is_empty(),
            holds: state.held.amount > 0,
            has_spent: !member.book.is_empty(),
        };
        if let Some(step) = member.link.rest(health, &needs, now) {
            return step;
        }
        let claims: Vec<_> = member.claims.drain(..member.claims.len().min(BATCH)).collect();
        let mut scope = member.book.report(there);
        let counter = &mut scope.counters[0];
        (counter.size, counter.held) = (self.settings.nanos() as f64, firm(state.held.amount));
        counter.claims = claims.iter().map(|&(amount, _)| firm(amount)).collect();
        Step::Ask(Exchange { claims: claims.len(), ..member.link.exchange(vec![scope]) }, claims)
    }

    fn receive(self: &Arc<Self>, exchange: &Exchange, claims: Vec<Claim>, answer: Option<Answer>) {
        let (mut guard, now) = (self.state.lock(), self.clock.now());
        let state = &mut *guard;
        let Some(member) = &mut state.fleet else { return };
        answer.iter().for_each(|answer| member.book.confirm((0, &exchange.scopes[0]), answer));
        let Some(answer) = member.link.done(answer) else { return };
        let readings = answer.scopes.iter().flat_map(|scope| &scope.counters);
        let (tally, limit) = (&mut member.book.tallies[0], self.settings.nanos() as f64);
        let passed: Vec<_> = readings.flat_map(|it| tally.passed(it, limit, answer.now)).collect();
        let (health, balance) = (member.link.health(), member.balance(state.held.amount, now));
        let decide = |(index, (amount, caller)): (usize, Claim)| match health.phase {
            _ if index >= answer.granted => (caller, self.deny(&balance)),
            Phase::Sharing => (caller, Ok(Some(self.set_aside(&mut state.held, amount)))),
            Phase::Down | Phase::Resuming => {
                let balance = member.blind_balance(state.held.amount, health, now);
                (caller, self.decide(&balance, &mut state.held, amount))
            }
        };
        let decisions: Vec<_> = claims.into_iter().enumerate().map(decide).collect();
        // What was set aside for a caller that has gone takes the lock as it is dropped.
        drop(guard);
        decisions.into_iter().for_each(|(caller, decision)| _ = caller.send(decision));
        self.raise(passed);
    }
}

/// The weight of an amount that is held in full.
fn firm(amount: u64) -> Weight {
    let mut weight = Weight::default();
    weight[2] = amount as f64;
    weight
}
