//! One event of a stream, or a whole plain body, in any of the known formats.

use std::sync::LazyLock;

use memchr::arch::all::packedpair::HeuristicFrequencyRank;
use memchr::memchr2;
use memchr::memmem::{self, Finder, FinderBuilder};
use serde::Deserialize;

use crate::provider::json::Field;
use crate::provider::{Format, text};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(super) struct Event<'a> {
    pub(super) r#type: Field<'a>,
    pub(super) error: Field<'a>,
    pub(super) status: Field<'a>,
    pub(super) model: Field<'a>,
    pub(super) model_version: Field<'a>,
    pub(super) usage: Field<'a>,
    pub(super) usage_metadata: Field<'a>,
    /// These three hold an object with fields like this one's.
    pub(super) message: Field<'a>,
    pub(super) response: Field<'a>,
    #[serde(rename = "x_groq")]
    pub(super) x_groq: Field<'a>,
    pub(super) choices: Field<'a>,
    pub(super) candidates: Field<'a>,
    #[serde(rename = "stop_reason")]
    pub(super) stop_reason: Field<'a>,
    #[serde(rename = "incomplete_details")]
    pub(super) incomplete_details: Field<'a>,
    pub(super) delta: Field<'a>,
    pub(super) done: Field<'a>,
    #[serde(rename = "prompt_eval_count")]
    pub(super) prompt_eval_count: Field<'a>,
    #[serde(rename = "eval_count")]
    pub(super) eval_count: Field<'a>,
}

impl<'a> Event<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> serde_json::Result<Self> {
        // One check of all the bytes costs less than one of each key and field.
        str::from_utf8(bytes).map_or_else(|_| serde_json::from_slice(bytes), serde_json::from_str)
    }

    /// What can be found in an event whose middle is missing.
    pub(super) fn salvage(bytes: &'a [u8]) -> Self {
        let value = |key: &str, at: Option<usize>| {
            at.map_or_else(Field::default, |at| Field::after_key(&bytes[at + key.len()..]))
        };
        // Further in, the same keys may belong to the content.
        let early =
            |key: &str| value(key, memmem::find(&bytes[..512.min(bytes.len())], key.as_ref()));
        let last = |key: &str| value(key, memmem::rfind(bytes, key.as_ref()));
        // A server that sorts its keys puts the type after the response that the event repeats.
        let sorted = Some(last("\"type\"")).filter(|kind| kind.raw().starts_with("\"response."));
        Self {
            r#type: sorted.unwrap_or_else(|| early("\"type\"")),
            error: early("\"error\""),
            status: early("\"status\""),
            model: early("\"model\"").or(last("\"model\"")),
            model_version: last("\"modelVersion\""),
            usage: last("\"usage\""),
            usage_metadata: last("\"usageMetadata\""),
            done: last("\"done\""),
            prompt_eval_count: last("\"prompt_eval_count\""),
            eval_count: last("\"eval_count\""),
            ..Self::default()
        }
    }
}

/// A key, found by searching rather than parsing. Quotes within strings are escaped, so its
/// closing quote and the colon after that tell a key from a text.
pub(super) struct Key(LazyLock<Finder<'static>>);

macro_rules! keys {
    ($($name:ident = $key:literal),* $(,)?) => {
        $(pub(super) static $name: Key = Key(LazyLock::new(|| {
            FinderBuilder::new().build_forward_with_ranker(InJson, $key)
        }));)*
    };
}

/// A search looks first for a key's rarest bytes, and by default would take quotes for those.
struct InJson;

impl HeuristicFrequencyRank for InJson {
    fn rank(&self, byte: u8) -> u8 {
        let from_rare_to_common = br#"rslcinote""#;
        from_rare_to_common.iter().position(|&known| known == byte).map_or(0, |at| at as u8 + 1)
    }
}

keys! {
    // With no opening quote, this also finds `reasoning_content`.
    CONTENT = r#"content""#,
    TEXT = r#""text""#,
    NAME = r#""name""#,
    ARGUMENTS = r#""arguments""#,
    REASONING = r#""reasoning""#,
    REFUSAL = r#""refusal""#,
    TRANSCRIPT = r#""transcript""#,
    THINKING = r#""thinking""#,
    PARTIAL_JSON = r#""partial_json""#,
    DELTA = r#""delta""#,
    RESPONSE = r#""response""#,
    ERROR = r#""error""#,
    FINISH_REASON = r#""finish_reason""#,
    GEMINI_FINISH_REASON = r#""finishReason""#,
    BLOCK_REASON = r#""blockReason""#,
}

impl Key {
    /// True if the word stands anywhere in `json`, as a key or as a whole string.
    pub(super) fn occurs_in(&self, json: &[u8]) -> bool {
        self.0.find(json).is_some()
    }

    /// The strings that stand under this key anywhere in `json`, with their escapes.
    pub(super) fn strings<'a>(&'a self, mut json: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let finder = &*self.0;
        std::iter::from_fn(move || {
            loop {
                json = &json[finder.find(json)? + finder.needle().len()..];
                let value =
                    json.trim_ascii_start().strip_prefix(b":").map(<[u8]>::trim_ascii_start);
                if let Some(string) = value.and_then(|value| value.strip_prefix(b"\"")) {
                    let found;
                    (found, json) = string.split_at(string_len(string));
                    return Some(found);
                }
            }
        })
    }
}

fn string_len(bytes: &[u8]) -> usize {
    let mut at = 0;
    while let Some(len) = bytes.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        if bytes[at + len] == b'"' {
            return at + len;
        }
        at += len + 2;
    }
    bytes.len()
}

/// The weight of the generated text in an event, as in [`text::weight`].
pub(super) fn generated(format: &Format, json: &[u8], is_document: bool) -> u64 {
    let keys: &[&Key] = match format {
        Format::Chat | Format::Described(_) => {
            &[&CONTENT, &ARGUMENTS, &REASONING, &REFUSAL, &TEXT, &TRANSCRIPT, &NAME]
        }
        Format::Responses if is_document => &[&TEXT, &ARGUMENTS],
        Format::Responses => &[&DELTA],
        Format::Messages => &[&TEXT, &PARTIAL_JSON, &THINKING, &NAME],
        Format::Completions => &[&TEXT],
        Format::Gemini | Format::GeminiStream => &[&TEXT, &NAME],
        Format::Ollama => &[&CONTENT, &RESPONSE, &THINKING, &NAME],
        _ => &[],
    };
    // An event of a stream has one text, unless a server repeats it under another name.
    let weights = keys.iter().map(|key| {
        let texts = key.strings(json).filter(|text| !text.is_empty());
        texts.take(if is_document { usize::MAX } else { 1 }).map(text::weight).sum::<u64>()
    });
    if is_document { weights.sum() } else { { weights }.find(|&weight| weight > 0).unwrap_or(0) }
}
