//! The usage of every recorded exchange in the APIs of OpenAI, Anthropic, Gemini and Ollama, and in
//! those that are like them. `clouds/recorded.rs` has Bedrock's and Cohere's own.
//!
//! What each should read as is worked out here from the providers' documents. It is parsed whole,
//! and read by the rules of its own API alone.

use std::path::Path;

use serde_json::Value;
use tower_weir::Usage;

use crate::support::*;

#[derive(Debug, Default, PartialEq)]
struct Counts {
    input: u64,
    cached: u64,
    written: u64,
    written_for_an_hour: u64,
    audio_input: u64,
    image_input: u64,
    output: u64,
    reasoning: u64,
    audio_output: u64,
    image_output: u64,
    searches: u64,
}

impl From<Usage> for Counts {
    fn from(usage: Usage) -> Self {
        Self {
            input: usage.input_tokens(),
            cached: usage.cached_input_tokens(),
            written: usage.cache_write_tokens(),
            written_for_an_hour: usage.cache_write_1h_tokens(),
            audio_input: usage.audio_input_tokens(),
            image_input: usage.image_input_tokens(),
            output: usage.output_tokens(),
            reasoning: usage.reasoning_tokens(),
            audio_output: usage.audio_output_tokens(),
            image_output: usage.image_output_tokens(),
            searches: usage.searches(),
        }
    }
}

/// The number at a JSON pointer, or zero.
fn at(value: &Value, pointer: &str) -> u64 {
    value.pointer(pointer).and_then(Value::as_u64).unwrap_or(0)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The events of a stream, or the one document.
fn events(body: &str) -> Vec<Value> {
    let line = |line: &str| serde_json::from_str(line.trim_start_matches("data:")).ok();
    match serde_json::from_str(body) {
        Ok(Value::Array(events)) => events,
        Ok(document) => vec![document],
        Err(_) => body.lines().filter_map(line).collect(),
    }
}

/// The last object at any of these pointers.
fn last<'a>(events: &'a [Value], pointers: &[&str]) -> Option<&'a Value> {
    let all = events.iter().flat_map(|event| pointers.iter().filter_map(|it| event.pointer(it)));
    all.rev().find(|value| value.is_object())
}

/// `input_tokens` leaves out the cache, and `iterations` has every pass if it is there.
fn anthropic(events: &[Value]) -> Option<Counts> {
    let mut usage = last(events, &["/message/usage"]).cloned().unwrap_or_default();
    for (name, value) in last(events, &["/usage"])?.as_object()? {
        usage[name] = value.clone();
    }
    let passes = Some(list(&usage["iterations"])).filter(|passes| !passes.is_empty());
    let passes = passes.unwrap_or(std::slice::from_ref(&usage));
    let sum = |pointer| passes.iter().map(|pass| at(pass, pointer)).sum::<u64>();
    let (cached, written) = (sum("/cache_read_input_tokens"), sum("/cache_creation_input_tokens"));
    Some(Counts {
        input: sum("/input_tokens") + cached + written,
        cached,
        written,
        written_for_an_hour: sum("/cache_creation/ephemeral_1h_input_tokens"),
        output: sum("/output_tokens"),
        reasoning: at(&usage, "/output_tokens_details/thinking_tokens"),
        searches: at(&usage, "/server_tool_use/web_search_requests"),
        ..Counts::default()
    })
}

/// Thoughts and the prompts of tools stand beside the main counts.
fn gemini(events: &[Value]) -> Option<Counts> {
    let usage = last(events, &["/usageMetadata"])?;
    usage.get("promptTokenCount")?;
    let of = |key: &str, modality: &str| {
        let details = list(&usage[key]).iter().filter(|detail| detail["modality"] == modality);
        details.map(|detail| at(detail, "/tokenCount")).sum::<u64>()
    };
    let input_of = |it| of("promptTokensDetails", it) + of("toolUsePromptTokensDetails", it);
    let grounding = last(events, &["/candidates/0/groundingMetadata"]);
    let counts = Counts {
        input: at(usage, "/promptTokenCount") + at(usage, "/toolUsePromptTokenCount"),
        cached: at(usage, "/cachedContentTokenCount"),
        audio_input: input_of("AUDIO"),
        image_input: input_of("IMAGE"),
        output: at(usage, "/candidatesTokenCount") + at(usage, "/thoughtsTokenCount"),
        reasoning: at(usage, "/thoughtsTokenCount"),
        audio_output: of("candidatesTokensDetails", "AUDIO"),
        image_output: of("candidatesTokensDetails", "IMAGE"),
        searches: grounding.map_or(0, |it| list(&it["webSearchQueries"]).len() as u64),
        ..Counts::default()
    };
    assert_eq!(counts.input + counts.output, at(usage, "/totalTokenCount"));
    Some(counts)
}

/// Every detail is within the main counts. Each search is an item of the output.
fn responses(events: &[Value]) -> Option<Counts> {
    let response = last(events, &["/response"]).or(events.last())?;
    let usage = response.get("usage").filter(|usage| usage.is_object())?;
    let is_search = |item: &&Value| item["type"] == "web_search_call";
    Some(Counts {
        input: at(usage, "/input_tokens"),
        cached: at(usage, "/input_tokens_details/cached_tokens"),
        written: at(usage, "/input_tokens_details/cache_write_tokens"),
        output: at(usage, "/output_tokens"),
        reasoning: at(usage, "/output_tokens_details/reasoning_tokens"),
        searches: list(&response["output"]).iter().filter(is_search).count() as u64,
        ..Counts::default()
    })
}

/// Every detail is within the main counts, but for the exceptions of some hosts.
fn chat(events: &[Value], host: &str) -> Option<Counts> {
    let usage = last(events, &["/usage", "/x_groq/usage"])?;
    let mut counts = Counts {
        input: at(usage, "/prompt_tokens"),
        cached: at(usage, "/prompt_tokens_details/cached_tokens"),
        written: at(usage, "/prompt_tokens_details/cache_write_tokens"),
        audio_input: at(usage, "/prompt_tokens_details/audio_tokens"),
        image_input: at(usage, "/prompt_tokens_details/image_tokens"),
        output: at(usage, "/completion_tokens"),
        reasoning: at(usage, "/completion_tokens_details/reasoning_tokens"),
        audio_output: at(usage, "/completion_tokens_details/audio_tokens"),
        image_output: at(usage, "/completion_tokens_details/image_tokens"),
        searches: at(usage, "/server_tool_use_details/web_search_requests"),
        ..Counts::default()
    };
    match host {
        "api.voyageai.com" => counts.input = at(usage, "/total_tokens"),
        "api.mistral.ai" => counts.cached += at(usage, "/num_cached_tokens"),
        "generativelanguage.googleapis.com" => {
            counts.reasoning = at(usage, "/total_tokens") - counts.input - counts.output;
            counts.output += counts.reasoning;
        }
        // One answer of OpenRouter's has more reasoning than output, and bills the output.
        _ => counts.reasoning = counts.reasoning.min(counts.output),
    }
    Some(counts)
}

fn ollama(events: &[Value]) -> Option<Counts> {
    let last = events.last()?;
    let input = last["prompt_eval_count"].as_u64()?;
    Some(Counts { input, output: at(last, "/eval_count"), ..Counts::default() })
}

/// What an answer reports, if it reports anything.
fn reported(host: &str, path: &str, body: &str) -> Option<Counts> {
    let events = events(body);
    if path.contains("/messages") {
        anthropic(&events)
    } else if path.contains("/models/") {
        gemini(&events)
    } else if path.contains("/responses") {
        responses(&events)
    } else if host.ends_with(":11434") && path.starts_with("/api/") {
        ollama(&events)
    } else {
        chat(&events, host)
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "reads the recordings in ../shared"]
async fn every_recording_has_the_exact_usage_that_it_reports() {
    let file = "../../../shared/data/recordings/recordings.jsonl";
    let lines = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
    let mut checked = 0;
    for (number, line) in lines.lines().enumerate() {
        let line: Value = serde_json::from_str(line).unwrap();
        let text = |key: &str| line[key].as_str().unwrap_or_default();
        let (host, path) = (text("host"), text("path"));
        let is_for_clouds = host.starts_with("bedrock-runtime") || host.contains("cohere");
        let expected = reported(host, path, text("response")).filter(|_| !is_for_clouds);
        let Some(expected) = expected else { continue };

        let content_type = line["headers"]["content-type"].as_str().unwrap();
        let script = Script::new(200, content_type, text("response"));
        let request = post(&format!("https://{host}{path}"), text("request"));
        for framed in [script.cut(|| 61), script] {
            let usage = Stack::of(without_retries(), [framed]).send(&request).await.usage;
            let read = usage.filter(|usage| !usage.is_estimated()).map(Counts::from);
            assert_eq!(read.as_ref(), Some(&expected), "line {}: {host}{path}", number + 1);
        }
        checked += 1;
    }
    assert_eq!(checked, 146);
}
