//! Who is told what each attempt has used.

use super::state::CallState;
use crate::provider::{Bill, Summary};

/// Pays for the attempts that a call makes.
///
/// A meter stands above the retries and sees only the last response, although every attempt is
/// billed. So it sends a payer down with the call, and the wire tells that payer of each attempt.
pub(crate) trait Payer: Send + Sync {
    /// `request` is the attempt as it was sent.
    fn pay(&self, request: &Summary, bill: Bill<'_>);

    /// True if this payer writes the cost of each attempt into `state`.
    fn reports_to(&self, _state: &CallState) -> bool {
        false
    }
}
