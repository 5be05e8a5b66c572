//! The circuits of the members of a group, for one attempt.
//!
//! Which member the attempt goes to is decided below the breaker, and perhaps minutes later. So the
//! breaker passes this down, to be asked then.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::circuit::{Circuit, Permit};
use crate::call::{CallerId, Gate, Refusal};

pub(super) struct MemberCircuits {
    /// One for each candidate.
    circuits: Vec<Arc<Circuit>>,
    /// The call waits if all are open.
    waits: bool,
    /// Some of the circuits are its caller's own. The call then cannot wait in the group's queue,
    /// where it would hold up callers for whom those members are open.
    waits_apart: bool,
    /// The circuit at which it is to wait, once it has been turned out of that queue.
    turned_out_by: Mutex<Option<Arc<Circuit>>>,
    /// Set once the attempt has been bound to a member.
    permit: Mutex<Option<Permit>>,
}

impl MemberCircuits {
    pub(super) fn new(shared: &[Arc<Circuit>], caller: CallerId, waits: bool) -> Arc<Self> {
        let circuits = Vec::from_iter(shared.iter().map(|circuit| circuit.for_caller(caller)));
        let has_own = circuits.iter().zip(shared).any(|(one, other)| !Arc::ptr_eq(one, other));
        Arc::new(Self {
            circuits,
            waits,
            waits_apart: waits && has_own,
            turned_out_by: Mutex::default(),
            permit: Mutex::default(),
        })
    }

    pub(super) fn take_turned_out(&self) -> Option<Arc<Circuit>> {
        self.turned_out_by.lock().take()
    }

    pub(super) fn take_permit(&self) -> Option<Permit> {
        self.permit.lock().take()
    }
}

impl Gate for MemberCircuits {
    fn closed_until(&self, index: usize) -> Option<Instant> {
        self.circuits[index].closed_until()
    }

    fn refusal(&self, index: usize) -> Option<Refusal> {
        if self.waits_apart {
            *self.turned_out_by.lock() = Some(self.circuits[index].clone());
        }
        (!self.waits || self.waits_apart).then(|| self.circuits[index].refusal_now())
    }

    fn enter(&self, index: usize) -> bool {
        let Ok(permit) = self.circuits[index].admit_now() else { return false };
        // A permit that came too late to be used calls the user as it is dropped.
        let _unused = self.permit.lock().replace(permit);
        true
    }
}
