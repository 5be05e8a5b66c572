//! Each layer through its public API, against the simulated provider and under a paused clock.

mod mock;
mod support;

mod batch;
mod cache;
mod chaos;
mod circuit_breaker;
mod contracts;
mod identity;
mod retry;
mod route;
mod single_flight;
mod store;
mod timeout;
