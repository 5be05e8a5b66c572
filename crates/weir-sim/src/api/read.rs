//! Reads a request, and says what it asks of the provider.

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::format::Format;
use super::prompt::Prompt;
use super::{embeddings, wire};
use crate::{Builder, MODEL, Tokens};

pub(crate) const INPUT_HEADER: &str = "x-sim-input-tokens";
pub(crate) const OUTPUT_HEADER: &str = "x-sim-output-tokens";

/// Bounds the memory that one answer can take.
const LONGEST_OUTPUT: u64 = 1_000_000;

/// A request that has been read.
pub(crate) struct Asked {
    /// Empty if the request names none.
    pub(crate) model: String,
    pub(crate) format: Format,
    pub(crate) task: Task,
}

pub(crate) enum Task {
    /// An answer that costs no quota.
    Respond(Response<Bytes>),
    Work(Work),
}

pub(crate) struct Work {
    /// The input, and the output that there would be with no cap and no script.
    pub(crate) size: Tokens,
    pub(crate) cap: Option<u64>,
    pub(crate) form: Form,
    /// Left empty where nothing depends on it.
    pub(crate) prompt: Prompt,
}

pub(crate) enum Form {
    Plain,
    Stream { usage: bool },
    Embeddings(Vec<Value>),
}

/// The fields of every API. Sizes are `u32`, so that sums of them cannot overflow.
#[derive(Deserialize)]
struct Fields<'a> {
    model: String,
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
    system: Option<Value>,
    instructions: Option<Value>,
    input: Option<Value>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    max_output_tokens: Option<u32>,
    stream: Option<bool>,
    stream_options: Option<Value>,
    encoding_format: Option<String>,
    dimensions: Option<u16>,
}

pub(crate) fn read(request: &Request<Bytes>, settings: &Builder) -> Asked {
    let is = |method, path| request.method() == method && request.uri().path().ends_with(path);
    let generates = [
        ("/chat/completions", Format::Chat),
        ("/responses", Format::Responses),
        ("/messages", Format::Messages),
    ]
    .into_iter()
    .find_map(|(path, format)| is(Method::POST, path).then_some(format));
    let format = generates.unwrap_or(Format::Chat);
    let reject =
        |status, why: &str| Task::Respond(format.error(status, "invalid_request_error", why));
    let without_model = |task| Asked { model: String::new(), format, task };

    if is(Method::GET, "/models") {
        let list = json!({ "object": "list", "data": [{ "id": MODEL, "object": "model" }] });
        return without_model(Task::Respond(wire::json(list.to_string())));
    }
    if generates.is_none() && !is(Method::POST, "/embeddings") {
        return without_model(reject(StatusCode::NOT_FOUND, "Unknown request URL."));
    }
    let Ok(fields) = serde_json::from_slice::<Fields<'_>>(request.body()) else {
        return without_model(reject(StatusCode::BAD_REQUEST, "The body is not a valid request."));
    };
    let work = match generates {
        Some(format) => generation(format, &fields, request.headers(), settings),
        None => embedding(&fields),
    };
    let task = work.map_or_else(|why| reject(StatusCode::BAD_REQUEST, &why), Task::Work);
    Asked { model: fields.model, format, task }
}

fn embedding(fields: &Fields<'_>) -> Result<Work, String> {
    let input = fields.input.as_ref().ok_or_else(|| missing("input"))?;
    let vectors = embeddings::embed(input, fields.dimensions, fields.encoding_format.as_deref())?;
    Ok(Work {
        size: Tokens { input: vectors.tokens, output: 0 },
        cap: None,
        form: Form::Embeddings(vectors.data),
        prompt: Prompt::default(),
    })
}

fn generation(
    format: Format,
    fields: &Fields<'_>,
    headers: &HeaderMap,
    settings: &Builder,
) -> Result<Work, String> {
    let cap = match format {
        Format::Chat | Format::Messages if fields.messages.is_none() => Err(missing("messages")),
        Format::Responses if fields.input.is_none() => Err(missing("input")),
        Format::Messages if fields.max_tokens.is_none() => Err(missing("max_tokens")),
        Format::Chat => Ok(fields.max_completion_tokens.or(fields.max_tokens)),
        Format::Responses => Ok(fields.max_output_tokens),
        Format::Messages => Ok(fields.max_tokens),
    }?;

    // Parsing the prompt is most of a call's cost, and benchmarks that state its size are spared it.
    let stated_input = stated(headers, INPUT_HEADER)?;
    let mut prompt = Prompt::default();
    if stated_input.is_none() || settings.prompt_cache || !settings.replies.is_empty() {
        let tools = fields.tools.map(RawValue::get);
        prompt = Prompt::new(&fields.model, tools, &messages(format, fields)?);
    }
    let input = stated_input.unwrap_or(prompt.tokens());
    prompt.resize(input);

    let output = stated(headers, OUTPUT_HEADER)?.unwrap_or(settings.output_tokens);
    let usage = fields.stream_options.as_ref().is_some_and(|it| it["include_usage"] == true);
    Ok(Work {
        size: Tokens { input, output: output.min(LONGEST_OUTPUT) },
        cap: cap.map(u64::from),
        form: if fields.stream == Some(true) { Form::Stream { usage } } else { Form::Plain },
        prompt,
    })
}

/// The prompt as a list of messages, of which the system prompt is the first.
fn messages(format: Format, fields: &Fields<'_>) -> Result<Vec<Value>, String> {
    let mut messages = match (format, &fields.input) {
        (Format::Responses, Some(Value::Array(items))) => items.clone(),
        (Format::Responses, Some(text @ Value::String(_))) => {
            vec![json!({ "role": "user", "content": text })]
        }
        (Format::Responses, _) => return Err("'input' must be a string or an array.".into()),
        _ => serde_json::from_str(fields.messages.map_or("", RawValue::get))
            .map_err(|_| "'messages' must be an array.")?,
    };
    let system = match format {
        Format::Chat => &None,
        Format::Responses => &fields.instructions,
        Format::Messages => &fields.system,
    };
    if let Some(system) = system {
        messages.insert(0, json!({ "role": "system", "content": system }));
    }
    Ok(messages)
}

fn stated(headers: &HeaderMap, name: &str) -> Result<Option<u64>, String> {
    let Some(value) = headers.get(name) else { return Ok(None) };
    match value.to_str().map(str::parse::<u32>) {
        Ok(Ok(tokens)) => Ok(Some(tokens.into())),
        _ => Err(format!("The header {name} must be a number of tokens.")),
    }
}

fn missing(field: &str) -> String {
    format!("Missing required parameter: '{field}'.")
}
