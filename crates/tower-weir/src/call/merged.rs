//! Checking that the callers of a merged call may share it.
//!
//! A merged call has the head of its first caller, so a lane or a budget that is chosen by that
//! head would charge one caller for all. The batch layer keeps such callers apart by the key
//! closures of its own chain, but it cannot see those below a foreign layer. So a merged call
//! carries the heads of all its callers, and a chain that receives it checks them before anything
//! is charged.

use std::sync::{Arc, OnceLock};

use http::request::Parts;

use super::settings::KeyFn;

/// A request extension that marks a call as made of several callers' calls.
#[derive(Clone)]
pub(crate) struct Merged(Arc<Callers>);

struct Callers {
    heads: Vec<Parts>,
    objection: OnceLock<Objection>,
}

/// Why a chain below a foreign layer has refused a merged call.
pub(crate) enum Objection {
    /// These closures give the callers different keys. Calls on which they agree can be merged.
    DifferentKeys(Vec<KeyFn>),
    /// There is no telling which calls could be merged. The foreign layer changes what the keys
    /// are made from, or a route has conditions, which are about one call.
    Undecidable,
}

impl Merged {
    pub(crate) fn new(heads: Vec<Parts>) -> Self {
        Self(Arc::new(Callers { heads, objection: OnceLock::new() }))
    }

    /// Set if the call was refused because its callers must not share it.
    pub(crate) fn objection(&self) -> Option<&Objection> {
        self.0.objection.get()
    }

    /// Returns false, and notes why, unless the call can go on. `head` is its head as it arrived.
    pub(super) fn check(&self, head: &Parts, keys: &[KeyFn], has_conditions: bool) -> bool {
        let heads = &self.0.heads;
        let all_give = |key: &KeyFn, like: &Parts| {
            let expected = key.0(like);
            heads.iter().all(|caller| key.0(caller) == expected)
        };
        if !has_conditions && keys.iter().all(|key| all_give(key, head)) {
            return true;
        }
        let do_callers_differ =
            heads.first().is_some_and(|first| keys.iter().any(|key| !all_give(key, first)));
        let objection = if do_callers_differ {
            Objection::DifferentKeys(keys.to_vec())
        } else {
            Objection::Undecidable
        };
        _ = self.0.objection.set(objection);
        false
    }
}
