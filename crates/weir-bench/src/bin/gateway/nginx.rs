//! An nginx of one process, as a provider and as the peer.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use crate::server::{Server, free_addr};

/// Answers every call at once with `answer`.
pub fn provider(dir: &Path, answer: &str) -> anyhow::Result<Server> {
    start(dir, "", &format!("return 200 '{answer}';"))
}

/// A plain proxy that reuses its connections. `settings` are more directives for it.
pub fn proxy(dir: &Path, provider: SocketAddr, settings: &str) -> anyhow::Result<Server> {
    let upstream = format!("upstream provider {{ server {provider}; keepalive 64; }}");
    let pass = "proxy_pass http://provider; proxy_http_version 1.1;";
    start(dir, &upstream, &format!("{pass} proxy_set_header Connection ''; {settings}"))
}

fn start(dir: &Path, upstream: &str, location: &str) -> anyhow::Result<Server> {
    let addr = free_addr()?;
    let config = dir.join(format!("{}.conf", addr.port()));
    let path = config.display();
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let paths = paths.map(|kind| format!("{kind}_temp_path {path}.temp;")).concat();
    let text = format!(
        "daemon off; master_process off; pid {path}.pid; events {{ worker_connections 16384; }}
        http {{
            access_log off; keepalive_requests 1000000; default_type application/json;
            {paths} {upstream}
            server {{ listen {addr}; location / {{ {location} }} }}
        }}"
    );
    std::fs::write(&config, text)?;
    Server::start(Command::new("nginx").args(["-e", "stderr", "-c"]).arg(&config), addr)
}
