//! Everything that knows how a provider's API looks. No layer names a provider.
//!
//! The layers use three things from here. A [`Summary`] is what a request asks for, a [`Reader`]
//! follows a response to its [`Ending`], and a [`Destination`] rewrites a request for another
//! model or host. All three work in the same way for every API, and ask the call's [`Format`]
//! wherever APIs differ.
//!
//! | Folder | What it holds |
//! |---|---|
//! | `request/`, `response/`, `rewrite/` | the reading and rewriting that all APIs share |
//! | `dialect/` | one file for each API, the table of them, and the recipe for adding one |
//! | `interface/` | the questions that a dialect answers, and the types of its answers |
//! | `framing/` | one file for each kind of stream, which splits a body into events |
//! | `json/` | lenient reading of JSON that borrows from its input |
//!
//! Each folder imports only from those below it in this table. A cloud that serves several APIs has
//! its conventions in a file beside them: `azure.rs`, `vertex.rs`, and `sigv4.rs` for AWS.

mod advice;
mod azure;
mod bill;
mod claude;
mod details;
mod dialect;
mod fingerprint;
mod framing;
pub(crate) mod headers;
mod host;
mod interface;
mod json;
mod judgement;
mod portion;
mod references;
mod request;
mod response;
mod rewrite;
mod sigv4;
mod text;
mod tokens;
mod usage;
mod verdict;
mod vertex;

pub(crate) use advice::Advice;
pub(crate) use bill::{Bill, Billing, Pass};
pub(crate) use claude::CacheWriteFactors;
pub(crate) use details::Details;
pub use dialect::Api;
pub(crate) use dialect::{Format, Vectors, grpc};
pub(crate) use fingerprint::Fingerprint;
pub use host::Charge;
pub(crate) use host::Host;
pub(crate) use interface::CacheLifetime;
pub(crate) use json::repaired;
pub(crate) use judgement::{Fault, Judgement, Owner, Refund};
pub(crate) use portion::Portion;
pub(crate) use references::{ReferenceReader, references_in};
pub(crate) use request::{
    Metering, Prefix, Prefixes, PricedAs, ScanOptions, Summary, Tokenizer, has_model_in_form,
};
pub(crate) use response::{Detail, Ending, QuotaReading, Reader, UsageEventFilter, quota_readings};
pub(crate) use rewrite::{
    ApiKey, BaseUrl, Credential, Destination, Inputs, KeySource, Mask, usage_option,
};
pub(crate) use sigv4::{covers as signature_covers, is_signed};
pub use tokens::Tokens;
pub(crate) use usage::Unit;
pub use usage::Usage;
pub use verdict::Verdict;

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
