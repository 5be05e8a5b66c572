//! A plain body, which is one event that ends when the body does.
//!
//! Parsing a document shows whether it is whole. One that is too long to keep cannot be parsed, so
//! from that length on its brackets are followed instead.

use super::excerpt::Excerpt;
use super::nesting::Nesting;

#[derive(Default)]
pub(super) struct Document {
    /// Present once the document is too long to keep.
    nesting: Option<Nesting>,
}

impl Document {
    pub(super) fn push(&mut self, bytes: &[u8], event: &mut Excerpt) {
        if self.nesting.is_none() && event.len() + bytes.len() > Excerpt::WHOLE {
            self.nesting.insert(Nesting::default()).push(event.view().bytes, |_| {});
        }
        if let Some(nesting) = &mut self.nesting {
            nesting.push(bytes, |_| {});
        }
        event.push(bytes);
    }

    /// True within a long document that has not been closed.
    pub(super) fn is_unclosed(&self) -> bool {
        self.nesting.as_ref().is_some_and(Nesting::is_unclosed)
    }
}
