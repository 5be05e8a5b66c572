//! The program itself, as a child process.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Arc;

use http::Request;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{send, text, until};

/// The variable `PROVIDER_KEY` holds this.
pub const PROVIDER_KEY: &str = "sk-provider";

/// The variable `ACME_TOKEN` holds this.
pub const ACME_TOKEN: &str = "wk-acme-0123456789abcdef";

/// A running gateway. Dropping it kills the process.
pub struct Process {
    pub url: String,
    pub child: Child,
    pages: String,
    log: Arc<Mutex<Vec<Value>>>,
    folder: TempDir,
}

fn file_in(folder: &TempDir) -> PathBuf {
    folder.path().join("weir.toml")
}

fn command(folder: &TempDir, config: &str, flags: &[&str]) -> Command {
    std::fs::write(file_in(folder), config).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir-gateway"));
    command.arg("--config").arg(file_in(folder)).args(flags);
    command.env("PROVIDER_KEY", PROVIDER_KEY).env("ACME_TOKEN", ACME_TOKEN);
    command.env("NO_PROXY", "127.0.0.1").env_remove("RUST_LOG");
    command
}

/// Runs a gateway that is expected to exit by itself.
pub fn run(config: &str, flags: &[&str]) -> Output {
    command(&TempDir::new().unwrap(), config, flags).output().unwrap()
}

impl Process {
    pub async fn start(config: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let mut child = command(&folder, config, flags)
            .args(["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--log-format", "json"])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let log = Arc::<Mutex<Vec<Value>>>::default();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let written = log.clone();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                eprintln!("{line}");
                written.lock().push(serde_json::from_str(&line).unwrap());
            }
        });

        let mut process = Self { url: String::new(), child, pages: String::new(), log, folder };
        let url_in = |line: Value| line["message"].as_str()?.rsplit(' ').next().map(str::to_owned);
        process.url = url_in(process.logged("serving calls", 1).await).unwrap();
        process.pages = url_in(process.logged("serving /health", 1).await).unwrap();
        process
    }

    /// Waits for the `nth` line of the log whose message starts so, counting from 1.
    pub async fn logged(&self, start: &str, nth: usize) -> Value {
        let matches = |line: &&Value| line["message"].as_str().unwrap().starts_with(start);
        let find = || self.log.lock().iter().filter(matches).nth(nth - 1).cloned();
        until(async || find().is_some()).await;
        find().unwrap()
    }

    /// Where its file is.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn whole_log(&self) -> String {
        Value::from(self.log.lock().clone()).to_string()
    }

    /// The status and the text of a page for operators.
    pub async fn page(&self, path: &str) -> (u16, String) {
        let request = Request::get(format!("{}{path}", self.pages));
        let response = send(request.body(String::new()).unwrap()).await;
        (response.status().as_u16(), text(response.into_body()).await)
    }

    /// Replaces its file, and tells it so.
    #[cfg(unix)]
    pub fn reload(&self, config: &str) {
        std::fs::write(file_in(&self.folder), config).unwrap();
        self.signal("HUP");
    }

    #[cfg(unix)]
    pub fn signal(&self, name: &str) {
        let script = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
