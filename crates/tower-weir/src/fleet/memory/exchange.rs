//! One exchange: takes in a member's reports, and grants as many of its claims as fit every record.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::counter::{Count, MOST_DEBT};
use super::record::{Place, Record, load_of};
use crate::admission::Load;
use crate::admission::rule::{QuotaView, Timing};
use crate::fleet::protocol::{
    Answer, ClaimDenial, CounterKind, CounterReport, CounterState, Exchange, Millis, RecordKind,
    RecordReport, RecordState, TICK,
};
use crate::fleet::time::{duration, millis};

/// A timer fires late by up to about this. The next call of an even flow makes up for it.
const LATENESS: Millis = 20.0;
/// How late a member may come back, and keep its place in line.
const GRACE: Millis = 250.0;
/// No time can be given, since it depends on what other calls do.
const UNKNOWN: Millis = f64::INFINITY;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct RecordKey {
    kind: RecordKind,
    name: Arc<str>,
}

pub(super) type Records = HashMap<RecordKey, Record>;

/// `None` for an exchange that a later one of the same member has overtaken.
pub(super) fn run(records: &mut Records, exchange: &Exchange, mut now: Millis) -> Option<Answer> {
    records.retain(|_, record| now < record.expires);
    let key_of = |report: &RecordReport| RecordKey { kind: report.kind, name: report.name.clone() };
    let (mut visits, mut lost) = (Vec::new(), Vec::new());
    for (index, report) in exchange.reports.iter().enumerate() {
        let record = records.get(&key_of(report)).cloned().unwrap_or_else(|| Record::new(now));
        if record.members.get(&exchange.member).is_some_and(|it| report.number <= it.number) {
            return None;
        }
        lost.extend(report.born.filter(|&born| born != record.born).map(|_| index));
        now = now.max(record.at);
        visits.push(Visit { exchange, report, record, turn: 0.0, peaks_before: Vec::new() });
    }
    let mut answer = Answer { now, lost, granted: 0, denial: None, records: Vec::new() };
    if !answer.lost.is_empty() {
        return Some(answer);
    }

    visits.iter_mut().for_each(|visit| visit.begin(now));
    while answer.granted < exchange.claims && answer.denial.is_none() {
        let claim = answer.granted;
        answer.denial = visits.iter().enumerate().find_map(|(index, visit)| {
            visit.denial(claim, now).map(|denial| ClaimDenial { record: index, ..denial })
        });
        if answer.denial.is_none() {
            visits.iter_mut().for_each(|visit| visit.book(claim, now));
            answer.granted += 1;
        }
    }

    let back_at = match &answer.denial {
        Some(denial) => denial.likely.map_or(now + GRACE, |time| time.min(now + millis(TICK))),
        None => now,
    };
    for (index, mut visit) in visits.into_iter().enumerate() {
        // A member stands in a record's line only if the records before it have room.
        let is_reached = answer.denial.as_ref().is_none_or(|denial| index <= denial.record);
        if is_reached && exchange.backlog > answer.granted {
            visit.join_line(answer.granted, back_at);
        }
        answer.records.push(visit.state(now));
        visit.record.prolong(visit.report, now);
        records.insert(key_of(visit.report), visit.record);
    }
    Some(answer)
}

/// One record, for the time of one exchange.
struct Visit<'a> {
    exchange: &'a Exchange,
    report: &'a RecordReport,
    record: Record,
    /// The turn of the member's first claim.
    turn: f64,
    peaks_before: Vec<f64>,
}

/// The other members' calls that come before a claim. Room is left for them, so that nobody has to
/// wait for a slow member, or be woken.
#[derive(Default)]
struct Ahead<'a> {
    calls: u64,
    /// By counter.
    sizes: BTreeMap<&'a str, f64>,
}

#[derive(Clone, Copy, Default)]
struct NotUntil {
    likely: Millis,
    earliest: Millis,
}

impl Visit<'_> {
    fn begin(&mut self, now: Millis) {
        self.turn = self.leave_line(now);
        for terms in &self.report.counters {
            let counter = self.record.counters.entry(terms.id.clone()).or_default();
            counter.advance(terms, now);
            self.peaks_before.push(counter.update_peak(terms, now));
        }
        self.record.take_in(&self.exchange.member, self.report, now);
    }

    /// Returns the member's turn. A newcomer's comes right after the next.
    fn leave_line(&mut self, now: Millis) -> f64 {
        let line = &mut self.record.line;
        line.retain(|_, place| now < place.expires);
        let is_equal = |place: &&Place| place.priority == self.exchange.priority;
        if let Some(own) = line.remove(&self.exchange.member).as_ref().filter(is_equal) {
            return own.turn;
        }
        let next = line.values().filter(is_equal).map(|place| place.turn).reduce(f64::min);
        next.map_or(0.0, |next| next + 0.5)
    }

    fn ahead_of(&self, claim: usize) -> Ahead<'_> {
        let (mut ahead, turn) = (Ahead::default(), self.turn + claim as f64);
        for place in self.record.line.values() {
            let calls = match place.priority.cmp(&self.exchange.priority) {
                std::cmp::Ordering::Greater => place.backlog,
                std::cmp::Ordering::Equal => place.backlog.min((turn - place.turn).ceil() as usize),
                std::cmp::Ordering::Less => 0,
            };
            ahead.calls += calls as u64;
            for (counter, size) in &place.sizes {
                *ahead.sizes.entry(counter).or_default() += calls as f64 * size;
            }
        }
        ahead
    }

    /// Why a claim cannot be granted in this record, if it cannot.
    fn denial(&self, claim: usize, now: Millis) -> Option<ClaimDenial> {
        let Self { report, record, .. } = self;
        if report.kind == RecordKind::Budget {
            let terms = &report.counters[0];
            let taken =
                self.count(terms).counter.used(terms, now) + record.held(&terms.id).fixed_hold;
            let denial = ClaimDenial { likely: None, earliest: 0.0, record: 0, counter: Some(0) };
            return (taken >= terms.size).then_some(denial);
        }
        let ahead = self.ahead_of(claim);
        let is_full = report.max_calls.is_some_and(|most| record.calls() + ahead.calls >= most);
        let mut likely = if is_full { UNKNOWN } else { record.paused_until };
        let (mut earliest, mut counter) = (record.paused_until, None);
        for (index, terms) in report.counters.iter().enumerate() {
            let call = load_of(terms.claims[claim]);
            // A call that uses no tokens, such as a listing of models, does not wait for any.
            if call.total() == 0.0 || terms.kind == CounterKind::Generated {
                continue;
            }
            let ahead = ahead.sizes.get(&*terms.id).copied().unwrap_or(0.0);
            let not_until = self.quota_not_until(terms, call, ahead, now);
            if not_until.likely > likely {
                likely = not_until.likely;
                counter = Some(index);
            }
            earliest = earliest.max(not_until.earliest);
        }
        let known = Some(likely).filter(|&time| time != UNKNOWN);
        (likely > now).then_some(ClaimDenial { likely: known, earliest, record: 0, counter })
    }

    fn quota_not_until(
        &self,
        terms: &CounterReport,
        call: Load,
        ahead: f64,
        now: Millis,
    ) -> NotUntil {
        let (record, spent) = (&self.record, self.count(terms));
        let second = terms.as_generated.map_or(terms, |index| &self.report.counters[index]);
        let view = QuotaView {
            size: terms.size,
            window: duration(terms.window),
            spent: &spent,
            spent_as_generated: &self.count(second),
            in_flight: (record.calls() > 0).then(|| record.held(&terms.id)),
            last_booked: duration(record.booked.unwrap_or(record.born)),
            ahead,
        };
        let rule = self.exchange.terms;
        let (transit, call_duration) = (duration(rule.transit), duration(rule.duration));
        let fit = view.fit(call, Timing { now: duration(now), transit, duration: call_duration });
        let mut likely =
            if fit.is_held && fit.at > duration(now) { UNKNOWN } else { millis(fit.at) };

        let paced = spent.counter.paced.filter(|_| terms.is_even).unwrap_or(0.0);
        if terms.is_even && ahead > 0.0 {
            likely = likely.max(paced + ahead / terms.allowed * terms.window);
        }
        if likely.max(paced) <= now {
            return NotUntil::default();
        }
        let earliest = millis(view.earliest(call, !terms.id.starts_with("requests")));
        NotUntil { likely: likely.max(paced), earliest: earliest.min(likely).max(paced) }
    }

    fn count<'a>(&'a self, terms: &'a CounterReport) -> Count<'a> {
        Count { counter: &self.record.counters[&terms.id], terms }
    }

    fn book(&mut self, claim: usize, now: Millis) {
        let Record { members, counters, booked, .. } = &mut self.record;
        let member = members.entry(self.exchange.member.clone()).or_default();
        member.calls += 1;
        *booked = Some(now);
        for terms in &self.report.counters {
            let call = load_of(terms.claims[claim]);
            let held = member.held.entry(terms.id.clone()).or_default();
            *held = *held + call;
            let counter = counters.entry(terms.id.clone()).or_default();
            counter.add(terms, now, call.upfront);
            if terms.is_even {
                let start = counter.paced.filter(|&paced| now < paced + LATENESS).unwrap_or(now);
                let gap = (call.total() / terms.allowed).min(MOST_DEBT) * terms.window;
                counter.paced = Some(start + gap);
            }
        }
    }

    fn join_line(&mut self, granted: usize, back_at: Millis) {
        let Exchange { member, claims, backlog, priority, .. } = self.exchange;
        let next = granted.min(claims - 1);
        let counters = self.report.counters.iter();
        let place = Place {
            priority: *priority,
            turn: self.turn + granted as f64,
            backlog: backlog - granted,
            sizes: counters.map(|it| (it.id.clone(), load_of(it.claims[next]).total())).collect(),
            expires: back_at + GRACE,
        };
        self.record.line.insert(member.clone(), place);
    }

    fn state(&mut self, now: Millis) -> RecordState {
        let to_come = |load: Load| load.fixed_hold + load.output_mean;
        let mut counters = Vec::new();
        for (terms, &peak_before) in self.report.counters.iter().zip(&self.peaks_before) {
            let held = to_come(self.record.held(&terms.id));
            let own = to_come(self.record.members[&self.exchange.member].held[&terms.id]);
            let counter = self.record.counters.entry(terms.id.clone()).or_default();
            counters.push(CounterState {
                peak_before,
                peak_after: counter.update_peak(terms, now),
                used: counter.used(terms, now),
                held,
                held_by_others: (held - own).max(0.0),
                history: terms.wants_history.then(|| counter.slices.clone()),
            });
        }
        RecordState { born: self.record.born, paused_until: self.record.paused_until, counters }
    }
}
