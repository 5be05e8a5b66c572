//! The client as the HTTP service of async-openai.

use std::task::{Context, Poll};

use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use futures_util::future::BoxFuture;
use tower::Service;

use crate::client::Client;

/// For async-openai's `with_http_service`, which replaces that crate's own retries as well.
///
/// ```no_run
/// let http = tower_weir_reqwest::Client::new(reqwest::Client::new(), tower_weir::WeirLayer::new());
/// let openai = async_openai::Client::new().with_http_service(http);
/// ```
impl Service<HttpRequestFactory> for Client {
    type Response = reqwest::Response;
    type Error = OpenAIError;
    type Future = BoxFuture<'static, Result<reqwest::Response, OpenAIError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), OpenAIError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, factory: HttpRequestFactory) -> Self::Future {
        let client = self.clone();
        Box::pin(async move { Ok(client.execute(factory.build().await?).await?) })
    }
}
