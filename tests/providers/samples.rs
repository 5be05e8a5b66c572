//! Small requests and answers in each provider's format.

use http::Request;
use tower_weir::Usage;

use crate::support::{Script, post};

pub const CHAT: &str = "https://api.openai.com/v1/chat/completions";
pub const RESPONSES: &str = "https://api.openai.com/v1/responses";
pub const EMBEDDINGS: &str = "https://api.openai.com/v1/embeddings";
pub const MESSAGES: &str = "https://api.anthropic.com/v1/messages";

/// A request in the shape that OpenAI's chat, Anthropic and Ollama share.
pub fn ask(url: &str, stream: bool) -> Request<String> {
    let messages = r#"[{"role":"user","content":"What holds a river back?"}]"#;
    post(url, &format!(r#"{{"model":"m","messages":{messages},"stream":{stream}}}"#))
}

pub fn ask_responses(stream: bool) -> Request<String> {
    post(RESPONSES, &format!(r#"{{"model":"m","input":"What holds a river?","stream":{stream}}}"#))
}

pub fn ask_gemini(verb: &str) -> Request<String> {
    let url = format!("https://generativelanguage.googleapis.com/v1beta/models/m:{verb}");
    post(&url, r#"{"contents":[{"parts":[{"text":"What holds a river back?"}]}]}"#)
}

pub fn embed() -> Request<String> {
    post(EMBEDDINGS, r#"{"model":"m","input":["weir","sluice"]}"#)
}

/// Server-sent events with this data.
pub fn sse(events: &[&str]) -> String {
    events.iter().map(|data| format!("data: {data}\n\n")).collect()
}

/// Server-sent events that are each named for their `type`.
pub fn named(events: &[&str]) -> String {
    let name = |data: &str| data.split('"').nth(3).unwrap().to_owned();
    events.iter().map(|data| format!("event: {}\ndata: {data}\n\n", name(data))).collect()
}

pub const CHAT_OPENING: &str = r#"{"model":"m-1","choices":[{"delta":{"role":"assistant","content":""},"finish_reason":null}],"usage":null}"#;
pub const CHAT_TEXT: &str = r#"{"model":"m-1","choices":[{"delta":{"content":"A weir, 堰 \"}\""},"finish_reason":null}],"usage":null}"#;
pub const CHAT_FINISH: &str = r#"{"choices":[{"delta":{},"finish_reason":"stop"}],"usage":null}"#;
pub const CHAT_USAGE: &str =
    r#"{"choices":[],"usage":{"prompt_tokens":20,"completion_tokens":7,"total_tokens":27}}"#;
pub const CHAT_ANSWER: &str = r#"{"model":"m-1","choices":[{"message":{"content":"A weir.","refusal":null},"logprobs":{"p":-0.25e-1},"finish_reason":"stop"}],"usage":{"prompt_tokens":20,"completion_tokens":7,"total_tokens":27,"prompt_tokens_details":{"cached_tokens":8},"completion_tokens_details":{"reasoning_tokens":3}}}"#;
pub const DONE: &str = "[DONE]";

pub const MESSAGE_START: &str = r#"{"type":"message_start","message":{"model":"m-1","content":[],"usage":{"input_tokens":40,"output_tokens":2}}   }"#;
pub const MESSAGE_TEXT: &str =
    r#"{"type":"content_block_delta","delta":{"type":"text_delta","text":"A weir."} }"#;
pub const MESSAGE_STOP: &str = r#"{"type":"message_stop"}"#;

pub const RESPONSE_CREATED: &str =
    r#"{"type":"response.created","response":{"status":"in_progress","error":null,"usage":null}}"#;
pub const RESPONSE_TEXT: &str = r#"{"type":"response.output_text.delta","delta":"A weir."}"#;
const RESPONSE: &str = r#"{"status":"completed","error":null,"model":"m-1","output":[{"content":[{"type":"output_text","text":"A weir."}]}],"usage":{"input_tokens":20,"input_tokens_details":{"cached_tokens":8},"output_tokens":7,"output_tokens_details":{"reasoning_tokens":3},"total_tokens":27}}"#;

pub const GEMINI_TEXT: &str = r#"{"candidates":[{"content":{"parts":[{"text":"A {weir\\"}]}}],"usageMetadata":{"promptTokenCount":20,"candidatesTokenCount":2}}"#;
pub const GEMINI_LAST: &str = r#"{"candidates":[{"content":{"parts":[{"text":"."}]},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":15,"toolUsePromptTokenCount":5,"cachedContentTokenCount":8,"candidatesTokenCount":4,"thoughtsTokenCount":3},"modelVersion":"m-1"}"#;

pub const OLLAMA: &str = "http://localhost:11434/api/chat";
pub const OLLAMA_TEXT: &str = r#"{"model":"m","message":{"content":"A weir."},"done":false}"#;
const OLLAMA_LAST: &str =
    r#"{"model":"m","message":{"content":"."},"done":true,"prompt_eval_count":20,"eval_count":7}"#;

/// A complete answer, and the usage that it reports.
pub struct Sample {
    pub name: &'static str,
    pub request: Request<String>,
    pub script: Script,
    pub usage: Usage,
}

fn sample(name: &'static str, request: Request<String>, script: Script, usage: Usage) -> Sample {
    Sample { name, request, script, usage }
}

fn plain() -> Usage {
    Usage::new(20, 7)
}

fn detailed() -> Usage {
    plain().with_cached_input_tokens(8).with_reasoning_tokens(3)
}

pub fn chat_stream() -> Script {
    Script::events(sse(&[CHAT_OPENING, CHAT_TEXT, CHAT_TEXT, CHAT_FINISH, CHAT_USAGE, DONE]))
}

/// Answers of server-sent events.
pub fn event_streams() -> Vec<Sample> {
    let compatible = |name, url, events: &[&str]| {
        let body = sse(&[CHAT_OPENING, CHAT_TEXT]) + &sse(events) + &sse(&[DONE]);
        sample(name, ask(url, true), Script::events(body), plain())
    };
    let completed = format!(r#"{{"type":"response.completed","response":{RESPONSE}}}"#);
    let responses =
        named(&[RESPONSE_CREATED, r#"{"type":"keepalive"}"#, RESPONSE_TEXT, &completed]);
    let anthropic = named(&[
        MESSAGE_START,
        r#"{"type": "ping"}"#,
        MESSAGE_TEXT,
        r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":9,"cache_read_input_tokens":8,"cache_creation_input_tokens":3,"output_tokens":7,"output_tokens_details":{"thinking_tokens":3}}}"#,
        MESSAGE_STOP,
    ]);
    let gemini = Script::events(sse(&[GEMINI_TEXT, GEMINI_LAST]));
    vec![
        sample("chat", ask(CHAT, true), chat_stream(), plain()),
        sample("responses", ask_responses(true), Script::events(&responses), detailed()),
        sample("anthropic", ask(MESSAGES, true), Script::events(anthropic), detailed()),
        sample("gemini", ask_gemini("streamGenerateContent?alt=sse"), gemini, detailed()),
        compatible(
            "azure",
            "https://a.openai.azure.com/openai/deployments/d/chat/completions?api-version=1",
            &[r#"{"model":"","choices":[],"prompt_filter_results":[]}"#, CHAT_FINISH, CHAT_USAGE],
        ),
        compatible(
            "groq",
            "https://api.groq.com/openai/v1/chat/completions",
            &[
                r#"{"choices":[{"delta":{},"finish_reason":"stop"}],"x_groq":{"usage":{"prompt_tokens":20,"completion_tokens":7}}}"#,
            ],
        ),
        compatible(
            "mistral",
            "https://api.mistral.ai/v1/chat/completions",
            &[
                r#"{"choices":[{"delta":{"content":"."},"finish_reason":"stop"}],"usage":{"prompt_tokens":20,"completion_tokens":7},"p":"abc"}"#,
            ],
        ),
        compatible(
            "openrouter",
            "https://openrouter.ai/api/v1/chat/completions",
            &[
                r#"{"choices":[{"delta":{},"finish_reason":"stop","native_finish_reason":"end_turn"}]}"#,
                CHAT_USAGE,
            ],
        ),
        compatible(
            "vllm, with running totals",
            "http://localhost:8000/v1/chat/completions",
            &[
                r#"{"choices":[{"delta":{"reasoning_content":"So"}}],"usage":{"prompt_tokens":20,"completion_tokens":6}}"#,
                r#"{"choices":[{"delta":{"content":"."},"finish_reason":"length"}],"usage":{"prompt_tokens":20,"completion_tokens":7}}"#,
            ],
        ),
    ]
}

/// Answers of every other kind.
pub fn others() -> Vec<Sample> {
    let ok = |body: &str| Script::json(200, body);
    let input = Usage::new(20, 0);
    let deepseek = r#"{"choices":[{"message":{"content":"A weir."}}],"usage":{"prompt_tokens":20,"completion_tokens":7,"prompt_cache_hit_tokens":8,"prompt_cache_miss_tokens":12}}"#;
    let hidden_thoughts = r#"{"choices":[{"message":{"content":"A weir."}}],"usage":{"prompt_tokens":20,"completion_tokens":4,"total_tokens":27}}"#;
    let anthropic = r#"{"type":"message","content":[{"type":"text","text":"A weir."}],"stop_reason":"end_turn","usage":{"input_tokens":9,"cache_read_input_tokens":8,"cache_creation_input_tokens":3,"output_tokens":7}}"#;
    let completion = r#"{"choices":[{"text":"weir","finish_reason":"stop"}],"usage":{"prompt_tokens":20,"completion_tokens":7}}"#;
    let vectors = r#"{"data":[{"embedding":[0.5]},{"embedding":[-0.5]}],"usage":{"prompt_tokens":20,"total_tokens":20}}"#;
    let gemini_vectors =
        r#"{"embeddings":[{"values":[0.5]}],"usageMetadata":{"promptTokenCount":20}}"#;
    let array = ok(&format!("[{GEMINI_TEXT}\r\n,\r\n{GEMINI_LAST}\n]"));
    let lines = Script::new(200, "application/x-ndjson", format!("{OLLAMA_TEXT}\n{OLLAMA_LAST}\n"));
    let complete = post("http://localhost/v1/completions", r#"{"model":"m","prompt":"A"}"#);
    let ollama_embed = post("http://localhost/api/embed", r#"{"model":"m","input":"weir"}"#);
    let gemini_chat = "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions";
    let cached = plain().with_cached_input_tokens(8);
    vec![
        sample("plain chat", ask(CHAT, false), ok(CHAT_ANSWER), detailed()),
        sample("plain responses", ask_responses(false), ok(RESPONSE), detailed()),
        sample("completions", complete, ok(completion), plain()),
        sample("embeddings", embed(), ok(vectors), input),
        sample("plain anthropic", ask(MESSAGES, false), ok(anthropic), cached),
        sample("plain gemini", ask_gemini("generateContent"), ok(GEMINI_LAST), detailed()),
        sample("gemini's array", ask_gemini("streamGenerateContent"), array, detailed()),
        sample("gemini embeddings", ask_gemini("batchEmbedContents"), ok(gemini_vectors), input),
        sample(
            "gemini as chat",
            ask(gemini_chat, false),
            ok(hidden_thoughts),
            plain().with_reasoning_tokens(3),
        ),
        sample(
            "deepseek",
            ask("https://api.deepseek.com/chat/completions", false),
            ok(&format!("\n\n{deepseek}")),
            cached,
        ),
        sample("ollama", ask(OLLAMA, true), lines, plain()),
        sample("plain ollama", ask(OLLAMA, false), ok(OLLAMA_LAST), plain()),
        sample(
            "ollama embeddings",
            ollama_embed,
            ok(r#"{"embeddings":[[0.5]],"prompt_eval_count":20}"#),
            input,
        ),
    ]
}

pub fn all() -> impl Iterator<Item = Sample> {
    event_streams().into_iter().chain(others())
}
