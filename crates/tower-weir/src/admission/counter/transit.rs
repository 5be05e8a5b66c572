//! The time between our count of a call and the provider's.

use std::time::Duration;

/// The longest that a call is taken to need to reach the provider, whose window starts only then.
/// Counters can be asked about a moment this far back.
///
/// It covers a trip between continents, and costs a one-minute quota 0.4% at most.
pub(crate) const MAX_TRANSIT: Duration = Duration::from_millis(250);
