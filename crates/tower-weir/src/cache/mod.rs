//! Answering a call that has been answered before.

mod entry;
mod record;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::{AGE, CACHE_STATUS};
use serde::Deserialize;

use crate::call::{Call, Intake, Reuse, Source};
use crate::clock::before;
use crate::provider::Verdict;
use crate::reply::{RefusalKind, Reply};
use crate::service::{Fault, Middleware, Next, impl_layer};
use crate::setting::{Count, Hook, Span, Wait, setters};
use crate::store::{CacheStore, DynStore, Found, Key, Lease, Store};

/// Keeps complete, successful answers, streams included, and serves them to identical calls.
///
/// Calls are identical if their method, URL, body, [`Scope`](crate::Scope) and headers are, apart
/// from known noise. So two credentials never share an answer. Responses tell what happened in
/// `Cache-Status` and `Age`. A request with `Cache-Control: no-cache` gets a new answer, and with
/// `no-store` that answer is not kept either.
///
/// Calls with side effects or a web search, gRPC calls and unknown APIs pass through.
///
/// It belongs outside single flight and the limiter, so that a hit costs no quota.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let provider = weir_sim::Sim::new();
/// # let request = || weir_sim::Chat::new("Hello").request();
/// use std::time::Duration;
/// use tower::{Layer, ServiceExt};
/// use tower_weir::CacheLayer;
///
/// let client = CacheLayer::new(Duration::from_secs(300)).layer(provider);
/// client.clone().oneshot(request()).await?.into_body().bytes().await?;
/// let again = client.oneshot(request()).await?;
/// assert_eq!(again.headers()["cache-status"], "weir; hit; ttl=300");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct CacheLayer {
    settings: Settings,
    store: Arc<Store>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    ttl: Span,
    max_bytes: Count,
    max_entry_bytes: Count,
    stale_if_error: Wait,
    deterministic_only: bool,
    #[serde(skip)]
    store: Option<Hook<dyn DynStore>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ttl: Span::secs(300),
            max_bytes: Count(64 << 20),
            max_entry_bytes: Count(12 << 20),
            stale_if_error: Wait(Duration::ZERO),
            deterministic_only: false,
            store: None,
        }
    }
}

impl CacheLayer {
    /// A cache in memory, whose answers are served for `ttl`.
    #[track_caller]
    pub fn new(ttl: Duration) -> Self {
        Self::from_settings(Settings { ttl: Span::of("ttl", ttl), ..Settings::default() })
    }

    setters! {
        /// The memory that all answers may take. The default is 64 MiB.
        max_bytes(bytes: u64) as Count;
        /// The largest answer that is kept. The default is 12 MiB.
        max_entry_bytes(bytes: u64) as Count;
        /// How long past its time an answer is served if the provider fails, or its circuit is
        /// open. The default is zero.
        stale_if_error(time: Duration) as Wait;
        /// Keeps only embeddings and the answers to calls with a temperature of zero.
        deterministic_only(only: bool);
    }

    /// Keeps answers in `store`.
    ///
    /// A call with neither a credential in sight nor a [`Scope`](crate::Scope) is still kept in
    /// memory, since nothing tells it from another process's.
    pub fn store(self, store: impl CacheStore) -> Self {
        self.with(|settings| settings.store = Some(Hook(Arc::new(store))))
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        let sizes = (settings.max_bytes.0, settings.max_entry_bytes.0);
        let shared = settings.store.clone().map(|store| store.0);
        let store = Store::new(settings.ttl.get(), settings.stale_if_error.get(), sizes, shared);
        Self { settings, store: Arc::new(store) }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        Self::from_settings(self.settings)
    }

    fn may_keep(&self, call: &Call) -> bool {
        let request = call.summary();
        !(request.is_stateful || request.is_perishable)
            && (request.is_deterministic || !self.settings.deterministic_only)
    }

    fn is_fresh(&self, found: &Found) -> bool {
        found.age < self.store.ttl
    }

    /// Waits until this process may fetch the answer, or another has done so.
    async fn lease(&self, shared: &dyn DynStore, key: Key) -> Result<Lease, Found> {
        loop {
            let lease = shared.lease(key.identity).await;
            match (self.store.get(key).await.filter(|found| self.is_fresh(found)), lease) {
                (Some(found), _) => return Err(found),
                (None, Some(lease)) => return Ok(lease),
                (None, None) => tokio::task::yield_now().await,
            }
        }
    }

    fn serve(&self, found: &Found, call: &Call) -> Option<Reply> {
        let (mut head, body, ending) = entry::decode(found.value.clone())?;
        let (age, ttl) = (found.age.as_secs(), self.store.ttl.as_secs());
        let status = if self.is_fresh(found) { "hit" } else { "fwd=stale; detail=stale-if-error" };
        let status = format!("weir; {status}; ttl={}", ttl as i64 - age as i64);
        head.headers.append(CACHE_STATUS, status.try_into().ok()?);
        head.headers.insert(AGE, age.into());
        call.journey.log().source = Source::Cache;
        Some(Reply::whole(head, body, ending))
    }
}

impl_layer!(CacheLayer);

impl Middleware for CacheLayer {
    async fn call<E: Fault>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let Some(identity) = call.identity() else { return next.call(call).await };
        let (key, reuse) =
            (Key { identity, names_its_caller: call.names_its_caller() }, call.reuse());
        let found = if reuse == Reuse::Any { self.store.get(key).await } else { None };
        let fresh = found.as_ref().filter(|found| self.is_fresh(found));
        if let Some(hit) = fresh.and_then(|found| self.serve(found, call)) {
            return Ok(hit);
        }
        if reuse == Reuse::NoStore || !self.may_keep(call) {
            let why = if reuse == Reuse::Any { Forward::Bypass } else { Forward::Request };
            return Ok(why.mark(next.call(call).await?, call));
        }

        let mut lease = None;
        if let Some(shared) = self.store.shared_for(key).filter(|_| reuse == Reuse::Any) {
            match before(call.deadline(), Box::pin(self.lease(&**shared, key))).await {
                Some(Ok(granted)) => lease = Some(granted),
                Some(Err(found)) if let Some(hit) = self.serve(&found, call) => return Ok(hit),
                Some(Err(_)) | None => {}
            }
        }

        let outer = call.recorder.replace(record::recorder(self.store.clone(), key, lease));
        let result = next.call(call).await;
        let recorder = std::mem::replace(&mut call.recorder, outer);
        let stale = found.as_ref().filter(|_| result.as_ref().map_or(true, is_outage));
        if let Some(stale) = stale.and_then(|found| self.serve(found, call)) {
            return Ok(stale);
        }
        let mut reply = result?;
        if let Some(recorder) = recorder {
            recorder(&call.journey, &mut reply);
        }
        let why = match found {
            Some(_) => Forward::Stale,
            None if reuse == Reuse::Any => Forward::Miss,
            None => Forward::Request,
        };
        Ok(why.mark(reply, call))
    }

    fn amend(&self, intake: &mut Intake) {
        intake.store = Some(self.store.clone());
    }
}

fn is_outage(reply: &Reply) -> bool {
    reply.verdict() == Verdict::Failed || reply.refusal() == Some(RefusalKind::CircuitOpen)
}

/// Why a call went on to the provider, in the terms of RFC 9211.
#[derive(Clone, Copy)]
enum Forward {
    Miss,
    Stale,
    Request,
    Bypass,
}

impl Forward {
    fn mark(self, mut reply: Reply, call: &Call) -> Reply {
        let is_collapsed = call.journey.log().source == Source::Flight;
        let status = match (self, is_collapsed) {
            (Self::Miss, false) => "weir; fwd=miss",
            (Self::Miss, true) => "weir; fwd=miss; collapsed",
            (Self::Stale, false) => "weir; fwd=stale",
            (Self::Stale, true) => "weir; fwd=stale; collapsed",
            (Self::Request, _) => "weir; fwd=request",
            (Self::Bypass, _) => "weir; fwd=bypass",
        };
        if reply.refusal().is_none() {
            reply.head.headers.append(CACHE_STATUS, HeaderValue::from_static(status));
        }
        reply
    }
}

impl fmt::Debug for CacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheLayer").field(&self.settings).finish()
    }
}
