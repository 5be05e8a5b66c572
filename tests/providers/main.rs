//! How the whole stack reads each provider, through the public API and under a paused clock.

mod samples;
mod support;

mod answers;
mod behind_a_200;
mod clouds;
mod costs;
mod described;
mod errors;
mod grpc;
mod hostile;
mod no_answers;
mod quotas;
mod recorded;
mod recorded_usage;
mod stateful;
