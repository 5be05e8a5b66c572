//! tower-weir with real clients and frameworks, over loopback sockets.
//!
//! Sockets need the real clock, so no test here asserts how fast anything is. They wait for
//! events and count what the server saw.

mod client;
mod custom_stack;
mod support;
mod with_async_openai;
mod with_axum;
mod with_hyper;
mod with_reqwest;
mod with_reqwest_middleware;
mod with_tonic;
