//! The bottom of the layers, where each attempt is signed and sent.

use std::task::{Context, Poll};

use aws_smithy_runtime_api::client::http::{HttpConnector, SharedHttpConnector};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{BoxError, Service};
use tower_weir::Body;

use crate::signing::Signer;

/// A request extension with what one call needs below the layers, which are made only once.
#[derive(Clone)]
pub(crate) struct Onward {
    pub(crate) http: SharedHttpConnector,
    /// `None` for a call that the SDK did not sign, such as one with an API key.
    pub(crate) signer: Option<Signer>,
}

/// The SDK's signing and its HTTP client, as the service under the layers.
///
/// [`client`](crate::client) makes it. A layer of your own must keep the request's extensions.
#[derive(Clone, Debug)]
pub struct Transport(());

impl Transport {
    pub(crate) fn new() -> Self {
        Self(())
    }

    async fn send(request: Request<Body>) -> Result<Response<Body>, ConnectorError> {
        let (mut head, body) = request.into_parts();
        let Some(Onward { http, signer }) = head.extensions.remove() else {
            return Err(other("a layer has dropped the request's extensions"));
        };
        let body = body.bytes().await.map_err(other)?;
        if let Some(signer) = signer {
            signer.sign(&mut head, &body).await.map_err(other)?;
        }
        let request = Request::from_parts(head, SdkBody::from(body)).try_into().map_err(other)?;
        let response = http.call(request).await?;
        Ok(response.try_into_http1x().map_err(other)?.map(Body::new))
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = ConnectorError;
    type Future = BoxFuture<'static, Result<Response<Body>, ConnectorError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ConnectorError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(Self::send(request))
    }
}

/// An error of the adaptor's, in the type that the SDK expects of an HTTP client.
pub(crate) fn other(error: impl Into<BoxError>) -> ConnectorError {
    ConnectorError::other(error.into(), None)
}
