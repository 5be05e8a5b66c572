//! When a call may go: quotas, forecasts of size, and what is learned from the provider.
//!
//! All of this is arithmetic that takes `now`. Nothing here waits or does I/O.
//!
//! # How a call is admitted
//!
//! 1. The call's lane, a [`LaneState`], forecasts its tokens from those of earlier calls
//!    (`forecast`). That makes it a [`Candidate`].
//! 2. Each of the lane's quotas (`quota_state`) weighs the candidate in its own unit (`load`), and
//!    applies the `rule`: does it fit beside what has been spent (`counter`) and what the calls in
//!    flight will still spend? The answer is a time, and asking books nothing.
//! 3. If that time has come for every quota (`quota_set`), the provider has not asked for a pause
//!    (`learn`), and the limits across all lanes have room too (`global`), the call is booked.
//! 4. The head of its response may announce quotas (`readings`) or throttle the lane.
//! 5. When its body ends, the [`Booking`] is corrected by the usage that the provider reports.
//!
//! In a group, each member's lane makes an [`Offer`] in place of step 3, and `choice` picks one by
//! its room and by what its `prompt_cache` has seen.
//!
//! Where tenants share a lane, `scarcity` says what each call costs the others, and `spread` keeps a
//! backlog from spending a window all at once.
//!
//! A `budget` is the same idea for money, with a much simpler rule.

mod alert;
mod budget;
mod cause;
mod choice;
pub(crate) mod counter;
mod credentials;
mod forecast;
mod global;
mod lane;
mod learn;
pub(crate) mod limits;
mod load;
mod plan;
mod prompt_cache;
mod quota_set;
mod quota_state;
mod readings;
pub(crate) mod rule;
mod scarcity;
mod spread;

pub use alert::Alert;
pub(crate) use alert::{Crossing, OnAlert, Rise, Thresholds};
pub(crate) use budget::{Balance, BudgetState, Held};
pub(crate) use cause::{Blocked, Cause, NotUntil};
pub(crate) use choice::{CACHE_PATIENCE, Offer, choose};
pub(crate) use counter::{Calendar, Counter, DailyReset, MAX_TRANSIT};
pub(crate) use credentials::{Applies, Credentials, Path, Source, UNCONFIRMED_PAUSE};
pub(crate) use forecast::Forecaster;
pub(crate) use global::GlobalLimits;
pub(crate) use lane::{Booking, CallEnding, Demand, LaneState, Observation, Pause};
pub(crate) use learn::READING_LIFETIME;
pub use limits::{Algorithm, Limits, Quota};
pub(crate) use limits::{limit_setters, limit_table};
pub(crate) use load::{Candidate, Estimate, InFlight, Load, Spent};
pub use plan::Plan;
pub(crate) use plan::PlanInUse;
pub(crate) use prompt_cache::{DEFAULT_PREFIXES, PromptCache};
pub(crate) use quota_set::QuotaSet;
pub(crate) use quota_state::{QuotaState, output_over_time, portion};
pub(crate) use scarcity::{Scarce, Scarcity};
