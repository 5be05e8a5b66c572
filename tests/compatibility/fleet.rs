//! A Redis server, and the processes that share it.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use redis::{Commands, Connection};
use weir_local_redis::Redis;

use crate::protocol::{Call, Command, Reply};

/// How long a test waits for what takes milliseconds on an idle machine, before it fails.
const PATIENCE: Duration = Duration::from_secs(30);

/// The crates that a process was built against.
#[derive(Clone, Copy)]
pub enum Version {
    Released,
    Today,
}

impl Version {
    fn program(self) -> PathBuf {
        match self {
            Self::Released => std::env::var_os("WEIR_RELEASED_PROCESS")
                .expect("run this test with .ci/released, which builds the released process")
                .into(),
            Self::Today => env!("CARGO_BIN_EXE_fleet-process").into(),
        }
    }
}

pub struct Fleet {
    redis: Redis,
    config: String,
}

impl Fleet {
    /// Starts an empty Redis. Every process that joins gets `config`.
    pub fn start(config: &str) -> Self {
        Self { redis: Redis::start(), config: config.to_owned() }
    }

    /// Starts a process, and waits until it has connected.
    pub fn join(&self, version: Version) -> Process {
        let mut child = std::process::Command::new(version.program())
            .args([&self.redis.url(), &self.config])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let input = child.stdin.take().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        // A pipe cannot be read with a timeout, but a channel can.
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let process = Process { child, input, lines };
        process.next_line();
        process
    }

    pub fn connect(&self) -> Connection {
        redis::Client::open(self.redis.url()).unwrap().get_connection().unwrap()
    }

    /// The keys of one kind, such as `lane` or `answer`.
    pub fn keys(&self, kind: &str) -> Vec<String> {
        self.connect().keys(format!("weir:v1:{kind}:*")).unwrap()
    }

    /// The keys of all lanes, global limits and budgets.
    pub fn record_keys(&self) -> Vec<String> {
        ["lane", "global", "budget"].into_iter().flat_map(|kind| self.keys(kind)).collect()
    }

    /// Waits until no record holds tokens or money for a call. A process reports a call's end in
    /// the background, and only then can another process know what it spent.
    pub fn wait_for_reports(&self) {
        // The third and fourth numbers of a weight are what is held until the call ends.
        let holds = "for _, weight in pairs(head.held) do
            if weight[3] + weight[4] > 0.5 then return true end
        end";
        wait_until("the calls are reported", || !self.any_head(holds));
    }

    /// Waits until a lane's pause has been reported.
    pub fn wait_for_pause(&self) {
        wait_until("the pause is reported", || self.any_head("return head.paused_until > head.at"));
    }

    /// Whether some Lua returns true for the `head` of any record.
    fn any_head(&self, lua: &str) -> bool {
        let script = format!(
            "local packed = redis.call('HGET', KEYS[1], 'head')
            if not packed then return false end
            local head = cmsgpack.unpack(packed)
            {lua}"
        );
        let mut redis = self.connect();
        self.record_keys()
            .iter()
            .any(|key| redis::cmd("EVAL").arg(&script).arg(1).arg(key).query(&mut redis).unwrap())
    }

    /// Waits until Redis has this many cached answers, which are written in the background too.
    pub fn wait_for_answers(&self, count: usize) {
        wait_until("the answers are stored", || {
            self.keys("answer").len() == count && self.keys("lease").is_empty()
        });
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A running `fleet-process`. Dropping it kills it.
pub struct Process {
    child: Child,
    input: ChildStdin,
    lines: Receiver<String>,
}

impl Process {
    /// Gives a command, and does not wait for its reply.
    pub fn tell(&mut self, command: &Command) {
        writeln!(self.input, "{}", serde_json::to_string(command).unwrap()).unwrap();
    }

    /// The reply to the oldest command that has had none.
    pub fn reply(&mut self) -> Reply {
        serde_json::from_str(&self.next_line()).unwrap()
    }

    /// Whether a whole `span` goes by with no reply. A reply that does come is lost.
    pub fn is_silent_for(&mut self, span: Duration) -> bool {
        self.lines.recv_timeout(span) == Err(mpsc::RecvTimeoutError::Timeout)
    }

    pub fn send(&mut self, call: &Call) -> Reply {
        self.tell(&Command::Send(call.clone()));
        self.reply()
    }

    pub fn open(&mut self, call: &Call) -> Reply {
        self.tell(&Command::Open(call.clone()));
        self.reply()
    }

    pub fn finish(&mut self) -> Reply {
        self.tell(&Command::Finish);
        self.reply()
    }

    /// Makes a call this many times in a row. Returns how many of them were not refused locally.
    pub fn count_admitted(&mut self, call: &Call, times: usize) -> usize {
        (0..times).filter(|_| self.send(call).refusal.is_none()).count()
    }

    fn next_line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("the process has ended, or is stuck")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
