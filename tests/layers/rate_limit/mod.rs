//! The limiter.

mod accounting;
mod buckets;
mod cached_input;
mod concurrency;
mod lanes;
mod learning;
mod long_spans;
mod oddities;
mod properties;
mod queue;
mod quotas;
mod reserved_caps;

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use tower::Layer;
use tower_weir::{RateLimitLayer, Tokens};
use weir_sim::{Chat, Sim};

use crate::support::*;

fn limiter() -> RateLimitLayer {
    RateLimitLayer::new()
}

/// A client whose provider answers at once, and has no limits.
fn over_instant(layer: &RateLimitLayer) -> (Client, Sim) {
    let sim = Sim::builder().instant().build();
    (layer.layer(sim.clone()), sim)
}

/// A call whose size is stated, and true.
fn stated(input: u64, output: u64) -> Request<Full<Bytes>> {
    chat().input_tokens(input).output_tokens(output).with(Tokens::new(input, output))
}

fn chats(count: usize) -> Vec<Chat> {
    vec![chat(); count]
}

/// The whole second in which each call reached the simulator.
fn seconds(sim: &Sim) -> Vec<u64> {
    arrivals(sim).iter().map(|time| time.as_secs()).collect()
}

/// What is spent of each quota of the first lane.
fn used(layer: &RateLimitLayer) -> Vec<u64> {
    layer.snapshot()[0].quotas().iter().map(|quota| quota.used()).collect()
}
