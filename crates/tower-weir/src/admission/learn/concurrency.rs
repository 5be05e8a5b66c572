//! Finding how many calls a server can run at once, when it queues the rest and never refuses.
//!
//! Below a server's capacity, one more call at once adds to the work done. Above it, that call only
//! makes all the others wait. So the lane moves its limit a step, and sees which of the two happened.
//! It goes on in a direction that was right and turns round otherwise, and so it stays near the
//! capacity and follows when that changes. A server that slows down as its batch grows is given more
//! for as long as that gains enough.
//!
//! A call's duration mostly tells its length, so what is compared is the time for each token.

use std::time::Duration;

/// Few servers run fewer calls at once, and those are found in two steps.
const FIRST_LIMIT: u64 = 4;
/// A token of the prompt takes about this share of the time of a token of output.
const INPUT_WORK: f64 = 0.02;
/// A call of any size takes about as long as this many tokens of output.
const CALL_WORK: f64 = 10.0;
/// The factors of the steps in one direction, which grow while that direction stays right.
const STEPS_UP: [f64; 7] = [1.1, 1.1, 1.1, 1.1, 1.2, 1.4, 2.0];
const STEPS_DOWN: [f64; 5] = [1.1, 1.1, 1.1, 1.2, 1.4];
/// If calls slow down by this share of a step or more, it was above the capacity.
const MOSTLY_WAITING: f64 = 0.6;
/// No step down is by more than this factor.
const DEEPEST_STEP: f64 = 4.0;
/// A step up that slows the calls by less than this share of itself was far below the capacity.
const NO_SLOWDOWN: f64 = 0.2;
/// A step of this factor or more shows its effect in few calls.
const LARGE_STEP: f64 = 1.3;
/// The fewest calls that are measured after a large step. A small one takes twice as many.
const FEWEST_CALLS: u64 = 8;
/// After coming back up to the capacity, the lane stays there this many times as long as elsewhere.
const DWELL: u64 = 3;
/// Calls that are this much slower than a step can explain show that the capacity has fallen.
const SUDDEN: f64 = 1.5;
/// With less than this share of the limit in use, the calls say nothing about the limit.
const IN_USE: f64 = 0.9;
/// With each call, the longest recent duration wears off by one in this many parts.
const DURATION_MEMORY: u32 = 256;
/// Calls that a deadline has cut short would have taken longer. With this factor, the time that
/// calls are given grows until none is cut short.
const DURATION_MARGIN: f64 = 1.25;

#[derive(Debug)]
pub(crate) struct Concurrency {
    limit: u64,
    is_rising: bool,
    /// How many steps in a row were right.
    streak: usize,
    last: Option<Measured>,
    /// The shortest time for a token since the lane last turned upward, when no call had to wait.
    quickest: f64,
    round: Round,
    slow_duration: Duration,
}

/// How the server did at one limit.
#[derive(Clone, Copy, Debug)]
struct Measured {
    limit: u64,
    seconds_per_token: f64,
}

/// The calls that have ended since the last step.
#[derive(Debug, Default)]
struct Round {
    /// The first to end began under the old limit, or are the shortest, and so are left out.
    to_skip: u64,
    to_measure: u64,
    calls: u64,
    in_flight: u64,
    seconds: f64,
    work: f64,
}

/// A call that has ended.
pub(crate) struct Served {
    pub(crate) took: Duration,
    /// Without what the server had cached.
    pub(crate) input: u64,
    pub(crate) output: u64,
    /// False if it was given up or failed, so that it would have taken longer.
    pub(crate) is_whole: bool,
    /// The calls that were out, itself included.
    pub(crate) in_flight: u64,
}

impl Concurrency {
    pub(crate) fn new() -> Self {
        Self {
            limit: FIRST_LIMIT,
            is_rising: true,
            streak: STEPS_UP.len(),
            last: None,
            quickest: f64::INFINITY,
            round: Round { to_skip: FIRST_LIMIT, to_measure: FEWEST_CALLS, ..Round::default() },
            slow_duration: Duration::ZERO,
        }
    }

    /// A time within which nearly all recent calls have ended.
    pub(crate) fn slow_duration(&self) -> Duration {
        self.slow_duration.mul_f64(DURATION_MARGIN)
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    /// Learns from a call. The limit never goes above `ceiling`.
    pub(crate) fn note(&mut self, call: &Served, ceiling: u64) {
        let worn = self.slow_duration - self.slow_duration / DURATION_MEMORY;
        self.slow_duration = worn.max(call.took);

        let work = CALL_WORK + INPUT_WORK * call.input as f64 + call.output as f64;
        let seconds = call.took.as_secs_f64();
        // A call that timed out tells of a queue, and one that failed or was dropped early does not.
        let usual = self.last.map_or(0.0, |last| last.seconds_per_token);
        if !call.is_whole && seconds < SUDDEN * usual * work {
            return;
        }
        let round = &mut self.round;
        if round.to_skip > 0 {
            round.to_skip -= 1;
            return;
        }
        round.calls += 1;
        round.in_flight += call.in_flight;
        round.seconds += seconds;
        round.work += work;

        let measured =
            Measured { limit: self.limit, seconds_per_token: round.seconds / round.work };
        let has_fallen = round.calls >= self.limit.max(FEWEST_CALLS)
            && self.last.is_some_and(|last| measured.unexplained_since(last) > SUDDEN);
        if round.calls < round.to_measure && !has_fallen {
            return;
        }
        let is_in_use = round.in_flight as f64 >= IN_USE * (round.calls * self.limit) as f64;
        if !is_in_use && self.limit <= ceiling {
            self.round = Round { to_measure: round.to_measure, ..Round::default() };
            return;
        }
        self.step(measured, has_fallen, ceiling);
    }

    fn step(&mut self, measured: Measured, has_fallen: bool, ceiling: u64) {
        let last = self.last.replace(measured);
        let was_rising = self.is_rising;
        let slowdown = last.and_then(|last| measured.slowdown_since(last));
        // At the ceiling or at one call, the limit could not move, and only the other way is left.
        self.is_rising = match slowdown {
            Some(slowdown) => slowdown < MOSTLY_WAITING && !has_fallen,
            None => last.is_none() || self.limit == 1,
        };
        let is_near = self.is_rising && slowdown.is_some_and(|it| it > NO_SLOWDOWN);
        self.streak = if self.is_rising == was_rising && !is_near { self.streak + 1 } else { 0 };

        let steps: &[f64] = if self.is_rising { &STEPS_UP } else { &STEPS_DOWN };
        let usual = steps[self.streak.min(steps.len() - 1)];
        if self.is_rising && !was_rising {
            self.quickest = f64::INFINITY;
        }
        self.quickest = self.quickest.min(measured.seconds_per_token);
        let factor = match last.filter(|_| has_fallen) {
            Some(last) => measured.unexplained_since(last).min(DEEPEST_STEP),
            // Calls take longer than they need to by the factor by which the limit is too high. One
            // small step is left, so that the lane comes to the capacity from above.
            None if was_rising && !self.is_rising => {
                (measured.seconds_per_token / self.quickest / usual).max(usual).min(DEEPEST_STEP)
            }
            None => usual,
        };
        let old = self.limit;
        self.limit = if self.is_rising {
            ((old as f64 * factor) as u64).max(old + 1)
        } else {
            ((old as f64 / factor).ceil() as u64).min(old - 1)
        };
        self.limit = self.limit.clamp(1, ceiling);
        if has_fallen {
            // What the server did with the old capacity is no measure for the new one.
            self.last = Some(Measured { limit: self.limit, ..measured });
        }

        let turnover = self.limit.max(FEWEST_CALLS);
        let to_measure = match factor {
            LARGE_STEP.. => turnover,
            _ if self.is_rising && !was_rising => DWELL * 2 * turnover,
            _ => 2 * turnover,
        };
        self.round = Round { to_skip: old.max(self.limit), to_measure, ..Round::default() };
    }
}

impl Measured {
    /// The share of a change in the limit that went into waiting: 0 below the capacity and 1 above.
    fn slowdown_since(self, last: Self) -> Option<f64> {
        let change = (self.limit as f64 / last.limit as f64).ln();
        let slowdown = (self.seconds_per_token / last.seconds_per_token).ln() / change;
        // A server that takes no time at all has no queue.
        (self.limit != last.limit).then(|| if slowdown.is_nan() { 0.0 } else { slowdown })
    }

    /// The factor by which calls are slower than if all of a step up had gone into waiting.
    fn unexplained_since(self, last: Self) -> f64 {
        let step = (self.limit as f64 / last.limit as f64).max(1.0);
        self.seconds_per_token / last.seconds_per_token / step
    }
}
