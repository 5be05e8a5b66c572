//! Finding a limit that nobody states, from the refusals that it causes.
//!
//! When a provider refuses, what it accepted in the minute before is about its limit. The lane holds
//! itself evenly to a little less, creeps back up to that, and then goes beyond it ever faster, until
//! it is refused again or the limit has evidently gone. This is congestion control in the manner of
//! TCP CUBIC, with two cautions:
//!
//! - One or two refusals may be chance, so it takes a cluster of them to set a limit.
//! - A limit is held for only seconds at first, and for longer each time that it is met again.

use std::time::Duration;

use crate::admission::cause::{Cause, NotUntil};
use crate::admission::counter::{MAX_TRANSIT, Pacer, Sliding};
use crate::admission::limits::MINUTE;
use crate::support::clock::Time;

/// This many refusals among the last so many answers are a cluster.
const CLUSTER: u32 = 3;
const RECENT_ANSWERS: u32 = 20;
/// Fewer calls than this in a minute say nothing about a limit.
const CALLS_NEEDED: f64 = 10.0;
/// A limit is never set below this share of what the provider accepted in the last minute.
const FLOOR: f64 = 0.8;
/// The lane begins this share below a limit, which is about the error of its own count.
const CUT: f64 = 0.03;
/// After this share of a hold, the lane is so near the limit that a refusal is no surprise.
const NEAR: f64 = 0.7;
/// Beyond a hold, the shares of the limit that are added for each unit of age, and for its fourth
/// power. The first finds a limit that has not moved with few calls, and the second one that has.
const SLOW_RISE: f64 = 0.03;
const FAST_RISE: f64 = 0.02;
/// Calls are paced, since a limit may be for less than a minute. The pace is this much faster than
/// the limit, and lets this share of it go at once, so that it does not bind before the count does.
const PACE: f64 = 1.05;
const BURST: f64 = 0.03;
/// A refusal at up to this multiple of the limit is at the same limit.
const SAME_LIMIT: f64 = 1.08;
/// A refusal at under this share of a level that was accepted is more than an error in the count.
const FAR_BELOW: f64 = 0.87;
/// The lane leaves a little of its limit unused, so a limit that is taken from a rate is raised by this.
const SLACK: f64 = 1.02;
/// The longest hold lasts for about this many calls, and for four to ten minutes.
const CALLS_IN_A_HOLD: f64 = 150.0;
/// How long a limit is held when it is first met, and the factor for each further time.
const FIRST_HOLD: Duration = Duration::from_secs(2);
const HOLD_GROWTH: u32 = 4;
/// While the provider accepts nothing, it may be down and not full, so the hold stays short.
const LONGEST_BLIND_HOLD: Duration = Duration::from_secs(32);
/// By this age the pace has grown over twentyfold, and the limit is dropped.
const OLDEST: f64 = 6.0;
/// How often single refusals may lower a limit until it is next met. A provider that refuses at
/// random could otherwise bring it down without end.
const CORRECTIONS: u8 = 2;
/// Each lowers it to this share of what was allowed, unless more was being accepted.
const CORRECTION: f64 = 0.96;

/// Calls and tokens. The limit may be on either.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amounts {
    calls: f32,
    tokens: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Measure {
    Calls,
    Tokens,
}

impl Amounts {
    fn of_call(tokens: u64) -> Self {
        Self { calls: 1.0, tokens: tokens as f32 }
    }

    fn get(self, measure: Measure) -> f64 {
        f64::from(if measure == Measure::Calls { self.calls } else { self.tokens })
    }

    fn combine(self, other: Self, with: impl Fn(f32, f32) -> f32) -> Self {
        Self { calls: with(self.calls, other.calls), tokens: with(self.tokens, other.tokens) }
    }
}

/// A call, as it is counted here.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counted {
    pub(crate) booked_at: Time,
    /// Those that it was expected to use.
    tokens: u64,
    /// What had gone in the minute up to it, itself included.
    level: Amounts,
}

/// What the provider has lately accepted, and the limit that it seems to have.
#[derive(Debug)]
pub(super) struct UnstatedLimit {
    calls: Sliding,
    tokens: Sliding,
    /// One bit for each of the last answers, which is set for a refusal.
    refusals: u32,
    since_run: Accepted,
    /// The last run of refusals, until it has been acted on.
    run: Option<Run>,
    blame: Blame,
    held: Option<Held>,
    pacer: Pacer,
}

/// What the provider has accepted since a run of refusals began.
#[derive(Clone, Copy, Debug, Default)]
struct Accepted {
    since: Option<Time>,
    sum: Amounts,
    /// The highest level at which it has accepted a call.
    peak: Amounts,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    first: Counted,
    before: Accepted,
}

/// The limit that the lane keeps to.
#[derive(Clone, Copy, Debug)]
struct Held {
    measure: Measure,
    /// For a minute.
    limit: f64,
    since: Time,
    /// The time that the lane takes to creep back up to it.
    hold: Duration,
    corrections_left: u8,
    /// When the first refusals set a limit.
    began: Time,
    /// The highest level that was accepted between the last two runs of refusals.
    last_peak: f64,
    /// The provider has refused at a level well below one that it had accepted. So it lets quota be
    /// saved up, as a bucket or a fixed window does, and the level at a refusal is not its limit.
    can_save_up: bool,
}

impl Held {
    /// What may go in a minute.
    fn allowed(&self, now: Time) -> f64 {
        let progress = now.saturating_sub(self.since).div_duration_f64(self.hold).min(1.0);
        let creep = 1.0 - CUT + CUT * progress.powi(2);
        let age = self.age(now);
        self.limit * (creep + SLOW_RISE * age + FAST_RISE * age.powi(4))
    }

    /// True once the lane is so near the limit, or beyond it, that a refusal is no surprise.
    fn is_probing(&self, now: Time) -> bool {
        now > self.since + self.hold.mul_f64(NEAR)
    }

    /// The time since the hold ended, in minutes, or in holds if those are shorter.
    fn age(&self, now: Time) -> f64 {
        now.saturating_sub(self.since + self.hold).div_duration_f64(self.hold.min(MINUTE))
    }
}

impl UnstatedLimit {
    pub(super) fn new() -> Self {
        Self {
            calls: Sliding::new(MINUTE),
            tokens: Sliding::new(MINUTE),
            refusals: 0,
            since_run: Accepted::default(),
            run: None,
            blame: Blame::default(),
            held: None,
            pacer: Pacer::default(),
        }
    }

    pub(super) fn calls_since(&self, time: Time) -> u64 {
        self.calls.since(time)
    }

    pub(super) fn is_held(&self, now: Time) -> bool {
        self.held(now).is_some()
    }

    fn held(&self, now: Time) -> Option<Held> {
        self.held.filter(|held| held.age(now) < OLDEST)
    }

    /// When a call of this many tokens may go.
    pub(super) fn not_until(&self, tokens: u64, now: Time) -> NotUntil {
        let Some(held) = self.held(now) else { return NotUntil::NOW };
        let count = if held.measure == Measure::Calls { &self.calls } else { &self.tokens };
        let level = held.allowed(now) - Amounts::of_call(tokens).get(held.measure);
        let fits = count.falls_to(level as u64) + MAX_TRANSIT;
        let paced = self.pacer.next().saturating_sub(MINUTE.mul_f64(BURST));
        // More is allowed as time passes, so the answer holds only for a while.
        NotUntil::uncertain(fits.max(paced).min(now + held.hold / 8), Cause::Throttled)
    }

    pub(super) fn book(&mut self, tokens: u64, now: Time) -> Counted {
        let call = Amounts::of_call(tokens);
        self.calls.add(now, 1);
        self.tokens.add(now, tokens);
        if let Some(held) = self.held(now) {
            let share = call.get(held.measure) / held.allowed(now) / PACE;
            self.pacer.take(now, share.min(1.0) * MINUTE.as_secs_f64());
        }
        let level =
            Amounts { calls: self.calls.used(now) as f32, tokens: self.tokens.used(now) as f32 };
        Counted { booked_at: now, tokens, level }
    }

    /// The call has ended. It has used these tokens, or with `None` was not accepted after all.
    pub(super) fn settle(&mut self, call: &Counted, tokens: Option<u64>) {
        let change = tokens.unwrap_or(0) as i64 - call.tokens as i64;
        self.tokens.amend(call.booked_at, change);
        match tokens {
            None => self.calls.amend(call.booked_at, -1),
            Some(_) if self.since_run.includes(call) => self.since_run.sum.tokens += change as f32,
            Some(_) => {}
        }
    }

    pub(super) fn note_accepted(&mut self, call: &Counted) {
        self.refusals <<= 1;
        let accepted = &mut self.since_run;
        if accepted.includes(call) {
            accepted.sum = accepted.sum.combine(Amounts::of_call(call.tokens), |a, b| a + b);
            accepted.peak = accepted.peak.combine(call.level, f32::max);
        }
    }

    /// Nothing else explains why the provider has refused this call.
    pub(super) fn note_refused(&mut self, call: &Counted, begins_run: bool, now: Time) {
        self.refusals = self.refusals << 1 | 1;
        if begins_run {
            let fresh = Accepted { since: Some(now), ..Accepted::default() };
            let before = std::mem::replace(&mut self.since_run, fresh);
            self.blame.note(self.run.insert(Run { first: *call, before }));
        }
        let Some(run) = self.run.filter(|run| run.first.level.get(Measure::Calls) > CALLS_NEEDED)
        else {
            return;
        };
        let is_cluster = (self.refusals << (u32::BITS - RECENT_ANSWERS)).count_ones() >= CLUSTER;
        let measure = self.blame.measure_of(&run);
        let held = match self.held(now) {
            None if is_cluster => run.first_limit(measure, now),
            Some(held) if is_cluster || held.is_probing(now) || held.measure != measure => {
                run.meet(run.compared_with(held), measure, now)
            }
            Some(held) if held.corrections_left > 0 => run.correct(run.compared_with(held), now),
            _ => return,
        };
        self.held = Some(held);
        self.run = None;
    }
}

/// Tells whether the limit is on calls or on tokens. It is on what is the same at each refusal.
#[derive(Debug, Default)]
struct Blame {
    last: Option<Run>,
    /// How much each has changed from one run to the next, with more weight on the recent runs.
    changes: Amounts,
    compared: u32,
}

impl Blame {
    /// The share of its weight that a comparison keeps when another is made.
    const MEMORY: f32 = 0.75;
    /// Tokens are what usually binds. So calls are blamed only after this many comparisons, in which
    /// the tokens have changed this many times as much.
    const COMPARISONS_NEEDED: u32 = 2;
    const CLEAR: f32 = 2.0;

    fn note(&mut self, run: &Run) {
        // Runs that are close together see much the same calls, and so agree in both.
        if run.before.sum.calls < run.first.level.calls / 2.0 {
            return;
        }
        let Some(last) = self.last.replace(*run) else { return };
        // A window refuses at the same level each time, and a bucket at the same rate.
        let change = |measure| {
            let of_level = (run.level(measure) / last.level(measure)).ln().abs();
            let of_rate = (run.rate(measure) / last.rate(measure)).ln().abs();
            of_level.min(of_rate).min(1.0) as f32
        };
        let change = Amounts { calls: change(Measure::Calls), tokens: change(Measure::Tokens) };
        self.changes = self.changes.combine(change, |old, new| Self::MEMORY * old + new);
        self.compared = self.compared.saturating_add(1);
    }

    fn measure_of(&self, run: &Run) -> Measure {
        let is_clear = self.compared >= Self::COMPARISONS_NEEDED
            && Self::CLEAR * self.changes.calls < self.changes.tokens;
        if is_clear || run.first.level.tokens == 0.0 { Measure::Calls } else { Measure::Tokens }
    }
}

impl Accepted {
    fn includes(&self, call: &Counted) -> bool {
        self.since.is_none_or(|since| call.booked_at > since)
    }
}

impl Run {
    fn first_limit(&self, measure: Measure, now: Time) -> Held {
        Held {
            measure,
            // A limit for a shorter time than a minute shows in the rate, before a minute has gone.
            limit: self.level(measure).max(self.rate(measure)),
            since: now,
            hold: FIRST_HOLD,
            corrections_left: CORRECTIONS,
            began: now,
            last_peak: 0.0,
            can_save_up: false,
        }
    }

    /// `held`, with what this run shows of the kind of limit.
    fn compared_with(&self, held: Held) -> Held {
        if self.before.sum.calls == 0.0 {
            return held;
        }
        let peak = self.before.peak.get(held.measure);
        let is_far_below =
            self.first.level.get(held.measure) < FAR_BELOW * peak.max(held.last_peak);
        Held { last_peak: peak, can_save_up: held.can_save_up || is_far_below, ..held }
    }

    /// The lane has come up against the limit again.
    fn meet(&self, held: Held, measure: Measure, now: Time) -> Held {
        let hold = (held.hold * HOLD_GROWTH).min(self.longest_hold());
        let (level, rate) = (self.level(measure), self.rate(measure));
        if self.before.sum.calls == 0.0 {
            // The first level counted calls that were still out, and have since been refused.
            let is_first = held.hold == FIRST_HOLD && measure == held.measure;
            let limit = if is_first { held.limit.min(level) } else { held.limit };
            let hold = hold.min(LONGEST_BLIND_HOLD).max(held.hold);
            return Held { limit, since: now, hold, ..held };
        }
        let limit = if measure != held.measure {
            level.min(SAME_LIMIT * rate).max(FLOOR * level)
        } else if now < held.began + MINUTE {
            level.max(rate).min(held.allowed(now))
        } else if !held.can_save_up {
            level
        } else if !held.is_probing(now) {
            rate.max(FLOOR * level).min(held.allowed(now))
        } else if level <= SAME_LIMIT * held.limit {
            level.max(rate).min(held.allowed(now))
        } else {
            // Such a provider can accept up to twice its limit in a minute.
            (rate * SLACK).max(held.limit).max(level / 2.0).min(level)
        };
        let last_peak = if measure == held.measure { held.last_peak } else { 0.0 };
        Held { measure, limit, since: now, hold, corrections_left: CORRECTIONS, last_peak, ..held }
    }

    /// Each hold ends with a refusal or two, so it must last for enough calls to make those rare.
    fn longest_hold(&self) -> Duration {
        let minutes = CALLS_IN_A_HOLD / self.first.level.get(Measure::Calls);
        MINUTE.mul_f64(minutes).clamp(4 * MINUTE, 10 * MINUTE)
    }

    /// A single call was refused below the limit, which may be too high.
    fn correct(&self, held: Held, now: Time) -> Held {
        let (level, rate) = (self.level(held.measure), self.rate(held.measure));
        let limit = rate.max(CORRECTION * held.allowed(now)).min(level.max(rate));
        let limit = limit.clamp(FLOOR * held.limit, held.limit);
        Held { limit, corrections_left: held.corrections_left - 1, ..held }
    }

    /// The limit lies between the highest level that was accepted and the one that was refused.
    fn level(&self, measure: Measure) -> f64 {
        let refused = self.first.level.get(measure);
        let without = refused - Amounts::of_call(self.first.tokens).get(measure);
        self.before.peak.get(measure).clamp(without, refused).midpoint(refused)
    }

    /// What was accepted in a minute, on average, since the run before.
    fn rate(&self, measure: Measure) -> f64 {
        let Some(since) = self.before.since else { return 0.0 };
        let elapsed = self.first.booked_at.saturating_sub(since).max(Duration::from_secs(1));
        self.before.sum.get(measure) / elapsed.div_duration_f64(MINUTE)
    }
}
