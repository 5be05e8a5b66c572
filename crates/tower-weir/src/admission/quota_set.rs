//! All the quotas of a lane, or of all lanes together, which a call takes all or nothing.

use std::time::Duration;

use super::alert::Crossing;
use super::cause::{Cause, NotUntil};
use super::counter::Counter;
use super::learn::{Concurrency, READING_LIFETIME};
use super::limits::{Algorithm, Limits, MINUTE, Quota};
use super::load::{Candidate, Estimate, InFlight, Spent};
use super::quota_state::QuotaState;
use super::scarcity::Scarce;
use super::spread::Spread;
use crate::call::TenantId;
use crate::provider::{Summary, Unit};
use crate::support::clock::{Clock, Time};
use crate::support::setting::Share;
use crate::wait::ON_CHANGE;

/// An estimate of text may be too high by this factor, so only a larger excess is sure.
const OVERESTIMATE: f64 = 1.25;
/// Until outputs are known, a call holds no more than one in this many parts of a quota for its
/// own, so that a huge cap does not make the first calls go one by one.
const FIRST_CALLS: u64 = 16;

#[derive(Debug)]
pub(crate) struct QuotaSet {
    /// What the user has set.
    pub(crate) limits: Limits,
    /// One for each quota in `limits`, and one for each that the provider has announced.
    pub(crate) quotas: Vec<QuotaState>,
    pub(crate) in_flight: InFlight,
    /// Set with `adaptive_concurrency`.
    pub(super) concurrency: Option<Box<Concurrency>>,
    /// Other processes spend these quotas too. All must count them alike, so none learns a bucket.
    pub(crate) is_shared: bool,
    /// Alerts call the user, so they wait here until whoever holds the lock has let go of it.
    pub(crate) crossings: Vec<Crossing>,
    /// What last held a call back.
    pub(super) scarce: Scarce,
    pub(crate) spread: Spread,
    alert_at: Vec<Share>,
    pub(crate) clock: Clock,
}

impl QuotaSet {
    pub(crate) fn new(limits: Limits, alert_at: &[Share], clock: Clock) -> Self {
        let mut set = Self {
            limits: Limits::new(),
            quotas: Vec::new(),
            in_flight: InFlight::default(),
            concurrency: None,
            is_shared: false,
            crossings: Vec::new(),
            scarce: Scarce::default(),
            spread: Spread::default(),
            alert_at: alert_at.to_vec(),
            clock,
        };
        set.configure(limits, Time::ZERO);
        set
    }

    /// Changes the limits. What has been spent in a window that remains still counts.
    pub(crate) fn configure(&mut self, limits: Limits, now: Time) {
        self.limits = limits;
        let known = self.concurrency.take();
        if self.limits.adaptive_concurrency == Some(true) {
            self.concurrency = Some(known.unwrap_or_else(|| Box::new(Concurrency::new())));
        }
        let mut old = std::mem::take(&mut self.quotas);
        for quota in self.limits.clone().all_quotas() {
            let is_same =
                |old: &QuotaState| old.quota.unit == quota.unit && old.quota.window == quota.window;
            let replaced = old.iter().position(is_same).map(|index| old.remove(index));
            let state = QuotaState::new(quota, &self.limits, &self.alert_at, self.clock);
            self.add(state, replaced, now);
        }
        for mut learned in old {
            if let Some(announced) = learned.announced.take() {
                self.add_learned(learned.quota, Some(learned), now).announced = Some(announced);
            }
        }
        self.choose_counters(now);
    }

    /// False if the user has chosen an algorithm that allows less than a token bucket.
    pub(super) fn may_learn_buckets(&self) -> bool {
        !self.is_shared && self.limits.algorithm.is_none_or(|it| it == Algorithm::TokenBucket)
    }

    /// Has each quota go by its bucket where the provider has shown one. That includes a configured
    /// quota that is at least as large, while a smaller one is the user's ceiling for every window.
    pub(super) fn choose_counters(&mut self, now: Time) {
        let may_learn_buckets = self.may_learn_buckets();
        let mut shown = [None; Unit::ALL.len()];
        for state in &mut self.quotas {
            let Some(announced) = &state.announced else { continue };
            state.is_bucket =
                may_learn_buckets && state.bucket.is_some() && announced.is_bucket(state.quota);
            if state.is_bucket {
                shown[state.quota.unit as usize] = Some((state.quota, state.spent().used(now)));
            }
        }
        for state in self.quotas.iter_mut().filter(|state| state.announced.is_none()) {
            let shown = shown[state.quota.unit as usize].filter(|(quota, _)| {
                let is_sliding = matches!(state.counter, Counter::Sliding(_));
                is_sliding
                    && quota.window == state.quota.window
                    && quota.amount <= state.quota.amount
            });
            match shown {
                Some((_, missing)) if !state.is_bucket => state.add_bucket(missing, now),
                Some(_) => {}
                None => state.bucket = None,
            }
            state.is_bucket = shown.is_some();
        }
    }

    /// Adds a quota that the provider has announced.
    pub(super) fn add_learned(
        &mut self,
        quota: Quota,
        replaced: Option<QuotaState>,
        now: Time,
    ) -> &mut QuotaState {
        // Only a sliding window is sure to fit a provider whose algorithm is not known.
        let sliding = Limits { utilization: self.limits.utilization, ..Limits::new() };
        let missing = replaced.as_ref().and_then(|old| Some(old.bucket.as_ref()?.used(now)));
        // A longer quota has no short peaks to gain from, and is followed by its headers alone.
        let may_be_bucket = !self.is_shared && quota.window <= READING_LIFETIME;
        let state = QuotaState::new(quota, &sliding, &self.alert_at, self.clock);
        let state = self.add(state, replaced, now);
        if may_be_bucket {
            state.add_bucket(missing.unwrap_or(u64::MAX).min(state.counter.used(now)), now);
        }
        state
    }

    /// The new quota continues the count of the one it replaces, or begins with what is in flight.
    fn add(
        &mut self,
        mut new: QuotaState,
        replaced: Option<QuotaState>,
        now: Time,
    ) -> &mut QuotaState {
        match replaced {
            Some(old) => new.continue_from(old, now),
            None => new.begin_with(self.in_flight.load(new.quota.unit).upfront as u64, now),
        }
        // A state is large, and there may be a set for each of very many tenants.
        self.quotas.reserve_exact(1);
        self.quotas.push_mut(new)
    }

    /// The quotas that can hold a call back.
    pub(crate) fn binding(&self) -> impl Iterator<Item = &QuotaState> {
        self.quotas.iter().filter(|state| !state.is_redundant())
    }

    /// When a call fits every quota, and there is a slot for it. This books nothing.
    pub(crate) fn not_until(&self, candidate: &Candidate) -> NotUntil {
        let slot = match self.limits.max_concurrent {
            Some(most) if self.in_flight.calls() >= most.0 => {
                NotUntil::uncertain(ON_CHANGE, Cause::Concurrency(most.0))
            }
            _ => self.learned_slot(),
        };
        let start =
            slot.and(self.spread.not_until(&candidate.estimate, &self.quotas, &self.in_flight));
        self.binding().fold(start, |all, it| all.and(it.not_until(candidate, &self.in_flight)))
    }

    /// When there is a slot within what the server has been found to run at once.
    fn learned_slot(&self) -> NotUntil {
        match self.concurrency.as_ref().map(|it| it.limit()) {
            Some(most) if self.in_flight.calls() >= most => {
                NotUntil::uncertain(ON_CHANGE, Cause::Capacity(most))
            }
            _ => NotUntil::NOW,
        }
    }

    /// How long the slower calls take, where that is followed.
    pub(crate) fn slow_duration(&self) -> Duration {
        self.concurrency.as_ref().map_or(Duration::ZERO, |it| it.slow_duration())
    }

    /// The most calls that may be out at once, whether that was set or has been found.
    pub(crate) fn most_calls(&self) -> Option<u64> {
        let found = self.concurrency.as_ref().map(|it| it.limit());
        found.into_iter().chain(self.limits.max_concurrent.map(|most| most.0)).min()
    }

    /// When a call fits what has been learned, without the limits that the user has set.
    pub(super) fn learned_not_until(&self, candidate: &Candidate) -> NotUntil {
        let learned = self.binding().filter(|state| state.announced.is_some());
        learned
            .fold(self.learned_slot(), |all, it| all.and(it.not_until(candidate, &self.in_flight)))
    }

    /// Books a call, and notes whose it is.
    pub(super) fn book_for(&mut self, tenant: TenantId, call: &Estimate) {
        self.spread.book(tenant, call, &self.quotas, &self.in_flight);
        self.book(call);
    }

    pub(crate) fn book(&mut self, call: &Estimate) {
        for state in &mut self.quotas {
            state.book(call, &mut self.crossings);
        }
        self.in_flight.add(call);
    }

    pub(crate) fn settle(&mut self, call: &Estimate, spent: Spent, now: Time) {
        for state in &mut self.quotas {
            state.settle(call, spent, now, &mut self.crossings);
        }
        self.spread.settle(call, spent);
        self.in_flight.remove(call);
    }

    /// The share of the fullest limit that is free, or `None` if there is no limit.
    pub(crate) fn room(&self, now: Time) -> Option<f64> {
        let slots = self.most_calls().map(|most| self.in_flight.calls() as f64 / most as f64);
        let quotas = self.binding().map(|state| {
            let held = self.in_flight.load(state.quota.unit);
            let others = state.announced.as_ref().map_or(0.0, |it| it.spent_by_others());
            let taken =
                state.spent().used(now) as f64 + held.fixed_hold + held.output_mean + others;
            taken / (state.allowed as f64 * state.burst)
        });
        quotas.chain(slots).reduce(f64::max).map(|fullest| 1.0 - fullest)
    }

    /// The most that a call holds for its output until outputs are known.
    pub(super) fn first_calls_hold(&self) -> Option<u64> {
        self.counting_output().map(|state| state.allowed.div_ceil(FIRST_CALLS)).min()
    }

    /// True if this much output is more than a whole quota.
    pub(super) fn is_exceeded_by(&self, output: u64) -> bool {
        self.counting_output().any(|state| output > state.quota.amount)
    }

    /// A quota that the request's input can never fit.
    pub(super) fn too_small_for(&self, request: &Summary, now: Time) -> Option<Quota> {
        let is_size_stated = request.stated_output.is_some();
        let tolerance = if is_size_stated { 1.0 } else { OVERESTIMATE };
        let is_too_small = |state: &&QuotaState| {
            let size = state.quota.amount as f64 * state.burst.max(1.0);
            matches!(state.quota.unit, Unit::Tokens | Unit::InputTokens)
                && request.sure_input as f64 > size * tolerance
                && state.announced.as_ref().is_none_or(|announced| announced.is_limit_sure(now))
        };
        self.binding().find(is_too_small).map(|state| state.quota)
    }

    /// The lowest limit of requests per minute, whether set or announced.
    pub(super) fn rpm(&self) -> Option<u64> {
        let quotas = self.quotas.iter().map(|state| state.quota);
        let by_minute = quotas.filter(|it| it.unit == Unit::Requests && it.window == MINUTE);
        by_minute.map(|quota| quota.amount).min()
    }

    /// True while any quota has something spent of it.
    pub(super) fn has_spending(&self, now: Time) -> bool {
        self.quotas.iter().any(|state| state.counter.used(now) > 0)
    }

    fn counting_output(&self) -> impl Iterator<Item = &QuotaState> {
        self.quotas.iter().filter(|state| state.quota.unit.counts_output())
    }
}
