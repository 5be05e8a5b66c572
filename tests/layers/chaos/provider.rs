//! A provider that fails at random, and whose answers show what they answer.

use std::io;
use std::time::Duration;

use http::{HeaderValue, Request};
use serde_json::Value;
use tower::{ServiceExt, service_fn};
use tower_weir::Body;
use weir_sim::{Fault, History, Limit, Sim};

use super::{Dice, MODELS, ROUND};
use crate::mock::Upstream;

/// Only a timeout ends a call that hangs or stalls.
pub fn script(dice: &mut Dice, may_hang: bool, may_throttle: bool) -> Sim {
    let mut sim = Sim::builder().seed(dice.rng.u64(..)).history(History::Totals);
    sim = sim
        .latency(dice.ticks(0..10), dice.ticks(0..3))
        .network_delay(Duration::ZERO..=dice.ticks(0..2));
    if dice.one_in(3) && may_throttle {
        sim = sim.limit(Limit::requests(dice.rng.u64(5..50)).per(dice.ticks(10..100)));
    }
    if dice.one_in(2) {
        let start = dice.ticks(0..200);
        let outage = Fault::status(503).during(start..start + dice.ticks(10..500));
        sim = sim.fault(outage.model(dice.pick(MODELS)));
    }
    let rarity = dice.pick([2, 5, 20]);
    for call in 1..=2 * ROUND {
        if dice.one_in(rarity) {
            sim = sim.fault(
                fault(dice, may_hang, may_throttle).after(dice.ticks(0..5)).calls(call..=call),
            );
        }
    }
    sim.build()
}

fn fault(dice: &mut Dice, may_hang: bool, may_throttle: bool) -> Fault {
    let chunks = dice.rng.u64(..3);
    match dice.rng.u8(..if may_hang { 9 } else { 7 }) {
        2 if may_throttle => {
            Fault::status(429).header("retry-after-ms", &dice.ticks(2..30).as_millis().to_string())
        }
        0..=2 => Fault::status(dice.pick([400, 500, 503, 529])),
        3 => Fault::disconnect(),
        4 => Fault::reset_after(chunks),
        5 => Fault::close_after(chunks),
        6 => Fault::error_event_after(chunks),
        7 => Fault::stall_after(chunks),
        _ => Fault::hang(),
    }
}

/// Puts the tenant before each text to embed, and names tenant, model and prompt in `x-asked`.
pub fn stamping(sim: Sim) -> Upstream {
    Upstream::new(service_fn(move |request: Request<Body>| {
        let sim = sim.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.bytes().await.map_err(io::Error::other)?;
            let tenant = head.headers["authorization"].to_str().unwrap();
            let json: Value = serde_json::from_slice(&body).unwrap_or_default();
            let asked = format!("{tenant} {} {}", json["model"], json["messages"][0]["content"]);
            let body = String::from_utf8_lossy(&body).replace("text ", &format!("{tenant} text "));
            let mut response = sim.oneshot(Request::from_parts(head, body)).await?;
            response.headers_mut().insert("x-asked", HeaderValue::try_from(asked).unwrap());
            Ok(response.map(Body::new))
        }
    }))
}
