//! The simulator's own behaviour, since every other test relies on it.

mod answers;
mod faults;
mod formats;
mod prompt_cache;
mod quotas;
mod slots;

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tower::ServiceExt;
use weir_sim::{Sim, SimBody};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

async fn send(sim: &Sim, request: Request<Full<Bytes>>) -> Response<SimBody> {
    sim.clone().oneshot(request).await.unwrap()
}

async fn json(response: Response<SimBody>) -> Value {
    serde_json::from_slice(&response.collect().await.unwrap().to_bytes()).unwrap()
}

/// The data of each event, and whether the body ended without an error.
async fn events(mut response: Response<SimBody>) -> (Vec<String>, bool) {
    let mut events = Vec::new();
    while let Some(frame) = response.frame().await {
        let Ok(frame) = frame else { return (events, false) };
        let text = String::from_utf8(frame.into_data().unwrap().into()).unwrap();
        events.push(text.strip_prefix("data: ").unwrap().strip_suffix("\n\n").unwrap().to_owned());
    }
    (events, true)
}
