use serde_json::json;
use weir_sim::{Chat, Fault, Reply, Tokens};

use super::*;

fn scripted() -> Sim {
    let calls = Reply::text("Let me \"look\".")
        .and_tool_call("weather", json!({ "city": "Oslo" }))
        .and_tool_call("time", json!({}));
    Sim::builder().reply(calls).build()
}

/// The data of each event that has JSON. An event's name must be the type of its data.
async fn stream(sim: &Sim, chat: Chat) -> Vec<Value> {
    let body = send(sim, chat.stream().request()).await.collect().await.unwrap().to_bytes();
    let parse = |event: &str| {
        let (name, data) = event.split_once("data: ").unwrap();
        let data: Value = serde_json::from_str(data).ok()?;
        assert_eq!(name.trim().strip_prefix("event: "), data["type"].as_str());
        Some(data)
    };
    str::from_utf8(&body).unwrap().split_terminator("\n\n").filter_map(parse).collect()
}

fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_chat_gets_the_scripted_text_and_tool_calls() {
    let sim = scripted();
    let answer = json(send(&sim, Chat::new("Hi").request()).await).await;
    let choice = &answer["choices"][0];
    assert_eq!(choice["message"]["content"], "Let me \"look\".");
    let function = json!({ "name": "weather", "arguments": r#"{"city":"Oslo"}"# });
    assert_eq!(choice["message"]["tool_calls"][0]["function"], function);
    assert_eq!(choice["finish_reason"], "tool_calls");

    let events = stream(&sim, Chat::new("Hi")).await;
    assert_eq!(joined(&events, "/choices/0/delta/content"), "Let me \"look\".");
    let call = "/choices/0/delta/tool_calls/0";
    assert_eq!(joined(&events, &format!("{call}/function/arguments")), r#"{"city":"Oslo"}{}"#);
    assert_eq!(joined(&events, &format!("{call}/function/name")), "weathertime");
    assert_eq!(events[events.len() - 2].pointer(call).unwrap()["index"], 1);
}

#[tokio::test(start_paused = true)]
async fn messages_gets_them_as_blocks() {
    let (sim, chat) = (scripted(), Chat::new("Hi").messages_api());
    let answer = json(send(&sim, chat.request()).await).await;
    assert_eq!(answer["content"][0]["text"], "Let me \"look\".");
    assert_eq!(answer["content"][1]["input"], json!({ "city": "Oslo" }));
    assert_eq!(answer["stop_reason"], "tool_use");

    let events = stream(&sim, chat).await;
    assert_eq!(joined(&events, "/delta/partial_json"), r#"{"city":"Oslo"}{}"#);
    assert_eq!(joined(&events, "/content_block/type"), "texttool_usetool_use");
    assert_eq!(events.last().unwrap()["type"], "message_stop");
    assert_eq!(sim.stats().reported, Tokens { input: 2, output: 2 * 17 });
}

#[tokio::test(start_paused = true)]
async fn responses_gets_them_as_items() {
    let (sim, chat) = (scripted(), Chat::new("Hi").responses_api());
    let answer = json(send(&sim, chat.request()).await).await;
    assert_eq!(answer["output"][0]["content"][0]["text"], "Let me \"look\".");
    assert_eq!(answer["output"][1]["arguments"], r#"{"city":"Oslo"}"#);

    let events = stream(&sim, chat).await;
    assert_eq!(joined(&events, "/delta"), r#"Let me "look".{"city":"Oslo"}{}"#);
    for (index, event) in events.iter().enumerate() {
        assert_eq!(event["sequence_number"], index);
    }
    assert_eq!(events.last().unwrap()["response"]["usage"], answer["usage"]);
}

#[tokio::test(start_paused = true)]
async fn a_cap_cuts_a_reply_short() {
    let (sim, chat) = (scripted(), Chat::new("Hi").max_tokens(2));
    let answer = json(send(&sim, chat.clone().messages_api().request()).await).await;
    assert_eq!(answer["content"], json!([{ "type": "text", "text": "Let me" }]));
    assert_eq!(answer["stop_reason"], "max_tokens");
    let events = stream(&sim, chat.responses_api()).await;
    assert_eq!(events.last().unwrap()["type"], "response.incomplete");
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_picked_by_the_last_message_and_used_up_only_by_answers() {
    let sim = Sim::builder()
        .fault(Fault::status(500).calls(1..=1))
        .reply(Reply::text("first").when("apple").times(1))
        .reply(Reply::text("again").when("apple"))
        .output_tokens(1)
        .build();
    let apple = Chat::new("An apple");
    assert_eq!(send(&sim, apple.request()).await.status(), 500);
    let pear = apple.clone().message("tool", "A pear");
    for (chat, expected) in [(&apple, "first"), (&apple, "again"), (&pear, "4")] {
        let answer = json(send(&sim, chat.request()).await).await;
        assert_eq!(answer["choices"][0]["message"]["content"], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn errors_come_in_the_format_of_the_call() {
    let sim = Sim::builder().rpm(2).fault(Fault::status(529).calls(1..=1)).build();
    sim.inject(Fault::error_event_after(1).calls(2..=3));
    let chat = Chat::new("Hi").messages_api();
    assert_eq!(json(send(&sim, chat.request()).await).await["error"]["type"], "overloaded_error");
    assert_eq!(stream(&sim, chat.clone()).await.last().unwrap()["type"], "error");
    let events = stream(&sim, Chat::new("Hi").responses_api()).await;
    assert_eq!(events.last().unwrap()["type"], "response.failed");

    let refused = send(&sim, chat.request()).await;
    assert_eq!(refused.headers()["anthropic-ratelimit-requests-remaining"], "0");
    assert_eq!(json(refused).await["error"]["type"], "rate_limit_error");
}
