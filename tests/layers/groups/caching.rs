//! Calls go where their prompt is cached.

use futures_util::future::join_all;
use http::Request;
use serde_json::{Value, json};
use tokio::time::sleep;
use tower::Layer;
use tower_weir::{Body, Limits, Quota};
use weir_sim::{Chat, Sim, prose};

use crate::members::*;
use crate::support::*;

fn roomy(sims: &[Sim]) -> Client {
    let limits = Limits::new().tpm(10_000_000);
    weir((0..sims.len()).map(|it| member(it).limit(limits.clone()))).layer(provider(sims))
}

fn about(topic: usize) -> Chat {
    Chat::new(format!("Topic {topic}. {}", prose(1500))).model("smart")
}

/// Returns the member that each turn went to.
async fn converse(client: &Client, mut chat: Chat, turns: usize) -> Vec<String> {
    let mut members = Vec::new();
    for _ in 0..turns {
        members.push(target_of(&send(client, &chat).await).to_owned());
        chat = chat.message("assistant", prose(40)).message("user", prose(30));
    }
    members
}

#[tokio::test(start_paused = true)]
async fn each_conversation_stays_with_one_member_and_all_members_are_used() {
    let sims = [(); 4].map(|()| Sim::builder().prompt_cache(true).build());
    let client = roomy(&sims);
    for members in join_all((0..8).map(|topic| converse(&client, about(topic), 30))).await {
        assert!(members.iter().all(|member| *member == members[0]), "{members:?}");
    }
    assert_eq!(calls_to(&sims), [60; 4]);
}

#[tokio::test(start_paused = true)]
async fn conversations_with_one_system_prompt_do_not_all_begin_at_one_member() {
    let sims = sims::<2>();
    let client = roomy(&sims);
    for number in 0..40 {
        let chat = about(0).message("user", format!("Task {number}"));
        let targets = converse(&client, chat, 3).await;
        assert!(targets.iter().all(|target| *target == targets[0]), "{targets:?}");
    }
    assert!(calls_to(&sims).iter().all(|&calls| calls >= 45), "{:?}", calls_to(&sims));
}

#[tokio::test(start_paused = true)]
async fn a_prefix_is_forgotten_when_the_provider_would_have_dropped_it() {
    let sims = sims::<2>();
    let client = roomy(&sims);
    send(&client, about(0)).await;
    assert_eq!(target_of(&after(secs(290), send(&client, about(0))).await), "a");
    assert_eq!(target_of(&after(secs(310), send(&client, about(0))).await), "b");
}

#[tokio::test(start_paused = true)]
async fn the_callers_cache_key_decides_where_there_is_one() {
    let sims = sims::<3>();
    let client = roomy(&sims);
    let mut members = Vec::new();
    for (topic, key) in [(0, "x"), (1, "y"), (2, "x"), (0, "y"), (3, "x")] {
        let answer = send(&client, about(topic).field("prompt_cache_key", key)).await;
        members.push(target_of(&answer).to_owned());
    }
    assert_eq!(members, ["a", "b", "a", "b", "a"]);
}

fn claude(body: &Value) -> Request<Body> {
    let request = Request::post("http://sim.invalid/v1/messages");
    request.header("content-type", "application/json").body(body.to_string().into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_moved_cache_marker_keeps_the_prefix_and_another_system_prompt_does_not() {
    let sims = sims::<2>();
    let client = roomy(&sims);
    let marked = |text: String| json!([{ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } }]);
    let call = |system: &str, messages: Value| {
        claude(
            &json!({ "model": "smart", "max_tokens": 9, "messages": messages, "system": system }),
        )
    };
    let first = json!([{ "role": "user", "content": marked(prose(1500)) }]);
    let second = json!([
        { "role": "user", "content": prose(1500) },
        { "role": "assistant", "content": "Go on." },
        { "role": "user", "content": marked(prose(20)) },
    ]);
    assert_eq!(target_of(&send(&client, call("Be brief.", first)).await), "a");
    assert_eq!(target_of(&send(&client, call("Be brief.", second.clone())).await), "a");
    assert_eq!(target_of(&send(&client, call("Be kind.", second)).await), "b");
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_up_to_a_second_for_the_member_that_has_its_prompt() {
    for (window, member_name) in [(ms(1200), "a"), (secs(5), "b")] {
        let sims = sims::<2>();
        let limits = Limits::new().quota(Quota::requests(1, window));
        let client = weir([0, 1].map(|it| member(it).limit(limits.clone()))).layer(provider(&sims));
        send(&client, about(0)).await;
        let answer = send(&client, about(0)).await;
        assert_eq!(target_of(&answer), member_name);
        assert!(answer.report().queued() <= secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_with_one_prompt_does_not_wait_for_one_member() {
    let sims = sims::<2>();
    let limits = Limits::new().quota(Quota::requests(1, ms(500)));
    let client = weir([0, 1].map(|it| member(it).limit(limits.clone()))).layer(provider(&sims));
    send_all(&client, vec![about(0); 40]).await;
    assert!(sims[1].stats().calls >= 18, "{:?}", calls_to(&sims));
}

#[tokio::test(start_paused = true)]
async fn servers_with_no_limits_are_not_all_left_idle_for_one_that_has_the_prompt() {
    let sims = [(); 3].map(|()| Sim::builder().quota_headers(false).build());
    let client = group_over(&sims);
    let callers = (0..12).map(|caller| {
        let client = &client;
        async move {
            sleep(ms(caller * 10)).await;
            converse(client, about(0), 10).await
        }
    });
    join_all(callers).await;
    assert!(calls_to(&sims).iter().all(|&calls| calls >= 10), "{:?}", calls_to(&sims));
}
