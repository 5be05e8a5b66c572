//! Removing from a stream the event with the usage, when only we have asked for it.
//!
//! That event has an empty list of choices, and many programs take the first choice of every event
//! without looking. All other events pass on unchanged, as soon as they are whole.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use memchr::memchr_iter;

use super::reader::is_plain;
use crate::provider::advice;
use crate::provider::framing::Framing;
use crate::provider::json::{Field, Object, SearchKey};

/// A usage event has well under a kilobyte. An event that grows past this is not held any longer.
const MAX_HELD: usize = 16 << 10;

/// The other events have `"usage": null`, so this is what shows a real usage.
static COUNT: SearchKey = SearchKey::new(r#""prompt_tokens""#);

#[derive(Default)]
pub(crate) struct UsageEventFilter {
    /// The start of an event whose end has not come.
    held: Vec<u8>,
}

impl UsageEventFilter {
    /// True for a response that may be a stream which we can read. Some servers give a stream no
    /// type, so this only rules out what is surely something else.
    pub(crate) fn applies_to(head: &Parts) -> bool {
        let content_type = advice::header(&head.headers, CONTENT_TYPE.as_str()).unwrap_or_default();
        head.status.is_success() && is_plain(head) && !Framing::is_json(content_type)
    }

    /// Takes the next frame, and returns what may pass on now, which may be nothing.
    pub(crate) fn push(&mut self, frame: Bytes) -> Bytes {
        // Nearly every frame is some whole events with no usage, and is not copied.
        if self.held.is_empty() && ends_an_event(&frame) && !COUNT.occurs_in(&frame) {
            return frame;
        }
        let searched = self.held.len();
        self.held.extend_from_slice(&frame);
        let mut passed = Vec::new();
        let mut start = 0;
        for end in memchr_iter(b'\n', &frame).map(|at| searched + at + 1) {
            let event = &self.held[start..end];
            if ends_an_event(event) {
                if !is_usage_event(event) {
                    passed.extend_from_slice(event);
                }
                start = end;
            }
        }
        self.held.drain(..start);
        if self.held.len() > MAX_HELD {
            passed.append(&mut self.held);
        }
        passed.into()
    }

    /// Returns what is still held, when no more will come.
    pub(crate) fn flush(self) -> Bytes {
        if is_usage_event(&self.held) { Bytes::new() } else { self.held.into() }
    }
}

/// A blank line ends an event. One that stands alone ends a part that was too long to hold.
fn ends_an_event(bytes: &[u8]) -> bool {
    matches!(bytes, [.., b'\n', b'\n'] | [.., b'\n', b'\r', b'\n'] | [b'\n'] | [b'\r', b'\n'])
}

fn is_usage_event(event: &[u8]) -> bool {
    if !COUNT.occurs_in(event) {
        return false;
    }
    let data = event.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"data:"));
    let event = Object::of(Field::at_start_of(data.unwrap_or_default()));
    event.get("usage").is_object()
        && event.get("choices").items().next().is_none()
        && !event.get("error").has_substance()
}
