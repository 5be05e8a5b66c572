//! The wire formats: reading requests and writing responses.
//!
//! `read` turns a request into `Work`. Each API that generates text has a file that writes an
//! `Answer` in its own way, and `Format` picks among them.

mod answer;
mod chat;
pub(crate) mod embeddings;
mod format;
pub(crate) mod limits;
mod messages;
mod prompt;
mod read;
mod responses;
mod wire;

pub(crate) use answer::Answer;
pub(crate) use format::Format;
pub(crate) use prompt::Prefix;
pub(crate) use read::{Asked, Form, INPUT_HEADER, OUTPUT_HEADER, Task, Work, read};
pub(crate) use wire::{Event, header, json};
