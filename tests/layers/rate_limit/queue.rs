//! Who goes first, who is refused, and who leaves.

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::HeaderName;
use tower_weir::{Algorithm, Deadline, Limits, Priority, Quota, RefusalKind, SingleFlightLayer};

use super::*;

fn one_in(seconds: u64) -> RateLimitLayer {
    limiter().quota(Quota::requests(1, secs(seconds)))
}

fn at(level: u8) -> Request<Full<Bytes>> {
    chat().with(Priority::new(level))
}

fn numbers(answers: &[Answer]) -> Vec<u64> {
    answers.iter().map(Answer::number).collect()
}

#[tokio::test(start_paused = true)]
async fn the_highest_priority_goes_first_and_then_the_earliest() {
    let (client, _) = over_instant(&one_in(1));
    let answers = send_all(&client, [5, 1, 5, 10, 5, 10].map(at)).await;
    assert_eq!(numbers(&answers), [1, 6, 4, 2, 5, 3]);
    assert_eq!(answers[1].report().queued(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_header_sets_the_priority_only_if_asked_to() {
    let calls = || ["5", "junk", "11", "9"].map(|level| chat().header("x-priority", level));
    let layer = one_in(1).priority_header(HeaderName::from_static("x-priority"));
    assert_eq!(numbers(&send_all(&over_instant(&layer).0, calls()).await), [1, 3, 4, 2]);
    assert_eq!(numbers(&send_all(&over_instant(&one_in(1)).0, calls()).await), [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn an_urgent_call_takes_the_next_slot_from_a_backlog() {
    let layer = limiter().quota(Quota::requests(10, secs(1))).algorithm(Algorithm::LeakyBucket);
    let (client, _) = over_instant(&layer);
    let (backlog, urgent) =
        tokio::join!(send_all(&client, chats(1000)), after(ms(1010), send(&client, at(9))));
    assert!(urgent.took <= ms(100), "{:?}", urgent.took);
    assert!(backlog.iter().all(Answer::is_ok));
}

#[tokio::test(start_paused = true)]
async fn small_calls_do_not_starve_a_large_one() {
    let bucket = Limits::new().tpm(6000).algorithm(Algorithm::TokenBucket);
    let in_lane = limiter().tpm(6000).algorithm(Algorithm::TokenBucket);
    for (layer, model) in [(in_lane, "sim"), (limiter().global(bucket), "other")] {
        let (client, _) = over_instant(&layer);
        send(&client, stated(6000, 0)).await;
        let small = || chat().model(model).input_tokens(100).with(Tokens::new(100, 0));
        let trickle = join_all((1..60).map(|at| after(secs(at), send(&client, small()))));
        let (large, _) = tokio::join!(send(&client, stated(3000, 0)), trickle);
        assert_eq!((large.number(), large.took.as_secs()), (2, 30));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_holds_neither_quota_nor_a_place() {
    let (client, sim) = over_instant(&one_in(10).max_queue(1));
    send(&client, chat()).await;
    after(secs(1), abandon(secs(1), send(&client, chat()))).await;
    after(secs(1), send(&client, chat())).await;
    assert_eq!(arrivals(&sim), [secs(0), secs(10)]);
}

#[tokio::test(start_paused = true)]
async fn a_small_call_goes_as_soon_as_the_large_one_before_it_leaves() {
    let (client, sim) = over_instant(&limiter().tpm(1000));
    send(&client, stated(500, 0)).await;
    tokio::join!(abandon(secs(3), send(&client, stated(900, 0))), send(&client, stated(100, 0)));
    assert_eq!(seconds(&sim), [0, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_is_never_taken_goes_to_the_next() {
    let (client, sim) = over_instant(&one_in(10));
    send(&client, chat()).await;
    let mut unpolled = Box::pin(send(&client, chat()));
    assert!((&mut unpolled).now_or_never().is_none());
    tokio::join!(send(&client, chat()), after(secs(12), async { drop(unpolled) }));
    assert_eq!(seconds(&sim), [0, 12]);
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_is_taken_late_is_not_spent_in_another_window() {
    let (client, sim) = over_instant(&one_in(10));
    send(&client, chat()).await;
    let mut late = Box::pin(send(&client, chat()));
    assert!((&mut late).now_or_never().is_none());
    tokio::join!(send(&client, chat()), after(secs(21), late));
    assert_eq!(seconds(&sim), [0, 20, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_drops_its_lowest_priority_for_a_higher_one() {
    let two_calls = 2 * (2048 + chat().body().len() as u64);
    for (layer, limit) in [
        (one_in(1).max_queue(2), "max_queue of 2"),
        (one_in(1).max_queue_bytes(two_calls), "max_queue_bytes"),
    ] {
        let answers = send_all(&over_instant(&layer).0, [5, 2, 2, 2, 9].map(at)).await;
        let statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
        assert_eq!(statuses, [200, 200, 429, 429, 200]);
        assert_eq!(
            (answers[2].refusal(), answers[2].took),
            (Some(RefusalKind::QueueFull), secs(0))
        );
        assert!(answers[2].body.contains(limit), "{}", answers[2].body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reserved_share_is_left_to_high_priorities() {
    let (client, sim) = over_instant(&limiter().rpm(5).reserve(0.4, Priority::new(8)));
    tokio::join!(
        send_all(&client, [7; 4].map(at)),
        after(secs(1), send_all(&client, [8; 2].map(at)))
    );
    assert_eq!(seconds(&sim), [0, 0, 0, 1, 1, 60]);
}

#[tokio::test(start_paused = true)]
async fn no_call_waits_longer_than_max_wait_or_in_vain() {
    let (client, _) = over_instant(&one_in(10).max_wait(secs(15)));
    let answers = send_all(&client, chats(3)).await;
    let seen: Vec<_> =
        answers.iter().map(|answer| (answer.status, answer.took.as_secs())).collect();
    assert_eq!(seen, [(200, 0), (200, 10), (429, 10)]);

    let slow = Sim::builder().latency(secs(60), secs(0)).build();
    let client = limiter().max_concurrent(1).max_wait(secs(15)).layer(slow);
    let refused = send_all(&client, chats(2)).await.remove(1);
    assert_eq!((refused.refusal(), refused.took), (Some(RefusalKind::RateLimited), secs(15)));
    assert!(refused.body.contains("max_concurrent of 1"), "{}", refused.body);
}

#[tokio::test(start_paused = true)]
async fn no_wait_is_begun_or_kept_past_a_deadline() {
    let (client, _) = over_instant(&one_in(10));
    let within = |seconds| chat().with(Deadline::after(secs(seconds)));
    let answers = send_all(&client, [60, 5, 60, 15].map(within)).await;
    let seen: Vec<_> =
        answers.iter().map(|answer| (answer.status, answer.took.as_secs())).collect();
    assert_eq!(seen, [(200, 0), (429, 0), (200, 10), (504, 15)]);
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_is_shut_for_long_refuses_at_once() {
    let (client, _) = over_instant(&one_in(1).rpd(2));
    let answers = send_all(&client, chats(4)).await;
    assert_eq!((answers[3].status, answers[3].took), (429, secs(1)));
    assert_eq!(answers[3].header("x-should-retry"), Some("false"));
    assert_eq!(send(&client, chat()).await.took, secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_shared_call_rises_to_the_priority_of_whoever_joins_it() {
    let client = SingleFlightLayer::new().layer(over_instant(&one_in(10)).0);
    let calls = ["a", "b", "c", "d"].map(Chat::new);
    let urgent = after(secs(1), send(&client, Chat::new("d").with(Priority::MAX)));
    let (answers, _) = tokio::join!(send_all(&client, calls), urgent);
    assert_eq!(numbers(&answers), [1, 3, 4, 2]);
}

#[test]
fn waiting_calls_outlive_the_runtime_that_was_letting_them_out() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (doomed, living) = (runtime(), runtime());
    let (client, _) = over_instant(&limiter().max_concurrent(1));
    let held = living.block_on(open(&client, chat().stream()));
    let mut calls = [&doomed, &living].map(|runtime| {
        let mut call = Box::pin(send(&client, chat()));
        assert!(runtime.block_on(async { (&mut call).now_or_never() }).is_none());
        Some(call)
    });
    drop((calls[0].take(), doomed, held));
    assert!(living.block_on(calls[1].take().unwrap()).is_ok());
}

#[test]
fn a_runtime_that_stands_idle_does_not_strand_the_calls_of_another() {
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap()
    };
    let (idle, busy) = (runtime(), runtime());
    let (client, _) = over_instant(&limiter().max_concurrent(1));
    let held = busy.block_on(open(&client, chat().stream()));
    assert!(idle.block_on(async { send(&client, chat()).now_or_never() }).is_none());
    busy.block_on(async {
        let call = tokio::time::timeout(secs(60), send(&client, chat()));
        let (answer, ()) = tokio::join!(call, after(secs(1), async { drop(held) }));
        assert!(answer.expect("it was left asleep").is_ok());
    });
}

#[tokio::test(start_paused = true)]
async fn nobody_is_dropped_from_the_queue_for_a_call_that_would_still_not_fit() {
    let size = |call: &Chat| 2048 + call.body().len() as u64;
    let (small, large) = (chat(), Chat::new("weir ".repeat(1000)));
    let (client, _) = over_instant(&one_in(1).max_queue_bytes(size(&small) + size(&large)));
    let calls = [(&small, 5), (&large, 9), (&small, 1), (&large, 5)];
    let answers = send_all(&client, calls.map(|(call, at)| call.with(Priority::new(at)))).await;
    let statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    assert_eq!(statuses, [200, 200, 200, 429]);
}
