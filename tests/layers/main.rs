//! Each layer through its public API, against the simulated provider and under a paused clock.

mod mock;
mod support;

mod batch;
mod budget;
mod cache;
mod chaos;
mod circuit_breaker;
mod composition;
mod config;
mod contracts;
mod costs;
mod custom_layers;
mod disk;
mod extremes;
mod faults;
mod fleet;
mod identity;
mod meter;
mod rate_limit;
mod reload;
mod retry;
mod route;
mod single_flight;
mod stack;
mod store;
mod timeout;
