//! Showing where the tokens and the money go.

mod span;
mod tab;
mod totals;

use std::fmt;
use std::sync::Arc;

use http::request::Parts;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use crate::call::{Call, Outcome, Scoped};
use crate::call::{InnerError, Middleware, Next, impl_layer};
use crate::call::{Observer, Reply};
use crate::money::Prices;
use crate::provider::{Ending, Verdict};
use crate::support::setting::Hook;
use crate::support::telemetry;
use tab::Tab;
use totals::Books;
pub use totals::ModelSnapshot;

type OnOutcome = Hook<dyn Fn(&Parts, &Outcome) + Send + Sync>;

/// Counts each call's tokens and cost, and gives it a tracing span that lasts until its body ends.
///
/// Every attempt is paid for, even if its caller has hung up. Cached and shared answers cost
/// nothing, and count as saved. A model without a price is unpriced, never free.
///
/// It belongs outside all layers but [`InspectLayer`](crate::InspectLayer), so that it sees what
/// the caller saw.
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
    books: Arc<Books>,
    on_outcome: Option<OnOutcome>,
}

impl MeterLayer {
    /// A meter with these prices. With none, it still counts tokens.
    pub fn new(prices: Prices) -> Self {
        Self { books: Arc::new(Books::new(prices)), on_outcome: None }
    }

    /// Calls `on_outcome` once for each call, with its request's head, when its cost is final.
    ///
    /// It should return quickly, since it may run while a body is read or dropped.
    pub fn on_outcome(self, on_outcome: impl Fn(&Parts, &Outcome) + Send + Sync + 'static) -> Self {
        Self { on_outcome: Some(Hook(Arc::new(on_outcome))), ..self }
    }

    /// The totals of each model since the start, in the order of their names.
    pub fn snapshot(&self) -> Vec<ModelSnapshot> {
        self.books.snapshot()
    }

    pub(crate) fn or_prices(self, prices: &Prices) -> Self {
        if !self.books.prices.is_empty() || prices.is_empty() {
            return self;
        }
        Self { books: Arc::new(Books::new(prices.clone())), ..self }
    }
}

impl_layer!(MeterLayer);

impl Middleware for MeterLayer {
    const IS_PASSIVE: bool = true;

    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let span = span::open(call.summary(), &call.head.uri);
        let tab = Arc::new(Tab::open(call, self.books.clone(), self.on_outcome.clone()));
        let is_stream = call.summary().is_stream;
        let mut watch = Watch { tab, span: span.clone(), began: Instant::now(), is_silent: false };
        let mut below = Scoped::new(call, |call| &mut call.payer, Some(watch.tab.clone() as _));
        let mut result = next.call(&mut below).instrument(span).await;
        match &mut result {
            Ok(reply) => {
                // An error's body is no first chunk, and would make an outage look fast.
                watch.is_silent = is_stream && reply.verdict() == Verdict::Success;
                reply.observe(watch);
            }
            Err(_) => watch.end(&Ending::bare(Verdict::Failed)),
        }
        result
    }
}

/// Follows a call as its caller sees it.
struct Watch {
    tab: Arc<Tab>,
    span: Span,
    began: Instant,
    /// A stream that has had no data yet.
    is_silent: bool,
}

impl Observer for Watch {
    fn data(&mut self, _: &bytes::Bytes) {
        if std::mem::take(&mut self.is_silent) {
            let took = self.began.elapsed();
            telemetry::FIRST_CHUNK.record(&[("model", self.tab.label(true))], took);
            self.span.record("gen_ai.response.time_to_first_chunk", took.as_secs_f64());
        }
    }

    fn end(&mut self, ending: &Ending) {
        let Some(source) = self.tab.close(ending) else { return };
        let model = ("model", self.tab.label(ending.verdict == Verdict::Success));
        let labels = [model, ("verdict", ending.verdict.as_str()), ("source", source.as_str())];
        telemetry::CALLS.add(&labels, 1);
        telemetry::DURATION.record(&[model], self.began.elapsed());
        span::close(std::mem::replace(&mut self.span, Span::none()), ending, &self.tab.state);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.end(&Ending::bare(Verdict::Cancelled));
    }
}

impl Default for MeterLayer {
    fn default() -> Self {
        Self::new(Prices::new())
    }
}

impl fmt::Debug for MeterLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MeterLayer").field(&self.books.prices).finish()
    }
}
