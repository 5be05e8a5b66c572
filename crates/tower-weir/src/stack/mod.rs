//! All the layers in the right order, set up by a builder or from a configuration file.

mod config;
mod custom;
mod layer;
mod outline;
mod reload;
mod tenants;

pub use config::Config;
pub use custom::InnerService;
pub use layer::{Snapshot, WeirLayer};
pub use tenants::TenantLayer;
