//! A bound on the values that a label can take, whatever names callers invent.

use std::sync::LazyLock;

use dashmap::DashSet;
use foldhash::fast::RandomState;

use super::metric::IS_ON;

/// Names that no provider has accepted yet can take only this many places, so that invented ones
/// cannot crowd out the real ones.
const UNPROVEN: usize = 64;
/// More than the models and hosts of any real program, and few enough series for any recorder.
const ALL: usize = 256;

/// `name` as a label's value, or "other" if there are too many. `is_proven` says that a call under
/// this name has succeeded.
pub(crate) fn label(name: &str, is_proven: bool) -> &'static str {
    static KNOWN: LazyLock<DashSet<&'static str, RandomState>> = LazyLock::new(DashSet::default);
    if !IS_ON {
        return "";
    }
    if let Some(known) = KNOWN.get(name) {
        return *known;
    }
    // Prometheus's exporter writes one backslash and two alike, and a page with the same series
    // twice is in error.
    if name.contains('\\') || KNOWN.len() >= if is_proven { ALL } else { UNPROVEN } {
        return "other";
    }
    let name: &str = String::leak(name.to_owned());
    KNOWN.insert(name);
    name
}
