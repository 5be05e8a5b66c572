//! Our layers as the benchmarks set them.

use std::time::Duration;

use tower_weir::*;

/// So many requests or tokens a minute are counted, and never reached.
pub const AMPLE: u32 = u32::MAX;
/// How long each cache keeps an answer.
pub const TTL: Duration = Duration::from_secs(300);
/// About how many answers each cache holds.
pub const ENTRIES: u64 = 10_000;

/// A cache of about [`ENTRIES`] answers.
pub fn cache() -> CacheLayer {
    CacheLayer::new(TTL).max_bytes(ENTRIES * 850).max_entry_bytes(1 << 20)
}

/// A limiter that counts requests and tokens, and lets every call through.
pub fn limiter() -> RateLimitLayer {
    RateLimitLayer::new().rpm(AMPLE.into()).tpm(u64::from(AMPLE) * 1000)
}

/// One price for every model.
pub fn prices() -> Prices {
    Prices::new().model("*", Price::new(0.4, 1.6))
}

/// A budget that is never spent.
pub fn budget() -> BudgetLayer {
    BudgetLayer::monthly(1e6, prices())
}

/// A route that the sample call does not take.
pub fn routes() -> RouteLayer {
    RouteLayer::new().route("smart", [Target::new("gpt-4.1")])
}

/// Every layer that there is.
pub fn whole(limiter: RateLimitLayer) -> WeirLayer {
    WeirLayer::new()
        .with_meter(MeterLayer::new(prices()))
        .with_deadline(DeadlineLayer::new(Duration::from_secs(900)))
        .with_cache(cache())
        .with_single_flight(SingleFlightLayer::new())
        .with_batch(BatchLayer::new())
        .with_route(routes())
        .with_budget(budget())
        .with_rate_limit(limiter)
}
