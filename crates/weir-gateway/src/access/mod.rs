//! Who may call, and what they may reach with the provider's keys.
//!
//! `policy` is the file's `[gateway]` table. `gate` stands above the layers: it turns a token into
//! a tenant, and takes the token off the call. `guard` stands among them, where the request has
//! been read, and keeps a token to model calls.

mod credential;
mod gate;
mod guard;
mod policy;

pub(crate) use gate::Gate;
pub(crate) use guard::guard;
pub(crate) use policy::{Policy, Settings};
