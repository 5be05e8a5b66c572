//! Members that are down, out of credit, or have a rejected key.

use tower::Layer;
use tower_weir::{CircuitBreakerLayer, RefusalKind, Target, WhenOpen};
use weir_sim::{Fault, MODEL, Sim};

use crate::members::*;
use crate::support::*;

fn no_credit() -> Fault {
    Fault::status(429).body(r#"{"error":{"code":"insufficient_quota","message":"No credit."}}"#)
}

#[tokio::test(start_paused = true)]
async fn no_call_of_a_burst_fails_while_any_member_works() {
    let faults = [Fault::status(500), Fault::status(401), no_credit(), Fault::disconnect()];
    for fault in faults {
        let sims = [(); 3].map(|()| Sim::builder().rpm(100).build());
        sims[0].inject(fault.clone());
        let client = weir([0, 1, 2].map(|it| with_rpm(it, 100))).layer(provider(&sims));
        let answers = send_all(&client, vec![smart(); 600]).await;
        assert!(answers.iter().all(Answer::is_ok), "{fault:?}");
        assert!(sims[0].elapsed() < secs(125), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_fails_is_probed_at_growing_intervals_and_found_again() {
    for fault in [Fault::status(503), Fault::status(401), no_credit()] {
        let sims = sims::<2>();
        sims[0].inject(fault.clone().during(..secs(600)));
        let stack = weir([0, 1].map(member));
        let client = stack.layer(provider(&sims));
        assert_eq!(steadily(&client, 600).await, 0, "{fault:?}");
        assert!(stack.snapshot().members()[0].is_down());

        let probes = arrivals(&sims[0]);
        assert!(probes.len() <= 20, "{fault:?}: {probes:?}");
        let gaps: Vec<_> = probes.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(gaps[gaps.len() - 5..].is_sorted() && gaps[gaps.len() - 1] > secs(100), "{gaps:?}");

        assert_eq!(steadily(&client, 400).await, 0);
        assert!(sims[0].stats().succeeded >= 50 && !stack.snapshot().members()[0].is_down());
    }
}

#[tokio::test(start_paused = true)]
async fn that_holds_with_no_other_layer() {
    let sims = sims::<2>();
    sims[0].inject(Fault::status(500));
    let client = routes([0, 1].map(member)).layer(provider(&sims));
    assert_eq!(steadily(&client, 100).await, 0);
    assert!(sims[0].stats().calls <= 15, "{:?}", arrivals(&sims[0]));
}

#[tokio::test(start_paused = true)]
async fn a_retry_goes_to_another_member_with_no_backoff() {
    let sims = sims::<3>();
    sims[..2].iter().for_each(|sim| sim.inject(Fault::status(500)));
    let answer = send(&group_over(&sims), smart()).await;
    assert_eq!((target_of(&answer), answer.took, answer.report().attempts()), ("c", ms(500), 3));
}

#[tokio::test(start_paused = true)]
async fn once_all_members_have_failed_retries_go_on_with_backoff() {
    let sims = sims::<2>();
    sims.iter().for_each(|sim| sim.inject(Fault::status(500).calls(1..=2)));
    let answer = send(&group_over(&sims), smart()).await;
    assert_eq!((answer.status, answer.report().attempts()), (200, 5));
    assert!(answer.took > ms(500));
}

#[tokio::test(start_paused = true)]
async fn a_passing_failure_is_retried_although_the_other_members_key_is_dead() {
    let sims = sims::<2>();
    sims[0].inject(Fault::status(500).calls(1..=2));
    sims[1].inject(Fault::status(401));
    assert_eq!(target_of(&send(&group_over(&sims), smart()).await), "a");
    assert_eq!(calls_to(&sims), [3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_error_is_returned_at_once_and_rests_no_member() {
    let sims = sims::<2>();
    sims.iter().for_each(|sim| sim.inject(Fault::status(400)));
    let stack = weir([0, 1].map(member));
    let answers = send_all(&stack.layer(provider(&sims)), vec![smart(); 10]).await;
    assert!(answers.iter().all(|answer| answer.status == 400 && answer.report().attempts() == 1));
    assert!(stack.snapshot().members().iter().all(|member| !member.is_down()));
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_key_is_not_held_against_a_member_that_sends_it() {
    let sim = Sim::builder().fault(Fault::status(401)).build();
    let stack = weir(["a", "b"].map(|name| Target::new(MODEL).name(name).group("main")));
    assert_eq!(send(&stack.layer(sim.clone()), smart()).await.status, 401);
    assert_eq!(sim.stats().calls, 1);
    assert!(stack.snapshot().members().iter().all(|member| !member.is_down()));
}

#[tokio::test(start_paused = true)]
async fn if_every_circuit_is_open_calls_are_refused_or_wait() {
    for when_open in [WhenOpen::Refuse, WhenOpen::Wait] {
        let sims = sims::<2>();
        sims.iter().for_each(|sim| sim.inject(Fault::status(500).during(..secs(10))));
        let breaker = CircuitBreakerLayer::new().min_calls(1).when_open(when_open);
        let stack = weir([0, 1].map(|it| member(it).attempts(1))).with_circuit_breaker(breaker);
        let client = stack.layer(provider(&sims));
        assert_eq!(send(&client, smart()).await.status, 500);

        let answers = send_all(&client, vec![smart(); 20]).await;
        if when_open == WhenOpen::Refuse {
            assert_eq!(answers[0].refusal(), Some(RefusalKind::CircuitOpen));
            assert_eq!(answers[0].header("retry-after"), Some("30"));
        } else {
            assert!(answers.iter().all(|it| it.is_ok() && (30..33).contains(&it.took.as_secs())));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn when_a_probe_is_cancelled_the_next_call_takes_its_place_at_once() {
    let sims = sims::<1>();
    sims[0].inject(Fault::status(500).calls(1..=1));
    sims[0].inject(Fault::hang().calls(2..=2));
    let breaker = CircuitBreakerLayer::new().min_calls(1).probes(1).when_open(WhenOpen::Wait);
    let stack = weir([member(0).attempts(1)]).with_circuit_breaker(breaker);
    let client = stack.layer(provider(&sims));
    assert_eq!(send(&client, smart()).await.status, 500);

    let probe = abandon(secs(35), send(&client, smart()));
    let ((), next) = tokio::join!(probe, after(secs(1), send(&client, smart())));
    assert!(next.is_ok());
    assert_eq!(arrivals(&sims[0]), [0, 30, 35].map(secs));
}
