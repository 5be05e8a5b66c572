//! Choosing the model, host and account that answer a call, and the next if those cannot.
//!
//! A route is a list of targets for one model's name, and neighbours in it can form a group.
//!
//! | File | What it does |
//! |---|---|
//! | `plan` | picks the targets that take a call, and makes a step of each group or lone target |
//! | `failover` | takes the call through those steps, until one gives an answer |
//! | `step` | passes the call down, rewritten for a lone target or with a group's candidates |
//! | `answer` | says whether another target might do better, and which failure is of most use |
//! | `hedge` | asks a second target when the first is slow |
//! | `accounts` | remembers which member made a stored response, a file or a container |
//! | `table`, `routes` | hold the routes, and change them while running |
//!
//! Which member of a group gets an attempt is decided further down: see `call/group`.

mod accounts;
mod answer;
mod failover;
mod hedge;
mod layer;
mod plan;
mod routes;
mod snapshot;
mod step;
mod table;
mod target;

pub use layer::RouteLayer;
pub(crate) use layer::Settings;
pub use snapshot::MemberSnapshot;
pub use target::Target;
