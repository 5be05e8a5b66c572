//! Tenants that keep calling, and what each of them gets.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower_weir::Tenant;
use weir_sim::{Chat, Sim};

use crate::support::*;

/// A provider that answers at once, and tells nothing of its limits.
pub fn instant() -> Sim {
    Sim::builder().instant().quota_headers(false).build()
}

/// This tenant's call.
pub fn by(tenant: &str, chat: &Chat) -> Request<Full<Bytes>> {
    chat.with(Tenant::new(tenant))
}

/// The answers that some callers have had. They go on calling until the test ends.
#[derive(Clone)]
pub struct Load {
    began: Instant,
    answers: Arc<Mutex<Vec<Served>>>,
}

struct Served {
    at: Duration,
    took: Duration,
}

impl Load {
    /// Keeps this many calls outstanding.
    pub fn flood(client: &Client, tenant: &str, chat: &Chat, callers: usize) -> Self {
        let load = Self::new();
        for _ in 0..callers {
            let (load, client, request) = (load.clone(), client.clone(), by(tenant, chat));
            tokio::spawn(async move {
                loop {
                    load.clone().call(client.clone(), request.clone()).await;
                    // A call that takes no time would keep the clock from moving.
                    sleep(ms(1)).await;
                }
            });
        }
        load
    }

    /// Makes a call at each of these intervals.
    pub fn every(interval: Duration, client: &Client, tenant: &str, chat: &Chat) -> Self {
        let load = Self::new();
        let (own, client, request) = (load.clone(), client.clone(), by(tenant, chat));
        tokio::spawn(async move {
            loop {
                tokio::spawn(own.clone().call(client.clone(), request.clone()));
                sleep(interval).await;
            }
        });
        load
    }

    fn new() -> Self {
        Self { began: Instant::now(), answers: Arc::default() }
    }

    async fn call(self, client: Client, request: Request<Full<Bytes>>) {
        let answer = send(&client, request).await;
        if answer.is_ok() {
            self.answers.lock().push(Served { at: self.began.elapsed(), took: answer.took });
        } else {
            sleep(secs(1)).await;
        }
    }

    /// The calls that were answered within these seconds from the start.
    pub fn served(&self, span: Range<u64>) -> f64 {
        self.times(span).len() as f64
    }

    /// The longest that any of them took.
    pub fn slowest(&self, span: Range<u64>) -> Duration {
        self.times(span).into_iter().max().expect("some call was served")
    }

    fn times(&self, span: Range<u64>) -> Vec<Duration> {
        let answers = self.answers.lock();
        answers.iter().filter(|it| span.contains(&it.at.as_secs())).map(|it| it.took).collect()
    }
}

/// Fails unless `found` is within a tenth of `expected`.
#[track_caller]
pub fn assert_about(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() <= 0.1, "{found} is not about {expected}");
}
