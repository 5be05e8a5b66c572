//! Small requests and answers in the formats of Bedrock, Vertex AI and Cohere.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Request;
use tower_weir::Usage;

use crate::samples::{DONE, MESSAGE_START, MESSAGE_STOP, MESSAGE_TEXT, Sample, named, sse};
use crate::support::{Script, post};

pub const BEDROCK: &str = "https://bedrock-runtime.us-east-1.amazonaws.com";
pub const VERTEX: &str =
    "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5";
pub const COHERE: &str = "https://api.cohere.com";

pub const CONVERSATION: &str =
    r#"{"messages":[{"role":"user","content":[{"text":"What holds a river back?"}]}]}"#;

/// A call to Bedrock with this last segment, such as `converse`.
pub fn ask_bedrock(operation: &str) -> Request<String> {
    post(&format!("{BEDROCK}/model/m-v1%3A0/{operation}"), CONVERSATION)
}

pub fn predict(instances: &str) -> Request<String> {
    let url = format!("{VERTEX}/publishers/google/models/text-embedding-005:predict");
    post(&url, &format!(r#"{{"instances":[{instances}]}}"#))
}

pub fn ask_cohere(path: &str, fields: &str) -> Request<String> {
    post(&format!("{COHERE}{path}"), &format!(r#"{{"model":"m",{fields}}}"#))
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_be_bytes()].concat()
}

/// The start of a binary message that claims these lengths.
pub fn prelude(total: u32, headers: u32) -> Vec<u8> {
    with_checksum([total, headers].map(u32::to_be_bytes).as_flattened())
}

/// One of AWS's binary messages. `kind` is `event` or `exception`.
fn message(kind: &str, name: &str, payload: &str) -> Vec<u8> {
    let header = |name: &str, value: &str| {
        [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()]
            .concat()
    };
    let headers = [header(":message-type", kind), header(&format!(":{kind}-type"), name)].concat();
    let prelude = prelude((16 + headers.len() + payload.len()) as u32, headers.len() as u32);
    with_checksum(&[&prelude, &headers, payload.as_bytes()].concat())
}

pub fn event(name: &str, payload: &str) -> Vec<u8> {
    message("event", name, payload)
}

pub fn exception(name: &str, text: &str) -> Vec<u8> {
    message("exception", name, &format!(r#"{{"message":"{text}"}}"#))
}

pub fn chunk(inner: &str) -> Vec<u8> {
    event("chunk", &format!(r#"{{"bytes":"{}","p":"abc"}}"#, STANDARD.encode(inner)))
}

pub fn binary(messages: &[Vec<u8>]) -> Script {
    Script::new(200, "application/vnd.amazon.eventstream", messages.concat())
}

const CONVERSE_USAGE: &str = r#""usage":{"inputTokens":9,"cacheReadInputTokens":8,"cacheWriteInputTokens":3,"outputTokens":7,"totalTokens":27}"#;

pub fn converse_answer() -> String {
    format!(
        r#"{{"output":{{"message":{{"content":[{{"text":"A weir."}}]}}}},"stopReason":"end_turn",{CONVERSE_USAGE}}}"#
    )
}

/// The opening, the text, the stop reason and the usage.
pub fn converse_events() -> [Vec<u8>; 4] {
    [
        event("messageStart", r#"{"p":"abc","role":"assistant"}"#),
        event("contentBlockDelta", r#"{"contentBlockIndex":0,"delta":{"text":"A weir."}}"#),
        event("messageStop", r#"{"stopReason":"end_turn"}"#),
        event("metadata", &format!(r#"{{"metrics":{{"latencyMs":5}},{CONVERSE_USAGE}}}"#)),
    ]
}

const METRICS: &str = r#""amazon-bedrock-invocationMetrics":{"inputTokenCount":9,"cacheReadInputTokenCount":8,"cacheWriteInputTokenCount":3,"outputTokenCount":7}"#;

const MESSAGE_DELTA: &str =
    r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":7}}"#;

pub const CLAUDE_ANSWER: &str = r#"{"type":"message","content":[{"type":"text","text":"A weir."}],"stop_reason":"end_turn","usage":{"input_tokens":9,"cache_read_input_tokens":8,"cache_creation_input_tokens":3,"output_tokens":7}}"#;

const BILLED: &str = r#"{"billed_units":{"input_tokens":20,"output_tokens":7},"tokens":{"input_tokens":220,"output_tokens":9},"cached_tokens":208}"#;

fn sample(name: &'static str, request: Request<String>, script: Script, usage: Usage) -> Sample {
    Sample { name, request, script, usage }
}

fn cached() -> Usage {
    Usage::new(20, 7).with_cached_input_tokens(8)
}

fn bedrock() -> Vec<Sample> {
    let invoke = |name, answer: &str| {
        let script = Script::json(200, answer)
            .header("x-amzn-bedrock-input-token-count", "9")
            .header("x-amzn-bedrock-cache-read-input-token-count", "8")
            .header("x-amzn-bedrock-cache-write-input-token-count", "3")
            .header("x-amzn-bedrock-output-token-count", "7");
        sample(name, ask_bedrock("invoke"), script, cached())
    };
    let stream = |name, events: &[&str], last_fields: &str| {
        let last = format!("{{{last_fields},{METRICS}}}");
        let chunks: Vec<_> = events.iter().copied().chain([&*last]).map(chunk).collect();
        sample(name, ask_bedrock("invoke-with-response-stream"), binary(&chunks), cached())
    };
    let embed = post(&format!("{BEDROCK}/model/titan-embed/invoke"), r#"{"inputText":"weir"}"#);
    let vector = Script::json(200, r#"{"embedding":[0.5]}"#);
    vec![
        sample("converse", ask_bedrock("converse"), Script::json(200, converse_answer()), cached()),
        sample(
            "converse stream",
            ask_bedrock("converse-stream"),
            binary(&converse_events()),
            cached(),
        ),
        invoke("claude", CLAUDE_ANSWER),
        invoke("llama", r#"{"generation":"A weir.","stop_reason":"stop"}"#),
        invoke(
            "a model that counts cached input in its own total",
            r#"{"choices":[{"message":{"content":"A weir."},"finish_reason":"stop"}],"usage":{"prompt_tokens":20,"completion_tokens":7}}"#,
        ),
        stream(
            "claude stream",
            &[MESSAGE_START, MESSAGE_TEXT, MESSAGE_DELTA],
            r#""type":"message_stop""#,
        ),
        stream(
            "llama stream",
            &[
                r#"{"generation":"","stop_reason":null}"#,
                r#"{"generation":"A","stop_reason":null}"#,
            ],
            r#""generation":" weir.","stop_reason":"stop""#,
        ),
        stream(
            "titan stream",
            &[r#"{"outputText":"A","completionReason":null}"#],
            r#""outputText":" weir.","completionReason":"FINISH""#,
        ),
        sample(
            "titan embeddings",
            embed,
            vector.header("x-amzn-bedrock-input-token-count", "20"),
            Usage::new(20, 0),
        ),
    ]
}

fn vertex() -> Vec<Sample> {
    let claude = |method: &str, stream: bool| {
        let body = format!(
            r#"{{"anthropic_version":"vertex-2023-10-16","messages":[{{"role":"user","content":"Why?"}}],"stream":{stream}}}"#
        );
        post(&format!("{VERTEX}/publishers/anthropic/models/m@1:{method}"), &body)
    };
    let events = named(&[MESSAGE_START, MESSAGE_TEXT, MESSAGE_DELTA, MESSAGE_STOP]);
    let vectors = r#"{"predictions":[{"embeddings":{"statistics":{"token_count":12},"values":[0.5,-1e-3]}},{"embeddings":{"values":[0.5],"statistics":{"token_count":8.0}}}]}"#;
    vec![
        sample(
            "vertex claude",
            claude("rawPredict", false),
            Script::json(200, CLAUDE_ANSWER),
            cached(),
        ),
        sample(
            "vertex claude stream",
            claude("streamRawPredict", true),
            Script::events(events),
            Usage::new(40, 7),
        ),
        sample(
            "predict",
            predict(r#"{"content":"a"},{"content":"b"}"#),
            Script::json(200, vectors),
            Usage::new(20, 0),
        ),
    ]
}

fn cohere() -> Vec<Sample> {
    let messages = r#""messages":[{"role":"user","content":"Why?"}]"#;
    let answer = format!(
        r#"{{"message":{{"content":[{{"type":"text","text":"A weir."}}]}},"finish_reason":"COMPLETE","usage":{BILLED}}}"#
    );
    let events = named(&[
        r#"{"type":"message-start","delta":{"message":{"role":"assistant","tool_plan":""}}}"#,
        r#"{"type":"content-delta","delta":{"message":{"content":{"text":"A weir."}}}}"#,
        &format!(
            r#"{{"type":"message-end","delta":{{"finish_reason":"COMPLETE","usage":{BILLED}}}}}"#
        ),
    ]) + &sse(&[DONE]);
    let old_answer = format!(r#"{{"text":"A weir.","finish_reason":"COMPLETE","meta":{BILLED}}}"#);
    let lines = [
        r#"{"is_finished":false,"event_type":"stream-start"}"#,
        r#"{"is_finished":false,"event_type":"text-generation","text":"A weir."}"#,
        &format!(r#"{{"is_finished":true,"event_type":"stream-end","response":{old_answer}}}"#),
    ];
    let lines = Script::new(200, "application/stream+json", lines.join("\n") + "\n");
    let vectors = r#"{"embeddings":{"uint8":[[5]]},"meta":{"billed_units":{"input_tokens":20}}}"#;
    let usage = Usage::new(20, 7);
    vec![
        sample("cohere", ask_cohere("/v2/chat", messages), Script::json(200, answer), usage),
        sample(
            "cohere stream",
            ask_cohere("/v2/chat", &format!(r#"{messages},"stream":true"#)),
            Script::events(events),
            usage,
        ),
        sample(
            "old cohere",
            ask_cohere("/v1/chat", r#""message":"Why?""#),
            Script::json(200, old_answer),
            usage,
        ),
        sample(
            "old cohere stream",
            ask_cohere("/v1/chat", r#""message":"Why?","stream":true"#),
            lines,
            usage,
        ),
        sample(
            "cohere embeddings",
            ask_cohere("/v2/embed", r#""texts":["weir"]"#),
            Script::json(200, vectors),
            Usage::new(20, 0),
        ),
    ]
}

fn compaction() -> Sample {
    let url = "https://api.openai.com/v1/responses/compact";
    let answer = r#"{"output":[{"type":"compaction","encrypted_content":"gAAA"}],"usage":{"input_tokens":20,"output_tokens":7}}"#;
    let request = post(url, r#"{"model":"m","input":"A long talk."}"#);
    sample("compaction", request, Script::json(200, answer), Usage::new(20, 7))
}

pub fn all() -> impl Iterator<Item = Sample> {
    [bedrock(), vertex(), cohere(), vec![compaction()]].into_iter().flatten()
}
