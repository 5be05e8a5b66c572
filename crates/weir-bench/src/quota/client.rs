//! tower-weir, and what users do without it.

use std::collections::VecDeque;
use std::io;
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use governor::RateLimiter;
use governor::clock::{Clock, FakeRelativeClock};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{
    Algorithm, Body, Charge, InspectLayer, JitterRetryLayer, Quota, RateLimitLayer, Weir, WeirLayer,
};
use weir_sim::{Sim, Unit};

use super::case::Case;
use super::run::{Apparent, CAP};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Client {
    Weir,
    /// tower-weir, told that the provider has a token bucket.
    WeirAsBucket,
    Retries,
    Governor,
    Window,
    /// No real client. It shows the most that the provider's rule lets through.
    Ideal,
}

impl Client {
    pub const ALL: [Self; 4] = [Self::Weir, Self::Retries, Self::Governor, Self::Window];

    pub fn name(self) -> &'static str {
        match self {
            Self::Weir => "tower-weir",
            Self::WeirAsBucket => "tower-weir, set to a token bucket",
            Self::Retries => "Retries alone",
            Self::Governor => "governor, input plus cap",
            Self::Window => "A window at 80%",
            Self::Ideal => "All that the rule allows",
        }
    }

    /// The alternatives get the same five attempts with jitter that tower-weir has.
    pub fn over(self, sim: Sim, case: &'static Case) -> Weir<io::Error> {
        match self {
            Self::Weir => WeirLayer::new().with_rate_limit(limiter(case)).layer(sim),
            Self::WeirAsBucket => {
                let limiter = limiter(case).algorithm(Algorithm::TokenBucket);
                WeirLayer::new().with_rate_limit(limiter).layer(sim)
            }
            Self::Retries => JitterRetryLayer::new().layer(sim),
            Self::Governor => governor(sim, case),
            Self::Window => window(sim, case),
            Self::Ideal => ideal(sim),
        }
    }
}

fn limiter(case: &Case) -> RateLimitLayer {
    let quotas = case.limits.iter().filter(|_| case.is_configured).map(|&(unit, n)| match unit {
        Unit::Requests => Quota::requests(n, case.window),
        Unit::Tokens => Quota::tokens(n, case.window),
        Unit::InputTokens => Quota::input_tokens(n, case.window),
        Unit::OutputTokens => Quota::output_tokens(n, case.window),
    });
    let layer = quotas.fold(RateLimitLayer::new(), RateLimitLayer::quota);
    match case.burndown {
        Some(rate) => layer.charge(Charge::ReserveCap).burndown(rate.into()),
        None if case.charges_cap => layer.charge(Charge::InputPlusCap),
        None => layer,
    }
}

/// Sends each call in turn as soon as the provider will take it, which it finds out by asking again
/// and again. It needs a network that takes no time, and refusals that cost nothing.
fn ideal(sim: Sim) -> Weir<io::Error> {
    /// A call goes half of this too late on average, which is under 0.1% of a window.
    const ASK_EVERY: Duration = Duration::from_millis(100);
    /// A refusal comes at once, so a call that has no response by then has been taken.
    const TAKEN_AFTER: Duration = Duration::from_millis(2);
    let turn = Arc::new(tokio::sync::Mutex::new(()));
    InspectLayer::new().layer(service_fn(move |request: Request<Body>| {
        let (sim, turn) = (sim.clone(), turn.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.bytes().await.map_err(io::Error::other)?;
            let turn = turn.lock().await;
            loop {
                let request = Request::from_parts(head.clone(), Body::from(body.clone()));
                let mut response = pin!(sim.clone().oneshot(request));
                if timeout(TAKEN_AFTER, &mut response).await.is_err() {
                    drop(turn);
                    return response.await;
                }
                sleep(ASK_EVERY).await;
            }
        }
    }))
}

fn weight(unit: Unit, input: u64, output: u64) -> u64 {
    match unit {
        Unit::Requests => 1,
        Unit::Tokens => input + output,
        Unit::InputTokens => input,
        Unit::OutputTokens => output,
    }
}

fn input_of(request: &Request<Body>) -> u64 {
    request.extensions().get::<Apparent>().map_or(0, |input| input.0)
}

fn governor(sim: Sim, case: &'static Case) -> Weir<io::Error> {
    let count = |n: u64| NonZeroU32::new(n as u32).unwrap_or(NonZeroU32::MIN);
    let (clock, start) = (FakeRelativeClock::default(), Instant::now());
    let buckets: Vec<_> = (case.limits.iter())
        .map(|&(unit, n)| {
            let each = governor::Quota::with_period(case.window / n as u32);
            (unit, each.expect("a window has a length").allow_burst(count(n)))
        })
        .map(|(unit, quota)| (unit, RateLimiter::direct_with_clock(quota, clock.clone())))
        .collect();
    // The lock makes calls take turns.
    let buckets = Arc::new(tokio::sync::Mutex::new(buckets));
    JitterRetryLayer::new().layer(service_fn(move |request: Request<Body>| {
        let (sim, buckets, clock) = (sim.clone(), buckets.clone(), clock.clone());
        async move {
            for (unit, bucket) in buckets.lock().await.iter() {
                let amount = count(weight(*unit, input_of(&request), CAP));
                loop {
                    clock.advance(start.elapsed() - Duration::from(clock.now()));
                    let Ok(Err(not_yet)) = bucket.check_n(amount) else { break };
                    sleep(not_yet.wait_time_from(clock.now())).await;
                }
            }
            sim.oneshot(request).await
        }
    }))
}

/// A sliding window that books input plus cap, and corrects that by the usage.
fn window(sim: Sim, case: &'static Case) -> Weir<io::Error> {
    type Log = VecDeque<(Instant, Arc<Mutex<(u64, u64)>>)>;
    let log = Arc::new(tokio::sync::Mutex::new(Log::new()));
    JitterRetryLayer::new().layer(service_fn(move |request: Request<Body>| {
        let (sim, log) = (sim.clone(), log.clone());
        async move {
            let size = Arc::new(Mutex::new((input_of(&request), CAP)));
            let mut log = log.lock().await;
            loop {
                log.retain(|(at, _)| at.elapsed() < case.window);
                let fits = |&(unit, limit): &(Unit, u64)| {
                    let sizes =
                        log.iter().map(|(_, size)| size).chain([&size]).map(|size| *size.lock());
                    sizes.map(|(input, output)| weight(unit, input, output)).sum::<u64>()
                        <= limit * 4 / 5
                };
                if log.is_empty() || case.limits.iter().all(fits) {
                    break;
                }
                sleep(Duration::from_millis(100)).await;
            }
            log.push_back((Instant::now(), size.clone()));
            drop(log);
            let (head, body) = sim.oneshot(request).await?.into_parts();
            let body = Body::new(body).bytes().await.map_err(io::Error::other)?;
            let answer: serde_json::Value = serde_json::from_slice(&body)?;
            let tokens = |name| answer["usage"][name].as_u64().unwrap_or(0);
            let metered = tokens("completion_tokens") * u64::from(case.burndown.unwrap_or(1));
            let output = if case.charges_cap { CAP } else { metered };
            *size.lock() = (tokens("prompt_tokens"), output);
            Ok::<_, io::Error>(Response::from_parts(head, Body::from(body)))
        }
    }))
}
