use http_body_util::BodyExt;
use tokio::join;
use tower::{Layer, ServiceExt};
use tower_weir::{
    CacheLayer, CircuitBreakerLayer, JitterRetryLayer, SingleFlightLayer, Source, TimeoutLayer,
};
use weir_sim::{Chat, Embed, Fault, Sim};

use crate::mock::*;
use crate::support::*;

fn cache() -> CacheLayer {
    CacheLayer::new(secs(300))
}

fn over_sim(layer: CacheLayer) -> (Client, Sim) {
    let sim = Sim::builder().instant().rpm(1_000_000).build();
    (layer.layer(sim.clone()), sim)
}

fn status(answer: &Answer) -> &str {
    answer.header("cache-status").unwrap()
}

fn is_hit(answer: &Answer) -> bool {
    answer.report().source() == Source::Cache
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_served_again_until_its_time_is_up() {
    for request in [chat(), chat().stream_with_usage()] {
        let (client, _) = over_sim(cache());
        let miss = send(&client, &request).await;
        assert_eq!((status(&miss), miss.header("age")), ("weir; fwd=miss", None));

        let hit = after(secs(299), send(&client, &request)).await;
        assert_eq!((status(&hit), hit.header("age")), ("weir; hit; ttl=1", Some("299")));
        assert_eq!((&hit.body, hit.report().attempts()), (&miss.body, 0));
        assert_eq!(hit.report().outcome().await.usage(), miss.report().outcome().await.usage());

        assert_eq!(after(secs(1), send(&client, &request)).await.number(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn streams_and_documents_are_never_mixed() {
    let (client, _) = over_sim(cache());
    for hit in [false, true] {
        for (request, kind) in
            [(chat().stream(), "text/event-stream"), (chat(), "application/json")]
        {
            let answer = send(&client, request).await;
            assert_eq!((answer.header("content-type"), is_hit(&answer)), (Some(kind), hit));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cookies_and_quota_headers_are_not_kept() {
    let with_cookie = foreign(over_sim(cache()).1).map_response(|mut response| {
        response.headers_mut().insert("set-cookie", "session=1".parse().unwrap());
        response
    });
    let client = cache().layer(with_cookie);
    for is_there in [true, false] {
        let answer = send(&client, chat()).await;
        for name in ["set-cookie", "x-ratelimit-remaining-requests"] {
            assert_eq!(answer.header(name).is_some(), is_there);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_complete_success_is_kept() {
    let faults = [
        Fault::status(400),
        Fault::status(500),
        Fault::status(200).body("<html>Sign in to the network</html>"),
        Fault::status(200).body(""),
        Fault::reset_after(3),
        Fault::close_after(3),
        Fault::stall_after(3),
        Fault::error_event_after(3),
    ];
    for (fault, request) in faults.iter().flat_map(|f| [(f, chat()), (f, chat().stream())]) {
        let sim = Sim::builder().fault(fault.clone().calls(1..=1)).build();
        let client = (cache(), TimeoutLayer::new()).layer(sim);
        for number in [1, 2, 2] {
            assert_eq!(send(&client, &request).await.number(), number, "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_kept_if_the_caller_leaves_at_its_last_event_and_not_before() {
    for (frames, is_kept) in [(12, false), (13, true)] {
        let (client, _) = over_sim(cache());
        let mut response = open(&client, chat().stream()).await;
        for _ in 0..frames {
            response.frame().await.unwrap().unwrap();
        }
        drop(response);
        let again = send(&client, chat().stream()).await;
        assert_eq!((is_hit(&again), again.events().len()), (is_kept, 13));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_has_the_bytes_that_followed_the_last_event() {
    let frames = || [data(CONTENT), data(DONE), data(": bye\n")];
    let client = cache().layer(upstream(move || event_stream(paced(ms(1), frames()))));
    let (miss, hit) = (send(&client, chat().stream()).await, send(&client, chat().stream()).await);
    assert!(is_hit(&hit) && hit.body == miss.body);
}

#[tokio::test(start_paused = true)]
async fn no_cache_gets_a_new_answer_and_no_store_does_not_keep_it() {
    let (client, _) = over_sim(cache());
    for (directive, number) in [("", 1), ("no-cache", 2), ("", 2), ("no-store", 3), ("", 2)] {
        let answer = send(&client, chat().header("cache-control", directive)).await;
        assert_eq!(answer.number(), number);
        assert_eq!(status(&answer) == "weir; fwd=request", !directive.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn it_can_keep_to_deterministic_calls() {
    let (client, _) = over_sim(cache().deterministic_only(true));
    let requests = [
        (chat().request(), "weir; fwd=bypass"),
        (chat().field("temperature", 0.7).request(), "weir; fwd=bypass"),
        (chat().field("temperature", 0).request(), "weir; hit; ttl=300"),
        (Embed::new("Hello").request(), "weir; hit; ttl=300"),
    ];
    for (request, expected) in requests {
        send(&client, request.clone()).await;
        assert_eq!(status(&send(&client, request).await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_answer_stands_in_for_an_outage_and_for_nothing_else() {
    let faults = [
        (Fault::status(503), true),
        (Fault::disconnect(), true),
        (Fault::status(401), false),
        (Fault::status(429), false),
    ];
    for (fault, stands_in) in faults {
        let (client, sim) = over_sim(cache().stale_if_error(secs(3600)));
        send(&client, chat()).await;
        sim.inject(fault.after(secs(10)));
        let answer = after(secs(400), send(&client, chat())).await;
        assert_eq!(answer.is_ok(), stands_in);
        if stands_in {
            assert_eq!(status(&answer), "weir; fwd=stale; detail=stale-if-error; ttl=-110");
        }
        let too_old = after(secs(3485), try_send(&client, chat())).await;
        assert!(!too_old.is_ok_and(|answer| answer.is_ok()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_answer_stands_in_for_an_open_circuit_until_it_is_replaced() {
    let sim = Sim::builder().fault(Fault::status(500).calls(2..=2)).build();
    let breaker = CircuitBreakerLayer::new().min_calls(1);
    let client = (cache().stale_if_error(secs(3600)), breaker).layer(sim);
    for (delay, number) in [(0, 1), (400, 1), (0, 1), (30, 3), (0, 3)] {
        assert_eq!(after(secs(delay), send(&client, chat())).await.number(), number);
    }
}

/// How many of these prompts are hits. Each answer takes about 10 kB.
async fn hits(client: &Client, prompts: std::ops::Range<u64>) -> usize {
    let requests = prompts.map(|prompt| Chat::new(prompt.to_string()).output_tokens(2000));
    send_all(client, requests).await.iter().filter(|answer| is_hit(answer)).count()
}

#[tokio::test(start_paused = true)]
async fn answers_are_bounded_in_bytes() {
    let (client, sim) = over_sim(cache().max_bytes(200_000));
    hits(&client, 0..100).await;
    // From here on a miss evicts nothing.
    sim.inject(Fault::status(500));
    let kept = hits(&client, 0..100).await;
    assert!((10..=20).contains(&kept), "{kept}");

    let (client, _) = over_sim(cache().max_entry_bytes(5000));
    assert_eq!(hits(&client, 0..1).await + hits(&client, 0..1).await, 0);
    let long = chat().stream().output_tokens(100);
    for _ in 0..2 {
        let answer = send(&client, &long).await;
        assert!(!is_hit(&answer) && answer.events().len() == 103);
    }
}

#[tokio::test(start_paused = true)]
async fn dead_answers_leave_their_room_to_new_ones() {
    let (client, _) = over_sim(cache().max_bytes(1_000_000));
    hits(&client, 0..100).await;
    after(secs(300), hits(&client, 100..150)).await;
    assert_eq!(hits(&client, 100..150).await, 50);
}

#[tokio::test(start_paused = true)]
async fn a_shared_answer_is_kept_even_if_its_first_caller_leaves() {
    for request in [chat(), chat().stream()] {
        let sim = Sim::new();
        let client = (cache(), SingleFlightLayer::new()).layer(sim.clone());
        let (_, follower) =
            join!(abandon(ms(100), send(&client, &request)), send(&client, &request));
        assert_eq!(status(&follower), "weir; fwd=miss; collapsed");
        let hit = send(&client, request).await;
        assert!(is_hit(&hit) && hit.body == follower.body && sim.stats().calls == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retried_flight_is_kept() {
    let sim = Sim::builder().fault(Fault::status(503).calls(1..=1)).build();
    let client = (cache(), JitterRetryLayer::new(), SingleFlightLayer::new()).layer(sim);
    send(&client, chat()).await;
    assert!(is_hit(&send(&client, chat()).await));
}
