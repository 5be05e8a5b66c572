//! Limits that nobody has configured.

use std::ops::Range;

use tower_weir::JitterRetryLayer;
use weir_sim::{Algorithm, Builder, Fault, Limit, Unit};

use super::*;

const ALGORITHMS: [Algorithm; 3] =
    [Algorithm::TokenBucket, Algorithm::SlidingWindow, Algorithm::FixedWindow];

/// Sends `count` calls at once, with retries, and expects all of them to succeed.
async fn backlog(layer: &RateLimitLayer, provider: Builder, count: usize) -> Sim {
    let sim = provider.network_delay(ms(5)..=ms(40)).build();
    let client = JitterRetryLayer::new().layer(layer.layer(sim.clone()));
    let calls = (0..count as u64).map(|n| Chat::sized(50 + n % 7 * 20, 10 + n % 5 * 10));
    let calls: Vec<_> = calls.map(|call| tokio::spawn(send(&client, call))).collect();
    for call in calls {
        assert!(call.await.unwrap().is_ok());
    }
    sim
}

fn spent(sim: &Sim, unit: Unit, Range { start, end }: Range<u64>) -> u64 {
    sim.timeline().used(unit, secs(start)..secs(end))
}

#[tokio::test(start_paused = true)]
async fn limits_are_learned_from_the_headers() {
    for algorithm in ALGORITHMS {
        let layer = limiter();
        let sim =
            backlog(&layer, Sim::builder().rpm(500).tpm(20_000).algorithm(algorithm), 600).await;
        assert_eq!(sim.stats().refused, 0, "{algorithm:?}");
        assert!(spent(&sim, Unit::Tokens, 0..240) > 76_000, "{algorithm:?}");
        let lane = layer.snapshot().remove(0);
        let mut quotas: Vec<_> = (lane.quotas().iter())
            .map(|quota| {
                (quota.unit(), quota.limit(), quota.window_seconds() as u64, quota.is_learned())
            })
            .collect();
        quotas.sort_unstable();
        assert_eq!(quotas, [("requests", 500, 60, true), ("tokens", 20_000, 60, true)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_window_is_learned_too() {
    for algorithm in ALGORITHMS {
        let provider = Sim::builder().limit(Limit::requests(40).per(secs(2))).algorithm(algorithm);
        let sim = backlog(&limiter(), provider, 400).await;
        assert!(sim.elapsed() < secs(30), "{algorithm:?} {:?}", sim.elapsed());
        assert!(sim.stats().refused <= 4, "{algorithm:?} {:?}", sim.stats());
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_few_calls_go_before_the_first_answer() {
    let sim = Sim::builder().rpm(10_000).latency(secs(30), secs(0)).build();
    send_all(&limiter().layer(sim.clone()), chats(100)).await;
    assert_eq!(seconds(&sim), [vec![0; 16], vec![30; 84]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_header_lowers_a_configured_limit_but_never_raises_it() {
    for (configured, announced) in [(3, 100), (100, 3)] {
        let sim = Sim::builder().rpm(announced).instant().build();
        let client = limiter().rpm(configured).layer(sim.clone());
        for _ in 0..4 {
            assert!(send(&client, chat()).await.is_ok());
        }
        assert_eq!(seconds(&sim)[3], 60);
    }
}

#[tokio::test(start_paused = true)]
async fn senseless_headers_are_ignored() {
    for (limit, remaining) in [("-1", "-1"), ("0", "0"), ("5", "9"), ("1e9", "x"), ("", "")] {
        let fault = Fault::status(400)
            .header("x-ratelimit-limit-requests", limit)
            .header("x-ratelimit-remaining-requests", remaining);
        let layer = limiter();
        send(&layer.layer(Sim::builder().fault(fault).build()), chat()).await;
        assert!(layer.snapshot()[0].quotas().is_empty(), "{limit} {remaining}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_another_client_spends_is_left_to_it() {
    for layer in [limiter(), limiter().rpm(200)] {
        let sim = backlog(&layer, Sim::builder().rpm(200).unseen_client(0.4), 1000).await;
        let ours = spent(&sim, Unit::Requests, 120..420);
        let rest = 1000 - sim.timeline().unseen(Unit::Requests, secs(120)..secs(420));
        let refused = sim.timeline().refused(secs(120)..secs(420));
        assert!(ours * 100 >= rest * 90 && refused * 50 <= ours, "{ours} {rest} {refused}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_others_have_used_up_is_tried_again_with_one_call() {
    let fault = Fault::status(400)
        .header("x-ratelimit-limit-requests", "100")
        .header("x-ratelimit-remaining-requests", "0");
    let sim = Sim::builder().rpm(100).fault(fault.calls(1..=1)).latency(secs(5), secs(0)).build();
    let client = limiter().layer(sim.clone());
    send(&client, chat()).await;
    send_all(&client, chats(3)).await;
    assert_eq!(seconds(&sim), [0, 2, 7, 7]);
}

#[tokio::test(start_paused = true)]
async fn with_no_headers_the_rate_is_learned_from_refusals() {
    for algorithm in ALGORITHMS {
        let silent = Sim::builder().rpm(120).quota_headers(false).retry_after(false);
        let sim = backlog(&limiter(), silent.algorithm(algorithm), 1500).await;
        let refused = sim.timeline().refused(secs(180)..secs(660));
        let sent = spent(&sim, Unit::Requests, 180..660);
        assert!(sent >= 816 && refused <= 28, "{algorithm:?} {sent} {refused}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_minute_that_is_enforced_by_the_second_is_paced() {
    for layer in [limiter(), limiter().rpm(600)] {
        let sim = backlog(&layer, Sim::builder().rpm(600).rpm_by_the_second(true), 1800).await;
        // One in a thousand, of the twelve hundred calls that are left by then.
        assert!(sim.timeline().refused(secs(60)..secs(600)) <= 1);
        assert!(
            spent(&sim, Unit::Requests, 120..180) >= 560,
            "{}",
            spent(&sim, Unit::Requests, 120..180)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn azure_is_paced_from_the_start() {
    let (client, sim) = over_instant(&limiter().rpm(30));
    send_all(&client, vec![chat().to("https://mine.openai.azure.com"); 3]).await;
    assert_eq!(seconds(&sim), [0, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_429_pauses_its_lane_alone_and_the_queue_then_drains_gradually() {
    let throttle = Fault::status(429).header("retry-after", "20").calls(1..=1);
    let sim = Sim::builder().fault(throttle).latency(secs(30), secs(0)).build();
    let client = limiter().max_concurrent(1000).layer(sim.clone());
    assert_eq!(send(&client, chat()).await.status, 429);
    tokio::join!(send(&client, chat().model("other")), send_all(&client, chats(100)));
    let times = arrivals(&sim);
    assert_eq!(times[1..3], [secs(0), secs(20)]);
    assert!(times[6] > secs(21) && times[101] < secs(25), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn with_no_hint_the_pause_doubles_until_a_call_gets_by() {
    let refusals = [Fault::status(429).calls(1..=7), Fault::status(429).calls(9..=9)];
    let sim = refusals.into_iter().fold(Sim::builder().instant(), Builder::fault).build();
    let client = limiter().layer(sim.clone());
    for _ in 0..10 {
        send(&client, chat()).await;
    }
    let gaps: Vec<_> =
        arrivals(&sim).windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect();
    assert_eq!(gaps, [1, 2, 4, 8, 16, 16, 16, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_billing_error_holds_nobody_up() {
    let broke = Fault::status(429)
        .header("retry-after", "60")
        .header("x-ratelimit-limit-requests", "1")
        .body(r#"{"error":{"code":"insufficient_quota"}}"#);
    let sim = Sim::builder().instant().fault(broke.calls(1..=1)).build();
    let client = limiter().layer(sim.clone());
    assert_eq!(send(&client, chat()).await.status, 429);
    assert!(send(&client, chat()).await.is_ok());
    assert_eq!(seconds(&sim), [0, 0]);
}
