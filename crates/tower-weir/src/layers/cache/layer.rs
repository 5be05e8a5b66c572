//! The layer: look up, forward, and fall back on a stale answer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::{AGE, CACHE_STATUS};
use tokio::time::{Instant, timeout};

use super::settings::Settings;
use super::{entry, record};
use crate::call::{
    Call, ChainSettings, InnerError, Middleware, Next, RefusalKind, Reply, Reuse, Scoped, Source,
    impl_layer,
};
use crate::provider::Verdict;
use crate::support::setting::{Count, Hook, Span, Wait, setters};
use crate::support::store::{
    CacheStore, DynStore, Found, Key, Lease, SharedStore, Store, StoreLimits,
};

/// Keeps complete, successful responses, including streams, and serves them to identical requests.
///
/// Two requests are identical if they have the same method, URL, body and headers, and the same
/// [`Scope`](crate::Scope) and [`Tenant`](crate::Tenant). Headers that are known not to change the
/// answer, such as request ids, are ignored. The API key is a header, so two keys do not share an
/// answer. If the key is added below this layer, where it cannot be seen, give each request a
/// `Scope`.
///
/// A response is stored once its body has been read to the end. It is kept in memory, unless you
/// give the layer a [`store`](Self::store). With the feature `disk`, it can also be kept in a file.
///
/// The response's `Cache-Status` and `Age` headers say what the cache did. A request with
/// `Cache-Control: no-cache` gets a new answer, and with `no-store` that answer is not kept either.
/// Calls that may have side effects or that search the web are not cached, and neither are gRPC
/// calls or unknown APIs.
///
/// # Where it goes
///
/// Add it to a [`WeirLayer`](crate::WeirLayer) with [`with_cache`](crate::WeirLayer::with_cache).
/// In a stack of your own, put it above single flight and the limiter, so that a hit uses no quota.
///
/// # Example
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

/// The longest wait for another process's answer, whose caller may have stopped reading it.
const LEASE_PATIENCE: Duration = Duration::from_secs(600);

impl CacheLayer {
    /// A cache in memory, whose answers are served for `ttl`.
    #[track_caller]
    pub fn new(ttl: Duration) -> Self {
        Self::from_settings(Settings { ttl: Span::of("ttl", ttl), ..Settings::default() })
    }

    setters! {
        /// The memory that all answers may take. The default is 64 MiB.
        ///
        /// Those on their way to a [`store`](Self::store) may take as much again.
        max_bytes(bytes: u64) as Count;
        /// The largest answer that is kept. The default is 12 MiB.
        max_entry_bytes(bytes: u64) as Count;
        /// How long past its time an answer is served if the provider fails, or its circuit is
        /// open. The default is zero.
        stale_if_error(time: Duration) as Wait;
        /// Keeps only embeddings and the answers to calls with a temperature of zero.
        deterministic_only(only: bool);
        /// How long a [`store`](Self::store) may take over one operation, after which the call goes
        /// on without it. The default is 5 s.
        store_timeout(timeout: Duration) as Span;
    }

    /// Keeps answers in `store`.
    ///
    /// A call with neither a credential in sight nor a [`Scope`](crate::Scope) is still kept in
    /// memory, since nothing tells it from another process's.
    pub fn store(self, store: impl CacheStore) -> Self {
        self.with(|settings| settings.store = Some(Hook(Arc::new(store))))
    }

    /// Also keeps answers in this file, which outlives the process and which processes can share.
    ///
    /// The file is made when it is first needed, in a folder that must exist. Any trouble with it
    /// costs misses and a warning, and never a call. A call with no credential in sight uses it
    /// only if its host is loopback, or if it has a [`Scope`](crate::Scope).
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_weir::CacheLayer;
    ///
    /// let cache = CacheLayer::new(Duration::from_hours(30 * 24)).path("answers.db");
    /// ```
    #[cfg(feature = "disk")]
    pub fn path(self, path: impl Into<std::path::PathBuf>) -> Self {
        self.with(|settings| settings.path = Some(path.into()))
    }

    setters! {
        /// The size of the file at [`path`](Self::path). The oldest answers make room for new
        /// ones. The default is 10 GiB.
        #[cfg(feature = "disk")]
        max_disk_bytes(bytes: u64) as Count;
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        let limits = StoreLimits {
            ttl: settings.ttl.get(),
            stale_for: settings.stale_if_error.get(),
            max_bytes: settings.max_bytes.0,
            max_entry_bytes: settings.max_entry_bytes.0,
        };
        let shared = settings.store.clone().map(|store| {
            SharedStore::new(store.0, settings.store_timeout.get(), settings.max_bytes)
        });
        let store = Store::new(limits, shared, settings.disk());
        Self { settings, store: Arc::new(store) }
    }

    pub(crate) fn or_store(self, store: &Hook<dyn DynStore>) -> Self {
        match self.settings.store {
            Some(_) => self,
            None => self.with(|settings| settings.store = Some(store.clone())),
        }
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

    /// Waits for another process that is fetching the answer, but leaves time to do without it.
    async fn lease(&self, key: Key, call: &Call) -> Result<Option<Lease>, Found> {
        let left = call.urgency.deadline().map(|deadline| deadline.duration_since(Instant::now()));
        let patience = left.map_or(LEASE_PATIENCE, |left| LEASE_PATIENCE.min(left / 2));
        timeout(patience, self.store.lease(key)).await.unwrap_or(Ok(None))
    }

    /// The reply that an entry holds, unless the entry cannot be read.
    fn serve(&self, found: &Found, call: &Call) -> Option<Reply> {
        let entry::Entry { mut head, body, ending, target } = entry::decode(found.value.clone())?;
        let (age, ttl) = (found.age.as_secs(), self.store.ttl.as_secs());
        let status =
            if self.store.is_fresh(found) { "hit" } else { "fwd=stale; detail=stale-if-error" };
        let status = format!("weir; {status}; ttl={}", ttl as i64 - age as i64);
        head.headers.append(CACHE_STATUS, status.try_into().ok()?);
        head.headers.insert(AGE, age.into());
        let mut record = call.state.record();
        record.origin.source = Source::Cache;
        record.origin.target = target;
        drop(record);
        Some(Reply::whole(head, body, ending))
    }
}

impl_layer!(CacheLayer);

impl Middleware for CacheLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        let Some(identity) = call.identity() else { return next.call(call).await };
        let key = Key { identity, reach: call.reach() };
        let reuse = call.reuse();
        // A hit in memory spares the scan of the request, which in turn costs less than a round trip.
        let looks =
            reuse == Reuse::Any && (!self.store.is_kept_elsewhere(key) || self.may_keep(call));
        let found = if looks { self.store.get(key).await } else { None };
        let fresh = found.as_ref().filter(|found| self.store.is_fresh(found));
        if let Some(hit) = fresh.and_then(|found| self.serve(found, call)) {
            return Ok(hit);
        }
        let is_stale = found.is_some();
        drop(found);
        if reuse == Reuse::NoStore || !self.may_keep(call) {
            let why = if reuse == Reuse::Any { Forward::Bypass } else { Forward::Request };
            return Ok(why.mark(next.call(call).await?, call));
        }

        let mut lease = None;
        if looks && self.store.is_shared(key) {
            match Box::pin(self.lease(key, call)).await {
                Ok(granted) => lease = granted,
                Err(found) if let Some(hit) = self.serve(&found, call) => return Ok(hit),
                Err(_) => {}
            }
        }

        let recorder = record::recorder(self.store.clone(), key, lease);
        // The call carries the recorder, and with it the lease, only while it is below this layer.
        let mut below = Scoped::new(call, |call| &mut call.recorder, Some(recorder));
        let result = next.call(&mut below).await;
        let recorder = below.recorder.take();
        drop(below);
        // The failure took time, in which the answer has aged, or been replaced.
        if is_stale
            && result.as_ref().map_or(true, is_outage)
            && let Some(stale) = self.store.get(key).await.and_then(|old| self.serve(&old, call))
        {
            return Ok(stale);
        }
        let mut reply = result?;
        if let Some(recorder) = recorder {
            recorder(&call.state, &mut reply);
        }
        let why = match reuse {
            Reuse::Any if is_stale => Forward::Stale,
            Reuse::Any => Forward::Miss,
            _ => Forward::Request,
        };
        Ok(why.mark(reply, call))
    }

    fn configure(&self, settings: &mut ChainSettings) {
        // A builder cannot know of a contradiction until the layer is finished.
        if let Err(error) = self.settings.check() {
            tracing::warn!("{error}");
        }
        settings.store = Some(self.store.clone());
    }
}

/// True if the provider is down. A failure of the call's own making is no reason for an old answer.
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
        let is_collapsed = call.state.record().origin.source == Source::Flight;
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
