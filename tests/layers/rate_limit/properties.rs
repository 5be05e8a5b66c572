//! What holds for any traffic. Each seed makes one.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};
use tower_weir::{Algorithm, Limits, Priority, Quota};
use weir_sim::Fault;

use super::*;

const SEEDS: std::ops::Range<u64> = 0..60;

/// When a call began to wait, and when it stopped.
type Wait = (Duration, Duration);

/// Makes calls at random times and priorities, and abandons a third of them at any stage.
async fn traffic(client: &Client, rng: &mut Rng, models: &[&str]) -> Vec<Wait> {
    let start = Instant::now();
    let calls = (0..rng.usize(20..120)).map(|_| {
        let call = Chat::sized(rng.u64(1..300), rng.u64(1..60)).model(rng.choice(models).unwrap());
        let call = if rng.bool() { call.stream() } else { call };
        let call = send(client, call.with(Priority::new(rng.u8(4..7))));
        let patience = if rng.u8(..3) == 0 { ms(rng.u64(..8000)) } else { secs(3600) };
        tokio::spawn(after(ms(rng.u64(..30_000)), async move {
            let began = start.elapsed();
            let answer = timeout(patience, call).await.ok();
            assert!(answer.is_some() || patience < secs(3600), "a call was left asleep");
            answer.map(|answer| (began, began + answer.report().queued()))
        }))
    });
    join_all(calls.collect::<Vec<_>>()).await.into_iter().filter_map(Result::unwrap).collect()
}

#[tokio::test(start_paused = true)]
async fn no_window_ever_exceeds_a_request_quota() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (limit, window) = (rng.usize(1..12), ms(rng.u64(1000..5000)));
        let quota = Quota::requests(limit as u64, window);
        let algorithm = rng.choice([Algorithm::SlidingWindow, Algorithm::LeakyBucket]).unwrap();
        let (layer, models) = match rng.bool() {
            true => (limiter().quota(quota).algorithm(algorithm), &["a"][..]),
            false => {
                (limiter().global(Limits::new().quota(quota).algorithm(algorithm)), &["a", "b"][..])
            }
        };
        let sim = Sim::builder().seed(seed).network_delay(ms(0)..=ms(200)).build();
        traffic(&layer.layer(sim.clone()), rng, models).await;
        let is_spread = |calls: &[Duration]| calls[limit] - calls[0] >= window;
        assert!(arrivals(&sim).windows(limit + 1).all(is_spread), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_reservation_is_settled_exactly_once() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let global = Limits::new().rpd(10_000).max_concurrent(rng.u64(1..8));
        let layer =
            limiter().rpd(10_000).tpm(rng.u64(2000..20_000)).max_concurrent(4).global(global);
        let faults = [Fault::status(429).calls(5..7), Fault::reset_after(2).calls(10..14)];
        let sim = faults.into_iter().fold(Sim::builder(), weir_sim::Builder::fault).build();
        traffic(&layer.layer(sim.clone()), rng, &["a", "b", "c"]).await;

        let lanes = layer.snapshot();
        assert!(lanes.iter().all(|lane| lane.in_flight() + lane.queued() == 0), "seed {seed}");
        let quotas = lanes.iter().flat_map(|lane| lane.quotas());
        let requests = quotas.filter(|quota| quota.unit() == "requests").map(|quota| quota.used());
        // Once in its lane and once across them all.
        assert_eq!(requests.sum::<u64>(), 2 * sim.stats().calls, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_call_is_left_waiting_while_there_is_room() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (limit, slots, window) = (rng.usize(2..12), rng.usize(1..6), secs(5));
        let limits = Limits::new().quota(Quota::requests(limit as u64, window));
        let layer = limiter().global(limits.max_concurrent(slots as u64));
        let sim = Sim::new();
        let waits = traffic(&layer.layer(sim.clone()), rng, &["a", "b"]).await;

        let calls = sim.timeline().calls;
        // The window is kept longer by the time that a call may take to arrive, and by one slice.
        let window = window + ms(250) + window / 256 + ms(1);
        let is_full = |time: Duration| {
            let sent = calls.iter().filter(|call| call.arrived <= time);
            sent.clone().filter(|call| time <= call.arrived + window).count() >= limit
                || sent.filter(|call| Some(time) <= call.ended).count() >= slots
        };
        for (began, ended) in waits {
            let mut times =
                (0..).map(|step| began + ms(97) * step).take_while(|&time| time < ended);
            assert_eq!(times.find(|&time| !is_full(time)), None, "seed {seed}");
        }
    }
}
