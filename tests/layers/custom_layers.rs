//! Users' own layers: what they can read, how they refuse, and what a billing log is told.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, Ready};
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use parking_lot::Mutex;
use tower::layer::layer_fn;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_weir::{
    Body, BudgetLayer, CacheLayer, CircuitBreakerLayer, CircuitState, Cost, InnerService,
    InspectLayer, JitterRetryLayer, MeterLayer, Outcome, RateLimitLayer, Refusal, RefusalKind,
    RequestInfo, RouteLayer, SingleFlightLayer, Source, Target, Usage, Verdict, WeirLayer,
};
use weir_sim::{Chat, Fault, MODEL, Sim};

use crate::meter::{prices, sized};
use crate::mock::{Upstream, foreign};
use crate::support::*;

/// The two places in a `WeirLayer` for a user's layer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Call,
    Attempt,
}

const PLACES: [Place; 2] = [Place::Call, Place::Attempt];

type Answering = BoxFuture<'static, Result<Response<Body>, BoxError>>;

impl Place {
    /// Adds a layer that gives each request to `handle`, with the service below it.
    fn add<F>(self, weir: WeirLayer, handle: F) -> WeirLayer
    where
        F: Fn(Request<Body>, InnerService) -> Answering + Clone + Send + Sync + 'static,
    {
        self.add_service(weir, move |inner| {
            let handle = handle.clone();
            InnerService::new(service_fn(move |request| handle(request, inner.clone())))
        })
    }

    fn add_service(
        self,
        weir: WeirLayer,
        wrap: impl Fn(InnerService) -> InnerService + Send + Sync + 'static,
    ) -> WeirLayer {
        match self {
            Self::Call => weir.with_call_layer(layer_fn(wrap)),
            Self::Attempt => weir.with_attempt_layer(layer_fn(wrap)),
        }
    }

    /// Adds a layer that notes the `RequestInfo` of each request, and passes it on.
    fn add_listener(self, weir: WeirLayer) -> (WeirLayer, Log<RequestInfo>) {
        let log = Log::default();
        let seen = log.clone();
        let weir = self.add(weir, move |request, inner| {
            seen.lock().push(request.extensions().get::<RequestInfo>().unwrap().clone());
            pass(request, inner)
        });
        (weir, log)
    }
}

type Log<T> = Arc<Mutex<Vec<T>>>;

fn pass(request: Request<Body>, inner: InnerService) -> Answering {
    Box::pin(inner.oneshot(request))
}

fn refuse(refusal: Refusal, request: &Request<Body>) -> Answering {
    let response = refusal.respond_to(request);
    Box::pin(async { Ok(response) })
}

fn deny(request: Request<Body>, _: InnerService) -> Answering {
    refuse(Refusal::new(RefusalKind::Denied, "not today"), &request)
}

/// A stack that counts quota and money, and whose circuit opens on one failure.
fn counting() -> WeirLayer {
    WeirLayer::new()
        .with_budget(BudgetLayer::monthly(100.0, prices()))
        .with_circuit_breaker(CircuitBreakerLayer::new().min_calls(1))
        .with_rate_limit(RateLimitLayer::new().rpm(100).tpm(100_000))
}

#[track_caller]
fn assert_nothing_was_charged(weir: &WeirLayer) {
    let now = weir.snapshot();
    let mut quotas = now.lanes().iter().flat_map(|lane| lane.quotas());
    assert!(quotas.all(|quota| quota.used() == 0), "{now:?}");
    assert!(now.budgets().iter().all(|it| it.spent() + it.held() == Cost::ZERO), "{now:?}");
    assert!(now.models().iter().all(|model| model.cost() == Cost::ZERO), "{now:?}");
    assert!(now.circuits().iter().all(|it| it.state() == CircuitState::Closed), "{now:?}");
}

// What a layer can read.

#[tokio::test(start_paused = true)]
async fn a_layer_reads_what_the_stack_has_parsed() {
    for place in PLACES {
        let (weir, seen) = place.add_listener(WeirLayer::new());
        let client = weir.layer(Sim::new());
        let streamed = Chat::new(weir_sim::prose(1000)).model("gpt-4.1").max_tokens(50).stream();
        send(&client, &streamed).await;
        send(&client, chat()).await;

        let seen = seen.lock();
        assert_eq!(seen[0].model(), Some("gpt-4.1"));
        assert!((900..=1100).contains(&seen[0].input_tokens()), "{:?}", seen[0]);
        assert_eq!((seen[0].max_output_tokens(), seen[0].is_stream()), (Some(50), true));
        assert_eq!(seen[0].body(), Some(&streamed.body()));
        assert_eq!((seen[1].max_output_tokens(), seen[1].is_stream()), (None, false));
        assert!(!format!("{:?}", seen[1]).contains("Hello"));
    }
}

/// An `InspectLayer`, and how many texts it has counted the tokens of.
fn counting_scans() -> (InspectLayer, Arc<AtomicU64>) {
    let scans = Arc::new(AtomicU64::new(0));
    let count = scans.clone();
    let tokenizer = move |text: &str| {
        count.fetch_add(u64::from(text == "Hello"), Relaxed);
        1
    };
    (InspectLayer::new().tokenizer(tokenizer), scans)
}

#[tokio::test(start_paused = true)]
async fn a_request_is_scanned_once_however_many_layers_read_it() {
    let (inspect, scans) = counting_scans();
    let (weir, _) = Place::Call.add_listener(counting().with_inspect(inspect));
    let (weir, _) = Place::Attempt.add_listener(weir);
    assert!(send(&weir.layer(Sim::new()), chat()).await.is_ok());
    assert_eq!(scans.load(Relaxed), 1);

    let (inspect, scans) = counting_scans();
    let below = RateLimitLayer::new().tpm(1000).layer(Sim::new());
    let between = Upstream::new(below.map_request(|request: Request<Body>| request));
    assert!(send(&(inspect, MeterLayer::default()).layer(between), chat()).await.is_ok());
    assert_eq!(scans.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_a_layer_has_changed_is_scanned_again() {
    let weir = Place::Call.add(WeirLayer::new(), |request, inner| {
        pass(request.map(|_| chat().model("cheap").body().into()), inner)
    });
    let (weir, seen) = Place::Attempt.add_listener(weir);
    send(&weir.layer(Sim::new()), chat().model("dear")).await;
    assert_eq!(seen.lock()[0].model(), Some("cheap"));
}

#[tokio::test(start_paused = true)]
async fn one_place_sees_each_call_and_the_other_each_attempt() {
    let routes = RouteLayer::new().route("smart", [Target::new("down"), Target::new("up")]);
    let weir = WeirLayer::new()
        .with_route(routes)
        .with_retry(JitterRetryLayer::new().attempts(2))
        .with_cache(CacheLayer::new(secs(300)));
    let (weir, calls) = Place::Call.add_listener(weir);
    let (weir, attempts) = Place::Attempt.add_listener(weir);
    let client = weir.layer(Sim::builder().fault(Fault::status(503).model("down")).build());
    for model in ["smart", "plain", "plain"] {
        assert!(send(&client, chat().model(model)).await.is_ok());
    }

    let models = |log: &Log<RequestInfo>| {
        Vec::from_iter(log.lock().iter().map(|info| info.model().unwrap().to_owned()))
    };
    assert_eq!(models(&calls), ["smart", "plain", "plain"]);
    assert_eq!(models(&attempts), ["down", "down", "up", "plain"]);
}

#[tokio::test(start_paused = true)]
async fn the_first_layer_added_at_a_place_is_the_outermost() {
    for place in PLACES {
        let order = Log::default();
        let weir = ["first", "second"].into_iter().fold(WeirLayer::new(), |weir, name| {
            let order = order.clone();
            place.add(weir, move |request, inner| {
                order.lock().push(name);
                pass(request, inner)
            })
        });
        send(&weir.layer(Sim::new()), chat()).await;
        assert_eq!(*order.lock(), ["first", "second"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_passes_a_layer_frame_by_frame() {
    let stream = || chat().output_tokens(20).stream_with_usage();
    let plain = send(&WeirLayer::new().layer(Sim::new()), stream()).await;
    assert!(plain.frames.len() > 10);
    for place in PLACES {
        let weir = place.add_service(counting(), foreign);
        let answer = send(&weir.layer(Sim::new()), stream()).await;
        assert_eq!((&answer.body, &answer.frames), (&plain.body, &plain.frames), "{place:?}");
        assert_eq!(answer.report().outcome().await.usage().unwrap().output_tokens(), 20);
        assert_eq!(weir.snapshot().models()[0].attempts(), 1);
    }
}

// Refusals.

#[tokio::test(start_paused = true)]
async fn a_layers_refusal_is_reported_as_local_and_costs_nothing() {
    for place in PLACES {
        let (weir, sim) = (place.add(counting(), deny), Sim::new());
        let answer = send(&weir.layer(sim.clone()), sized()).await;

        assert_eq!((answer.status, answer.refusal()), (403, Some(RefusalKind::Denied)));
        assert_eq!(answer.json()["error"]["code"], "denied");
        assert_eq!(answer.json()["error"]["message"], "tower-weir: not today");
        assert_eq!(answer.header("x-should-retry"), Some("false"));
        let outcome = answer.report().outcome().await;
        assert_eq!((outcome.verdict(), outcome.attempts()), (Verdict::Refused, 0), "{place:?}");
        assert_eq!((outcome.usage(), outcome.cost()), (None, Some(Cost::ZERO)));
        assert_eq!(sim.stats().calls, 0);
        assert_nothing_was_charged(&weir);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_still_local_when_another_layer_wraps_its_body() {
    for place in PLACES {
        let weir = place.add(place.add_service(counting(), foreign), deny);
        let answer = send(&weir.layer(Sim::new()), sized()).await;
        let outcome = answer.report().outcome().await;
        assert_eq!((outcome.verdict(), outcome.attempts()), (Verdict::Refused, 0), "{place:?}");
        assert_nothing_was_charged(&weir);
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_outside_any_weir_layer_can_refuse_too() {
    let guard: Upstream = Upstream::new(service_fn(|request: Request<Body>| async move {
        Ok(Refusal::new(RefusalKind::Denied, "not today").respond_to(&request))
    }));
    let weir = counting();
    let answer = send(&weir.layer(guard), sized()).await;
    assert_eq!((answer.report().verdict(), answer.report().attempts()), (Verdict::Refused, 0));
    assert_nothing_was_charged(&weir);
}

#[tokio::test(start_paused = true)]
async fn a_layers_429_or_503_is_not_retried_and_pauses_no_other_call() {
    for place in PLACES {
        for kind in [RefusalKind::RateLimited, RefusalKind::CircuitOpen] {
            let seen = Arc::new(AtomicU64::new(0));
            let count = seen.clone();
            let weir = place.add(counting(), move |request, inner| {
                if count.fetch_add(1, Relaxed) > 0 {
                    return pass(request, inner);
                }
                refuse(Refusal::new(kind, "later").with_retry_after(secs(30)), &request)
            });
            let client = weir.layer(Sim::new());

            let refused = send(&client, chat()).await;
            assert_eq!((refused.refusal(), refused.took), (Some(kind), secs(0)));
            assert_eq!((refused.header("retry-after"), seen.load(Relaxed)), (Some("30"), 1));
            let next = send(&client, chat()).await;
            assert_eq!((next.status, next.report().queued()), (200, secs(0)), "{place:?}");
        }
    }
}

fn grpc_call() -> Request<Body> {
    let request = Request::post("http://sim.invalid/shop.Assistant/Ask");
    request.header(CONTENT_TYPE, "application/grpc").body(vec![0; 5].into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_grpc_call_is_refused_with_a_grpc_status() {
    for place in PLACES {
        let weir = place.add(counting(), deny);
        let answer = send(&weir.layer(Sim::new()), grpc_call()).await;
        // 7 is PERMISSION_DENIED.
        assert_eq!((answer.status, answer.header("grpc-status")), (200, Some("7")));
        assert_eq!((answer.header("content-type"), &*answer.body), (Some("application/grpc"), ""));
        let outcome = answer.report().outcome().await;
        assert_eq!((outcome.verdict(), outcome.attempts()), (Verdict::Refused, 0), "{place:?}");
        assert_nothing_was_charged(&weir);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_the_provider_has_answered_leaves_the_attempt_paid_for() {
    for place in PLACES {
        let weir = place.add(counting(), |request, inner| {
            let refusal = Refusal::new(RefusalKind::Denied, "unfit answer").respond_to(&request);
            Box::pin(async move {
                inner.oneshot(request).await?.into_body().bytes().await?;
                Ok(refusal)
            })
        });
        let sim = Sim::new();
        let answer = send(&weir.layer(sim.clone()), sized()).await;

        let outcome = answer.report().outcome().await;
        assert_eq!((answer.refusal(), sim.stats().calls), (Some(RefusalKind::Denied), 1));
        assert_eq!((outcome.verdict(), outcome.attempts()), (Verdict::Refused, 1), "{place:?}");
        // The layers above one for attempts never see the answer, so they know only its input.
        let least = if place == Place::Call { 0.006 } else { 0.0018 };
        let now = weir.snapshot();
        assert!(outcome.cost().unwrap().as_f64() >= least, "{place:?} {outcome:?}");
        assert!(now.budgets()[0].spent().as_f64() >= least, "{place:?} {now:?}");
        assert!(now.lanes()[0].quotas().iter().all(|quota| quota.used() > 0), "{place:?} {now:?}");
    }
}

// Errors.

/// An error that is neither `Sync` nor a `std::error::Error`, which the layers do not ask for.
#[derive(Debug, PartialEq)]
struct ClientError(std::cell::Cell<u8>);

impl fmt::Display for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no connection")
    }
}

#[tokio::test(start_paused = true)]
async fn the_clients_error_keeps_its_type_and_is_retried() {
    for place in PLACES {
        let tries = Arc::new(AtomicU64::new(0));
        let count = tries.clone();
        let broken = service_fn(move |_: Request<Body>| {
            count.fetch_add(1, Relaxed);
            async { Err::<Response<Body>, _>(ClientError(7.into())) }
        });
        let client = place.add(WeirLayer::new(), pass).layer(broken);
        assert_eq!(try_send(&client, chat()).await.unwrap_err(), ClientError(7.into()));
        assert_eq!(tries.load(Relaxed), 5);
    }
}

fn fail(_: Request<Body>, _: InnerService) -> Answering {
    Box::pin(async { Err("cannot reach https://vault.invalid/keys?token=secret".into()) })
}

#[tokio::test(start_paused = true)]
async fn a_layers_own_error_becomes_a_refusal_that_quotes_it() {
    for place in PLACES {
        let weir = place.add(counting(), fail);
        let client = weir.layer(Sim::new());
        let answer = send(&client, sized()).await;
        assert_eq!((answer.status, answer.refusal()), (500, Some(RefusalKind::LayerFailed)));
        let message = "tower-weir: cannot reach https://vault.invalid/keys";
        assert_eq!(answer.json()["error"]["message"], message);
        assert_eq!((answer.report().attempts(), answer.took), (0, secs(0)));

        let grpc = send(&client, grpc_call()).await;
        // 13 is INTERNAL.
        assert_eq!((grpc.status, grpc.header("grpc-status")), (200, Some("13")));
        assert_nothing_was_charged(&weir);
    }
}

#[tokio::test(start_paused = true)]
async fn a_layers_own_error_is_returned_as_it_is_if_the_clients_errors_are_boxed() {
    let boxed = ServiceExt::<Request<Body>>::map_err(Sim::new(), BoxError::from);
    let client = Place::Call.add(WeirLayer::new(), fail).layer(boxed);
    let error = try_send(&client, chat()).await.unwrap_err();
    assert!(error.to_string().starts_with("cannot reach"));
}

#[derive(Clone)]
struct NeverReady;

impl Service<Request<Body>> for NeverReady {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Ready<Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Err("closed".into()))
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        panic!("called although it was not ready")
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_fails_to_become_ready_is_not_called() {
    for place in PLACES {
        let weir = place.add_service(counting(), |_| InnerService::new(NeverReady));
        let answer = send(&weir.layer(Sim::new()), sized()).await;
        assert_eq!(answer.refusal(), Some(RefusalKind::LayerFailed));
        assert_nothing_was_charged(&weir);
    }
}

// What a billing log is told.

fn with_billing_log(weir: WeirLayer) -> (WeirLayer, Log<Outcome>) {
    let log = Log::default();
    let lines = log.clone();
    let meter = MeterLayer::new(prices());
    (weir.with_meter(meter.on_outcome(move |_, it| lines.lock().push(it.clone()))), log)
}

/// The stack as it is, and with a layer at each place, which must make no difference to an outcome.
fn with_and_without_layers(weir: impl Fn() -> WeirLayer) -> [WeirLayer; 3] {
    [weir(), Place::Call.add(weir(), pass), Place::Attempt.add(weir(), pass)]
}

#[tokio::test(start_paused = true)]
async fn an_outcome_tells_all_that_a_billing_log_needs() {
    let routed = || {
        let targets = [Target::new("down"), Target::new(MODEL).name("spare")];
        WeirLayer::new()
            .with_route(RouteLayer::new().route("smart", targets))
            .with_retry(JitterRetryLayer::new().attempts(1))
            .with_rate_limit(RateLimitLayer::new().rpm(1))
    };
    for weir in with_and_without_layers(routed) {
        let (weir, log) = with_billing_log(weir);
        let sim = Sim::builder().fault(Fault::status(503).model("down")).build();
        let client = weir.layer(sim.clone());
        send(&client, chat()).await;
        let start = sim.elapsed();
        let answer = send(&client, sized().model("smart")).await;

        let outcome = log.lock()[1].clone();
        assert_eq!((outcome.verdict(), outcome.source()), (Verdict::Success, Source::Provider));
        assert_eq!((outcome.model(), outcome.target()), (Some(MODEL), Some("spare")));
        assert_eq!(outcome.usage(), Some(Usage::new(1000, 500)));
        assert_eq!(outcome.cost().unwrap().to_string(), "0.006");
        assert_eq!(outcome.attempts(), 2);
        assert_eq!(outcome.queued(), arrivals(&sim)[2] - start);
        assert!(outcome.queued() > secs(59));
        assert_eq!(outcome.duration(), answer.took);
        assert_eq!(format!("{:?}", answer.report().outcome().await), format!("{outcome:?}"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_outcome_of_a_reused_answer_has_its_model_and_usage_and_no_cost() {
    let reusing = || {
        WeirLayer::new()
            .with_route(RouteLayer::new().route("smart", [Target::new(MODEL).name("main")]))
            .with_cache(CacheLayer::new(secs(300)))
            .with_single_flight(SingleFlightLayer::new())
    };
    for weir in with_and_without_layers(reusing) {
        let (weir, log) = with_billing_log(weir);
        let (client, call) = (weir.layer(Sim::new()), sized().model("smart"));
        send_all(&client, [&call, &call]).await;
        send(&client, &call).await;

        assert_eq!(log.lock().len(), 3);
        for source in [Source::Flight, Source::Cache] {
            let outcome = log.lock().iter().find(|it| it.source() == source).unwrap().clone();
            assert_eq!((outcome.model(), outcome.target()), (Some(MODEL), Some("main")));
            assert_eq!(outcome.usage(), Some(Usage::new(1000, 500)));
            assert_eq!((outcome.cost(), outcome.attempts()), (Some(Cost::ZERO), 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_abandoned_has_an_outcome_too() {
    for weir in with_and_without_layers(WeirLayer::new) {
        let (weir, log) = with_billing_log(weir);
        let hanging = Sim::builder().fault(Fault::hang()).build();
        abandon(secs(3), send(&weir.layer(hanging), sized())).await;

        let [outcome] = &log.lock()[..] else { panic!("not one outcome") };
        assert_eq!((outcome.verdict(), outcome.duration()), (Verdict::Cancelled, secs(3)));
        assert_eq!((outcome.model(), outcome.target()), (Some(MODEL), None));
        assert_eq!(outcome.attempts(), 1);
        assert!(outcome.cost().unwrap() > Cost::ZERO);
    }
}
