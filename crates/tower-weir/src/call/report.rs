//! What the caller is told about a call when its response arrives.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::outcome::{Outcome, Source};
use super::state::CallState;
use crate::provider::Verdict;

/// A response extension that tells how the call went. Every response has one.
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let (client, request) = (weir_sim::Sim::new(), weir_sim::Chat::sized(20, 5).request());
/// use tower_weir::{Report, WeirLayer};
///
/// let response = WeirLayer::new().layer(client).oneshot(request).await?;
/// let report = response.extensions().get::<Report>().unwrap().clone();
/// assert_eq!(report.attempts(), 1);
///
/// response.into_body().bytes().await?;
/// assert_eq!(report.outcome().await.usage().unwrap().output_tokens(), 5);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Report {
    pub(super) state: Arc<CallState>,
    pub(super) verdict: Verdict,
}

impl Report {
    /// Where the answer came from.
    pub fn source(&self) -> Source {
        self.state.record().origin.source
    }

    /// How many times the call was tried. Zero if it never got past the layers.
    pub fn attempts(&self) -> u32 {
        self.state.attempts()
    }

    /// The time spent waiting for quota, for a budget or for a circuit, over all attempts.
    pub fn queued(&self) -> Duration {
        self.state.record().queued
    }

    /// The [name](crate::Target::name) of the target that answered, if the call was routed.
    pub fn target(&self) -> Option<String> {
        self.state.record().origin.target.as_ref().map(|target| target.name.to_string())
    }

    /// The name of the call's [`Tenant`](crate::Tenant), if it has one.
    pub fn tenant(&self) -> Option<String> {
        self.state.record().tenant.as_ref().map(|tenant| tenant.name().into())
    }

    /// The verdict when the response was handed over. A stream can still fail after that.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Waits until the response's body has ended or been dropped. So read or drop it first.
    pub async fn outcome(&self) -> Outcome {
        self.state.outcome().await
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("source", &self.source())
            .field("attempts", &self.attempts())
            .field("queued", &self.queued())
            .field("verdict", &self.verdict)
            .finish_non_exhaustive()
    }
}
