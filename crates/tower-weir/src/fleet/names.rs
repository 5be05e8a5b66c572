//! The names of a layer's records, and a warning where two layers seem to use the same by mistake.
//!
//! Layers that use the same record share its count. That is the purpose of a fleet, and the store
//! cannot tell it from two limiters that guard different things. So a layer can be given a name,
//! which keeps its records apart. Record names are part of the stored format.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};

use super::protocol::{FleetStore, RecordKind};
use super::recheck::Rechecks;
use super::shared_record::SharedRecord;
use crate::endpoint::disguise;
use crate::support::setting::{Expect, Hook};

pub(crate) type Store = Hook<dyn FleetStore>;

/// The records that this process's layers use, by a hash of the fleet and the record's name.
static IN_USE: Mutex<BTreeMap<u64, Users>> = Mutex::new(BTreeMap::new());

struct Users {
    count: usize,
    /// A hash of the first user's limits.
    limits: u64,
}

/// What a user has called a limiter or a budget.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LayerName(Box<str>);

impl LayerName {
    const VALID: &str = "a text that is not empty";

    #[track_caller]
    pub(crate) fn of(key: &str, text: &str) -> Self {
        Self::parse(text).unwrap_or_else(|| panic!("`{key}` must be {}", Self::VALID))
    }

    fn parse(text: &str) -> Option<Self> {
        Some(text.trim()).filter(|text| !text.is_empty()).map(|text| Self(text.into()))
    }
}

impl<'de> Deserialize<'de> for LayerName {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Expect { valid: Self::VALID, parse: Self::parse }.read(from)
    }
}

/// One layer's way into a store.
pub(crate) struct Fleet {
    pub(super) store: Store,
    pub(super) rechecks: Arc<Rechecks>,
    /// What the names of all its records begin with.
    start: String,
    has_warned: AtomicBool,
}

impl Fleet {
    /// `class` is a limiter's side, or a budget's period.
    pub(crate) fn new(store: Store, class: &str, name: Option<&LayerName>) -> Self {
        let start = match name {
            // The digest has no space in it, so no name can pass for another with an entry's.
            Some(name) => format!("{class}:{}", disguise(name.0.as_bytes())),
            None => class.into(),
        };
        Self { rechecks: Rechecks::new(store.clone()), store, start, has_warned: false.into() }
    }

    /// The record of a lane or a budget, or with no `entry` that of the global limits.
    pub(super) fn record(&self, kind: RecordKind, entry: Option<&str>) -> SharedRecord {
        let start = &self.start;
        SharedRecord::new(kind, entry.map_or_else(|| start.clone(), |it| format!("{start} {it}")))
    }

    /// Notes that the layer judges that record by `limits`, until the result is dropped. Processes
    /// of one fleet have the same limits, so another layer with other limits is likely a mistake.
    pub(super) fn note_use(&self, entry: Option<&str>, limits: &impl fmt::Debug) -> RecordUse {
        let record = hash((self.store.0.fleet_id(), &self.start, entry));
        let limits = hash(format!("{limits:?}"));
        let mut in_use = IN_USE.lock();
        let users = in_use.entry(record).or_insert(Users { count: 0, limits });
        users.count += 1;
        let is_clash = users.limits != limits;
        drop(in_use);
        if is_clash && !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                entry,
                "two layers with different limits share one count in the store, so each may need a name"
            );
        }
        RecordUse(record)
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Stands for one member's use of a record.
pub(super) struct RecordUse(u64);

impl Drop for RecordUse {
    fn drop(&mut self) {
        let mut in_use = IN_USE.lock();
        let Some(users) = in_use.get_mut(&self.0) else { return };
        users.count -= 1;
        if users.count == 0 {
            in_use.remove(&self.0);
        }
    }
}
