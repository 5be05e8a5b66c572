//! The ways to spread calls over accounts.
//!
//! The peers choose an account as a call arrives. Each account has a whole stack of tower-weir's
//! layers behind them, with the same limits, so they differ from a group only in how they choose.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use parking_lot::Mutex;
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PendingRequestsDiscover};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_weir::{Body, Limits, RateLimitLayer, RouteLayer, Target, Weir, WeirLayer};
use weir_sim::{MODEL, Sim};

use crate::calls::Call;

pub type Client = BoxCloneSyncService<Call, Response<Body>, BoxError>;

/// A simulated account, and what its clients are told of its limits.
pub struct Account {
    pub sim: Sim,
    pub limits: Limits,
}

#[derive(Clone, Copy)]
pub enum Balancer {
    Group,
    RoundRobin,
    /// The less loaded of two accounts that are drawn at random, by their calls with no response.
    Tower,
}

impl Balancer {
    pub const ALL: [Self; 3] = [Self::Group, Self::RoundRobin, Self::Tower];

    pub fn name(self) -> &'static str {
        match self {
            Self::Group => "A group",
            Self::RoundRobin => "Round robin",
            Self::Tower => "tower's `Balance`",
        }
    }

    /// Only a group can hedge.
    pub fn over(self, accounts: &[Account], hedge_after: Option<Duration>) -> Client {
        match self {
            Self::Group => group(accounts, hedge_after),
            Self::RoundRobin => round_robin(stacks(accounts)),
            Self::Tower => balance(stacks(accounts)),
        }
    }
}

fn group(accounts: &[Account], hedge_after: Option<Duration>) -> Client {
    let members = accounts.iter().enumerate().map(|(index, account)| {
        let key = index.to_string();
        let member = Target::new(MODEL).name(&key).api_key(&key).group("all");
        hedge_after.into_iter().fold(member.limit(account.limits.clone()), Target::hedge_after)
    });
    let stack = WeirLayer::new().with_route(RouteLayer::new().route(MODEL, members));
    let sims: Vec<_> = accounts.iter().map(|account| account.sim.clone()).collect();
    let by_key = service_fn(move |request: Request<Body>| {
        let key = request.headers()["authorization"].to_str().expect("a key is text");
        let index: usize = key.trim_start_matches("Bearer ").parse().expect("a member's key");
        sims[index].clone().oneshot(request)
    });
    Client::new(ServiceExt::<Call>::map_err(stack.layer(by_key), BoxError::from))
}

fn stacks(accounts: &[Account]) -> Vec<Weir<io::Error>> {
    let stack = |account: &Account| {
        let limiter = RateLimitLayer::new().model(MODEL, account.limits.clone());
        WeirLayer::new().with_rate_limit(limiter).layer(account.sim.clone())
    };
    accounts.iter().map(stack).collect()
}

fn round_robin(stacks: Vec<Weir<io::Error>>) -> Client {
    let turn = Arc::new(AtomicUsize::new(0));
    Client::new(service_fn(move |call: Call| {
        let stack = stacks[turn.fetch_add(1, Relaxed) % stacks.len()].clone();
        stack.oneshot(call).map(|result| Ok(result?))
    }))
}

fn balance(stacks: Vec<Weir<io::Error>>) -> Client {
    let discover = ServiceList::new::<Call>(stacks);
    let discover = PendingRequestsDiscover::new::<Call>(discover, CompleteOnResponse::default());
    let balance = Arc::new(Mutex::new(Balance::<_, Call>::new(discover)));
    Client::new(service_fn(move |call: Call| {
        let mut balance = balance.lock();
        let ready = tokio::task::unconstrained(balance.ready()).now_or_never();
        ready.expect("the stacks are always ready").expect("the stacks never fail").call(call)
    }))
}
