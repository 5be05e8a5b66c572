//! Whether an answer has anything in it.
//!
//! An answer with nothing in it is never worth keeping. If the model also gave no reason to stop,
//! then no model answered: a gateway has sent an empty shell behind a 200. That is a failure. An
//! answer in a shape that we do not know may well be a good one, so it is never taken for that.

use crate::provider::interface::Dialect;
use crate::provider::json::Field;
use crate::provider::json::edit::each_field;

/// An empty shell has an id, a model, the usage and perhaps a filter's results, which take well
/// under this. A larger event has something, even if not under a key that we know.
const LARGEST_SHELL: usize = 2048;

/// What the events of an answer have had in them so far.
#[derive(Default)]
pub(super) struct Content {
    /// Something that the call asked for: text, a tool call, media, vectors or a count.
    pub(super) has_output: bool,
    /// The model said why it stopped.
    pub(super) has_stop_reason: bool,
    /// Something that we cannot read, and that may be output.
    pub(super) has_unread: bool,
}

impl Content {
    /// Looks for output in the JSON of an event.
    pub(super) fn search(&mut self, json: &[u8], dialect: &dyn Dialect) {
        if self.has_output {
            return;
        }
        let (texts, others) = (dialect.text_keys(true), dialect.other_output_keys());
        // A dialect that names no keys cannot tell, and its answers get the benefit of the doubt.
        self.has_output = (texts.is_empty() && others.is_empty())
            || texts.iter().any(|key| key.strings(json).next().is_some())
            || others.iter().any(|key| key.has_value_in(json));
    }

    /// Notes a JSON object, which `is_familiar` if it has some key that a vocabulary declares.
    pub(super) fn note_shape(&mut self, json: &[u8], is_familiar: impl FnOnce() -> bool) {
        if !self.has_output {
            self.has_unread |= json.len() > LARGEST_SHELL || !(is_familiar() || is_blank(json));
        }
    }

    /// True if nothing shows that a model has answered.
    pub(super) fn is_no_answer(&self) -> bool {
        !(self.has_output || self.has_stop_reason || self.has_unread)
    }
}

/// True for JSON with no value in it, such as `[]` or `{"data": []}`.
pub(super) fn is_blank(json: &[u8]) -> bool {
    let is_empty = |value: &str| matches!(value, "" | "null" | "\"\"" | "[]" | "{}");
    match json {
        [b'{', ..] => each_field(json, |_, value| is_empty(value).then_some(())).is_some(),
        [b'[', ..] => is_empty(Field::at_start_of(json).raw()),
        _ => json.is_empty() || json == b"null",
    }
}
