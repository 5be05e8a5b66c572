//! Quotas of a day, and calls that last for hours.

use tokio::time::{sleep, timeout};
use tower_weir::{Limits, RefusalKind};
use weir_sim::{Algorithm, Limit};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_days_tokens_that_leave_no_room_for_an_answer_refuse_at_once() {
    for layer in [limiter().tpd(1000), limiter().global(Limits::new().tpd(1000))] {
        let (client, _) = over_instant(&layer);
        send(&client, stated(700, 0)).await;
        let refused = send(&client, stated(100, 300)).await;
        assert_eq!((refused.refusal(), refused.took), (Some(RefusalKind::RateLimited), secs(0)));
        assert!(send(&client, stated(100, 100)).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_learned_daily_quota_opens_again_when_the_providers_does() {
    let daily = Limit::requests(48).per(secs(86_400));
    let sim = Sim::builder().limit(daily).algorithm(Algorithm::TokenBucket).instant().build();
    let client = limiter().layer(sim.clone());
    let accepted = async || {
        let mut accepted = 0;
        for _ in 0..60 {
            accepted += u32::from(send(&client, chat()).await.is_ok());
        }
        accepted
    };
    assert_eq!(accepted().await, 48);
    sleep(secs(6 * 3600 + 60)).await;
    assert_eq!((accepted().await, sim.stats().refused), (12, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_stays_open_does_not_keep_a_large_call_waiting_for_good() {
    let layer = limiter().tpm(1000);
    let (client, sim) = over_instant(&layer);
    let _open = open(&client, chat().stream().with(Tokens::new(10, 200))).await;
    let calls = send_all(&client, [stated(900, 0), stated(10, 0)]);
    timeout(secs(3600), calls).await.expect("the lane is stuck");
    assert_eq!(seconds(&sim)[..2], [0, 60]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_refused_for_what_others_hold_may_soon_try_again() {
    let (client, _) = over_instant(&limiter().tpm(1000).max_wait(secs(0)));
    let _open = open(&client, chat().stream().with(Tokens::new(10, 200))).await;
    assert_eq!(send(&client, stated(900, 0)).await.header("retry-after"), Some("1"));
}

#[tokio::test(start_paused = true)]
async fn a_huge_cap_does_not_make_the_start_serial_under_a_global_or_a_learned_quota() {
    for (layer, provider) in [
        (limiter().global(Limits::new().tpm(30_000)), Sim::builder()),
        (limiter(), Sim::builder().tpm(30_000)),
    ] {
        let sim = provider.latency(ms(100), ms(1000)).build();
        let client = layer.layer(sim.clone());
        let call = Chat::sized(100, 50).max_tokens(128_000).stream();
        tokio::join!(send(&client, &call), after(secs(1), send_all(&client, [&call; 4])));
        assert_eq!(seconds(&sim), [0, 1, 1, 1, 1]);
    }
}
