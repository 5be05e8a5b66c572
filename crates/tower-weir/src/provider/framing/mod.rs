//! Splitting a response's body into events, however the network cuts it into frames.
//!
//! An *event* is the unit that a dialect reads: the data of one server-sent event, one line of
//! JSON, one object of an array, one binary message, or a whole plain body. Each kind of stream
//! has a file here, and knows nothing of any API.
//!
//! A [`Splitter`] is fed the body's bytes and gives each event to a [`Sink`]. It reuses one
//! [`Excerpt`] for all of them, so memory is bounded and an event costs no allocation.
//!
//! A new kind of stream is a file with a `push` method, and a variant in `splitter.rs`.

mod aws_chunks;
mod aws_event_stream;
mod document;
mod excerpt;
mod json_array;
mod json_lines;
mod lines;
mod nesting;
mod server_sent_events;
mod sink;
mod splitter;
mod without_vectors;

pub(super) use excerpt::{Excerpt, Kept};
pub(super) use sink::Sink;
pub(super) use splitter::{Framing, Splitter};

#[cfg(test)]
mod tests;
