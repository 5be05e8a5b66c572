//! Scripted answers.

use std::sync::Arc;

use serde_json::Value;

use crate::text::split_tokens;

/// What the model says, and the calls that it says it to: all of them, unless narrowed.
///
/// A reply is written in the API that the call speaks, plain or streamed. It takes the time and
/// the quota of its tokens, and the call's cap cuts it short.
///
/// ```
/// use serde_json::json;
/// use weir_sim::{Reply, Sim};
///
/// let sim = Sim::builder()
///     .reply(Reply::tool_call("get_weather", json!({ "city": "Oslo" })).when("umbrella"))
///     .reply(Reply::text("Yes, take one.").when("rain"))
///     .build();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    pub(crate) blocks: Arc<[ScriptedBlock]>,
    when: Option<String>,
    times: u64,
}

/// Text, or the arguments of one tool call, as the tokens that a stream sends.
#[derive(Clone, Debug)]
pub(crate) struct ScriptedBlock {
    pub(crate) tool: Option<String>,
    pub(crate) tokens: Vec<String>,
}

impl ScriptedBlock {
    pub(crate) fn len(&self) -> u64 {
        self.tokens.len() as u64
    }
}

impl Reply {
    /// Answers with this text.
    pub fn text(text: &str) -> Self {
        let blocks = (!text.is_empty())
            .then(|| ScriptedBlock { tool: None, tokens: split_tokens(text) })
            .into_iter()
            .collect();
        Self { blocks, when: None, times: u64::MAX }
    }

    /// Answers by calling one of the caller's tools.
    pub fn tool_call(name: &str, arguments: Value) -> Self {
        Self::text("").and_tool_call(name, arguments)
    }

    /// Adds a tool call, after the text or the calls so far.
    pub fn and_tool_call(self, name: &str, arguments: Value) -> Self {
        let tokens = split_tokens(&arguments.to_string());
        let call = ScriptedBlock { tool: Some(name.to_owned()), tokens };
        Self { blocks: self.blocks.iter().cloned().chain([call]).collect(), ..self }
    }

    /// Answers only calls whose last message contains this text. A tool's result is a message too.
    pub fn when(self, text: &str) -> Self {
        Self { when: Some(text.to_owned()), ..self }
    }

    /// Answers only this many calls. One that is refused or failed before it starts does not count.
    pub fn times(self, times: u64) -> Self {
        Self { times, ..self }
    }

    /// Whether it answers a call, having been `given` to so many already.
    pub(crate) fn answers(&self, last_text: &str, given: u64) -> bool {
        given < self.times && self.when.as_ref().is_none_or(|text| last_text.contains(text))
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.blocks.iter().map(ScriptedBlock::len).sum()
    }
}
