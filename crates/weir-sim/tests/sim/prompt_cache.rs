use tokio::time::sleep;
use weir_sim::{Chat, History, prose, read_block_trace};

use super::*;

async fn cached(sim: &Sim, chat: &Chat) -> u64 {
    let answer = json(send(sim, chat.request()).await).await;
    answer["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_longest_prefix_of_whole_messages_is_cached_for_each_model() {
    let sim = Sim::builder().prompt_cache(true).build();
    let opening = Chat::new(prose(100));
    let turn = opening.clone().message("assistant", prose(20));
    assert_eq!(cached(&sim, &turn).await, 0);
    assert_eq!(cached(&sim, &turn.clone().message("user", prose(5))).await, 120);
    assert_eq!(cached(&sim, &opening.message("assistant", prose(21))).await, 100);
    assert_eq!(cached(&sim, &turn.clone().model("other")).await, 0);
    assert_eq!(cached(&sim, &turn.input_tokens(240)).await, 240);
    assert_eq!((sim.stats().cached, sim.stats().input), (460, 726));
}

#[tokio::test(start_paused = true)]
async fn a_prefix_lasts_five_minutes_from_its_last_use() {
    let (sim, chat) = (Sim::builder().instant().prompt_cache(true).build(), Chat::sized(50, 1));
    for (pause, expected) in [(0, 0), (299, 50), (299, 50), (300, 0)] {
        sleep(secs(pause)).await;
        assert_eq!(cached(&sim, &chat).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn cached_input_takes_no_time_and_may_take_no_quota() {
    let provider = Sim::builder().instant().per_input_token(ms(1)).tpm(1500);
    let chat = Chat::sized(1000, 0);
    let longer = chat.clone().message("user", prose(200));

    let sim = provider.clone().free_prompt_cache().build();
    assert_eq!((cached(&sim, &chat).await, cached(&sim, &longer).await), (0, 1000));
    assert_eq!((sim.elapsed(), sim.stats().charged.input), (ms(1200), 1200));

    let sim = provider.prompt_cache(true).build();
    send(&sim, chat.request()).await;
    assert_eq!(send(&sim, longer.request()).await.status(), 429);
}

#[tokio::test(start_paused = true)]
async fn messages_counts_cached_tokens_beside_the_input() {
    let sim = Sim::builder().prompt_cache(true).build();
    let chat = Chat::sized(100, 1).messages_api();
    send(&sim, chat.request()).await;
    let answer = json(send(&sim, chat.message("user", prose(7)).request()).await).await;
    assert_eq!(answer["usage"]["input_tokens"], 7);
    assert_eq!(answer["usage"]["cache_read_input_tokens"], 100);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs the Mooncake trace in ../shared/data"]
async fn the_conversation_trace_with_blocks_shares_its_first_block() {
    let checkout = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let rows =
        read_block_trace(format!("{checkout}/../shared/data/mooncake_conversation_trace.jsonl"))
            .unwrap();
    assert_eq!(rows.len(), 12_031);
    let sim = Sim::builder().prompt_cache(true).history(History::Totals).build();
    assert_eq!(cached(&sim, &rows[0].chat()).await, 0);
    assert_eq!(cached(&sim, &rows[1].chat()).await, 512);
    assert_eq!(sim.stats().input, 6758 + 7322);
}
