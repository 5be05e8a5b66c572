//! Layers that guard different things, and so must count apart in one store.

use tower::Layer;
use tower_weir::{Config, RateLimitLayer, WeirLayer};

use super::{budget, budgets, burst, instant, limiters, paid, server};
use crate::support::*;

fn inbound(rpm: u64) -> RateLimitLayer {
    RateLimitLayer::inbound(|_| "acme".into()).rpm(rpm)
}

#[tokio::test(start_paused = true)]
async fn named_limiters_count_apart_as_they_would_with_no_store() {
    let (server, sim) = (server(), instant());
    let reads = limiters::<1>(&server, &sim, &inbound(600).name("reads"));
    let exports = limiters::<2>(&server, &sim, &inbound(5).name("exports"));
    let unnamed = limiters::<1>(&server, &sim, &inbound(3));
    assert_eq!(burst(&reads, &chat(), 20).await, 20);
    assert_eq!(burst(&exports, &chat(), 20).await, 5);
    assert_eq!(burst(&unnamed, &chat(), 20).await, 3);
}

#[tokio::test(start_paused = true)]
async fn named_budgets_count_apart() {
    let (server, sim) = (server(), instant());
    let chats = budgets::<1>(&server, &sim, &budget(20).name("chat"));
    let searches = budgets::<2>(&server, &sim, &budget(5).name("search"));
    assert_eq!(burst(&chats, &paid(), 30).await, 20);
    assert_eq!(burst(&searches, &paid(), 30).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_name_in_the_configuration_is_the_builders() {
    let (server, sim) = (server(), instant());
    let config: Config =
        toml::from_str("[limit]\nname = 'jobs'\nrpm = 5\nmax_wait = '0s'").unwrap();
    let from_file = WeirLayer::from_config(config).unwrap().rate_limit().clone();
    let from_file = from_file.store(server.connect()).layer(sim.clone());
    let [built] = limiters(&server, &sim, &super::strict().rpm(5).name("jobs"));
    assert_eq!(burst(&[from_file, built], &chat(), 20).await, 5);

    let error = toml::from_str::<Config>("[limit]\nname = ' '").unwrap_err().to_string();
    assert!(error.contains("a text that is not empty"), "{error}");
}
