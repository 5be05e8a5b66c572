//! What is one credential's stays with it, although the lane is shared.

use tower_weir::{RouteLayer, Target};

use super::*;

fn limit_of(tokens: &str, remaining: &str) -> Sim {
    let answer = success().header("x-ratelimit-limit-tokens", tokens);
    always(answer.header("x-ratelimit-remaining-tokens", remaining))
}

fn large(key: &str) -> Chat {
    Chat::sized(20_000, 1).header("authorization", key)
}

#[tokio::test(start_paused = true)]
async fn a_rejected_call_gets_back_its_tokens_and_only_after_a_401_or_403_its_request() {
    for (status, requests) in [(401, 0), (403, 0), (400, 1), (404, 1), (402, 1)] {
        let weir = weir("limit = { rpm = 9, tpm = 200_000 }");
        let client = weir.layer(by_key(&always(Fault::status(status)), &instant()));
        let huge = Chat::sized(220_000, 1).header("authorization", "odd");
        assert_eq!(send(&client, huge).await.status, status);
        let snapshot = weir.snapshot();
        let used: u64 = snapshot.lanes()[0].quotas().iter().map(|quota| quota.used()).sum();
        assert_eq!(used, requests, "{status}");
        assert_served_within(&send(&client, from("good")).await, secs(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_call_gets_back_its_money() {
    let weir = weir("budget.limit = 1\nprices.sim = { input = 1000, output = 0 }");
    let client = weir.layer(by_key(&always(Fault::status(401)), &instant()));
    for _ in 0..5 {
        let call = Chat::sized(600, 1).header("authorization", "odd");
        assert_eq!(send(&client, call).await.status, 401);
    }
    assert!(send(&client, Chat::sized(600, 1)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_inbound_limit_refunds_no_rejected_request() {
    let limiter = tower_weir::RateLimitLayer::inbound(|_| "all".into()).rpm(2);
    let client = limiter.layer(always(Fault::status(401)));
    for status in [401, 401, 429] {
        assert_eq!(send(&client, chat()).await.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_credential_that_keeps_being_rejected_is_refused_here_between_probes() {
    let odd = always(Fault::status(401));
    let spare = Target::new("sim").name("spare").api_key("ours");
    let weir = weir("").with_route(RouteLayer::new().route("sim", [Target::new("sim"), spare]));
    let client = weir.layer(by_key(&odd, &instant()));
    for _ in 0..100 {
        assert_eq!(after(ms(100), send(&client, from("odd"))).await.status, 401);
    }
    assert_eq!(odd.stats().calls, 10 + 3);
    let refused = send(&client, from("odd")).await;
    assert_eq!(refused.refusal(), Some(RefusalKind::CredentialRejected));
    let wait: u64 = refused.header("retry-after").unwrap().parse().unwrap();
    assert!((1..=30).contains(&wait), "the next probe is in {wait} s");
    assert!(send(&client, from("good")).await.is_ok());

    odd.heal();
    assert!(after(secs(30), send(&client, from("odd"))).await.is_ok());
    assert!(send(&client, from("odd")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_holds_back_only_its_own_key_and_is_tested() {
    let odd = always(Fault::status(429).header("retry-after", "80000").calls(1..=1));
    let weir = weir("");
    let client = weir.layer(by_key(&odd, &instant()));
    assert_eq!(send(&client, from("odd")).await.status, 429);
    assert_served_within(&send(&client, from("good")).await, secs(0));
    assert_eq!(weir.snapshot().lanes()[0].paused_seconds(), 0.0);
    assert_eq!(send(&client, from("odd")).await.refusal(), Some(RefusalKind::RateLimited));
    assert!(after(secs(10), send(&client, from("odd"))).await.is_ok());
    assert_served_within(&send(&client, from("odd")).await, secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_keys_calls_that_are_already_queued_keep_to_its_pause() {
    let odd = always(Fault::status(429).header("retry-after", "200").calls(1..=1));
    let client = weir("limit.max_concurrent = 1").layer(by_key(&odd, &instant()));
    let answers = send_all(&client, ["odd", "odd", "odd", "good"].map(from)).await;
    assert_served_within(&answers[3], secs(0));
    assert!(arrivals(&odd)[1..].iter().all(|&time| time >= secs(200)), "{:?}", arrivals(&odd));
}

#[tokio::test(start_paused = true)]
async fn one_keys_throttle_holds_the_others_back_for_seconds_at_most() {
    for is_known in [false, true] {
        let odd = always(Fault::status(429).header("retry-after", "60"));
        let client = weir("retry.attempts = 1").layer(by_key(&odd, &instant()));
        if is_known {
            send(&client, from("good")).await;
        }
        send(&client, from("odd")).await;
        assert_served_within(&send(&client, from("good")).await, secs(5));
        send(&client, from("odd")).await;
        assert_eq!(arrivals(&odd), [secs(0), secs(60)]);
        assert_served_within(&send(&client, from("good")).await, secs(0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttle_that_two_keys_meet_pauses_the_lane() {
    let sim = always(Fault::status(429).header("retry-after", "30").calls(2..=3));
    let client = weir("retry.attempts = 1").layer(sim.clone());
    for key in ["b", "a", "b", "c"] {
        send(&client, from(key)).await;
    }
    assert_eq!(arrivals(&sim), [0, 0, 5, 35].map(secs));
}

#[tokio::test(start_paused = true)]
async fn a_smaller_limit_binds_only_the_key_that_was_told_of_it() {
    for keys in [&["good", "odd", "odd", "odd"][..], &["odd", "odd", "odd"]] {
        let client =
            weir("").layer(by_key(&limit_of("6000", "6000"), &limit_of("2000000", "2000000")));
        for key in keys {
            send(&client, from(key)).await;
        }
        assert_served_within(&send(&client, large("good")).await, secs(0));
        send(&client, from("odd")).await;
        assert_eq!(send(&client, large("odd")).await.refusal(), Some(RefusalKind::TooLarge));
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_quota_is_not_believed_for_all_when_the_other_keys_last_reading_is_old() {
    // The odd key's first answer has no headers, which makes an exception of the good key.
    let odd = always(success().calls(..=1));
    let empty = success().header("x-ratelimit-limit-tokens", "90000");
    odd.inject(empty.header("x-ratelimit-remaining-tokens", "0").calls(2..));
    let client = weir("").layer(by_key(&odd, &limit_of("90000", "89000")));
    for key in ["good", "odd"] {
        send(&client, from(key)).await;
    }
    after(secs(70), send(&client, from("good"))).await;
    send(&client, from("odd")).await;
    assert_served_within(&send(&client, large("good")).await, secs(0));
}

#[tokio::test(start_paused = true)]
async fn another_accounts_empty_quota_holds_no_other_key_back() {
    let client = weir("").layer(by_key(&limit_of("90000", "0"), &limit_of("90000", "89000")));
    for key in ["good", "odd"] {
        send(&client, from(key)).await;
    }
    assert_served_within(&send(&client, large("good")).await, secs(0));
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_told_of_the_same_quota_share_it() {
    let sim = Sim::builder().rpm(10).build();
    let client = weir("").layer(sim.clone());
    send_all(&client, ["a", "b"].map(from)).await;
    let answers = send_all(&client, ["a", "b"].repeat(9).into_iter().map(from)).await;
    assert!(answers.iter().all(Answer::is_ok));
    assert_eq!(sim.stats().refused, 0);
    assert!(sim.elapsed() < secs(125), "{:?}", sim.elapsed());
}

#[tokio::test(start_paused = true)]
async fn forbidden_prompts_do_not_lock_out_a_key_that_works() {
    let forbidding = always(Fault::status(403));
    let client =
        weir("").layer(split(|headers| headers.contains_key("x-flagged"), &forbidding, &instant()));
    let flagged = || send_all(&client, vec![from("key").header("x-flagged", "yes"); 20]);
    send(&client, from("key")).await;
    assert!(flagged().await.iter().all(|answer| answer.status == 403));
    assert!(send(&client, from("key")).await.is_ok());

    // With no success for a minute, it is more likely the key that is forbidden.
    after(secs(61), flagged()).await;
    assert_eq!(send(&client, from("key")).await.refusal(), Some(RefusalKind::CredentialRejected));
}

/// A call to a project at Vertex AI.
fn in_project(project: &str, token: &str) -> Chat {
    let host = "https://us-east5-aiplatform.googleapis.com";
    from(token).to(format!("{host}/v1/projects/{project}/locations/us-east5/endpoints/openapi"))
}

#[tokio::test(start_paused = true)]
async fn a_pause_stays_with_its_account_whatever_the_token() {
    let pause = Fault::status(429).header("retry-after", "80000").calls(1..=1);
    let client = weir("").layer(always(pause));
    assert_eq!(send(&client, in_project("spent", "old")).await.status, 429);
    let renewed = send(&client, in_project("spent", "new")).await;
    assert_eq!(renewed.refusal(), Some(RefusalKind::RateLimited));
    assert_served_within(&send(&client, in_project("other", "old")).await, secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_rejected_token_does_not_lock_out_its_account() {
    let client = weir("").layer(by_key(&always(Fault::status(401)), &instant()));
    send_all(&client, vec![in_project("ours", "odd"); 20]).await;
    assert!(send(&client, in_project("ours", "good")).await.is_ok());
}
