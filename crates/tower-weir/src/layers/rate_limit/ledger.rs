//! A lane's state machine: what it has spent, what it holds and what it has learned.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::account::{Account, Entry};
use super::fleet::Ticket;
use super::gate::Moment;
use super::learn::{self, Brake, Own, Throttle};
use super::limits::MINUTE;
use super::load::Spent;
use super::opening::Opening;
use crate::admission::{MAX_TRANSIT, Sizes};
use crate::provider::{Charge, Ending, Host, QuotaReading, Summary, Unit, Verdict};
use crate::support::clock::Time;

/// The most that a call holds for its output while neither outputs nor a quota of them are known.
/// It still holds that when the first answer announces one.
const BLIND_HOLD: u64 = 4096;

#[derive(Debug)]
pub(super) struct Ledger {
    pub(super) account: Account,
    /// Absent where the service below is the user's own.
    pub(super) brake: Option<Brake>,
    pub(super) host: &'static Host,
    /// For each unit, what the rest of the fleet has spent of the announced quota.
    pub(super) peers: [u64; 4],
    sizes: Sizes,
    /// The cold hold under the global limits, or zero.
    global_hold: Arc<AtomicU64>,
    /// The longest recent wait for a response's head, which no call's way there can exceed.
    transit: Option<Duration>,
}

/// An admitted call's place in the books. It must be settled exactly once.
#[derive(Clone, Copy, Debug)]
pub(super) struct Booking {
    pub(super) entry: Entry,
    /// The rule by which it is booked in the global account, if it is.
    pub(super) global: Option<Charge>,
    /// For each unit, what we had spent of the announced quota by then.
    own: [Own; 4],
    pub(super) ticket: Option<Ticket>,
}

impl Booking {
    pub(super) fn with_ticket(self, ticket: Ticket) -> Self {
        Self { ticket: Some(ticket), ..self }
    }

    /// The call as the lane has booked it, and then as the global account has, if it has.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        std::iter::once(self.entry).chain(self.global.map(|charge| Entry { charge, ..self.entry }))
    }
}

/// What a response has told so far.
pub(super) struct Answer {
    pub(super) verdict: Verdict,
    /// The provider wants the lane to pause, for as long as it has said.
    pub(super) pause: Option<Option<Duration>>,
    pub(super) readings: [Option<QuotaReading>; 4],
}

/// How a call ended, as far as the limiter knows.
#[derive(Clone, Copy)]
pub(super) enum End<'a> {
    Unsent,
    Unanswered,
    Answered(&'a Ending),
}

impl Ledger {
    pub(super) fn new(
        account: Account,
        brake: Option<Brake>,
        host: &'static Host,
        global_hold: Arc<AtomicU64>,
    ) -> Self {
        let transit = brake.is_none().then_some(Duration::ZERO);
        Self {
            account,
            brake,
            host,
            peers: [u64::MAX; _],
            sizes: Sizes::default(),
            global_hold,
            transit,
        }
    }

    /// What the request would be booked as now.
    pub(super) fn entry(&self, request: &Summary, now: Time) -> Entry {
        let global = Some(self.global_hold.load(Relaxed)).filter(|&hold| hold > 0);
        let cold_hold = self.account.cold_hold().into_iter().chain(global).min();
        let cold_hold = cold_hold.or(Some(BLIND_HOLD));
        let charge = self.account.limits.charge.unwrap_or(self.host.charge);
        Entry { forecast: self.sizes.forecast(request, cold_hold), charge, at: now }
    }

    pub(super) fn moment(&self, entry: &Entry, share: f64) -> Moment {
        let transit = self.transit.unwrap_or(MAX_TRANSIT);
        Moment { now: entry.at, transit, duration: entry.forecast.duration, share }
    }

    pub(super) fn opening(&self, entry: &Entry, moment: &Moment, attempts: u32) -> Opening {
        self.account.opening(entry, moment).and(self.braked(entry, attempts))
    }

    /// The same by what has been learned alone.
    pub(super) fn learned_opening(&self, entry: &Entry, moment: &Moment, attempts: u32) -> Opening {
        let learned = self.account.binding().filter(|gate| gate.announced.is_some());
        self.account.opening_of(learned, entry, moment).and(self.braked(entry, attempts))
    }

    fn braked(&self, entry: &Entry, attempts: u32) -> Opening {
        let (in_flight, retried) = (self.account.in_flight, (size(entry), attempts));
        self.brake.as_ref().map_or(Opening::NOW, |brake| brake.opening(in_flight, retried))
    }

    pub(super) fn book(&mut self, entry: Entry) -> Booking {
        self.account.book(&entry);
        if let Some(brake) = &mut self.brake {
            brake.book(size(&entry), || rpm(&self.account), entry.at);
        }
        let mut own = [Own::default(); 4];
        for gate in self.account.gates.iter().filter(|gate| gate.announced.is_some()) {
            let unit = gate.quota.unit;
            own[unit as usize] = Own::of(gate, self.account.flying(unit), entry.at);
        }
        Booking { entry, global: None, own, ticket: None }
    }

    /// The head of a response has come.
    pub(super) fn answer(&mut self, booking: &Booking, answer: &Answer, now: Time) {
        let Some(brake) = &mut self.brake else { return };
        let Booking { entry, own, ticket, .. } = booking;
        // An exhausted quota may be one credential's alone.
        let readings = answer.readings.iter().flatten();
        let readings = readings.filter(|_| answer.verdict != Verdict::QuotaExhausted);
        for reading in readings.clone() {
            let unit = reading.unit as usize;
            let peers = ticket.map_or(0, |ticket| ticket.peers[unit].max(self.peers[unit]));
            learn::follow(&mut self.account, reading, (own[unit], entry.at), peers, now);
        }
        let took = now.saturating_sub(entry.at).min(MAX_TRANSIT);
        self.transit = Some(self.transit.map_or(took, |old| took.max(old - old / 64)));
        if let Some(hint) = answer.pause {
            let mut is_explained = false;
            for reading in readings {
                let needed = 2.0 * entry.load(reading.unit).upfront.max(0.5);
                if reading.remaining.is_some_and(|remaining| (remaining as f64) < needed) {
                    learn::contest(&mut self.account, reading.unit, now);
                    is_explained = true;
                }
            }
            let rpm = rpm(&self.account);
            brake.throttle(&Throttle { booked: entry.at, hint, is_explained, rpm }, now);
        } else if answer.verdict == Verdict::Success {
            brake.accept(entry.at, readings.count() > 0, now);
            learn::forget_unannounced(&mut self.account, now);
        }
    }

    pub(super) fn settle(
        &mut self,
        booking: &Booking,
        request: &Summary,
        end: End<'_>,
        now: Time,
    ) -> Spent {
        let entry = &booking.entry;
        let (input, output) = (entry.forecast.input, entry.forecast.output);
        let spent = match end {
            End::Unsent => Spent::Nothing,
            End::Unanswered => Spent::Tokens { input, output },
            End::Answered(ending) => self.spent(entry, request, ending, now),
        };
        self.account.settle(entry, spent, now);
        if let (Some(brake), Spent::Nothing | Spent::Request) = (&mut self.brake, spent) {
            brake.unbook(size(entry), entry.at);
        }
        spent
    }

    fn spent(&mut self, entry: &Entry, request: &Summary, ending: &Ending, now: Time) -> Spent {
        let (booked, held) = (entry.forecast.input, entry.forecast.output);
        let Some(usage) = ending.usage else {
            return match ending.verdict {
                Verdict::Throttled | Verdict::QuotaExhausted => Spent::Request,
                // No provider has charged a cap that is larger than its quota.
                Verdict::CallerError if self.is_overcharged(entry) => Spent::Request,
                Verdict::Success | Verdict::Cancelled => {
                    Spent::Tokens { input: booked, output: held }
                }
                _ => Spent::Tokens { input: booked, output: 0 },
            };
        };
        let free = if self.host.cached_is_free { usage.cached_input_tokens() } else { 0 };
        let (input, output) = (usage.input_tokens() - free, usage.output_tokens());
        if ending.verdict == Verdict::Success {
            self.sizes.learn_output(request, output, now.saturating_sub(entry.at));
        }
        if !usage.is_estimated() {
            self.sizes.learn_input(request, input);
            return Spent::Tokens { input, output };
        }
        // A provider may go on generating for a caller that has gone.
        let output = if ending.verdict == Verdict::Success { output } else { output.max(held) };
        Spent::Tokens { input: input.max(booked), output }
    }

    fn is_overcharged(&self, entry: &Entry) -> bool {
        let prepaid = entry.forecast.cap.filter(|_| entry.charge == Charge::InputPlusCap);
        prepaid.is_some_and(|cap| self.account.is_exceeded_by(cap))
    }

    /// True if forgetting this lane would lose something that still binds.
    pub(super) fn is_needed(&self, now: Time) -> bool {
        self.account.holds_spending(now.saturating_sub(MAX_TRANSIT))
            || self.brake.as_ref().is_some_and(|brake| now < brake.paused_until)
    }
}

fn size(entry: &Entry) -> u64 {
    let output = entry.forecast.output_spread.map_or(0, |_| entry.forecast.output);
    entry.forecast.input + output
}

fn rpm(account: &Account) -> Option<u64> {
    let quotas = account.gates.iter().map(|gate| gate.quota);
    let by_minute = quotas.filter(|quota| (quota.unit, quota.window) == (Unit::Requests, MINUTE));
    by_minute.map(|quota| quota.amount).min()
}
