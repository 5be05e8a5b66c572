//! Limits and budgets. Each exchange is one run of the scripts in `lua/`, so it is atomic.

use std::io;
use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use redis::Script;
use tokio::time::Instant;
use tower_weir::__fleet::{Answer, Exchange, FleetStore, Health, LEASE, Millis, RecordKind, TICK};

use crate::builder::WhenDown;
use crate::server::Traffic;
use crate::store::RedisStore;

static EXCHANGE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(
        include_str!("lua/counters.lua"),
        include_str!("lua/record.lua"),
        include_str!("lua/rule.lua"),
        include_str!("lua/exchange.lua"),
    ))
});

#[doc(hidden)]
impl FleetStore for RedisStore {
    fn exchange<'a>(&'a self, exchange: &'a Exchange) -> BoxFuture<'a, Option<Answer>> {
        let server = &self.server;
        let done = server.run(Traffic::Counts, server.settings.timeout, async |mut connection| {
            let mut script = EXCHANGE.key(server.keys.records(&exchange.reports));
            script.arg(rmp_serde::to_vec_named(exchange).map_err(io::Error::other)?);
            script.arg(LEASE.as_millis() as u64).arg(TICK.as_millis() as u64);
            let answer: Vec<u8> = script.invoke_async(&mut connection).await?;
            Ok(rmp_serde::from_slice::<Answer>(&answer).map_err(io::Error::other)?)
        });
        Box::pin(async move {
            let answer = done.await?;
            // A budget's record is new both for a new budget and after a flush, when another
            // process may have spent most of it. Only a heartbeat can tell which.
            for (report, record) in exchange.reports.iter().zip(&answer.records) {
                if report.kind == RecordKind::Budget {
                    server.check_for_loss_before(record.born).await;
                }
            }
            Some(answer)
        })
    }

    fn health(&self) -> Health {
        let (condition, settings) = (self.server.condition.lock(), &self.server.settings);
        Health {
            phase: condition.phase(Instant::now()),
            outages: condition.outages,
            losses: condition.losses,
            lost_at: condition.lost_at,
            processes: condition.processes(),
            refuses: settings.when_down == WhenDown::Refuse,
            timeout: settings.timeout,
        }
    }

    fn now(&self) -> Millis {
        self.server.condition.lock().time(Instant::now())
    }

    fn fleet_id(&self) -> u64 {
        self.server.fleet_id
    }
}
