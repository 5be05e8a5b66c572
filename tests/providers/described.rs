//! An API that the user describes with closures.

use http::Request;
use tower_weir::{Api, BodyErrorKind, InspectLayer, Tokens, Usage, Verdict, WeirLayer};

use crate::samples::{CHAT_ANSWER, sse};
use crate::support::*;

fn request() -> Request<String> {
    post("https://poems.test/compose", "sonnet: a weir")
}

fn bare() -> Api {
    Api::new(|head| head.uri.path() == "/compose")
}

/// Its events are `used N`, `oops`, `fin`, or a line of the poem.
fn poems() -> Api {
    bare()
        .model(|_, body| Some(str::from_utf8(body).ok()?.split_once(':')?.0.to_owned()))
        .tokens(|_, body| Tokens::new(body.len() as u64, 100))
        .usage(|event| {
            Some(Usage::new(3, str::from_utf8(event).ok()?.strip_prefix("used ")?.parse().ok()?))
        })
        .is_end(|event| event == b"fin")
        .is_error(|event| event == b"oops")
}

fn describing(api: Api) -> WeirLayer {
    layers().with_inspect(InspectLayer::new().api(api))
}

fn poem(events: &[&str]) -> Script {
    Script::events(sse(events))
}

async fn read(api: Api, script: &Script) -> Reading {
    let layers = without_retries().with_inspect(InspectLayer::new().api(api));
    Reading::of(layers, &request(), script).await
}

#[tokio::test(start_paused = true)]
async fn an_api_that_is_not_described_passes_through_unread() {
    let reading = Reading::of(layers(), &request(), &poem(&["oops"])).await;
    assert_eq!(
        reading,
        Reading { verdict: Verdict::Success, usage: None, error: None, is_cached: false }
    );
}

#[tokio::test(start_paused = true)]
async fn the_closures_give_the_usage_and_the_end_in_any_framing() {
    for script in poem(&["Water", "used 1", "falls", "used 2", "fin"]).framings() {
        assert_eq!(read(poems(), &script).await, Reading::complete(Usage::new(3, 2)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_closures_give_the_model_and_the_size() {
    let stack = Stack::of(describing(poems()), [poem(&["Water", "fin"])]);
    let usage = stack.send(&request()).await.usage.unwrap();
    assert_eq!((usage.input_tokens(), usage.is_estimated()), (14, true));
    assert_eq!(stack.circuits(), ["poems.test/sonnet"]);
}

#[tokio::test(start_paused = true)]
async fn a_closure_replaces_the_built_in_reading() {
    let lookalike = r#"{"error":"of my ways","usage":{"prompt_tokens":99}}"#;
    let script = poem(&["used 2", lookalike, "[DONE]", "fin"]);
    assert_eq!(read(poems(), &script).await, Reading::complete(Usage::new(3, 2)));
    let unfinished = read(poems(), &poem(&["Water", "[DONE]"])).await;
    assert_eq!((unfinished.error, unfinished.is_cached), (Some(BodyErrorKind::Truncated), false));
}

#[tokio::test(start_paused = true)]
async fn what_has_no_closure_is_read_as_openais() {
    let usage = read(bare(), &Script::json(200, CHAT_ANSWER)).await.usage.unwrap();
    assert_eq!((usage.input_tokens(), usage.output_tokens()), (20, 7));
    assert_eq!(
        read(bare(), &Script::json(200, r#"{"error":"no"}"#)).await.verdict,
        Verdict::Failed
    );
    let stream = read(bare(), &poem(&[r#"{"choices":[{"delta":{"content":"Wet"}}]}"#; 3])).await;
    assert_eq!((stream.usage.unwrap().output_tokens(), stream.is_cached), (3, true));
}

#[tokio::test(start_paused = true)]
async fn an_error_is_retried_only_as_the_first_event() {
    let known = r#"{"usage":{}}"#;
    for (first, verdict) in
        [("oops", Verdict::Success), ("Water", Verdict::Failed), (known, Verdict::Failed)]
    {
        let bad = poem(&[first]).pause(secs(1)).then(sse(&["oops"]));
        let stack = Stack::of(describing(poems()), [bad, poem(&["Water", "fin"])]);
        assert_eq!((stack.send(&request()).await.verdict, stack.failures()), (verdict, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_document_of_any_kind_is_cached_only_when_it_is_whole() {
    let audio = Script::new(200, "audio/wav", "RIFF{");
    let cases = [
        (audio.clone(), true),
        (audio.reset(), false),
        (Script::json(200, "[0.9,0.1]"), true),
        (Script::json(200, "[0.9,"), false),
    ];
    for (script, is_cached) in cases {
        assert_eq!(read(bare(), &script).await.is_cached, is_cached, "{script:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_user_can_mark_a_call_as_stateful() {
    let api = poems().is_stateful(|_, body| body.starts_with(b"sonnet"));
    assert!(!read(api, &poem(&["Water", "fin"])).await.is_cached);
}
