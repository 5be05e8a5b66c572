//! What holds a call back in a lane.

use std::fmt;

use super::limits::Quota;
use crate::support::clock::Time;
use crate::wait;

pub(crate) type NotUntil = wait::NotUntil<Cause>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    /// Too much of this quota has been spent.
    Quota(Quota),
    /// The calls in flight hold the room in this quota, and any of them may end at once.
    Held(Quota),
    /// This many calls are in flight, which is the most that may be.
    Concurrency(u64),
    /// This many are, which is what the server has been found to run at once.
    Capacity(u64),
    /// The provider has refused calls, so the lane is paused or slowed down.
    Throttled,
    /// Nothing is known of the limits until a first answer has come.
    FirstAnswer,
    /// Calls that were admitted earlier still wait for the inner service, or for a connection.
    Departure,
    /// Other calls are ahead.
    Queue,
    /// The members of its group are down, or have open circuits.
    Members,
    /// The shared store has yet to answer.
    Store,
    /// The shared store is down, and the user wants no call to go then.
    StoreDown,
}

impl NotUntil {
    /// Nothing holds the call back.
    pub(crate) const NOW: Self = Self::certain(Time::ZERO, Cause::Queue);
}

/// Why a lane did not book a call.
pub(crate) struct Blocked {
    pub(crate) not_until: NotUntil,
    /// The call waits only for the global limits, so its lane should stand in line for those.
    pub(crate) is_global: bool,
}

impl Blocked {
    pub(crate) fn by_lane(not_until: NotUntil) -> Self {
        Self { not_until, is_global: false }
    }

    pub(crate) fn globally(not_until: NotUntil) -> Self {
        Self { not_until, is_global: true }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quota(quota) | Self::Held(quota) => write!(f, "the quota of {quota} is in use"),
            Self::Concurrency(calls) => write!(f, "max_concurrent of {calls} is reached"),
            Self::Capacity(calls) => write!(f, "the server is busy with {calls} calls"),
            Self::Throttled => f.write_str("the provider has asked to slow down"),
            Self::FirstAnswer => f.write_str("its limits are not known yet"),
            Self::Departure => f.write_str("earlier calls are still waiting to be sent"),
            Self::Queue => f.write_str("other calls are ahead of it"),
            Self::Members => f.write_str("its members are down"),
            Self::Store | Self::StoreDown => f.write_str("the shared store has not answered"),
        }
    }
}
