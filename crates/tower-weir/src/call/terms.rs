//! What a route asks of the layers below it, for one target.

use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    /// The most attempts, in place of the retry layer's own number.
    pub(crate) attempts: Option<u64>,
    /// The longest wait for an attempt's first content.
    pub(crate) response_timeout: Option<Duration>,
    /// The call is already under way elsewhere, so this attempt waits for nothing, not even money.
    pub(crate) is_hedge: bool,
}
