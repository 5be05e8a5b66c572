//! Stopping at a limit on spending.

mod fleet;
mod hold;
mod line;
mod settings;
mod wallet;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use parking_lot::Mutex;

use crate::admission::{Alert, Calendar, Sizes};
use crate::call::{Call, ChainSettings};
use crate::call::{InnerError, Middleware, Next, impl_layer};
use crate::call::{Refusal, RefusalKind, Reply};
use crate::endpoint::{self, DEFAULT_KEYS, GLOBAL, Keyed, OVERFLOW};
use crate::fleet::Store;
use crate::fleet::seam::FleetStore;
use crate::money::{Cost, Price, Prices};
use crate::provider::{Summary, Usage};
use crate::support::backlog::Backlog;
use crate::support::clock::Clock;
use crate::support::setting::{Count, Hook, Share, Wait, Window, setters};
use crate::support::telemetry::{self, Gauges, Publisher, Readings};
use hold::Hold;
pub(crate) use settings::Settings;
pub use wallet::BudgetSnapshot;
use wallet::Wallet;

/// Refuses calls with a 429 once a period's money is spent.
///
/// A call in flight holds what it would cost at its output cap, so a burst cannot run far past the
/// limit. While all that is left is held, other calls wait, in the order of their priority.
///
/// A model with no price is refused. A call to an API that the layers cannot read has no known
/// cost: it passes for as long as the budget lasts.
///
/// It belongs inside the cache, the routes and the retries. Then hits are still served, and each
/// attempt is priced by the model that it really goes to.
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
    shared: Arc<Shared>,
}

struct Shared {
    settings: Arc<Settings>,
    prices: Prices,
    wallets: Keyed<Wallet>,
    /// For each model, since all tenants can teach how long its answers are.
    sizes: Keyed<Mutex<Sizes>>,
    waiting: Backlog,
    clock: Clock,
    publisher: Publisher,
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
        /// How many keys have a budget of their own. Any more share one. The default is 10,000.
        max_budgets(budgets: u64) as Count;
        /// How long a call may wait for money that calls in flight hold. Zero refuses at once.
        ///
        /// In any case it is refused once nothing has been spent for 5 minutes of its wait.
        max_wait(time: Duration) as Wait;
        /// The memory that requests may take while they wait. The default is 2 GiB.
        max_queue_bytes(bytes: u64) as Count;
    }

    /// Gives each key a budget of its own, in place of one for all.
    ///
    /// The closure sees the request to the provider. Put the tenant in one of its extensions, which
    /// unlike a header is not sent.
    ///
    /// ```
    /// use tower_weir::{BudgetLayer, Price, Prices};
    ///
    /// #[derive(Clone)]
    /// struct Tenant(String);
    ///
    /// let prices = Prices::new().model("gpt-4.1", Price::new(2.0, 8.0));
    /// let budget = BudgetLayer::monthly(50.0, prices).key(|head| {
    ///     head.extensions.get::<Tenant>().map(|tenant| tenant.0.clone()).unwrap_or_default()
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
        self.shared.snapshot()
    }

    pub(crate) fn from_settings(settings: Settings, prices: Prices) -> Self {
        let shared = Shared {
            wallets: Keyed::new(settings.max_budgets),
            waiting: Backlog::new(settings.max_queue_bytes),
            settings: Arc::new(settings),
            prices,
            sizes: Keyed::new(DEFAULT_KEYS),
            clock: Clock::start(),
            publisher: Publisher::default(),
        };
        Self { shared: Arc::new(shared) }
    }

    pub(crate) fn prices(&self) -> &Prices {
        &self.shared.prices
    }

    pub(crate) fn or_store(self, store: &Store) -> Self {
        match self.shared.settings.store {
            Some(_) => self,
            None => self.with(|settings| settings.store = Some(store.clone())),
        }
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::clone(&self.shared.settings);
        change(&mut settings);
        Self::from_settings(settings, self.shared.prices.clone())
    }
}

impl_layer!(BudgetLayer);

impl Middleware for BudgetLayer {
    async fn call<E: InnerError>(&self, call: &mut Call, next: &Next<E>) -> Result<Reply, E> {
        self.shared.keep_published();
        let hold = match self.shared.hold(call).await {
            Ok(hold) => hold,
            Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
        };
        let mut reply = next.call(call).await?;
        if let Some(hold) = hold.filter(|_| reply.refusal().is_none()) {
            reply.on_end(|ending| hold.settle(ending));
        }
        Ok(reply)
    }

    fn configure(&self, intake: &mut ChainSettings) {
        intake.keys.extend(self.shared.settings.key.clone());
    }
}

impl Shared {
    /// `None` for a call that may go, and that costs nothing that we could count.
    async fn hold(&self, call: &Call) -> Result<Option<Hold>, Refusal> {
        let request = call.summary();
        let uses_tokens = request.model().is_some() || request.input > 0;
        if !uses_tokens && !request.is_stateful {
            return Ok(None);
        }
        if let Some(price) = self.price_of(request) {
            let model = request.model().unwrap_or_default();
            let sizes = self.sizes.get(model, || self.clock.now(), |_| Mutex::default());
            let most = sizes.lock().most(request);
            let amount = price.of(&most).map_or(0, Cost::nanos);
            let aside = self.wallet_of(call).hold(amount, call, &self.waiting).await?;
            return Ok(Some(Hold::new(aside, most, (price, sizes), call)));
        }
        if uses_tokens && !self.settings.allow_unpriced {
            let model = request.model().unwrap_or_default();
            let message =
                format!("the model {model:?} has no price, so the budget cannot count it");
            return Err(Refusal::new(RefusalKind::Unpriced, message));
        }
        self.wallet_of(call).hold(0, call, &self.waiting).await.map(|_| None)
    }

    fn price_of(&self, request: &Summary) -> Option<Price> {
        let any_use = Usage::new(1, request.format.generates().into());
        let price = self.prices.get(request.priced_as.as_deref(), request.model());
        price.filter(|price| price.of(&any_use).is_some()).copied()
    }

    fn wallet_of(&self, call: &Call) -> Arc<Wallet> {
        let key = self.settings.key.as_ref().map(|key| key.0(&call.head));
        let name = key.as_ref().map(|key| endpoint::disguise(key.as_bytes()));
        let make = |name: &str| {
            let key = key.as_deref().filter(|_| name != OVERFLOW).unwrap_or(name);
            Wallet::new(name, endpoint::abridged(key), self.settings.clone(), self.clock)
        };
        self.wallets.get(name.as_deref().unwrap_or(GLOBAL), || self.clock.now(), make)
    }

    fn snapshot(&self) -> Vec<BudgetSnapshot> {
        self.wallets.all(self.clock.now()).iter().map(|wallet| wallet.snapshot()).collect()
    }
}

impl Gauges for Shared {
    fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    fn publish(&self, readings: &mut Readings) -> bool {
        let fullest = self.snapshot().into_iter().max_by_key(|budget| budget.spent);
        let spent = fullest.as_ref().map(BudgetSnapshot::spent).unwrap_or_default();
        let share =
            if self.settings.nanos() == 0 { 1.0 } else { spent.as_f64() / self.settings.limit.0 };
        let kind = if self.settings.key.is_some() { "key" } else { "global" };
        let per = telemetry::label(&self.settings.per.to_string(), true);
        readings.set(&telemetry::BUDGET_USED, &[("kind", kind), ("per", per)], share);
        let resets_in = fullest.filter(|_| spent.as_picos() > 0).map(|it| it.resets_in_seconds);
        readings.expiry = resets_in.map(Duration::from_secs_f64);
        self.wallets.is_any_in_use()
    }
}

impl fmt::Debug for BudgetLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BudgetLayer").field(&self.shared.settings).finish()
    }
}
