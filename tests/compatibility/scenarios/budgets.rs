//! The records of budgets. Each budget here pays for ten calls.

use std::time::Duration;

use crate::calls::{PRICES, chat, stream};
use crate::fixture::Fixture;
use crate::fleet::{Fleet, Version};
use crate::scenario::{Scenario, tests_of};

tests_of! {
    a_budget_of_a_fixed_period_is_shared,
    a_monthly_budget_is_shared,
    a_call_in_flight_holds_its_money,
}

fn config(period: &str) -> String {
    format!("{PRICES}\n[budget]\nlimit = 10.0\nper = '{period}'\nmax_wait = '0s'")
}

fn ten_calls_between_them(period: &str) -> Scenario {
    Scenario {
        config: config(period),
        first: |process, fleet| {
            assert_eq!(process.count_admitted(&chat("a"), 6), 6);
            fleet.wait_for_reports();
        },
        second: |process| assert_eq!(process.count_admitted(&chat("b"), 10), 4),
    }
}

fn a_budget_of_a_fixed_period_is_shared() -> Scenario {
    ten_calls_between_them("366d")
}

fn a_monthly_budget_is_shared() -> Scenario {
    ten_calls_between_them("month")
}

fn a_call_in_flight_holds_its_money() -> Scenario {
    Scenario {
        config: config("366d"),
        first: |process, fleet| {
            assert_eq!(process.count_admitted(&chat("a"), 3), 3);
            fleet.wait_for_reports();
            assert_eq!(process.open(&stream("a")).refusal, None);
        },
        second: |process| assert_eq!(process.count_admitted(&chat("a"), 10), 6),
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_that_the_release_never_reported_counts_as_spent() {
    let fleet = Fleet::start(&a_call_in_flight_holds_its_money().config);
    // After a minute of silence, the process that held the money counts as dead.
    Fixture::load("a_call_in_flight_holds_its_money").restore(&fleet, Duration::from_secs(60));
    assert_eq!(fleet.join(Version::Today).count_admitted(&chat("a"), 10), 6);
}
