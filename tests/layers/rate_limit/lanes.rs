//! Which calls share a quota.

use tower_weir::Limits;
use weir_sim::Fault;

use super::*;

fn names(layer: &RateLimitLayer) -> Vec<String> {
    layer.snapshot().iter().map(|lane| lane.name().to_owned()).collect()
}

async fn waits(layer: RateLimitLayer, calls: impl IntoIterator<Item = Chat>) -> Vec<u64> {
    let answers = send_all(&over_instant(&layer).0, calls).await;
    answers.iter().map(|answer| answer.took.as_secs()).collect()
}

fn to<const N: usize>(models: [&str; N]) -> [Chat; N] {
    models.map(|model| chat().model(model))
}

#[tokio::test(start_paused = true)]
async fn a_waiting_lane_does_not_block_another() {
    let elsewhere = chat().model("a").to("http://other.invalid");
    let calls = to(["a", "a", "b"]).into_iter().chain([elsewhere]);
    assert_eq!(waits(limiter().rpm(1).global(Limits::new().rpm(10)), calls).await, [0, 60, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_model_has_its_own_limits_and_inherits_the_rest() {
    let layer =
        limiter().rpm(1).model("a*", Limits::new().rpm(2)).model("ab", Limits::new().tpm(9999));
    assert_eq!(waits(layer, to(["a1", "a1", "a2", "ab", "ab"])).await, [0, 0, 0, 0, 60]);
}

#[tokio::test(start_paused = true)]
async fn the_models_of_a_pool_share_one_quota() {
    let layer = limiter().pool(["opus-*", "sonnet"], Limits::new().rpm(2));
    assert_eq!(
        waits(layer.clone(), to(["opus-4", "sonnet", "opus-5", "haiku"])).await,
        [0, 0, 60, 0]
    );
    layer.set_model_limits("opus-4", Limits::new().rpm(1));
    assert_eq!(waits(layer, to(["sonnet"])).await, [60]);
}

#[tokio::test(start_paused = true)]
async fn lanes_take_the_global_quota_in_the_order_of_their_calls() {
    let layer = limiter().global(Limits::new().rpm(1));
    assert_eq!(waits(layer, to(["a", "a", "b", "a", "c"])).await, [0, 60, 120, 180, 240]);
}

#[tokio::test(start_paused = true)]
async fn credentials_share_a_lane_unless_asked_not_to() {
    let calls = || ["secret-1", "secret-2"].map(|key| chat().header("authorization", key));
    assert_eq!(waits(limiter().rpm(1), calls()).await, [0, 60]);
    let layer = limiter().rpm(1).per_credential(true);
    assert_eq!(waits(layer.clone(), calls()).await, [0, 0]);
    assert!(!format!("{:?}", layer.snapshot()).contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn an_inbound_caller_cannot_invent_a_fresh_quota_or_pause_the_others() {
    let layer =
        RateLimitLayer::inbound(|head| head.headers["x-tenant"].to_str().unwrap().to_owned());
    let sim = Sim::builder().fault(Fault::status(429).header("retry-after", "30").calls(1..=1));
    let client = layer.rpm(2).layer(sim.instant().build());
    let mut statuses = Vec::new();
    for (tenant, model) in [("a", "x"), ("a", "y"), ("a", "z"), ("b", "x")] {
        let answer = send(&client, chat().model(model).header("x-tenant", tenant)).await;
        statuses.push((answer.status, answer.refusal().is_some(), answer.took.as_secs()));
    }
    assert_eq!(statuses, [(429, false, 0), (200, false, 0), (429, true, 0), (200, false, 0)]);
}

#[tokio::test(start_paused = true)]
async fn lanes_beyond_the_cap_share_one_until_others_are_forgotten() {
    let layer = limiter().rpm(1).max_lanes(2);
    assert_eq!(waits(layer.clone(), to(["a", "b", "c"])).await, [0, 0, 0]);
    tokio::time::sleep(secs(30)).await;
    assert_eq!(names(&layer), ["(overflow)", "sim.invalid/a", "sim.invalid/b"]);
    assert_eq!(waits(layer.clone(), to(["d"])).await, [30]);
    tokio::time::sleep(secs(3600)).await;
    assert_eq!(waits(layer.clone(), to(["e"])).await, [0]);
    assert_eq!(names(&layer), ["sim.invalid/e"]);
}

#[tokio::test(start_paused = true)]
async fn a_model_in_steady_use_keeps_its_lane_in_a_full_table_even_with_no_quota() {
    let layer = limiter().max_lanes(1);
    waits(layer.clone(), to(["steady"])).await;
    after(secs(59), waits(layer.clone(), to(["invented"]))).await;
    assert_eq!(names(&layer), ["(overflow)", "sim.invalid/steady"]);
    after(secs(61), waits(layer.clone(), to(["new"]))).await;
    assert_eq!(names(&layer), ["sim.invalid/new"]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_lane_is_kept_while_it_holds_spent_quota() {
    let layer = limiter().rpd(1);
    let (client, _) = over_instant(&layer);
    send(&client, chat()).await;
    after(secs(80_000), send(&client, chat().model("other"))).await;
    assert_eq!(send(&client, chat()).await.status, 429);
}
