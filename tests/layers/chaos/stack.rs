//! The layers in some order, with settings that bind often.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tower::Layer;
use tower_weir::*;

use super::caller::SHORTEST_TOTAL;
use super::{Dice, ROUND, TENANTS};
use crate::mock::{Upstream, foreign};
use crate::store::Store;
use crate::support::Client;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Meter,
    Deadline,
    Cache,
    SingleFlight,
    Batch,
    Plans,
    Route,
    Retry,
    Budget,
    Breaker,
    Limiter,
    Timeout,
    /// A layer that is not ours.
    Foreign,
}

pub struct Stack {
    pub client: Client,
    /// From the outermost inwards.
    order: Vec<Part>,
    /// True if the layers stand as `WeirLayer` has them.
    pub is_in_order: bool,
    /// True if calls name their tenants, and are not told apart by their keys alone.
    pub has_tenants: bool,
    /// The most calls that the provider may see at once, if the order promises that.
    pub max_open: Option<u64>,
    /// The calls that a meter, if it sees them all, has yet to settle.
    unsettled: Option<Arc<AtomicU64>>,
    limiter: RateLimitLayer,
    budget: BudgetLayer,
    plans: TenantLayer,
    store: Store,
}

impl Stack {
    pub fn new(dice: &mut Dice, provider: Upstream, has_timeout: bool) -> Self {
        use Part::*;
        let mut order = vec![
            Meter,
            Deadline,
            Cache,
            SingleFlight,
            Batch,
            Plans,
            Route,
            Retry,
            Budget,
            Breaker,
            Limiter,
        ];
        order.retain(|_| !dice.one_in(8));
        order.extend(has_timeout.then_some(Timeout));
        let is_in_order = dice.one_in(3);
        if !is_in_order {
            dice.rng.shuffle(&mut order);
        }
        for _ in 0..dice.pick([0, 0, 1, 3]) {
            order.insert(dice.rng.usize(..=order.len()), Foreign);
        }

        let prices = Prices::new().model("*", Price::new(1.0, 1.0));
        let budget = BudgetLayer::new(
            dice.pick([0.0005, 1.0, 1.0, 1.0, 1.0]),
            dice.ticks(50..500),
            prices.clone(),
        );
        let (plans, has_tenants) = (plans(dice, prices.clone()), !dice.one_in(3));
        let unsettled = Arc::new(AtomicU64::new(ROUND));
        let count = unsettled.clone();
        let meter = MeterLayer::new(prices).on_outcome(move |_, _| _ = count.fetch_sub(1, Relaxed));
        let max_open = dice.one_in(3).then(|| dice.pick([1, 5]));
        let (limiter, store) = (limiter(dice, max_open), Store::slow(dice.ticks(0..3)));
        let (mut client, mut is_foreign) = (InspectLayer::new().layer(provider), false);
        for part in order.iter().rev() {
            let below = (client.clone(), std::mem::replace(&mut is_foreign, *part == Foreign));
            client = match part {
                Meter => put(meter.clone(), below),
                Deadline => put(DeadlineLayer::new(dice.ticks(SHORTEST_TOTAL..5000)), below),
                Cache => put(cache(dice, &store), below),
                SingleFlight => {
                    put(SingleFlightLayer::new().max_buffer_bytes(dice.pick([300, 9999])), below)
                }
                Batch => put(batch(dice), below),
                Plans => put(plans.clone(), below),
                Route => put(route(dice), below),
                Retry => put(retry(dice), below),
                Budget => put(budget.clone(), below),
                Breaker => put(breaker(dice), below),
                Limiter => put(limiter.clone(), below),
                Timeout => put(
                    TimeoutLayer::new().response(dice.ticks(20..200)).idle(dice.ticks(2..50)),
                    below,
                ),
                Foreign => client,
            };
        }
        let max_open = max_open.filter(|_| is_in_order && order.contains(&Limiter));
        let unsettled = (order[0] == Meter).then_some(unsettled);
        Self {
            client,
            order,
            is_in_order,
            has_tenants,
            max_open,
            unsettled,
            limiter,
            budget,
            plans,
            store,
        }
    }

    /// True while a slot, a place in a queue, money, a lease or a meter's tab is held.
    pub fn holds_anything(&self) -> bool {
        let spending = |tenant| self.plans.spending(tenant).now_or_never().unwrap().unwrap();
        self.limiter.snapshot().iter().any(|lane| lane.in_flight() + lane.queued() > 0)
            || self.budget.snapshot().iter().any(|budget| budget.held().as_picos() > 0)
            || TENANTS.into_iter().chain([""]).any(|tenant| spending(tenant).held().as_picos() > 0)
            || self.store.leases() > 0
            || self.unsettled.as_ref().is_some_and(|calls| calls.load(Relaxed) != 0)
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lanes, budgets) = (self.limiter.snapshot(), self.budget.snapshot());
        write!(f, "{:?}\n{lanes:?}\n{budgets:?}\n{} leases", self.order, self.store.leases())
    }
}

fn put<L>(layer: L, (below, is_foreign): (Client, bool)) -> Client
where
    L: Layer<Client, Service = Client> + Layer<Upstream, Service = Client>,
{
    if is_foreign { layer.layer(foreign(below)) } else { layer.layer(below) }
}

fn cache(dice: &mut Dice, store: &Store) -> CacheLayer {
    let cache = CacheLayer::new(dice.ticks(1..300))
        .stale_if_error(dice.ticks(0..300))
        .max_bytes(dice.pick([5000, 1 << 20]))
        .max_entry_bytes(dice.pick([600, 9999]));
    if dice.one_in(3) { cache.store(store.clone()) } else { cache }
}

fn batch(dice: &mut Dice) -> BatchLayer {
    BatchLayer::new().max_delay(dice.ticks(0..10)).max_inputs(dice.pick([2, 6, 256]))
}

fn plans(dice: &mut Dice, prices: Prices) -> TenantLayer {
    let limits = Limits::new()
        .quota(Quota::requests(dice.rng.u64(10..200), dice.ticks(10..100)))
        .max_concurrent(dice.pick([2, 100]));
    let small =
        Plan::new().limit(limits).budget(dice.pick([0.0005, 1.0, 1.0]), dice.ticks(50..500));
    let large = Plan::new().weight(4.0).max_priority(Priority::new(8)).members([TENANTS[1]]);
    TenantLayer::new()
        .plan("small", small)
        .plan("large", large)
        .default_plan("small")
        .prices(prices)
}

/// Two targets in order or as a group, either of which may hedge.
fn route(dice: &mut Dice) -> RouteLayer {
    let (is_group, hedge_after) = (dice.rng.bool(), dice.rng.bool().then(|| dice.ticks(1..8)));
    let targets = ["small", "large"].map(|model| {
        let mut target = Target::new(model);
        if is_group {
            let limits = Limits::new().max_concurrent(dice.pick([1, 4, 100]));
            target = target.group("main").limit(limits).attempts(dice.pick([1, 2, 5]));
        } else if model == "small" {
            target = target.max_wait(dice.ticks(0..20));
        }
        if dice.one_in(4) {
            // If both targets gave up before a healthy provider answers, no call could succeed.
            let shortest = if model == "small" { 5 } else { 20 };
            target = target.response_timeout(dice.ticks(shortest..50));
        }
        hedge_after.into_iter().fold(target, Target::hedge_after)
    });
    RouteLayer::new().route("routed", targets)
}

fn retry(dice: &mut Dice) -> JitterRetryLayer {
    JitterRetryLayer::new()
        .base_delay(dice.ticks(1..10))
        .max_delay(dice.ticks(10..100))
        .hold_opening(dice.ticks(0..10))
        .max_queue_bytes(dice.pick([10_000, 1 << 30]))
}

fn breaker(dice: &mut Dice) -> CircuitBreakerLayer {
    CircuitBreakerLayer::new()
        .min_calls(dice.pick([2, 5, 20]))
        .window(dice.ticks(10..500))
        .open_for(dice.ticks(1..50))
        .probes(dice.pick([1, 1, 3]))
        .probe_timeout(Duration::MAX)
        .when_open(dice.pick([WhenOpen::Refuse, WhenOpen::Wait]))
        .max_queue_bytes(dice.pick([50_000, 1 << 30]))
}

fn limiter(dice: &mut Dice, max_open: Option<u64>) -> RateLimitLayer {
    let algorithms = [Algorithm::SlidingWindow, Algorithm::TokenBucket, Algorithm::LeakyBucket];
    let mut limiter = RateLimitLayer::new()
        .algorithm(dice.pick(algorithms))
        .quota(Quota::requests(dice.rng.u64(5..100), dice.ticks(10..100)))
        .quota(Quota::tokens(dice.rng.u64(200..2000), dice.ticks(10..100)))
        .max_concurrent(dice.pick([1, 4, 100]))
        .max_queue(dice.pick([10, 1000, 1000]))
        .per_credential(dice.one_in(3));
    if dice.one_in(3) {
        limiter = limiter.max_wait(dice.ticks(0..100));
    }
    if let Some(max_open) = max_open {
        limiter = limiter.global(Limits::new().max_concurrent(max_open));
    }
    limiter
}
