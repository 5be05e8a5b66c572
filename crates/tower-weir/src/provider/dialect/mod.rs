//! The APIs that we read, with one file for each. Nothing outside this folder asks which API a
//! call is for.
//!
//! Each file has a [`Dialect`] for every kind of call that its API takes, and usually a
//! [`Vocabulary`] with the names in its JSON. `table.rs` lists them, and `format.rs` picks a
//! call's dialect from that list.
//!
//! # Adding an API
//!
//! `made_up.rs` is a complete example, which `provider/tests.rs` tests. It is compiled only for
//! tests, and shares no name with the real APIs.
//!
//! 1. **Make a file** here, and declare it below. Give it a unit struct for each kind of call, and
//!    implement [`Dialect`] for it. `path_endings` and `operation` are required. Go through the
//!    other methods, and replace a default only where the API differs from it: where the model
//!    stands, how to tell that a path and a body are its own, how a stream is framed and how it
//!    ends, where its output and its stop reasons stand, the header for its key, and its path
//!    under a base URL.
//! 2. **Name its fields** in a `static` [`Vocabulary`], and return that from `own_vocabulary`. It
//!    says what the keys of a request mean, which keys of an event to keep, and how to read usage
//!    and errors. Leave out the names that the shared vocabularies already read correctly.
//! 3. **Add a row** to `APIS` in `table.rs`, with the file's list of dialects.
//! 4. **Test it.** Add a sample to `tests/providers/samples.rs`, which has it read under every
//!    framing and cut short at every point, and add a row to `docs/providers.md`.
//!
//! An API's own vocabulary is used for its own calls only, so adding one cannot change how
//! another API is read. If other servers begin to copy its names, move it to `SHARED` in
//! `table.rs`. A kind of stream that is new needs a file in `framing/`, and a host whose quota
//! follows rules of its own needs a row in `host.rs`.
//!
//! [`Dialect`]: crate::provider::interface::Dialect
//! [`Vocabulary`]: crate::provider::interface::Vocabulary

pub(super) mod anthropic_messages;
mod bedrock_converse;
mod bedrock_invoke;
mod cohere;
mod described;
mod format;
pub(super) mod gemini;
pub(crate) mod grpc;
#[cfg(test)]
mod made_up;
mod ollama;
mod openai_chat;
mod openai_completions;
pub(super) mod openai_embeddings;
mod openai_responses;
pub(super) mod table;
mod vertex_embeddings;

pub use described::Api;
pub(crate) use format::Format;
pub(crate) use openai_embeddings::Vectors;
