//! What travels through the layers: a [`Call`] on the way down, and a [`Reply`] on the way up.
//!
//! Adjacent layers join into one [`Chain`]. Its entry turns the request into a `Call`, which scans
//! the body at most once, and its wire turns the response into a `Reply`, which reads the body at
//! most once. Everything that one layer must tell another is in one of three places:
//!
//! | Direction | Where | For example |
//! |---|---|---|
//! | down, for one call | the fields of [`Call`] | the priority, the deadline, the tenant, who pays |
//! | up, for one call | [`CallState`] | whether it was sent, how long it waited, who answered |
//! | both, for every call | [`ChainSettings`] | how to read a request |
//!
//! A layer from another crate, called a foreign layer, splits a chain in two. `handoff` carries a
//! call across it.

mod caller;
pub(crate) mod chain;
mod extensions;
mod group;
mod handoff;
mod identity;
mod info;
mod inspection;
mod merged;
mod outcome;
mod payer;
mod reply;
mod report;
mod request;
mod scoped;
mod settings;
mod state;
mod tenant;
mod terms;
mod upload;
mod urgency;

pub(crate) use caller::{CallerId, CredentialId};
pub(crate) use chain::{
    BoxedError, Chain, Handler, InnerError, Middleware, Next, SharedError, WithGroups, impl_layer,
};
pub use chain::{ResponseFuture, Weir};
pub use extensions::{Deadline, Priority, Scope};
pub(crate) use group::{
    Bound, Candidate, Candidates, Choices, Gate, GroupCall, Member, MemberState, Preference,
};
pub use info::RequestInfo;
pub(crate) use inspection::Inspection;
pub(crate) use merged::{Merged, Objection};
pub(crate) use outcome::ChosenTarget;
pub use outcome::{Outcome, Source};
pub(crate) use payer::Payer;
pub(crate) use reply::{OPENING_BYTES, OPENING_PATIENCE, Observer, Reply};
pub use reply::{Refusal, RefusalKind};
pub use report::Report;
pub(crate) use request::{Call, Recorder, Reuse};
pub(crate) use scoped::Scoped;
pub(crate) use settings::{ChainSettings, ForecastsCache, KeyFn, Routing};
pub(crate) use state::{CallEnd, CallState, Origin, SendWatch};
pub use tenant::Tenant;
pub(crate) use tenant::{NameFn, Naming, Standing, TenantId};
pub(crate) use urgency::{SharedUrgency, Urgency};
