//! Limits on the time of one attempt.
//!
//! One timer runs until the response's head has come. A second is put into its body, and runs only
//! while the reader is waiting for a frame.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use crate::call::{Call, InnerError, Middleware, Next, Refusal, RefusalKind, Reply, impl_layer};
use crate::support::delay::{Delay, Delays};
use crate::support::setting::{ByModel, Span, setters};

/// A delayed attempt is looked at no more than this many times in the length of its timeout, which
/// may therefore end late by one such part.
const MOST_LOOKS: u32 = 20;

/// Ends an attempt when the provider is silent for too long, either before its response's headers
/// or within the body.
///
/// By default it waits 10 minutes for the [`response`](Self::response), and allows the body to be
/// [`idle`](Self::idle) for 5 minutes. Unlike tower's timeout, it also watches the body, and it
/// leaves the error type alone: a late response becomes a 504, and a body that stalls ends in a
/// [`BodyError`](crate::BodyError).
///
/// It measures only the provider's time. It does not count the wait for the inner service to be
/// ready, for a connection from this crate's client, or for the caller's own upload. To limit the
/// whole call, use [`DeadlineLayer`](crate::DeadlineLayer).
///
/// # Where it goes
///
/// Every [`WeirLayer`](crate::WeirLayer) has this layer, and
/// [`with_timeout`](crate::WeirLayer::with_timeout) replaces it. In a stack of your own, put it
/// below all other layers, so that the wait for quota is not taken for the provider's slowness.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let hanging_client = weir_sim::Sim::builder().fault(weir_sim::Fault::hang()).build();
/// # let request = weir_sim::Chat::new("Hello").request();
/// use std::time::Duration;
/// use tower::{Layer, ServiceExt};
/// use tower_weir::TimeoutLayer;
///
/// let timeout = TimeoutLayer::new()
///     .response(Duration::from_secs(90))
///     .model_response("o3*", Duration::from_secs(900));
/// assert_eq!(timeout.layer(hanging_client).oneshot(request).await?.status(), 504);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TimeoutLayer {
    settings: Arc<Settings>,
}

/// The `[timeout]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    response: Span,
    idle: Span,
    /// For the deadline layer, which shares this table of the configuration.
    pub(crate) total: Option<Span>,
    models: ByModel<ModelSettings>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelSettings {
    response: Option<Span>,
    idle: Option<Span>,
}

impl Default for Settings {
    fn default() -> Self {
        let models = ByModel::default();
        // These are the official SDKs' own, since a model may think for minutes.
        Self { response: Span::secs(600), idle: Span::secs(300), total: None, models }
    }
}

impl TimeoutLayer {
    /// A layer with the default timeouts.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The longest wait for the headers. The default is 10 minutes.
        ///
        /// A caller that streams its request may take as long again over that.
        response(timeout: Duration) as Span;
        /// The longest wait for the next frame of the body. The default is 5 minutes.
        idle(timeout: Duration) as Span;
    }

    /// [`response`](Self::response) for one model, or for all that begin like a name with a `*`.
    #[track_caller]
    pub fn model_response(self, model: impl Into<String>, timeout: Duration) -> Self {
        let timeout = Some(Span::of("response", timeout));
        self.with(|settings| settings.models.0.entry(model.into()).or_default().response = timeout)
    }

    /// [`idle`](Self::idle) for one model, or for all that begin like a name with a `*`.
    #[track_caller]
    pub fn model_idle(self, model: impl Into<String>, timeout: Duration) -> Self {
        let timeout = Some(Span::of("idle", timeout));
        self.with(|settings| settings.models.0.entry(model.into()).or_default().idle = timeout)
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        Self { settings: Arc::new(settings) }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }
}

impl_layer!(TimeoutLayer);

impl Middleware for TimeoutLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let own = self.settings.models.get(call.summary().model()).copied().unwrap_or_default();
        let response = own.response.unwrap_or(self.settings.response).get();
        // The wire keeps a target's own timeout, which may be the longer one.
        let response = response.max(call.terms.response_timeout.unwrap_or_default());
        let idle = own.idle.unwrap_or(self.settings.idle).get();

        let delays = call.delays();
        let mut reply = match within(response, &delays, next.call(call)).await {
            Ok(result) => result?,
            Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
        };
        reply.guard(|body| body.with_idle_timeout(idle));
        Ok(reply)
    }
}

/// Runs `attempt` until the provider has had `limit` for it, or the caller's upload has.
async fn within<F: Future>(
    limit: Duration,
    delays: &Delays,
    attempt: F,
) -> Result<F::Output, Refusal> {
    let mut attempt = pin!(attempt);
    let start = Instant::now();
    let departure_before = delays.total(Delay::Departure);
    let upload_before = delays.total(Delay::Upload);
    let mut due = start + limit;
    loop {
        if let Ok(output) = timeout_at(due, &mut attempt).await {
            return Ok(output);
        }
        let departure = delays.total(Delay::Departure).saturating_sub(departure_before);
        let upload = delays.total(Delay::Upload).saturating_sub(upload_before);
        let at_provider = start.elapsed().saturating_sub(departure + upload);
        let shown = format_duration(limit);
        if upload >= limit {
            let message = format!("the request's body did not come within the timeout of {shown}");
            return Err(Refusal::new(RefusalKind::UnreadableRequest, message));
        }
        if at_provider >= limit {
            let message = format!("no response within the timeout of {shown}");
            return Err(Refusal::new(RefusalKind::Timeout, message));
        }
        // Neither can be over sooner than this. The clock that stands still may be nearly out, and
        // must not make this a busy loop.
        let left = limit - at_provider.max(upload);
        let is_paused = delays.is_waiting_for(Delay::Departure) || !upload.is_zero();
        due = Instant::now() + if is_paused { left.max(limit / MOST_LOOKS) } else { left };
    }
}
