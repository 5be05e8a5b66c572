//! Embeddings, with OpenAI's bounds on a call.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::count_tokens;

const DIMENSIONS: u16 = 8;
const MOST_INPUTS: usize = 2048;
const LONGEST_INPUT: u64 = 8192;
const MOST_TOKENS: u64 = 300_000;

/// The vector that the simulator gives for `text`, unless the call asks for other `dimensions`.
pub fn embedding(text: &str) -> Vec<f32> {
    vector(text, DIMENSIONS)
}

fn vector(text: &str, dimensions: u16) -> Vec<f32> {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let mut rng = fastrand::Rng::with_seed(hasher.finish());
    // Multiples of 1/1024 survive any trip through decimal text exactly.
    (0..dimensions).map(|_| f32::from(rng.i16(-1024..=1024)) / 1024.0).collect()
}

/// The answer to one call.
pub(super) struct Vectors {
    pub(super) data: Vec<Value>,
    pub(super) tokens: u64,
}

pub(super) fn embed(
    input: &Value,
    dimensions: Option<u16>,
    encoding: Option<&str>,
) -> Result<Vectors, String> {
    let inputs = match input {
        Value::Array(items) if !items.first().is_some_and(Value::is_number) => items,
        single => std::slice::from_ref(single),
    };
    if inputs.is_empty() || inputs.len() > MOST_INPUTS {
        return Err(format!("'input' must have from 1 to {MOST_INPUTS} items."));
    }
    let mut data = Vec::new();
    let mut total = 0;
    for (index, input) in inputs.iter().enumerate() {
        let (text, tokens) = match input {
            Value::String(text) if text.is_empty() => (text, 0),
            Value::String(text) => (text, count_tokens(text).max(1)),
            Value::Array(ids) => (&input.to_string(), ids.len() as u64),
            _ => return Err(format!("'input[{index}]' must be a string or a list of tokens.")),
        };
        if !(1..=LONGEST_INPUT).contains(&tokens) {
            return Err(format!("'input[{index}]' must have from 1 to {LONGEST_INPUT} tokens."));
        }
        total += tokens;
        let vector = vector(text, dimensions.unwrap_or(DIMENSIONS));
        let embedding = encode(&vector, encoding)?;
        data.push(json!({ "object": "embedding", "index": index, "embedding": embedding }));
    }
    if total > MOST_TOKENS {
        return Err(format!("Requested {total} tokens, max {MOST_TOKENS} tokens per request."));
    }
    Ok(Vectors { data, tokens: total })
}

fn encode(vector: &[f32], format: Option<&str>) -> Result<Value, &'static str> {
    match format {
        None | Some("float") => Ok(json!(vector)),
        Some("base64") => {
            let bytes: Vec<u8> = vector.iter().flat_map(|value| value.to_le_bytes()).collect();
            Ok(BASE64_STANDARD.encode(bytes).into())
        }
        Some(_) => Err("'encoding_format' must be 'float' or 'base64'."),
    }
}

pub(crate) fn render(model: &str, data: &[Value], tokens: u64) -> String {
    let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
    json!({ "object": "list", "data": data, "model": model, "usage": usage }).to_string()
}
