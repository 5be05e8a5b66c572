//! Running commands under a deadline, and the task that watches over the connections.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Client, ConnectionAddr, ErrorKind, RedisError, RedisResult, Script};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout};
use tower_weir::__fleet::{LEASE, Millis, Phase, TICK};

use crate::builder::{Problem, RedisStoreBuilder};
use crate::connection::Connection;
use crate::health::{Beat, Condition};
use crate::keys::Keys;

/// The deadline for connecting, on which no call waits.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

static HEARTBEAT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/heartbeat.lua")));

pub(crate) struct Server {
    pub(crate) settings: RedisStoreBuilder,
    pub(crate) keys: Keys,
    /// The same for all connections to one database that have one prefix.
    pub(crate) fleet_id: u64,
    client: Client,
    /// This process, among the fleet's.
    id: String,
    pub(crate) condition: Mutex<Condition>,
    connections: Mutex<[Connection; 2]>,
    /// One slow command need not mean much, so the first check comes at once.
    on_outage: Arc<Notify>,
    /// Only the first heartbeat after a loss finds it, so a second must not overtake that.
    heartbeat_turn: Semaphore,
    has_warned_of_memory: AtomicBool,
}

/// Each has a connection of its own, so that a large answer does not hold up an admission.
#[derive(Clone, Copy)]
pub(crate) enum Traffic {
    Counts,
    Answers,
}

impl Server {
    pub(crate) async fn start(
        url: &str,
        settings: RedisStoreBuilder,
    ) -> Result<Arc<Self>, Problem> {
        let client = Client::open(url).map_err(|_| Problem::Url)?;
        // rustls panics if it is built with two providers, and none has been chosen.
        if matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. }) {
            _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        let (keys, id) = (Keys::new(&settings.prefix), unique());
        let started = within(CONNECT_TIMEOUT, async {
            let connections = connect(&client).await?;
            Ok((heartbeat(connections.clone(), &keys, &id).await?, connections))
        });
        let (beat, connections) = started.await.map_err(|error| problem(&client, error))?;
        let (condition, connections) = (Mutex::new(Condition::new(beat)), Mutex::new(connections));
        let on_outage = Arc::default();
        let info = client.get_connection_info();
        let place = (info.addr().to_string(), info.redis_settings().db(), &settings.prefix);
        let fleet_id = BuildHasherDefault::<DefaultHasher>::new().hash_one(place);
        let server = Arc::new(Self {
            settings,
            keys,
            fleet_id,
            client,
            id,
            condition,
            connections,
            on_outage,
            heartbeat_turn: Semaphore::new(1),
            has_warned_of_memory: false.into(),
        });
        tokio::spawn(watch(Arc::downgrade(&server), server.on_outage.clone()));
        Ok(server)
    }

    pub(crate) fn phase(&self) -> Phase {
        self.condition.lock().phase(Instant::now())
    }

    /// `None` at once while Redis is down, which any failure makes it but a lack of room for answers.
    pub(crate) async fn run<T, F>(
        &self,
        traffic: Traffic,
        deadline: Duration,
        command: impl FnOnce(Connection) -> F,
    ) -> Option<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        if self.phase() == Phase::Down {
            return None;
        }
        let connection = self.connections.lock()[traffic as usize].clone();
        let result = within(deadline, command(connection)).await;
        match (&result, traffic) {
            // The scripts that count still run, so limits and budgets stay shared.
            (Err(error), Traffic::Answers) if is_out_of_memory(error) => self.warn_of_memory(),
            (Err(error), _) => self.fail(error),
            (Ok(_), _) => {}
        }
        result.ok()
    }

    /// Finds out whether Redis lost its keys before `time`, unless a heartbeat has shown that.
    pub(crate) async fn check_for_loss_before(&self, time: Millis) {
        let is_checked = || self.condition.lock().is_checked_since(time);
        if is_checked() {
            return;
        }
        let _turn = self.heartbeat_turn.acquire().await;
        if !is_checked() && self.phase() != Phase::Down {
            let connections = self.connections.lock().clone();
            let beat = self.beat(connections).await;
            self.conclude(beat, false);
        }
    }

    fn warn_of_memory(&self) {
        if !self.has_warned_of_memory.swap(true, Relaxed) {
            tracing::warn!("Redis is out of memory, so it takes no more answers for now");
        }
    }

    fn fail(&self, error: &RedisError) {
        if self.condition.lock().fail(Instant::now()) {
            self.on_outage.notify_one();
            let cause = if error.is_timeout() { "timeout" } else { error.category() };
            let (code, when_down) = (error.code(), self.settings.when_down);
            tracing::warn!(
                cause,
                code,
                ?when_down,
                "Redis has failed, so nothing is shared for now"
            );
        }
    }

    async fn check(&self) {
        let connections = self.connections.lock().clone();
        let was_down = self.phase() == Phase::Down;
        let turn = self.heartbeat_turn.acquire().await;
        let mut beat = self.beat(connections).await;
        // No call must wait while we connect again, and none makes a heartbeat during an outage.
        let _turn = turn.ok().filter(|_| !was_down);
        // A Cluster's connections mend themselves, and know more nodes than the URL names.
        if was_down
            && beat.is_err()
            && let Ok(new) = within(CONNECT_TIMEOUT, connect(&self.client)).await
        {
            beat = self.beat(new.clone()).await;
            *self.connections.lock() = new;
        }
        self.conclude(beat, was_down);
    }

    /// Takes in what came of a heartbeat. `was_down` says that Redis was down when it began.
    fn conclude(&self, beat: RedisResult<Beat>, was_down: bool) {
        if let Ok(beat) = &beat {
            self.condition.lock().note_loss(beat);
        }
        match beat {
            // A command has failed since, which this heartbeat says nothing against.
            Ok(_) if !was_down && self.phase() == Phase::Down => {}
            Ok(beat) => self.condition.lock().beat(beat),
            Err(error) => self.fail(&error),
        }
    }

    async fn beat(&self, connections: [Connection; 2]) -> RedisResult<Beat> {
        within(self.settings.timeout, heartbeat(connections, &self.keys, &self.id)).await
    }
}

async fn watch(server: Weak<Server>, on_outage: Arc<Notify>) {
    let (mut phase, mut outages) = (Phase::Sharing, 0);
    // A fleet often starts together, and a process should know its size early.
    let mut pause = TICK / 64;
    loop {
        pause = (pause * 2).min(if phase == Phase::Sharing { TICK } else { TICK / 4 });
        _ = timeout(pause, on_outage.notified()).await;
        let Some(server) = server.upgrade() else { return };
        server.check().await;
        phase = server.phase();
        let seen = server.condition.lock().outages;
        if phase == Phase::Sharing && std::mem::replace(&mut outages, seen) != seen {
            tracing::info!("Redis is back, and sharing has resumed");
        }
    }
}

async fn connect(client: &Client) -> RedisResult<[Connection; 2]> {
    Ok([Connection::open(client).await?, Connection::open(client).await?])
}

async fn heartbeat(connections: [Connection; 2], keys: &Keys, id: &str) -> RedisResult<Beat> {
    let [mut counts, mut answers] = connections;
    let mut script = HEARTBEAT.key(keys.processes());
    script.arg(id).arg(LEASE.as_millis() as u64);
    // In a Cluster, a ping goes to every primary.
    let ping = redis::cmd("PING");
    let ((), (micros, processes, is_unknown)): ((), (u64, u64, bool)) =
        futures_util::future::try_join(
            ping.exec_async(&mut answers),
            script.invoke_async(&mut counts),
        )
        .await?;
    Ok(Beat { time: micros as f64 / 1000.0, at: Instant::now(), processes, is_unknown })
}

async fn within<T>(time: Duration, task: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    let mut task = pin!(task);
    if let Ok(result) = timeout(time - time / 10, &mut task).await {
        return result;
    }
    // If it was this process that stood still, the reply is there and only has yet to be read.
    timeout(time / 10, task).await.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
}

/// Redis 6 wraps the error of a script in one of its own, so there the code is only in the text.
fn is_out_of_memory(error: &RedisError) -> bool {
    error.code() == Some("OOM") || error.detail().is_some_and(|text| text.contains("OOM command"))
}

fn problem(client: &Client, error: RedisError) -> Problem {
    let address = client.get_connection_info().addr().to_string();
    match (error.kind(), error.code()) {
        (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
            Problem::Credentials(address)
        }
        _ => Problem::Server(address, error),
    }
}

/// A name that no other process has.
pub(crate) fn unique() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}
