//! One circuit's states, and what moves it between them.

use std::time::Duration;

use super::settings::{CircuitState, Settings, WhenOpen};
use super::tally::Tally;
use crate::support::clock::Time;

pub(super) struct Machine {
    state: State,
    /// Rises with each change of state, so that an outcome from before one can be ignored.
    epoch: u64,
    next_probe: u64,
    last_used: Time,
}

enum State {
    /// Calls pass, and their outcomes are counted.
    Closed(Tally),
    /// No call passes.
    Open { until: Time },
    /// A few calls pass, and the first outcome decides. Each has its number and its deadline.
    HalfOpen { probes: Vec<(u64, Time)> },
}

/// Leave to make one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket {
    epoch: u64,
    pub(super) probe: Option<u64>,
}

/// What a call says about the provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Good,
    Bad,
    Unknown,
}

impl Machine {
    pub(super) fn new() -> Self {
        Self {
            state: State::Closed(Tally::default()),
            epoch: 0,
            next_probe: 0,
            last_used: Time::ZERO,
        }
    }

    /// The state as of the last call.
    pub(super) fn state(&self) -> CircuitState {
        match self.state {
            State::Closed(_) => CircuitState::Closed,
            State::Open { .. } => CircuitState::Open,
            State::HalfOpen { .. } => CircuitState::HalfOpen,
        }
    }

    /// Half-opens a circuit whose time has come.
    pub(super) fn advance(&mut self, now: Time) {
        if matches!(self.state, State::Open { until } if until <= now) {
            self.enter(State::HalfOpen { probes: Vec::new() });
        }
    }

    /// A ticket, or the time by which there will be one unless the circuit opens again.
    pub(super) fn admit(&mut self, settings: &Settings, now: Time) -> Result<Ticket, Time> {
        self.last_used = now;
        self.advance(now);
        let probe = match &mut self.state {
            State::Closed(_) => None,
            State::Open { until } => return Err(*until),
            State::HalfOpen { probes } => {
                probes.retain(|&(_, deadline)| now < deadline);
                if probes.len() >= settings.probes.as_usize() {
                    return Err(probes[0].1);
                }
                self.next_probe += 1;
                probes.push((self.next_probe, now + settings.probe_timeout.get()));
                Some(self.next_probe)
            }
        };
        Ok(Ticket { epoch: self.epoch, probe })
    }

    pub(super) fn record(
        &mut self,
        settings: &Settings,
        ticket: Ticket,
        health: Health,
        now: Time,
    ) {
        if ticket.epoch != self.epoch {
            return;
        }
        let open = State::Open { until: now + settings.open_for.get() };
        match (&mut self.state, health) {
            (State::HalfOpen { .. }, Health::Good) => self.enter(State::Closed(Tally::default())),
            (State::HalfOpen { .. }, Health::Bad) => self.enter(open),
            (State::HalfOpen { probes }, Health::Unknown) => {
                probes.retain(|&(probe, _)| Some(probe) != ticket.probe);
            }
            (State::Closed(tally), Health::Good | Health::Bad) => {
                tally.add(health == Health::Bad, settings.window.0, now);
                if trips(tally, settings) {
                    self.enter(open);
                }
            }
            (State::Closed(_), Health::Unknown) | (State::Open { .. }, _) => {}
        }
    }

    /// The calls and the failures in the window.
    pub(super) fn counts(&mut self, window: Duration, now: Time) -> (u64, u64) {
        let State::Closed(tally) = &mut self.state else { return (0, 0) };
        tally.advance(window, now);
        (tally.calls, tally.failures)
    }

    /// An open circuit must not be forgotten.
    pub(super) fn idle_since(&self, now: Time) -> Option<Time> {
        let is_open = matches!(self.state, State::Open { until } if now < until);
        (!is_open).then_some(self.last_used)
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.epoch += 1;
    }
}

fn trips(tally: &Tally, settings: &Settings) -> bool {
    let min_calls = settings.min_calls.0;
    let is_failing = tally.failures as f64 / tally.calls as f64 >= settings.failure_rate.0;
    // After a busy minute the rate is slow to rise, and calls would spend their attempts meanwhile.
    // Opening early costs nothing where calls wait.
    let is_down = settings.when_open == WhenOpen::Wait && tally.streak >= min_calls;
    is_down || (tally.calls >= min_calls && is_failing)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::setting::Count;

    const fn secs(seconds: u64) -> Time {
        Time::from_secs(seconds)
    }

    fn call(machine: &mut Machine, settings: &Settings, health: Health, now: Time) {
        let ticket = machine.admit(settings, now).unwrap();
        machine.record(settings, ticket, health, now);
    }

    fn touchy() -> Settings {
        Settings { min_calls: Count(1), ..Settings::default() }
    }

    #[test]
    fn a_call_from_before_the_outage_does_not_pass_for_a_probe() {
        let (settings, mut machine) = (touchy(), Machine::new());
        let slow = machine.admit(&settings, secs(0)).unwrap();
        call(&mut machine, &settings, Health::Bad, secs(0));
        machine.admit(&settings, secs(30)).unwrap();
        machine.record(&settings, slow, Health::Good, secs(31));
        assert_eq!(machine.state(), CircuitState::HalfOpen);
    }

    #[test]
    fn a_probe_that_says_nothing_frees_only_its_own_place() {
        let (settings, mut machine) = (touchy(), Machine::new());
        call(&mut machine, &settings, Health::Bad, secs(0));
        let [first, ..] = [(); 3].map(|()| machine.admit(&settings, secs(30)).unwrap());
        machine.record(&settings, first, Health::Unknown, secs(30));
        assert_eq!([(); 2].map(|()| machine.admit(&settings, secs(30)).is_ok()), [true, false]);
    }

    #[test]
    fn a_run_of_failures_opens_a_busy_circuit_early_only_where_calls_wait() {
        for (when_open, needed) in [(WhenOpen::Wait, 20), (WhenOpen::Refuse, 429)] {
            let settings = Settings { when_open, ..Settings::default() };
            let mut machine = Machine::new();
            (0..1000).for_each(|_| call(&mut machine, &settings, Health::Good, secs(0)));
            let opens_at = (1..).find(|_| {
                call(&mut machine, &settings, Health::Bad, secs(0));
                machine.state() == CircuitState::Open
            });
            assert_eq!(opens_at, Some(needed));
        }
    }

    #[test]
    fn a_circuit_can_be_forgotten_unless_it_is_open() {
        let (settings, mut machine) = (touchy(), Machine::new());
        call(&mut machine, &settings, Health::Good, secs(5));
        assert_eq!(machine.idle_since(secs(6)), Some(secs(5)));
        call(&mut machine, &settings, Health::Bad, secs(7));
        assert_eq!([36, 37].map(|now| machine.idle_since(secs(now))), [None, Some(secs(7))]);
    }
}
