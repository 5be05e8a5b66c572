//! A released process and today's at work in one fleet, as during a rollout.

use std::time::Duration;

use redis::Commands;

use crate::calls::{PRICES, chat, stream};
use crate::fleet::Version::{Released, Today};
use crate::fleet::{Fleet, wait_until};
use crate::protocol::Command;

/// Ample for a call that does not wait. A busy machine can only make a test miss a fault.
const A_WHILE: Duration = Duration::from_millis(500);

/// Each of the two makes ten calls, in turns, so each rewrites records that the other wrote last.
fn count_admitted_in_turns(config: &str) -> usize {
    let fleet = Fleet::start(config);
    let mut processes = [fleet.join(Released), fleet.join(Today)];
    let mut admitted = 0;
    for _ in 0..10 {
        for process in &mut processes {
            admitted += process.count_admitted(&chat("a"), 1);
            fleet.wait_for_reports();
        }
    }
    admitted
}

#[test]
#[ignore = "needs redis-server, and the process that .ci/released builds"]
fn a_released_process_and_todays_spend_one_quota_in_turns() {
    for limits in [
        "quotas = [{ requests = 9, per = '1h' }]",
        "quotas = [{ tokens = 18_200, per = '1h' }]",
        "quotas = [{ requests = 9, per = '1h' }]\nalgorithm = 'token-bucket'",
        "global.quotas = [{ requests = 9, per = '1h' }]",
    ] {
        let config = format!("[limit]\nmax_wait = '0s'\n{limits}");
        assert_eq!(count_admitted_in_turns(&config), 9, "{limits}");
    }
}

#[test]
#[ignore = "needs redis-server, and the process that .ci/released builds"]
fn a_released_process_and_todays_spend_one_budget_in_turns() {
    let config = format!("{PRICES}\n[budget]\nlimit = 9.0\nper = '366d'");
    assert_eq!(count_admitted_in_turns(&config), 9);
}

#[test]
#[ignore = "needs redis-server, and the process that .ci/released builds"]
fn a_released_process_and_todays_wait_for_each_others_slot() {
    for [holder, waiter] in [[Released, Today], [Today, Released]] {
        let fleet = Fleet::start("[limit]\nmax_concurrent = 1");
        let mut holder = fleet.join(holder);
        let mut waiter = fleet.join(waiter);
        assert_eq!(holder.open(&stream("a")).refusal, None);
        waiter.tell(&Command::Send(chat("a")));
        assert!(waiter.is_silent_for(A_WHILE));
        holder.finish();
        assert_eq!(waiter.reply().sent.len(), 1);
    }
}

#[test]
#[ignore = "needs redis-server, and the process that .ci/released builds"]
fn a_released_process_and_todays_wait_for_an_answer_that_the_other_is_fetching() {
    for [fetcher, waiter] in [[Released, Today], [Today, Released]] {
        let fleet = Fleet::start("[cache]");
        let mut fetcher = fleet.join(fetcher);
        let mut waiter = fleet.join(waiter);
        assert_eq!(fetcher.open(&stream("a")).sent.len(), 1);
        waiter.tell(&Command::Send(stream("a")));
        assert!(waiter.is_silent_for(A_WHILE));
        fetcher.finish();
        let reply = waiter.reply();
        assert!(reply.sent.is_empty(), "{reply:?}");
        assert_eq!(reply.answer.body, stream("a").answer.body);
    }
}

/// Their shares during an outage of Redis depend on this count.
#[test]
#[ignore = "needs redis-server, and the process that .ci/released builds"]
fn a_released_process_and_todays_are_counted_as_one_fleet() {
    let fleet = Fleet::start("");
    let _processes = [fleet.join(Released), fleet.join(Today)];
    let mut redis = fleet.connect();
    wait_until("both are listed", || redis.zcard("weir:v1:processes") == Ok(2));
}
