//! The admission rule is written twice: in Rust for the limiter, and in Lua for Redis. The store in
//! memory applies the first. Here it and the scripts get the same seeded histories of exchanges, on
//! a made-up clock, and must give the same answers.

use fastrand::Rng;
use redis::{Connection, Script};
use tower_weir::__fleet::{
    Answer, Change, CounterKind, CounterReport, Exchange, LEASE, MemoryServer, Millis, RecordKind,
    RecordReport, RuleTerms, TICK, Weight,
};
use weir_local_redis::Redis;

const HISTORIES: u64 = 60;
const EXCHANGES: usize = 150;

/// Stands before the scripts, and gives them the time from `ARGV[4]`, by which keys expire too.
const MADE_UP_CLOCK: &str = "
    local server, micros = redis, tonumber(ARGV[4])
    local redis = { pcall = server.pcall, error_reply = server.error_reply }
    function redis.call(command, ...)
      if command == 'TIME' then return { 0, micros } end
      if command ~= 'PEXPIREAT' then return server.call(command, ...) end
    end
    for _, key in ipairs(KEYS) do
      local head = server.call('HGET', key, 'head')
      if head and cmsgpack.unpack(head).expires * 1000 <= micros then server.call('DEL', key) end
    end
";

fn script() -> Script {
    let parts = [
        MADE_UP_CLOCK,
        include_str!("../../src/lua/counters.lua"),
        include_str!("../../src/lua/record.lua"),
        include_str!("../../src/lua/rule.lua"),
        include_str!("../../src/lua/exchange.lua"),
    ];
    Script::new(&parts.concat())
}

fn in_lua(script: &Script, redis: &mut Connection, exchange: &Exchange, micros: u64) -> Answer {
    let keys: Vec<_> = exchange.reports.iter().map(|report| &*report.name).collect();
    let mut call = script.key(keys);
    call.arg(rmp_serde::to_vec_named(exchange).unwrap());
    call.arg(LEASE.as_millis() as u64).arg(TICK.as_millis() as u64).arg(micros);
    rmp_serde::from_slice(&call.invoke::<Vec<u8>>(redis).unwrap()).unwrap()
}

/// A record with limits but no spending, which every member's reports start from.
fn random_record(random: &mut Rng, kind: RecordKind, name: String) -> RecordReport {
    let counter = |unit: &str, kind, window: Millis, allowed: f64| CounterReport {
        id: format!("{unit}:{kind:?}:{window}"),
        kind,
        window,
        period_ends: 0.0,
        next_period_ends: 0.0,
        allowed,
        size: allowed,
        is_even: false,
        as_generated: None,
        held: Weight::default(),
        at_least: 0.0,
        changes: Vec::new(),
        claims: Vec::new(),
        wants_history: false,
    };
    let window = random.choice([10_000.0, 60_000.0]).unwrap();
    let tokens = |kind| counter("tokens", kind, window, 20_000.0);
    let mut counters = match random.u8(0..5) {
        _ if kind == RecordKind::Budget => vec![tokens(CounterKind::Period)],
        0 => vec![CounterReport { size: 30_000.0, ..tokens(CounterKind::Bucket) }],
        1 => vec![tokens(CounterKind::Period)],
        2 => vec![CounterReport { is_even: true, ..tokens(CounterKind::Sliding) }],
        _ => vec![
            CounterReport { as_generated: Some(1), ..tokens(CounterKind::Sliding) },
            tokens(CounterKind::Generated),
        ],
    };
    if kind != RecordKind::Budget && random.bool() {
        counters.push(counter("requests", CounterKind::Sliding, window, 15.0));
    }
    let max_calls = (random.u8(0..4) == 0).then_some(6);
    let name = name.into();
    RecordReport {
        kind,
        name,
        number: 0,
        born: None,
        calls: 0,
        max_calls,
        paused_until: None,
        counters,
    }
}

/// A call, of which a mean output is known or else only a size to hold.
#[derive(Clone, Copy)]
struct Call {
    at: Millis,
    input: f64,
    output: f64,
    is_output_known: bool,
}

impl Call {
    fn random(random: &mut Rng, at: Millis) -> Self {
        let largest = if random.u8(0..20) == 0 { 25_000 } else { 3000 };
        let (input, output) = (random.u32(1..largest).into(), 4000.0 * random.f64());
        Self { at, input, output, is_output_known: random.u8(0..4) > 0 }
    }

    fn weight(&self, kind: RecordKind, counter: &CounterReport) -> Weight {
        let (none, output_rate) = (Weight::default(), self.output / 7001.0);
        match kind {
            RecordKind::Budget => Weight { fixed_hold: self.output.round(), ..none },
            _ if counter.id.starts_with("requests") => Weight { upfront: 1.0, ..none },
            _ if !self.is_output_known => {
                Weight { upfront: self.input, fixed_hold: self.output, ..none }
            }
            _ => Weight {
                upfront: self.input,
                upfront_variance: self.input * 3.3,
                fixed_hold: 0.0,
                output_mean: self.output,
                output_variance: self.output * 41.0,
                output_rate,
                rate_times_start: output_rate * self.at,
                output_ceiling: self.output * 2.5,
            },
        }
    }
}

fn sum(weights: impl Iterator<Item = Weight>) -> Weight {
    weights.fold(Weight::default(), |a, b| Weight {
        upfront: a.upfront + b.upfront,
        upfront_variance: a.upfront_variance + b.upfront_variance,
        fixed_hold: a.fixed_hold + b.fixed_hold,
        output_mean: a.output_mean + b.output_mean,
        output_variance: a.output_variance + b.output_variance,
        output_rate: a.output_rate + b.output_rate,
        rate_times_start: a.rate_times_start + b.rate_times_start,
        output_ceiling: a.output_ceiling + b.output_ceiling,
    })
}

#[derive(Default)]
struct Member {
    number: u64,
    in_flight: Vec<Call>,
}

impl Member {
    /// Ends some calls, and reports that together with claims for new ones.
    fn exchange(
        &mut self,
        random: &mut Rng,
        records: &[RecordReport],
        claims: &[Call],
        now: Millis,
    ) -> Exchange {
        self.number += 1;
        let mut changes = Vec::new();
        let ended: Vec<_> = self.in_flight.extract_if(.., |_| random.u8(0..4) == 0).collect();
        for ended in ended {
            let (number, correction) = (self.number, random.i64(-(ended.input as i64)..500));
            changes.push(Change { number, at: ended.at, amount: correction });
            changes.push(Change { number, at: now, amount: random.i64(0..3000) });
        }
        let paused_until = (random.u8(0..40) == 0).then_some(now + 3000.0);
        let mut reports = records.to_vec();
        for report in &mut reports {
            report.number = self.number;
            report.calls = self.in_flight.len() as u64;
            report.paused_until = paused_until;
            for counter in &mut report.counters {
                let weight = |call: &Call| call.weight(report.kind, counter);
                let held = sum(self.in_flight.iter().map(weight));
                counter.claims = claims.iter().map(weight).collect();
                counter.held = held;
                counter.period_ends =
                    (now / counter.window).floor() * counter.window + counter.window;
                counter.next_period_ends = counter.period_ends + counter.window;
                if counter.id.starts_with("tokens") {
                    counter.changes.clone_from(&changes);
                }
            }
        }
        let duration = random.choice([0.0, 7001.0, 90_000.0]).unwrap();
        Exchange {
            member: String::new(),
            reports,
            claims: claims.len(),
            backlog: claims.len() * random.usize(1..3),
            priority: random.u8(4..6),
            terms: RuleTerms { transit: 120.0, duration, input_safety: 3.0, output_safety: 2.0 },
        }
    }
}

/// Every figure in an answer. Where there is none, it is -1.
fn figures(answer: &Answer) -> Vec<f64> {
    let mut all = vec![answer.now, answer.granted as f64];
    if let Some(denial) = &answer.denial {
        let counter = denial.counter.map_or(-1.0, |index| index as f64);
        // Any time that has passed means the same.
        let earliest = denial.earliest.max(answer.now);
        all.extend([denial.likely.unwrap_or(-1.0), earliest, denial.record as f64, counter]);
    }
    for record in &answer.records {
        all.extend([record.born, record.paused_until]);
        for it in &record.counters {
            all.extend([it.used, it.held, it.held_by_others, it.peak_before, it.peak_after]);
        }
    }
    all
}

#[test]
#[ignore = "needs redis-server"]
fn lua_and_rust_give_the_same_answers_to_the_same_histories() {
    let (server, script) = (Redis::start(), script());
    let mut redis = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let (mut granted, mut timed, mut untimed) = (0, 0, 0);
    for seed in 0..HISTORIES {
        let (random, memory) = (&mut Rng::with_seed(seed), MemoryServer::new());
        let kinds: &[_] = match seed % 6 {
            0 => &[RecordKind::Budget],
            1 => &[RecordKind::Lane, RecordKind::Global],
            _ => &[RecordKind::Lane],
        };
        let records =
            kinds.iter().map(|&kind| random_record(random, kind, format!("{seed}{kind:?}")));
        let records: Vec<_> = records.collect();
        let (mut members, mut micros) = (<[Member; 3]>::default(), 1_000_000_000);
        for step in 0..EXCHANGES {
            // Long gaps let leases run out, windows lapse and holds become overdue.
            let longest_gap = random.choice([10_000, 1_000_000, 5_000_000, 100_000_000]).unwrap();
            micros += random.u64(1..longest_gap);
            let (now, who) = (micros as f64 / 1000.0, random.usize(..members.len()));
            let claims: Vec<_> = (0..random.u8(0..5)).map(|_| Call::random(random, now)).collect();
            let exchange = members[who].exchange(random, &records, &claims, now);
            let exchange = Exchange { member: who.to_string(), ..exchange };

            let in_rust = memory.exchange_at(&exchange, now).unwrap();
            let in_lua = in_lua(&script, &mut redis, &exchange, micros);
            let (ours, theirs) = (figures(&in_rust), figures(&in_lua));
            let is_same = ours.len() == theirs.len()
                && ours.iter().zip(&theirs).all(|(ours, theirs)| (ours - theirs).abs() < 0.001);
            assert!(
                is_same,
                "seed {seed}, step {step}\nRust: {in_rust:?}\nLua: {in_lua:?}\n{exchange:?}"
            );

            members[who].in_flight.extend(&claims[..in_rust.granted]);
            granted += in_rust.granted;
            timed += usize::from(in_rust.denial.as_ref().is_some_and(|it| it.likely.is_some()));
            untimed += usize::from(in_rust.denial.is_some_and(|it| it.likely.is_none()));
        }
    }
    assert!(granted.min(timed).min(untimed) > 500, "{granted}, {timed}, {untimed}");
}
