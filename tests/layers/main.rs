//! Each layer through its public API, against the simulated provider and under a paused clock.

mod support;

mod batch;
mod route;
mod timeout;
