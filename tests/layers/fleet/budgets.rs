//! One budget for all processes.

use tokio::time::sleep;
use tower_weir::{Priority, RefusalKind};
use weir_sim::{Chat, Sim};

use super::{budget, budgets, burst, instant, paid, server};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn calls_in_flight_count_and_then_what_they_cost() {
    let clients = budgets::<3>(&server(), &Sim::new(), &budget(10));
    assert_eq!(burst(&clients, &paid(), 30).await, 10);
    for client in &clients {
        let refused = send(client, paid()).await;
        assert!(refused.body.contains("is spent"), "{refused:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_wait_by_priority_for_money_that_another_process_holds() {
    let [a, b] = budgets(&server(), &instant(), &budget(1));
    // It holds all of the budget, and will cost a hundredth.
    let cheap = Chat::sized(10, 1).max_tokens(100).stream_with_usage();
    let held = open(&a, &cheap).await;
    let waiting = send_all(&b, [1, 9, 5].map(|level| (&cheap).with(Priority::new(level))));
    let (answers, _) = tokio::join!(waiting, after(secs(10), Answer::read(held)));
    assert_eq!(Vec::from_iter(answers.iter().map(Answer::number)), [4, 2, 3]);
    assert!(answers.iter().all(|answer| answer.took.as_secs() == 10));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_wait_still_waits_for_the_stores_answer() {
    let clients = budgets::<1>(&server(), &instant(), &budget(100).max_wait(secs(0)));
    assert_eq!(burst(&clients, &paid(), 50).await, 50);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_leaves_while_the_store_is_asked_holds_nothing() {
    let server = server();
    server.set_round_trip(ms(40));
    let [a, b] = budgets(&server, &instant(), &budget(1).max_wait(secs(0)));
    abandon(ms(30), send(&a, paid())).await;
    assert!(after(secs(1), send(&b, paid())).await.is_ok());
    sleep(secs(1)).await;
    assert_eq!(send(&a, paid()).await.refusal(), Some(RefusalKind::BudgetExceeded));
}
