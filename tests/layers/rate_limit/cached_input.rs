//! Prompts that are mostly cached, at a provider where cached input uses no quota.

use weir_sim::{Algorithm, Limit, Unit, prose};

use super::*;

fn provider() -> Sim {
    let sim = Sim::builder().limit(Limit::new(Unit::InputTokens, 30_000));
    sim.algorithm(Algorithm::SlidingWindow).free_prompt_cache().latency(ms(300), ms(0)).build()
}

fn opening(topic: &str, tokens: u64) -> Chat {
    let chat = Chat::new(format!("{topic} {}", prose(tokens))).max_tokens(100);
    chat.messages_api().to("https://api.anthropic.com")
}

fn with_turn(chat: Chat, tokens: u64) -> Chat {
    chat.message("assistant", "Go on.").message("user", prose(tokens))
}

#[tokio::test(start_paused = true)]
async fn a_turn_waits_only_for_what_is_new_in_it() {
    let sim = provider();
    let (client, mut chat) = (limiter().layer(sim.clone()), opening("a", 12_000));
    // The second turn is booked in full, and shows that the provider does cache.
    for _ in 0..10 {
        assert!(send(&client, &chat).await.is_ok());
        chat = with_turn(chat, 200);
    }
    assert!(sim.elapsed() < secs(5), "{:?}", sim.elapsed());

    // Another prompt is not cached, and must wait for the window.
    let other = send(&client, opening("b", 20_000)).await;
    assert!(other.is_ok() && other.took > secs(50), "{:?}", other.took);
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_has_outgrown_the_quota_still_goes() {
    let sim = provider();
    let (client, mut chat) = (limiter().layer(sim.clone()), opening("a", 10_000));
    for _ in 0..8 {
        assert!(send(&client, &chat).await.is_ok(), "{:?}", sim.stats());
        chat = with_turn(chat, 10_000);
    }
    assert!(sim.elapsed() < secs(250), "{:?}", sim.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_max_prefixes_has_no_room_for_is_booked_in_full() {
    let next_turn_takes = async |limiter: RateLimitLayer| {
        let client = limiter.layer(provider());
        let second = with_turn(opening("a", 10_000), 200);
        for chat in [opening("a", 10_000), second.clone()] {
            assert!(send(&client, &chat).await.is_ok());
        }
        for topic in 0..6 {
            assert!(send(&client, opening(&topic.to_string(), 2000)).await.is_ok());
        }
        send(&client, with_turn(second, 200)).await.took
    };
    assert!(next_turn_takes(limiter()).await < secs(1));
    assert!(next_turn_takes(limiter().max_prefixes(2)).await > secs(50));
}
