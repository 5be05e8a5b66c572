//! Which API a call speaks, and so how its answer and its errors are written.

use std::collections::VecDeque;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::answer::Answer;
use super::wire::{self, Event};
use super::{chat, messages, responses};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// OpenAI's chat completions. Its errors serve for embeddings and unknown paths too.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
}

impl Format {
    /// The whole answer as one JSON document.
    pub(crate) fn whole(self, answer: &Answer) -> String {
        match self {
            Self::Chat => chat::whole(answer),
            Self::Responses => responses::whole(answer).to_string(),
            Self::Messages => messages::whole(answer).to_string(),
        }
    }

    /// The event that a stream sends before any token.
    pub(crate) fn opening(self, answer: &Answer) -> Event {
        match self {
            Self::Chat => chat::opening(answer),
            Self::Responses => responses::opening(answer),
            Self::Messages => messages::opening(answer),
        }
    }

    /// Adds the event of one token, and those that open and close its block.
    pub(crate) fn token(self, answer: &Answer, index: u64, events: &mut VecDeque<Event>) {
        match self {
            Self::Chat => events.push_back(chat::token(answer, index)),
            Self::Responses => responses::token(answer, index, events),
            Self::Messages => messages::token(answer, index, events),
        }
    }

    /// Adds the events that end a stream well. Only a chat has to ask for its `usage`.
    pub(crate) fn closing(self, answer: &Answer, usage: bool, events: &mut VecDeque<Event>) {
        match self {
            Self::Chat => chat::closing(answer, usage, events),
            Self::Responses => events.push_back(responses::closing(answer)),
            Self::Messages => messages::closing(answer, events),
        }
    }

    /// The event that ends a stream with a server's error.
    pub(crate) fn error_event(self, answer: &Answer) -> Event {
        match self {
            Self::Chat => Event::data(chat::SERVER_ERROR),
            Self::Responses => responses::failure(answer),
            Self::Messages => Event::named(&messages::overloaded()),
        }
    }

    /// A server's error, as the body of a 200.
    pub(crate) fn error_document(self) -> String {
        match self {
            Self::Chat | Self::Responses => chat::SERVER_ERROR.to_owned(),
            Self::Messages => messages::overloaded().to_string(),
        }
    }

    /// An error response. `kind` is OpenAI's word for it; Anthropic's follows from the status.
    pub(crate) fn error(self, status: StatusCode, kind: &str, message: &str) -> Response<Bytes> {
        let mut response = wire::json(match self {
            Self::Chat | Self::Responses => chat::error(status, kind, message),
            Self::Messages => messages::error(status, message).to_string(),
        });
        *response.status_mut() = status;
        response
    }
}
