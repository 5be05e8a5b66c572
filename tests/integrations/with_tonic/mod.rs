//! The layers around a tonic channel and on a tonic server. Most cases run on both sides.

mod server;

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_prost::ProstCodec;
use tower::ServiceBuilder;
use tower_weir::{CircuitBreakerLayer, GrpcChannelLayer, RateLimitLayer, TimeoutLayer, WeirLayer};

use crate::support::{SHARING, listen, refusing, soon, weir};
use server::{ECHO, PUSHBACK_MS, Scripted};

type Channel = tower::util::BoxCloneService<
    http::Request<tonic::body::Body>,
    http::Response<tonic::body::Body>,
    tonic::transport::Error,
>;

fn bare(origin: String) -> tonic::transport::Channel {
    Endpoint::try_from(origin).unwrap().connect_lazy()
}

fn layered(origin: String, layers: WeirLayer) -> Channel {
    ServiceBuilder::new()
        .boxed_clone()
        .map_response(|response: http::Response<_>| response.map(tonic::body::Body::new))
        .layer(layers)
        .layer(GrpcChannelLayer::new(tonic::body::Body::new))
        .service(bare(origin))
}

/// Two servers and their channels: one pair with the layers in the client, one in the server.
async fn both_sides(config: &str) -> [(Scripted, Channel); 2] {
    let (plain, (listener, origin)) = (Scripted::default(), listen().await);
    let server = Server::builder().add_routes(plain.routes());
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    let in_client = layered(origin, weir(config));

    let (guarded, (listener, origin)) = (Scripted::default(), listen().await);
    let server = Server::builder().layer(weir(config)).add_routes(guarded.routes());
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    [(plain, in_client), (guarded, Channel::new(bare(origin)))]
}

fn ask(action: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: action.into() }
}

async fn unary(channel: &Channel, action: &str) -> Code {
    code(soon(HealthClient::new(channel.clone()).check(ask(action))).await)
}

/// Reads a stream to its end, and tells how many messages it had.
async fn streaming(channel: &Channel, action: &str) -> Result<usize, Status> {
    let stream = soon(HealthClient::new(channel.clone()).watch(ask(action))).await?.into_inner();
    Ok(soon(stream.try_collect::<Vec<_>>()).await?.len())
}

fn code<T>(result: Result<T, Status>) -> Code {
    result.err().map_or(Code::Ok, |status| status.code())
}

#[tokio::test]
async fn calls_are_never_cached_shared_or_retried() {
    for (server, channel) in both_sides(SHARING).await {
        assert_eq!(tokio::join!(unary(&channel, ""), unary(&channel, "")), (Code::Ok, Code::Ok));
        assert_eq!(streaming(&channel, "").await.unwrap(), 2);
        assert_eq!(streaming(&channel, "").await.unwrap(), 2);
        assert_eq!(unary(&channel, "fail").await, Code::Internal);
        assert_eq!(streaming(&channel, "fail").await.unwrap_err().message(), "broken");
        assert_eq!(server.calls(), 6);
    }
}

/// Each message waits for the answer to the one before, so any buffering would hang.
#[tokio::test]
async fn a_stream_flows_both_ways_at_once() {
    for (_, channel) in both_sides(SHARING).await {
        let (say, mut said) = tokio::sync::mpsc::unbounded_channel();
        let request = Request::new(futures_util::stream::poll_fn(move |cx| said.poll_recv(cx)));
        let mut grpc = tonic::client::Grpc::new(channel);
        grpc.ready().await.unwrap();
        let codec = ProstCodec::<String, String>::default();
        let call = grpc.streaming(request, ECHO.parse().unwrap(), codec);
        let mut heard = soon(call).await.unwrap().into_inner();
        for word in ["ping", "pong"] {
            say.send(word.to_owned()).unwrap();
            assert_eq!(soon(heard.message()).await.unwrap().unwrap(), word);
        }
        drop(say);
        assert_eq!(soon(heard.message()).await.unwrap(), None);
    }
}

const BREAKER: &str = "circuit_breaker = { min_calls = 4, failure_rate = 0.9, open_for = '1h' }";

#[tokio::test]
async fn failures_in_headers_and_in_trailers_open_the_circuit() {
    for (server, channel) in both_sides(BREAKER).await {
        for _ in 0..2 {
            assert_eq!(unary(&channel, "fail").await, Code::Internal);
            assert_eq!(code(streaming(&channel, "fail").await), Code::Internal);
        }
        let refusal = streaming(&channel, "").await.unwrap_err();
        assert_eq!(refusal.code(), Code::Unavailable);
        assert!(refusal.message().contains("circuit"), "{refusal}");
        assert_eq!(server.calls(), 4);
    }
}

#[tokio::test]
async fn a_callers_own_errors_leave_the_circuit_closed() {
    for (_, channel) in both_sides(BREAKER).await {
        for _ in 0..4 {
            assert_eq!(unary(&channel, "reject").await, Code::InvalidArgument);
            assert_eq!(code(streaming(&channel, "reject").await), Code::InvalidArgument);
        }
    }
}

#[tokio::test]
async fn an_open_stream_holds_its_slot() {
    for (server, channel) in both_sides("limit = { max_concurrent = 1, max_wait = '500ms' }").await
    {
        let mut stream = HealthClient::new(channel.clone()).watch(ask("hang")).await.unwrap();
        soon(stream.get_mut().message()).await.unwrap();
        assert_eq!(unary(&channel, "").await, Code::ResourceExhausted);
        assert_eq!(server.calls(), 1);
        drop(stream);
        soon(async { while unary(&channel, "").await != Code::Ok {} }).await;
    }
}

#[tokio::test]
async fn the_limiter_honours_pushback_in_headers_and_in_trailers() {
    for (_, channel) in both_sides("").await {
        let start = Instant::now();
        assert_eq!(unary(&channel, "throttle").await, Code::ResourceExhausted);
        assert_eq!(code(streaming(&channel, "throttle").await), Code::ResourceExhausted);
        assert_eq!(unary(&channel, "").await, Code::Ok);
        assert!(start.elapsed() >= Duration::from_millis(2 * PUSHBACK_MS));
    }
}

#[tokio::test]
async fn every_timeout_is_deadline_exceeded() {
    for config in ["timeout = { response = '100ms', idle = '100ms' }", "timeout.total = '100ms'"] {
        for (_, channel) in both_sides(config).await {
            assert_eq!(unary(&channel, "hang").await, Code::DeadlineExceeded);
            assert_eq!(code(streaming(&channel, "hang").await), Code::DeadlineExceeded);
        }
    }
}

#[tokio::test]
async fn a_server_that_is_down_is_unavailable() {
    let (_port, origin) = refusing();
    assert_eq!(unary(&layered(origin, weir("")), "").await, Code::Unavailable);
}

/// No type is erased here, so this is also the shape that users write.
#[tokio::test]
async fn a_server_limits_each_tenant_and_says_how_long_to_wait() {
    let limit = RateLimitLayer::inbound(|head| format!("{:?}", head.headers["x-tenant"]));
    let mut server = Server::builder().layer(limit.rpm(1));
    let (listener, origin) = listen().await;
    let server = server.add_routes(Scripted::default().routes());
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));

    let channel = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new())
        .layer(TimeoutLayer::new())
        .layer(GrpcChannelLayer::new(tonic::body::Body::new))
        .service(bare(origin));
    let check = |tenant: &str| {
        let (mut client, mut request) = (HealthClient::new(channel.clone()), Request::new(ask("")));
        request.metadata_mut().insert("x-tenant", tenant.parse().unwrap());
        soon(tokio::spawn(async move { client.check(request).await }))
    };
    check("acme").await.unwrap().unwrap();
    check("globex").await.unwrap().unwrap();
    let refusal = check("acme").await.unwrap().unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert!(refusal.metadata().contains_key("grpc-retry-pushback-ms"));
}
