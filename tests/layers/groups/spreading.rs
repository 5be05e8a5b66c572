//! One queue, and a lane for each member.

use tokio::time::sleep;
use tower::Layer;
use tower_weir::{
    CacheLayer, Config, Limits, Priority, RateLimitLayer, RefusalKind, Source, WeirLayer,
};
use weir_sim::{Chat, MODEL, Sim};

use crate::members::*;
use crate::mock::foreign;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_burst_is_split_evenly_and_ends_as_soon_as_it_can() {
    let sims = [(); 3].map(|()| Sim::builder().rpm(100).build());
    let client = weir([0, 1, 2].map(|it| with_rpm(it, 100))).layer(provider(&sims));
    assert!(send_all(&client, vec![smart(); 1500]).await.iter().all(Answer::is_ok));
    assert_eq!(calls_to(&sims), [500; 3]);
    assert!(sims[0].elapsed() < secs(245), "{:?}", sims[0].elapsed());
}

#[tokio::test(start_paused = true)]
async fn each_members_limit_is_learned_apart_although_only_the_keys_differ() {
    let sims = [200, 100, 50].map(|rpm| Sim::builder().rpm(rpm).build());
    let answers = send_all(&group_over(&sims), vec![smart(); 1050]).await;
    assert!(answers.iter().all(Answer::is_ok));
    assert!(sims.iter().all(|sim| sim.stats().refused == 0));
    let calls = calls_to(&sims);
    assert!(calls[0] >= 550 && calls[1] >= 275 && calls[2] >= 135, "{calls:?}");
}

#[tokio::test(start_paused = true)]
async fn the_member_with_most_room_as_a_share_of_its_quota_is_next() {
    let sims = sims::<2>();
    let client = weir([with_rpm(0, 300), with_rpm(1, 100)]).layer(provider(&sims));
    send_all(&client, vec![smart(); 40]).await;
    assert_eq!(calls_to(&sims), [30, 10]);
}

#[tokio::test(start_paused = true)]
async fn room_counts_slots_and_the_output_that_calls_in_flight_may_still_use() {
    let limits: [fn(u64) -> Limits; 2] = [
        |size| Limits::new().max_concurrent(size * 100),
        |size| Limits::new().output_tpm(size * 100_000),
    ];
    for limits in limits {
        let sims = sims::<2>();
        let client = weir([member(0).limit(limits(3)), member(1).limit(limits(1))]);
        send_all(&client.layer(provider(&sims)), vec![smart().max_tokens(100); 40]).await;
        assert_eq!(calls_to(&sims), [30, 10]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_takes_what_its_limit_leaves_out_from_the_limiter() {
    let sims = sims::<2>();
    let limiter = RateLimitLayer::new().rpm(2).max_wait(secs(0));
    let targets = [with_rpm(0, 5), member(1).limit(Limits::new().tpm(1_000_000))];
    let client = weir(targets).with_rate_limit(limiter).layer(provider(&sims));
    let answers = send_all(&client, vec![smart(); 10]).await;
    assert_eq!(calls_to(&sims), [5, 2]);
    assert_eq!(answers[9].refusal(), Some(RefusalKind::RateLimited));
    assert!(answers[9].body.contains("(group main)"), "{}", answers[9].body);
}

#[tokio::test(start_paused = true)]
async fn an_urgent_call_takes_the_next_room_at_any_member() {
    let sims = sims::<2>();
    let client = weir([with_rpm(0, 1), with_rpm(1, 1)]).layer(provider(&sims));
    tokio::spawn(send(&client, smart()));
    sleep(secs(20)).await;
    (0..9).for_each(|_| drop(tokio::spawn(send(&client, smart()))));
    let urgent = after(secs(1), send(&client, smart().with(Priority::MAX))).await;
    assert_eq!(urgent.report().queued().as_secs(), 39);
}

#[tokio::test(start_paused = true)]
async fn a_member_has_one_quota_in_all_its_routes_and_serves_them_in_one_order() {
    let sims = sims::<2>();
    let layer = routes([with_rpm(0, 1), with_rpm(1, 1)]).route("only-a", [with_rpm(0, 1)]);
    let client = WeirLayer::new().with_route(layer).layer(provider(&sims));
    let only_a = || chat().model("only-a");
    let calls = [smart(), smart(), only_a(), smart(), only_a(), smart()];
    let answers = send_all(&client, calls).await;
    let minutes = answers.iter().map(|answer| answer.took.as_secs() / 60);
    assert_eq!(Vec::from_iter(minutes), [0, 0, 1, 1, 2, 2]);
    assert_eq!(calls_to(&sims), [3, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_too_large_for_one_member_goes_to_another() {
    let sims = sims::<2>();
    let targets =
        [(0, 1000), (1, 20_000)].map(|(it, tpm)| member(it).limit(Limits::new().tpm(tpm)));
    let client = weir(targets).layer(provider(&sims));
    let sized = |tokens| Chat::sized(tokens, 5).model("smart");
    assert_eq!(target_of(&send(&client, sized(5000)).await), "b");
    assert_eq!(send(&client, sized(50_000)).await.refusal(), Some(RefusalKind::TooLarge));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_the_only_member_that_is_large_enough_holds_up_no_other() {
    let targets = [(0, 1000), (1, 8000)].map(|(it, tpm)| member(it).limit(Limits::new().tpm(tpm)));
    let client = weir(targets).layer(provider(&sims::<2>()));
    let sized = |tokens| Chat::sized(tokens, 5).max_tokens(5).model("smart");
    let answers = send_all(&client, [5000, 5000, 100].map(sized)).await;
    let ways = answers.iter().map(|answer| (target_of(answer), answer.took.as_secs() / 60));
    assert_eq!(Vec::from_iter(ways), [("b", 0), ("b", 1), ("a", 0)]);
}

#[tokio::test(start_paused = true)]
async fn global_limits_hold_across_members() {
    let sims = sims::<2>();
    let limiter = RateLimitLayer::new().global(Limits::new().rpm(4));
    let client = weir([0, 1].map(member)).with_rate_limit(limiter).layer(provider(&sims));
    let answers = send_all(&client, vec![smart(); 10]).await;
    let minutes = answers.iter().map(|answer| answer.took.as_secs() / 60);
    assert_eq!(Vec::from_iter(minutes), [0, 0, 0, 0, 1, 1, 1, 1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_holds_no_members_quota() {
    let sims = sims::<2>();
    let client = weir([with_rpm(0, 1), with_rpm(1, 1)]).layer(provider(&sims));
    send_all(&client, [smart(), smart()]).await;
    abandon(secs(10), send_all(&client, vec![smart(); 5])).await;
    let answers = send_all(&client, [smart(), smart()]).await;
    assert!(answers.iter().all(|answer| answer.took < secs(51)));
    assert_eq!(calls_to(&sims), [2, 2]);
}

#[tokio::test(start_paused = true)]
async fn with_no_limiter_below_members_take_turns() {
    let sims = sims::<3>();
    let client = routes([0, 1, 2].map(member)).layer(provider(&sims));
    let answers = send_all(&client, vec![smart(); 6]).await;
    assert_eq!(Vec::from_iter(answers.iter().map(target_of)), ["a", "b", "c", "a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn below_a_foreign_layer_each_member_still_has_its_own_lane() {
    let sims = sims::<2>();
    let limited = RateLimitLayer::new().max_wait(secs(0)).layer(provider(&sims));
    let client = routes([with_rpm(0, 1), with_rpm(1, 4)]).layer(foreign(limited));
    let answers = send_all(&client, vec![smart(); 8]).await;
    assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 5);
    assert_eq!(calls_to(&sims), [1, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_target_with_a_limit_and_no_group_has_its_own_lane_too() {
    let sims = sims::<2>();
    let first = lone(0).limit(Limits::new().rpm(2)).max_wait(secs(0));
    let client = weir([first, lone(1)]).layer(provider(&sims));
    send_all(&client, vec![smart(); 5]).await;
    assert_eq!(calls_to(&sims), [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn any_members_answer_is_cached() {
    let sims = sims::<2>();
    sims[0].inject(weir_sim::Fault::status(500));
    let client =
        weir([0, 1].map(member)).with_cache(CacheLayer::new(secs(60))).layer(provider(&sims));
    assert_eq!(target_of(&send(&client, smart()).await), "b");
    assert_eq!(send(&client, smart()).await.report().source(), Source::Cache);
}

#[tokio::test(start_paused = true)]
async fn the_snapshot_says_who_got_what_and_how_many_wait() {
    let sims = sims::<2>();
    let stack = weir([with_rpm(0, 3), with_rpm(1, 1)]);
    let client = stack.layer(provider(&sims));
    let call = Chat::sized(100, 10).model("smart");
    (0..6).for_each(|_| drop(tokio::spawn(send(&client, call.clone()))));
    sleep(secs(10)).await;

    let snapshot = stack.snapshot();
    let members = snapshot.members().iter();
    let got = members.map(|it| (it.name(), it.group(), it.attempts(), it.usage().input_tokens()));
    assert_eq!(Vec::from_iter(got), [("a", "main", 3, 300), ("b", "main", 1, 100)]);
    let lanes = snapshot.lanes().iter().map(|lane| (lane.name(), lane.queued()));
    let expected = [("a@sim.invalid/sim", 0), ("b@sim.invalid/sim", 0), ("(group main)", 2)];
    assert_eq!(Vec::from_iter(lanes), expected);
    assert_eq!(snapshot.circuits()[0].name(), "a@sim.invalid/sim");
}

fn from_file(text: &str) -> Result<WeirLayer, String> {
    let config: Config = toml::from_str(text).map_err(|error| error.to_string())?;
    WeirLayer::from_config(config).map_err(|error| error.to_string())
}

#[tokio::test(start_paused = true)]
async fn a_group_can_be_given_in_the_file() {
    let target = |name: &str| {
        format!(
            "[[routes.smart]]\nmodel = '{MODEL}'\nname = '{name}'\ngroup = 'main'\nlimit = {{ rpm = 1 }}\n\
             attempts = 2\nresponse_timeout = '20s'\nhedge_after = '3s'\n"
        )
    };
    let client = from_file(&(target("east") + &target("west"))).unwrap().layer(Sim::new());
    let answers = send_all(&client, vec![smart(); 3]).await;
    let seen = answers.iter().map(|answer| (target_of(answer), answer.took.as_secs()));
    assert_eq!(Vec::from_iter(seen), [("east", 0), ("west", 0), ("east", 60)]);

    let twice = from_file(&(target("east") + &target("east"))).unwrap_err();
    assert!(twice.contains("`routes.\"smart\"[1]`") && twice.contains("`name`"), "{twice}");
    let elsewhere = target("east").replace("smart", "other").replace("rpm = 1", "rpm = 2");
    let differs = from_file(&(target("east") + &elsewhere)).unwrap_err();
    assert!(differs.contains(".limit` differs"), "{differs}");
}
