//! Quota headers that show a token bucket, or only what remains.

use tower_weir::Algorithm as OwnAlgorithm;
use weir_sim::{Algorithm, Builder};

use super::*;

fn provider(algorithm: Algorithm) -> Builder {
    Sim::builder().tpm(60_000).algorithm(algorithm).latency(ms(300), ms(0))
}

/// Sends two minutes' worth of quota at once, and returns how many calls went in the first 50 s.
/// A window takes 60 of them in that time, and a bucket 50 more.
async fn sent_early(layer: RateLimitLayer, provider: Builder) -> usize {
    let sim = provider.build();
    let answers = send_all(&layer.layer(sim.clone()), vec![Chat::sized(990, 10); 120]).await;
    assert!(answers.iter().all(Answer::is_ok), "{:?}", sim.stats());
    seconds(&sim).iter().filter(|&&second| second < 50).count()
}

#[tokio::test(start_paused = true)]
async fn a_bucket_is_used_as_one_unless_the_user_has_said_otherwise() {
    for layer in [limiter(), limiter().tpm(60_000), limiter().tpm(100_000)] {
        let sent = sent_early(layer, provider(Algorithm::TokenBucket)).await;
        assert!(sent >= 100, "{sent}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lower_limit_is_a_ceiling_for_every_minute_and_an_algorithm_is_obeyed() {
    let lower = sent_early(limiter().tpm(50_000), provider(Algorithm::TokenBucket)).await;
    assert!((45..=50).contains(&lower), "{lower}");
    let sliding = limiter().tpm(60_000).algorithm(OwnAlgorithm::SlidingWindow);
    let sliding = sent_early(sliding, provider(Algorithm::TokenBucket)).await;
    assert!((55..=60).contains(&sliding), "{sliding}");
}

#[tokio::test(start_paused = true)]
async fn a_window_is_not_taken_for_a_bucket() {
    for algorithm in [Algorithm::SlidingWindow, Algorithm::FixedWindow] {
        let sent = sent_early(limiter(), provider(algorithm)).await;
        assert!(sent <= 60, "{algorithm:?} {sent}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_learned_from_what_remains_alone() {
    let layer = limiter();
    let sent = sent_early(layer.clone(), provider(Algorithm::SlidingWindow).remaining_only(true));
    assert!(sent.await >= 55);
    let limit = layer.snapshot()[0].quotas()[0].limit();
    assert!((59_000..=60_000).contains(&limit), "{limit}");
}
