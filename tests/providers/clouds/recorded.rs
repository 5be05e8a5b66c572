//! Exchanges that were recorded from Bedrock, Vertex AI and Cohere, and OpenAI's compactions.
//!
//! What each should read as is worked out here from the providers' documents, by parsing it whole.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Request;
use serde_json::Value;
use tower_weir::Verdict;

use crate::support::*;

struct Recording {
    name: String,
    request: Request<String>,
    script: Script,
    status: u16,
    headers: Value,
    /// The events of a stream, or the one document.
    events: Vec<Value>,
    /// The places between events, where a stream can close without showing that it was cut.
    boundaries: Vec<usize>,
}

#[derive(Debug, PartialEq)]
struct Counts {
    input: u64,
    cached: u64,
    output: u64,
}

impl Recording {
    fn all() -> Vec<Self> {
        let file = "../../../shared/data/recordings/recordings.jsonl";
        let lines =
            std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
        let all = lines.lines().map(|line| Self::of(&serde_json::from_str(line).unwrap()));
        let marks = ["bedrock-", "cohere.com", "aiplatform", "/responses/compact"];
        all.flatten().filter(|it| marks.iter().any(|mark| it.name.contains(mark))).collect()
    }

    fn of(line: &Value) -> Option<Self> {
        let url = format!("https://{}{}", line["host"].as_str()?, line["path"].as_str()?);
        let status = line["status"].as_u64()? as u16;
        let body = match line["response_b64"].as_str() {
            Some(base64) => STANDARD.decode(base64).unwrap(),
            None => line["response"].as_str()?.into(),
        };
        let mut script = Script::json(status, &body);
        for (name, value) in line["headers"].as_object()? {
            script = script.header(name, value.as_str()?);
        }
        let mut recording = Self {
            name: format!("{url} in {}", line["file"]),
            request: post(&url, line["request"].as_str()?),
            script,
            status,
            headers: line["headers"].clone(),
            events: Vec::new(),
            boundaries: vec![0],
        };
        match line["headers"]["content-type"].as_str()? {
            "application/vnd.amazon.eventstream" => recording.split_messages(&body),
            kind if kind.contains("stream") => recording.split_lines(&body),
            _ => recording.events.extend(serde_json::from_slice(&body).ok()),
        }
        Some(recording)
    }

    fn split_messages(&mut self, body: &[u8]) {
        let number = |at: usize| u32::from_be_bytes(body[at..at + 4].try_into().unwrap()) as usize;
        let mut start = 0;
        while start < body.len() {
            let end = start + number(start);
            let payload = &body[start + 12 + number(start + 4)..end - 4];
            let event: Value = serde_json::from_slice(payload).unwrap();
            let inner = event["bytes"].as_str().map(|base64| STANDARD.decode(base64).unwrap());
            self.events.push(inner.map_or(event, |inner| serde_json::from_slice(&inner).unwrap()));
            self.boundaries.extend([end - 1, end].into_iter().filter(|&at| at < body.len()));
            start = end;
        }
    }

    fn split_lines(&mut self, body: &[u8]) {
        let mut start = 0;
        for line in body.split_inclusive(|&byte| byte == b'\n') {
            let json = line.strip_prefix(b"data:").unwrap_or(line);
            self.events.extend(serde_json::from_slice(json).ok());
            if line.starts_with(b"data:") || line.starts_with(b"{") {
                self.boundaries.push(start);
            }
            start += line.len();
        }
    }

    fn counts_tokens(&self) -> bool {
        let path = self.request.uri().path();
        ["count-tokens", "countTokens", "tokenize"].iter().any(|end| path.ends_with(end))
    }

    /// The tokens that were written to the prompt cache, under whichever name the API has for them.
    fn cache_writes(&self) -> u64 {
        let in_header = self.headers["x-amzn-bedrock-cache-write-input-token-count"].as_str();
        let in_body = self.largest(&[
            "/usage/cacheWriteInputTokens",
            "/usage/cache_creation_input_tokens",
            "/usage/input_tokens_details/cache_write_tokens",
            "/usage/prompt_tokens_details/cache_write_tokens",
            "/response/usage/input_tokens_details/cache_write_tokens",
            "/amazon-bedrock-invocationMetrics/cacheWriteInputTokenCount",
        ]);
        in_header.map_or(in_body, |count| count.parse().unwrap())
    }

    /// The largest number at any of these pointers in any event, or zero.
    fn largest(&self, pointers: &[&str]) -> u64 {
        let all = self.events.iter().flat_map(|it| pointers.iter().filter_map(|at| it.pointer(at)));
        all.filter_map(Value::as_u64).max().unwrap_or(0)
    }

    fn has(&self, words: &[&str]) -> bool {
        let answer = Value::from(self.events.clone()).to_string();
        words.iter().any(|word| self.request.body().contains(word) || answer.contains(word))
    }

    /// The tokens that the provider reported, if it did.
    fn counts(&self) -> Option<Counts> {
        let last = self.events.last()?;
        let number = |value: &Value| {
            value.as_f64().or_else(|| value.as_str()?.parse().ok()).unwrap_or_default() as u64
        };
        let of = |object: &Value, inputs: &[&str], cached: &str, outputs: &[&str]| {
            let find = |path: &str| object.pointer(&format!("/{path}"));
            let sum = |paths: &[&str]| paths.iter().filter_map(|path| find(path)).map(number).sum();
            find(inputs[0])?;
            Some(Counts { input: sum(inputs), cached: sum(&[cached]), output: sum(outputs) })
        };
        let read = "x-amzn-bedrock-cache-read-input-token-count";
        let in_headers = [
            "x-amzn-bedrock-input-token-count",
            read,
            "x-amzn-bedrock-cache-write-input-token-count",
        ];
        let metrics = ["inputTokenCount", "cacheReadInputTokenCount", "cacheWriteInputTokenCount"];
        let converse = ["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"];
        let gemini = ["promptTokenCount", "toolUsePromptTokenCount"];
        let inner =
            [&last["response"], &last["delta"], last].into_iter().find(|it| it.is_object())?;
        let usage = if inner["meta"].is_object() { &inner["meta"] } else { &inner["usage"] };
        let found = [
            of(&self.headers, &in_headers, read, &["x-amzn-bedrock-output-token-count"]),
            of(
                &last["amazon-bedrock-invocationMetrics"],
                &metrics,
                metrics[1],
                &["outputTokenCount"],
            ),
            of(usage, &converse, converse[1], &["outputTokens"]),
            of(&usage["billed_units"], &["input_tokens"], "none", &["output_tokens"]),
            of(usage, &["input_tokens"], "input_tokens_details/cached_tokens", &["output_tokens"]),
            of(
                usage,
                &["prompt_tokens"],
                "prompt_tokens_details/cached_tokens",
                &["completion_tokens"],
            ),
            of(
                &last["usageMetadata"],
                &gemini,
                "cachedContentTokenCount",
                &["candidatesTokenCount", "thoughtsTokenCount"],
            ),
            of(&last["predictions"], &["0/embeddings/statistics/token_count"], "none", &[]),
            of(last, &["inputTextTokenCount"], "none", &["totalOutputTextTokenCount"]),
        ];
        found.into_iter().flatten().next()
    }
}

/// What keeps an answer from the cache: a guardrail, a filter, a bad tool call, or a tool that runs at the provider.
const NOT_KEPT: &[&str] = &[
    "INTERVENED",
    "guardrail_intervened",
    "blockReason",
    "UNEXPECTED_TOOL_CALL",
    "systemTool",
    "googleSearch",
    "urlContext",
    "codeExecution",
    "\"retrieval\"",
];

#[tokio::test(start_paused = true)]
#[ignore = "reads the recordings in ../shared"]
async fn every_recording_has_its_verdict_and_exact_usage_in_any_framing() {
    let recordings = Recording::all();
    assert_eq!(recordings.len(), 90);
    let mut exact = 0;
    for recording in recordings {
        let name = &recording.name;
        let reading = Reading::of_any_framing(&recording.request, &recording.script).await;
        let is_answer = recording.status == 200;
        let verdict = if is_answer { Verdict::Success } else { Verdict::CallerError };
        assert_eq!((reading.verdict, reading.error), (verdict, None), "{name}");
        let is_kept = is_answer && (recording.counts_tokens() || !recording.has(NOT_KEPT));
        assert_eq!(reading.is_cached, is_kept, "{name}");

        let reported = reading.usage.filter(|it| !it.is_estimated() && it.input_tokens() > 0);
        let counts = reported.map(|usage| Counts {
            input: usage.input_tokens(),
            cached: usage.cached_input_tokens(),
            output: usage.output_tokens(),
        });
        assert_eq!(counts, recording.counts(), "{name}");
        let usage = reading.usage.unwrap_or_default();
        assert_eq!(usage.cache_write_tokens(), recording.cache_writes(), "{name}");
        let rankings = recording.largest(&["/meta/billed_units/search_units"]);
        assert!(rankings == 0 || usage.searches() == rankings, "{name}");
        exact += usize::from(counts.is_some() || rankings > 0);
    }
    assert_eq!(exact, 77, "the recordings that report a usage");
}

#[tokio::test(start_paused = true)]
#[ignore = "reads the recordings in ../shared"]
async fn every_recording_that_is_cut_short_stays_out_of_the_cache() {
    for Recording { name, request, script, boundaries, .. } in Recording::all() {
        let body = script.body();
        for len in boundaries.into_iter().chain([body.len() / 2]) {
            let cut = script.with_body(&body[..len]);
            let reading = Reading::of(without_retries(), &request, &cut).await;
            assert!(!reading.is_cached, "{name}, cut at {len}");
        }
    }
}
