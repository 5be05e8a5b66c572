//! What all clones of a route layer share, and changing that while calls are under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::request::Parts;
use parking_lot::RwLock;
use tokio::sync::Notify;

use super::accounts::Accounts;
use super::hedge::Allowance;
use super::table::{Route, Table};
use super::target::Target;
use crate::call::Routing;
use crate::provider::Summary;
use crate::support::setting::Count;

pub(super) struct Routes {
    pub(super) table: RwLock<Table>,
    /// Calls that still wait for quota listen to this, so that they can follow a new route.
    pub(super) on_change: Notify,
    pub(super) accounts: Arc<Accounts>,
    pub(super) hedges: Allowance,
    /// These are asked for every call, even one that the cache answers, so they take no lock.
    has_conditions: AtomicBool,
    has_groups: AtomicBool,
}

impl Routes {
    pub(super) fn new(table: Table, max_references: Count) -> Arc<Self> {
        let routes = Self {
            table: RwLock::new(table),
            on_change: Notify::new(),
            accounts: Accounts::new(max_references),
            hedges: Allowance::default(),
            has_conditions: false.into(),
            has_groups: false.into(),
        };
        routes.change(None, |_| {});
        Arc::new(routes)
    }

    pub(super) fn route_for(&self, request: &Summary) -> Option<Arc<Route>> {
        self.table.read().routes.get(request.model_to_route()).cloned()
    }

    /// `newest` is the model whose route `change` sets, if it sets only one.
    pub(super) fn change(&self, newest: Option<&str>, change: impl FnOnce(&mut Table)) {
        let mut table = self.table.write();
        change(&mut table);
        table.put_in_force(newest);
        self.has_conditions.store(table.targets().any(Target::has_condition), Relaxed);
        self.has_groups.store(table.targets().any(|target| target.group.is_some()), Relaxed);
        drop(table);
        self.on_change.notify_waiters();
    }
}

impl Routing for Routes {
    fn has_conditions(&self) -> bool {
        self.has_conditions.load(Relaxed)
    }

    fn has_groups(&self) -> bool {
        self.has_groups.load(Relaxed)
    }

    fn conditions_met(&self, head: &Parts, body: &[u8], request: &Summary) -> Vec<bool> {
        let Some(route) = self.route_for(request) else { return Vec::new() };
        let targets = route.entries.iter().map(|entry| &entry.target);
        // The digests of stored answers were made with the host's say included.
        let is_met = |target: &Target| {
            target.takes(head, body, request)
                && !(request.is_bound_to_host()
                    && !route.has_group()
                    && target.destination.is_abroad(head))
        };
        targets.filter(|target| target.has_condition()).map(is_met).collect()
    }
}
