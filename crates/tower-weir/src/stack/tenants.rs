//! The layer for tenants, which joins the parts that find a plan and apply it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::request::Parts;
use tower::BoxError;

use crate::admission::{Alert, Plan};
use crate::call::{Chain, InnerError, Naming, Refusal, RefusalKind, Tenant, impl_layer};
use crate::fleet::protocol::FleetStore;
use crate::fleet::{LayerName, Store};
use crate::layers::budget::{self, BudgetLayer, PlanBudgets, Spending};
use crate::layers::rate_limit::{PlanLimitSettings, PlanLimits};
use crate::layers::tenant::{LatestPlans, Plans, Settings, lookup_fn};
use crate::money::Prices;
use crate::support::setting::{
    Amount, ConfigError, Count, Header, Hook, Share, Span, Wait, setters,
};
use crate::support::successor::Successor;

/// Finds out which customer, or [`Tenant`], each call is for, and applies that tenant's [`Plan`].
///
/// A plan gives each of its tenants its own limits and budgets, and a weight for its fair share of
/// the quota. Plans come from a table that you build with [`plan`](Self::plan), or from a
/// [`lookup`](Self::lookup) in your database. [`spending`](Self::spending) reads what a tenant has
/// spent.
///
/// The tenant is taken from the request's `Tenant` extension, or else from your
/// [closure](Self::tenant), or else from a [header](Self::header). If you want only fair shares and
/// no plans, the extension is enough, and you do not need this layer.
///
/// # Where it goes
///
/// Give it to [`WeirLayer::with_tenants`](crate::WeirLayer::with_tenants), which puts each of its
/// parts in the right place. In a stack of your own, put it above the other layers. There it also
/// counts the requests that a cache answers, and it prices each call once, by the model that the
/// caller named.
///
/// # Example
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower::BoxError> {
/// # let provider = weir_sim::Sim::builder().instant().build();
/// # let mut request = weir_sim::Chat::sized(1000, 500).model("gpt-4.1").request();
/// use tower::{Layer, ServiceExt};
/// use tower_weir::{Limits, Plan, Price, Prices, Tenant, TenantLayer, WeirLayer};
///
/// let tenants = TenantLayer::new()
///     .prices(Prices::new().model("gpt-4.1", Price::new(2.0, 8.0)))
///     .plan("free", Plan::new().limit(Limits::new().rpm(20)).monthly_budget(5.0))
///     .plan("pro", Plan::new().weight(4.0).members(["acme"]))
///     .default_plan("free");
/// let client = WeirLayer::new().with_tenants(tenants.clone()).layer(provider);
///
/// request.extensions_mut().insert(Tenant::new("initech"));
/// client.oneshot(request).await?.into_body().bytes().await?;
/// assert_eq!(tenants.spending("initech").await?.spent().to_string(), "0.006");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct TenantLayer {
    settings: Arc<Settings>,
    naming: Arc<Naming>,
    plans: Plans,
    limits: PlanLimits,
    spent: Arc<PlanBudgets>,
    /// Prices each attempt, and pays from `spent`.
    budget: BudgetLayer,
    successor: Arc<Successor<Self>>,
}

/// Building it.
impl TenantLayer {
    /// A layer with no plans, in which every tenant has a weight of 1 and no limit of its own.
    pub fn new() -> Self {
        Self::from_settings(Settings::default(), Prices::new())
    }

    /// Names the tenant by this header, which is not sent on. Whoever can set it can be any tenant,
    /// so it must come from something that you trust.
    pub fn header(self, name: HeaderName) -> Self {
        self.with(|settings| settings.header = Some(Header(name)))
    }

    /// Names the tenant by a closure, as from the user that your authentication has found.
    pub fn tenant(self, name: impl Fn(&Parts) -> Option<Tenant> + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.closure = Some(Hook(Arc::new(name))))
    }

    /// Adds a plan to the table. Its members leave any other plan.
    pub fn plan(self, name: impl Into<String>, plan: Plan) -> Self {
        self.with(|settings| {
            let moved = std::collections::HashSet::<_>::from_iter(&plan.members);
            for other in settings.plans.values_mut() {
                other.members.retain(|member| !moved.contains(member));
            }
            settings.plans.insert(name.into(), plan);
        })
    }

    /// The plan of every tenant that has no other, and of the calls with no name.
    ///
    /// # Panics
    ///
    /// If [`plan`](Self::plan) has not been called with the same name.
    #[track_caller]
    pub fn default_plan(self, name: &str) -> Self {
        assert!(self.settings.plans.contains_key(name), "the plan {name:?} must be added first");
        self.with(|settings| settings.default_plan = Some(name.into()))
    }

    /// Asks `lookup` for each tenant's plan, as from a database. With `None`, the table decides.
    ///
    /// If it fails, the tenant keeps the plan that was last found for it. One for which none is
    /// remembered gets its plan in the table, or the default plan. With neither, its calls are refused
    /// as [`PlanUnavailable`](crate::RefusalKind::PlanUnavailable). The lookup is tried again after a
    /// second.
    pub fn lookup<F, E>(self, lookup: impl Fn(Tenant) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Plan>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.with(|settings| settings.lookup = Some(lookup_fn(lookup)))
    }

    /// The prices that budgets go by. With none, a [`WeirLayer`](crate::WeirLayer) gives its meter's.
    pub fn prices(self, prices: Prices) -> Self {
        Self::from_settings(Settings::clone(&self.settings), prices)
    }

    setters! {
        /// How long the answer of a [lookup](Self::lookup) is used. The default is 60 s.
        lookup_ttl(ttl: Duration) as Wait;
        /// How long a lookup may take before it has failed. The default is 2 s.
        lookup_timeout(timeout: Duration) as Span;
        /// Lets tenants share cached answers and flights. The tenant whose call is sent pays for it.
        share_answers(share: bool);
        /// As [`BudgetLayer::allow_unpriced`], for the budgets of plans.
        allow_unpriced(allow: bool);
        /// As [`BudgetLayer::refuse_uncounted`], for the budgets of plans.
        refuse_uncounted(refuse: bool);
        /// How many tenants' counts are kept. The calls of any more are refused. The default is
        /// 1,000,000.
        max_tenants(tenants: u64) as Count;
        /// The memory that requests may take while they wait for their plans. The default is 2 GiB.
        max_queue_bytes(bytes: u64) as Count;
        /// Keeps these tenants' counts apart, in a [`store`](Self::store), from another layer's.
        name(name: &str) as LayerName;
    }

    /// Warns when a tenant's spending rises past each of these shares of a budget, once in a period.
    #[track_caller]
    pub fn alert_at(self, shares: impl IntoIterator<Item = f64>) -> Self {
        let shares = Share::all_of("alert_at", shares);
        self.with(|settings| settings.alert_at = shares)
    }

    /// Calls `on_alert` with each of those warnings, whose key is the tenant's name.
    pub fn on_alert(self, on_alert: impl Fn(&Alert) + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.on_alert = Some(Hook(Arc::new(on_alert))))
    }

    /// Shares the tenants' limits and budgets with every process that has the same `store`, which
    /// comes from the `tower-weir-redis` crate.
    pub fn store(self, store: impl FleetStore) -> Self {
        self.with(|settings| settings.store = Some(Hook(Arc::new(store))))
    }

    pub(super) fn from_settings(settings: Settings, prices: Prices) -> Self {
        let Settings { max_tenants, max_queue_bytes, name, store, .. } = settings.clone();
        let spent = Arc::new(PlanBudgets::new(budget::Settings {
            allow_unpriced: settings.allow_unpriced,
            refuse_uncounted: settings.refuse_uncounted,
            alert_at: settings.alert_at.clone(),
            on_alert: settings.on_alert.clone(),
            max_budgets: max_tenants,
            max_queue_bytes,
            name: name.clone(),
            store: store.clone(),
            ..budget::Settings::of_plans()
        }));
        Self {
            naming: Arc::new(settings.naming()),
            plans: Plans::new(&settings),
            limits: PlanLimits::new(PlanLimitSettings {
                max_tenants,
                max_queue_bytes,
                name,
                store,
            }),
            budget: BudgetLayer::of_plans(spent.clone(), prices),
            spent,
            successor: Arc::new(Successor::new()),
            settings: Arc::new(settings),
        }
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::clone(&self.settings);
        change(&mut settings);
        Self::from_settings(settings, self.budget.prices().clone())
    }
}

/// Reading and changing it while it runs. An empty name stands for the calls that have none.
impl TenantLayer {
    /// What a tenant has spent. With a store, this is the whole fleet's count, read afresh.
    ///
    /// # Errors
    ///
    /// If the store cannot be reached, no [lookup](Self::lookup) of the tenant's plan has succeeded,
    /// or the name is too long to be a tenant's.
    pub async fn spending(&self, tenant: &str) -> Result<Spending, Refusal> {
        let plan = self.plan_of(tenant).await?;
        self.in_use().spent.spending(tenant, plan.as_deref()).await
    }

    /// Adds `amount` to each of a tenant's budgets, until the end of its period.
    ///
    /// # Errors
    ///
    /// As for [`reset`](Self::reset), or if the tenant has no budget.
    #[track_caller]
    pub fn top_up(
        &self,
        tenant: &str,
        amount: f64,
    ) -> impl Future<Output = Result<(), Refusal>> + Send {
        let amount = Amount::of("amount", amount);
        async move {
            let plan = self.plan_of(tenant).await?;
            self.in_use().spent.top_up(tenant, plan.as_deref(), amount).await
        }
    }

    /// Forgets what a tenant has spent in the current periods, and its top-ups.
    ///
    /// # Errors
    ///
    /// As for [`spending`](Self::spending), or if `max_tenants` is reached. Nothing is changed then.
    pub async fn reset(&self, tenant: &str) -> Result<(), Refusal> {
        let plan = self.plan_of(tenant).await?;
        self.in_use().spent.reset(tenant, plan.as_deref()).await
    }

    /// Adds or replaces a plan in this process's table. It keeps the members that it had, and gains
    /// those that it lists. What they have spent still counts.
    pub fn set_plan(&self, name: &str, plan: Plan) {
        self.plans.set_plan(name, plan);
        self.follow_all();
    }

    /// Moves a tenant to a plan in this process's table. What it has spent still counts.
    ///
    /// # Errors
    ///
    /// If the table has no plan of this name.
    pub fn set_member(&self, tenant: &str, plan: &str) -> Result<(), ConfigError> {
        if !self.plans.set_member(tenant, plan) {
            return Err(ConfigError::new("tenants.plans", format!("has no plan {plan:?}")));
        }
        self.follow(tenant);
        Ok(())
    }

    /// [Looks up](Self::lookup) a tenant's plan now, since it has changed. Other processes see the
    /// change once their [`lookup_ttl`](Self::lookup_ttl) is over, and so does this one at its next
    /// try if the lookup fails.
    pub async fn refresh(&self, tenant: &str) {
        self.plans.expire(tenant);
        _ = self.plan_of(tenant).await;
        self.follow(tenant);
    }

    /// Takes over the plans, their members and the default plan of `new`.
    pub(super) fn reload(&self, new: &Self) {
        self.plans.replace_table(&new.plans);
        self.follow_all();
    }

    /// True if some budget would still go by the prices after a reload that brings the table `new`.
    pub(super) fn needs_prices(&self, new: Option<&Self>) -> bool {
        let may_be_looked_up = self.settings.lookup.is_some() && !self.current_prices().is_empty();
        may_be_looked_up || new.unwrap_or(self).plans.has_budgets_in_table()
    }

    /// Unlike a call, this does not make do with the table if the lookup fails. A usage page would
    /// show another plan's figures, and a top-up would go to its budgets.
    async fn plan_of(&self, tenant: &str) -> Result<Option<Arc<Plan>>, Refusal> {
        let tenant = Tenant::new(tenant).checked();
        let tenant =
            tenant.map_err(|bad| Refusal::new(RefusalKind::UnreadableRequest, bad.to_string()))?;
        self.plans.plan_of(tenant.as_ref()).await.map_err(|unknown| unknown.refusal())
    }

    /// Applies a changed plan to the calls that are waiting for the old one's limits and budgets.
    fn follow(&self, tenant: &str) {
        if let Ok(plan) = self.plans.last_plan_of(tenant) {
            self.in_use().limits.follow(tenant, plan.as_ref());
            self.in_use().spent.follow(tenant, plan.as_deref());
        }
    }

    fn follow_all(&self) {
        let Self { limits, spent, .. } = self.in_use();
        for tenant in limits.tenants().into_iter().chain(spent.waiting_tenants()) {
            self.follow(&tenant);
        }
    }

    /// The layer whose counts calls go by. It has the same plans as this one.
    fn in_use(&self) -> &Self {
        self.successor.get().unwrap_or(self)
    }
}

/// Its parts, for a stack to place.
impl TenantLayer {
    pub(super) fn current_prices(&self) -> &Prices {
        self.budget.prices()
    }

    /// Takes on the stack's prices if it has none, and its limiter's `max_wait`. What is counted stays
    /// shared with the layer's clones.
    pub(super) fn within_stack(mut self, prices: &Prices, max_wait: Option<Wait>) -> Self {
        if self.current_prices().is_empty() && !prices.is_empty() {
            self.budget = BudgetLayer::of_plans(self.spent.clone(), prices.clone());
        }
        self.limits.max_wait = max_wait;
        self
    }

    pub(super) fn or_store(self, store: &Store) -> Self {
        if self.settings.store.is_some() {
            return self;
        }
        let shared = self.clone().with(|settings| settings.store = Some(store.clone()));
        let shared = Self { plans: self.plans, ..shared };
        self.successor.set(shared.clone());
        shared
    }

    /// Has `chain` name each call as it enters.
    pub(super) fn naming<E: InnerError>(&self, chain: Chain<E>) -> Chain<E> {
        chain.configured(|settings| settings.name_with(&self.naming))
    }

    /// Puts the parts on top that find a call's plan, and wait for its limits.
    pub(super) fn limiting<E: InnerError>(&self, chain: Chain<E>) -> Chain<E> {
        chain.under(&self.limits).under(&self.plans)
    }

    /// Puts the part on top that pays from the plan's budgets.
    pub(super) fn paying<E: InnerError>(&self, chain: Chain<E>) -> Chain<E> {
        self.successor.note_applied();
        chain.under(&self.budget).under(&LatestPlans(self.plans.clone()))
    }
}

impl_layer!(TenantLayer, |layer, inner| layer
    .naming(layer.limiting(layer.paying(Chain::over(inner)))));

impl Default for TenantLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for TenantLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TenantLayer").field(&self.settings).finish()
    }
}
