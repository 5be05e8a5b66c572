//! Each kind of quota, and each algorithm.

use std::sync::Arc;

use parking_lot::Mutex;
use tower_weir::{Algorithm, Limits, Quota, RefusalKind};

use super::*;

#[tokio::test(start_paused = true)]
async fn each_kind_of_quota_lets_its_amount_through_in_each_window() {
    let day = 86_400;
    for (layer, window) in [
        (limiter().rpm(2), 60),
        (limiter().tpm(300), 60),
        (limiter().input_tpm(200), 60),
        (limiter().output_tpm(100), 60),
        (limiter().rpd(2), day),
        (limiter().tpd(300), day),
        (limiter().quota(Quota::requests(2, secs(1))), 1),
        (limiter().rpm(4).utilization(0.5), 60),
    ] {
        let (client, sim) = over_instant(&layer.max_wait(secs(3 * day)));
        send_all(&client, (0..5).map(|_| stated(100, 50))).await;
        assert_eq!(seconds(&sim), [0, 0, window, window, 2 * window]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_takes_all_of_its_quotas_or_none() {
    let layer = limiter().rpm(10).tpm(1000).max_wait(secs(0));
    let (client, _) = over_instant(&layer);
    assert!(send(&client, stated(800, 0)).await.is_ok());
    let refused = send(&client, stated(800, 0)).await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("60")));
    assert!(refused.body.contains("1000 tokens per 1m"), "{}", refused.body);
    assert_eq!(used(&layer), [1, 800]);
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_held_until_the_body_ends() {
    let sim = Sim::builder().latency(ms(10), ms(499)).build();
    let client = limiter().max_concurrent(2).layer(sim.clone());
    send_all(&client, vec![chat().stream(); 10]).await;
    assert_eq!(seconds(&sim), [0, 0, 5, 5, 10, 10, 15, 15, 20, 20]);
    assert_eq!(sim.stats().peak_open, 2);
}

#[tokio::test(start_paused = true)]
async fn a_token_bucket_bursts_by_its_factor_and_then_refills_evenly() {
    let layer = limiter().rpm(2).algorithm(Algorithm::TokenBucket).burst_factor(1.5);
    let (client, sim) = over_instant(&layer);
    send_all(&client, chats(5)).await;
    assert_eq!(seconds(&sim), [0, 0, 0, 30, 60]);
}

#[tokio::test(start_paused = true)]
async fn a_leaky_bucket_never_bursts() {
    let (client, sim) = over_instant(&limiter().rpm(6).algorithm(Algorithm::LeakyBucket));
    send_all(&client, chats(3)).await;
    after(secs(600), send_all(&client, chats(2))).await;
    assert_eq!(seconds(&sim), [0, 10, 20, 620, 630]);
}

#[tokio::test(start_paused = true)]
async fn a_global_leaky_bucket_evens_out_the_buckets_of_the_models() {
    let even = Limits::new().rpm(60).algorithm(Algorithm::LeakyBucket);
    let (client, sim) =
        over_instant(&limiter().rpm(2).algorithm(Algorithm::TokenBucket).global(even));
    send_all(&client, ["a", "a", "a", "b", "b"].map(|model| chat().model(model))).await;
    assert_eq!(seconds(&sim), [0, 1, 2, 3, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_daily_quota_comes_back_whole_at_its_reset() {
    let layer = limiter().rpd(2).daily_reset("00:00 UTC");
    let (client, _) = over_instant(&layer.max_wait(secs(0)));
    let unix = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let answers = send_all(&client, chats(3)).await;
    let wait: u64 = answers[2].header("retry-after").unwrap().parse().unwrap();
    let past_midnight = (unix + wait + 60) % 86_400;
    assert!((50..70).contains(&past_midnight), "{past_midnight}");
    let answers = after(secs(wait + 1), send_all(&client, chats(3))).await;
    assert_eq!(answers.iter().map(|answer| answer.status).collect::<Vec<_>>(), [200, 200, 429]);
}

#[tokio::test(start_paused = true)]
async fn changed_limits_apply_to_waiting_calls_and_keep_what_is_spent() {
    let layer = limiter().rpm(1);
    let (client, sim) = over_instant(&layer);
    let raise = after(secs(10), async { layer.set_limits(Limits::new().rpm(3)) });
    tokio::join!(send_all(&client, chats(4)), raise);
    assert_eq!(seconds(&sim), [0, 10, 10, 60]);

    layer.set_model_limits("sim", Limits::new().rpm(1));
    assert_eq!(send(&client, chat()).await.took.as_secs(), 60);
    layer.set_model_limits("sim", Limits::new().rpm(100));
    layer.set_global_limits(Limits::new().rpm(1));
    assert_eq!(send_all(&client, chats(2)).await[1].took.as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn input_that_can_never_fit_is_refused_at_once_and_spends_nothing() {
    for layer in [limiter().tpm(1000), limiter().global(Limits::new().input_tpm(1000))] {
        let (client, sim) = over_instant(&layer);
        let answers = send_all(&client, [stated(1500, 0), stated(100, 0)]).await;
        let refused = &answers[0];
        assert_eq!((refused.status, refused.refusal()), (413, Some(RefusalKind::TooLarge)));
        assert_eq!(refused.header("x-should-retry"), Some("false"));
        assert!(refused.body.contains("1500") && refused.body.contains("1000"), "{}", refused.body);
        assert_eq!(send(&client, Chat::sized(1500, 1)).await.status, 413);
        assert_eq!(seconds(&sim), [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_estimate_near_the_limit_is_sent_alone() {
    let (client, sim) = over_instant(&limiter().tpm(1000));
    send_all(&client, [100, 1100, 100].map(|input| Chat::sized(input, 1))).await;
    assert_eq!(seconds(&sim), [0, 60, 120]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_uses_no_tokens_waits_for_none() {
    let (client, _) = over_instant(&limiter().tpm(1000).key(|_| "all".into()));
    send(&client, stated(900, 200)).await;
    let listing = Request::get("http://sim.invalid/v1/models").body(Full::<Bytes>::default());
    assert_eq!(send(&client, listing.unwrap()).await.took, secs(0));
}

#[tokio::test(start_paused = true)]
async fn each_threshold_alerts_once_in_a_window() {
    let alerts = Arc::new(Mutex::new(Vec::new()));
    let seen = alerts.clone();
    let layer = limiter().rpm(4).global(Limits::new().rpm(8)).alert_at([0.5, 1.0]);
    let (client, _) = over_instant(&layer.on_alert(move |alert| {
        let (key, unit) = (alert.key(), alert.unit());
        seen.lock().push(format!("{key} {} of {} {unit}", alert.threshold(), alert.limit()));
    }));
    send_all(&client, chats(6)).await;
    let (half, all) = ("sim.invalid/sim 0.5 of 4 requests", "sim.invalid/sim 1 of 4 requests");
    assert_eq!(*alerts.lock(), [half, all, "(global) 0.5 of 8 requests", half]);
}

#[test]
#[should_panic = "`rpm` must be a whole number above zero, not 0"]
fn a_senseless_limit_is_a_mistake_in_the_program() {
    _ = limiter().rpm(0);
}

#[tokio::test(start_paused = true)]
async fn the_largest_and_smallest_settings_work() {
    for algorithm in [Algorithm::SlidingWindow, Algorithm::TokenBucket, Algorithm::LeakyBucket] {
        let huge =
            limiter().rpm(u64::MAX).tpd(u64::MAX).max_concurrent(u64::MAX).burst_factor(1000.0);
        let tiny = limiter().quota(Quota::tokens(1, secs(366 * 86_400))).utilization(1e-300);
        for layer in [huge, tiny.burst_factor(1e-300)] {
            let layer = layer.algorithm(algorithm).max_wait(std::time::Duration::MAX);
            let answers = send_all(&over_instant(&layer).0, [stated(1, 0), stated(1, 0)]).await;
            assert!(answers.iter().all(Answer::is_ok));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn setting_the_limits_again_and_again_neither_starves_a_lane_nor_lets_it_burst() {
    for (algorithm, expected) in
        [(Algorithm::TokenBucket, [0, 0, 30, 60]), (Algorithm::LeakyBucket, [0, 30, 60, 90])]
    {
        let layer = limiter().rpm(2).algorithm(algorithm);
        let (client, sim) = over_instant(&layer);
        let reload = async {
            for _ in 0..200 {
                tokio::time::sleep(secs(1)).await;
                layer.set_limits(Limits::new().rpm(2).algorithm(algorithm));
            }
        };
        tokio::join!(send_all(&client, chats(4)), reload);
        assert_eq!(seconds(&sim), expected, "{algorithm:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_is_resized_keeps_its_debt_and_repays_it_at_the_new_rate() {
    let bucket = |rpm| Limits::new().rpm(rpm).algorithm(Algorithm::TokenBucket);
    let layer = limiter().model("sim", bucket(4));
    let (client, sim) = over_instant(&layer);
    send_all(&client, chats(4)).await;
    after(secs(15), async { layer.set_model_limits("sim", bucket(2)) }).await;
    send(&client, chat()).await;
    assert_eq!(seconds(&sim)[4], 75);
}
