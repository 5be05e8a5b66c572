//! All that knows a provider's format. No layer names a provider.

mod api;
mod format;
pub(crate) mod headers;
mod host;
mod json;
mod request;
mod response;
mod rewrite;
mod text;
mod usage;
mod verdict;

pub use api::Api;
pub(crate) use format::Format;
pub use host::Charge;
pub(crate) use host::Host;
pub use request::Tokens;
pub(crate) use request::{PricedAs, Summary, Tokenizer};
pub(crate) use response::{Advice, Ending, QuotaReading, Reader, grpc, quota_readings};
pub(crate) use rewrite::{ApiKey, BaseUrl, Destination, Inputs, Mask, Portion, Vectors};
pub(crate) use usage::Unit;
pub use usage::Usage;
pub use verdict::Verdict;

#[cfg(test)]
mod testing;
