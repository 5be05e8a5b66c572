//! The limits on open connections, and their counts.
//!
//! A semaphore would not do: the pool's idle connections to one host would hold the permits that
//! another host waits for. So a host that waits has idle connections closed, and if all are
//! busy, those of better served hosts close when their calls end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{ConnectionState, Origin};
use crate::support::telemetry;

/// A connection returns to the pool a moment after its call ends. Waiting this long for it is
/// cheaper than opening another.
const RETURN: Duration = Duration::from_millis(2);

/// A connection that has been idle for less than this may be on its way to a waiting call.
const HANDOVER: Duration = Duration::from_millis(50);

/// The counts of a [`Client`](super::Client) and its clones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connections {
    open: usize,
    opened: u64,
    reused: u64,
}

impl Connections {
    /// Connections that are open or being opened now, busy or idle.
    pub fn open(&self) -> usize {
        self.open
    }

    /// Connections made so far.
    pub fn opened(&self) -> u64 {
        self.opened
    }

    /// Calls answered on a connection that had answered before.
    pub fn reused(&self) -> u64 {
        self.reused
    }
}

pub(super) struct Slots {
    pub(super) max_per_host: usize,
    pub(super) max: usize,
    table: Mutex<Table>,
    freed: Notify,
    checkouts: AtomicUsize,
    opened: AtomicU64,
    reused: AtomicU64,
}

#[derive(Default)]
struct Table {
    hosts: HashMap<Origin, Host>,
    open: usize,
}

#[derive(Default)]
struct Host {
    connections: Vec<Arc<ConnectionState>>,
    /// Only the first in this queue looks for room, however many calls wait.
    queue: Arc<tokio::sync::Mutex<()>>,
    /// When a connection last opened, which decides between hosts that have equally few.
    last_served: Option<Instant>,
}

impl Host {
    fn is_waiting(&self) -> bool {
        Arc::strong_count(&self.queue) > 1
    }

    /// The waiting host with the lowest rank gets the next slot.
    fn rank(&self) -> (usize, Option<Instant>) {
        (self.connections.len(), self.last_served)
    }
}

impl Slots {
    pub(super) fn new(max_per_host: usize, max: usize) -> Self {
        Self {
            max_per_host,
            max,
            table: Mutex::default(),
            freed: Notify::new(),
            checkouts: AtomicUsize::new(0),
            opened: AtomicU64::new(0),
            reused: AtomicU64::new(0),
        }
    }

    /// Waits until there is room for one more connection to `origin`.
    pub(super) async fn acquire(self: Arc<Self>, origin: Origin) -> Slot {
        let (queue, has_idle) = {
            let hosts = &mut self.table.lock().hosts;
            hosts.retain(|_, host| host.is_waiting() || !host.connections.is_empty());
            let host = hosts.entry(origin.clone()).or_default();
            (
                host.queue.clone(),
                host.connections.iter().any(|connection| connection.idle_since().is_some()),
            )
        };
        if has_idle {
            sleep(RETURN).await;
        }
        let _first = queue.lock().await;
        loop {
            let freed = self.freed.notified();
            if let Some(connection) = self.take_or_make_room(&origin) {
                return Slot { connection, slots: self.clone() };
            }
            // With no slot freed, a connection may still have been idle for long enough by then.
            let _ = timeout(HANDOVER, freed).await;
        }
    }

    fn take_or_make_room(&self, origin: &Origin) -> Option<Arc<ConnectionState>> {
        let Table { hosts, open } = &mut *self.table.lock();
        let host = hosts.get(origin)?;
        if host.connections.len() >= self.max_per_host {
            // The pool stops offering connections to a call once it has offered a dead one.
            close_longest_idle(host.connections.iter());
            return None;
        }
        let ahead = hosts.values().filter(|other| other.is_waiting() && other.rank() < host.rank());
        if *open + ahead.count() >= self.max {
            close_longest_idle(hosts.values().flat_map(|host| &host.connections));
            return None;
        }
        let connection = Arc::new(ConnectionState::new(origin.clone()));
        let host = hosts.get_mut(origin)?;
        host.connections.push(connection.clone());
        host.last_served = Some(Instant::now());
        *open += 1;
        Some(connection)
    }

    /// True if `connection` should close after its next call, to make room for a host with fewer.
    pub(super) fn is_owed_to_another_host(&self, connection: &ConnectionState) -> bool {
        let Table { hosts, open } = &*self.table.lock();
        if *open < self.max {
            return false;
        }
        let own = hosts.get(&connection.origin).map_or(0, |host| host.connections.len());
        let mut waiting = hosts.values().filter(|host| host.is_waiting());
        waiting.any(|host| host.connections.is_empty() || host.connections.len() + 1 < own)
    }

    /// Runs `poll`, which may take a connection from the pool and must then claim it.
    pub(super) fn checkout<T>(&self, poll: impl FnOnce() -> T) -> T {
        struct Done<'a>(&'a AtomicUsize);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.checkouts.fetch_add(1, SeqCst);
        let _done = Done(&self.checkouts);
        poll()
    }

    pub(super) fn count_opened(&self) {
        self.opened.fetch_add(1, Relaxed);
        telemetry::CONNECTIONS_OPENED.add(&[], 1);
    }

    pub(super) fn count_reused(&self) {
        self.reused.fetch_add(1, Relaxed);
        telemetry::CONNECTIONS_REUSED.add(&[], 1);
    }

    pub(super) fn connections(&self) -> Connections {
        Connections {
            open: self.table.lock().open,
            opened: self.opened.load(Relaxed),
            reused: self.reused.load(Relaxed),
        }
    }
}

fn close_longest_idle<'a>(connections: impl Iterator<Item = &'a Arc<ConnectionState>>) {
    let idle = connections.filter_map(|connection| Some((connection.idle_since()?, connection)));
    if let Some((since, connection)) = idle.min_by_key(|(since, _)| *since)
        && since.elapsed() >= HANDOVER
    {
        connection.ask_to_close();
    }
}

/// The room for one connection, given back when it is dropped.
pub(super) struct Slot {
    pub(super) connection: Arc<ConnectionState>,
    slots: Arc<Slots>,
}

impl Slot {
    /// True if no call has this connection, not even one that has yet to claim it.
    pub(super) fn is_surely_idle(&self) -> bool {
        self.slots.checkouts.load(SeqCst) == 0 && self.connection.idle_since().is_some()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        {
            let Table { hosts, open } = &mut *self.slots.table.lock();
            *open -= 1;
            if let Some(host) = hosts.get_mut(&self.connection.origin) {
                host.connections.retain(|connection| !Arc::ptr_eq(connection, &self.connection));
            }
        }
        self.slots.freed.notify_waiters();
    }
}
