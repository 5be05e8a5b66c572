//! The heap that it takes to watch a response, by a counting allocator.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Body, CacheLayer, Report, SingleFlightLayer, Verdict, WeirLayer};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const FRAME: usize = 16 << 10;

/// A body of any length: its start, a piece that repeats, and its end.
#[derive(Clone, Copy)]
struct Shape {
    path: &'static str,
    content_type: &'static str,
    parts: [&'static str; 3],
}

const EVENTS: Shape = Shape {
    path: "/chat/completions",
    content_type: "text/event-stream",
    parts: [
        "",
        "data: {\"id\":\"chatcmpl-0123456789abcdefghijklmnopqrs\",\"object\":\"chat.completion.chunk\",\"created\":1788264000,\"model\":\"m-2026-09-01\",\"service_tier\":\"default\",\"system_fingerprint\":\"fp_0123456789\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\" weir\"},\"logprobs\":null,\"finish_reason\":null}],\"usage\":null}\n\n",
        "data: [DONE]\n\n",
    ],
};

impl Shape {
    /// The most heap in use while a body of `len` bytes passes through to its successful end.
    fn peak(self, len: u64, layers: WeirLayer) -> u64 {
        let [start, piece, end] = self.parts;
        let piece = Bytes::from(piece.repeat(FRAME / piece.len()));
        let count = (len as usize).div_ceil(piece.len());
        let provider = service_fn(move |_: Request<Body>| {
            // Each frame is a new allocation, so that holding on to it would show.
            let middle = std::iter::repeat_n(piece.clone(), count).map(|data| data.to_vec().into());
            let data = [Bytes::from(start)].into_iter().chain(middle).chain([end.into()]);
            let body =
                StreamBody::new(stream::iter(data.map(Frame::data).map(Ok::<_, Infallible>)));
            std::future::ready(
                Response::builder().header("content-type", self.content_type).body(body),
            )
        });
        let client = layers.layer(provider);
        let request = Request::post(self.path).body(Body::from(r#"{"model":"m","messages":[]}"#));
        let watch = async {
            let mut response = client.oneshot(request.unwrap()).await.unwrap();
            let mut passed = 0;
            while let Some(frame) = response.frame().await {
                passed += frame.unwrap().into_data().unwrap().len() as u64;
            }
            let outcome = response.extensions().get::<Report>().unwrap().outcome().await;
            assert!(passed >= len);
            assert_eq!(outcome.verdict(), Verdict::Success);
        };
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let peak = allocation_counter::measure(|| runtime.block_on(watch)).bytes_max;
        println!("{len} bytes of {}: a peak of {peak}", self.content_type);
        peak
    }
}

fn check_constant(len: u64) {
    assert!(EVENTS.peak(len, WeirLayer::new()) < 64 * KIB);
}

fn check_within_bounds(len: u64) {
    let bound = 1100 * KIB;
    let layers = WeirLayer::new()
        .with_cache(CacheLayer::new(Duration::from_secs(60)).max_entry_bytes(bound))
        .with_single_flight(SingleFlightLayer::new().max_buffer_bytes(bound));
    // This allocator never grows a buffer in place, so for a moment one of the two is there twice.
    assert!(EVENTS.peak(len, layers) < 3 * bound + 64 * KIB);
}

#[test]
fn a_long_stream_takes_constant_memory() {
    check_constant(16 * MIB);
}

#[test]
fn a_long_stream_stays_within_the_bounds_of_the_cache_and_single_flight() {
    check_within_bounds(16 * MIB);
}

#[test]
#[ignore = "slow in a debug build"]
fn a_gibibyte_takes_constant_memory() {
    check_constant(1024 * MIB);
}

#[test]
#[ignore = "slow in a debug build"]
fn a_gibibyte_stays_within_the_bounds_of_the_cache_and_single_flight() {
    check_within_bounds(1024 * MIB);
}

#[test]
fn an_endless_line_event_or_document_takes_bounded_memory() {
    let events = |parts| Shape { parts, ..EVENTS };
    let json = |path, parts| Shape { path, content_type: "application/json", parts };
    let shapes = [
        events(["data: {\"padding\":\"", "endless ", "\"}\n\ndata: [DONE]\n\n"]),
        // A stream of nothing but a comment would be no answer.
        events([
            "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"weir\"}}]}\n\n:",
            "endless ",
            "\n\ndata: [DONE]\n\n",
        ]),
        events([
            "",
            "data: an event that goes on, line after line, and is never closed\n",
            "\ndata: [DONE]\n\n",
        ]),
        json("/chat/completions", ["{\"data\":[", "0.125,", "0]}"]),
        json("/m:streamGenerateContent", ["[{\"data\":", "[", "},{\"finishReason\":\"STOP\"}]"]),
    ];
    for shape in shapes {
        assert!(shape.peak(16 * MIB, WeirLayer::new()) < 2 * MIB, "{:?}", shape.parts);
    }
}
