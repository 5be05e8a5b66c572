//! Tower middleware for programs that call AI APIs.

mod backlog;
mod body;
mod cache;
mod call;
mod circuit_breaker;
#[cfg(feature = "client")]
pub mod client;
mod clock;
mod deadline;
mod grpc;
mod inspect;
mod keyed;
mod money;
mod provider;
mod reply;
mod retry;
mod service;
mod setting;
mod single_flight;
mod store;
mod telemetry;
mod timeout;

pub use body::{Body, BodyError, BodyErrorKind};
pub use cache::CacheLayer;
pub use call::{Deadline, Identity, Outcome, Priority, Report, Scope, Source};
pub use circuit_breaker::{CircuitBreakerLayer, CircuitSnapshot, CircuitState, WhenOpen};
pub use deadline::DeadlineLayer;
pub use grpc::*;
pub use inspect::InspectLayer;
pub use money::{Cost, Price, Prices};
pub use provider::{Api, Charge, Tokens, Usage, Verdict};
pub use reply::{Refusal, RefusalKind};
pub use retry::JitterRetryLayer;
pub use service::{ResponseFuture, Weir};
pub use setting::ConfigError;
pub use single_flight::SingleFlightLayer;
pub use store::{CacheStore, Lease};
pub use timeout::TimeoutLayer;
