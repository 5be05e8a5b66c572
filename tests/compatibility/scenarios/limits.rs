//! The records of lanes and of global limits.
//!
//! Windows are an hour or longer, so that nothing lapses or refills while a test runs.

use std::time::Duration;

use crate::calls::{chat, stream, throttled};
use crate::fixture::Fixture;
use crate::fleet::{Fleet, Version};
use crate::scenario::{Scenario, tests_of};

tests_of! {
    a_sliding_window_of_requests_is_shared,
    a_token_bucket_is_shared,
    a_daily_quota_is_shared,
    a_credentials_own_lane_is_shared,
    a_quota_of_tokens_is_shared,
    a_quota_of_output_is_shared,
    an_even_flow_is_shared,
    global_limits_and_the_lanes_under_them_are_shared,
    a_pause_is_shared,
    a_call_in_flight_keeps_its_slot,
}

/// These keys of `[limit]`, in a stack that refuses what it cannot send at once.
fn config(limits: &str) -> String {
    format!("[retry]\nattempts = 1\n[limit]\nmax_wait = '0s'\n{limits}")
}

/// `limits` must allow ten calls. The first process makes six, which leaves four for the second.
fn ten_calls_between_them(limits: &str) -> Scenario {
    Scenario {
        config: config(limits),
        first: |process, fleet| {
            assert_eq!(process.count_admitted(&chat("a"), 6), 6);
            fleet.wait_for_reports();
        },
        second: |process| assert_eq!(process.count_admitted(&chat("a"), 10), 4),
    }
}

fn a_sliding_window_of_requests_is_shared() -> Scenario {
    ten_calls_between_them("quotas = [{ requests = 10, per = '1h' }]")
}

fn a_token_bucket_is_shared() -> Scenario {
    ten_calls_between_them("algorithm = 'token-bucket'\nquotas = [{ requests = 10, per = '1h' }]")
}

fn a_daily_quota_is_shared() -> Scenario {
    ten_calls_between_them("rpd = 10\ndaily_reset = '00:00 UTC'")
}

fn a_credentials_own_lane_is_shared() -> Scenario {
    ten_calls_between_them("per_credential = true\nquotas = [{ requests = 10, per = '1h' }]")
}

/// Ten calls use 20,100 tokens, and what they leave is too little for another.
fn a_quota_of_tokens_is_shared() -> Scenario {
    ten_calls_between_them("quotas = [{ tokens = 20_200, per = '1h' }]")
}

fn a_quota_of_output_is_shared() -> Scenario {
    ten_calls_between_them("quotas = [{ output_tokens = 20_100, per = '1h' }]")
}

/// One call may go every six minutes.
fn an_even_flow_is_shared() -> Scenario {
    Scenario {
        config: config("algorithm = 'leaky-bucket'\nquotas = [{ requests = 10, per = '1h' }]"),
        first: |process, fleet| {
            assert_eq!(process.count_admitted(&chat("a"), 1), 1);
            fleet.wait_for_reports();
        },
        second: |process| {
            assert_eq!(process.count_admitted(&chat("a"), 2), 0);
            assert_eq!(process.count_admitted(&chat("b"), 2), 1);
        },
    }
}

fn global_limits_and_the_lanes_under_them_are_shared() -> Scenario {
    Scenario {
        config: config(
            "quotas = [{ requests = 5, per = '1h' }]
            global.quotas = [{ requests = 8, per = '1h' }]",
        ),
        first: |process, fleet| {
            assert_eq!(process.count_admitted(&chat("a"), 4), 4);
            fleet.wait_for_reports();
        },
        second: |process| {
            assert_eq!(process.count_admitted(&chat("a"), 5), 1, "the lane's limit");
            assert_eq!(process.count_admitted(&chat("b"), 5), 3, "the global limit");
        },
    }
}

fn a_pause_is_shared() -> Scenario {
    Scenario {
        config: config("rpm = 1000"),
        first: |process, fleet| {
            assert_eq!(process.send(&throttled("a")).sent.len(), 1);
            fleet.wait_for_pause();
        },
        second: |process| {
            assert_eq!(process.count_admitted(&chat("a"), 1), 0);
            assert_eq!(process.count_admitted(&chat("b"), 1), 1);
        },
    }
}

fn a_call_in_flight_keeps_its_slot() -> Scenario {
    Scenario {
        config: config("max_concurrent = 2\ntpm = 100_000"),
        first: |process, _| assert_eq!(process.open(&stream("a")).refusal, None),
        second: |process| {
            assert_eq!(process.open(&stream("a")).refusal, None);
            assert_eq!(process.open(&stream("a")).refusal.as_deref(), Some("RateLimited"));
        },
    }
}

#[test]
#[ignore = "needs redis-server"]
fn what_the_release_counted_lapses_with_its_window() {
    let fleet = Fleet::start(&a_sliding_window_of_requests_is_shared().config);
    let age = Duration::from_secs(61 * 60);
    Fixture::load("a_sliding_window_of_requests_is_shared").restore(&fleet, age);
    assert_eq!(fleet.join(Version::Today).count_admitted(&chat("a"), 12), 10);
}

#[test]
#[ignore = "needs redis-server"]
fn a_bucket_that_the_release_drew_on_refills_from_then_on() {
    let fleet = Fleet::start(&a_token_bucket_is_shared().config);
    // Four calls were left, and a quarter of an hour adds two and a half.
    Fixture::load("a_token_bucket_is_shared").restore(&fleet, Duration::from_secs(15 * 60));
    assert_eq!(fleet.join(Version::Today).count_admitted(&chat("a"), 10), 6);
}
