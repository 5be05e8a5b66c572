//! What the layers of one chain settle among themselves when the chain is built.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, Uri};

use super::inspection::Inspection;
use super::tenant::Naming;
use crate::body::ReadingBound;
use crate::provider::Summary;
use crate::support::backlog;
use crate::support::setting::Hook;
use crate::support::store::Store;

/// A user's way to tell one lane, circuit or budget from another.
pub(crate) type KeyFn = Hook<dyn Fn(&Parts) -> String + Send + Sync>;

/// What the other layers must know of a route layer's routes, which can change while running.
pub(crate) trait Routing: Send + Sync {
    /// True if some target takes only certain calls.
    fn has_conditions(&self) -> bool;

    /// Says for each condition of a request's route whether the request meets it.
    fn conditions_met(&self, head: &Parts, body: &[u8], request: &Summary) -> Vec<bool>;

    /// True if calls are spread over members, so that their prompts need fingerprints.
    fn has_groups(&self) -> bool;
}

/// What the scan must know of a limiter, whose limits can change while running.
pub(crate) trait ForecastsCache: Send + Sync {
    /// True if cached input may be free at this address, so that prompts need fingerprints.
    fn forecasts_cache_at(&self, uri: &Uri) -> bool;
}

/// A body of fewer bytes has too short a prompt for a provider to cache.
const SHORTEST_CACHED: usize = 2048;

/// Each layer adds to these in `Middleware::configure`, and every call of the chain carries them.
#[derive(Clone, Default)]
pub(crate) struct ChainSettings {
    inspection: Option<Arc<Inspection>>,
    /// The header that a call's priority is read from.
    pub(crate) priority_header: Option<HeaderName>,
    /// How calls are given their tenants, by each layer that does so, from the outermost on.
    pub(crate) namings: Vec<Arc<Naming>>,
    /// The time limit of a `DeadlineLayer` at the top of the chain, which also covers reading the
    /// request. One further down does not, since it limits only what is below it.
    pub(crate) total: Option<Duration>,
    /// The limiter's bound on the requests that are still being read.
    pub(crate) reading_bound: Option<Arc<ReadingBound>>,
    /// A layer in the chain has prices, so it matters which model a call is for.
    pub(crate) has_prices: bool,
    pub(crate) has_budget: bool,
    /// The service below this chain is known to lead to more of our layers, which then ask streams
    /// for their usage. A layer in between sees the request as its caller made it.
    pub(crate) leaves_asking_to_others: bool,
    /// The cache's store, for a layer that can keep the parts of an answer.
    pub(crate) store: Option<Arc<Store>>,
    /// The closures that tell lanes, circuits and budgets apart. Calls that differ in one of them
    /// must not be merged.
    pub(crate) keys: Vec<KeyFn>,
    /// Calls that differ in the conditions that they meet go to different targets, and so must not
    /// share an answer.
    pub(crate) routes: Vec<Arc<dyn Routing>>,
    pub(crate) limiters: Vec<Arc<dyn ForecastsCache>>,
}

impl ChainSettings {
    pub(crate) fn inspection(&self) -> &Inspection {
        static DEFAULT: LazyLock<Inspection> = LazyLock::new(Inspection::default);
        self.inspection.as_deref().unwrap_or_else(|| &DEFAULT)
    }

    /// Chains that have no limiter share one bound of the default size.
    pub(super) fn reading_bound(&self) -> &ReadingBound {
        static DEFAULT: LazyLock<ReadingBound> =
            LazyLock::new(|| ReadingBound::new(backlog::DEFAULT_BYTES));
        self.reading_bound.as_deref().unwrap_or_else(|| &DEFAULT)
    }

    /// Adds the settings of an `InspectLayer` that stands above all that were added before.
    pub(crate) fn inspect_with(&mut self, outer: &Arc<Inspection>) {
        self.inspection = Some(match &self.inspection {
            Some(inner) if !Arc::ptr_eq(inner, outer) => Arc::new(inner.within(outer)),
            _ => outer.clone(),
        });
    }

    /// Takes on what a chain above a foreign layer has set for all the layers below it.
    pub(super) fn inherit(self: &mut Arc<Self>, above: &Self) {
        if let Some(outer) = above.inspection.as_ref().filter(|_| !self.reads_like(above)) {
            Arc::make_mut(self).inspect_with(outer);
        }
        if self.store.is_none() && above.store.is_some() {
            Arc::make_mut(self).store.clone_from(&above.store);
        }
        if self.namings.is_empty() && above.shares_answers() {
            Arc::make_mut(self).namings.clone_from(&above.namings);
        }
    }

    /// Adds a way to name calls, which comes before all that were added before.
    pub(crate) fn name_with(&mut self, naming: &Arc<Naming>) {
        self.namings.insert(0, naming.clone());
        // A batch layer above a foreign layer does not know the names, and must not mix tenants.
        let naming = naming.clone();
        self.keys.push(Hook(Arc::new(move |head: &Parts| {
            let tenant = naming.tenant_of(head).ok().flatten();
            tenant.map_or_else(String::new, |tenant| tenant.name().into())
        })));
    }

    /// True if the user wants tenants to share answers.
    pub(super) fn shares_answers(&self) -> bool {
        !self.namings.is_empty() && self.namings.iter().all(|naming| naming.shares_answers)
    }

    /// True if a scan should take the fingerprints of the prompt's prefixes.
    pub(super) fn wants_prefixes(&self, uri: &Uri, body_len: usize) -> bool {
        let forecasts_cache = || self.limiters.iter().any(|it| it.forecasts_cache_at(uri));
        self.routes.iter().any(|routes| routes.has_groups())
            || (body_len >= SHORTEST_CACHED && forecasts_cache())
    }

    /// True if both read a request in the same way, so that one scan serves both.
    pub(super) fn reads_like(&self, other: &Self) -> bool {
        std::ptr::eq(self.inspection(), other.inspection())
    }
}
