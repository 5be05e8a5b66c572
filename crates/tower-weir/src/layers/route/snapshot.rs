//! What the route layer shows of the members of its groups.

use super::table::Entry;
use crate::provider::Usage;
use crate::support::telemetry::snapshot;

snapshot! {
    /// One member of a group, at one moment. Its counts are those of this process.
    MemberSnapshot {
        /// The target's name.
        name: String => &str,
        /// The group that it is in.
        group: String => &str,
        /// Its model.
        model: String => &str,
        /// True while it is left alone after failures, and only probed.
        is_down: bool => bool,
        /// True if it takes no new work.
        is_draining: bool => bool,
        /// The attempts that have gone to it.
        attempts: u64 => u64,
        /// How many of those failed through a fault of its own.
        failures: u64 => u64,
        /// The tokens of those that have ended, with how much of the input was cached.
        usage: Usage => Usage,
    }
}

impl MemberSnapshot {
    pub(super) fn of(Entry { target, member }: &Entry) -> Self {
        let totals = member.state.totals();
        Self {
            name: member.name.to_string(),
            group: target.group.as_ref().map(|group| group.text.to_string()).unwrap_or_default(),
            model: member.destination.model.to_string(),
            is_down: member.state.is_down(),
            is_draining: target.is_draining,
            attempts: totals.attempts,
            failures: totals.failures,
            usage: totals.usage,
        }
    }
}
