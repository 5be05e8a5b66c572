//! The layer as a user builds it, and what it does with each call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::request::Parts;
use tokio::time::Instant;

use super::common::MAX_CLOSED;
use super::exceptions::Sender;
use super::group::{GroupDemand, MemberPermit};
use super::limiter::Limiter;
use super::member_pauses::MemberPauses;
use super::reservation::Reservation;
use super::settings::{Pool, Reserve, Settings};
use super::snapshot::LaneSnapshot;
use crate::admission::{
    Alert, Algorithm, CACHE_PATIENCE, DailyReset, Demand, Limits, Quota, limit_setters,
};
use crate::call::{
    Bound, Call, ChainSettings, GroupCall, InnerError, Middleware, Next, Priority, Refusal, Reply,
    WithGroups, impl_layer,
};
use crate::fleet::protocol::FleetStore;
use crate::fleet::{LayerName, Store};
use crate::provider::Charge;
use crate::support::setting::{ConfigWarning, Count, Factor, Header, Hook, Share, Wait, setters};
use crate::support::telemetry::Gauges;
use crate::wait::{self, WaitRules};

/// Sends requests as fast as a provider's quotas of requests and tokens allow, and queues the rest.
///
/// Each host and model is counted separately, in a *lane* with its own quotas and its own queue. A
/// request is first counted by an estimate of its tokens, and the usage in its response then
/// corrects that. Unlike a limiter that reserves `max_tokens` for each request, this one learns how
/// long answers really are, so it can use nearly all of a quota.
///
/// Limits that you do not set are learned from the provider's quota headers, or else from its 429s.
/// A limit that you set is a ceiling. A 429 pauses the lane, and is returned to the caller:
/// [`JitterRetryLayer`](crate::JitterRetryLayer) is what retries it. A pause or a limit that
/// applies to only one API key holds back only the requests with that key.
///
/// Queued requests leave in order of [`Priority`], and by default they wait for as long as it
/// takes. A request that cannot be sent within [`max_wait`](Self::max_wait) or its
/// [`Deadline`](crate::Deadline) gets a 429 with a [`Refusal`]. To limit the requests that come in
/// to your own server, use [`inbound`](Self::inbound).
///
/// # Where it goes
///
/// Every [`WeirLayer`](crate::WeirLayer) has this layer, and
/// [`with_rate_limit`](crate::WeirLayer::with_rate_limit) replaces it. In a stack of your own, put
/// it below all other layers except the timeout, so that it counts only the requests that are
/// really sent.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let provider = weir_sim::Sim::builder().rpm(2).instant().build();
/// # let request = || weir_sim::Chat::new("Hello").request();
/// use tower::{Layer, ServiceExt};
/// use tower_weir::RateLimitLayer;
///
/// let client = RateLimitLayer::new().rpm(2).tpm(200_000).layer(provider);
/// let start = tokio::time::Instant::now();
/// for _ in 0..3 {
///     assert_eq!(client.clone().oneshot(request()).await?.status(), 200);
/// }
/// assert_eq!(start.elapsed().as_secs(), 60);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct RateLimitLayer {
    limiter: Arc<Limiter>,
}

impl RateLimitLayer {
    /// A layer for calls to a provider, with no limits but those that it learns.
    pub fn new() -> Self {
        Self::from_settings(Settings::default())
    }

    /// A layer for calls to your own service, with a lane for each key.
    ///
    /// It refuses at once unless you set [`max_wait`](Self::max_wait), and learns no limits. Make
    /// the key from something that you have authenticated, or callers can invent fresh quotas.
    ///
    /// A JSON body is read before the call is judged, up to
    /// [`max_body_bytes`](crate::InspectLayer::max_body_bytes).
    ///
    /// ```
    /// use http::request::Parts;
    /// use tower_weir::RateLimitLayer;
    ///
    /// #[derive(Clone)]
    /// struct Tenant(String);
    ///
    /// fn tenant_of(head: &Parts) -> String {
    ///     head.extensions.get::<Tenant>().map(|tenant| tenant.0.clone()).unwrap_or_default()
    /// }
    ///
    /// let layer = RateLimitLayer::inbound(tenant_of).rpm(60);
    /// ```
    pub fn inbound(key: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        Self::new().key(key).max_wait(Duration::ZERO).with(|settings| settings.is_inbound = true)
    }

    limit_setters!();

    /// Sets the limits of one model, or of each that begins like a name with a `*`.
    ///
    /// What they leave out is as for the other lanes.
    ///
    /// ```
    /// use tower_weir::{Charge, Limits, RateLimitLayer};
    ///
    /// let layer = RateLimitLayer::new()
    ///     .rpm(500)
    ///     .model("gpt-4.1", Limits::new().tpm(30_000))
    ///     .model("google/gemini-*", Limits::new().charge(Charge::Input));
    /// ```
    pub fn model(self, model: impl Into<String>, limits: Limits) -> Self {
        self.with(|settings| _ = settings.models.0.insert(model.into(), limits))
    }

    /// Gives several models one lane, with these limits. Their names may end in a `*`.
    #[track_caller]
    pub fn pool(self, models: impl IntoIterator<Item: Into<String>>, limits: Limits) -> Self {
        let models: Vec<_> = models.into_iter().map(Into::into).collect();
        assert!(!models.is_empty(), "a pool must name at least one model");
        self.with(|settings| settings.pools.push(Pool { models, ..Pool::of(limits) }))
    }

    setters! {
        /// Sets limits across all lanes, beside those of each.
        global(limits: Limits);
        /// Gives each credential its own lanes, for callers who bring their own keys.
        per_credential(on: bool);
        /// The longest that an attempt waits. Zero refuses at once.
        ///
        /// By default a call is refused only if its lane is shut for over 5 minutes.
        max_wait(wait: Duration) as Wait;
        /// The most calls that wait in a lane. The default is 100,000.
        ///
        /// When it is full, a call of the lowest priority is dropped, from the tenant that has most.
        max_queue(calls: u64) as Count;
        /// The memory that waiting requests may take, in all lanes. The default is 2 GiB.
        max_queue_bytes(bytes: u64) as Count;
        /// How many lanes are kept. Any more share one. The default is 10,000.
        max_lanes(lanes: u64) as Count;
        /// How many beginnings of prompts are remembered for each lane, to tell what its provider
        /// has cached. The default is 200,000.
        max_prefixes(prefixes: u64) as Count;
        /// Keeps this limiter's counts apart, in a [`store`](Self::store), from other limiters'.
        ///
        /// Limiters with the same name, or with none, share the count of each lane. Name them where
        /// they guard different things by the same key, such as two routes of one service.
        name(name: &str) as LayerName;
    }

    /// Reads a call's [`Priority`] from this header, unless it has the extension.
    pub fn priority_header(self, name: HeaderName) -> Self {
        self.with(|settings| settings.priority_header = Some(Header(name)))
    }

    /// Keeps a share of each quota for calls of this priority or higher.
    #[track_caller]
    pub fn reserve(self, share: f64, priority: Priority) -> Self {
        let share = Share::of("reserve", share);
        self.with(|settings| settings.reserve = Some(Reserve { share, priority }))
    }

    /// Gives each key its own lane, in place of each host and model. No model's limits apply.
    ///
    /// The members of a [group](crate::Target::group) keep their own lanes.
    pub fn key(self, key: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.key = Some(Hook(Arc::new(key))))
    }

    /// Warns when the use of a quota rises past each of these shares, at most once in a window.
    #[track_caller]
    pub fn alert_at(self, shares: impl IntoIterator<Item = f64>) -> Self {
        let shares = Share::all_of("alert_at", shares);
        self.with(|settings| settings.alert_at = shares)
    }

    /// Calls `on_alert` with each of those warnings. It should return quickly.
    pub fn on_alert(self, on_alert: impl Fn(&Alert) + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.on_alert = Some(Hook(Arc::new(on_alert))))
    }

    /// Shares the limits with every process that has the same `store`, which comes from the
    /// `tower-weir-redis` crate.
    pub fn store(self, store: impl FleetStore) -> Self {
        self.with(|settings| settings.store = Some(Hook(Arc::new(store))))
    }

    /// Replaces the limits of each lane while running. What has been spent still counts.
    pub fn set_limits(&self, limits: Limits) {
        self.limiter.configure(|tables| tables.general = limits);
    }

    /// Replaces the limits of a model, or of the pool that it is in, while running.
    ///
    /// A limiter that is [inbound](Self::inbound) or has a [`key`](Self::key) has no lanes for
    /// models, and logs a warning. To give tenants different limits, use a [`Plan`](crate::Plan).
    pub fn set_model_limits(&self, model: &str, limits: Limits) {
        self.limiter.warn_if_keyed();
        let name = self.limiter.pool_of(Some(model)).unwrap_or(model).to_owned();
        self.limiter.configure(|tables| _ = tables.models.0.insert(name, limits));
    }

    /// Replaces the limits across all lanes while running.
    pub fn set_global_limits(&self, limits: Limits) {
        let common = &self.limiter.common;
        common.global.configure(limits, common.clock.now());
    }

    /// Every lane as it is now, in the order of their names, and then the global limits.
    pub fn snapshot(&self) -> Vec<LaneSnapshot> {
        self.limiter.snapshot().map(|labelled| labelled.lane).collect()
    }

    /// Has a chain read its requests within this limiter's bound, unless it has a tighter one.
    pub(crate) fn bound_reading(&self, chain: &mut ChainSettings) {
        let own = self.limiter.common.reading_bound.clone();
        let bounds = chain.reading_bound.take().into_iter().chain([own]);
        chain.reading_bound = bounds.min_by_key(|bound| bound.max_bytes);
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        Self { limiter: Arc::new(Limiter::new(settings)) }
    }

    /// Takes the limits of `new` while running, and says which of them it could not take.
    pub(crate) fn reload(&self, new: &Self) -> Vec<ConfigWarning> {
        self.limiter.reload(&new.limiter)
    }

    pub(crate) fn own_max_wait(&self) -> Option<Wait> {
        self.limiter.common.settings.max_wait
    }

    pub(crate) fn or_store(self, store: &Store) -> Self {
        match self.limiter.common.settings.store {
            Some(_) => self,
            None => self.with(|settings| settings.store = Some(store.clone())),
        }
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.limiter.common.settings.clone();
        change(&mut settings);
        Self::from_settings(settings)
    }
}

impl_layer!(RateLimitLayer);

impl Middleware for RateLimitLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        self.limiter.keep_published();
        let own_max_wait = self.limiter.common.settings.max_wait.map(Wait::get);
        let max_wait = own_max_wait.into_iter().chain(call.max_wait).min();
        let rules = WaitRules { max_wait, max_closed: Some(MAX_CLOSED), ..WaitRules::default() };
        if let Some(group) = call.group.clone() {
            return Box::pin(self.call_group(call, group, rules, next)).await;
        }

        let lane = self.limiter.lane_of(call);
        let demand = Demand { request: call.summary().clone(), attempts: call.state.attempts() };
        let mut sender = self.sender_of(call);
        let admitted = match &mut sender {
            Some(sender) => sender.admit(&lane, call, demand, rules).await,
            None => wait::acquire(&lane, call, demand, rules).await,
        };
        let mut reservation = match admitted {
            Ok(permit) => Reservation::new(permit, call).sent_by(sender),
            Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
        };
        let mut reply = reservation.send(call, next).await?;
        reservation.follow(&mut reply);
        Ok(reply)
    }

    fn configure(&self, chain: &mut ChainSettings) {
        let settings = &self.limiter.common.settings;
        if !settings.models.0.is_empty() || !settings.pools.is_empty() {
            self.limiter.warn_if_keyed();
        }
        self.bound_reading(chain);
        chain.keys.extend(settings.key.clone());
        chain.limiters.push(self.limiter.common.clone());
        if let Some(header) = &settings.priority_header {
            chain.priority_header = Some(header.0.clone());
        }
    }

    fn with_groups(&self) -> WithGroups {
        let is_inbound = self.limiter.common.settings.is_inbound;
        if is_inbound { WithGroups::NeedsMember } else { WithGroups::Binds }
    }
}

impl RateLimitLayer {
    /// `None` for an inbound limiter, whose callers' credentials are not a provider's.
    fn sender_of(&self, call: &Call) -> Option<Sender> {
        let settings = &self.limiter.common.settings;
        let is_members_own = call.member().is_some_and(|it| it.destination.api_key.is_some());
        let is_by_credential = settings.per_credential && settings.key.is_none();
        (!settings.is_inbound).then(|| Sender::of(call, !is_members_own && !is_by_credential))
    }

    /// Waits for a permit from a member at which the call's credential is not paused.
    async fn member_permit(
        &self,
        call: &Call,
        demand: &Arc<GroupDemand>,
        pauses: &MemberPauses,
        rules: WaitRules,
    ) -> Result<MemberPermit, Refusal> {
        let began = Instant::now();
        let left = || {
            let max_wait = rules.max_wait.map(|it| it.saturating_sub(began.elapsed()));
            WaitRules { max_wait, ..rules }
        };
        loop {
            let owner = demand.must_wait_apart().then(|| (call.caller(), call.credential_id()));
            let queue = self.limiter.groups.queue_for(demand, owner, &self.limiter.common);
            let granted = wait::acquire(&queue, call, demand.clone(), left()).await;
            if granted.is_err() && owner.is_none() && demand.must_wait_apart() {
                continue;
            }
            let Some(index) = pauses.take_turned_out().filter(|_| granted.is_err()) else {
                return granted;
            };
            if let Some(own_lane) = pauses.own_lane(index) {
                let demand = demand.lanes[index].demand.clone();
                // The permit only shows that the pause is over, since another member may then be best.
                drop(Box::pin(wait::acquire(&own_lane, call, demand, left())).await?);
            }
        }
    }

    /// Waits until some member has room, and then has the request rewritten for that one.
    async fn call_group<E: InnerError>(
        &self,
        call: &mut Call,
        group: GroupCall,
        rules: WaitRules,
        next: &Next<E>,
    ) -> Result<Reply, E> {
        // A wait for a cached prompt must never be what a call is refused for.
        let spare = 2 * CACHE_PATIENCE;
        let is_patient = rules.max_wait.is_none_or(|max_wait| max_wait >= call.waited + spare)
            && !call.urgency.is_due_by(Instant::now() + spare);
        let mut demand = self.limiter.demand_of(call, group, is_patient);
        let pauses = MemberPauses::new(call, &demand, &self.limiter.common);
        demand.group.gates.push(pauses.clone());
        let demand = Arc::new(demand);

        let granted = self.member_permit(call, &demand, &pauses, rules).await;
        let bound = granted.and_then(|MemberPermit { index, permit }| {
            let bound = call.bind(&demand.group, index)?;
            let sender = pauses.sender_of(&bound.call, index)?;
            let reservation = Reservation::new(permit, &bound.call).sent_by(Some(sender));
            Ok((bound, reservation))
        });
        let (Bound { call: mut attempt, watch }, mut reservation) = match bound {
            Ok(bound) => bound,
            Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
        };
        let mut result = reservation.send(&mut attempt, next).await;
        call.error_fault = attempt.error_fault;
        watch.follow(&mut result, call.error_fault);
        let mut reply = result?;
        reservation.follow(&mut reply);
        Ok(reply)
    }
}

impl Default for RateLimitLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimitLayer").field(&self.limiter.common.settings).finish()
    }
}
