//! Plans that come from a closure, as from a database.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::time::sleep;
use tower_weir::{Deadline, Limits, Plan, RefusalKind, TenantLayer};

use crate::load::*;
use crate::money::*;
use crate::support::*;

/// What the database does with each query.
#[derive(Clone)]
enum Reply {
    Plan(Box<Plan>),
    NoRow,
    Error,
    Panic,
    Silence,
}

fn budget(limit: f64) -> Reply {
    Reply::Plan(Plan::new().budget(limit, YEAR).into())
}

/// It answers a query after 100 ms, with what it had when the query came.
#[derive(Clone)]
struct Database(Arc<Mutex<State>>);

struct State {
    reply: Reply,
    queries: usize,
}

impl Database {
    fn new(reply: Reply) -> Self {
        Self(Arc::new(Mutex::new(State { reply, queries: 0 })))
    }

    fn set(&self, reply: Reply) {
        self.0.lock().reply = reply;
    }

    fn queries(&self) -> usize {
        self.0.lock().queries
    }

    fn behind(&self, tenants: TenantLayer) -> TenantLayer {
        let database = self.clone();
        tenants.prices(prices()).lookup(move |_| {
            let mut state = database.0.lock();
            state.queries += 1;
            let reply = state.reply.clone();
            after(ms(100), async move {
                match reply {
                    Reply::Plan(plan) => Ok(Some(*plan)),
                    Reply::NoRow => Ok(None),
                    Reply::Error => Err("the database is down"),
                    Reply::Panic => panic!("the closure has a bug"),
                    Reply::Silence => std::future::pending().await,
                }
            })
        })
    }
}

const FAILURES: [Reply; 3] = [Reply::Error, Reply::Panic, Reply::Silence];

#[tokio::test(start_paused = true)]
async fn a_tenants_calls_share_one_query_whose_answer_is_used_for_a_minute() {
    let database = Database::new(budget(3.0));
    let client = stack(&database.behind(TenantLayer::new()));
    assert_eq!((pay(&client, "a", 9).await, database.queries()), (3, 1));
    database.set(budget(5.0));
    assert_eq!((after(secs(59), pay(&client, "a", 9)).await, database.queries()), (0, 1));
    assert_eq!((after(secs(2), pay(&client, "a", 9)).await, database.queries()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn the_table_decides_where_there_is_no_row_and_for_calls_with_no_name() {
    let database = Database::new(Reply::NoRow);
    let client = stack(&database.behind(all_on(Plan::new().budget(2.0, YEAR))));
    assert_eq!([pay(&client, "a", 9).await, pay(&client, "", 9).await], [2, 2]);
    assert_eq!(database.queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_failure_a_tenant_keeps_its_last_plan() {
    for failure in FAILURES {
        let database = Database::new(budget(5.0));
        let client = stack(&database.behind(all_on(Plan::new().budget(1.0, YEAR))));
        assert_eq!(pay(&client, "a", 2).await, 2);
        database.set(failure);
        assert_eq!(after(secs(120), pay(&client, "a", 9)).await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_whose_plan_was_never_found_gets_the_default_but_no_usage_page_of_that() {
    for failure in FAILURES {
        let tenants = Database::new(failure).behind(all_on(Plan::new().budget(1.0, YEAR)));
        assert_eq!(pay(&stack(&tenants), "a", 9).await, 1);
        assert_eq!(tenants.spending("a").await.unwrap_err().kind(), RefusalKind::PlanUnavailable);
        assert!(tenants.top_up("a", 1.0).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_default_it_is_refused_until_the_database_is_back() {
    for failure in FAILURES {
        let database = Database::new(failure);
        let client = stack(&database.behind(TenantLayer::new()));
        let refused = send(&client, by("a", &paid())).await;
        assert_eq!((refused.status, refused.refusal()), (503, Some(RefusalKind::PlanUnavailable)));
        assert_eq!(refused.header("retry-after"), Some("1"));
        assert!(refused.took <= secs(2) && !refused.body.contains("database"));
        database.set(budget(2.0));
        assert_eq!(after(secs(1), pay(&client, "a", 1)).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_database_that_is_down_gets_few_queries_and_delays_few_calls() {
    let database = Database::new(budget(1000.0));
    let client = stack(&database.behind(TenantLayer::new().lookup_ttl(Duration::ZERO)));
    pay(&client, "a", 1).await;
    database.set(Reply::Silence);
    pay(&client, "a", 1).await;
    let calls = (0..300).map(|tenth| after(ms(100 * tenth), send(&client, by("a", &paid()))));
    let answers = futures_util::future::join_all(calls).await;
    assert!(answers.iter().all(Answer::is_ok));
    // Each try takes two seconds, and the next comes a second later.
    assert_eq!(answers.iter().filter(|answer| answer.took >= secs(2)).count(), 10);
    assert_eq!(database.queries(), 12);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_outlives_the_call_that_began_it_but_not_a_deadline() {
    let database = Database::new(budget(5.0));
    let client = stack(&database.behind(TenantLayer::new()));
    let hasty = by("a", &paid()).with(Deadline::after(ms(50)));
    let answers = send_all(&client, [hasty, by("a", &paid())]).await;
    assert_eq!((answers[0].refusal(), answers[0].took), (Some(RefusalKind::Deadline), ms(50)));
    assert_eq!((answers[1].status, database.queries()), (200, 1));

    abandon(ms(50), send(&client, by("b", &paid()))).await;
    assert_eq!(pay(&client, "b", 9).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_takes_effect_at_once_for_calls_that_wait_too() {
    let rpm = |requests| Reply::Plan(Plan::new().limit(Limits::new().rpm(requests)).into());
    let database = Database::new(rpm(1));
    let tenants = database.behind(TenantLayer::new());
    let client = stack(&tenants);
    let upgrade = async {
        database.set(rpm(2));
        tenants.refresh("a").await;
    };
    let calls = send_all(&client, [(); 3].map(|()| by("a", &chat())));
    let (answers, ()) = join(calls, after(secs(10), upgrade)).await;
    assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer.took.as_secs())), [0, 10, 60]);
}

#[tokio::test(start_paused = true)]
async fn a_query_that_began_before_a_refresh_does_not_bring_the_old_plan_back() {
    let database = Database::new(budget(1.0));
    let tenants = database.behind(TenantLayer::new());
    let client = stack(&tenants);
    let mut stalled = Box::pin(send(&client, by("a", &paid())));
    abandon(ms(50), &mut stalled).await;
    database.set(budget(5.0));
    tenants.refresh("a").await;
    assert!(stalled.await.is_ok());
    sleep(secs(1)).await;
    assert_eq!((pay(&client, "a", 9).await, database.queries()), (4, 2));
}
