//! A gRPC server that does what each request's `service` field says.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::routing::post;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, future};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_prost::ProstCodec;

/// A method that streams both ways, which the health service lacks.
pub const ECHO: &str = "/test.Echo/Echo";

pub const PUSHBACK_MS: u64 = 300;

#[derive(Clone, Default)]
pub struct Scripted(Arc<AtomicUsize>);

impl Scripted {
    pub fn calls(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn routes(&self) -> Routes {
        let routes = Routes::new(HealthServer::new(self.clone())).into_axum_router();
        routes.route(ECHO, post(echo)).into()
    }
}

async fn act(request: Request<HealthCheckRequest>) -> Result<HealthCheckResponse, Status> {
    match &*request.into_inner().service {
        "hang" => future::pending().await,
        "fail" => Err(Status::internal("broken")),
        "reject" => Err(Status::invalid_argument("your fault")),
        "throttle" => {
            let mut status = Status::resource_exhausted("too fast");
            status.metadata_mut().insert("grpc-retry-pushback-ms", PUSHBACK_MS.into());
            Err(status)
        }
        _ => Ok(HealthCheckResponse { status: 2 }),
    }
}

#[tonic::async_trait]
impl Health for Scripted {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    /// A failure's status is in the headers.
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        self.0.fetch_add(1, SeqCst);
        act(request).await.map(Response::new)
    }

    /// One message comes first, so a failure's status is in the trailers.
    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        self.0.fetch_add(1, SeqCst);
        let first = stream::iter([Ok(HealthCheckResponse { status: 1 })]);
        Ok(Response::new(first.chain(stream::once(act(request))).boxed()))
    }
}

async fn echo(request: axum::extract::Request) -> http::Response<tonic::body::Body> {
    let echo = tower::service_fn(|request: Request<Streaming<String>>| {
        future::ok::<_, Status>(Response::new(request.into_inner()))
    });
    tonic::server::Grpc::new(ProstCodec::<String, String>::default()).streaming(echo, request).await
}
