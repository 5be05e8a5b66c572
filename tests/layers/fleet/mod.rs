//! Several processes that share a store. Here that is the one in memory, so the clock can be paused
//! and the store can be slowed down, stopped and flushed at an exact moment.

mod budgets;
mod limits;
mod losses;
mod names;
mod outages;
mod waiting;

use std::time::Duration;

use futures_util::future::join_all;
use tower::Layer;
use tower_weir::__fleet::MemoryServer;
use tower_weir::{BudgetLayer, Price, Prices, RateLimitLayer};
use weir_sim::{Chat, MODEL, Sim};

use crate::support::*;

/// A server that answers in 2 ms.
pub fn server() -> MemoryServer {
    let server = MemoryServer::new();
    server.set_round_trip(ms(2));
    server
}

/// A provider that answers at once, and tells nothing of its limits.
pub fn instant() -> Sim {
    Sim::builder().instant().quota_headers(false).build()
}

/// A limiter that refuses what it cannot let out at once.
pub fn strict() -> RateLimitLayer {
    RateLimitLayer::new().max_wait(Duration::ZERO)
}

/// Processes that have nothing in common but the server and the provider.
pub fn limiters<const N: usize>(
    server: &MemoryServer,
    sim: &Sim,
    layer: &RateLimitLayer,
) -> [Client; N] {
    [(); N].map(|()| layer.clone().store(server.connect()).layer(sim.clone()))
}

/// A budget for this many [`paid`] calls, in a period that will not end during a test.
pub fn budget(calls: u32) -> BudgetLayer {
    let prices = Prices::new().model(MODEL, Price::new(0.0, 10_000.0));
    BudgetLayer::new(calls.into(), secs(366 * 86_400), prices)
}

pub fn budgets<const N: usize>(
    server: &MemoryServer,
    sim: &Sim,
    layer: &BudgetLayer,
) -> [Client; N] {
    [(); N].map(|()| layer.clone().store(server.connect()).layer(sim.clone()))
}

/// A call that costs 1, as is foreseen.
pub fn paid() -> Chat {
    Chat::sized(10, 100).max_tokens(100)
}

/// Makes this many calls at once, spread over the clients. Returns how many got through.
pub async fn burst(clients: &[Client], call: &Chat, calls: usize) -> usize {
    let calls = clients.iter().cycle().take(calls).map(|client| send(client, call));
    join_all(calls).await.iter().filter(|answer| answer.is_ok()).count()
}
