//! The layers and the waits that the tests share.

use std::time::Duration;

use tower_weir::{CacheLayer, JitterRetryLayer, Limits, Quota, RateLimitLayer, WeirLayer};
use weir_sim::{Fault, Reply, Server, Sim};

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub const HOUR: Duration = Duration::from_secs(3600);

/// What the simulator answers.
pub const TEXT: &str = "A weir holds it back.";

/// The whole stack, with quick retries.
pub fn weir() -> WeirLayer {
    WeirLayer::new().with_retry(JitterRetryLayer::new().base_delay(Duration::from_millis(1)))
}

pub fn caching() -> WeirLayer {
    weir().with_cache(CacheLayer::new(HOUR))
}

/// The stack with a quota of so many attempts, which no test lasts long enough to renew.
pub fn allowing(attempts: u64) -> WeirLayer {
    let limit = RateLimitLayer::new().quota(Quota::requests(attempts, HOUR)).max_wait(2 * HOUR);
    weir().with_rate_limit(limit)
}

/// Waits until a call waits for quota, runs `meanwhile`, and then lifts the limit.
pub async fn release_when_queued(weir: &WeirLayer, meanwhile: impl AsyncFnOnce()) {
    while weir.rate_limit().snapshot().iter().all(|lane| lane.queued() == 0) {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    meanwhile().await;
    weir.rate_limit().set_limits(Limits::new());
}

/// The input and the output that the meter has counted, none of it by estimate.
pub fn metered(weir: &WeirLayer) -> [u64; 2] {
    let [model] = &*weir.meter().snapshot() else { panic!("one model was called") };
    let usage = model.reported();
    assert!(!usage.is_estimated());
    [usage.input_tokens(), usage.output_tokens()]
}

/// A simulated provider whose first calls fail, as many as `failures`.
pub async fn simulator(failures: u64) -> (Sim, Server) {
    let sim = Sim::builder().instant().reply(Reply::text(TEXT)).build();
    if failures > 0 {
        sim.inject(Fault::status(503).calls(1..=failures));
    }
    let server = sim.serve().await.unwrap();
    (sim, server)
}

/// Turns a hang into a failure.
pub async fn soon<F: Future>(future: F) -> F::Output {
    tokio::time::timeout(PATIENCE, future).await.expect("it should have finished by now")
}
