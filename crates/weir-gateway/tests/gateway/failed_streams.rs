//! A stream that fails still delivers all that came before the failure.

use std::convert::Infallible;
use std::io;

use bytes::Bytes;
use futures_util::stream;
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::WeirLayer;
use tower_weir::client::Client;
use weir_gateway::proxy;
use weir_sim::Chat;

use crate::support::listen;

const TEXT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"word\"}}]}\n\n";
const ERROR: &str = "data: {\"error\":{\"message\":\"The last words.\"}}\n\n";

/// The URL of a gateway whose provider sends `text` and an error event, and breaks off at once.
async fn gateway_to_failing(text: Bytes) -> String {
    let provider = service_fn(move |_| {
        let data = [text.clone(), ERROR.into()].map(|data| Ok(Frame::data(data)));
        let frames = data.into_iter().chain([Err(io::Error::from(io::ErrorKind::ConnectionReset))]);
        let response = Response::builder().header("content-type", "text/event-stream");
        async { Ok::<_, Infallible>(response.body(StreamBody::new(stream::iter(frames))).unwrap()) }
    });
    let (listener, url) = listen().await;
    let (upstream, client) =
        ("http://sim.invalid".parse().unwrap(), WeirLayer::new().layer(provider));
    tokio::spawn(proxy::serve(listener, upstream, client, std::future::pending()));
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn every_byte_before_the_failure_reaches_the_client() {
    let builder = || Client::builder().no_proxy().system_roots(false);
    // The long text is more than a socket takes at once.
    let long = TEXT.replace("word", &"word ".repeat(1_500_000));
    for client in [builder(), builder().http2_only()].map(|builder| builder.build().unwrap()) {
        for (text, runs) in [(TEXT, 100), (&long, 1)] {
            for _ in 0..runs {
                let url = gateway_to_failing(Bytes::from(text.to_owned())).await;
                let call = client.clone().oneshot(Chat::new("Hi").stream().to(&url).request());
                let (mut body, mut received) = (call.await.unwrap().into_body(), Vec::new());
                while let Ok(frame) = body.frame().await.expect("the body must not end cleanly") {
                    received.extend_from_slice(frame.data_ref().unwrap());
                }
                assert_eq!(received.len(), text.len() + ERROR.len());
                assert!(received.ends_with(ERROR.as_bytes()));
            }
        }
    }
}
