//! What a caller is told when its call can wait for quota no longer.

use std::time::Duration;

use crate::admission::{Cause, NotUntil};
use crate::call::{Refusal, RefusalKind};
use crate::support::clock::Time;
use crate::wait::{GaveUp, ON_CHANGE};

/// What a refusal tells its caller to wait, if it depends on other calls when there will be room.
const SOON: Duration = Duration::from_secs(1);

/// `name` is that of the lane or the group.
pub(super) fn refusal_for(name: &str, why: GaveUp<Cause>, now: Time) -> Refusal {
    let NotUntil { likely, earliest, cause } = match why {
        GaveUp::TooLong(not_until) => not_until,
        GaveUp::Deadline(_) => return Refusal::deadline(),
        GaveUp::Full(bound) => {
            let message = format!("waiting calls fill {bound}");
            return Refusal::new(RefusalKind::QueueFull, message).with_retry_after(SOON);
        }
    };
    let depends_on_others = likely == ON_CHANGE || matches!(cause, Cause::Held(_));
    let wait = if depends_on_others {
        earliest.saturating_sub(now).max(SOON)
    } else {
        likely.saturating_sub(now)
    };
    let message = format!("the call cannot wait long enough for {name}: {cause}");
    Refusal::new(RefusalKind::RateLimited, message).with_retry_after(wait)
}
