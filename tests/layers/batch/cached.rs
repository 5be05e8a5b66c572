//! Each input in the cache by itself.

use tower_weir::{CacheLayer, RouteLayer, SingleFlightLayer, Source, Target};

use super::*;

fn cached(inner: Client) -> Client {
    CacheLayer::new(secs(300)).layer(SingleFlightLayer::new().layer(inner))
}

#[tokio::test(start_paused = true)]
async fn a_partly_known_list_sends_only_its_new_inputs() {
    let sim = Sim::new();
    let client = cached(batched(&sim));
    send_all(&client, [Embed::new(["a", "b"]), Embed::new("c")]).await;
    let answer = send(&client, Embed::new(["d", "c", "e", "a"])).await;
    assert_embeds(&answer, &["d", "c", "e", "a"]);
    assert_eq!((inputs(&sim), tokens(&answer)), (json!([["a", "b", "c"], ["d", "e"]]), 2));
}

#[tokio::test(start_paused = true)]
async fn a_wholly_known_list_is_answered_at_once_and_for_nothing() {
    let sim = Sim::new();
    let client = cached(batched(&sim));
    send(&client, Embed::new(["a", "b", "c"])).await;
    let answer = send(&client, Embed::new(["c", "a"])).await;
    assert_embeds(&answer, &["c", "a"]);
    assert_eq!((answer.report().source(), answer.took, tokens(&answer)), (Source::Cache, ms(0), 0));
    assert_eq!((&answer.json()["model"], sim.stats().calls), (&json!("sim"), 1));
}

#[tokio::test(start_paused = true)]
async fn an_input_is_known_only_under_its_own_credential_and_options() {
    let call = || Embed::new("a");
    let others =
        [call().header("authorization", "Bearer other"), call().base64(), call().model("b")];
    for other in others {
        let sim = Sim::new();
        let client = cached(batched(&sim));
        send(&client, Embed::new(["a", "b"])).await;
        send(&client, other).await;
        assert_eq!(sizes(&sim), [2, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn being_served_does_not_lengthen_an_inputs_life() {
    let sim = Sim::new();
    let client = cached(batched(&sim));
    send(&client, Embed::new(["a", "b"])).await;
    for _ in 0..2 {
        after(secs(200), send(&client, Embed::new(["a", "c"]))).await;
    }
    assert_eq!(inputs(&sim), json!([["a", "b"], ["c"], ["a"]]));
}

#[tokio::test(start_paused = true)]
async fn cache_control_applies_to_each_input() {
    for (directive, last) in [("no-cache", 1), ("no-store", 2)] {
        let sim = Sim::new();
        let client = cached(batched(&sim));
        send(&client, Embed::new("a")).await;
        send(&client, Embed::new(["a", "b"]).header("cache-control", directive)).await;
        send(&client, Embed::new(["a", "b", "c"])).await;
        assert_eq!(sizes(&sim), [1, 2, last]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_of_the_new_inputs_is_the_answer() {
    let sim = Sim::builder().fault(Fault::status(503).calls(2..)).build();
    let client = cached(batched(&sim));
    send(&client, Embed::new("a")).await;
    assert_eq!(send(&client, Embed::new(["a", "b"])).await.status, 503);
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_vectors_are_neither_kept_nor_mixed_with_the_first_models() {
    let sim = Sim::new();
    let routes = RouteLayer::new().route("sim", ["first", "second"].map(Target::new));
    let client = cached(BatchLayer::new().layer(routes.layer(sim.clone())));
    send(&client, Embed::new("a")).await;

    sim.inject(Fault::status(503).model("first"));
    let answers = send_all(&client, [Embed::new(["a", "b"]), Embed::new("c")]).await;
    assert_embeds(&answers[0], &["a", "b"]);
    assert_eq!(answers[1].report().target().as_deref(), Some("second"));
    sim.heal();
    send(&client, Embed::new(["a", "b", "c"])).await;

    let (merged, whole) = (["b", "c"], ["a", "b"]);
    assert_eq!(inputs(&sim), json!(["a", merged, merged, whole, whole, merged]));
}

#[tokio::test(start_paused = true)]
async fn an_empty_vector_among_good_ones_is_not_kept() {
    for empty in [json!([]), json!("")] {
        let data = json!([{ "index": 0, "embedding": [0.5] }, { "index": 1, "embedding": empty }]);
        let answer = json!({ "model": "sim", "data": data }).to_string();
        let sim = Sim::new();
        sim.inject(weir_sim::Fault::status(200).body(answer).calls(1..=1));
        let client = cached(batched(&sim));
        send(&client, Embed::new(["a", "b"])).await;
        assert_embeds(&send(&client, Embed::new("b")).await, &["b"]);
    }
}
