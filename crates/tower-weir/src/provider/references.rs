//! The names of things that one account has made, and that no other account knows: a stored
//! response, a file, a container, encrypted reasoning.
//!
//! A response gives such a name, and a later request quotes it. Both are searched for the same keys,
//! which each dialect lists, so all that a route needs is to compare fingerprints.

use memchr::memmem;

use super::dialect::Format;
use super::fingerprint::Fingerprint;
use super::json::{Field, Object};

/// The most that is taken from one body. A conversation quotes its latest items last.
const MOST: usize = 64;
/// A response is searched in pieces of about this size at most, and a name that straddles two is
/// missed. Its account is then found by asking each in turn.
const LARGEST_PIECE: usize = 1 << 20;

/// The names in `json`, in the order of their keys and then of their places.
pub(crate) fn references_in(json: &[u8], format: &Format) -> Vec<Fingerprint> {
    let mut found = Vec::new();
    for key in format.dialect().reference_keys() {
        let values = key.values(json).flat_map(|value| value.items().chain([value]));
        let names: Vec<_> = values.filter_map(name_in).collect();
        found.extend(&names[names.len().saturating_sub(MOST)..]);
    }
    found
}

/// A name stands by itself, or as the `id` of an object that describes the thing.
fn name_in(value: Field<'_>) -> Option<Fingerprint> {
    let name = if value.is_object() { Object::of(value).get("id") } else { value };
    name.text().filter(|name| !name.is_empty()).map(|name| Fingerprint::of(&name))
}

/// Finds the names in a response as it passes.
pub(crate) struct ReferenceReader {
    format: Format,
    unsearched: Vec<u8>,
}

impl ReferenceReader {
    /// `None` for an API whose responses name nothing.
    pub(crate) fn new(format: &Format) -> Option<Self> {
        let has_keys = !format.dialect().reference_keys().is_empty();
        has_keys.then(|| Self { format: format.clone(), unsearched: Vec::new() })
    }

    /// The names in all events that `data` completes.
    pub(crate) fn read(&mut self, data: &[u8]) -> Vec<Fingerprint> {
        let before = self.unsearched.len();
        self.unsearched.extend_from_slice(data);
        let complete = match memmem::rfind(data, b"\n\n") {
            Some(at) => before + at,
            None if self.unsearched.len() > LARGEST_PIECE => self.unsearched.len(),
            None => return Vec::new(),
        };
        let found = references_in(&self.unsearched[..complete], &self.format);
        self.unsearched.drain(..complete);
        found
    }

    /// The names in the rest.
    pub(crate) fn finish(&mut self) -> Vec<Fingerprint> {
        references_in(&std::mem::take(&mut self.unsearched), &self.format)
    }
}
