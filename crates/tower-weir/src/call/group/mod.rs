//! A call that may go to any member of a group, on its way down to the layer that chooses one.
//!
//! The route knows the members, but only the layers below it know which of them can take a call now.
//! So the route passes the [`Candidates`] down with the call, and does not rewrite the request.
//!
//! 1. The budget holds what the dearest candidate would cost.
//! 2. The breaker adds a [`Gate`], which tells whose circuits are open.
//! 3. The limiter *binds* the call to a member at the moment when that member has room. Only then is
//!    the request rewritten (`bind`), and from there on it is an ordinary call.
//!
//! Any other layer needs a request that goes somewhere. So if the call meets one of those, or the
//! end of the chain, before a limiter, the members take turns.
//!
//! A member that keeps failing is rested and probed (`health`), whatever layers there are.

mod bind;
pub(super) mod candidates;
mod health;
mod member;

pub(crate) use bind::Bound;
pub(crate) use candidates::{Candidate, Candidates, Choices, Gate, GroupCall, Preference};
pub(crate) use member::{Member, MemberState};
