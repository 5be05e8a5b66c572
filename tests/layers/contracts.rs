//! What holds for every layer, and for layers with others between them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::{Ready, join_all, ready};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::retry::{Policy, Retry};
use tower::{BoxError, Layer, ServiceExt};
use tower_weir::*;
use weir_sim::{Chat, Fault, Sim};

use crate::mock::*;
use crate::support::*;

/// Each layer alone over `inner`, and the whole stack.
fn each<E: std::fmt::Display + Send + 'static>(inner: Upstream<E>) -> Vec<Weir<E>> {
    let prices = Prices::new().model("*", Price::new(1.0, 1.0));
    vec![
        InspectLayer::new().layer(inner.clone()),
        DeadlineLayer::new(secs(900)).layer(inner.clone()),
        CacheLayer::new(secs(300)).layer(inner.clone()),
        SingleFlightLayer::new().layer(inner.clone()),
        BatchLayer::new().layer(inner.clone()),
        RouteLayer::new().route("*", ["a", "b"].map(Target::new)).layer(inner.clone()),
        JitterRetryLayer::new().attempts(20).layer(inner.clone()),
        CircuitBreakerLayer::new().layer(inner.clone()),
        TimeoutLayer::new().layer(inner.clone()),
        RateLimitLayer::new().layer(inner.clone()),
        BatchLayer::new().layer(inner.clone()),
        RouteLayer::new().route("sim", [Target::new("a"), Target::new("b")]).layer(inner.clone()),
        MeterLayer::new(prices.clone()).layer(inner.clone()),
        BudgetLayer::monthly(100.0, prices).layer(inner.clone()),
        WeirLayer::new().layer(inner),
    ]
}

#[tokio::test(start_paused = true)]
async fn each_frame_goes_on_as_it_arrives_and_trailers_too() {
    let trailers = || HeaderMap::from_iter([(http::header::ETAG, 7.into())]);
    let pieces = [CONTENT, &CONTENT[..9], &CONTENT[9..], ": ping\r\n\r\n", DONE];
    let frames = move || pieces.map(data).into_iter().chain([Ok(Frame::trailers(trailers()))]);
    for client in each(upstream(move || event_stream(paced(secs(1), frames())))) {
        let answer = send(&client, chat().stream()).await;
        assert_eq!((answer.body, answer.trailers), (pieces.concat(), Some(trailers())));
        assert_eq!(answer.frames, [1, 2, 3, 4, 5].map(secs));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_cut_short_never_ends_cleanly() {
    for client in each(foreign(Sim::builder().fault(Fault::close_after(3)).build())) {
        assert_eq!(send(&client, chat().stream()).await.error, Some(BodyErrorKind::Truncated));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_call_or_its_body_hangs_up() {
    let sim = Sim::new();
    for client in each(foreign(sim.clone())) {
        for patience in [100, 310, 400] {
            abandon(ms(patience), send(&client, chat().stream())).await;
            assert_eq!(sim.stats().open, 0);
        }
        assert!(send(&client, chat().stream()).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn the_inner_service_is_readied_for_every_attempt() {
    let sim = Sim::new();
    let limited = ConcurrencyLimit::new(foreign(sim.clone()), 1).map_err(BoxError::from);
    for inner in [foreign(Buffer::new(sim.clone(), 1)), foreign(limited)] {
        for client in each(inner) {
            let next = sim.stats().calls + 1;
            sim.inject(Fault::status(429).calls(next..next + 10));
            let calls = (0..100).map(|n| tokio::spawn(send(&client, Chat::new(n.to_string()))));
            let answers = join_all(calls).await.into_iter().map(Result::unwrap);
            assert!(answers.filter(Answer::is_ok).count() >= 90);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn state_is_shared_however_often_a_layer_is_cloned_and_applied() {
    let sim = Sim::builder().fault(Fault::status(500).model("down")).build();
    let breaker = CircuitBreakerLayer::new().min_calls(1);
    let layers = (CacheLayer::new(secs(300)), SingleFlightLayer::new(), breaker);
    let call = |request| send(&layers.clone().layer(sim.clone()), request);
    join_all([call(chat()), call(chat()), call(chat().model("down"))]).await;
    join_all([call(chat()), call(chat().model("down"))]).await;
    assert_eq!(sim.stats().calls, 2);
}

#[tokio::test(start_paused = true)]
async fn what_is_not_understood_passes_untouched() {
    let deep = "[".repeat(100_000);
    let bodies = [&b""[..], b"null", b"{\"model\":7", b"\xff\xfe\x00", deep.as_bytes()];
    let sim = Sim::new();
    for client in each(foreign(sim.clone())) {
        for (path, body) in
            ["/v1/chat/completions", "/"].iter().flat_map(|p| bodies.map(|b| (p, b)))
        {
            let request = Request::post(*path).header("accept-encoding", "br");
            let answer = send(&client, request.body(Body::from(body.to_vec())).unwrap()).await;
            assert_eq!(answer.number(), sim.stats().calls);
            let sent = sim.requests().pop().unwrap();
            assert!(sent.body() == body && sent.headers()["accept-encoding"] == "br");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_json_is_buffered() {
    let at_once = Upstream::new(tower::service_fn(|_| ready(io::Result::Ok(Response::default()))));
    let kinds =
        [("Application/JSON; charset=utf-8", 1), ("application/jsonl", 0), ("multipart/mixed", 0)];
    for client in each(at_once) {
        for (kind, took) in kinds {
            let request = Request::post("/").header("content-type", kind);
            let request = request.body(paced(secs(1), [data("{}")])).unwrap();
            assert_eq!(send(&client, request).await.took, secs(took));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_body_streams_through_whole_and_once() {
    let sim = Sim::builder().fault(Fault::status(429)).build();
    let client =
        (InspectLayer::new().max_body_bytes(20), JitterRetryLayer::new()).layer(sim.clone());
    let body = chat().body();
    let pieces = body.chunks(8).map(|piece| data(piece.to_vec()));
    send(&client, chat().request().map(|_| paced(ms(1), pieces))).await;
    assert_eq!(Vec::from_iter(sim.requests().iter().map(Request::body)), [&body]);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_request_is_a_400() {
    let broken = || paced(ms(1), [data("{"), Err(io::ErrorKind::BrokenPipe.into())]);
    for client in each(foreign(Sim::new())) {
        for request in [chat().request().map(|_| broken()), upload(broken())] {
            let answer = send(&client, request).await;
            assert_eq!(
                (answer.status, answer.refusal()),
                (400, Some(RefusalKind::UnreadableRequest))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn debug_output_shows_no_secret() {
    let inspect = InspectLayer::new().scope(Scope::new("sk-scope"));
    for client in each(foreign(Sim::new())) {
        let response = open(&client, chat()).await;
        let report = response.extensions().get::<Report>();
        let shown = format!("{inspect:?} {client:?} {response:?} {report:?}");
        assert!(!shown.contains("sk-") && !shown.contains("Hello") && !shown.contains("water"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_is_read_once_unless_a_layer_between_changes_it() {
    let scans = Arc::new(AtomicU64::new(0));
    let count = scans.clone();
    let inspect = InspectLayer::new().tokenizer(move |text| {
        count.fetch_add(u64::from(text == "Hello"), Relaxed);
        1
    });
    let above =
        (inspect, CacheLayer::new(secs(300)), SingleFlightLayer::new(), JitterRetryLayer::new());
    let breaker = CircuitBreakerLayer::new();
    let sim = Sim::builder().fault(Fault::status(503).calls(1..=2)).build();
    let below = (&breaker, TimeoutLayer::new()).layer(sim);

    send(&above.layer(ConcurrencyLimit::new(below.clone(), 1)), chat()).await;
    assert_eq!(scans.load(Relaxed), 1);

    let rewrite = |request: Request<Body>| request.map(|_| Body::from(chat().model("new").body()));
    send(&above.layer(below.map_request(rewrite)), chat().stream()).await;
    assert_eq!(breaker.snapshot()[0].name(), "sim.invalid/new");
}

#[tokio::test(start_paused = true)]
async fn refusals_deadlines_and_attempts_cross_a_foreign_layer() {
    let sim = Sim::builder().fault(Fault::status(503).header("retry-after", "10")).build();
    let below = (JitterRetryLayer::new(), CircuitBreakerLayer::new().min_calls(2)).layer(sim);
    let client = DeadlineLayer::new(secs(15)).layer(foreign(below));
    let answer = send(&client, chat()).await;
    assert_eq!((answer.status, answer.report().attempts()), (503, 2));

    send(&client, chat().with(Deadline::after(secs(1)))).await;
    let refused = send(&client, chat()).await;
    assert_eq!((refused.report().verdict(), refused.report().attempts()), (Verdict::Refused, 0));
    assert_eq!(refused.report().outcome().await.verdict(), Verdict::Refused);
}

#[tokio::test(start_paused = true)]
async fn a_foreign_layer_does_not_make_a_sent_call_look_unsent() {
    let sim = Sim::builder().fault(Fault::disconnect()).build();
    let between = ConcurrencyLimit::new(TimeoutLayer::new().layer(sim.clone()), 1);
    try_send(&JitterRetryLayer::new().layer(between), stateful()).await.unwrap_err();
    assert_eq!(sim.stats().calls, 1);
}

#[tokio::test(start_paused = true)]
async fn a_foreign_layers_retries_count_as_attempts() {
    #[derive(Clone)]
    struct OnFailure;

    impl<B: Clone> Policy<Request<B>, Response<Body>, io::Error> for OnFailure {
        type Future = Ready<()>;

        fn retry(
            &mut self,
            _: &mut Request<B>,
            result: &mut io::Result<Response<Body>>,
        ) -> Option<Ready<()>> {
            result.is_err().then(|| ready(()))
        }

        fn clone_request(&mut self, request: &Request<B>) -> Option<Request<B>> {
            Some(request.clone())
        }
    }

    let sim = Sim::builder().fault(Fault::disconnect().calls(1..=2)).build();
    let retry = Retry::new(OnFailure, TimeoutLayer::new().layer(sim));
    let cloneable =
        |request: Request<Body>| request.map(|_| http_body_util::Full::new(chat().body()));
    let answer = send(&SingleFlightLayer::new().layer(retry.map_request(cloneable)), chat()).await;
    assert_eq!(answer.report().attempts(), 3);
}

#[test]
#[should_panic(expected = "`attempts` must be a whole number above zero, not 0")]
fn a_builder_names_a_senseless_value() {
    _ = JitterRetryLayer::new().attempts(0);
}

#[test]
fn prices_and_outcomes_can_be_used_across_catch_unwind() {
    use std::panic::{RefUnwindSafe, UnwindSafe, catch_unwind};

    fn is_unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}
    is_unwind_safe::<tower_weir::Outcome>();
    is_unwind_safe::<tower_weir::Prices>();

    let prices = tower_weir::Prices::new().model("known", tower_weir::Price::new(1.0, 1.0));
    let before = format!("{prices:?}");
    let tiered = || prices.clone().tier("unknown", "priority", tower_weir::Price::new(2.0, 2.0));
    assert!(catch_unwind(tiered).is_err());
    assert_eq!(format!("{prices:?}"), before);
}
