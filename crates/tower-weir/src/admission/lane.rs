//! A lane's state machine: what it has spent, what it holds and what it has learned.

use std::sync::Arc;
use std::time::Duration;

use super::cause::{Blocked, Cause, NotUntil};
use super::counter::MAX_TRANSIT;
use super::forecast::Forecaster;
use super::global::{Asker, GlobalLimits};
use super::learn::{Counted, Served, Throttle, ThrottledCall};
use super::limits::{MINUTE, Quota};
use super::load::{Candidate, ChargeRule, Estimate, Spent};
use super::prompt_cache::{DEFAULT_PREFIXES, PromptCache};
use super::quota_set::QuotaSet;
use super::quota_state::QuotaState;
use super::readings::{self, Explained, OwnSpending, believed};
use super::scarcity::{Scarce, Scarcity};
use crate::provider::{Ending, Host, QuotaReading, Refund, Summary, Unit, Verdict};
use crate::support::clock::Time;
use crate::support::worker::Worker;
use crate::wait::{ON_CHANGE, Rank};

/// The most that a call holds for its output while neither outputs nor a quota of them are known.
/// It still holds that when the first answer announces one, so it must not be a huge cap.
const BLIND_HOLD: u64 = 4096;
/// With each response, the longest recent wait for a head wears off by one in this many parts.
const TRANSIT_MEMORY: u32 = 64;
/// A 429 is explained by a quota that shows less than this many times the call's input as left,
/// since the provider's estimate of the input may be well above ours.
const REFUSAL_MARGIN: f64 = 2.0;

/// One value for each [`Unit`].
type PerUnit<T> = [T; Unit::ALL.len()];

pub(crate) struct LaneState {
    pub(crate) quotas: QuotaSet,
    pub(crate) global: Arc<GlobalLimits>,
    /// Where the lane stands in the line for the global limits, if it does.
    place: Option<Rank>,
    /// `None` for an inbound lane: the service below is the user's own, and teaches nothing.
    throttle: Option<Throttle>,
    host: &'static Host,
    forecaster: Forecaster,
    pub(crate) prompts: PromptCache,
    /// The longest recent wait for a response's head, which no call's way there can exceed.
    transit: Option<Duration>,
    /// The admitted calls that are held up below the limiter. They would all leave at once when
    /// that ends, so no more are added to them.
    delayed: u64,
}

/// What a lane must know of a call that asks for quota.
#[derive(Clone)]
pub(crate) struct Demand {
    pub(crate) request: Arc<Summary>,
    /// How often the call has been tried before.
    pub(crate) attempts: u32,
}

/// What was booked for an admitted call. It must be settled exactly once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Booking {
    pub(crate) estimate: Estimate,
    /// The rule by which the global limits have charged it, if there were any.
    global_rule: Option<ChargeRule>,
    /// What we had spent of each announced quota by then.
    own: PerUnit<OwnSpending>,
    counted: Counted,
    /// The call has been tried before.
    is_repeat: bool,
}

impl Booking {
    /// The call as the global limits have booked it, if they have.
    pub(crate) fn global_estimate(&self) -> Option<Estimate> {
        self.global_rule.map(|rule| Estimate { rule, ..self.estimate })
    }
}

/// What a response has told of the provider's limits.
pub(crate) struct Observation {
    pub(crate) verdict: Verdict,
    pub(crate) pause: Option<Pause>,
    pub(crate) readings: PerUnit<Option<QuotaReading>>,
}

/// The provider wants the lane to pause.
#[derive(Clone, Copy)]
pub(crate) struct Pause {
    /// For how long, if it has said.
    pub(crate) hint: Option<Duration>,
    /// It is too long to be about a quota that credentials share.
    pub(crate) is_credentials_own: bool,
}

/// How a call ended, as far as the limiter knows.
#[derive(Clone, Copy)]
pub(crate) enum CallEnding<'a> {
    /// The request never left.
    Unsent,
    /// It was turned away before any work was done.
    TurnedAway,
    /// It left, and no response came.
    Unanswered,
    Answered(&'a Ending),
}

impl LaneState {
    /// A lane for calls to a provider at `host`.
    pub(crate) fn outbound(
        quotas: QuotaSet,
        global: Arc<GlobalLimits>,
        host: &'static Host,
    ) -> Self {
        let has_limits = !quotas.limits.is_empty() || global.is_limited();
        let throttle = Some(Throttle::new(has_limits, host.is_paced));
        Self { throttle, host, transit: None, ..Self::inbound(quotas, global) }
    }

    /// A lane for calls to the user's own service.
    pub(crate) fn inbound(quotas: QuotaSet, global: Arc<GlobalLimits>) -> Self {
        Self {
            quotas,
            global,
            place: None,
            throttle: None,
            // An inbound caller can name any host, so none has a say.
            host: Host::of(""),
            forecaster: Forecaster::default(),
            prompts: PromptCache::new(DEFAULT_PREFIXES),
            transit: Some(Duration::ZERO),
            delayed: 0,
        }
    }

    /// True if input that is read from the provider's prompt cache uses no quota.
    pub(crate) fn cached_is_free(&self) -> bool {
        self.quotas.limits.cached_is_free.unwrap_or(self.host.cached_is_free)
    }

    /// A quota of the lane's or a global one that the request's input can never fit.
    pub(crate) fn too_small_for(&self, request: &Summary, now: Time) -> Option<Quota> {
        // How much of the input is cached, and so free, shows only in the answer.
        if self.cached_is_free() && request.stated_output.is_none() {
            return None;
        }
        let too_small = |quotas: &QuotaSet| quotas.too_small_for(request, now);
        too_small(&self.quotas).or_else(|| self.global.read(too_small)?)
    }

    /// Forecasts what the call would use if it went now. It may use this `share` of each quota.
    pub(crate) fn candidate(&self, demand: &Demand, share: f64, now: Time) -> Candidate {
        let holds =
            self.quotas.first_calls_hold().into_iter().chain(self.global.first_calls_hold());
        let prompt = demand.request.prefixes.as_deref().filter(|_| self.cached_is_free());
        let seen = prompt.map_or(0, |prompt| self.prompts.cached(prompt, now));
        let hold = holds.min().unwrap_or(BLIND_HOLD);
        let forecast = self.forecaster.forecast_with(&demand.request, seen, hold);
        let rule = ChargeRule::of(self.host).under(&self.quotas.limits);
        Candidate {
            estimate: Estimate { forecast, rule, at: now },
            transit: self.transit.unwrap_or(MAX_TRANSIT),
            share,
            attempts: demand.attempts,
        }
    }

    /// When the lane's own limits let the call go. This books nothing.
    pub(crate) fn not_until(&self, candidate: &Candidate) -> NotUntil {
        self.quotas.not_until(candidate).and(self.throttled_until(candidate))
    }

    /// The same by what has been learned alone, without the limits that the user has set.
    pub(crate) fn learned_not_until(&self, candidate: &Candidate) -> NotUntil {
        self.quotas.learned_not_until(candidate).and(self.throttled_until(candidate))
    }

    fn throttled_until(&self, candidate: &Candidate) -> NotUntil {
        let Some(throttle) = &self.throttle else { return NotUntil::NOW };
        if self.delayed > 0 {
            return NotUntil::uncertain(ON_CHANGE, Cause::Departure);
        }
        let tokens = expected_tokens(&candidate.estimate);
        throttle.not_until(tokens, self.quotas.in_flight.calls(), candidate.now())
    }

    /// Whether the global limits let the call go now. This books nothing.
    pub(crate) fn check_global(&self, candidate: &Candidate, rank: Rank) -> Result<(), Blocked> {
        let asker = Asker { rank, lane_place: self.place };
        self.global.check(candidate, asker).map_err(Blocked::globally)
    }

    /// Books a call that the lane has room for, if the global limits have room too.
    pub(crate) fn book(&mut self, candidate: &Candidate, rank: Rank) -> Result<Booking, Blocked> {
        let asker = Asker { rank, lane_place: self.place };
        let global_rule = self.global.book(candidate, asker).map_err(Blocked::globally)?;
        let estimate = candidate.estimate;
        self.quotas.book_for(rank.tenant(), &estimate);
        let counted = self.throttle.as_mut().map_or_else(Counted::default, |throttle| {
            throttle.book(expected_tokens(&estimate), || self.quotas.rpm(), estimate.at)
        });
        let mut own = PerUnit::<OwnSpending>::default();
        for state in self.quotas.quotas.iter().filter(|state| state.announced.is_some()) {
            let unit = state.quota.unit;
            own[unit as usize] =
                OwnSpending::of(state, self.quotas.in_flight.load(unit), estimate.at);
        }
        Ok(Booking { estimate, global_rule, own, counted, is_repeat: candidate.attempts > 0 })
    }

    /// Notes what holds back the call whose turn it is, as that is what tenants get shares of.
    pub(crate) fn note_blocked(&mut self, blocked: &Blocked) {
        if blocked.is_global {
            self.global.note_blocked(blocked.not_until.cause);
        } else {
            self.quotas.scarce.follow(blocked.not_until.cause);
        }
    }

    /// What is scarce for a call that has waited in this lane, or else in a group.
    pub(crate) fn scarcity(&self, in_group: Option<Scarce>) -> Scarcity {
        let own = in_group.unwrap_or(self.quotas.scarce);
        Scarcity { own, common: self.global.read(|global| global.scarce).unwrap_or(own) }
    }

    /// Puts the lane at `place` in the line for the global limits, or with `None` takes it out.
    pub(crate) fn stand_in_line(&mut self, driver: &Arc<Worker>, place: Option<Rank>) {
        let old = std::mem::replace(&mut self.place, place);
        if old != place {
            self.global.move_lane(driver, old, place);
        }
    }

    /// Learns from a response. `by_peers` gives what the other processes of a fleet have spent.
    pub(crate) fn observe(
        &mut self,
        booking: &Booking,
        observation: &Observation,
        by_peers: impl Fn(Unit) -> u64,
        now: Time,
    ) {
        let Some(throttle) = &mut self.throttle else { return };
        let (estimate, booked_at) = (&booking.estimate, booking.estimate.at);
        let (verdict, host) = (observation.verdict, self.host);
        let readings = observation.readings.iter().flatten();
        let readings = readings.filter_map(|reading| believed(reading, verdict, estimate, host));
        for reading in readings.clone() {
            let own = booking.own[reading.unit as usize];
            let (by_peers, is_accepted) = (by_peers(reading.unit), verdict == Verdict::Success);
            let explained = Explained { booked_at, own, by_peers, is_accepted };
            let is_first = announced_in(&mut self.quotas, reading.unit).is_none();
            readings::follow(&mut self.quotas, &reading, explained, now);
            if is_first && throttle.recent_calls(now) > self.quotas.in_flight.calls() {
                count_ended_calls(&mut self.quotas, &reading, by_peers, now);
            }
        }

        let took = now.saturating_sub(booked_at).min(MAX_TRANSIT);
        self.transit = Some(self.transit.map_or(took, |old| took.max(old - old / TRANSIT_MEMORY)));

        if let Some(Pause { hint, .. }) = observation.pause {
            let mut is_explained = false;
            for reading in readings {
                let needed = (REFUSAL_MARGIN * estimate.load(reading.unit).upfront).max(1.0);
                if reading.remaining.is_some_and(|remaining| (remaining as f64) < needed) {
                    readings::note_refusal(&mut self.quotas, reading.unit, now);
                    is_explained = true;
                }
            }
            let rpm = self.quotas.rpm();
            let Booking { counted, is_repeat, .. } = *booking;
            let call = ThrottledCall { counted, is_repeat, hint, is_explained, rpm };
            throttle.note_throttled(&call, now);
        } else if observation.verdict == Verdict::Success {
            throttle.note_accepted(&booking.counted, readings.count() > 0, now);
            readings::forget_stale(&mut self.quotas, now);
        }
    }

    /// The provider has begun to answer a call, and so has its prompt in the cache.
    pub(crate) fn note_answered(&mut self, booking: &Booking, request: &Summary, now: Time) {
        if let Some(prompt) = request.prefixes.as_deref().filter(|_| self.cached_is_free()) {
            self.prompts.note_answered(prompt, booking.estimate.at, now);
        }
    }

    /// Replaces a booking by what its call really used, and returns that.
    pub(crate) fn settle(
        &mut self,
        booking: &Booking,
        request: &Summary,
        ending: CallEnding<'_>,
        now: Time,
    ) -> Spent {
        let estimate = &booking.estimate;
        let spent = match ending {
            CallEnding::Unsent => Spent::Nothing,
            CallEnding::TurnedAway => Spent::Request,
            CallEnding::Unanswered => {
                Spent::Tokens { input: estimate.forecast.input, output: estimate.forecast.output }
            }
            CallEnding::Answered(ending) => self.spent_by(estimate, request, ending, now),
        };
        self.learn_concurrency(estimate, ending, spent, now);
        self.quotas.settle(estimate, spent, now);
        let is_bad =
            matches!(ending, CallEnding::Answered(it) if it.verdict == Verdict::CallerError);
        if is_bad && spent == Spent::Request {
            self.count_bad_request(estimate);
        }
        if let Some(throttle) = &mut self.throttle {
            throttle.settle(&booking.counted, spent.tokens());
        }
        if let Some(estimate) = booking.global_estimate() {
            self.global.settle(&estimate, spent, now);
        }
        spent
    }

    fn learn_concurrency(&mut self, call: &Estimate, ending: CallEnding, spent: Spent, now: Time) {
        let QuotaSet { concurrency: Some(concurrency), limits, in_flight, .. } = &mut self.quotas
        else {
            return;
        };
        let Spent::Tokens { input, output } = spent else { return };
        let ending = if let CallEnding::Answered(ending) = ending { Some(ending) } else { None };
        let usage = ending.and_then(|ending| ending.usage);
        let served = Served {
            took: now.saturating_sub(call.at),
            input: usage.map_or(input, |it| it.input_tokens() - it.cached_input_tokens()),
            output,
            is_whole: ending.is_some_and(|ending| ending.verdict == Verdict::Success),
            in_flight: in_flight.calls(),
        };
        concurrency.note(&served, limits.max_concurrent.map_or(u64::MAX, |most| most.0));
    }

    /// What an answered call used. Its usage also teaches the forecaster.
    fn spent_by(
        &mut self,
        call: &Estimate,
        request: &Summary,
        ending: &Ending,
        now: Time,
    ) -> Spent {
        let (booked, held) = (call.forecast.input, call.forecast.output);
        let Some(usage) = ending.usage else {
            let refund = ending.judgement().refund();
            return match ending.verdict {
                // An inbound limit is on what callers ask, and guards against guessing keys too.
                _ if refund == Refund::TokensAndRequest && self.throttle.is_some() => {
                    Spent::Nothing
                }
                _ if refund != Refund::Nothing => Spent::Request,
                Verdict::Throttled | Verdict::QuotaExhausted => Spent::Request,
                // No provider has charged a cap that is larger than its quota.
                Verdict::CallerError if self.is_cap_above_quota(call) => Spent::Request,
                Verdict::Success | Verdict::Cancelled => {
                    Spent::Tokens { input: booked, output: held }
                }
                _ => Spent::Tokens { input: booked, output: 0 },
            };
        };
        let free = if self.cached_is_free() { usage.cached_input_tokens() } else { 0 };
        let (input, output) = (usage.input_tokens() - free, usage.output_tokens());
        if ending.verdict == Verdict::Success {
            self.forecaster.learn_output(request, output, now.saturating_sub(call.at));
        }
        if !usage.is_estimated() {
            match call.forecast.seen {
                0.0 => self.forecaster.learn_input(request, input),
                seen => self.forecaster.learn_cached(request, seen, usage),
            }
            return Spent::Tokens { input, output };
        }
        // A provider may go on generating for a caller that has gone.
        let output = if ending.verdict == Verdict::Success { output } else { output.max(held) };
        Spent::Tokens { input: input.max(booked), output }
    }

    fn is_cap_above_quota(&self, call: &Estimate) -> bool {
        call.prepaid_cap().is_some_and(|cap| self.quotas.is_exceeded_by(cap))
    }

    /// An announced quota leaves out the calls that were turned away, as the provider does with those
    /// that it throttles. It does count a bad request.
    fn count_bad_request(&mut self, call: &Estimate) {
        let announced = self.quotas.quotas.iter_mut().filter(|state| state.announced.is_some());
        for state in announced.filter(|state| state.quota.unit == Unit::Requests) {
            let booked_at = call.at.max(state.began);
            state.counters().for_each(|counter| counter.amend(booked_at, 1));
        }
    }

    /// An admitted call is held up below the limiter. Returns false if that does not matter, since
    /// the lane has no quota to keep to. Otherwise [`Self::end_delay`] must follow.
    pub(crate) fn begin_delay(&mut self) -> bool {
        let has_quota = !self.quotas.quotas.is_empty() || self.global.is_limited();
        let matters = has_quota && self.throttle.is_some();
        self.delayed += u64::from(matters);
        matters
    }

    /// The delay is over. A call that has `left` counts from now on, as it does at the provider.
    pub(crate) fn end_delay(&mut self, left: Option<&Booking>, now: Time) {
        self.delayed -= 1;
        let Some(Booking { estimate, .. }) = left else { return };
        for state in &mut self.quotas.quotas {
            let upfront = estimate.load(state.quota.unit).upfront as u64;
            let booked_at = estimate.at.max(state.began);
            for counter in state.counters() {
                counter.amend(booked_at, -(upfront as i64));
                counter.add(now, upfront);
            }
        }
    }

    /// True if what the lane has learned would refuse the call, or hold it back for a reason other
    /// than the lane's own spending. A wait beyond `max_closed` is a refusal.
    pub(crate) fn is_kept_out(&self, demand: &Demand, max_closed: Duration, now: Time) -> bool {
        let candidate = self.candidate(demand, 1.0, now);
        let learned = || self.quotas.quotas.iter().filter(|state| state.announced.is_some());
        let is_learned = |quota| learned().any(|state| state.quota == quota);
        let has_others =
            learned().flat_map(|it| &it.announced).any(|it| it.spent_by_others() > 0.0);
        let room_at = self.quotas.learned_not_until(&candidate).likely;
        self.paused_until() > now
            || self.quotas.too_small_for(&demand.request, now).is_some_and(is_learned)
            || (room_at != ON_CHANGE && room_at > now + max_closed)
            || (has_others && room_at > now + MAX_TRANSIT)
    }

    /// Forgets the announced quotas, and cuts the pause short at `latest`. Returns its old end.
    pub(crate) fn forget_learned(&mut self, latest: Time, now: Time) -> Time {
        let paused_until = self.paused_until();
        self.quotas.quotas.retain(|state| state.announced.is_none());
        self.quotas.choose_counters(now);
        if let Some(throttle) = &mut self.throttle {
            *throttle = Throttle::new(true, self.host.is_paced);
            throttle.pause_until(paused_until.min(latest).max(now));
        }
        paused_until
    }

    /// The end of the last pause that the provider asked for.
    pub(crate) fn paused_until(&self) -> Time {
        self.throttle.as_ref().map_or(Time::ZERO, Throttle::paused_until)
    }

    /// Takes over a pause that another process was asked for.
    pub(crate) fn pause_until(&mut self, time: Time) {
        if let Some(throttle) = &mut self.throttle {
            throttle.pause_until(time);
        }
    }

    /// True if forgetting this lane would lose something that still binds.
    pub(crate) fn is_needed(&self, now: Time) -> bool {
        self.quotas.has_spending(now.saturating_sub(MAX_TRANSIT)) || now < self.paused_until()
    }
}

fn announced_in(set: &mut QuotaSet, unit: Unit) -> Option<&mut QuotaState> {
    set.quotas.iter_mut().find(|state| state.announced.is_some() && state.quota.unit == unit)
}

/// A newly announced quota begins with the calls in flight. Some may have ended before that, as when
/// the first answers went to one credential's own lane, and only the reading has counted those.
fn count_ended_calls(set: &mut QuotaSet, reading: &QuotaReading, by_peers: u64, now: Time) {
    // Most of what a longer quota has counted is from before the lane existed, and lapses sooner.
    let state = announced_in(set, reading.unit).filter(|state| state.quota.window <= MINUTE);
    let (Some(state), Some(remaining)) = (state, reading.remaining) else { return };
    let known = remaining.saturating_add(by_peers).saturating_add(state.counter.used(now));
    let missed = reading.limit.saturating_sub(known);
    state.counters().for_each(|counter| counter.add(now, missed));
}

/// The tokens that a call will probably use. An output that is only a size to hold is left out.
fn expected_tokens(call: &Estimate) -> u64 {
    call.forecast.input + call.forecast.output_spread.map_or(0, |_| call.forecast.output)
}
