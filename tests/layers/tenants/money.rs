//! Calls whose cost is a round number, and the budgets that they are paid from.

use std::time::Duration;

use tokio::time::sleep;
use tower::Layer;
use tower_weir::{Plan, Price, Prices, TenantLayer, WeirLayer};
use weir_sim::{Chat, MODEL};

use crate::load::*;
use crate::support::*;

pub const DAY: Duration = secs(86_400);
/// A period that is all but sure not to end during a test.
pub const YEAR: Duration = secs(366 * 86_400);

/// [`prices`], as a line of a configuration.
pub const PRICES: &str = "prices.sim = { input = 0, output = 10_000 }";

pub fn prices() -> Prices {
    Prices::new().model(MODEL, Price::new(0.0, 10_000.0))
}

/// A call that costs 1, as is foreseen.
pub fn paid() -> Chat {
    Chat::sized(10, 100).max_tokens(100)
}

/// A layer in which every tenant has this plan, under the name `free`.
pub fn all_on(plan: Plan) -> TenantLayer {
    TenantLayer::new().prices(prices()).plan("free", plan).default_plan("free")
}

pub fn stack(tenants: &TenantLayer) -> Client {
    WeirLayer::new().with_tenants(tenants.clone()).layer(instant())
}

pub fn from_file(text: &str) -> WeirLayer {
    WeirLayer::from_config(toml::from_str(text).unwrap()).unwrap()
}

/// Periods follow the calendar, so this waits for a new month, lest one end during a test.
///
/// A layer reads the real clock when it is made, so make all layers first.
pub async fn new_month() {
    let month = all_on(Plan::new()).spending("").await.unwrap().resets_in_seconds();
    sleep(Duration::from_secs_f64(month) + secs(1)).await;
}

/// Makes this many [`paid`] calls at once. Returns how many got through.
pub async fn pay(client: &Client, tenant: &str, calls: usize) -> usize {
    let answers = send_all(client, (0..calls).map(|_| by(tenant, &paid()))).await;
    answers.iter().filter(|answer| answer.is_ok()).count()
}

pub async fn spent(tenants: &TenantLayer, tenant: &str) -> f64 {
    tenants.spending(tenant).await.unwrap().spent().as_f64()
}

/// The days that a refusal tells its caller to wait, rounded up.
pub fn days_to_wait(answer: &Answer) -> u64 {
    answer.header("retry-after").unwrap().parse::<u64>().unwrap().div_ceil(DAY.as_secs())
}
