//! Short digests, by which a text is known again without being kept.
//!
//! The hash is fast and not cryptographic. Its seed is random for each process, and a collision
//! only sends a call to another member of its group than the best one.

use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use foldhash::quality::RandomState;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(super) fn of(text: &str) -> Self {
        Self::default().then(text)
    }

    /// The fingerprint of all that this one covers, followed by `more`.
    pub(super) fn then(self, more: impl Hash) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self(SEED.hash_one((self.0, more)))
    }

    /// The fingerprint of two things whose order does not matter.
    pub(super) fn beside(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}
