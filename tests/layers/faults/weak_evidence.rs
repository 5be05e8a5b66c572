//! One or two replies teach a lane little, and what they teach is soon tested again.

use futures_util::future::join_all;
use tower_weir::{Limits, RouteLayer, Target};

use super::*;

fn silent() -> Sim {
    Sim::builder().quota_headers(false).retry_after(false).build()
}

fn with_limit(fault: Fault, tokens: &str) -> Fault {
    fault.header("x-ratelimit-limit-tokens", tokens).header("x-ratelimit-remaining-tokens", tokens)
}

#[tokio::test(start_paused = true)]
async fn two_stray_429s_slow_a_lane_for_seconds_at_most() {
    // They strike two attempts of one call, two calls at once, or two calls in turn.
    for (attempts, at_once) in [(5, &[1][..]), (5, &[2]), (1, &[2]), (1, &[1, 1])] {
        for seed in 0..5 {
            fastrand::seed(seed);
            let sim = silent();
            sim.inject(Fault::status(429).calls(13..=14));
            let weir = weir(&format!("limit.rpm = 10_000\nretry.attempts = {attempts}"));
            let client = weir.layer(sim.clone());
            send_all(&client, vec![chat(); 12]).await;
            for &calls in at_once {
                send_all(&client, vec![chat(); calls]).await;
            }
            for answer in after(secs(3), async { send_all(&client, vec![chat(); 100]).await }).await
            {
                assert_served_within(&answer, secs(5));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_odd_header_keeps_no_call_out() {
    for odd in [Fault::status(500), Fault::status(400), Fault::status(429), success()] {
        let sim = always(with_limit(odd, "1").calls(11..=11));
        sim.inject(with_limit(success(), "2000000"));
        let client = weir("retry.attempts = 1").layer(sim);
        for _ in 0..11 {
            send(&client, chat()).await;
        }
        for answer in send_all(&client, vec![Chat::sized(1000, 1); 10]).await {
            assert_served_within(&answer, secs(1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_later_429s_of_one_request_do_not_pause_the_lane() {
    let refusing = Sim::builder().instant().quota_headers(false).retry_after(false).build();
    refusing.inject(Fault::status(429));
    for seed in 0..5 {
        fastrand::seed(seed);
        let provider =
            split(|headers| headers.contains_key("anthropic-beta"), &refusing, &silent());
        let weir = weir("");
        let client = weir.layer(provider);
        let odd = after(ms(2100), send(&client, chat().header("anthropic-beta", "unpaid")));
        let others =
            (0..150).map(|number| after(ms(200) * number, async { send(&client, chat()).await }));
        // The first 429 could have been about any call, so it pauses the lane until 3.1 s.
        let watch = after(ms(3200), async {
            for _ in 0..200 {
                assert_eq!(weir.snapshot().lanes()[0].paused_seconds(), 0.0);
                sleep(ms(100)).await;
            }
        });
        let (odd, others, ()) = tokio::join!(odd, join_all(others), watch);
        assert_eq!((odd.status, odd.report().attempts()), (429, 5));
        others.iter().for_each(|answer| assert_served_within(answer, secs(3)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_is_tested_also_where_the_lane_is_one_keys_alone() {
    let target = Target::new("sim").api_key("ours").limit(Limits::new().rpm(100));
    let routed = weir("").with_route(RouteLayer::new().route("sim", [target]));
    for weir in [weir("limit.per_credential = true"), routed] {
        let sim = always(Fault::status(429).header("retry-after", "80000").calls(1..=1));
        let client = weir.layer(sim);
        assert_eq!(send(&client, from("key")).await.status, 429);
        assert_eq!(send(&client, from("key")).await.refusal(), Some(RefusalKind::RateLimited));
        assert!(after(secs(10), send(&client, from("key"))).await.is_ok());
        assert_served_within(&send(&client, from("key")).await, secs(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_succeeds_frees_the_calls_that_sit_out_the_pause() {
    let sim = always(Fault::status(429).header("retry-after", "3000").calls(1..=1));
    let client = weir("limit.max_wait = '1h'").layer(sim);
    send(&client, from("key")).await;
    let probe = after(secs(10), send(&client, from("key")));
    let (waiting, _) = tokio::join!(send(&client, from("key")), probe);
    assert_served_within(&waiting, secs(11));
}
