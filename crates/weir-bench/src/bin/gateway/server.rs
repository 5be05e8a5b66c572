//! A server in a process of its own, and what Linux has counted of it.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, ensure};

/// It listens on the loopback interface, and stops when this is dropped.
pub struct Server {
    pub addr: SocketAddr,
    process: Child,
}

pub fn free_addr() -> anyhow::Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

impl Server {
    /// Runs `command`, and waits until it listens at `addr`.
    pub fn start(command: &mut Command, addr: SocketAddr) -> anyhow::Result<Self> {
        let name = command.get_program().display().to_string();
        let process = command.spawn().with_context(|| format!("cannot run {name}"))?;
        let mut server = Self { addr, process };
        while TcpStream::connect(addr).is_err() {
            ensure!(server.process.try_wait()?.is_none(), "{name} did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(server)
    }

    pub fn chat_url(&self) -> String {
        chat_url(self.addr)
    }

    /// The time that its threads have spent on the processors.
    pub fn cpu(&self) -> anyhow::Result<Duration> {
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.id()))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += figures.split_whitespace().next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanos))
    }

    /// Its resident memory, less that which is mapped from files.
    pub fn resident_bytes(&self) -> anyhow::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let kib = line.and_then(|line| line.split_whitespace().next()).context("no RssAnon")?;
        Ok(kib.parse::<f64>()? * 1024.0)
    }
}

pub fn chat_url(addr: SocketAddr) -> String {
    format!("http://{addr}/v1/chat/completions")
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
