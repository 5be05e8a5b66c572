//! Members that are added, removed and given new keys while calls are under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tower::Layer;
use tower_weir::{RefusalKind, Target};
use weir_sim::{MODEL, Sim};

use crate::members::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn calls_that_wait_use_a_new_member_at_once_and_keep_their_order() {
    let sims = sims::<2>();
    let stack = weir([with_rpm(0, 2)]);
    let add = async {
        stack.route().unwrap().set_route("smart", [with_rpm(0, 2), with_rpm(1, 3)]).unwrap();
    };
    let client = stack.layer(provider(&sims));
    let (answers, ()) = tokio::join!(send_all(&client, vec![smart(); 7]), after(secs(10), add));
    let seconds = answers.iter().map(|answer| answer.took.as_secs());
    assert_eq!(Vec::from_iter(seconds), [0, 0, 10, 10, 10, 60, 60]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_removed_ends_its_calls_and_gets_no_more() {
    let sims = sims::<2>();
    let stack = weir([with_rpm(0, 1), with_rpm(1, 1)]);
    let remove = async { stack.route().unwrap().set_route("smart", [with_rpm(1, 1)]).unwrap() };
    let client = stack.layer(provider(&sims));
    let calls = send_all(&client, vec![smart().output_tokens(500).stream(); 4]);
    let (answers, ()) = tokio::join!(calls, after(secs(1), remove));
    assert!(answers.iter().all(Answer::is_ok));
    assert_eq!(calls_to(&sims), [1, 3]);
    assert_eq!(stack.snapshot().members().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_member_with_a_new_key_or_limit_keeps_what_it_has_spent() {
    let sims = sims::<2>();
    let stack = weir([with_rpm(0, 2)]);
    let client = stack.layer(provider(&sims));
    send_all(&client, [smart(), smart()]).await;
    stack.route().unwrap().set_route("smart", [with_rpm(0, 3).api_key("1")]).unwrap();
    let answers = send_all(&client, [smart(), smart()]).await;
    assert_eq!((answers[0].took.as_secs(), answers[1].took.as_secs()), (0, 60));
    assert_eq!(calls_to(&sims), [2, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_route_is_an_error_and_changes_nothing() {
    let layer = routes([member(0)]);
    assert!(layer.set_route("smart", []).is_err());
    assert!(layer.set_route("smart", [member(1), member(1)]).is_err());
    assert_eq!(target_of(&send(&layer.layer(provider(&sims::<1>())), smart()).await), "a");
}

#[tokio::test(start_paused = true)]
async fn a_closure_gives_the_key_as_each_attempt_is_sent() {
    let (sim, start) = (Sim::new(), tokio::time::Instant::now());
    let token =
        move || async move { Ok::<_, ()>(format!("minute-{}", start.elapsed().as_secs() / 60)) };
    let client = weir([with_rpm(0, 1).api_key_from(token)]).layer(sim.clone());
    send_all(&client, vec![smart().header("authorization", "Bearer caller"); 2]).await;
    let keys = sim.requests().into_iter().map(|request| request.headers()["authorization"].clone());
    assert_eq!(Vec::from_iter(keys), ["Bearer minute-0", "Bearer minute-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_fails_or_hangs_makes_the_call_move_on() {
    for hangs in [false, true] {
        let (sims, asked) = (sims::<2>(), Arc::new(AtomicU64::new(0)));
        let count = asked.clone();
        let broken = Target::new(MODEL).group("main").api_key_from(move || {
            count.fetch_add(1, Relaxed);
            after(secs(if hangs { 3600 } else { 0 }), async { Err::<String, _>("secret") })
        });
        let answer = send(&weir([broken.clone(), member(1)]).layer(provider(&sims)), smart()).await;
        assert_eq!((target_of(&answer), asked.load(Relaxed)), ("b", 1));
        assert_eq!(answer.took.as_secs(), if hangs { 30 } else { 0 });

        let alone = send(&weir([broken]).layer(provider(&sims)), smart()).await;
        assert_eq!(alone.refusal(), Some(RefusalKind::CredentialUnavailable));
        assert!(!alone.body.contains("secret"));
    }
}
