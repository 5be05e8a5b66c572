//! The records as a server that a test can slow down, stop and flush, and a process's way to it.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::exchange::{self, Records};
use crate::fleet::protocol::{Answer, Exchange, FleetStore, Health, Millis, Phase, TICK};
use crate::fleet::time::millis;
use crate::support::clock::Clock;

/// As with Redis, the processes get this long to report what they spent during an outage.
const RESUMING: Duration = TICK.saturating_mul(2);
/// The deadline of an exchange that a process is told, unless the server is slower than that.
const TIMEOUT: Duration = Duration::from_millis(100);

/// Stands in for a Redis server. Clones are the same server.
#[derive(Clone, Debug)]
pub struct MemoryServer(Arc<Server>);

#[derive(Debug)]
struct Server {
    id: u64,
    clock: Clock,
    /// The Unix time when the clock started. From then on only tokio's time counts.
    started: Duration,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    records: Records,
    processes: u64,
    round_trip: Duration,
    is_down: bool,
    resuming_until: Option<Instant>,
    outages: u64,
    losses: u64,
    lost_at: Millis,
    exchanges: u64,
}

/// One process's connection to a [`MemoryServer`].
#[derive(Clone, Debug)]
pub struct MemoryStore {
    server: MemoryServer,
    refuses: bool,
}

impl MemoryServer {
    /// A server with no records, which answers at once.
    pub fn new() -> Self {
        let (clock, id) = (Clock::start(), RandomState::new().hash_one(()));
        let started = clock.unix(clock.now());
        Self(Arc::new(Server { id, clock, started, state: Mutex::default() }))
    }

    /// Adds a process to the fleet.
    pub fn connect(&self) -> MemoryStore {
        self.0.state.lock().processes += 1;
        MemoryStore { server: self.clone(), refuses: false }
    }

    /// Makes each exchange take this long.
    pub fn set_round_trip(&self, time: Duration) {
        self.0.state.lock().round_trip = time;
    }

    /// Begins an outage.
    pub fn stop(&self) {
        let mut state = self.0.state.lock();
        state.outages += u64::from(!state.is_down);
        state.is_down = true;
    }

    /// Ends an outage.
    pub fn resume(&self) {
        let mut state = self.0.state.lock();
        state.is_down = false;
        state.resuming_until = Some(Instant::now() + RESUMING);
    }

    /// Loses every record, in a way that the processes notice.
    pub fn flush(&self) {
        let mut state = self.0.state.lock();
        state.records.clear();
        state.losses += 1;
        state.lost_at = self.now();
    }

    /// Loses every record with no other sign, as a full Redis does that may evict keys.
    pub fn evict(&self) {
        self.0.state.lock().records.clear();
    }

    fn now(&self) -> Millis {
        millis(self.0.started + self.0.clock.now())
    }

    /// How many exchanges it has done.
    pub fn exchanges(&self) -> u64 {
        self.0.state.lock().exchanges
    }

    /// Does an exchange as if the time were `now`. `None` if that fails.
    pub fn exchange_at(&self, exchange: &Exchange, now: Millis) -> Option<Answer> {
        let mut state = self.0.state.lock();
        if state.is_down {
            return None;
        }
        state.exchanges += 1;
        exchange::run(&mut state.records, exchange, now)
    }
}

impl Default for MemoryServer {
    fn default() -> Self {
        Self::new()
    }
}

impl MemoryStore {
    /// Has calls refused while the server is down.
    #[must_use]
    pub fn refusing_when_down(self) -> Self {
        Self { refuses: true, ..self }
    }
}

impl FleetStore for MemoryStore {
    fn exchange<'a>(&'a self, exchange: &'a Exchange) -> BoxFuture<'a, Option<Answer>> {
        Box::pin(async move {
            let one_way = self.server.0.state.lock().round_trip / 2;
            travel(one_way).await;
            let answer = self.server.exchange_at(exchange, self.now());
            travel(one_way).await;
            // An outage that began meanwhile loses the answer to an exchange that was done.
            answer.filter(|_| !self.server.0.state.lock().is_down)
        })
    }

    fn health(&self) -> Health {
        let state = self.server.0.state.lock();
        let phase = match state.resuming_until {
            _ if state.is_down => Phase::Down,
            Some(until) if Instant::now() < until => Phase::Resuming,
            _ => Phase::Sharing,
        };
        Health {
            phase,
            outages: state.outages,
            losses: state.losses,
            lost_at: state.lost_at,
            processes: state.processes,
            refuses: self.refuses,
            timeout: TIMEOUT.max(2 * state.round_trip),
        }
    }

    fn now(&self) -> Millis {
        self.server.now()
    }

    fn fleet_id(&self) -> u64 {
        self.server.0.id
    }
}

/// Other tasks run while a message is on its way, however short that is.
async fn travel(time: Duration) {
    if time.is_zero() { tokio::task::yield_now().await } else { sleep(time).await }
}
