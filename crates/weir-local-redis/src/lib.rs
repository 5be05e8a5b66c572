//! Starts, freezes and kills a `redis-server` on a free loopback port. Everything here blocks, and
//! panics on failure.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// A server that keeps nothing on disk. Dropping it kills it.
#[derive(Debug)]
pub struct Redis {
    port: u16,
    command: Command,
    child: Child,
    _folder: TempDir,
}

impl Redis {
    /// A server with the defaults.
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// A server with further arguments, in which `PORT` stands for its port.
    pub fn with(arguments: &[&str]) -> Self {
        let (folder, port) = (TempDir::new().expect("a folder"), free_port());
        let mut command = Command::new("redis-server");
        let usual = ["--port", "PORT", "--bind", "127.0.0.1", "--save", ""];
        let all = usual.iter().chain(arguments);
        command.args(all.map(|&it| if it == "PORT" { port.to_string() } else { it.into() }));
        command.current_dir(&folder).stdout(Stdio::piped());
        Self { child: launch(&mut command), port, command, _folder: folder }
    }

    /// A Cluster of this many primaries, which must be at least three.
    pub fn cluster(primaries: usize) -> Vec<Self> {
        let node = |_| {
            Self::with(&["--cluster-enabled", "yes", "--cluster-port", &free_port().to_string()])
        };
        let nodes: Vec<_> = (0..primaries).map(node).collect();
        let addresses = nodes.iter().map(|node| format!("127.0.0.1:{}", node.port));
        let mut create = Command::new("redis-cli");
        output(create.args(["--cluster", "create"]).args(addresses).arg("--cluster-yes"));
        wait(|| {
            nodes
                .iter()
                .all(|node| node.ask(&["cluster", "info"]).contains("state:ok"))
                .then_some(())
        });
        nodes
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL, with no password and no TLS.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// What `redis-cli` prints for a command.
    pub fn ask(&self, command: &[&str]) -> String {
        output(Command::new("redis-cli").args(["-p", &self.port.to_string()]).args(command))
    }

    /// A number from `INFO`, after the text `name`.
    pub fn figure(&self, name: &str) -> f64 {
        let info = self.ask(&["info", "all"]);
        let rest = info.split_once(name).map_or("0", |(_, rest)| rest);
        rest.split([',', '\r']).next().and_then(|number| number.parse().ok()).expect("a number")
    }

    /// Its sockets stay open, but it answers nothing.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.signal("CONT");
    }

    /// Kills it at once.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    /// Starts it again, empty, on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.child = launch(&mut self.command);
    }

    fn signal(&self, name: &str) {
        output(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]));
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    listener.and_then(|listener| listener.local_addr()).expect("a free port").port()
}

/// Tries again if the server ends first, as it does when some socket has its port for a moment.
fn launch(command: &mut Command) -> Child {
    wait(|| {
        let mut child = command.spawn().expect("redis-server should be installed");
        let mut log =
            BufReader::new(child.stdout.take().expect("a pipe")).lines().map_while(Result::ok);
        if log.any(|line| line.contains("Ready to accept connections")) {
            return Some(child);
        }
        _ = child.wait();
        None
    })
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

fn wait<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = ready() {
            return result;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "Redis has not started");
        std::thread::sleep(Duration::from_millis(10));
    }
}
