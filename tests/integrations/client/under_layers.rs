//! The client's own waits and failures, as the layers above it see them.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::{Layer, ServiceExt};
use tower_weir::Report;
use weir_sim::{Chat, Fault};

use crate::support::{instant, isolated, listen, soon, start, weir};

#[tokio::test]
async fn waiting_for_a_connection_counts_toward_no_timeout() {
    let (_, server) = start(instant().fault(Fault::slow(Duration::from_millis(100)))).await;
    let weir = weir("timeout.response = '2s'\nlimit.max_concurrent = 100");
    let client = weir.layer(isolated().max_connections_per_host(1).build().unwrap());
    let calls = (0..30).map(async |_| {
        let call = client.clone().oneshot(Chat::new("Hi").to(server.url()).request());
        let (head, body) = call.await.unwrap().into_parts();
        body.bytes().await.unwrap();
        (head.status.as_u16(), head.extensions.get::<Report>().unwrap().attempts())
    });
    assert_eq!(soon(join_all(calls)).await, [(200, 1); 30]);
    assert_eq!(weir.snapshot().circuits()[0].failures(), 0);
}

#[tokio::test]
async fn a_provider_that_hangs_still_times_out() {
    for builder in [isolated(), isolated().http2_only()] {
        let (_, server) = start(instant().fault(Fault::hang())).await;
        let client = weir("timeout.response = '50ms'").layer(builder.build().unwrap());
        let response = soon(client.oneshot(Chat::new("Hi").to(server.url()).request())).await;
        assert_eq!(response.unwrap().status(), 504);
    }
}

#[tokio::test]
async fn a_413_that_comes_before_the_body_is_sent_reaches_the_caller() {
    let (listener, origin) = listen().await;
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            _ = socket.read(&mut [0; 1024]).await;
            _ = socket.write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n").await;
        }
    });
    let weir = weir("");
    let client = weir.layer(isolated().build().unwrap());
    let large = bytes::Bytes::from(vec![b' '; 10 << 20]);
    for _ in 0..20 {
        let request = Chat::new("Hi").to(&origin).request();
        let request = request.map(|_| tower_weir::Body::from(large.clone()));
        assert_eq!(soon(client.clone().oneshot(request)).await.unwrap().status(), 413);
    }
    assert_eq!(weir.snapshot().circuits()[0].failures(), 0);
}
