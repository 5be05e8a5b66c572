//! What an attempt must hold before it goes, and what it pays when it has ended.
//!
//! This knows nothing of the budgets themselves. A [`Quoter`] gives each attempt a [`Quote`], which
//! has the amount to hold. That is the price of the most that the request is likely to use, and for
//! a call whose request does not show its size, an allowance on top (`surplus.rs`). The quote keeps
//! the prices of that moment, so that a call is never left without a price by a reload.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::settings::Settings;
use super::surplus::{Surplus, very_large_usage};
use crate::admission::Forecaster;
use crate::call::{Call, Refusal, RefusalKind};
use crate::endpoint::{DEFAULT_KEYS, Idle, Keyed};
use crate::money::{Cost, ModelNames, PriceList, Prices};
use crate::provider::{
    Bill, Billing, CacheLifetime, Details, Ending, Metering, Summary, Usage, Verdict,
};
use crate::support::clock::{Clock, Time};

/// A text has about this many bytes for each token.
const BYTES_PER_TOKEN: u64 = 4;
/// The largest contexts have about this many tokens. The rest of a larger body must be media.
const LARGEST_PROMPT: u64 = 1_000_000;

pub(super) struct Quoter {
    pub(super) prices: Prices,
    allow_unpriced: bool,
    refuse_uncounted: bool,
    /// One for each model, since the calls of all tenants can teach how large its calls are.
    models: Keyed<ModelHistory>,
    has_warned_of_estimates: Arc<AtomicBool>,
    clock: Clock,
}

/// What the calls to one model have taught.
#[derive(Default)]
struct ModelHistory {
    forecaster: Mutex<Forecaster>,
    /// One for each kind of [`Unseen`].
    surpluses: Mutex<[Surplus; 3]>,
}

/// Why a request does not show all that it will cost. Each kind is learned apart, so that cheap
/// calls of one kind do not lower the holds of another.
#[derive(Clone, Copy)]
enum Unseen {
    ProviderTools,
    StoredInput,
    WholeRequest,
}

impl Unseen {
    fn of(request: &Summary) -> Option<Self> {
        let costing = &request.costing;
        match costing.metering {
            _ if costing.has_provider_tools => Some(Self::ProviderTools),
            _ if request.stated_output.is_some() => None,
            metering if metering.is_by_response() => Some(Self::WholeRequest),
            _ => costing.has_stored_input.then_some(Self::StoredInput),
        }
    }
}

impl Quoter {
    pub(super) fn new(settings: &Settings, prices: Prices, clock: Clock) -> Self {
        prices.log_warnings();
        Self {
            prices,
            allow_unpriced: settings.allow_unpriced,
            refuse_uncounted: settings.refuse_uncounted,
            models: Keyed::new(DEFAULT_KEYS),
            has_warned_of_estimates: Arc::default(),
            clock,
        }
    }

    /// The quote for sending `call` as `request` describes it, or `None` if that costs nothing and
    /// so may pass even a spent budget.
    pub(super) fn quote(
        &self,
        call: &Call,
        request: &Arc<Summary>,
    ) -> Result<Option<Quote>, Refusal> {
        if request.costing.metering == Metering::Free && request.input == 0 {
            return Ok(None);
        }
        let prices = self.prices.current();
        let names = ModelNames::of(request);
        let any_use = Bill::of(Usage::new(1, request.format.generates().into()));
        if prices.forecast(names, any_use).is_none() {
            self.check_unpriced(request)?;
        } else if prices.is_free(names) && !request.costing.has_provider_tools {
            return Ok(None);
        }
        let model = names.model.unwrap_or_default();
        let history = self.models.get(model, || self.clock.now(), |_| ModelHistory::default());
        let most = history.forecaster.lock().most(request);
        let is_unreadable = request.costing.metering == Metering::UnreadableRequest;
        let by_length = (call.body_len() as u64 / BYTES_PER_TOKEN).min(LARGEST_PROMPT);
        Ok(Some(Quote {
            request: request.clone(),
            prices,
            history,
            most,
            input: if is_unreadable { request.input.max(by_length) } else { request.input },
            has_fallback_price: is_unreadable && !self.allow_unpriced,
            has_warned_of_estimates: self.has_warned_of_estimates.clone(),
        }))
    }

    /// Refuses a call whose price is not known, if the settings say so.
    fn check_unpriced(&self, request: &Summary) -> Result<(), Refusal> {
        let is_for_a_known_model = request.model().is_some() || request.input > 0;
        let message = if is_for_a_known_model && !self.allow_unpriced {
            let model = request.priced_model().unwrap_or_default();
            format!("the model {model:?} has no price, so the budget cannot count it")
        } else if !is_for_a_known_model && self.refuse_uncounted {
            "this call names no model that has a price, so the budget cannot count it".to_owned()
        } else {
            return Ok(());
        };
        Err(Refusal::new(RefusalKind::Unpriced, message))
    }
}

/// The terms of one attempt. All amounts are in billionths.
pub(super) struct Quote {
    request: Arc<Summary>,
    prices: Arc<PriceList>,
    history: Arc<ModelHistory>,
    /// The usage that the request, as far as it shows, will hardly exceed.
    most: Usage,
    /// The input that is paid for if none is reported.
    input: u64,
    /// The request could not be checked for a model with no price. If it turns out to be for one,
    /// it pays the dearest prices, or an unreadable body would be a way round the budget.
    has_fallback_price: bool,
    has_warned_of_estimates: Arc<AtomicBool>,
}

impl Quote {
    /// What to hold while the attempt is in flight.
    pub(super) fn amount(&self) -> u64 {
        let allowance = Unseen::of(&self.request).map_or(0, |unseen| {
            let very_large = self.forecast(Bill::of(very_large_usage()));
            self.history.surpluses.lock()[unseen as usize].allowance(very_large)
        });
        self.forecast_at_most(self.most).saturating_add(allowance)
    }

    /// What an attempt pays that was sent and got no answer: the provider may bill its input.
    pub(super) fn cost_without_answer(&self) -> u64 {
        self.forecast(Bill::of(Usage::new(self.input, 0)))
    }

    /// What an attempt pays that began at `began` and has ended like this. Its usage is learned from.
    pub(super) fn settle(&self, ending: &Ending, began: Instant) -> u64 {
        let Some(mut bill) = ending.bill() else {
            return self.cost_without_usage(ending.verdict);
        };
        let usage = bill.usage;
        if usage.is_estimated() && self.request.is_background {
            return self.cost_in_background(usage);
        }
        if usage.is_estimated() && usage.input_tokens() == 0 {
            bill.usage = Usage::new(self.input, usage.output_tokens());
        }
        let priced = self.prices.cost(ModelNames::of(&self.request), bill);
        let cost = priced.map_or_else(|| self.forecast(bill), |priced| priced.cost.nanos());
        if ending.verdict == Verdict::Success {
            self.learn(usage, cost, began);
        }
        cost
    }

    /// An answer that we could not read has no usage, although the provider has done its work.
    fn cost_without_usage(&self, verdict: Verdict) -> u64 {
        let is_unread = self.request.costing.metering != Metering::Full;
        if is_unread && matches!(verdict, Verdict::Success | Verdict::Cancelled) {
            let output = self.request.stated_output.unwrap_or(0);
            self.forecast(Bill::of(Usage::new(self.input, output)))
        } else {
            0
        }
    }

    /// A call in the background goes on without us, and its usage is never seen.
    fn cost_in_background(&self, seen: Usage) -> u64 {
        let output = seen.output_tokens().max(self.most.output_tokens());
        let surplus = Unseen::of(&self.request)
            .map_or(0, |unseen| self.history.surpluses.lock()[unseen as usize].dearest());
        self.forecast_at_most(Usage::new(seen.input_tokens(), output)).saturating_add(surplus)
    }

    fn learn(&self, usage: Usage, cost: u64, began: Instant) {
        let mut forecaster = self.history.forecaster.lock();
        forecaster.learn_output(&self.request, usage.output_tokens(), began.elapsed());
        if usage.is_estimated() {
            drop(forecaster);
            return self.warn_of_estimates();
        }
        forecaster.learn_input(&self.request, usage.input_tokens());
        drop(forecaster);
        if let Some(unseen) = Unseen::of(&self.request) {
            let shown = self.forecast(Bill::of(Usage::new(self.request.input, 0)));
            self.history.surpluses.lock()[unseen as usize].learn(cost.saturating_sub(shown));
        }
    }

    fn warn_of_estimates(&self) {
        // An input alone is estimated well. It is hidden reasoning that an estimate misses.
        if self.request.format.generates() && !self.has_warned_of_estimates.swap(true, Relaxed) {
            tracing::warn!(
                model = self.request.priced_model().unwrap_or_default(),
                "an answer reported no usage, so the budget relies on estimates; see ask_for_usage"
            );
        }
    }

    /// The price of `usage` if the provider does all that the request asks for and that costs more.
    fn forecast_at_most(&self, mut usage: Usage) -> u64 {
        let costing = &self.request.costing;
        if let Some(lifetime) = costing.cache_write {
            let tokens = usage.input_tokens();
            usage = usage.with_details(Details {
                cache_write_tokens: tokens,
                cache_write_1h_tokens: if lifetime == CacheLifetime::Hour { tokens } else { 0 },
                ..Details::default()
            });
        }
        let standard = self.forecast(Bill::of(usage));
        let Some(tier) = costing.tier.as_deref() else { return standard };
        let mut billing = Billing::default();
        billing.note_tier(Some(tier));
        // A provider may answer in the standard tier although a cheaper one was asked for.
        standard.max(self.forecast(Bill { billing: Some(&billing), ..Bill::of(usage) }))
    }

    fn forecast(&self, bill: Bill<'_>) -> u64 {
        let own = self.prices.forecast(ModelNames::of(&self.request), bill);
        let fallback = || self.has_fallback_price.then(|| self.prices.at_dearest(bill.usage))?;
        own.or_else(fallback).map_or(0, Cost::nanos)
    }
}

/// A history is soon learned again, so it can make way at any time.
impl Idle for ModelHistory {
    fn idle_since(&self, now: Time) -> Option<Time> {
        Some(now)
    }
}
