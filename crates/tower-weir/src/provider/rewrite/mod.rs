//! Making one request out of others: for another model, host or account, or with other inputs.
//!
//! What need not change is copied byte for byte, so that fields which we do not know survive. The
//! call's dialect says where its API keeps the model, the key and the inputs.

mod destination;
mod inputs;
mod key;
mod mask;
mod url;
pub(crate) mod usage_option;

pub(crate) use destination::Destination;
pub(crate) use inputs::Inputs;
pub(crate) use key::{ApiKey, Credential, KeySource};
pub(crate) use mask::Mask;
pub(crate) use url::BaseUrl;
