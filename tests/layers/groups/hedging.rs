//! Asking a second target when the first is slow.

use futures_util::future::join_all;
use tower::Layer;
use tower_weir::{Body, Limits, Target};
use weir_sim::{Fault, Sim};

use crate::members::*;
use crate::support::*;

fn hedged(target: Target) -> Target {
    target.hedge_after(secs(3))
}

/// Two accounts, of which the first takes 30 s to answer.
fn slow_and_quick() -> [Sim; 2] {
    [Sim::builder().fault(Fault::slow(secs(30))).build(), Sim::new()]
}

#[tokio::test(start_paused = true)]
async fn the_next_member_or_target_is_asked_and_the_loser_is_cancelled() {
    let stalls = [(Fault::slow(secs(30)), smart()), (Fault::stall_after(0), smart().stream())];
    for (fault, call) in stalls {
        for targets in [[0, 1].map(member), [0, 1].map(lone)] {
            let sims = sims::<2>();
            sims[0].inject(fault.clone());
            let answer = send(&weir(targets.map(hedged)).layer(provider(&sims)), &call).await;
            assert_eq!((target_of(&answer), answer.took), ("b", ms(3500)));
            assert_eq!((answer.report().attempts(), sims[0].stats().open), (2, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_stands_alone_is_asked_again() {
    let sim = Sim::builder().fault(Fault::slow(secs(30)).calls(1..=1)).build();
    assert_eq!(send(&weir([hedged(lone(0))]).layer(sim), smart()).await.took, ms(3500));
}

#[tokio::test(start_paused = true)]
async fn the_first_attempt_still_wins_if_the_hedge_fails_or_is_slower() {
    for fault in [Fault::status(500), Fault::status(400), Fault::hang()] {
        let sims = slow_and_quick();
        sims[1].inject(fault);
        let client = weir([0, 1].map(member).map(hedged)).layer(provider(&sims));
        let answer = send(&client, smart()).await;
        assert_eq!((answer.status, target_of(&answer), calls_to(&sims)), (200, "a", [1, 1]));
        assert_eq!(sims[1].stats().open, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_off_by_default_and_never_for_a_call_with_effects() {
    let sims = slow_and_quick();
    assert_eq!(target_of(&send(&group_over(&sims), smart()).await), "a");
    let client = weir([0, 1].map(member).map(hedged)).layer(provider(&sims));
    send(&client, smart().responses_api().field("background", true)).await;
    assert_eq!(calls_to(&sims), [2, 0]);
}

#[tokio::test(start_paused = true)]
async fn time_in_the_queue_does_not_count_and_a_hedge_waits_for_no_quota() {
    let sims = slow_and_quick();
    let targets = [0, 1].map(|it| hedged(member(it).limit(Limits::new().rpm(1))));
    let answers = send_all(&weir(targets).layer(provider(&sims)), vec![smart(); 4]).await;
    assert!(answers.iter().all(|answer| answer.is_ok() && answer.report().attempts() == 1));
}

#[tokio::test(start_paused = true)]
async fn if_all_calls_are_slow_only_a_small_share_is_hedged() {
    let sims = [(); 2].map(|()| Sim::builder().fault(Fault::slow(secs(10))).build());
    let client = weir([0, 1].map(member).map(hedged)).layer(provider(&sims));
    join_all((0..400).map(|call| after(ms(call * 200), send(&client, smart())))).await;
    let hedges = calls_to(&sims).iter().sum::<u64>() - 400;
    assert!((25..=30).contains(&hedges), "{hedges}");
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_always_overtaken_is_rested() {
    let sims = sims::<2>();
    sims[0].inject(Fault::hang());
    let stack = weir([0, 1].map(member).map(hedged));
    let client = stack.layer(provider(&sims));
    for _ in 0..8 {
        assert!(send(&client, smart()).await.took <= ms(3500));
    }
    assert!(stack.snapshot().members()[0].is_down());
}

#[tokio::test(start_paused = true)]
async fn a_hedges_rejection_of_another_accounts_reasoning_is_not_the_answer() {
    // The first account fails while the hedge is still out.
    let sims = [(503, 4), (400, 2)].map(|(status, seconds)| {
        Sim::builder().fault(Fault::status(status).after(secs(seconds))).build()
    });
    let client = weir([0, 1].map(|it| hedged(lone(it).attempts(1)))).layer(provider(&sims));
    let body = r#"{"model":"smart","input":[{"type":"reasoning","encrypted_content":"sealed"}]}"#;
    let request = http::Request::post("http://sim.invalid/v1/responses");
    let request = request.header("content-type", "application/json");
    let answer = send(&client, request.body(Body::from(body)).unwrap()).await;
    assert_eq!(answer.status, 503);
    assert_eq!(arrivals(&sims[1])[0], secs(3));
}
