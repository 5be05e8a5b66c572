//! Taking calls for embeddings apart and putting them together, in OpenAI's format.

use std::ops::Range;

use bytes::Bytes;
use serde_json::Value;

use super::object::{around, each_field, items, quoted};
use crate::provider::{Format, Summary, Usage};

/// A request for embeddings, each of which depends on its own input alone.
#[derive(Clone)]
pub(crate) struct Inputs {
    /// The body on each side of its inputs.
    before: Bytes,
    after: Bytes,
    /// The JSON of each input. They are all texts, or all lists of tokens.
    pub(crate) each: Vec<Bytes>,
}

impl Inputs {
    /// The most that OpenAI takes in one call.
    pub(crate) const MOST: usize = 2048;

    /// `None` for any other request, and for one that a provider would surely refuse.
    pub(crate) fn read(body: &Bytes, request: &Summary) -> Option<Self> {
        if !matches!(request.format, Format::Embeddings) || request.is_stream || request.is_stateful
        {
            return None;
        }
        let mut input = None;
        each_field(body, |name, value| match name {
            "input" => input.replace(value).is_none().then_some(()),
            // With this option of Jina's, each input is the context of the others.
            "late_chunking" => (value != "true").then_some(()),
            _ => Some(()),
        })?;
        let input = input?;
        let is_single = is_text(input) || is_tokens(input);
        let each: Vec<_> = if is_single { vec![input] } else { items(input)?.collect() };
        let is_uniform = each.iter().all(|x| is_text(x)) || each.iter().all(|x| is_tokens(x));
        let (before, after) = around(body, input);
        (is_uniform && !each.is_empty()).then(|| Self {
            before: body.slice_ref(before),
            after: body.slice_ref(after),
            each: each.into_iter().map(|input| body.slice_ref(input.as_bytes())).collect(),
        })
    }

    /// All that two requests must have in common for one list to hold the inputs of both.
    pub(crate) fn options(&self) -> Vec<u8> {
        [&self.before, &self.each[0][..1], &self.after].concat()
    }

    /// The body of this request with other inputs.
    pub(crate) fn body_with<'a>(&self, inputs: impl Iterator<Item = &'a Bytes>) -> Bytes {
        let mut body = self.before.to_vec();
        put_list(&mut body, inputs, |body, input| body.extend_from_slice(input));
        body.extend_from_slice(&self.after);
        body.into()
    }
}

fn is_text(json: &str) -> bool {
    json.starts_with('"') && json != "\"\""
}

fn is_tokens(json: &str) -> bool {
    let list = json.strip_prefix('[').unwrap_or_default();
    list.trim_start().starts_with(|c: char| c.is_ascii_digit())
}

/// A response with embeddings.
pub(crate) struct Vectors {
    /// In the order of the inputs.
    pub(crate) each: Vec<Vector>,
    /// The JSON of the model's name, or nothing.
    pub(crate) model: Bytes,
    usage: Option<Value>,
    others: Vec<u8>,
}

/// The fields of one item but its index, each with a comma after it.
pub(crate) struct Vector(Vec<u8>);

impl Vectors {
    /// `None` unless `body` has exactly one vector for each of `count` inputs.
    pub(crate) fn read(body: &Bytes, count: usize) -> Option<Self> {
        let (mut data, mut usage, mut model, mut others) = (None, None, Bytes::new(), Vec::new());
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
            let (index, vector) = Vector::read(item)?;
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

impl Vector {
    /// With the item's index, which Gemini leaves out if it is zero.
    fn read(item: &str) -> Option<(Option<usize>, Self)> {
        let (mut index, mut is_vector) = (None, false);
        let mut fields = Vec::with_capacity(item.len());
        each_field(item.as_bytes(), |name, value| {
            is_vector |= name == "embedding" && value.starts_with(['[', '"']);
            match name {
                "index" => index = Some(value.parse().ok()?),
                _ => put_field(&mut fields, name, value),
            }
            Some(())
        })?;
        is_vector.then_some((index, Self(fields)))
    }
}

fn put_field(to: &mut Vec<u8>, name: &str, value: &str) {
    for piece in [&quoted(name), ":", value, ","] {
        to.extend_from_slice(piece.as_bytes());
    }
}

fn put_list<T>(to: &mut Vec<u8>, items: impl Iterator<Item = T>, put: impl Fn(&mut Vec<u8>, T)) {
    to.push(b'[');
    for (position, item) in items.enumerate() {
        to.extend((position > 0).then_some(b','));
        put(to, item);
    }
    to.push(b']');
}

/// A stretch of a whole. The shares of stretches that cover the whole add up exactly.
#[derive(Clone)]
pub(crate) struct Portion {
    stretch: Range<u64>,
    whole: u64,
}

impl Portion {
    pub(crate) const NONE: Self = Self { stretch: 0..0, whole: 1 };
    pub(crate) const ALL: Self = Self { stretch: 0..1, whole: 1 };

    /// A portion for each weight. They are above zero.
    pub(crate) fn by_weight(weights: impl Iterator<Item = u64> + Clone) -> Vec<Self> {
        let (whole, mut end) = (weights.clone().sum(), 0);
        let next = |weight| {
            end += weight;
            Self { stretch: end - weight..end, whole }
        };
        weights.map(next).collect()
    }

    pub(crate) fn of_usage(&self, usage: Usage) -> Usage {
        let cached = self.of(usage.cached_input_tokens());
        let share = Usage::new(self.of(usage.input_tokens()), self.of(usage.output_tokens()));
        let share = share.with_cached_input_tokens(cached);
        if usage.is_estimated() { share.into_estimate() } else { share }
    }

    fn of(&self, count: u64) -> u64 {
        let until = |point| u128::from(count) * u128::from(point) / u128::from(self.whole);
        (until(self.stretch.end) - until(self.stretch.start)) as u64
    }

    /// Takes this portion of every number, as providers add counts and costs of their own.
    fn scale(&self, usage: &mut Value) {
        let fraction = (self.stretch.end - self.stretch.start) as f64 / self.whole as f64;
        if let Some(count) = usage.as_u64() {
            *usage = self.of(count).into();
        } else if let Some(cost) = usage.as_f64() {
            *usage = (cost * fraction).into();
        } else if let Some(fields) = usage.as_object_mut() {
            fields.values_mut().for_each(|value| self.scale(value));
        }
    }
}
