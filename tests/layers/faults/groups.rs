//! What is one credential's stays with it in a group too.

use tower_weir::{CircuitBreakerLayer, Limits, RouteLayer, Target, WhenOpen};

use super::*;

fn group_of(members: [Target; 2]) -> WeirLayer {
    weir("retry.attempts = 1").with_route(RouteLayer::new().route("sim", members))
}

/// A group whose members send their caller's key.
fn passing_keys_on() -> WeirLayer {
    group_of(["a", "b"].map(|name| Target::new("sim").name(name).group("main")))
}

fn pause(seconds: &str) -> Fault {
    Fault::status(429).header("retry-after", seconds)
}

#[tokio::test(start_paused = true)]
async fn one_keys_throttle_at_every_member_is_waited_out_by_that_key_alone() {
    for is_known in [false, true] {
        let odd = always(pause("100").calls(..=2));
        let client = passing_keys_on().layer(by_key(&odd, &instant()));
        if is_known {
            send(&client, from("good")).await;
        }
        assert_eq!(send(&client, from("odd")).await.status, 429);
        let answers = send_all(&client, ["odd", "good"].map(from)).await;
        assert_served_within(&answers[0], secs(101));
        assert_served_within(&answers[1], secs(5));
        assert!(arrivals(&odd)[2] >= secs(100), "{:?}", arrivals(&odd));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_with_a_long_pause_at_every_member_is_refused_here_between_probes() {
    let odd = always(pause("80000").calls(..=2));
    let client = passing_keys_on().layer(by_key(&odd, &instant()));
    send(&client, from("odd")).await;
    let refused = send(&client, from("odd")).await;
    assert_eq!((refused.refusal(), odd.stats().calls), (Some(RefusalKind::RateLimited), 2));
    assert_eq!(refused.header("retry-after"), Some("80000"));
    assert_served_within(&send(&client, from("good")).await, secs(0));
    assert!(after(secs(10), send(&client, from("odd"))).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_key_that_every_member_keeps_rejecting_is_refused_here() {
    let odd = always(Fault::status(401));
    let client = passing_keys_on().layer(by_key(&odd, &instant()));
    for _ in 0..100 {
        assert_eq!(send(&client, from("odd")).await.status, 401);
    }
    assert!(odd.stats().calls <= 20, "{}", odd.stats().calls);
    assert!(send(&client, from("good")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_member_with_a_long_pause_is_tested_by_one_call_at_a_time_until_it_is_back() {
    let odd = always(pause("80000").calls(..=2));
    let weir = group_of(
        ["odd", "good"].map(|key| Target::new("sim").name(key).api_key(key).group("main")),
    );
    let client =
        weir.layer(split(|headers| headers["authorization"] == "Bearer odd", &odd, &instant()));
    for _ in 0..40 {
        assert!(send_all(&client, vec![chat(); 4]).await.iter().all(Answer::is_ok));
        sleep(secs(1)).await;
    }
    assert_eq!(arrivals(&odd)[..3], [0, 10, 30].map(secs));
    assert!(odd.stats().calls > 15, "{}", odd.stats().calls);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_caller_that_waits_for_its_circuits_holds_up_nobody() {
    let odd = always(Fault::status(500));
    let breaker = CircuitBreakerLayer::new().min_calls(5).when_open(WhenOpen::Wait);
    let client = passing_keys_on().with_circuit_breaker(breaker).layer(by_key(&odd, &instant()));
    send(&client, from("good")).await;
    for _ in 0..5 {
        assert_eq!(send(&client, from("odd")).await.status, 500);
    }
    odd.heal();
    let stopped = Vec::from_iter((0..10).map(|_| tokio::spawn(send(&client, from("odd")))));
    assert_served_within(&after(secs(1), send(&client, from("good"))).await, secs(1));
    for answer in stopped {
        let answer = answer.await.unwrap();
        assert!(answer.is_ok() && answer.took.as_secs() == 30, "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_kept_from_one_member_holds_up_nobody_while_it_waits_for_another() {
    let cases = [
        (Fault::status(500), WhenOpen::Wait),
        (Fault::status(500), WhenOpen::Refuse),
        (pause("100"), WhenOpen::Refuse),
    ];
    for (fault, when_open) in cases {
        let large = Target::new("sim").group("main");
        let small = Target::new("small").group("main").limit(Limits::new().rpm(1));
        let routes = RouteLayer::new().route("sim", [large.clone()]).route("both", [large, small]);
        let breaker = CircuitBreakerLayer::new().min_calls(1).when_open(when_open);
        let weir = weir("retry.attempts = 1").with_route(routes).with_circuit_breaker(breaker);
        let client = weir.layer(by_key(&always(fault.calls(..=1)), &instant()));
        send(&client, from("good")).await;
        assert!(!send(&client, from("odd")).await.is_ok());

        // The first of these uses up the small member, and the others wait for it.
        let kept_out = [(); 3].map(|()| tokio::spawn(send(&client, from("odd").model("both"))));
        let good = after(secs(6), send(&client, from("good").model("both"))).await;
        assert_served_within(&good, secs(0));
        for answer in kept_out {
            assert_served_within(&answer.await.unwrap(), secs(101));
        }
    }
}
