//! Cached answers, and the leases under which one process fetches each.

use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use redis::{AsyncCommands, RedisResult, Script};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tower_weir::__fleet::LEASE;
use tower_weir::{CacheStore, Identity, Lease};

use crate::bid::Bid;
use crate::server::{Server, Traffic, unique};
use crate::store::RedisStore;

/// The waits, in milliseconds, between looks at a lease that another process has. After the last,
/// the cache looks for the answer and asks again.
const LOOKS: [u64; 8] = [10, 20, 40, 80, 100, 100, 100, 100];
/// An entry is read in parts of this size, so that a large one makes no command miss its deadline.
const PART: usize = 128 << 10;
/// A write gets the deadline once more for each so many bytes. No call waits for it.
const BYTES_PER_TIMEOUT: usize = 1 << 20;
/// What Redis needs for an entry beside its bytes: its key, its expiry and its place in the index.
const ENTRY_OVERHEAD: usize = 400;
/// Redis's allocator rounds a size up by one in this many parts at most.
const ROUNDING: usize = 4;

static MAKE_ROOM: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/make_room.lua")));
static TAKE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/lease.lua")));

impl CacheStore for RedisStore {
    async fn get(&self, key: Identity) -> Option<Bytes> {
        // An entry that is replaced midway fails its check, and is a miss.
        let (key, mut entry) = (self.server.keys.answer(key), BytesMut::new());
        loop {
            let part = part_of(&self.server, &key, entry.len()).await?;
            let is_last = part.len() < PART;
            // Most entries are one part, and need no copy.
            if is_last && entry.is_empty() {
                return Some(part).filter(|part| !part.is_empty());
            }
            entry.extend_from_slice(&part);
            if is_last {
                return Some(entry.freeze());
            }
        }
    }

    async fn put(&self, key: Identity, entry: Bytes, ttl: Duration) {
        let server = &self.server;
        let life = ttl.as_millis().max(1) as u64;
        let size = entry.len() + entry.len() / ROUNDING + ENTRY_OVERHEAD;
        // There are up to three commands, and one of them carries the entry.
        let deadline = server.settings.timeout * (3 + entry.len() / BYTES_PER_TIMEOUT) as u32;
        let put = server.run(Traffic::Answers, deadline, async |mut connection| {
            let mut make_room = MAKE_ROOM.key(server.keys.answers());
            make_room.arg(key.to_string()).arg(size).arg(life).arg(server.settings.max_cache_bytes);
            let (fits, evicted): (bool, Vec<String>) =
                unless_full(make_room.invoke_async(&mut connection).await, Default::default())?;
            if !evicted.is_empty() {
                let keys: Vec<_> = evicted.iter().map(|key| server.keys.answer(key)).collect();
                connection.unlink::<_, ()>(keys).await?;
            }
            if !fits {
                return Ok(());
            }
            unless_full(connection.pset_ex(server.keys.answer(key), &entry[..], life).await, ())
        });
        put.await;
    }

    async fn lease(&self, key: Identity) -> Option<Lease> {
        let bid = self.bid(key);
        let has_won = *bid.has_won.clone().wait_for(Option::is_some).await.ok()?;
        has_won?.then(|| Lease::new(bid))
    }
}

impl RedisStore {
    fn bid(&self, key: Identity) -> Arc<Bid> {
        let mut leases = self.leases.lock();
        let open = leases.get(&key).and_then(Weak::upgrade);
        if let Some(bid) = open.filter(|bid| *bid.has_won.borrow() != Some(false)) {
            return bid;
        }
        let ((tell, has_won), (_is_wanted, dropped)) = (watch::channel(None), oneshot::channel());
        let bid = Arc::new(Bid { has_won, _is_wanted });
        let (store, this) = (self.clone(), Arc::downgrade(&bid));
        leases.insert(key, this.clone());
        tokio::spawn(async move {
            hold(&store.server, &store.server.keys.lease(key), tell, dropped).await;
            let mut leases = store.leases.lock();
            if leases.get(&key).is_some_and(|bid| bid.ptr_eq(&this)) {
                leases.remove(&key);
            }
        });
        bid
    }
}

/// A server that has no room for the cache is not down, and may still serve the limits.
fn unless_full<T>(result: RedisResult<T>, instead: T) -> RedisResult<T> {
    match result {
        Err(error) if error.code() == Some("OOM") => Ok(instead),
        other => other,
    }
}

/// Empty past the end of an entry, and where there is none.
async fn part_of(server: &Server, key: &str, from: usize) -> Option<Bytes> {
    let get = server.run(Traffic::Answers, server.settings.timeout, async |mut connection| {
        match connection.getrange(key, from as isize, (from + PART - 1) as isize).await {
            Err(error) if error.code() == Some("WRONGTYPE") => Ok(Bytes::new()),
            part => part,
        }
    });
    get.await
}

/// Takes a lease and renews it until its bid is dropped, or else waits a while for it to end.
async fn hold(
    server: &Server,
    key: &str,
    tell: watch::Sender<Option<bool>>,
    mut dropped: oneshot::Receiver<()>,
) {
    let (holder, deadline) = (&unique(), server.settings.timeout);
    let take = |time: Duration| {
        server.run(Traffic::Answers, deadline, async move |mut connection| {
            let mut script = TAKE.key(key);
            script.arg(holder).arg(time.as_millis() as u64);
            unless_full(script.invoke_async(&mut connection).await, true)
        })
    };
    // While Redis is down, every process fetches for itself.
    if take(LEASE).await != Some(false) {
        tell.send_replace(Some(true));
        while timeout(LEASE / 3, &mut dropped).await.is_err() {
            take(LEASE).await;
        }
        take(Duration::ZERO).await;
        return;
    }
    for wait in LOOKS {
        sleep(Duration::from_millis(wait)).await;
        let is_held = server.run(Traffic::Answers, deadline, async |mut it| it.exists(key).await);
        if is_held.await != Some(true) {
            break;
        }
    }
    tell.send_replace(Some(false));
}
