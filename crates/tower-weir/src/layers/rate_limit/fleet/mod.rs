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

use super::account::{Account, Entry};
use super::gate::Moment;
use super::lane::{Blocked, Lane, State};
use super::ledger::Booking;
use super::load::Spent;
use super::opening::{Cause, ON_CHANGE, Opening};
use super::queue::Rank;
use super::settings::Settings;
use crate::call::Priority;
use crate::fleet::seam::{Health, Kind, Millis, Phase};
use crate::fleet::{Book, Link};
use crate::provider::Unit;
use crate::support::clock::Time;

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
        let own = self.share_opening(member, &state.ledger.account, (&entry, moment), health);
        let opening = match health.phase {
            Phase::Down if health.refuses => Opening::perhaps(ON_CHANGE, Cause::StoreDown),
            _ if own.likely > entry.at => own,
            Phase::Down => return self.book_unseen(state, (entry, moment), rank, health),
            _ => match member.shut_for(&entry, rank, entry.at) {
                Some(shut) => shut.opening,
                None => {
                    member.link.wake();
                    Opening::perhaps(ON_CHANGE, Cause::Store)
                }
            },
        };
        member.is_asking = opening.is_pending();
        // Of the lanes that wait for the global limits, only the first in line asks the store.
        let is_global = health.phase == Phase::Sharing
            && member.shut.as_ref().is_some_and(|shut| shut.is_global);
        Err(if is_global { Blocked::globally(opening) } else { Blocked::by(opening) })
    }

    /// When a call fits this process's share, which binds until sharing has fully resumed.
    fn share_opening(
        &self,
        member: &mut Member,
        account: &Account,
        (entry, moment): (&Entry, &Moment),
        health: Health,
    ) -> Opening {
        if health.phase == Phase::Sharing {
            return Opening::NOW;
        }
        let (now, mut shared) = (member.link.now(entry.at), self.common.fallback.lock());
        let global = self.common.global.read(|account| {
            shared.opening(account, (&entry.under(&account.limits), moment), health, now)
        });
        let own = member.fallback.opening(account, (entry, moment), health, now);
        own.and(global.unwrap_or(Opening::NOW))
    }

    /// Books a call of which the store will hear only once it is back.
    fn book_unseen(
        &self,
        state: &mut State,
        (entry, moment): (Entry, &Moment),
        rank: Rank,
        health: Health,
    ) -> Result<Booking, Blocked> {
        let Some(mut member) = state.fleet.take() else {
            return self.book(state, (entry, moment), rank);
        };
        let now = member.link.now(entry.at);
        member.follow(self, &state.ledger.account, now);
        let booked = self.book(state, (entry, moment), rank).map(|booking| {
            let parts = [&mut member.own, &mut member.global].into_iter();
            for (part, entry) in parts.zip(booking.entries()) {
                part.spend(now.there, |unit| entry.load(unit).upfront as i64);
            }
            member.link.touch();
            self.ticketed(&mut member, booking, (now.there, state.ledger.peers), health)
        });
        member.is_asking = false;
        state.fleet = Some(member);
        booked
    }

    /// Counts a booking among the member's calls in flight, and against its share if that binds.
    fn ticketed(
        &self,
        member: &mut Member,
        booking: Booking,
        (at, peers): (Millis, [u64; 4]),
        health: Health,
    ) -> Booking {
        let parts = [&mut member.own, &mut member.global].into_iter();
        parts.zip(booking.entries()).for_each(|(part, entry)| part.take(&entry));
        let outage = (health.phase != Phase::Sharing).then_some(health.outages);
        if let Some(outage) = outage {
            let fallbacks = [&mut member.fallback, &mut *self.common.fallback.lock()];
            for (fallback, entry) in fallbacks.into_iter().zip(booking.entries()) {
                fallback.book(outage, &entry);
            }
        }
        booking.with_ticket(Ticket { at, outage, peers })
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
