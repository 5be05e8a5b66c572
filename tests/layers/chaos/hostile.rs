//! One hostile caller beside a well-behaved one, who has another credential and calls steadily.
//!
//! The hostile caller keeps within its share of the quota, and the provider says anything at all to
//! it. The other must have no failed call. `WEIR_CHAOS_CALLS` counts the calls of both.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Body, WeirLayer};

use super::{ROUND, seeds};
use crate::mock::*;
use crate::support::*;

const ANSWER: &str =
    r#"{"choices":[{"text":"A"}],"usage":{"prompt_tokens":9,"completion_tokens":9}}"#;
const ABSURD: &str =
    r#"{"choices":[{"text":"A"}],"usage":{"prompt_tokens":9,"completion_tokens":4294967295}}"#;

/// The number of things that the provider can say to the hostile caller, and that it can do itself.
const REPLIES: u8 = 20;
const DEEDS: u8 = 8;

/// Mostly makes one choice, since faults do their harm in runs.
struct Habit {
    rng: Rng,
    choices: u8,
    favourite: u8,
}

impl Habit {
    fn new(mut rng: Rng, choices: u8) -> Self {
        Self { favourite: rng.u8(..choices), rng, choices }
    }

    fn next(&mut self) -> u8 {
        if self.rng.u8(..5) == 0 { self.rng.u8(..self.choices) } else { self.favourite }
    }
}

fn respond(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response<Body> {
    let response = Response::builder().status(status).header("content-type", "application/json");
    let response = headers.iter().fold(response, |it, &(name, value)| it.header(name, value));
    response.body(body.into()).unwrap()
}

fn announcing(status: u16, unit: &str, limit: &str, remaining: &str) -> Response<Body> {
    let names = ["limit", "remaining", "reset"].map(|name| format!("x-ratelimit-{name}-{unit}"));
    respond(status, &[(&names[0], limit), (&names[1], remaining), (&names[2], "1m")], ANSWER)
}

/// A body that gives `start`, and then nothing more.
fn stalling(start: impl Into<Bytes>) -> Body {
    Body::new(StreamBody::new(stream::iter([data(start)]).chain(stream::pending())))
}

async fn hostile_reply(choice: u8) -> io::Result<Response<Body>> {
    let pause = |seconds| respond(429, &[("retry-after", seconds)], "{}");
    Ok(match choice {
        0 => respond(500, &[], "{}"),
        1 => respond(401, &[], "{}"),
        2 => respond(403, &[], "{}"),
        3 => respond(429, &[], "{}"),
        4 => pause("2"),
        5 => pause("100"),
        6 => pause("80000"),
        7 => respond(429, &[], r#"{"error":{"code":"insufficient_quota"}}"#),
        8 => respond(200, &[], r#"{"error":{"code":"invented_next_year"}}"#),
        9 => respond(200, &[], r#"{"choices":[]}"#),
        10 => respond(200, &[], ABSURD),
        11 => announcing(200, "requests", "1", "0"),
        12 => announcing(429, "tokens", "1", "0"),
        13 => announcing(200, "tokens", "1000000", "0"),
        14 => announcing(200, "tokens", "900000000", "900000000"),
        15 => return Err(io::ErrorKind::ConnectionReset.into()),
        16 => std::future::pending().await,
        17 => event_stream(stalling(CONTENT)),
        18 => event_stream(CONTENT.into()),
        _ => respond(200, &[], ANSWER),
    })
}

fn provider(rng: &mut Rng) -> Upstream {
    let has_headers = rng.bool();
    let habit = Arc::new(Mutex::new(Habit::new(rng.fork(), REPLIES)));
    Upstream::new(service_fn(move |request: Request<Body>| {
        let habit = habit.clone();
        async move {
            let (head, body) = request.into_parts();
            body.bytes().await.map_err(io::Error::other)?;
            match head.headers["authorization"].as_bytes() {
                b"good" => sleep(ms(300)).await,
                b"hostile" => {
                    let choice = habit.lock().next();
                    return hostile_reply(choice).await;
                }
                _ => return Ok(respond(401, &[], "{}")),
            }
            Ok(if has_headers {
                announcing(200, "tokens", "1000000", "990000")
            } else {
                respond(200, &[], ANSWER)
            })
        }
    }))
}

fn request(key: &str, model: &str, number: u64) -> Request<Body> {
    let body = format!(r#"{{"model":"{model}","messages":[{{"content":"{number}"}}]}}"#);
    let request = Request::post("http://sim.invalid/v1/chat/completions");
    request.header("authorization", key).body(body.into()).unwrap()
}

async fn hostile_call(client: Client, deed: u8, number: u64) {
    let usual = request("hostile", "m", number);
    let request = match deed {
        0 => request(&format!("junk-{number}"), "m", number),
        1 => request("hostile", &format!("junk-{number}"), number),
        2 => usual.map(|_| stalling(&[b' '; 70_000][..])),
        _ => usual,
    };
    let patience = if deed == 3 { ms(1) } else { secs(600) };
    if let Ok(Ok(response)) = timeout(patience, client.oneshot(request)).await {
        if deed == 4 {
            sleep(secs(600)).await;
        }
        _ = response.into_body().bytes().await;
    }
}

fn config(rng: &mut Rng) -> String {
    let options = [
        "limit.rpm = 3000",
        "limit.tpm = 1_000_000",
        "limit.rpd = 100_000",
        "limit.max_lanes = 8",
        "limit.max_queue_bytes = 2_000_000",
        "circuit_breaker.when_open = 'wait'",
        "circuit_breaker.min_calls = 5",
        "retry.attempts = 1",
        "cache = {}\nsingle_flight = {}",
    ];
    // A target sends its caller's key, so the provider still tells the two callers apart.
    let routes = [
        "",
        "routes.m = [{ model = 'm' }, { model = 'spare' }]",
        "routes.m = [{ model = 'm', group = 'main' }, { model = 'twin', group = 'main' }]",
    ];
    let route = rng.choice(routes);
    let chosen = options.into_iter().filter(|_| rng.bool()).chain(route);
    let always = "timeout = { response = '2s', idle = '2s', total = '15s' }";
    Vec::from_iter(chosen.chain([always])).join("\n")
}

/// The well-behaved caller makes a quarter of the calls. Returns how many of those failed.
async fn round(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let config = config(&mut rng);
    let weir = WeirLayer::from_config(toml::from_str(&config).unwrap()).unwrap();
    let client = weir.layer(provider(&mut rng));
    let gap = ms(rng.u64(100..2000));
    let good = Vec::from_iter((0..ROUND / 4).map(|number| {
        let client = client.clone();
        let call = async move { try_send(&client, request("good", "m", number)).await };
        tokio::spawn(after(gap * number as u32, call))
    }));
    // It may begin a moment after the other's first call, and may make all its calls at once.
    let span = rng.choice([1, 1000, gap.as_millis() as u64 * ROUND / 4]).unwrap();
    let (start, mut deeds) = (rng.choice([1, 1000]).unwrap(), Habit::new(rng.fork(), DEEDS));
    for number in 0..ROUND - ROUND / 4 {
        let call = hostile_call(client.clone(), deeds.next(), number);
        tokio::spawn(after(ms(start + rng.u64(..span)), call));
    }
    let answers = join_all(good).await.into_iter().map(Result::unwrap);
    let failed = Vec::from_iter(answers.filter(|answer| !answer.as_ref().is_ok_and(Answer::is_ok)));
    if let Some(first) = failed.first() {
        let first = first.as_ref().map(|answer| &answer.body);
        println!("seed {seed}: {} failed, first with {first:?}: {config:?}", failed.len());
    }
    failed.len()
}

#[test]
fn a_well_behaved_caller_has_no_failed_call_whatever_a_hostile_one_does_or_is_told() {
    let paused = |seed| {
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(round(seed))
    };
    let (rounds, failed) = (seeds(20_000).count() as u64, seeds(20_000).map(paused).sum::<usize>());
    println!("{failed} of {} good calls failed, of {} in all", rounds * ROUND / 4, rounds * ROUND);
    assert_eq!(failed, 0);
}
