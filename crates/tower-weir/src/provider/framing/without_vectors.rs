//! A plain body, less the numbers in its lists.
//!
//! Of a long document only the two ends are kept, which is not enough where each vector has a count
//! of tokens beside it. Nearly all of such a document is the vectors, so without them it can be
//! kept whole. `[0.25, -0.5]` is read as `[]`.

use memchr::memchr2;

use super::document::Document;
use super::excerpt::Excerpt;

#[derive(Default)]
pub(super) struct WithoutVectors {
    document: Document,
    place: Place,
}

/// Where in the JSON the next byte stands.
#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Elsewhere,
    InString,
    AfterBackslash,
    /// In a list that has had nothing but numbers so far.
    InVector,
}

impl WithoutVectors {
    pub(super) fn push(&mut self, mut bytes: &[u8], event: &mut Excerpt) {
        while !bytes.is_empty() {
            let last = match self.place {
                Place::InVector => {
                    let Some(end) = bytes.iter().position(|&byte| !is_of_vector(byte)) else {
                        return;
                    };
                    bytes = &bytes[end..];
                    self.place = Place::Elsewhere;
                    continue;
                }
                Place::Elsewhere => memchr2(b'"', b'[', bytes),
                Place::InString => memchr2(b'"', b'\\', bytes),
                Place::AfterBackslash => Some(0),
            };
            let Some(last) = last else { return self.document.push(bytes, event) };
            self.place = self.place.after(bytes[last]);
            self.document.push(&bytes[..=last], event);
            bytes = &bytes[last + 1..];
        }
    }

    /// True within a long document that has not been closed.
    pub(super) fn is_unclosed(&self) -> bool {
        self.document.is_unclosed()
    }
}

impl Place {
    /// The place after `byte`, which is one that ends this place.
    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::AfterBackslash, _) | (Self::Elsewhere, b'"') => Self::InString,
            (Self::InString, b'\\') => Self::AfterBackslash,
            (Self::Elsewhere, _) => Self::InVector,
            (Self::InString | Self::InVector, _) => Self::Elsewhere,
        }
    }
}

fn is_of_vector(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E' | b',')
        || byte.is_ascii_whitespace()
}
