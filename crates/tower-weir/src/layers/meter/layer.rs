//! The meter's layer, which opens a span and an account for each call.

use std::fmt;
use std::sync::Arc;

use http::request::Parts;
use tracing::Instrument;

use super::account::{CallAccount, OnOutcome};
use super::observer::CallObserver;
use super::span;
use super::totals::{ModelSnapshot, Totals};
use crate::call::{
    Call, ChainSettings, InnerError, Middleware, Next, Observer, Outcome, Reply, Scoped, impl_layer,
};
use crate::money::Prices;
use crate::provider::{Ending, Verdict};
use crate::support::setting::Hook;

/// Counts each call's tokens and cost, and gives it a `tracing` span that lasts until its body
/// ends.
///
/// Costs come from the [`Prices`] that you give it. [`snapshot`](Self::snapshot) has the totals for
/// each model, and [`on_outcome`](Self::on_outcome) takes a callback that is told of every call.
/// The meter never refuses a call: to stop at a limit, use [`BudgetLayer`](crate::BudgetLayer).
///
/// Every attempt is counted, even if its caller has gone. Cached and shared answers cost nothing,
/// and what they would have cost is counted as saved. A model with no price is reported as
/// unpriced, and never as free.
///
/// # Where it goes
///
/// Every [`WeirLayer`](crate::WeirLayer) has this layer, and
/// [`with_meter`](crate::WeirLayer::with_meter) replaces it. In a stack of your own, put it above
/// all layers except [`InspectLayer`](crate::InspectLayer), so that it sees each call as its caller
/// does.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let provider = weir_sim::Sim::new();
/// # let request = weir_sim::Chat::sized(1000, 500).model("gpt-4.1").request();
/// use tower::{Layer, ServiceExt};
/// use tower_weir::{MeterLayer, Price, Prices};
///
/// let meter = MeterLayer::new(Prices::new().model("gpt-4.1", Price::new(2.0, 8.0)));
/// meter.layer(provider).oneshot(request).await?.into_body().bytes().await?;
/// assert_eq!(meter.snapshot()[0].cost().to_string(), "0.006");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct MeterLayer {
    totals: Arc<Totals>,
    on_outcome: Option<OnOutcome>,
}

impl MeterLayer {
    /// A meter with these prices. With none, it still counts tokens.
    pub fn new(prices: Prices) -> Self {
        prices.log_warnings();
        Self { totals: Arc::new(Totals::new(prices)), on_outcome: None }
    }

    /// Calls `on_outcome` once for each call, with its request's head, when its cost is final.
    ///
    /// It should return quickly, since it may run while a body is read or dropped.
    pub fn on_outcome(self, on_outcome: impl Fn(&Parts, &Outcome) + Send + Sync + 'static) -> Self {
        Self { on_outcome: Some(Hook(Arc::new(on_outcome))), ..self }
    }

    /// The totals of each model since the start, in the order of their names.
    pub fn snapshot(&self) -> Vec<ModelSnapshot> {
        self.totals.snapshot()
    }

    /// The prices in use, which can be [replaced](Prices::replace) while running. In a stack from
    /// a [`Config`](crate::Config), the budget has the same ones.
    pub fn prices(&self) -> &Prices {
        &self.totals.prices
    }

    pub(crate) fn or_prices(self, prices: &Prices) -> Self {
        if !self.totals.prices.is_empty() || prices.is_empty() {
            return self;
        }
        Self { totals: Arc::new(Totals::new(prices.clone())), ..self }
    }
}

impl_layer!(MeterLayer);

impl Middleware for MeterLayer {
    const IS_PASSIVE: bool = true;

    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let span = span::open(call.summary(), &call.head.uri);
        let account = CallAccount::open(call, self.totals.clone(), self.on_outcome.clone());
        let account = Arc::new(account);
        let is_stream = call.summary().is_stream;
        let mut observer = CallObserver::new(account.clone(), span.clone());
        let mut below = Scoped::new(call, |call| &mut call.payer, Some(account as _));
        let mut result = next.call(&mut below).instrument(span).await;
        match &mut result {
            Ok(reply) => {
                // An error's body is no first chunk, and would make an outage look fast.
                if is_stream && reply.verdict() == Verdict::Success {
                    observer.time_first_chunk();
                }
                reply.observe(observer);
            }
            Err(_) => observer.end(&Ending::bare(Verdict::Failed)),
        }
        result
    }

    fn configure(&self, chain: &mut ChainSettings) {
        chain.has_prices |= !self.totals.prices.is_empty();
    }
}

impl Default for MeterLayer {
    fn default() -> Self {
        Self::new(Prices::new())
    }
}

impl fmt::Debug for MeterLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MeterLayer").field(&self.totals.prices).finish()
    }
}
