//! The routes that are in force, and the members that they have.
//!
//! A table never changes. A change makes a new one, in which each member that stays keeps its state.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Extensions;

use super::target::Target;
use crate::call::{Member, MemberState};
use crate::support::setting::{ByModel, ConfigError};

#[derive(Clone, Debug, Default)]
pub(super) struct Table {
    pub(super) routes: ByModel<Arc<Route>>,
    states: BTreeMap<MemberId, Arc<MemberState>>,
}

#[derive(Debug)]
pub(super) struct Route {
    pub(super) entries: Vec<Entry>,
}

/// A target in its place in a route.
#[derive(Debug)]
pub(super) struct Entry {
    pub(super) target: Target,
    pub(super) member: Arc<Member>,
}

/// What makes two targets the same member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct MemberId {
    name: Arc<str>,
    model: Arc<str>,
    host: Option<String>,
}

impl MemberId {
    fn of(target: &Target) -> Self {
        let destination = &target.destination;
        let (name, model) = (target.name.text.clone(), destination.model.clone());
        Self { name, model, host: destination.host() }
    }
}

impl Route {
    pub(super) fn has_group(&self) -> bool {
        self.entries.iter().any(|entry| entry.target.group.is_some())
    }
}

/// Finds what is wrong with the targets of one route.
pub(super) fn check(model: &str, targets: &[Target]) -> Result<(), ConfigError> {
    if targets.is_empty() {
        return Err(ConfigError::new(format!("routes.{model:?}"), "must have at least one target"));
    }
    for (at, target) in targets.iter().enumerate() {
        let neighbours = targets[..at].iter().rev();
        let mut fellows =
            neighbours.take_while(|it| it.group.is_some() && it.group == target.group);
        if fellows.any(|fellow| MemberId::of(fellow) == MemberId::of(target)) {
            let problem = "has the host, the model and the name of another member of its group, so \
                           give each a `name` of its own";
            return Err(ConfigError::new(format!("routes.{model:?}[{at}]"), problem));
        }
    }
    Ok(())
}

impl Table {
    /// Sets a route whose targets have been checked.
    pub(super) fn set(&mut self, model: String, targets: Vec<Target>) {
        let entry_for = |target: Target| {
            let state = self.states.entry(MemberId::of(&target)).or_default().clone();
            Entry { member: Arc::new(target.member(state)), target }
        };
        let entries = targets.into_iter().map(entry_for).collect();
        self.routes.0.insert(model, Arc::new(Route { entries }));
    }

    /// The same routes, with none of the state.
    pub(super) fn afresh(&self) -> Self {
        let mut new = Self::default();
        new.set_all(self);
        new
    }

    /// Replaces every route by those of `other`.
    pub(super) fn set_all(&mut self, other: &Self) {
        self.routes.0.clear();
        for (model, route) in &other.routes.0 {
            self.set(model.clone(), route.entries.iter().map(|it| it.target.clone()).collect());
        }
    }

    /// A member has one lane, so it cannot have one limit in one route and another elsewhere.
    pub(super) fn check_limits(&self) -> Result<(), ConfigError> {
        let mut given = BTreeMap::new();
        for (model, route) in &self.routes.0 {
            for (at, Entry { target, .. }) in route.entries.iter().enumerate() {
                let Some(limits) = &target.limit else { continue };
                if *given.entry(MemberId::of(target)).or_insert(limits) != limits {
                    let problem = "differs from the limit that the same member has elsewhere";
                    return Err(ConfigError::new(format!("routes.{model:?}[{at}].limit"), problem));
                }
            }
        }
        Ok(())
    }

    /// Gives each member its limits, and lets go of the members that no route has any more. Where
    /// routes differ on a member's limits, the one for the model `newest` is right.
    pub(super) fn put_in_force(&mut self, newest: Option<&str>) {
        let newest = newest.and_then(|model| self.routes.0.get(model));
        let mut settings = BTreeMap::<_, Extensions>::new();
        for entry in self.routes.0.values().chain(newest).flat_map(|route| &route.entries) {
            let settings = settings.entry(MemberId::of(&entry.target)).or_default();
            if let Some(limits) = &entry.target.limit {
                settings.insert(limits.clone());
            }
        }
        self.states.retain(|id, state| {
            let settings = settings.remove(id);
            let is_kept = settings.is_some();
            settings.map_or_else(|| state.remove(), |settings| state.configure(settings));
            is_kept
        });
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.routes.0.values().flat_map(|route| &route.entries).map(|entry| &entry.target)
    }

    /// An entry for each member of a group, in the order of their names.
    pub(super) fn members(&self) -> impl Iterator<Item = &Entry> {
        let entries = self.routes.0.values().flat_map(|route| &route.entries);
        let members = entries.filter(|entry| entry.target.group.is_some());
        BTreeMap::from_iter(members.map(|it| (MemberId::of(&it.target), it))).into_values()
    }
}
