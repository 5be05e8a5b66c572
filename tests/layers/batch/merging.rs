//! Which calls are merged, and what each caller gets back.

use tower_weir::{CircuitBreakerLayer, Deadline, Priority, Scope};

use super::*;

#[tokio::test(start_paused = true)]
async fn each_caller_gets_its_own_vectors_in_its_own_order() {
    let sim = Sim::new();
    let calls = [Embed::new("a"), Embed::new(["c", "b \"é\"", "a"]), Embed::new(["d"])];
    let answers = send_all(&batched(&sim), calls).await;
    assert_eq!(inputs(&sim), json!([["a", "c", "b \"é\"", "a", "d"]]));
    assert_embeds(&answers[0], &["a"]);
    assert_embeds(&answers[1], &["c", "b \"é\"", "a"]);
    assert_embeds(&answers[2], &["d"]);
    assert!(answers.iter().all(|answer| answer.report().attempts() == 1));
}

#[tokio::test(start_paused = true)]
async fn base64_and_lists_of_tokens_are_answered_as_they_would_be_alone() {
    let calls = [
        Embed::new("a").base64(),
        Embed::new(["b", "c"]).base64(),
        Embed::new([1, 2, 3]),
        Embed::new(json!([[4], [5, 6]])),
    ];
    let (sim, plain) = (Sim::new(), BatchLayer::new().max_inputs(1).layer(Sim::new()));
    let (merged, alone) = (send_all(&batched(&sim), &calls).await, send_all(&plain, &calls).await);
    assert_eq!(sizes(&sim), [3, 3]);
    for (merged, alone) in merged.iter().zip(alone) {
        assert_eq!(merged.json()["data"], alone.json()["data"]);
    }
}

#[tokio::test(start_paused = true)]
async fn vectors_keep_every_digit_in_whatever_order_they_come() {
    let (first, second) = ("[0.12345678901234567890123]", "[1.10, -0.0,1e-7]");
    let reversed =
        format!(r#"{{"index":1,"embedding":{second}}},{{"embedding":{first},"index":0}}"#);
    let without_zero = format!(r#"{{"embedding":{first}}}, {{"embedding":{second},"index":1}}"#);
    for data in [reversed, without_zero] {
        let body = format!(r#"{{"id":"e1","data":[{data}],"usage":{{"cost":0.5}}}}"#);
        let fault = Fault::status(200).header("content-length", &body.len().to_string()).body(body);
        let answers = send_all(&batched(&Sim::builder().fault(fault).build()), singles(2)).await;
        for (answer, vector) in answers.iter().zip([first, second]) {
            let json = answer.json();
            assert!(answer.body.contains(vector));
            assert_eq!((&json["id"], &json["data"][0]["index"]), (&json!("e1"), &json!(0)));
            assert_eq!(json["usage"]["cost"], 0.25);
            assert_eq!(answer.header("content-length").unwrap(), answer.body.len().to_string());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_shares_of_the_usage_follow_the_inputs_and_add_up() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..20 {
        let sim = Sim::new();
        let lengths: Vec<_> = (0..random.usize(2..30)).map(|_| random.u64(1..400)).collect();
        let calls = lengths.iter().map(|&length| Embed::new(weir_sim::prose(length)));
        let answers = send_all(&batched(&sim), calls).await;
        assert_eq!(sim.stats().calls, 1);
        assert_eq!(answers.iter().map(tokens).sum::<u64>(), sim.stats().reported.input);
        for (answer, length) in answers.iter().zip(lengths) {
            assert!(tokens(answer).abs_diff(length) <= 3 + length / 10);
            assert_eq!(answer.json()["usage"]["total_tokens"], tokens(answer));
            let usage = answer.report().outcome().await.usage().unwrap();
            assert_eq!(usage.input_tokens(), tokens(answer));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_call_is_sent_as_it_is_after_the_longest_delay() {
    let (sim, call) = (Sim::new(), Embed::new("a"));
    assert_embeds(&send(&batched(&sim), &call).await, &["a"]);
    assert_eq!((arrivals(&sim), sim.requests()[0].body()), (vec![ms(5)], &call.body()));
}

#[tokio::test(start_paused = true)]
async fn later_calls_do_not_put_the_first_one_off() {
    let sim = Sim::new();
    let client = batched(&sim);
    let calls = singles(6).zip(0..).map(|(call, n)| after(ms(2) * n, send(&client, call)));
    assert_singles(&futures_util::future::join_all(calls).await);
    assert_eq!((arrivals(&sim), sizes(&sim)), (vec![ms(5), ms(11)], vec![3, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_full_batch_leaves_at_once() {
    let sim = Sim::new();
    let client = BatchLayer::new().max_inputs(4).layer(sim.clone());
    assert_singles(&send_all(&client, singles(10)).await);
    assert_eq!((arrivals(&sim), sizes(&sim)), (vec![ms(0), ms(0), ms(5)], vec![4, 4, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_within_the_providers_limit_on_tokens() {
    let sim = Sim::new();
    let answers = send_all(&batched(&sim), vec![Embed::new(weir_sim::prose(8000)); 50]).await;
    assert!(answers.iter().all(Answer::is_ok));
    assert_eq!(sim.stats().failed, 0);
    assert!(sim.stats().calls <= 6, "{:?}", sizes(&sim));
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_deadline_is_near_does_not_wait() {
    let sim = Sim::builder().instant().build();
    let answer = send(&batched(&sim), Embed::new("a").with(Deadline::after(ms(3)))).await;
    assert_eq!((answer.status, answer.took), (200, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn calls_that_differ_in_more_than_their_inputs_stay_apart() {
    let call = || Embed::new("b");
    let others = [
        call().model("other").request(),
        call().to("http://other.invalid").request(),
        call().header("authorization", "Bearer other").request(),
        call().header("x-unknown", "1").request(),
        call().field("dimensions", 4).request(),
        call().field("user", "other").request(),
        call().base64().request(),
        call().with(Scope::new("other")),
        call().with(Priority::MAX),
        call().with("another circuit"),
        Embed::new([1, 2]).request(),
    ];
    for other in others {
        let sim = Sim::new();
        let key = |head: &http::request::Parts| head.extensions.get().copied().unwrap_or("").into();
        let client =
            BatchLayer::new().layer(CircuitBreakerLayer::new().key(key).layer(sim.clone()));
        send_all(&client, [Embed::new("a").request(), other.clone()]).await;
        assert_eq!(sim.stats().calls, 2, "{other:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn noise_in_the_headers_keeps_no_calls_apart() {
    let sim = Sim::new();
    let calls = singles(3).zip(0..).map(|(call, n)| call.header("x-request-id", &n.to_string()));
    assert_singles(&send_all(&batched(&sim), calls).await);
    assert_eq!(sizes(&sim), [3]);
}

#[tokio::test(start_paused = true)]
async fn chats_and_odd_inputs_pass_through_at_once() {
    let odd = [json!(""), json!([]), json!(null), json!(7), json!(["a", [1]]), json!([{ "a": 1 }])];
    let calls = odd.map(|input| Embed::new(input).request()).into_iter();
    let context = Embed::new("a").field("late_chunking", true);
    for call in calls.chain([chat().request(), context.request()]) {
        let sim = Sim::new();
        send_all(&batched(&sim), [call.clone(), call]).await;
        assert_eq!(arrivals(&sim), [ms(0), ms(0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_beyond_the_bound_on_memory_are_sent_alone() {
    let sim = Sim::new();
    let client = BatchLayer::new().max_queue_bytes(7000).layer(sim.clone());
    for _ in 0..2 {
        assert_singles(&send_all(&client, singles(5)).await);
    }
    assert_eq!(sizes(&sim), [1, 1, 3, 1, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_stack_may_have_the_layer_twice() {
    let (sim, layer) = (Sim::new(), BatchLayer::new());
    let client = layer.layer(layer.layer(sim.clone()));
    for count in [1, 3] {
        assert_singles(&send_all(&client, singles(count)).await);
    }
    assert_eq!(sizes(&sim), [1, 3]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_caller_gets_anothers_vector_among_threads() {
    let layer = BatchLayer::new().max_delay(ms(0)).max_inputs(16);
    let client = layer.layer(Sim::builder().instant().build());
    let calls = singles(2000).map(|call| tokio::spawn(send(&client, call)));
    assert_singles(&futures_util::future::try_join_all(calls).await.unwrap());
}
