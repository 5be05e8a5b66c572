//! Who is dropped from a full queue.

use futures_util::future::join;
use tower::Layer;
use tower_weir::{Priority, RateLimitLayer, RefusalKind};
use weir_sim::Chat;

use crate::load::*;
use crate::support::*;

/// The places of the calls that were dropped.
fn dropped(answers: &[Answer]) -> Vec<usize> {
    let is_dropped = |&place: &usize| answers[place].refusal() == Some(RefusalKind::QueueFull);
    (0..answers.len()).filter(is_dropped).collect()
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_drops_the_last_calls_of_the_tenant_that_holds_most() {
    let client = RateLimitLayer::new().rpm(1).max_queue(6).layer(instant());
    let calls = "aaaaaaabbbbc".chars().map(|name| by(&name.to_string(), &chat()));
    let answers = send_all(&client, calls).await;
    // One goes at once. The fourth of b would give it more than a has, and c then takes from either.
    let dropped = dropped(&answers);
    assert!(dropped == [3, 4, 5, 6, 10] || dropped == [4, 5, 6, 9, 10], "{dropped:?}");
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_drops_a_lower_priority_first() {
    let client = RateLimitLayer::new().rpm(1).max_queue(3).layer(instant());
    let calls = [("a", 5), ("a", 5), ("a", 5), ("b", 4), ("c", 5), ("d", 4)];
    let calls = calls.map(|(name, level)| by(name, &chat()).with(Priority::new(level)));
    assert_eq!(dropped(&send_all(&client, calls).await), [3, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_in_one_lane_cannot_take_the_memory_of_all() {
    let client = RateLimitLayer::new().rpm(1).max_queue_bytes(50_000).layer(instant());
    let flood = send_all(&client, (0..30).map(|_| by("a", &Chat::sized(1000, 1))));
    let other = (0..3).map(|_| by("b", &Chat::sized(1000, 1).model("other")));
    let (flood, other) = join(flood, after(secs(1), send_all(&client, other))).await;
    assert!(other.iter().all(Answer::is_ok));
    assert!(dropped(&flood).len() > 20);
}

#[tokio::test(start_paused = true)]
async fn a_lane_with_too_many_calls_drops_none_from_another_lane() {
    let client = RateLimitLayer::new().rpm(1).max_queue(4).layer(instant());
    let large = (0..5).map(|_| by("a", &Chat::sized(1000, 1).model("other")));
    let many = "bcdefg".chars().map(|name| by(&name.to_string(), &chat()));
    let (large, many) =
        join(send_all(&client, large), after(secs(1), send_all(&client, many))).await;
    assert_eq!((dropped(&large), dropped(&many)), (vec![], vec![5]));
}
