//! One upstream call for many small ones.
//!
//! | Step | In |
//! |---|---|
//! | The inputs that are cached are taken out of a call. | `cached` |
//! | The rest becomes a pending call, and its caller waits for the result. | `pending` |
//! | Pending calls with the same key are gathered, until the batch is full or due. | `gather` |
//! | A batch stays open while an earlier one is still queued below. | `queued` |
//! | The batch is sent as one call, and its answer is split among the callers. | `merged` |

mod cached;
mod gather;
mod keys_below;
mod layer;
mod merged;
mod pending;
mod queued;
mod settings;

pub use layer::BatchLayer;
pub(crate) use settings::Settings;
