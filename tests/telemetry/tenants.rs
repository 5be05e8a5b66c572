//! What tenants add to the metrics and the log.

use tokio::time::sleep;
use tower::Layer;
use tower_weir::{Limits, Plan, RateLimitLayer, Tenant, TenantLayer};
use weir_sim::Sim;

use crate::capture::Capture;
use crate::stack;
use crate::support::*;

fn warnings(capture: &Capture) -> Vec<String> {
    let warnings = capture.events().into_iter().filter(|it| it.level() == tracing::Level::WARN);
    warnings.map(|warning| format!("{:?}", warning.fields)).collect()
}

#[tokio::test(start_paused = true)]
async fn more_tenants_make_no_more_series() {
    let capture = Capture::start();
    let plan = "plans.free = { limit.rpm = 1, budget.limit = 0.00001 }";
    let weir = stack(&format!("[tenants]\ndefault_plan = 'free'\n{plan}"));
    let client = weir.layer(Sim::builder().instant().build());
    let series_after = async |names: std::ops::Range<u32>| {
        let names = names.flat_map(|name| [name; 2]);
        send_all(&client, names.map(|it| chat().with(Tenant::new(format!("acme-{it}"))))).await;
        sleep(secs(5)).await;
        capture.page().lines().count()
    };
    assert_eq!(series_after(0..5).await, series_after(5..500).await);
    assert!(!capture.page().contains("acme"));
    assert_eq!(capture.sum("weir_queue_wait_seconds_count", &["lane=(plan)"]), 1000.0);
}

#[tokio::test(start_paused = true)]
async fn a_failed_lookup_is_logged_without_the_databases_password() {
    let capture = Capture::start();
    let error = "cannot reach postgres://app:hunter2@db.invalid/plans";
    let tenants = TenantLayer::new().lookup(move |_| async move { Err::<Option<Plan>, _>(error) });
    send(&tenants.layer(Sim::new()), chat().with(Tenant::new("acme"))).await;
    let [warning] = &warnings(&capture)[..] else { panic!("{:?}", warnings(&capture)) };
    assert!(warning.contains("db.invalid/plans") && !warning.contains("hunter2"), "{warning}");
}

#[tokio::test(start_paused = true)]
async fn a_models_limits_on_a_limiter_with_keys_are_warned_of() {
    let (limits, inbound) = (|| Limits::new().rpm(1), || RateLimitLayer::inbound(|_| "a".into()));
    let capture = Capture::start();
    RateLimitLayer::new().set_model_limits("sim", limits());
    inbound().set_limits(limits());
    assert_eq!(warnings(&capture), [""; 0]);

    inbound().set_model_limits("sim", limits());
    drop(inbound().model("sim", limits()).layer(Sim::new()));
    let weir = stack("").with_rate_limit(RateLimitLayer::new().key(|_| "a".into()));
    weir.reload(toml::from_str("limit.models.sim.rpm = 1").unwrap()).unwrap();
    let warnings = warnings(&capture);
    assert_eq!(warnings.len(), 3);
    assert!(warnings.iter().all(|it| it.contains("a model's limits have no effect")));
}
