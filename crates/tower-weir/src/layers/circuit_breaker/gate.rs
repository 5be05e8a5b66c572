//! The circuits of the members of a group, for one attempt.
//!
//! Which member the attempt goes to is decided below the breaker, and perhaps minutes later. So the
//! breaker passes this down, to be asked then.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::circuit::{Circuit, Permit};
use crate::call::{Gate, Refusal};

pub(super) struct MemberCircuits {
    /// One for each candidate.
    circuits: Vec<Arc<Circuit>>,
    /// The call waits if all are open.
    waits: bool,
    /// Set once the attempt has been bound to a member.
    permit: Mutex<Option<Permit>>,
}

impl MemberCircuits {
    pub(super) fn new(circuits: Vec<Arc<Circuit>>, waits: bool) -> Arc<Self> {
        Arc::new(Self { circuits, waits, permit: Mutex::default() })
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
        (!self.waits).then(|| self.circuits[index].refusal_now())
    }

    fn enter(&self, index: usize) -> bool {
        let Ok(permit) = self.circuits[index].admit_now() else { return false };
        // A permit that came too late to be used calls the user as it is dropped.
        let _unused = self.permit.lock().replace(permit);
        true
    }
}
