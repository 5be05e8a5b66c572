//! All layers at once, with random orders, settings, faults, cancellations and slow readers. Most
//! rounds have tenants with plans, and many have a group or hedging.
//!
//! A run is a series of rounds, each with its own seed and stack. `WEIR_CHAOS_CALLS` sets the
//! number of calls, and `WEIR_CHAOS_SEED` the seed of the first round.

mod caller;
mod hostile;
mod provider;
mod stack;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use weir_sim::Chat;

use crate::support::*;
use caller::Caller;
use stack::Stack;

const ROUND: u64 = 200;
const MODELS: [&str; 3] = ["small", "large", "routed"];
const TENANTS: [&str; 2] = ["alice", "bob"];

/// How many calls ended in each way.
type Endings = BTreeMap<&'static str, u64>;

/// Seeded choices, and times that shrink for a run in real time.
struct Dice {
    rng: Rng,
    tick: Duration,
}

impl Dice {
    fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }

    /// Whole ticks, so that events often fall on the same moment.
    fn ticks(&mut self, range: Range<u32>) -> Duration {
        self.tick * self.rng.u32(range)
    }
}

fn number_in(variable: &str, default: u64) -> u64 {
    let Ok(text) = std::env::var(variable) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}"))
}

fn seeds(default_calls: u64) -> Range<u64> {
    let first = number_in("WEIR_CHAOS_SEED", 0);
    first..first + number_in("WEIR_CHAOS_CALLS", default_calls).div_ceil(ROUND)
}

async fn round(
    seed: u64,
    tick: Duration,
    patience: Duration,
    may_throttle: bool,
) -> Vec<&'static str> {
    let mut dice = Dice { rng: Rng::with_seed(seed), tick };
    let has_timeout = !dice.one_in(3);
    let sim = provider::script(&mut dice, has_timeout, may_throttle);
    let stack = Stack::new(&mut dice, provider::stamping(sim.clone()), has_timeout);
    let fail = |what: &str| -> ! { panic!("seed {seed}: {what}\n{stack}\n{sim:?}") };

    // Each request carries a clone, so it counts the requests that anything still holds.
    let token = Arc::new(());
    let (span, prompts) = (dice.pick([1, 100, 1000]), dice.pick([1, 4]));
    let calls = (0..ROUND).map(|_| {
        let call =
            Caller::new(&mut dice, &stack, prompts).call(stack.client.clone(), token.clone());
        tokio::spawn(after(dice.ticks(0..span), call))
    });
    // Each call is a task, which this timer does not wake. So it hides no lost wake-up.
    let endings = timeout(patience, try_join_all(calls)).await;
    let endings = endings.unwrap_or_else(|_| fail("a call never ended"));
    let endings = endings.unwrap_or_else(|_| fail("a caller panicked"));

    // Tasks of the layers' own get a moment to see that their callers have left.
    let freed = async {
        while Arc::strong_count(&token) > 1 || sim.stats().open > 0 || stack.holds_anything() {
            sleep(tick * 10).await;
        }
    };
    timeout(secs(30), freed).await.unwrap_or_else(|_| fail("something is still held"));

    if stack.max_open.is_some_and(|max_open| sim.stats().peak_open > max_open) {
        fail("too many calls were open at once");
    }

    // A probe or a flight that was still held would keep these out for ever.
    sim.heal();
    let served = async {
        for model in MODELS {
            let request = Chat::sized(1, 1).model(model).header("authorization", TENANTS[0]);
            while !try_send(&stack.client, &request).await.is_ok_and(|answer| answer.is_ok()) {
                sleep(tick * 100).await;
            }
        }
    };
    timeout(patience, served).await.unwrap_or_else(|_| fail("it never recovered"));
    endings
}

/// A run in which hardly a call succeeded, or none was shared, would prove little.
fn review(rounds: Vec<Vec<&'static str>>) {
    let mut endings = Endings::new();
    rounds.iter().flatten().for_each(|ending| *endings.entry(ending).or_default() += 1);
    println!("{endings:?}");
    if rounds.len() >= 20 {
        for ending in ["provider", "cache", "flight", "left", "broken", "failed", "error"] {
            assert!(endings.get(ending) >= Some(&(rounds.len() as u64 / 4)), "few end as {ending}");
        }
    }
}

#[test]
fn every_call_ends_with_its_own_answer_and_nothing_stays_held() {
    let paused = |seed| {
        // The layers draw their jitter from the thread's generator.
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let endings = round(seed, ms(100), secs(4 * 3600), true).await;
            sleep(secs(3600)).await;
            assert_eq!(Handle::current().metrics().num_alive_tasks(), 0, "seed {seed}");
            endings
        })
    };
    review(seeds(5000).map(paused).collect());
}

async fn in_real_time(may_throttle: bool) {
    let rounds = seeds(1000).map(|seed| round(seed, ms(2), secs(900), may_throttle));
    review(stream::iter(rounds).buffer_unordered(24).collect().await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_same_holds_on_several_threads_in_real_time() {
    in_real_time(false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
#[ignore = "a limiter that is throttled may slow down for minutes of real time"]
async fn the_same_holds_in_real_time_when_the_provider_throttles() {
    in_real_time(true).await;
}
