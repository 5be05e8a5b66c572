//! A lane that many calls share: its ledger and its queue under one lock, and the task that lets
//! the queue out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;

use super::account::{Account, Entry};
use super::fleet::Member;
use super::gate::Moment;
use super::learn::Brake;
use super::ledger::{Booking, End, Ledger};
use super::limiter::Common;
use super::opening::{Cause, ON_CHANGE, Opening};
use super::queue::{Queue, Rank, is_hopeless};
use crate::admission::Alert;
use crate::call::{Refusal, RefusalKind};
use crate::endpoint::{GLOBAL, Idle};
use crate::provider::{Host, Summary};
use crate::support::clock::{Time, before};
use crate::support::telemetry;

/// The most calls that are let out under one hold of the lock.
const BATCH: usize = 256;

pub(super) struct Lane {
    pub(super) names: Names,
    pub(super) common: Arc<Common>,
    /// A call of this lane has succeeded, so its name is not an invented one.
    pub(super) is_proven: AtomicBool,
    state: Mutex<State>,
    /// The first call in the queue should be looked at again.
    on_change: Arc<Notify>,
}

pub(super) struct Names {
    /// Safe to show.
    pub(super) lane: Box<str>,
    /// For the user's callback alone.
    pub(super) key: Box<str>,
    /// The model or pool whose limits apply.
    pub(super) model: Option<Box<str>>,
}

pub(super) struct State {
    pub(super) ledger: Ledger,
    pub(super) queue: Queue,
    /// Where the lane stands in the line for the global limits.
    pub(super) place: Option<Rank>,
    pub(super) fleet: Option<Box<Member>>,
    /// The runtimes that have a [`Driver`]. Each needs its own, since another may stand idle.
    drivers: Vec<runtime::Id>,
    last_used: Time,
}

/// Why a call cannot go yet.
pub(super) struct Blocked {
    pub(super) opening: Opening,
    is_global: bool,
}

impl Blocked {
    pub(super) fn by(opening: Opening) -> Self {
        Self { opening, is_global: false }
    }

    pub(super) fn globally(opening: Opening) -> Self {
        Self { opening, is_global: true }
    }
}

impl Lane {
    pub(super) fn new(names: Names, host: &'static Host, common: Arc<Common>) -> Self {
        let Common { settings, clock, global, tables, .. } = &*common;
        let limits = tables.lock().limits_of(names.model.as_deref());
        let is_blind = limits.is_empty() && !global.is_limited();
        let brake = (!settings.is_inbound).then(|| Brake::new(is_blind, host.is_paced));
        let ledger = Ledger::new(
            Account::new(limits, settings.own_alerts(), *clock),
            brake,
            host,
            global.cold_hold(),
        );
        let (queue, last_used) = (Queue::default(), clock.now());
        let fleet = Member::new(&names.lane, settings);
        let state =
            Mutex::new(State { ledger, queue, place: None, fleet, drivers: Vec::new(), last_used });
        Self { names, common, is_proven: false.into(), state, on_change: Arc::default() }
    }

    pub(super) fn label(&self) -> [(&'static str, &'static str); 1] {
        [("lane", telemetry::label(&self.names.lane, self.is_proven.load(Relaxed)))]
    }

    /// Runs `change` under the lock, and then raises the alerts that it caused.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State, Time) -> T) -> T {
        let Common { settings, clock, global, .. } = &*self.common;
        let mut state = self.state.lock();
        let result = change(&mut state, clock.now());
        if settings.alert_at.is_empty() {
            return result;
        }
        let own = std::mem::take(&mut state.ledger.account.alerts);
        drop(state);
        let raise = |alerts: Vec<Alert>, name: &str, key: &str| {
            for alert in alerts {
                Alert { key: key.into(), ..alert }.raise(name, settings.on_alert.as_ref());
            }
        };
        raise(own, &self.names.lane, &self.names.key);
        if global.is_limited() {
            raise(global.take_alerts(), GLOBAL, GLOBAL);
        }
        result
    }

    /// Like [`Self::update`], for a change that may let a waiting call go.
    pub(super) fn loosen<T>(&self, change: impl FnOnce(&mut State, Time) -> T) -> T {
        self.update(|state, now| {
            let result = change(state, now);
            if !state.drivers.is_empty() {
                self.wake();
            }
            result
        })
    }

    /// Refuses a request whose input no quota can ever hold.
    pub(super) fn check_size(
        &self,
        state: &State,
        request: &Summary,
        now: Time,
    ) -> Result<(), Refusal> {
        // How much of the input is cached, and so free, shows only in the answer.
        if state.ledger.host.cached_is_free && request.stated_output.is_none() {
            return Ok(());
        }
        let too_small = |account: &Account| account.too_small_for(request, now);
        let quota =
            too_small(&state.ledger.account).or_else(|| self.common.global.read(too_small)?);
        quota.map_or(Ok(()), |quota| {
            let input = request.sure_input;
            let message = format!("an input of {input} tokens can never fit the quota of {quota}");
            Err(Refusal::new(RefusalKind::TooLarge, message))
        })
    }

    /// Books a call if it is next and there is room.
    pub(super) fn admit(
        &self,
        state: &mut State,
        request: &Summary,
        rank: Rank,
        now: Time,
    ) -> Result<Booking, Blocked> {
        let entry = state.ledger.entry(request, now);
        let moment = state.ledger.moment(&entry, self.common.settings.share_for(rank.priority()));
        let mut opening = state.ledger.opening(&entry, &moment, rank.attempts);
        if opening.likely <= now && state.queue.first().is_some_and(|first| first < rank) {
            let is_asking = state.fleet.as_ref().is_some_and(|member| member.is_asking());
            opening =
                Opening::perhaps(ON_CHANGE, if is_asking { Cause::Store } else { Cause::Queue });
        }
        if opening.likely > now {
            return Err(Blocked::by(opening));
        }
        match state.fleet {
            None => self.book(state, (entry, &moment), rank),
            Some(_) => self.admit_in_fleet(state, (entry, &moment), rank),
        }
    }

    /// Books a call that the lane has room for, if the global limits have too.
    pub(super) fn book(
        &self,
        state: &mut State,
        (entry, moment): (Entry, &Moment),
        rank: Rank,
    ) -> Result<Booking, Blocked> {
        let global = self.common.global.book(&entry, moment, (rank, state.place));
        let global = global.map_err(Blocked::globally)?;
        let mut booking = state.ledger.book(entry);
        booking.global = global;
        Ok(booking)
    }

    pub(super) fn settle(
        &self,
        state: &mut State,
        (booking, request): (&Booking, &Summary),
        end: End<'_>,
        now: Time,
    ) {
        let spent = state.ledger.settle(booking, request, end, now);
        state.last_used = now;
        if let Some(charge) = booking.global {
            self.common.global.settle(&Entry { charge, ..booking.entry }, spent, now);
        }
        if let Some(member) = &mut state.fleet {
            self.settle_in_fleet(member, booking, spent, now);
        }
    }

    /// Sees to it that a task lets the queue out, now that the call of this rank is in it.
    pub(super) fn drive(self: &Arc<Self>, rank: Rank) {
        self.keep_linked();
        let (runtime, mut state) = (Handle::current().id(), self.state.lock());
        let has_driver = state.drivers.contains(&runtime);
        state.drivers.extend((!has_driver).then_some(runtime));
        let is_first = state.queue.first().is_none_or(|first| first >= rank);
        drop(state);
        if !has_driver {
            tokio::spawn(Driver(Some(self.clone()), runtime).run());
        } else if is_first {
            self.wake();
        }
    }

    pub(super) fn wake(&self) {
        self.on_change.notify_waiters();
    }

    /// Lets out all that can go. Returns when to look again, or `None` if the queue is empty.
    fn let_out(&self, state: &mut State, now: Time) -> Option<Time> {
        let (mut again, mut place) = (Some(now), None);
        for _ in 0..BATCH {
            let Some((rank, waiter)) = state.queue.waiters.pop_first() else {
                again = None;
                break;
            };
            match self.admit(state, &waiter.request, rank, now) {
                Ok(booking) => waiter.decide(Ok(booking.into())),
                Err(Blocked { opening, .. })
                    if !opening.is_pending() && is_hopeless(waiter.latest, &opening, now) =>
                {
                    waiter.decide(Err(opening.refusal(&self.names.lane, now)));
                }
                Err(Blocked { opening, is_global }) => {
                    state.queue.waiters.insert(rank, waiter);
                    (again, place) = (Some(opening.likely), is_global.then_some(rank));
                    break;
                }
            }
        }
        self.common.global.stand(&self.on_change, &mut state.place, place);
        again
    }
}

/// The task that lets a queue out. It sleeps on one timer, however long the queue is.
struct Driver(Option<Arc<Lane>>, runtime::Id);

impl Driver {
    async fn run(mut self) {
        let Some(lane) = self.0.clone() else { return };
        let mut let_out = |state: &mut State, now| {
            let again = lane.let_out(state, now);
            if again.is_none() {
                self.0 = None;
                state.drivers.retain(|&runtime| runtime != self.1);
                lane.wake();
            }
            again.map(|again| (again, now))
        };
        loop {
            // Made first, so that it sees every change from here on.
            let changed = std::pin::pin!(lane.on_change.notified());
            let Some((again, now)) = lane.update(&mut let_out) else { return };
            if again <= now {
                tokio::task::yield_now().await;
                continue;
            }
            let timer = (again != ON_CHANGE).then(|| lane.common.clock.instant_of(again));
            before(timer, changed).await;
        }
    }
}

/// If the task goes down with its runtime, callers on other runtimes wake and queue again.
impl Drop for Driver {
    fn drop(&mut self) {
        let Some(lane) = &self.0 else { return };
        let mut state = lane.state.lock();
        state.drivers.retain(|&runtime| runtime != self.1);
        state.queue.waiters.clear();
        lane.common.global.stand(&lane.on_change, &mut state.place, None);
    }
}

impl Idle for Lane {
    fn idle_since(&self, now: Time) -> Option<Time> {
        let state = self.state.lock();
        (!state.ledger.is_needed(now)).then_some(state.last_used)
    }
}
