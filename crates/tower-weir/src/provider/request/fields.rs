//! One pass over the top level of a request's JSON, in any of the known formats.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::Tokenizer;
use super::prompt::{Prompt, Weigher};
use crate::provider::json::{Field, without_bom};
use crate::provider::{Format, text};

/// How the types of tools begin that let the provider act on other systems or on a container.
const STATEFUL_TOOLS: &[&str] = &["mcp", "code_interpreter", "code_execution", "shell"];
/// How the types of tools begin whose results depend on the moment.
const PERISHABLE_TOOLS: &[&str] = &["web_search", "web_fetch", "file_search"];

#[derive(Default)]
pub(super) struct Fields<'a> {
    pub(super) model: Field<'a>,
    pub(super) stream: Field<'a>,
    pub(super) prompt: Prompt,
    pub(super) cap: Option<u64>,
    pub(super) choices: u64,
    pub(super) temperature: Option<f64>,
    pub(super) has_input_elsewhere: bool,
    pub(super) has_stored_input: bool,
    pub(super) is_stateful: bool,
    pub(super) is_background: bool,
    pub(super) is_perishable: bool,
    /// This key holds the text for a completion, and names a stored prompt for a response.
    pub(super) has_prompt_key: bool,
    has_input_key: bool,
    has_messages: bool,
    has_prompt: bool,
}

/// Gemini's `generationConfig`, Ollama's `options` and OpenAI's `prompt_cache_options`.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Options<'a> {
    #[serde(alias = "maxOutputTokens", alias = "num_predict")]
    max_output_tokens: Field<'a>,
    #[serde(alias = "candidateCount")]
    candidate_count: Field<'a>,
    temperature: Field<'a>,
    prewarm: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Tool<'a> {
    r#type: Field<'a>,
    #[serde(alias = "googleSearch", alias = "googleSearchRetrieval")]
    google_search: Field<'a>,
    #[serde(alias = "urlContext")]
    url_context: Field<'a>,
}

/// A key, borrowed unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Key<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

impl<'a> Fields<'a> {
    /// Nothing, unless `body` is a JSON object.
    pub(super) fn scan(body: &'a [u8], tokenizer: Option<&Tokenizer>) -> Option<Self> {
        let json = str::from_utf8(without_bom(body)).ok()?;
        let mut reader = serde_json::Deserializer::from_str(json);
        let fields = reader.deserialize_map(Scan { json, tokenizer }).ok()?;
        reader.end().ok().map(|()| fields)
    }

    /// Paths such as `/messages` and `/api/chat` are common in APIs that do other things.
    pub(super) fn belong_to(&self, format: &Format) -> bool {
        match format {
            Format::Described(_) | Format::CountTokens => true,
            Format::Completions => self.has_prompt_key,
            Format::Chat => self.has_messages,
            Format::Messages => self.has_messages && self.model.is_set(),
            Format::Ollama | Format::OllamaEmbeddings => self.has_prompt && self.model.is_set(),
            Format::Responses => {
                let has_other_input = self.has_prompt || self.has_input_elsewhere;
                self.has_input_key
                    || self.has_prompt_key
                    || (self.model.is_set() && has_other_input)
            }
            _ => self.has_prompt,
        }
    }

    fn note_options(&mut self, options: Field<'_>) {
        let options: Options<'_> = options.parse().unwrap_or_default();
        self.cap = options.max_output_tokens.count().or(self.cap);
        self.choices = self.choices.max(options.candidate_count.count().unwrap_or(0));
        self.temperature = options.temperature.number().or(self.temperature);
        self.is_perishable |= options.prewarm.is_true();
    }

    fn note_tools(&mut self, tools: Field<'_>) {
        for tool in tools.items() {
            let tool: Tool<'_> = tool.parse().unwrap_or_default();
            let kind = tool.r#type.text().unwrap_or_default();
            let is_among = |kinds: &[&str]| kinds.iter().any(|start| kind.starts_with(start));
            self.has_stored_input |= kind == "file_search";
            self.is_stateful |= is_among(STATEFUL_TOOLS);
            self.is_perishable |=
                is_among(PERISHABLE_TOOLS) || tool.google_search.or(tool.url_context).is_set();
        }
        // What a provider's own tools bring in is input too.
        self.has_input_elsewhere |= self.is_stateful || self.is_perishable;
    }

    fn note(&mut self, key: &str, value: Field<'a>) {
        match key {
            "model" => self.model = value,
            "stream" => self.stream = value,
            "max_tokens" | "max_completion_tokens" | "max_output_tokens" => {
                self.cap = value.count().or(self.cap);
            }
            "n" | "best_of" => self.choices = self.choices.max(value.count().unwrap_or(0)),
            "temperature" => self.temperature = value.number(),
            "generationConfig" | "generation_config" | "options" | "prompt_cache_options" => {
                self.note_options(value);
            }
            "tools" | "functions" | "response_format" => {
                self.prompt.text += text::weight(value.raw().as_bytes());
                self.note_tools(value);
            }
            "previous_response_id" | "cachedContent" | "cached_content" => {
                self.has_stored_input |= value.is_set();
                self.has_input_elsewhere |= value.is_set();
            }
            "conversation" | "container" | "thread" | "mcp_servers" | "fallback_credit_token" => {
                self.is_stateful |= value.is_set() && value.raw() != "[]";
                self.has_input_elsewhere |= value.is_set();
            }
            "background" => self.is_background = value.is_true(),
            "web_search_options" => self.is_perishable |= value.is_set(),
            _ => {}
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scan<'a> {
    pub(super) json: &'a str,
    pub(super) tokenizer: Option<&'a Tokenizer>,
}

impl<'de> Visitor<'de> for Scan<'_> {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a request")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields<'de>, A::Error> {
        let mut fields = Fields::default();
        while let Some(Key(key)) = map.next_key()? {
            match &*key {
                "messages" | "input" | "prompt" | "contents" | "content" | "requests"
                | "system" | "instructions" | "systemInstruction" | "system_instruction"
                | "suffix" => {
                    fields.has_prompt = true;
                    fields.has_messages |= key == "messages";
                    fields.has_input_key |= key == "input";
                    fields.has_prompt_key |= key == "prompt";
                    Weigher::new(&mut fields.prompt, self).value_of(&key, &mut map)?;
                }
                key => fields.note(key, map.next_value()?),
            }
        }
        Ok(fields)
    }
}
