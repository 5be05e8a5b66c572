//! Making one request or response out of others. What need not change is copied byte for byte.

mod destination;
mod embeddings;
mod model;
mod object;
mod url;

pub(crate) use destination::{ApiKey, Destination, Mask};
pub(crate) use embeddings::{Inputs, Portion, Vectors};
pub(crate) use url::BaseUrl;
