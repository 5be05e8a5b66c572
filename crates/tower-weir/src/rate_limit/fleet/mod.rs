//! A lane as one member of a fleet.
//!
//! Its queue, its own count and what it learns stay as they are. A call that they would let go
//! waits for the lane's link to `ask` the store, or if that is down, must fit the `fallback`.

mod ask;
mod fallback;
mod part;

use std::sync::Arc;
use std::time::Duration;

pub(super) use fallback::Fallback;
use part::Part;

use super::account::Entry;
use super::gate::Moment;
use super::lane::{Blocked, Lane, State};
use super::ledger::Booking;
use super::load::Spent;
use super::opening::{Cause, ON_CHANGE, Opening};
use super::queue::Rank;
use super::settings::Settings;
use crate::call::Priority;
use crate::clock::Time;
use crate::fleet::seam::{Health, Kind, Millis, Phase};
use crate::fleet::{Book, Link};
use crate::provider::Unit;

pub(super) struct Member {
    link: Link,
    own: Part,
    global: Part,
    fallback: Fallback,
    shut: Option<Shut>,
    /// The first call waits for nothing but an answer from the store.
    is_asking: bool,
    is_in_line: bool,
    /// How many calls the next exchange may claim.
    batch: usize,
    /// The last pause that the store knows of.
    paused_until: Time,
    /// The same on its clock, since the difference between the clocks wavers.
    store_pause: Millis,
    round_trip: Duration,
}

/// The store's last no.
struct Shut {
    opening: Opening,
    since: Time,
    /// When to ask again.
    until: Time,
    /// It holds for no call of a higher priority, or with less input.
    priority: Priority,
    input: u64,
    is_global: bool,
}

/// A booking's place in the fleet's books.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    at: Millis,
    /// The outage in which it was booked, if it was.
    outage: Option<u64>,
    /// For each unit, what the other processes had spent by then.
    pub(super) peers: [u64; 4],
}

impl Member {
    pub(super) fn new(lane: &str, settings: &Settings) -> Option<Box<Self>> {
        let side = if settings.is_inbound { "inbound" } else { "outbound" };
        Some(Box::new(Self {
            link: Link::new(settings.store.clone()?),
            own: Part::new(Book::new(Kind::Lane, format!("{side} {lane}"))),
            global: Part::new(Book::new(Kind::Global, side.into())),
            fallback: Fallback::default(),
            shut: None,
            is_asking: false,
            is_in_line: false,
            batch: 1,
            paused_until: Time::ZERO,
            store_pause: 0.0,
            round_trip: Duration::ZERO,
        }))
    }

    pub(super) fn is_asking(&self) -> bool {
        self.is_asking
    }

    /// How long a call may wait for the store's answer, however short its `max_wait`: an exchange
    /// that has begun, one that finds the store's record lost, and its own.
    pub(super) fn patience(&self) -> Duration {
        self.link.health().timeout.saturating_mul(3)
    }

    fn shut_for(&self, entry: &Entry, rank: Rank, now: Time) -> Option<&Shut> {
        self.shut.as_ref().filter(|shut| {
            now < shut.until
                && rank.priority() <= shut.priority
                && entry.forecast.input >= shut.input
        })
    }
}

impl Lane {
    /// Sees to it that the link's task runs, now that a call waits or is in flight.
    pub(super) fn keep_linked(self: &Arc<Self>) {
        if self.common.settings.store.is_some() {
            self.update(|state, now| {
                state.fleet.as_mut().map(|member| member.link.keep(self, now))
            });
        }
    }

    /// Goes on with a call that is next, and that the lane's own count has room for.
    pub(super) fn admit_in_fleet(
        &self,
        state: &mut State,
        (entry, moment): (Entry, &Moment),
        rank: Rank,
    ) -> Result<Booking, Blocked> {
        let Some(member) = &mut state.fleet else { return self.book(state, (entry, moment), rank) };
        self.common.global.check(&entry, moment, (rank, state.place)).map_err(Blocked::globally)?;
        let health = member.link.health();
        let opening = match health.phase {
            Phase::Down if health.refuses => Opening::perhaps(ON_CHANGE, Cause::StoreDown),
            Phase::Down | Phase::Resuming => {
                return self.admit_by_share(state, (entry, moment), rank, health);
            }
            Phase::Sharing => match member.shut_for(&entry, rank, entry.at) {
                Some(shut) => shut.opening,
                None => {
                    member.link.wake();
                    Opening::perhaps(ON_CHANGE, Cause::Store)
                }
            },
        };
        member.is_asking = matches!(opening.cause, Cause::Store);
        // Of the lanes that wait for the global limits, only the first in line asks the store.
        let is_global = member.shut.as_ref().is_some_and(|shut| shut.is_global);
        Err(if is_global { Blocked::globally(opening) } else { Blocked::by(opening) })
    }

    /// Books a call if this process's share has room for it.
    fn admit_by_share(
        &self,
        state: &mut State,
        (entry, moment): (Entry, &Moment),
        rank: Rank,
        health: Health,
    ) -> Result<Booking, Blocked> {
        let Some(member) = &mut state.fleet else { return self.book(state, (entry, moment), rank) };
        let (now, mut shared) = (member.link.now(entry.at), self.common.fallback.lock());
        member.is_asking = false;
        let own = member.fallback.opening(&state.ledger.account, (&entry, moment), health, now);
        let global = self.common.global.read(|account| {
            shared.opening(account, (&entry.under(&account.limits), moment), health, now)
        });
        let opening = own.and(global.unwrap_or(Opening::NOW));
        if opening.likely > entry.at {
            return Err(Blocked::by(opening));
        }
        member.follow(self, &state.ledger.account, now);
        let mut booking = self.book(state, (entry, moment), rank)?;
        let Some(member) = &mut state.fleet else { return Ok(booking) };
        let peers = state.ledger.peers;
        booking.ticket = Some(Ticket { at: now.there, outage: Some(health.outages), peers });
        let parts = [(&mut member.own, &mut member.fallback), (&mut member.global, &mut *shared)];
        for ((part, fallback), entry) in parts.into_iter().zip(booking.entries()) {
            part.spend(now.there, |unit| entry.load(unit).upfront as i64);
            part.take(&entry);
            fallback.book(&entry);
        }
        member.link.touch();
        Ok(booking)
    }

    /// Notes how a call has ended, for the link to tell the store.
    pub(super) fn settle_in_fleet(
        &self,
        member: &mut Member,
        booking: &Booking,
        spent: Spent,
        now: Time,
    ) {
        let Some(ticket) = booking.ticket else { return };
        let there = member.link.now(now).there;
        for (part, entry) in
            [&mut member.own, &mut member.global].into_iter().zip(booking.entries())
        {
            let amounts = |unit: Unit| spent.amounts(&entry.forecast, unit, entry.charge);
            part.book.advance(there);
            part.spend(ticket.at, |unit| amounts(unit).0 as i64 - entry.load(unit).upfront as i64);
            part.spend_output(ticket.at..there, |unit| amounts(unit).1);
            part.release(&entry);
        }
        if let Some(outage) = ticket.outage {
            let fallbacks = [&mut member.fallback, &mut *self.common.fallback.lock()];
            for (fallback, entry) in fallbacks.into_iter().zip(booking.entries()) {
                fallback.settle(outage, &entry, spent, now);
            }
        }
        if member.own.matters || member.global.matters || spent == Spent::Nothing {
            // What the store last said may no longer hold.
            member.shut.iter_mut().for_each(|shut| shut.until = now);
            member.link.touch();
        } else if !matches!(spent, Spent::Tokens { .. }) {
            // A call that was turned away may have paused the lane.
            member.link.wake();
        }
    }
}
