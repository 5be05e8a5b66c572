//! All the circuits of one layer, and which of them a call belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::circuit::{Circuit, CircuitSnapshot};
use super::settings::{CircuitState, Settings};
use crate::call::{Call, Member};
use crate::endpoint::{Key, Keyed};
use crate::provider::Summary;
use crate::support::clock::Clock;
use crate::support::telemetry::{self, Gauges, Publisher, Readings};
use crate::wait::QueueGroup;

pub(super) struct Circuits {
    pub(super) settings: Arc<Settings>,
    circuits: Keyed<Circuit>,
    /// Those of routes' members stand apart, so that invented models cannot crowd them out.
    members: Keyed<Circuit>,
    queues: Arc<QueueGroup>,
    publisher: Publisher,
}

impl Circuits {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            circuits: Keyed::new(settings.max_circuits),
            members: Keyed::new(settings.max_circuits),
            queues: QueueGroup::new(None, settings.max_queue_bytes, Clock::start()),
            settings: Arc::new(settings),
            publisher: Publisher::default(),
        }
    }

    pub(super) fn circuit_of(&self, call: &Call) -> Arc<Circuit> {
        match (call.member(), &self.settings.key) {
            (Some(member), _) => self.member_circuit(member, call.summary()),
            (None, Some(closure)) => self.circuit(&self.circuits, &Key::given_by(closure, call)),
            (None, None) => self.circuit(&self.circuits, &Key::of_endpoint(call)),
        }
    }

    /// `request` has the member's host and model.
    pub(super) fn member_circuit(&self, member: &Member, request: &Summary) -> Arc<Circuit> {
        self.circuit(&self.members, &Key::of_member(member, request))
    }

    fn circuit(&self, table: &Keyed<Circuit>, key: &Key<'_>) -> Arc<Circuit> {
        let make = |name: &str| {
            Circuit::new(key.entry_name(name), self.settings.clone(), self.queues.clone())
        };
        table.get(key.name(), || self.queues.clock.now(), make)
    }

    pub(super) fn snapshot(&self) -> Vec<CircuitSnapshot> {
        let now = self.queues.clock.now();
        let all = self.circuits.all(now).into_iter().chain(self.members.all(now));
        all.map(|circuit| circuit.snapshot()).collect()
    }
}

impl Gauges for Circuits {
    fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    fn publish(&self, readings: &mut Readings) -> bool {
        use CircuitState::{Closed, HalfOpen, Open};
        let circuits = self.snapshot();
        let mut by_label: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for circuit in &circuits {
            let label = telemetry::label(&circuit.name, circuit.calls > circuit.failures);
            by_label.entry(label).or_default().push(circuit.state);
        }
        for (label, states) in by_label {
            for state in [Closed, Open, HalfOpen] {
                let count = states.iter().filter(|&&other| other == state).count();
                let labels = [("circuit", label), ("state", state.as_str())];
                readings.set(&telemetry::CIRCUITS, &labels, count as f64);
            }
        }
        // A call in flight may yet change its circuit.
        circuits.iter().any(|circuit| circuit.state == Open)
            || self.circuits.is_any_in_use()
            || self.members.is_any_in_use()
    }
}
