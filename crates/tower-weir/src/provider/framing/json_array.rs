//! A stream that is one JSON array, whose objects are sent as they become ready.
//!
//! Line breaks mean nothing here, so an event's end is found by following the braces.

use super::excerpt::Excerpt;
use super::nesting::Nesting;
use super::sink::{Sink, emit};

#[derive(Default)]
pub(super) struct JsonArray {
    nesting: Nesting,
}

impl JsonArray {
    pub(super) fn push(&mut self, bytes: &[u8], event: &mut Excerpt, sink: &mut impl Sink) {
        self.nesting.push(bytes, |piece| {
            event.push(piece.bytes);
            if piece.is_last {
                emit(event, sink);
            }
        });
    }

    /// True until the array's closing bracket has come.
    pub(super) fn is_unclosed(&self) -> bool {
        self.nesting.is_unclosed()
    }
}
