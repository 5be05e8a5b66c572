//! The layers of [`tower_weir`] under [`aws_sdk_bedrockruntime`], the AWS SDK for Bedrock.
//!
//! ```no_run
//! # fn example(config: aws_sdk_bedrockruntime::Config) {
//! use tower_weir::{RateLimitLayer, WeirLayer};
//!
//! let limit = RateLimitLayer::new().tpm(200_000).burndown(5.0);
//! let bedrock = tower_weir_aws::client(config, WeirLayer::new().with_rate_limit(limit));
//! # }
//! ```
//!
//! The result is the SDK's own client. Its `config` is usually `Config::new(&sdk_config)`, with what
//! `aws-config` has loaded. Your own dependency on the SDK chooses the TLS.
//!
//! # Signatures
//!
//! The SDK signs a request before it hands it over, and a signature lasts five minutes. A call may
//! wait longer than that for its quota, and a route may change its model. So the adaptor takes the
//! signature off, and signs each attempt as it leaves, with the credentials of that moment.
//!
//! In place of the signature, the layers see the AWS account, or the access key if the credentials
//! name no account. Two accounts never share an answer, and with `per_credential` each has its own
//! lanes. Roles within one account do share answers, unless their calls have different
//! [`Scope`](tower_weir::Scope)s.
//!
//! A route's target may be at another region's `bedrock-runtime` host, and is signed for that region.
//! No other host is sent a signature. A call with a Bedrock API key needs none of this.
//!
//! # What else changes
//!
//! - The SDK's own retries are off, since the layers retry.
//! - Its protection against stalled streams is off, since it takes a call that waits for quota for
//!   a stalled upload. The `idle` timeout of [`TimeoutLayer`](tower_weir::TimeoutLayer) does that job.
//! - Its connect and read timeouts bound each attempt. Its operation timeouts include the wait.
//! - A local refusal is the SDK's error for the nearest case, such as `ThrottlingException`. Its raw
//!   response has the [`Refusal`](tower_weir::Refusal).
//! - A bidirectional stream goes past the layers, since each of its events is signed in turn.

mod connector;
mod refusal;
mod signing;
mod transport;

use aws_sdk_bedrockruntime::config::retry::RetryConfig;
use aws_sdk_bedrockruntime::config::{BehaviorVersion, StalledStreamProtectionConfig};
use aws_sdk_bedrockruntime::{Client, Config};
use aws_smithy_runtime::client::defaults::default_http_client_plugin_v2;
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponentsBuilder;
use aws_smithy_runtime_api::client::runtime_plugin::RuntimePlugin;
use http::{Request, Response};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_weir::Body;

use connector::LayeredClient;
pub use transport::Transport;

/// A client for Bedrock whose calls pass through `layer`.
///
/// That is a [`WeirLayer`](tower_weir::WeirLayer), a single layer, or a `ServiceBuilder` of several.
/// Below it is the HTTP client of `config`, or else the SDK's default one.
///
/// # Panics
///
/// If there is no HTTP client, since `config` has none and the SDK was built without its own. It
/// also panics wherever [`Client::from_conf`] does.
pub fn client<L, B>(config: Config, layer: L) -> Client
where
    L: Layer<Transport>,
    L::Service: Service<Request<Body>, Response = Response<B>, Error = ConnectorError>,
    L::Service: Clone + Send + Sync + 'static,
    <L::Service as Service<Request<Body>>>::Future: Send,
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    let http = config.http_client().or_else(default_http_client);
    let http = http.expect("set an `http_client`, or turn on the SDK's `default-https-client`");
    let layers = layer.layer(Transport::new());
    let layers = layers.map_response(|response: Response<B>| response.map(Body::new));
    let config = config
        .to_builder()
        .http_client(LayeredClient::new(BoxCloneSyncService::new(layers), http))
        .retry_config(RetryConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    Client::from_conf(config.build())
}

/// The client that the SDK would choose, by the features that it was built with.
fn default_http_client() -> Option<SharedHttpClient> {
    let plugin = default_http_client_plugin_v2(BehaviorVersion::latest())?;
    plugin.runtime_components(&RuntimeComponentsBuilder::new("tower-weir")).http_client()
}
