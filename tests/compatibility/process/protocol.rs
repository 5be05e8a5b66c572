//! What a test and a process tell each other, as one line of JSON for each message.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a test asks of a process. Each gets one [`Reply`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Makes a call and reads its body to the end.
    Send(Call),
    /// Makes a call whose body does not end before `Finish`, and replies once it has the headers.
    Open(Call),
    /// Lets the oldest open call end, and reads its body.
    Finish,
}

/// A `POST` request, and what the provider answers if it gets that far.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The request's `Scope` extension.
    pub scope: Option<String>,
    pub answer: Answer,
}

/// A response.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// How a call went.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    /// What the caller got. The body of an open call is empty.
    pub answer: Answer,
    /// The bodies of the requests that reached the provider since the last reply.
    pub sent: Vec<String>,
    /// The `RefusalKind`, if a layer refused the call.
    pub refusal: Option<String>,
    /// The route's target, from the call's `Report`.
    pub target: Option<String>,
    /// From the call's `Outcome`, so an open call has none.
    pub usage: Option<Usage>,
}

/// The tokens of an answer.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cached_input: u64,
    pub reasoning: u64,
    pub is_estimated: bool,
}
