//! Waits and failures on this side of the wire: the inner service, uploads and readers.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Body as _;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::timeout;
use tower::limit::ConcurrencyLimit;
use tower::service_fn;
use tower_weir::{Body, BodyErrorKind, Report, Verdict};

use super::*;
use crate::mock::*;

/// A body that gives this many pieces of this size, and then nothing more.
fn stalling(pieces: usize, size: usize) -> Body {
    let piece = move |_| data(vec![b' '; size]);
    Body::new(StreamBody::new(stream::iter(0..pieces).map(piece).chain(stream::pending())))
}

#[tokio::test(start_paused = true)]
async fn waiting_for_the_inner_service_counts_toward_no_timeout() {
    let sim = Sim::builder().latency(secs(2), secs(0)).build();
    let weir = weir("timeout.response = '3s'");
    let answers = send_all(&weir.layer(ConcurrencyLimit::new(sim, 20)), vec![chat(); 100]).await;
    assert!(answers.iter().all(|answer| answer.is_ok() && answer.report().attempts() == 1));
    assert_eq!(failures(&weir), 0);
}

#[tokio::test(start_paused = true)]
async fn the_provider_has_its_whole_timeout_and_no_more_after_such_a_wait() {
    let sim = Sim::builder().fault(Fault::hang()).build();
    let weir = weir("timeout.response = '3s'\nretry.attempts = 1");
    let answers = send_all(&weir.layer(ConcurrencyLimit::new(sim, 1)), vec![chat(); 3]).await;
    assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer.took)), [3, 6, 9].map(secs));
    assert_eq!(failures(&weir), 3);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_stalls_or_trickles_is_ended_as_the_callers_fault() {
    let trickle = paced(ms(900), (0..100).map(|_| data("a")));
    for body in [stalling(1, 10), trickle] {
        let weir = weir("timeout.response = '3s'");
        let answer = send(&weir.layer(Sim::new()), upload(body)).await;
        assert_eq!(
            (answer.refusal(), answer.took),
            (Some(RefusalKind::UnreadableRequest), secs(3))
        );
        assert_eq!(failures(&weir), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_takes_none_of_the_providers_time() {
    let provider = service_fn(|request: Request<Body>| async {
        request.into_body().bytes().await.map_err(io::Error::other)?;
        sleep(secs(2)).await;
        Ok::<_, io::Error>(Response::new(Body::empty()))
    });
    let client = weir("timeout.response = '3s'").layer(provider);
    assert_eq!(send(&client, upload(paced(secs(2), [data("all")]))).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_gives_up_on_a_stalled_upload_has_not_failed() {
    for status in [Some(408), Some(504), None] {
        let provider = service_fn(move |request: Request<Body>| async move {
            timeout(secs(1), request.into_body().bytes()).await.unwrap_err();
            let response = Response::builder().status(status.ok_or(io::ErrorKind::TimedOut)?);
            Ok::<_, io::Error>(response.body(paced(ms(1), [data("Too slow")])).unwrap())
        });
        let weir = weir("");
        _ = try_send(&weir.layer(provider), upload(stalling(1, 10))).await;
        assert_eq!(failures(&weir), 0, "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_breaks_under_a_large_body_opens_no_circuit() {
    let sim = Sim::builder().fault(Fault::disconnect().calls(..=40)).build();
    let weir = weir("");
    let (client, large) = (weir.layer(sim.clone()), Chat::new("a".repeat(1_100_000)));
    for _ in 0..20 {
        try_send(&client, &large).await.unwrap_err();
    }
    assert_eq!((sim.stats().calls, failures(&weir)), (40, 0));
    assert!(send(&client, chat()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn stalled_uploads_are_bounded_in_bytes_and_keep_no_other_call_out() {
    let plain = weir("limit.max_queue_bytes = 5_000_000");
    let split = plain.clone().with_call_layer(tower::layer::util::Identity::new());
    for weir in [plain, split] {
        let client = weir.layer(Sim::new());
        let stalled =
            || tokio::spawn(send(&client, chat().request().map(|_| stalling(29, 64 << 10))));
        let uploads = Vec::from_iter((0..20).map(|_| stalled()));
        sleep(secs(10)).await;
        assert_eq!(uploads.iter().filter(|upload| !upload.is_finished()).count(), 2);

        let large = Chat::new("a".repeat(1_000_000)).request();
        let pieces = large.body().clone().collect().await.unwrap().to_bytes();
        let pieces = pieces.chunks(100_000).map(|piece| data(Bytes::copy_from_slice(piece)));
        assert!(send(&client, large.map(|_| paced(ms(1), pieces))).await.is_ok());
        for upload in uploads {
            if upload.is_finished() {
                assert_eq!(upload.await.unwrap().refusal(), Some(RefusalKind::QueueFull));
            } else {
                upload.abort();
            }
        }
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stops_frees_its_slot_at_the_deadline() {
    for sharing in ["", "single_flight = {}\ncache = {}"] {
        let sim = Sim::new();
        let weir = weir(&format!("{sharing}\nlimit.max_concurrent = 1\ntimeout.total = '3s'"));
        let client = weir.layer(sim.clone());
        let unread = open(&client, Chat::sized(10, 5000).stream()).await;
        sleep(secs(2)).await;
        assert!(send(&client, chat()).await.is_ok());
        assert_eq!((arrivals(&sim)[1], sim.stats().open), (secs(3), 0));

        let outcome = unread.extensions().get::<Report>().unwrap().outcome().await;
        assert_eq!((outcome.verdict(), failures(&weir)), (Verdict::Cancelled, 0));
        assert_eq!(Answer::read(unread).await.error, Some(BodyErrorKind::Deadline));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_body_is_pending_once_so_that_a_server_writes_what_came_before() {
    let frames = || [data(CONTENT), Err(io::ErrorKind::ConnectionReset.into())];
    let provider =
        upstream(move || event_stream(Body::new(StreamBody::new(stream::iter(frames())))));
    let mut body = open(&weir("").layer(provider), chat().stream()).await.into_body();
    let mut poll = || Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(poll(), Poll::Ready(Some(Ok(_)))));
    assert!(poll().is_pending());
    assert!(matches!(poll(), Poll::Ready(Some(Err(_)))));
}

#[tokio::test(start_paused = true)]
async fn calls_that_waited_below_the_limiter_keep_to_the_quota_on_the_wire() {
    use tower_weir::{Algorithm, Quota, RateLimitLayer};
    for algorithm in [Algorithm::SlidingWindow, Algorithm::LeakyBucket] {
        // Whenever a call arrives in the first 13 s, it is answered at the end of them.
        let (sim, thaw) = (instant(), tokio::time::Instant::now() + secs(13));
        let stalling =
            tower::ServiceExt::<Request<Body>>::and_then(sim.clone(), move |response| async move {
                tokio::time::sleep_until(thaw).await;
                Ok::<_, io::Error>(response)
            });
        let limiter =
            RateLimitLayer::new().quota(Quota::requests(50, secs(1))).algorithm(algorithm);
        let client = limiter.layer(ConcurrencyLimit::new(stalling, 200));
        assert!(send_all(&client, vec![chat(); 500]).await.iter().all(Answer::is_ok));
        let times = arrivals(&sim);
        let in_a_second = |start: Duration| {
            times.iter().filter(|&at| (start..start + secs(1)).contains(at)).count()
        };
        let most = times.iter().copied().map(in_a_second).max().unwrap();
        assert!(most <= 65 && sim.elapsed() < secs(21), "{algorithm:?} {most} {:?}", sim.elapsed());
    }
}
