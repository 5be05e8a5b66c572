//! One circuit's states, and what moves it between them.

use std::time::Duration;

use super::callers::Callers;
use super::history::History;
use super::settings::{CircuitState, Settings, WhenOpen};
use crate::call::CallerId;
use crate::support::clock::Time;
use crate::wait;

pub(super) type NotUntil = wait::NotUntil<CircuitState>;

pub(super) struct Machine {
    state: State,
    /// Rises with each change of state, so that an outcome from before one can be ignored.
    epoch: u64,
    next_probe: u64,
    callers: Callers,
    opened_by: Option<CallerId>,
    last_used: Time,
}

enum State {
    /// Calls pass, and their outcomes are counted.
    Closed(History),
    /// No call passes.
    Open { until: Time },
    /// A few calls pass, and the first outcome decides.
    HalfOpen { probes: Vec<Probe> },
}

struct Probe {
    number: u64,
    /// When it gives up its place to another, so that a hung one cannot keep the circuit from closing.
    deadline: Time,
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
    /// It failed in a way that the call itself may have caused.
    Unsure,
    Unknown,
}

/// How an attempt has ended, and whose it was.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    pub(super) health: Health,
    pub(super) caller: Option<CallerId>,
    /// An earlier attempt of the same call has been counted, and a call counts only once.
    pub(super) is_counted: bool,
}

impl From<Health> for Evidence {
    fn from(health: Health) -> Self {
        Self { health, caller: None, is_counted: false }
    }
}

impl Machine {
    pub(super) fn new() -> Self {
        Self {
            state: State::Closed(History::default()),
            epoch: 0,
            next_probe: 0,
            callers: Callers::default(),
            opened_by: None,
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

    /// When a call may pass, if it cannot now. This takes no probe's place.
    pub(super) fn check(&mut self, settings: &Settings, now: Time) -> Result<(), NotUntil> {
        self.last_used = now;
        self.advance(now);
        match &mut self.state {
            State::Closed(_) => Ok(()),
            State::Open { until } => Err(NotUntil::certain(*until, CircuitState::Open)),
            State::HalfOpen { probes } => {
                probes.retain(|probe| now < probe.deadline);
                match probes.first().filter(|_| probes.len() >= settings.probes.as_usize()) {
                    Some(oldest) => {
                        Err(NotUntil::uncertain(oldest.deadline, CircuitState::HalfOpen))
                    }
                    None => Ok(()),
                }
            }
        }
    }

    /// Lets a call pass, as a probe if the circuit is half open.
    pub(super) fn admit(&mut self, settings: &Settings, now: Time) -> Result<Ticket, NotUntil> {
        self.check(settings, now)?;
        let mut ticket = Ticket { epoch: self.epoch, probe: None };
        if let State::HalfOpen { probes } = &mut self.state {
            self.next_probe += 1;
            let deadline = now + settings.probe_timeout.get();
            probes.push(Probe { number: self.next_probe, deadline });
            ticket.probe = Some(self.next_probe);
        }
        Ok(ticket)
    }

    /// Notes that `caller` wants to make a call, whether or not it may.
    pub(super) fn note_call(&mut self, caller: CallerId, now: Time) {
        self.callers.note_call(caller, now);
    }

    /// Records how a call has ended. Returns a caller that should be stopped by itself.
    pub(super) fn record(
        &mut self,
        settings: &Settings,
        ticket: Ticket,
        evidence: Evidence,
        now: Time,
    ) -> Option<CallerId> {
        if ticket.epoch != self.epoch {
            return None;
        }
        let Evidence { health, caller, .. } = evidence;
        let health = match (health, caller) {
            (Health::Unsure, Some(caller)) if self.callers.confirms(caller) => Health::Bad,
            (Health::Unsure, _) => Health::Unknown,
            _ => health,
        };
        match (&mut self.state, health) {
            (State::HalfOpen { .. }, Health::Good) => self.enter(State::Closed(History::default())),
            (State::HalfOpen { probes }, _) => {
                probes.retain(|probe| Some(probe.number) != ticket.probe);
                if health == Health::Bad {
                    return self.fail_probe(settings, caller, now);
                }
            }
            (State::Closed(_), Health::Good | Health::Bad) => {
                return self.count(settings, Evidence { health, ..evidence }, now);
            }
            _ => {}
        }
        None
    }

    /// The caller that opened the circuit must not keep it open for others, by failing each probe.
    fn fail_probe(
        &mut self,
        settings: &Settings,
        by: Option<CallerId>,
        now: Time,
    ) -> Option<CallerId> {
        let lately = settings.window.0.max(settings.open_for.get());
        let has_others =
            |&caller: &CallerId| self.callers.has_unharmed_besides(caller, lately, now);
        let stopped = by.filter(|_| by == self.opened_by).filter(has_others);
        if let Some(caller) = by {
            self.callers.note_failure(caller);
        }
        if stopped.is_none() {
            self.open(settings, by, now);
        }
        stopped
    }

    /// Adds a success or a failure to the history of a closed circuit.
    fn count(&mut self, settings: &Settings, evidence: Evidence, now: Time) -> Option<CallerId> {
        let State::Closed(history) = &mut self.state else { return None };
        let (window, is_failure) = (settings.window.0, evidence.health == Health::Bad);
        if evidence.is_counted {
            if !is_failure {
                history.streak = 0;
            } else if let Some(caller) = evidence.caller {
                self.callers.note_failure(caller);
            }
            return None;
        }
        history.add(is_failure, window, now);
        match evidence.caller {
            Some(caller) if is_failure => self.callers.add_failure(caller, window, now),
            Some(caller) => self.callers.add_success(caller, window, now),
            None => {}
        }
        if !trips(history, settings) {
            return None;
        }
        let most_failing = self.callers.most_failing(history, window, now);
        let has_others =
            |&caller: &CallerId| self.callers.has_unharmed_besides(caller, window, now);
        let Some(caller) = most_failing.filter(has_others) else {
            self.open(settings, most_failing, now);
            return None;
        };
        history.remove(&self.callers.take_history(caller, settings.min_calls.0, now)?);
        Some(caller)
    }

    /// `by` is the caller whose failures are the reason, if they are one caller's.
    pub(super) fn open(&mut self, settings: &Settings, by: Option<CallerId>, now: Time) {
        self.opened_by = by;
        self.callers.clear_histories();
        self.enter(State::Open { until: now + settings.open_for.get() });
    }

    /// The calls in the window, which are counted only while the circuit is closed.
    pub(super) fn history(&mut self, window: Duration, now: Time) -> Option<&History> {
        let State::Closed(history) = &mut self.state else { return None };
        history.advance(window, now);
        Some(history)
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

fn trips(history: &History, settings: &Settings) -> bool {
    let min_calls = settings.min_calls.0;
    let is_failing = history.failures as f64 / history.calls as f64 >= settings.failure_rate.0;
    // After a busy minute the rate is slow to rise, and calls would spend their attempts meanwhile.
    // Opening early costs nothing where calls wait.
    let is_down = settings.when_open == WhenOpen::Wait && history.streak >= min_calls;
    is_down || (history.calls >= min_calls && is_failing)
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
        machine.record(settings, ticket, health.into(), now);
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
        machine.record(&settings, slow, Health::Good.into(), secs(31));
        assert_eq!(machine.state(), CircuitState::HalfOpen);
    }

    #[test]
    fn a_probe_that_says_nothing_frees_only_its_own_place() {
        let (settings, mut machine) = (touchy(), Machine::new());
        call(&mut machine, &settings, Health::Bad, secs(0));
        let [first, ..] = [(); 3].map(|()| machine.admit(&settings, secs(30)).unwrap());
        machine.record(&settings, first, Health::Unknown.into(), secs(30));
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
