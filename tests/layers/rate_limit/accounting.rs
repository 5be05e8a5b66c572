//! What is booked for a call, before it is sent and after.

use http_body_util::BodyExt;
use serde_json::json;
use tower_weir::{CacheLayer, Charge, InspectLayer, Limits};
use weir_sim::Fault;

use super::*;

#[tokio::test(start_paused = true)]
async fn the_reported_usage_replaces_the_estimate() {
    let layer = limiter().tpm(10_000).input_tpm(10_000).output_tpm(10_000);
    let (client, _) = over_instant(&layer);
    send(&client, Chat::sized(1000, 70).input_tokens(900).max_tokens(4096)).await;
    assert_eq!(used(&layer), [970, 900, 70]);
    send(&client, Chat::sized(100, 30).input_tokens(200).stream_with_usage()).await;
    assert_eq!(used(&layer), [1200, 1100, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_dropped_before_its_usage_keeps_its_charge() {
    let layer = limiter().tpm(100_000);
    let client = layer.layer(Sim::new());
    let mut body =
        open(&client, Chat::sized(1000, 500).stream().with(Tokens::new(1000, 500))).await;
    for _ in 0..100 {
        body.frame().await.unwrap().unwrap();
    }
    drop(body);
    assert_eq!((used(&layer), layer.snapshot()[0].in_flight()), (vec![1500], 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_answer_keeps_its_charge_and_one_turned_away_keeps_only_its_request() {
    for (fault, expected) in
        [(Fault::hang(), [1, 1500]), (Fault::status(500), [1, 1000]), (Fault::status(429), [1, 0])]
    {
        let layer = limiter().rpm(10).tpm(100_000);
        let client = layer.layer(Sim::builder().fault(fault).build());
        _ = tokio::time::timeout(secs(5), send(&client, stated(1000, 500))).await;
        assert_eq!(used(&layer), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_never_sent_is_refunded() {
    let layer = limiter().rpm(10).tpm(10_000);
    let client = layer.layer(CacheLayer::new(secs(60)).layer(Sim::new()));
    for _ in 0..3 {
        send(&client, stated(100, 50)).await;
    }
    assert_eq!(used(&layer), [1, 150]);

    let never_ready = tower::limit::ConcurrencyLimit::new(Sim::new(), 0);
    abandon(secs(1), send(&layer.layer(never_ready), stated(100, 50))).await;
    assert_eq!(used(&layer), [1, 150]);
}

#[tokio::test(start_paused = true)]
async fn a_late_refund_makes_no_room_that_was_not_there() {
    let layer = limiter().tpm(10_000);
    let slow = Sim::builder().instant().fault(Fault::slow(secs(75)).calls(1..=1)).build();
    let client = layer.layer(slow.clone());
    let overstated = chat().input_tokens(500).output_tokens(1).with(Tokens::new(8000, 0));
    tokio::join!(send(&client, overstated), after(secs(70), send(&client, stated(9000, 0))));
    assert_eq!(used(&layer), [9001]);
    send(&client, stated(2000, 0)).await;
    assert_eq!(seconds(&slow), [0, 70, 130]);
}

#[tokio::test(start_paused = true)]
async fn each_known_host_has_its_charge_rule() {
    for (origin, expected) in [
        ("https://api.openai.com", 130),
        ("https://generativelanguage.googleapis.com", 100),
        ("https://mine.openai.azure.com", 600),
        ("https://api.groq.com", 600),
    ] {
        let layer = limiter().tpm(100_000);
        let call = chat().input_tokens(100).output_tokens(30).max_tokens(500).to(origin);
        send(&over_instant(&layer).0, call).await;
        assert_eq!(used(&layer), [expected], "{origin}");
    }
}

#[tokio::test(start_paused = true)]
async fn behind_an_aggregator_the_model_can_choose_the_charge_rule() {
    let layer = limiter().tpm(1000).model("google/gemini-*", Limits::new().charge(Charge::Input));
    let sim = Sim::builder().instant().tpm(1000).charge(weir_sim::Charge::InputOnly).build();
    let call = |model| Chat::sized(100, 500).model(model).to("https://openrouter.ai/api");
    let client = layer.layer(sim.clone());
    send_all(&client, vec![call("google/gemini-2.5-pro"); 8]).await;
    assert_eq!(seconds(&sim), [0; 8]);
    let others = send_all(&client, vec![call("openai/gpt-4.1"); 3]).await;
    assert_eq!(others[2].took.as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_huge_cap_neither_blocks_a_call_nor_makes_the_start_serial() {
    let sim = Sim::new();
    let client = limiter().tpm(30_000).layer(sim.clone());
    let answers = send_all(&client, vec![Chat::sized(100, 50).max_tokens(128_000); 100]).await;
    assert!(answers.iter().all(Answer::is_ok));
    assert!(arrivals(&sim)[10].is_zero() && sim.elapsed() < secs(10), "{:?}", arrivals(&sim));
}

#[tokio::test(start_paused = true)]
async fn usage_calibrates_an_estimate_that_is_far_off() {
    let sim = Sim::builder().tpm(20_000).quota_headers(false).build();
    let client = limiter().tpm(20_000).layer(sim.clone());
    let call = Chat::sized(100, 5).input_tokens(250);
    for _ in 0..10 {
        send(&client, &call).await;
    }
    send_all(&client, vec![call; 140]).await;
    assert_eq!(sim.stats().refused, 0);
    assert!(sim.elapsed() < secs(75), "{:?}", sim.elapsed());
}

#[tokio::test(start_paused = true)]
async fn an_image_is_not_counted_as_text() {
    let url = format!("data:image/png;base64,{}", "iVBORw0K".repeat(100_000));
    let content = json!([{ "type": "image_url", "image_url": { "url": url } }]);
    let call = chat().field("messages", json!([{ "role": "user", "content": content }]));
    let (client, sim) = over_instant(&limiter().tpm(20_000));
    send_all(&client, vec![call.input_tokens(800); 3]).await;
    assert_eq!(seconds(&sim), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_tokenizer_replaces_the_estimate() {
    let (client, _) = over_instant(&limiter().tpm(1000));
    let client = InspectLayer::new().tokenizer(|text| 1000 * text.len() as u64).layer(client);
    assert_eq!(send(&client, chat()).await.status, 413);
}
