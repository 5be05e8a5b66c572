//! Tower middleware for programs that call AI APIs.

mod backlog;
mod batch;
mod body;
mod budget;
mod cache;
mod call;
mod circuit_breaker;
#[cfg(feature = "client")]
pub mod client;
mod clock;
mod deadline;
mod fleet;
mod grpc;
mod inspect;
mod keyed;
mod meter;
mod money;
mod provider;
mod quota;
mod rate_limit;
mod reply;
mod retry;
mod route;
mod service;
mod setting;
mod single_flight;
mod stack;
mod store;
mod telemetry;
mod timeout;

pub use batch::BatchLayer;
pub use body::{Body, BodyError, BodyErrorKind};
pub use budget::{BudgetLayer, BudgetSnapshot};
pub use cache::CacheLayer;
pub use call::{Deadline, Identity, Outcome, Priority, Report, Scope, Source};
pub use circuit_breaker::{CircuitBreakerLayer, CircuitSnapshot, CircuitState, WhenOpen};
pub use deadline::DeadlineLayer;
#[doc(hidden)]
pub use fleet::seam as __fleet;
pub use grpc::*;
pub use inspect::InspectLayer;
pub use meter::{MeterLayer, ModelSnapshot};
pub use money::{Cost, Price, Prices};
pub use provider::{Api, Charge, Tokens, Usage, Verdict};
pub use quota::Alert;
pub use rate_limit::{Algorithm, LaneSnapshot, Limits, Quota, QuotaSnapshot, RateLimitLayer};
pub use reply::{Refusal, RefusalKind};
pub use retry::JitterRetryLayer;
pub use route::{RouteLayer, Target};
pub use service::{ResponseFuture, Weir};
pub use setting::ConfigError;
pub use single_flight::SingleFlightLayer;
pub use stack::{Config, Snapshot, WeirLayer};
pub use store::{CacheStore, Lease};
pub use timeout::TimeoutLayer;
