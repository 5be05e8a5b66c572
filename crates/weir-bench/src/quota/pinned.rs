//! Tests that hold the limiter to the quota figures that it has today.
//!
//! They are the benchmark's own runs, made shorter, on [synthetic](super::synthetic) calls. A run
//! is seeded and in virtual time, so it gives the same figures each time and on any machine.
//!
//! Each figure below is what the limiter scores, as printed by
//!
//! ```sh
//! cargo test --package weir-bench pinned -- --nocapture --test-threads 1
//! ```
//!
//! A test fails if less quota is used, if more calls are refused, or if any call fails. It also
//! fails if clearly *more* quota is used. That is how a smaller safety margin shows in a short run:
//! the refusals that it causes are too rare to be seen in ten minutes. If the full benchmark shows
//! that such a change costs no refusals, pin the new figures, and update `docs/performance.md`.

use std::sync::LazyLock;
use std::time::Duration;

use weir_sim::Algorithm::{self, FixedWindow, SlidingWindow, TokenBucket};
use weir_sim::Workload;

use super::case::{self, Case};
use super::client::Client;
use super::run::{self, Load, Provider, run};
use super::synthetic;

/// The tests share it, since it builds each request body only once.
static WORKLOAD: LazyLock<Workload> = LazyLock::new(|| run::workload(&synthetic::conversation()));

/// A quota of 200,000 tokens takes about 150 calls a minute, so 250 always leave some waiting. Ten
/// minutes of them take about two seconds in a debug build.
const TEN_MINUTES: Load = Load { length: Duration::from_secs(10 * 60), outstanding: 250 };

/// For 600 calls a minute, which cost four times as much to simulate.
const THREE_MINUTES: Load = Load { length: Duration::from_secs(3 * 60), ..TEN_MINUTES };

/// How far a run may be from its figures, in percentage points.
#[derive(Clone, Copy)]
struct Tolerance {
    used: f64,
    refused: f64,
}

/// For runs in which no call is refused. A tenth of a point is about one call in ten minutes.
const NO_REFUSALS: Tolerance = Tolerance { used: 0.1, refused: 0.0 };

/// For runs in which the limiter learns from refusals. One refusal more or less changes all that
/// follows it, so a change that is no better and no worse moves these figures further.
const SOME_REFUSALS: Tolerance = Tolerance { used: 0.5, refused: 0.2 };

/// One run, and what it scores in percent.
///
/// Output is charged at the end under even seeds and as it is generated under odd ones.
struct Pin {
    provider: Algorithm,
    seed: u64,
    used: f64,
    refused: f64,
}

/// Makes every run before it fails, so that one failure shows all the figures that have moved.
#[track_caller]
fn assert_holds(case: &'static Case, load: Load, tolerance: Tolerance, pins: &[Pin]) {
    let mut faults = Vec::new();
    for pin in pins {
        let provider = Provider { algorithm: pin.provider, seed: pin.seed };
        let score = run(&WORKLOAD, case, Client::Weir, provider, load).score(case);
        let used = score.used_percent();
        let refused = score.refused_percent();
        println!("{}, {provider:?}: used: {used:.2}, refused: {refused:.2}", case.name);

        let mut fault = |text: String| faults.push(format!("{provider:?}: {text}"));
        if used < pin.used - tolerance.used {
            fault(format!("quota used fell from {:.2}% to {used:.2}%", pin.used));
        }
        if used > pin.used + tolerance.used {
            fault(format!(
                "quota used rose from {:.2}% to {used:.2}%, so a safety margin may have shrunk",
                pin.used
            ));
        }
        if refused > pin.refused + tolerance.refused {
            fault(format!("calls refused rose from {:.2}% to {refused:.2}%", pin.refused));
        }
        if score.failed > 0 {
            fault(format!("{} calls failed", score.failed));
        }
    }
    assert!(faults.is_empty(), "{}:\n{}", case.name, faults.join("\n"));
}

#[test]
fn a_configured_quota_is_used_with_no_refusal() {
    let pins = [
        Pin { provider: TokenBucket, seed: 0, used: 100.08, refused: 0.00 },
        Pin { provider: SlidingWindow, seed: 1, used: 99.29, refused: 0.00 },
        Pin { provider: FixedWindow, seed: 2, used: 99.20, refused: 0.00 },
    ];
    assert_holds(&case::CONFIGURED, TEN_MINUTES, NO_REFUSALS, &pins);
}

#[test]
fn a_quota_learned_from_headers_is_used_with_no_refusal() {
    let pins = [
        Pin { provider: TokenBucket, seed: 0, used: 99.97, refused: 0.00 },
        Pin { provider: SlidingWindow, seed: 1, used: 99.28, refused: 0.00 },
        Pin { provider: FixedWindow, seed: 2, used: 99.06, refused: 0.00 },
    ];
    assert_holds(&case::LEARNED, TEN_MINUTES, NO_REFUSALS, &pins);
}

#[test]
fn a_quota_that_nobody_tells_is_found_with_few_refusals() {
    let pins = [
        Pin { provider: TokenBucket, seed: 0, used: 100.64, refused: 1.10 },
        Pin { provider: SlidingWindow, seed: 1, used: 95.97, refused: 1.37 },
        Pin { provider: FixedWindow, seed: 2, used: 93.51, refused: 1.62 },
    ];
    assert_holds(&case::UNTOLD, TEN_MINUTES, SOME_REFUSALS, &pins);
}

/// These shares are of the whole quota.
#[test]
fn a_quota_that_reserves_caps_is_used_with_no_refusal() {
    let pins = [Pin { provider: SlidingWindow, seed: 0, used: 92.66, refused: 0.00 }];
    assert_holds(&case::BURNDOWN, TEN_MINUTES, NO_REFUSALS, &pins);
}

#[test]
fn a_small_quota_is_used_with_no_refusal() {
    let pins = [
        Pin { provider: TokenBucket, seed: 0, used: 100.53, refused: 0.00 },
        Pin { provider: SlidingWindow, seed: 1, used: 95.89, refused: 0.00 },
        Pin { provider: SlidingWindow, seed: 2, used: 95.24, refused: 0.00 },
        Pin { provider: FixedWindow, seed: 3, used: 94.72, refused: 0.00 },
    ];
    assert_holds(&case::SMALL_QUOTA, TEN_MINUTES, NO_REFUSALS, &pins);
}

#[test]
fn a_separate_quota_of_input_is_used_with_no_refusal() {
    let pins = [Pin { provider: SlidingWindow, seed: 0, used: 99.28, refused: 0.00 }];
    assert_holds(&case::INPUT_BINDS, TEN_MINUTES, NO_REFUSALS, &pins);
}

#[test]
fn a_separate_quota_of_output_is_used_with_no_refusal() {
    let pins = [
        Pin { provider: SlidingWindow, seed: 0, used: 93.38, refused: 0.00 },
        Pin { provider: SlidingWindow, seed: 1, used: 96.20, refused: 0.00 },
    ];
    assert_holds(&case::OUTPUT_BINDS, TEN_MINUTES, NO_REFUSALS, &pins);
}

#[test]
fn a_quota_that_is_charged_the_cap_is_used_with_no_refusal() {
    let pins = [Pin { provider: SlidingWindow, seed: 0, used: 98.71, refused: 0.00 }];
    assert_holds(&case::CAP_CHARGED, TEN_MINUTES, NO_REFUSALS, &pins);
}

#[test]
fn a_limit_that_is_enforced_by_the_second_is_met_with_few_refusals() {
    let pins = [
        Pin { provider: TokenBucket, seed: 0, used: 100.00, refused: 0.00 },
        Pin { provider: SlidingWindow, seed: 1, used: 82.25, refused: 0.00 },
        Pin { provider: FixedWindow, seed: 2, used: 87.58, refused: 0.10 },
    ];
    assert_holds(&case::BY_THE_SECOND, THREE_MINUTES, SOME_REFUSALS, &pins);
}

#[test]
fn what_an_unseen_client_leaves_is_used_with_few_refusals() {
    let pins = [Pin { provider: SlidingWindow, seed: 0, used: 92.14, refused: 2.23 }];
    assert_holds(&case::UNSEEN_CLIENT, TEN_MINUTES, SOME_REFUSALS, &pins);
}

#[test]
fn outputs_that_grow_fivefold_cause_no_refusal() {
    let pins = [Pin { provider: SlidingWindow, seed: 1, used: 100.75, refused: 0.00 }];
    assert_holds(&case::GROWING_OUTPUTS, TEN_MINUTES, NO_REFUSALS, &pins);
}
