//! The kinds of stream, and the one type that splits any of them.

use super::aws_chunks::AwsChunks;
use super::aws_event_stream::AwsEventStream;
use super::document::Document;
use super::excerpt::Excerpt;
use super::json_array::JsonArray;
use super::json_lines::JsonLines;
use super::server_sent_events::ServerSentEvents;
use super::sink::{Sink, emit};
use super::without_vectors::WithoutVectors;

/// How a body is divided into events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    /// The whole body is one event.
    Document,
    /// The same, less the numbers in its lists.
    WithoutVectors,
    ServerSentEvents,
    /// Each line is a JSON value.
    JsonLines,
    /// Each object of one JSON array is an event.
    JsonArray,
    /// Each of AWS's binary messages is an event.
    AwsEventStream,
    /// Each of AWS's binary messages has an event within it, in base64.
    AwsChunks,
}

impl Framing {
    /// The framing that a content type leaves no doubt about. Otherwise the dialect decides.
    pub(crate) fn of_content_type(content_type: &str) -> Option<Self> {
        if is_type(content_type, "text/event-stream") {
            Some(Self::ServerSentEvents)
        } else if is_type(content_type, "application/x-ndjson")
            || is_type(content_type, "application/stream+json")
        {
            Some(Self::JsonLines)
        } else {
            None
        }
    }

    /// The framing in most APIs, where the content type leaves it open.
    pub(crate) fn usual(is_stream: bool, is_json: bool) -> Self {
        // Some servers give a stream no type, or that of plain text.
        if is_stream && !is_json { Self::ServerSentEvents } else { Self::Document }
    }

    /// True if the content type is that of JSON.
    pub(crate) fn is_json(content_type: &str) -> bool {
        is_type(content_type, "application/json")
    }
}

/// Compares only the start, since parameters such as a charset may follow.
fn is_type(content_type: &str, name: &str) -> bool {
    content_type.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
}

/// Splits one body into events.
pub(crate) struct Splitter {
    state: State,
    /// As much of the current event as has come.
    event: Excerpt,
}

enum State {
    Document(Document),
    WithoutVectors(WithoutVectors),
    ServerSentEvents(ServerSentEvents),
    JsonLines(JsonLines),
    JsonArray(JsonArray),
    // These are boxed so that their size does not add to that of every response.
    AwsEventStream(Box<AwsEventStream>),
    AwsChunks(Box<AwsChunks>),
}

impl Splitter {
    pub(crate) fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::Document => State::Document(Document::default()),
            Framing::WithoutVectors => State::WithoutVectors(WithoutVectors::default()),
            Framing::ServerSentEvents => State::ServerSentEvents(ServerSentEvents::default()),
            Framing::JsonLines => State::JsonLines(JsonLines::default()),
            Framing::JsonArray => State::JsonArray(JsonArray::default()),
            Framing::AwsEventStream => State::AwsEventStream(Box::default()),
            Framing::AwsChunks => State::AwsChunks(Box::default()),
        };
        Self { state, event: Excerpt::default() }
    }

    pub(crate) fn is_document(&self) -> bool {
        matches!(self.state, State::Document(_) | State::WithoutVectors(_))
    }

    /// True if the framing itself shows that the body has not come to its end.
    pub(crate) fn is_unclosed(&self) -> bool {
        match &self.state {
            State::Document(document) => document.is_unclosed(),
            State::WithoutVectors(document) => document.is_unclosed(),
            State::JsonArray(array) => array.is_unclosed(),
            State::AwsEventStream(messages) => messages.is_unclosed(),
            State::AwsChunks(chunks) => chunks.is_unclosed(),
            State::ServerSentEvents(_) | State::JsonLines(_) => false,
        }
    }

    /// Takes the next bytes of the body, and gives `sink` each event that they complete.
    pub(crate) fn push(&mut self, bytes: &[u8], sink: &mut impl Sink) {
        let event = &mut self.event;
        match &mut self.state {
            State::Document(document) => document.push(bytes, event),
            State::WithoutVectors(document) => document.push(bytes, event),
            State::ServerSentEvents(events) => events.push(bytes, event, sink),
            State::JsonLines(lines) => lines.push(bytes, event, sink),
            State::JsonArray(array) => array.push(bytes, event, sink),
            State::AwsEventStream(messages) => messages.push(bytes, event, sink),
            State::AwsChunks(chunks) => chunks.push(bytes, event, sink),
        }
    }

    /// Gives `sink` what is left when no more will come.
    pub(crate) fn flush(&mut self, sink: &mut impl Sink) {
        match self.state {
            // The last line may lack its ending.
            State::ServerSentEvents(_) | State::JsonLines(_) => self.push(b"\n", sink),
            // No client takes a message that lacks its checksum.
            State::AwsEventStream(_) | State::AwsChunks(_) => self.event.clear(),
            State::Document(_) | State::WithoutVectors(_) | State::JsonArray(_) => {}
        }
        emit(&mut self.event, sink);
    }
}
