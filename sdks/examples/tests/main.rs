//! tower-weir under providers' SDKs, over loopback sockets and with made-up credentials.
//!
//! Sockets need the real clock, so no test here asserts how fast anything is. They wait for events
//! and count what the server saw.

mod support;
mod with_anthropic;
mod with_aws;
mod with_rig;
