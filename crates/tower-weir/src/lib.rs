//! Tower middleware for programs that call AI APIs. It queues requests so that you can use nearly
//! all of a quota with few or no 429s, and it retries or falls back when a provider fails. It can
//! also cache answers, enforce budgets, and share one account fairly among your customers. Streams
//! stay streams.
//!
//! The layers see plain [`http`] requests, so they work under any SDK and over any client. They
//! understand the formats of OpenAI, Azure, Anthropic, Gemini, Bedrock, Vertex AI, Cohere and the
//! compatible servers.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! # let (http_client, request) = (weir_sim::Sim::new(), weir_sim::Chat::new("Hello").request());
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_weir::{
//!     CacheLayer, CircuitBreakerLayer, JitterRetryLayer, RateLimitLayer, SingleFlightLayer,
//! };
//!
//! let client = ServiceBuilder::new()
//!     .layer(CacheLayer::new(Duration::from_secs(300)))
//!     .layer(SingleFlightLayer::new())
//!     .layer(JitterRetryLayer::new())
//!     .layer(CircuitBreakerLayer::new())
//!     .layer(RateLimitLayer::new().rpm(500).tpm(200_000))
//!     .service(http_client);
//! assert_eq!(client.oneshot(request).await?.status(), 200);
//! # Ok(())
//! # }
//! ```
//!
//! # Layers
//!
//! Most programs need only [`WeirLayer`], which stacks the layers in the order below, and is made
//! with a builder or from a [`Config`]. Each layer also works alone. A layer *above* another is
//! nearer to your code, and sees a request first.
//!
//! In these pages, a *call* is one request from your code, up to the end of its response's body.
//! An *attempt* is one sending of it to a provider.
//!
//! | Layer | What it does |
//! |---|---|
//! | [`InspectLayer`] | Tells the others how to read requests |
//! | [`MeterLayer`] | Counts tokens and cost, and opens a span |
//! | [`DeadlineLayer`] | Limits the time of the whole call |
//! | [`TenantLayer`] | Names each call's tenant, and applies its plan |
//! | [`CacheLayer`] | Serves a stored response to an identical request |
//! | [`SingleFlightLayer`] | Lets identical requests in flight share one response |
//! | [`BatchLayer`] | Merges embedding calls |
//! | [`RouteLayer`] | Chooses a model, and falls back to the next |
//! | [`JitterRetryLayer`] | Retries a failed attempt |
//! | [`BudgetLayer`] | Stops at a limit on spending |
//! | [`CircuitBreakerLayer`] | Stops calling a provider that is failing |
//! | [`RateLimitLayer`] | Keeps within quotas of requests and tokens |
//! | [`TimeoutLayer`] | Limits the time of one attempt |
//!
//! # What holds for every layer
//!
//! - The error type stays that of the inner service. A layer refuses a call with a response, which
//!   has a [`Refusal`] extension. A failure after the headers is a [`BodyError`].
//! - A call ends when its body ends, so read or drop each body. Frames pass on as they arrive.
//! - Dropping a call or a body is safe at any point, and frees all that it holds.
//! - Clones of a layer share their state. A builder method makes new state, so finish a layer
//!   before you clone or apply it.
//! - Memory is bounded, and credentials and prompts never reach logs, metrics or store keys.
//! - Calls must run within a tokio runtime that has its timer on.
//!
//! A request can carry a [`Priority`], a [`Deadline`], its size in [`Tokens`], a [`Tenant`] and a
//! [`Scope`] as extensions. Every response has a [`Report`].
//!
//! # Panics
//!
//! A builder method panics on an invalid value, such as a limit of zero or a share above one, and
//! says what would be valid. A [`Config`] gives an error for the same values. A duration over ten
//! years is taken as ten years.
//!
//! # Features
//!
//! | Feature | What it adds |
//! |---|---|
//! | `client` | A pooled HTTP client with TLS, in the module `client` |
//! | `disk` | A cache on disk, in SQLite, which it builds from source |
//! | `hickory` | A DNS cache for that client |
//! | `metrics` | Reports to the `metrics` facade |
//!
//! The crate `tower-weir-reqwest` puts the layers into reqwest and async-openai, and
//! `tower-weir-redis` shares limits, budgets and the cache between processes. `tower-weir-aws` and
//! `tower-weir-anthropic` put the layers under those providers' own SDKs.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod admission;
mod body;
mod call;
#[cfg(feature = "client")]
pub mod client;
mod endpoint;
mod fleet;
mod layers;
mod money;
mod provider;
mod stack;
mod support;
mod wait;

pub use admission::{Alert, Algorithm, Limits, Plan, Quota};
pub use body::{Body, BodyError, BodyErrorKind};
pub use call::{
    Deadline, Outcome, Priority, Refusal, RefusalKind, Report, RequestInfo, ResponseFuture, Scope,
    Source, Tenant, Weir,
};
pub use layers::batch::BatchLayer;
pub use layers::budget::{BudgetLayer, BudgetSnapshot, Spending};
pub use layers::cache::CacheLayer;
pub use layers::circuit_breaker::{CircuitBreakerLayer, CircuitSnapshot, CircuitState, WhenOpen};
pub use layers::deadline::DeadlineLayer;
pub use layers::grpc_channel::{GrpcChannel, GrpcChannelLayer};
pub use layers::inspect::InspectLayer;
pub use layers::meter::{MeterLayer, ModelSnapshot};
pub use layers::rate_limit::{LaneSnapshot, QuotaSnapshot, RateLimitLayer};
pub use layers::retry::JitterRetryLayer;
pub use layers::route::{MemberSnapshot, RouteLayer, Target};
pub use layers::single_flight::SingleFlightLayer;
pub use layers::timeout::TimeoutLayer;
pub use money::{Cost, Price, Prices};
pub use provider::{Api, Charge, Tokens, Usage, Verdict};
pub use stack::{Config, InnerService, Snapshot, TenantLayer, WeirLayer};
pub use support::setting::{ConfigError, ConfigWarning};
pub use support::store::{CacheStore, Identity, Lease};

/// What `tower-weir-redis` is built on. It is no part of the public API, and changes without notice.
#[doc(hidden)]
pub mod __fleet {
    #[cfg(feature = "__memory-store")]
    pub use crate::fleet::memory::{MemoryServer, MemoryStore};
    pub use crate::fleet::protocol::*;
}

#[cfg(all(doctest, feature = "client"))]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/own-layer.md")]
struct OwnLayerGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/clouds.md")]
struct CloudsGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/testing.md")]
struct TestingGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/groups.md")]
struct GroupsGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/costs.md")]
struct CostsGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/budgets.md")]
struct BudgetsGuide;

#[cfg(all(doctest, feature = "disk"))]
#[doc = include_str!("../../../docs/disk-cache.md")]
struct DiskCacheGuide;

#[cfg(all(doctest, feature = "disk"))]
#[doc = include_str!("../../../docs/bulk.md")]
struct BulkGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/self-hosted.md")]
struct SelfHostedGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/faults.md")]
struct FaultsGuide;
