//! Answering a call that has been answered before.
//!
//! `layer` looks a call up by its identity. On a miss it sends the call on with a recorder, from
//! `record`, which copies the answer as it passes and keeps it if it ends complete. `entry` is the
//! form in which an answer is kept. The store itself is in `support/store`, since the batch layer
//! uses it too.

mod entry;
mod field;
mod layer;
mod record;
mod settings;
mod usage;

pub use layer::CacheLayer;
pub(crate) use settings::Settings;
