//! The layers, each in a folder of its own.
//!
//! A layer's `Middleware::call` tells its story: decide, wait, send, settle. No layer imports
//! another, and none names a provider. What two layers must tell each other travels in the `Call`.

pub(crate) mod batch;
pub(crate) mod budget;
pub(crate) mod cache;
pub(crate) mod circuit_breaker;
pub(crate) mod deadline;
pub(crate) mod grpc_channel;
pub(crate) mod inspect;
pub(crate) mod meter;
pub(crate) mod rate_limit;
pub(crate) mod retry;
pub(crate) mod route;
pub(crate) mod single_flight;
pub(crate) mod tenant;
pub(crate) mod timeout;
