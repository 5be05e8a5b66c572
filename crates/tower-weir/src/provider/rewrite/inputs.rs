//! Taking the inputs out of a request for embeddings, and putting others in their place.
//!
//! The dialect finds the inputs. The body on each side of them is kept as it is, and two requests
//! can be merged if those sides are equal.

use bytes::Bytes;

use crate::provider::dialect::openai_embeddings::MOST_INPUTS;
use crate::provider::json::edit::{around, items, put_list};
use crate::provider::request::Summary;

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
    /// The most that one call may have, which is the limit of the API that can be batched.
    pub(crate) const MOST: usize = MOST_INPUTS;

    /// `None` for any other request, and for one that a provider would surely refuse.
    pub(crate) fn read(body: &Bytes, request: &Summary) -> Option<Self> {
        if request.is_stream || request.is_stateful {
            return None;
        }
        let input = request.format.dialect().batchable_inputs(body)?;
        let is_single = is_text(input) || is_tokens(input);
        let each: Vec<_> = if is_single { vec![input] } else { items(input)?.collect() };
        let is_uniform = each.iter().all(|x| is_text(x)) || each.iter().all(|x| is_tokens(x));
        let sides = around(body, input);
        (is_uniform && !each.is_empty()).then(|| Self {
            before: body.slice_ref(sides.before),
            after: body.slice_ref(sides.after),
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

/// True for a string that is not empty.
fn is_text(json: &str) -> bool {
    json.starts_with('"') && json != "\"\""
}

/// True for a list of the ids of tokens.
fn is_tokens(json: &str) -> bool {
    let list = json.strip_prefix('[').unwrap_or_default();
    list.trim_start().starts_with(|c: char| c.is_ascii_digit())
}
