//! What the caller is told about a call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::Journey;
use crate::money::Cost;
use crate::provider::{Usage, Verdict};

/// Where an answer came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    /// The provider, or a layer that refused the call.
    #[default]
    Provider,
    /// The cache.
    Cache,
    /// Another caller's identical call.
    Flight,
}

impl Source {
    /// The name in metrics and logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::Cache => "cache",
            Self::Flight => "flight",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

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
    pub(crate) journey: Arc<Journey>,
    pub(crate) verdict: Verdict,
}

impl Report {
    /// Where the answer came from.
    pub fn source(&self) -> Source {
        self.journey.log().source
    }

    /// How many times the call was tried. Zero if it never got past the layers.
    pub fn attempts(&self) -> u32 {
        self.journey.attempts()
    }

    /// The time spent waiting for quota or for a circuit to close, over all attempts.
    pub fn queued(&self) -> Duration {
        self.journey.log().queued
    }

    /// The [name](crate::Target::name) of the target that answered, if the call was routed.
    pub fn target(&self) -> Option<String> {
        self.journey.log().target.as_ref().map(|target| target.name.to_string())
    }

    /// The verdict when the response was handed over. A stream can still fail after that.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Waits until the response's body has ended or been dropped. So read or drop it first.
    pub async fn outcome(&self) -> Outcome {
        loop {
            let concluded = self.journey.on_outcome.notified();
            if let Some(outcome) = self.journey.log().outcome.clone() {
                return outcome;
            }
            concluded.await;
        }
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

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    verdict: Verdict,
    source: Source,
    usage: Option<Usage>,
    cost: Option<Cost>,
}

impl Outcome {
    pub(crate) fn new(journey: &Journey, verdict: Verdict, usage: Option<Usage>) -> Self {
        let log = journey.log();
        Self { verdict, source: log.source, usage, cost: log.charges.cost() }
    }

    /// The final verdict.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Where the answer came from.
    pub fn source(&self) -> Source {
        self.source
    }

    /// The tokens of the answer that the caller got, whoever paid for it.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// What all attempts cost together, which is zero for a cached or shared answer.
    ///
    /// `None` if a model had no price, or if there is no [`MeterLayer`](crate::MeterLayer).
    pub fn cost(&self) -> Option<Cost> {
        self.cost
    }
}
