//! A layer acts on what is below it, and only on that, however the stack is put together.
//!
//! Adjacent layers of ours join into one chain, and a foreign layer between them splits it. Most
//! cases here run both ways, since a user must not be able to tell the difference.

use std::io;
use std::sync::Arc;

use http::request::Parts;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{
    BatchLayer, Body, BudgetLayer, CacheLayer, CircuitBreakerLayer, DeadlineLayer, InspectLayer,
    JitterRetryLayer, MeterLayer, Price, Prices, RateLimitLayer, RefusalKind, Scope,
    SingleFlightLayer, WeirLayer,
};
use weir_sim::{Embed, Fault, MODEL, Sim};

use crate::meter::{prices, sized};
use crate::mock::{Upstream, foreign};
use crate::support::*;

/// How a layer is put on top of the layers below it.
#[derive(Clone, Copy)]
enum Joining {
    Adjacent,
    AcrossAForeignLayer,
}

impl Joining {
    fn stack<L>(self, upper: L, lower: Client) -> Client
    where
        L: Layer<Client, Service = Client> + Layer<Upstream, Service = Client>,
    {
        match self {
            Self::Adjacent => upper.layer(lower),
            Self::AcrossAForeignLayer => upper.layer(foreign(lower)),
        }
    }
}

/// Makes two tests of each case, one for each way of joining.
macro_rules! both_ways {
    ($($case:ident,)*) => {
        both_ways!(@in adjacent, Adjacent, $($case)*);
        both_ways!(@in across_a_foreign_layer, AcrossAForeignLayer, $($case)*);
    };
    (@in $module:ident, $joining:ident, $($case:ident)*) => {
        mod $module {$(
            #[tokio::test(start_paused = true)]
            async fn $case() {
                super::$case(super::Joining::$joining).await;
            }
        )*}
    };
}

both_ways! {
    each_tenant_pays_a_budget_below_the_batch_for_its_own_inputs,
    each_tenant_pays_a_budget_above_the_batch_for_its_share,
    a_batch_spends_the_quota_of_each_tenants_own_lane,
    a_batch_meets_each_tenants_own_circuit,
    each_tenants_calls_are_merged_once_the_keys_are_known,
    the_calls_of_one_tenant_are_merged_from_the_start,
    an_outer_layer_with_no_scope_does_not_erase_the_inner_one,
    an_inner_layer_with_no_scope_does_not_erase_the_outer_one,
    a_common_scope_does_not_erase_a_different_one,
    calls_in_equal_scopes_still_share_an_answer,
    a_deadline_below_the_retries_starts_anew_for_each_attempt,
    a_deadline_below_the_retries_ends_the_attempt_that_passes_it,
    a_deadline_above_the_retries_bounds_the_whole_call,
    a_deadline_below_the_limiter_does_not_count_the_wait_for_quota,
    a_deadline_below_single_flight_bounds_each_flight,
}

// Who pays for a batch.

#[derive(Clone)]
struct Tenant(&'static str);

fn tenant_of(head: &Parts) -> String {
    head.extensions.get::<Tenant>().map_or("", |tenant| tenant.0).to_owned()
}

/// A budget at prices by which a call costs as much as it has tokens.
fn budget() -> BudgetLayer {
    BudgetLayer::monthly(1e6, Prices::new().model(MODEL, Price::new(1e6, 0.0)))
}

/// What each key has spent, from least to most.
fn spending(budget: &BudgetLayer) -> Vec<u64> {
    let budgets = budget.snapshot();
    let mut spent: Vec<_> = budgets.iter().map(|it| it.spent().as_f64().round() as u64).collect();
    spent.sort();
    spent
}

fn embed(tokens: u64) -> Embed {
    Embed::new(weir_sim::prose(tokens))
}

/// Ten tokens for one tenant and 300 for another.
fn two_tenants() -> [impl IntoRequest; 2] {
    [embed(10).with(Tenant("acme")), embed(300).with(Tenant("globex"))]
}

async fn each_tenant_pays_a_budget_below_the_batch_for_its_own_inputs(joining: Joining) {
    let (budget, sim) = (budget().key(tenant_of), Sim::new());
    let client = joining.stack(BatchLayer::new(), budget.layer(sim.clone()));
    assert!(send_all(&client, two_tenants()).await.iter().all(Answer::is_ok));
    assert_eq!(spending(&budget), [10, 300]);
    assert_eq!(sim.stats().calls, 2);
}

async fn each_tenant_pays_a_budget_above_the_batch_for_its_share(joining: Joining) {
    let budget = budget().key(tenant_of);
    let client = joining.stack(&budget, BatchLayer::new().layer(Sim::new()));
    let answers = send_all(&client, two_tenants()).await;
    // A merged call's usage is shared out by the estimates, which may be a token off.
    let share = |answer: &Answer| answer.json()["usage"]["prompt_tokens"].as_u64().unwrap();
    let shares = [share(&answers[0]), share(&answers[1])];
    assert!(shares[0].abs_diff(10) <= 1 && shares[0] + shares[1] == 310, "{shares:?}");
    assert_eq!(spending(&budget), shares);
}

async fn a_batch_spends_the_quota_of_each_tenants_own_lane(joining: Joining) {
    let limiter = RateLimitLayer::new().tpm(10_000).key(tenant_of);
    let client = joining.stack(BatchLayer::new(), limiter.layer(Sim::new()));
    assert!(send_all(&client, two_tenants()).await.iter().all(Answer::is_ok));
    let mut used: Vec<_> = limiter.snapshot().iter().map(|lane| lane.quotas()[0].used()).collect();
    used.sort();
    assert_eq!(used, [10, 300]);
}

async fn a_batch_meets_each_tenants_own_circuit(joining: Joining) {
    for order in [["failing", "healthy"], ["healthy", "failing"]] {
        let sim = Sim::builder().fault(Fault::status(503).calls(1..=1)).build();
        let breaker = CircuitBreakerLayer::new().min_calls(1).key(tenant_of);
        let client = joining.stack(BatchLayer::new(), breaker.layer(sim));
        assert_eq!(send(&client, embed(10).with(Tenant("failing"))).await.status, 503);

        let answers = send_all(&client, order.map(|name| embed(10).with(Tenant(name)))).await;
        for (name, answer) in order.iter().zip(answers) {
            match *name {
                "failing" => assert_eq!(answer.refusal(), Some(RefusalKind::CircuitOpen)),
                _ => assert!(answer.is_ok(), "{answer:?}"),
            }
        }
    }
}

async fn each_tenants_calls_are_merged_once_the_keys_are_known(joining: Joining) {
    let (budget, sim) = (budget().key(tenant_of), Sim::new());
    let client = joining.stack(BatchLayer::new(), budget.layer(sim.clone()));
    send_all(&client, two_tenants()).await;

    let answers = send_all(&client, (0..3).flat_map(|_| two_tenants())).await;
    assert!(answers.iter().all(Answer::is_ok));
    assert_eq!(spending(&budget), [40, 1200]);
    assert_eq!(sim.stats().calls, 2 + 2);
}

async fn the_calls_of_one_tenant_are_merged_from_the_start(joining: Joining) {
    let (budget, sim) = (budget().key(tenant_of), Sim::new());
    let client = joining.stack(BatchLayer::new(), budget.layer(sim.clone()));
    send_all(&client, [10, 300].map(|tokens| embed(tokens).with(Tenant("acme")))).await;
    assert_eq!(spending(&budget), [310]);
    assert_eq!(sim.stats().calls, 1);
}

#[derive(Clone)]
struct User {
    employer: &'static str,
}

/// A foreign layer that finds the tenant from the user.
fn deriving_the_tenant(inner: Client) -> Upstream {
    Upstream::new(inner.map_request(|mut request: Request<Body>| {
        let employer = request.extensions().get::<User>().unwrap().employer;
        request.extensions_mut().insert(Tenant(employer));
        request
    }))
}

#[tokio::test(start_paused = true)]
async fn each_tenant_pays_for_its_own_inputs_if_a_foreign_layer_derives_the_tenant() {
    // The second closure relies on the foreign layer, and panics on a request from above it.
    let keys: [fn(&Parts) -> String; 2] =
        [tenant_of, |head| head.extensions.get::<Tenant>().unwrap().0.to_owned()];
    for key in keys {
        let budget = budget().key(key);
        let client = BatchLayer::new().layer(deriving_the_tenant(budget.layer(Sim::new())));
        for round in 1..=2 {
            let calls = [
                embed(10).with(User { employer: "acme" }),
                embed(300).with(User { employer: "globex" }),
            ];
            assert!(send_all(&client, calls).await.iter().all(Answer::is_ok));
            assert_eq!(spending(&budget), [10 * round, 300 * round]);
        }
    }
}

// Nested scopes.

/// The scopes of two `InspectLayer`s, one above the other.
#[derive(Clone, Copy)]
struct Scopes {
    outer: Option<&'static str>,
    inner: Option<&'static str>,
}

/// Whether two stacks in these scopes share an answer. The cache and single flight must agree.
async fn share_an_answer(joining: Joining, scopes: [Scopes; 2]) -> bool {
    let inspect = |scope: Option<&str>| match scope {
        Some(name) => InspectLayer::new().scope(Scope::new(name)),
        None => InspectLayer::new(),
    };
    let stacks_over = |shared: Client| {
        scopes.map(|it| joining.stack(inspect(it.outer), inspect(it.inner).layer(shared.clone())))
    };

    let cached = Sim::new();
    for client in stacks_over(CacheLayer::new(secs(300)).layer(cached.clone())) {
        send(&client, chat()).await;
    }
    let flown = Sim::new();
    let [first, second] = stacks_over(SingleFlightLayer::new().layer(flown.clone()));
    tokio::join!(send(&first, chat()), send(&second, chat()));

    assert_eq!(cached.stats().calls, flown.stats().calls);
    cached.stats().calls == 1
}

async fn an_outer_layer_with_no_scope_does_not_erase_the_inner_one(joining: Joining) {
    let scopes = ["a", "b"].map(|name| Scopes { outer: None, inner: Some(name) });
    assert!(!share_an_answer(joining, scopes).await);
}

async fn an_inner_layer_with_no_scope_does_not_erase_the_outer_one(joining: Joining) {
    let scopes = ["a", "b"].map(|name| Scopes { outer: Some(name), inner: None });
    assert!(!share_an_answer(joining, scopes).await);
}

async fn a_common_scope_does_not_erase_a_different_one(joining: Joining) {
    let common_outside = ["a", "b"].map(|name| Scopes { outer: Some("all"), inner: Some(name) });
    assert!(!share_an_answer(joining, common_outside).await);
    let common_inside = ["a", "b"].map(|name| Scopes { outer: Some(name), inner: Some("all") });
    assert!(!share_an_answer(joining, common_inside).await);
}

async fn calls_in_equal_scopes_still_share_an_answer(joining: Joining) {
    assert!(share_an_answer(joining, [Scopes { outer: Some("a"), inner: Some("b") }; 2]).await);
}

// What a deadline bounds.

/// Its first two calls each fail after 600 ms.
fn slow_to_fail() -> Sim {
    Sim::builder().fault(Fault::status(503).after(ms(600)).calls(1..=2)).build()
}

fn quick_retries() -> JitterRetryLayer {
    JitterRetryLayer::new().base_delay(ms(1))
}

async fn a_deadline_below_the_retries_starts_anew_for_each_attempt(joining: Joining) {
    let client = joining.stack(quick_retries(), DeadlineLayer::new(secs(1)).layer(slow_to_fail()));
    let answer = send(&client, chat()).await;
    assert!(answer.is_ok(), "{answer:?}");
    assert_eq!(answer.report().attempts(), 3);
}

async fn a_deadline_below_the_retries_ends_the_attempt_that_passes_it(joining: Joining) {
    let sim = slow_to_fail();
    sim.inject(Fault::hang().calls(3..));
    let client = joining.stack(quick_retries(), DeadlineLayer::new(secs(1)).layer(sim.clone()));
    let answer = send(&client, chat()).await;
    assert_eq!(arrivals(&sim).len(), 3);
    assert_eq!(answer.took, arrivals(&sim)[2] + secs(1));
    // The provider's last failure tells the caller more than a refusal would.
    assert_eq!(answer.status, 503);
}

async fn a_deadline_above_the_retries_bounds_the_whole_call(joining: Joining) {
    let client = joining.stack(DeadlineLayer::new(secs(1)), quick_retries().layer(slow_to_fail()));
    let answer = send(&client, chat()).await;
    assert_eq!((answer.refusal(), answer.took), (Some(RefusalKind::Deadline), secs(1)));
}

async fn a_deadline_below_the_limiter_does_not_count_the_wait_for_quota(joining: Joining) {
    let below = DeadlineLayer::new(secs(1)).layer(Sim::new());
    let answers =
        send_all(&joining.stack(RateLimitLayer::new().rpm(1), below), [chat(), chat()]).await;
    assert!(answers.iter().all(Answer::is_ok), "{answers:?}");
    assert!(answers[1].report().queued() >= secs(60));
}

async fn a_deadline_below_single_flight_bounds_each_flight(joining: Joining) {
    let sim = Sim::builder().fault(Fault::hang().calls(1..=1)).build();
    let below = DeadlineLayer::new(secs(1)).layer(sim.clone());
    let client = joining.stack(SingleFlightLayer::new(), below);
    let follower = after(ms(200), async { send(&client, chat()).await });
    let (leader, follower) = tokio::join!(send(&client, chat()), follower);

    assert_eq!((leader.refusal(), leader.took), (Some(RefusalKind::Deadline), secs(1)));
    // A refusal is not shared, so the follower starts a flight that has a second of its own.
    assert!(follower.is_ok(), "{follower:?}");
    assert_eq!(arrivals(&sim), [secs(0), secs(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_forwarded_after_its_call_has_ended_starts_a_new_call() {
    let kept = Arc::new(Mutex::new(None));
    let shelf = kept.clone();
    let accept_for_later = service_fn(move |request: Request<Body>| {
        *shelf.lock() = Some(request);
        async { Ok::<_, io::Error>(Response::builder().status(202).body(Body::empty()).unwrap()) }
    });
    let first_meter = MeterLayer::new(prices());
    let inbound = (&first_meter, DeadlineLayer::new(secs(1))).layer(accept_for_later);
    let accepted = send(&inbound, sized()).await;
    let first_cost = || first_meter.snapshot().iter().map(|it| it.cost().as_picos()).sum::<u128>();
    let cost_when_accepted = first_cost();

    sleep(secs(5)).await;
    let outbound = WeirLayer::new().with_meter(MeterLayer::new(prices())).layer(Sim::new());
    let request = kept.lock().take().unwrap();
    let answer = send(&outbound, request).await;

    assert!(answer.is_ok(), "{answer:?}");
    assert_eq!(answer.report().outcome().await.cost().unwrap().to_string(), "0.006");
    assert_eq!((accepted.report().attempts(), answer.report().attempts()), (1, 1));
    assert_eq!(first_cost(), cost_when_accepted);
}

// One layer on several runtimes.

/// An inbound limiter over a handler that forwards each request, extensions and all.
fn forwarding(limiter: &RateLimitLayer, outbound: Client) -> Client {
    limiter.layer(service_fn(move |request: Request<Body>| outbound.clone().oneshot(request)))
}

#[tokio::test(start_paused = true)]
async fn a_hit_in_an_outbound_stack_refunds_nothing_to_an_inbound_limiter() {
    let sim = Sim::new();
    let outbound = WeirLayer::new().with_cache(CacheLayer::new(secs(300))).layer(sim.clone());
    let service = forwarding(&RateLimitLayer::inbound(|_| "acme".into()).rpm(2), outbound);
    let mut statuses = Vec::new();
    for _ in 0..5 {
        statuses.push(send(&service, chat()).await.status);
    }
    assert_eq!((statuses, sim.stats().calls), (vec![200, 200, 429, 429, 429], 1));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_in_an_outbound_stack_refunds_no_request_to_an_inbound_limiter() {
    let inbound = RateLimitLayer::inbound(|_| "acme".into()).rpm(2);
    let outbound = BudgetLayer::monthly(0.0, prices()).layer(Sim::new());
    let service = forwarding(&inbound, outbound);
    for kind in [RefusalKind::BudgetExceeded, RefusalKind::BudgetExceeded, RefusalKind::RateLimited]
    {
        assert_eq!(send(&service, chat()).await.refusal(), Some(kind));
    }
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// A client, and a runtime that has stopped while it was gathering a batch for that client.
fn stopped_while_gathering(sim: &Sim) -> (Client, Runtime) {
    let (client, runtime) = (BatchLayer::new().layer(sim.clone()), runtime());
    runtime.block_on(async { abandon(ms(1), send(&client, embed(10))).await });
    (client, runtime)
}

fn assert_merges_on_a_new_runtime(client: &Client, sim: &Sim) {
    let calls = async { timeout(secs(5), send_all(client, [embed(20), embed(30)])).await };
    let answers = runtime().block_on(calls).expect("the calls are stranded");
    assert!(answers.iter().all(Answer::is_ok));
    assert_eq!(sim.stats().calls, 1);
}

#[test]
fn calls_are_batched_while_an_earlier_runtime_stands_idle() {
    let sim = Sim::builder().instant().build();
    let (client, _idle) = stopped_while_gathering(&sim);
    assert_merges_on_a_new_runtime(&client, &sim);
}

#[test]
fn calls_are_batched_after_an_earlier_runtime_has_ended() {
    let sim = Sim::builder().instant().build();
    let (client, ended) = stopped_while_gathering(&sim);
    drop(ended);
    assert_merges_on_a_new_runtime(&client, &sim);
}

#[test]
fn a_call_goes_alone_if_the_runtime_that_gathered_it_ends() {
    let client = BatchLayer::new().layer(Sim::builder().instant().build());
    let mut call = Box::pin(async { send(&client, embed(10)).await });
    runtime().block_on(async { abandon(ms(1), &mut call).await });
    let answer = runtime().block_on(async { timeout(secs(5), call).await });
    assert!(answer.expect("the call is stranded").is_ok());
}
