//! All the lanes of one layer, and which of them a call belongs to.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::account::Account;
use super::fleet::Fallback;
use super::global::Global;
use super::lane::{Lane, Names};
use super::queue::Room;
use super::settings::{Settings, Tables};
use crate::call::Call;
use crate::endpoint::{self, DEFAULT_KEYS, Keyed, OVERFLOW};
use crate::provider::Host;
use crate::support::backlog::{self, Backlog};
use crate::support::clock::Clock;
use crate::support::setting::{ByModel, Count};
use crate::support::telemetry::Publisher;

const DEFAULT_QUEUE: Count = Count(100_000);

pub(super) struct Limiter {
    pub(super) common: Arc<Common>,
    pub(super) lanes: Keyed<Lane>,
    /// The name of the pool that a model is in.
    pub(super) pools: ByModel<Option<String>>,
    pub(super) publisher: Publisher,
}

/// What all lanes share.
pub(super) struct Common {
    pub(super) settings: Settings,
    pub(super) tables: Mutex<Tables>,
    pub(super) global: Global,
    /// For the global limits.
    pub(super) fallback: Mutex<Fallback>,
    pub(super) room: Room,
    /// Numbers the calls that have had to wait.
    pub(super) arrivals: AtomicU64,
    pub(super) clock: Clock,
}

impl Limiter {
    pub(super) fn new(settings: Settings) -> Self {
        let clock = Clock::start();
        let mut pools = ByModel::default();
        // A model's own table wins over a pattern in a pool.
        pools.0.extend(settings.models.0.keys().map(|model| (model.clone(), None)));
        for pool in &settings.pools {
            pools.0.extend(pool.models.iter().map(|model| (model.clone(), Some(pool.name()))));
        }
        let room = Room {
            max_len: settings.max_queue.unwrap_or(DEFAULT_QUEUE).as_usize(),
            backlog: Backlog::new(settings.max_queue_bytes.unwrap_or(backlog::DEFAULT_BYTES)),
        };
        let lanes = Keyed::new(settings.max_lanes.unwrap_or(DEFAULT_KEYS));
        let global =
            Global::new(Account::new(settings.global.clone(), settings.own_alerts(), clock));
        let tables = Mutex::new(Tables::new(&settings));
        let (fallback, arrivals) = Default::default();
        let common = Common { settings, tables, global, fallback, room, arrivals, clock };
        Self { common: Arc::new(common), lanes, pools, publisher: Publisher::default() }
    }

    pub(super) fn lane_of(&self, call: &Call) -> Arc<Lane> {
        let (settings, request) = (&self.common.settings, call.summary());
        if let Some(key) = settings.key.as_ref().map(|key| key.0(&call.head)) {
            // An inbound caller can name any host.
            let host = if settings.is_inbound { "" } else { request.host() };
            return self.lane(&endpoint::disguise(key.as_bytes()), &key, host, None);
        }
        let pool = self.pools.get(request.model()).and_then(Option::as_deref);
        let mut name = match pool {
            Some(pool) => Cow::Owned(format!("{}/{pool}", request.host())),
            None => Cow::Borrowed(request.host_and_model()),
        };
        if settings.per_credential {
            let credential = call.credential().unwrap_or_default();
            name.to_mut().push_str(&endpoint::disguise(credential));
        }
        self.lane(&name, &name, request.host(), pool.or(request.model()))
    }

    fn lane(&self, name: &str, key: &str, host: &str, model: Option<&str>) -> Arc<Lane> {
        let make = |name: &str| {
            let (key, host, model) =
                if name == OVERFLOW { (name, "", None) } else { (key, host, model) };
            let names = Names {
                lane: name.into(),
                key: endpoint::abridged(key),
                model: model.map(Box::from),
            };
            Lane::new(names, Host::of(host), self.common.clone())
        };
        self.lanes.get(name, || self.common.clock.now(), make)
    }

    /// Changes the limits of every lane.
    pub(super) fn configure(&self, change: impl FnOnce(&mut Tables)) {
        change(&mut self.common.tables.lock());
        for lane in self.lanes.all(self.common.clock.now()) {
            lane.loosen(|state, now| {
                let limits = self.common.tables.lock().limits_of(lane.names.model.as_deref());
                state.ledger.account.configure(limits, now);
            });
        }
    }
}
