//! A lane's exchanges with the store.

use std::sync::Arc;
use std::time::Duration;

use super::{Member, Shut};
use crate::admission::MAX_TRANSIT;
use crate::fleet::seam::{Answer, Exchange, Health, Millis, Phase, Rule, Stop, TICK};
use crate::fleet::{Needs, Now, Party, Step, millis};
use crate::layers::rate_limit::account::{Account, Entry};
use crate::layers::rate_limit::gate::{INPUT_SAFETY, Moment, OUTPUT_SAFETY};
use crate::layers::rate_limit::lane::{Lane, State};
use crate::layers::rate_limit::opening::{Cause, ON_CHANGE, Opening};
use crate::layers::rate_limit::queue::Rank;
use crate::provider::Unit;
use crate::support::clock::Time;

/// The most calls that one exchange claims.
const BATCH: usize = 64;
/// The most waiting calls that the store keeps room for.
const BACKLOG: usize = 1024;
/// With no time to wait for, the lane asks again after a quarter of what it has waited, within this.
const POLL: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));

pub(in crate::layers::rate_limit) struct Asked {
    claims: Vec<(Rank, Entry)>,
    at: Time,
    health: Health,
    paused_until: Time,
}

impl Party for Lane {
    type Asked = Asked;

    fn prepare(&self) -> Step<Asked> {
        self.with_member(|state, member, now| self.ask(state, member, now)).unwrap_or(Step::Stop)
    }

    fn receive(self: &Arc<Self>, exchange: &Exchange, asked: Asked, answer: Option<Answer>) {
        self.with_member(|state, member, now| {
            member.round_trip = now - asked.at;
            if let Some(answer) = &answer {
                let parts = [&mut member.own, &mut member.global].into_iter();
                let scopes = exchange.scopes.iter().enumerate();
                parts.zip(scopes).for_each(|(part, scope)| part.book.confirm(scope, answer));
            }
            if let Some(answer) = member.link.done(answer) {
                let now = Now { there: answer.now, here: now };
                self.learn(state, member, &answer, now);
                member.paused_until = member.paused_until.max(asked.paused_until);
                member.is_in_line = exchange.backlog > answer.granted;
                self.let_go(state, member, (exchange, &asked), &answer, now);
            }
        });
        self.wake();
    }
}

impl Member {
    /// Brings the tallies in line with the gates, which learning and the user can change.
    pub(super) fn follow(&mut self, lane: &Lane, account: &Account, now: Now) {
        let alert_at = &lane.common.settings.alert_at;
        self.own.follow(account, alert_at, now.there, |gate| gate.counter.used(now.here));
        lane.common.global.read(|all| self.global.follow(all, alert_at, now.there, |_| 0));
    }
}

impl Lane {
    fn with_member<T>(&self, act: impl FnOnce(&mut State, &mut Member, Time) -> T) -> Option<T> {
        self.update(|state, now| {
            let mut member = state.fleet.take()?;
            let result = act(state, &mut member, now);
            state.fleet = Some(member);
            Some(result)
        })
    }

    /// The circumstances of a call, if nothing but the store can hold it back. The lane's configured
    /// limits are left to that, so that a lane which has filled them keeps its place in line.
    fn room_for(
        &self,
        (state, member): (&State, &mut Member),
        (rank, entry): (Rank, &Entry),
        health: Health,
    ) -> Option<Moment> {
        let moment = state.ledger.moment(entry, self.common.settings.share_for(rank.priority()));
        let share = self.share_opening(member, &state.ledger.account, (entry, &moment), health);
        let has_room =
            state.ledger.learned_opening(entry, &moment, rank.attempts).and(share).likely
                <= entry.at
                && self.common.global.check(entry, &moment, (rank, state.place)).is_ok();
        has_room.then_some(moment)
    }

    fn ask(&self, state: &State, member: &mut Member, now: Time) -> Step<Asked> {
        let (health, ledger) = (member.link.health(), &state.ledger);
        let waiters = state.queue.waiters.iter();
        let mut calls = waiters.map(|(&rank, waiter)| (rank, ledger.entry(&waiter.request, now)));
        let first = calls.next().filter(|_| health.phase != Phase::Down);
        let first = first.and_then(|(rank, it)| {
            Some((rank, it, self.room_for((state, member), (rank, &it), health)?))
        });
        let shut = first.as_ref().and_then(|(rank, entry, _)| member.shut_for(entry, *rank, now));
        let shut_for = shut.map(|shut| shut.until - now);
        member.is_asking = first.is_some() && shut_for.is_none();
        if health.phase != Phase::Sharing {
            self.wake();
        } else if first.is_none() && !state.queue.waiters.is_empty() {
            member.batch = 1;
        }

        let now = member.link.now(now);
        member.follow(self, &ledger.account, now);
        let paused_until = ledger.brake.as_ref().map_or(Time::ZERO, |brake| brake.paused_until);
        let has_paused = paused_until > member.paused_until.max(now.here);
        let is_global = self.common.global.is_limited();
        let parts = || [&member.own, &member.global].into_iter().take(1 + usize::from(is_global));
        let needs = Needs {
            is_due: member.is_asking
                || has_paused
                || (member.is_in_line && first.is_none())
                || parts().any(|part| part.book.has_news()),
            is_busy: ledger.account.in_flight > 0 || !state.queue.waiters.is_empty(),
            holds: parts().any(|part| part.holds()),
            has_spent: parts().any(|part| !part.book.is_empty()),
        };
        match (member.link.rest(health, &needs, now.here), shut_for) {
            (Some(Step::Rest(time)), Some(shut_for)) => return Step::Rest(time.min(shut_for)),
            (Some(step), _) => return step,
            (None, _) => {}
        }

        let (mut exchange, mut claims, mut share) = (member.link.exchange(Vec::new()), vec![], 1.0);
        if let Some((rank, entry, moment)) = first {
            let is_peer = |other: &Rank| other.priority() == rank.priority();
            claims.push((rank, entry));
            claims.extend(calls.take(member.batch - 1).take_while(|(rank, _)| is_peer(rank)));
            let waiting = state.queue.waiters.keys().take(BACKLOG);
            exchange.backlog = waiting.take_while(|rank| is_peer(rank)).count();
            (exchange.claims, exchange.priority) = (claims.len(), rank.priority().get());
            (exchange.rule, share) = (rule(&moment, member.round_trip), moment.share);
        }
        let entries = claims.iter().map(|&(_, entry)| entry);
        let mut own = member.own.report(&ledger.account, entries.clone(), share, now);
        own.paused_until = has_paused.then(|| now.to_store(paused_until));
        exchange.scopes.push(own);
        exchange.scopes.extend(self.common.global.read(|all| {
            // The limits may have changed since they were last followed.
            member.global.follow(all, &self.common.settings.alert_at, now.there, |_| 0);
            member.global.report(all, entries.map(|entry| entry.under(&all.limits)), share, now)
        }));
        Step::Ask(exchange, Asked { claims, at: now.here, health, paused_until })
    }

    /// Takes in the state of the fleet.
    fn learn(&self, state: &mut State, member: &mut Member, answer: &Answer, now: Now) {
        let ledger = &mut state.ledger;
        if let Some(own) = answer.scopes.first() {
            member.fallback.note(&member.own.book);
            ledger.account.alerts.extend(member.own.alerts(&own.counters, now.there));
            ledger.peers = Unit::ALL.map(|unit| member.own.peers(&ledger.account, unit));
            let is_news = own.paused_until > now.there.max(member.store_pause);
            if let Some(brake) = ledger.brake.as_mut().filter(|_| is_news) {
                (member.store_pause, member.paused_until) =
                    (own.paused_until, now.to_local(own.paused_until));
                brake.pause(member.paused_until);
            }
        }
        if let Some(global) = answer.scopes.get(1) {
            self.common.fallback.lock().note(&member.global.book);
            self.common.global.add_alerts(member.global.alerts(&global.counters, now.there));
        }
    }

    /// Lets out the calls that the store has granted, and gives back what they no longer need.
    fn let_go(
        &self,
        state: &mut State,
        member: &mut Member,
        (exchange, asked): (&Exchange, &Asked),
        answer: &Answer,
        now: Now,
    ) {
        let (claims, health, mut booked) = (&asked.claims, asked.health, 0);
        for &(rank, entry) in claims.iter().take(answer.granted) {
            let entry = Entry { at: now.here, ..entry };
            let moment = self.room_for((state, member), (rank, &entry), health);
            let moment = moment.filter(|_| state.queue.waiters.contains_key(&rank));
            let booking = moment.and_then(|moment| self.book(state, (entry, &moment), rank).ok());
            let Some(booking) = booking else {
                member.give_back(self, &entry, exchange.scopes.len() > 1, now.there);
                continue;
            };
            let booking = self.ticketed(member, booking, (now.there, state.ledger.peers), health);
            if let Some(waiter) = state.queue.waiters.remove(&rank) {
                waiter.decide(Ok(booking.into()));
            }
            booked += 1;
        }
        if claims.is_empty() {
            return;
        }
        member.batch = if booked < answer.granted { 1 } else { (2 * booked).clamp(1, BATCH) };
        let since = member.shut.take().filter(|_| booked == 0).map_or(now.here, |shut| shut.since);
        if let Some((stop, call)) = answer.stop.as_ref().zip(claims.get(answer.granted)) {
            member.shut = Some(member.shut_by(stop, call, since, now));
            member.is_asking = false;
        }
    }
}

impl Member {
    fn give_back(&mut self, lane: &Lane, entry: &Entry, is_global: bool, at: Millis) {
        self.own.spend(at, |unit| -(entry.load(unit).upfront as i64));
        if let Some(entry) = lane.common.global.read(|all| entry.under(&all.limits))
            && is_global
        {
            self.global.spend(at, |unit| -(entry.load(unit).upfront as i64));
        }
        self.link.touch();
    }

    fn shut_by(&self, stop: &Stop, (rank, entry): &(Rank, Entry), since: Time, now: Now) -> Shut {
        let cause = if stop.scope == 0 { &self.own } else { &self.global }.cause(stop.counter);
        let is_pause = stop.counter.is_none() && stop.likely.is_some();
        let cause = if is_pause { Cause::Throttled } else { cause };
        let likely = stop.likely.map_or(ON_CHANGE, |time| now.to_local(time));
        let poll = ((now.here - since) / 4).clamp(POLL.0, POLL.1);
        // Other processes' calls can end, and free room sooner than the store foresaw.
        let is_sure =
            stop.likely.is_some_and(|likely| likely <= stop.earliest + millis(MAX_TRANSIT));
        let until = likely.min(now.here + if is_sure { TICK } else { poll });
        let by_size = matches!(cause, Cause::Quota(quota) if quota.unit != Unit::Requests);
        Shut {
            opening: Opening { likely, earliest: now.to_local(stop.earliest), cause },
            since,
            until,
            priority: rank.priority(),
            input: if by_size { entry.forecast.input } else { 0 },
            is_global: stop.scope > 0,
        }
    }
}

/// A call is booked when the store grants it, so the answer's way back is part of its transit.
fn rule(moment: &Moment, round_trip: Duration) -> Rule {
    let transit = match moment.transit {
        Duration::ZERO => Duration::ZERO,
        transit => (transit + round_trip).min(MAX_TRANSIT),
    };
    Rule {
        transit: millis(transit),
        duration: millis(moment.duration),
        input_safety: INPUT_SAFETY,
        output_safety: OUTPUT_SAFETY,
    }
}
