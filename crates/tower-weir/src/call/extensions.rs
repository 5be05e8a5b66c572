//! What a caller can say about one call, by putting it in the request's extensions.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use tokio::time::Instant;

use crate::support::setting::{Expect, FOREVER};

/// A request extension that sets a call's place in the queue: from 1 to 10, and 10 goes first.
///
/// The default is 5.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u8);

impl Priority {
    /// The lowest priority, 1.
    pub const MIN: Self = Self(1);
    /// The highest priority, 10.
    pub const MAX: Self = Self(10);

    /// How many there are.
    pub(crate) const LEVELS: usize = 10;

    /// A level outside 1 to 10 is taken as the nearest one within.
    pub fn new(level: u8) -> Self {
        Self(level.clamp(Self::MIN.0, Self::MAX.0))
    }

    /// The level, from 1 to 10.
    pub fn get(self) -> u8 {
        self.0
    }

    /// Its place in a list that has one entry for each.
    pub(crate) fn index(self) -> usize {
        usize::from(self.0 - Self::MIN.0)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        text.trim().parse().ok().map(Self).filter(|level| (Self::MIN..=Self::MAX).contains(level))
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self(5)
    }
}

impl<'de> Deserialize<'de> for Priority {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Expect { valid: "a priority from 1 to 10", parse: Self::parse }.read(from)
    }
}

/// A request extension that says when the caller stops waiting.
///
/// No layer starts a wait that would pass it. [`DeadlineLayer`](crate::DeadlineLayer) and
/// [`WeirLayer`](crate::WeirLayer) also cut the call short when it comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Deadline(pub(crate) Instant);

impl Deadline {
    /// A deadline this long from now.
    pub fn after(duration: Duration) -> Self {
        Self(Instant::now() + duration.min(FOREVER))
    }

    /// A deadline at this moment.
    pub fn at(instant: impl Into<Instant>) -> Self {
        Self(instant.into().min(Instant::now() + FOREVER))
    }
}

/// A request extension that keeps answers apart: calls in different scopes never share one.
///
/// Use it when something that the layers cannot see decides who may have an answer, such as a
/// credential that is added below them.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "String")]
pub struct Scope(pub(crate) Arc<str>);

impl Scope {
    /// A scope of this name. It is digested, and never shown or stored.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self(name.as_ref().into())
    }
}

impl From<String> for Scope {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").finish_non_exhaustive()
    }
}
