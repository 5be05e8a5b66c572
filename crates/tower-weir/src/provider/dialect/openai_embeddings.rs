//! OpenAI's embeddings, and the servers that are compatible with them.
//!
//! A request has one input or a list of them under `input`, and the answer has a vector for each
//! under `data`. All names are in the shared vocabularies. Since each vector depends on its own
//! input alone, calls can be merged, and [`Vectors`] takes the answer to a merged call apart.

use bytes::Bytes;
use serde_json::Value;

use crate::provider::interface::{Dialect, Operation};
use crate::provider::json::SearchKey;
use crate::provider::json::edit::{each_field, items, put_list, quoted};
use crate::provider::portion::Portion;

/// This API's row in the table.
pub(super) const DIALECTS: &[&dyn Dialect] = &[&Embeddings];

/// The most inputs that OpenAI takes in one call.
pub(crate) const MOST_INPUTS: usize = 2048;

/// The key of a vector, and that of the list of them which some other servers give on this path.
static VECTOR_KEYS: [SearchKey; 2] =
    [SearchKey::new(r#""embedding""#), SearchKey::new(r#""embeddings""#)];

#[derive(Debug)]
struct Embeddings;

impl Dialect for Embeddings {
    fn path_endings(&self) -> &'static [&'static str] {
        &["/embeddings"]
    }

    fn operation(&self) -> Operation {
        Operation::Embeddings
    }

    fn other_output_keys(&self) -> &'static [SearchKey] {
        &VECTOR_KEYS
    }

    fn batchable_inputs<'a>(&self, body: &'a [u8]) -> Option<&'a str> {
        let mut input = None;
        each_field(body, |name, value| match name {
            "input" => input.replace(value).is_none().then_some(()),
            // With this option of Jina's, each input is the context of the others.
            "late_chunking" => (value != "true").then_some(()),
            _ => Some(()),
        })?;
        input
    }
}

/// A response with embeddings.
pub(crate) struct Vectors {
    /// In the order of the inputs.
    pub(crate) each: Vec<Vector>,
    /// The JSON of the model's name, or nothing.
    pub(crate) model: Bytes,
    usage: Option<Value>,
    /// The remaining fields, each with a comma after it.
    others: Vec<u8>,
}

/// The fields of one item but its index, each with a comma after it.
pub(crate) struct Vector(Vec<u8>);

impl Vectors {
    /// `None` unless `body` has exactly one vector for each of `count` inputs.
    pub(crate) fn read(body: &Bytes, count: usize) -> Option<Self> {
        let mut data = None;
        let mut usage = None;
        let mut model = Bytes::new();
        let mut others = Vec::new();
        each_field(body, |name, value| {
            if name == "model" {
                model = body.slice_ref(value.as_bytes());
            }
            match name {
                "data" => data = Some(value),
                "usage" => usage = serde_json::from_str(value).ok(),
                // Another list may have an item for each input, and we could not split it.
                _ if value.starts_with('[') => {}
                _ => put_field(&mut others, name, value),
            }
            Some(())
        })?;
        let mut each: Vec<_> = std::iter::repeat_with(|| None).take(count).collect();
        for (position, item) in items(data?)?.enumerate() {
            let Item { index, vector } = Item::read(item)?;
            each.get_mut(index.unwrap_or(position))?.replace(vector).is_none().then_some(())?;
        }
        Some(Self { each: each.into_iter().collect::<Option<_>>()?, model, usage, others })
    }

    /// The body of this response with other vectors, and a part of its usage.
    pub(crate) fn body_with<'a>(
        &self,
        vectors: impl IntoIterator<Item = &'a Vector>,
        portion: &Portion,
    ) -> Vec<u8> {
        let mut body = [b"{", &*self.others].concat();
        if let Some(mut usage) = self.usage.clone() {
            portion.scale(&mut usage);
            put_field(&mut body, "usage", &usage.to_string());
        }
        body.extend_from_slice(b"\"data\":");
        put_list(&mut body, vectors.into_iter().enumerate(), |body, (index, vector)| {
            body.push(b'{');
            body.extend_from_slice(&vector.0);
            body.extend_from_slice(format!("\"index\":{index}}}").as_bytes());
        });
        body.push(b'}');
        body
    }
}

/// One item of a response's `data`.
struct Item {
    /// The position of its input. Gemini leaves that out if it is zero.
    index: Option<usize>,
    vector: Vector,
}

impl Item {
    fn read(item: &str) -> Option<Self> {
        let mut index = None;
        let mut is_vector = false;
        let mut fields = Vec::with_capacity(item.len());
        each_field(item.as_bytes(), |name, value| {
            is_vector |= name == "embedding" && has_numbers(value);
            match name {
                "index" => index = Some(value.parse().ok()?),
                _ => put_field(&mut fields, name, value),
            }
            Some(())
        })?;
        is_vector.then_some(Self { index, vector: Vector(fields) })
    }
}

/// True for a list, or a text in base64, that is not empty. An empty one is no answer to its input,
/// and must not be cached as one.
fn has_numbers(embedding: &str) -> bool {
    let inside = embedding.strip_prefix(['[', '"']);
    inside.is_some_and(|inside| !inside.trim_ascii_start().starts_with([']', '"']))
}

fn put_field(to: &mut Vec<u8>, name: &str, value: &str) {
    for piece in [&quoted(name), ":", value, ","] {
        to.extend_from_slice(piece.as_bytes());
    }
}
