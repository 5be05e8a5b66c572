//! The circuits of the members of a group, for one attempt.
//!
//! Which member the attempt goes to is decided below the breaker, and perhaps minutes later. So the
//! breaker passes this down, to be asked then.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::circuit::{Circuit, Permit};
use super::circuits::Circuits;
use crate::call::{CallerId, Candidate, Gate, MemberState, Refusal};

pub(super) struct MemberCircuits {
    /// One for each candidate.
    members: Vec<MemberCircuit>,
    /// The call waits if all are open.
    waits: bool,
    /// Set once the attempt has been bound to a member.
    permit: Mutex<Option<Permit>>,
}

struct MemberCircuit {
    circuit: Arc<Circuit>,
    /// The caller has been stopped at this member, and the circuit is its own.
    is_callers_own: bool,
    state: Arc<MemberState>,
}

impl MemberCircuits {
    pub(super) fn new(
        circuits: &Circuits,
        candidates: &[Candidate],
        caller: CallerId,
        waits: bool,
    ) -> Arc<Self> {
        let members = candidates.iter().map(|Candidate { member, request }| {
            let shared = circuits.member_circuit(member, request);
            let circuit = shared.for_caller(caller);
            let is_callers_own = !Arc::ptr_eq(&circuit, &shared);
            MemberCircuit { circuit, is_callers_own, state: member.state.clone() }
        });
        Arc::new(Self { members: members.collect(), waits, permit: Mutex::default() })
    }

    pub(super) fn take_permit(&self) -> Option<Permit> {
        self.permit.lock().take()
    }
}

impl Gate for MemberCircuits {
    fn closed_until(&self, index: usize) -> Option<Instant> {
        self.members[index].circuit.closed_until()
    }

    fn is_callers_own(&self, index: usize) -> bool {
        self.members[index].is_callers_own
    }

    fn refusal(&self, index: usize) -> Option<Refusal> {
        (!self.waits).then(|| self.members[index].circuit.refusal_now())
    }

    fn enter(&self, index: usize) -> bool {
        let MemberCircuit { circuit, state, .. } = &self.members[index];
        let Ok(permit) = circuit.admit_now() else { return false };
        let permit = permit.at_member(state.clone());
        // A permit that came too late to be used calls the user as it is dropped.
        let _unused = self.permit.lock().replace(permit);
        true
    }
}
