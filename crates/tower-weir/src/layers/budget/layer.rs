//! The layer as a user builds it, and what it does with each call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::budget::{Budget, BudgetSnapshot};
use super::budgets::Budgets;
use super::plan::PlanBudgets;
use super::reservation::Reservation;
use super::settings::{Settings, nanos};
use crate::admission::{Alert, Calendar};
use crate::call::{
    Call, ChainSettings, InnerError, Middleware, Next, Refusal, RefusalKind, Reply, SendWatch,
    WithGroups, impl_layer,
};
use crate::endpoint::{GLOBAL, Key};
use crate::fleet::protocol::FleetStore;
use crate::fleet::{LayerName, Store};
use crate::money::Prices;
use crate::support::setting::{Amount, Count, Hook, Share, Wait, Window, setters};
use crate::support::telemetry::Gauges;

/// Refuses calls with a 429 once the money for a period, such as a day or a month, is spent.
///
/// Costs come from the [`Prices`] that you give it. Spending is counted in memory, so a restart
/// forgets it unless the layer has a [`store`](Self::store). [`spending`](Self::spending) reads it,
/// and [`top_up`](Self::top_up) adds to the limit.
///
/// A call is sent if any money is left, so the last one may run past the limit. To keep a burst
/// from running further, each call in flight holds what it would cost at its output cap, and pays
/// its real cost when it ends. While all that is left is held, other calls wait, in order of
/// priority and fair shares.
///
/// A call to a model with no price is refused, unless [`allow_unpriced`](Self::allow_unpriced) is
/// set. A request that the layers cannot parse pays for the usage that its response reports. If
/// that reports none, it passes uncounted for as long as the budget lasts, unless
/// [`refuse_uncounted`](Self::refuse_uncounted) is set. A call that costs nothing, such as one that
/// cancels a job, always passes.
///
/// # Where it goes
///
/// Add it to a [`WeirLayer`](crate::WeirLayer) with [`with_budget`](crate::WeirLayer::with_budget).
/// In a stack of your own, put it below the cache, the routes and the retries. Cache hits are then
/// served even when the money is spent, and each attempt is priced by the model that it really goes
/// to.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let provider = weir_sim::Sim::builder().instant().build();
/// # let request = || weir_sim::Chat::sized(1000, 500).model("gpt-4.1").request();
/// use tower::{Layer, ServiceExt};
/// use tower_weir::{BudgetLayer, Price, Prices};
///
/// let prices = Prices::new().model("gpt-4.1", Price::new(2.0, 8.0));
/// let client = BudgetLayer::monthly(0.01, prices).alert_at([0.8]).layer(provider);
/// for status in [200, 200, 429] {
///     let response = client.clone().oneshot(request()).await?;
///     assert_eq!(response.status(), status);
///     response.into_body().bytes().await?;
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct BudgetLayer {
    budgets: Arc<Budgets>,
}

impl BudgetLayer {
    /// Allows `limit`, in the currency of the prices, in each period of this length.
    ///
    /// Periods count from the Unix epoch, so a day begins at midnight UTC.
    #[track_caller]
    pub fn new(limit: f64, per: Duration, prices: Prices) -> Self {
        Self::from_settings(Settings::new(limit, Calendar::Every(Window::of("per", per).0)), prices)
    }

    /// Allows `limit` in each calendar month, in UTC.
    #[track_caller]
    pub fn monthly(limit: f64, prices: Prices) -> Self {
        Self::from_settings(Settings::new(limit, Calendar::Monthly), prices)
    }

    setters! {
        /// Lets a model with no price pass, uncounted, for as long as the budget lasts.
        allow_unpriced(allow: bool);
        /// Refuses a call whose price cannot be told before it is sent, such as an upload, a batch
        /// job, or one with a compressed body.
        refuse_uncounted(refuse: bool);
        /// How many keys' budgets are kept. The calls of any more are refused. The default is
        /// 1,000,000.
        max_budgets(budgets: u64) as Count;
        /// How long a call may wait for money that calls in flight hold. Zero refuses at once.
        ///
        /// In any case it is refused once nothing has been spent for 5 minutes of its wait.
        max_wait(time: Duration) as Wait;
        /// The memory that requests may take while they wait. The default is 2 GiB.
        max_queue_bytes(bytes: u64) as Count;
        /// Keeps this budget apart, in a [`store`](Self::store), from others of the same period.
        ///
        /// Budgets with the same name, or with none, share what they spend. So a new name starts
        /// the period afresh.
        name(name: &str) as LayerName;
    }

    /// Gives each key a budget of its own, in place of one for all.
    ///
    /// The closure sees the request to the provider. Put the key in one of its extensions, which
    /// unlike a header is not sent. For limits that differ, give tenants a [`Plan`](crate::Plan).
    ///
    /// ```
    /// use tower_weir::{BudgetLayer, Price, Prices};
    ///
    /// #[derive(Clone)]
    /// struct Team(String);
    ///
    /// let prices = Prices::new().model("gpt-4.1", Price::new(2.0, 8.0));
    /// let budget = BudgetLayer::monthly(50.0, prices).key(|head| {
    ///     head.extensions.get::<Team>().map(|team| team.0.clone()).unwrap_or_default()
    /// });
    /// ```
    pub fn key(self, key: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.key = Some(Hook(Arc::new(key))))
    }

    /// Warns when spending rises past each of these shares of the limit, once in a period.
    #[track_caller]
    pub fn alert_at(self, shares: impl IntoIterator<Item = f64>) -> Self {
        let shares = Share::all_of("alert_at", shares);
        self.with(|settings| settings.alert_at = shares)
    }

    /// Calls `on_alert` with each of those warnings. It should return quickly.
    pub fn on_alert(self, on_alert: impl Fn(&Alert) + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.on_alert = Some(Hook(Arc::new(on_alert))))
    }

    /// Shares the budget with every process that has the same `store`, which comes from the
    /// `tower-weir-redis` crate. What has been spent then outlasts a restart.
    pub fn store(self, store: impl FleetStore) -> Self {
        self.with(|settings| settings.store = Some(Hook(Arc::new(store))))
    }

    /// Every budget that is in use, as it is now, in the order of their names.
    pub fn snapshot(&self) -> Vec<BudgetSnapshot> {
        self.budgets.snapshot()
    }

    /// One budget: that of a `key`, or with `None` the only one of a layer that has no
    /// [`key`](Self::key). With a store, this is the whole fleet's count, read afresh.
    ///
    /// # Errors
    ///
    /// If the store cannot be reached, or `key` does not suit the layer.
    pub async fn spending(&self, key: Option<&str>) -> Result<BudgetSnapshot, Refusal> {
        let keyed = self.budgets.keyed();
        let budget = keyed.table.peek(&self.key_of(key)?, Some(keyed.limit()));
        budget.refresh().await?;
        Ok(budget.snapshot())
    }

    /// Replaces the limit in this process, for every key. What has been spent still counts.
    #[track_caller]
    pub fn set_limit(&self, limit: f64) {
        self.budgets.keyed().set_limit(nanos(Amount::of("limit", limit)));
    }

    /// Adds `amount` to one budget until the end of its period. With a store, all processes see that.
    ///
    /// # Errors
    ///
    /// As for [`spending`](Self::spending), or if `max_budgets` is reached. Nothing is changed then.
    #[track_caller]
    pub fn top_up(
        &self,
        key: Option<&str>,
        amount: f64,
    ) -> impl Future<Output = Result<(), Refusal>> + Send {
        let amount = nanos(Amount::of("amount", amount));
        self.change(key, move |budget| budget.top_up(amount))
    }

    /// Forgets what one budget has spent in this period, and its top-ups.
    ///
    /// # Errors
    ///
    /// As for [`top_up`](Self::top_up).
    pub async fn reset(&self, key: Option<&str>) -> Result<(), Refusal> {
        self.change(key, Budget::reset).await
    }

    async fn change(&self, key: Option<&str>, change: impl Fn(&Budget)) -> Result<(), Refusal> {
        Budget::change_all(&[self.budgets.keyed().get(&self.key_of(key)?)?], change).await
    }

    fn key_of(&self, key: Option<&str>) -> Result<Key<'static>, Refusal> {
        let problem = match (key, self.has_keys()) {
            (Some(key), true) => return Ok(Key::given(key.into())),
            (None, false) => return Ok(Key::named(GLOBAL)),
            (Some(_), false) => "this layer has one budget, and no keys",
            (None, true) => "this layer has a budget for each key, so one must be named",
        };
        Err(Refusal::new(RefusalKind::LayerFailed, problem))
    }

    pub(crate) fn has_keys(&self) -> bool {
        self.budgets.settings.key.is_some()
    }

    pub(crate) fn period(&self) -> Duration {
        self.budgets.settings.per.length()
    }

    pub(crate) fn is_from_config(&self) -> bool {
        !self.budgets.settings.is_from_code
    }

    /// True if `new`, which is from a configuration, stands for this budget. One that was made in code
    /// with a budget for each key must not take a limit that was meant for all calls together.
    pub(crate) fn is_described_by(&self, new: &Self) -> bool {
        self.budgets.settings.is_like(&new.budgets.settings)
            && (self.is_from_config() || !self.has_keys())
    }

    /// Takes the limit of `new`, if that stands for this budget.
    pub(crate) fn reload(&self, new: &Self) {
        if self.is_described_by(new) {
            self.set_limit(new.budgets.settings.limit.0);
        }
    }

    /// The part of a `TenantLayer` that pays from the budgets of plans.
    pub(crate) fn of_plans(plans: Arc<PlanBudgets>, prices: Prices) -> Self {
        Self { budgets: Arc::new(Budgets::of_plans(plans, prices)) }
    }

    pub(crate) fn from_settings(settings: Settings, prices: Prices) -> Self {
        Self { budgets: Arc::new(Budgets::new(settings, prices)) }
    }

    /// The prices in use, which can be [replaced](Prices::replace) while running.
    pub fn prices(&self) -> &Prices {
        &self.budgets.quoter.prices
    }

    pub(crate) fn or_store(self, store: &Store) -> Self {
        if self.budgets.settings.store.is_some() {
            return self;
        }
        let shared = self.clone().with(|settings| settings.store = Some(store.clone()));
        self.budgets.successor.set(shared.budgets.clone());
        shared
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::clone(&self.budgets.settings);
        change(&mut settings);
        Self::from_settings(settings, self.budgets.quoter.prices.clone())
    }
}

impl_layer!(BudgetLayer);

impl Middleware for BudgetLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        self.budgets.keep_published();
        // Boxed, so that a call that goes on to wait for quota does not carry its size.
        let mut reservation = match Box::pin(self.budgets.reserve(call)).await {
            Ok(reservation) => reservation,
            Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
        };
        let mut reply = match reservation.as_mut().and_then(Reservation::take_unsent) {
            Some(unsent) => {
                let send = SendWatch::start(&call.state);
                unsent.until_sent(next.call(call), send).await?
            }
            None => next.call(call).await?,
        };
        if let Some(reservation) = reservation.filter(|_| reply.refusal().is_none()) {
            reply.on_end(|ending| reservation.settle(ending));
        }
        Ok(reply)
    }

    fn with_groups(&self) -> WithGroups {
        WithGroups::Passes
    }

    fn configure(&self, chain: &mut ChainSettings) {
        self.budgets.successor.note_applied();
        chain.keys.extend(self.budgets.settings.key.clone());
        if !self.budgets.settings.is_of_plans || !self.prices().is_empty() {
            chain.has_prices = true;
            chain.has_budget = true;
        }
    }
}

impl fmt::Debug for BudgetLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BudgetLayer").field(&self.budgets.settings).finish()
    }
}
