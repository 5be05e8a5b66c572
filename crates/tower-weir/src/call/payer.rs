//! Who is told what each attempt has used.

use super::state::CallState;
use crate::provider::{Summary, Usage};

/// Pays for the attempts that a call makes.
///
/// A meter stands above the retries and sees only the last response, although every attempt is
/// billed. So it sends a payer down with the call, and the wire tells that payer of each attempt.
pub(crate) trait Payer: Send + Sync {
    /// `request` is the attempt as it was sent, and `answered_as` the model that its response named.
    fn pay(&self, request: &Summary, answered_as: Option<&str>, usage: Usage);

    /// True if this payer writes the cost of each attempt into `state`.
    fn reports_to(&self, _state: &CallState) -> bool {
        false
    }
}
