//! A process's bids for the leases under which answers are fetched.

use std::collections::HashMap;
use std::sync::Weak;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tower_weir::Identity;

/// This process's bids, so that its calls for one answer ask Redis once.
pub(crate) type Leases = Mutex<HashMap<Identity, Weak<Bid>>>;

/// A bid for a lease. If it wins, the lease is held until it is dropped.
pub(crate) struct Bid {
    pub(crate) has_won: watch::Receiver<Option<bool>>,
    /// Its task sees this close.
    pub(crate) _is_wanted: oneshot::Sender<()>,
}
