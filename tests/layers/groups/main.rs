//! Groups: calls that are spread over several keys or deployments, under a paused clock.

#[expect(dead_code, reason = "the other tests of the layers use the rest")]
#[path = "../mock.rs"]
mod mock;
#[expect(dead_code, reason = "the other tests of the layers use the rest")]
#[path = "../support.rs"]
mod support;

mod accounts;
mod caching;
mod changes;
mod failover;
mod fleet;
mod health;
mod hedging;
mod members;
mod money;
mod spreading;
