//! The cache over a store of the user's. Each layer here stands for one process.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::join;
use tokio::time::sleep;
use tower::Layer;
use tower_weir::{
    Body, CacheLayer, CacheStore, Deadline, Identity, Lease, MeterLayer, Price, Prices, Scope,
    SingleFlightLayer,
};
use weir_sim::{Chat, Fault, MODEL, Sim};

use crate::mock::{stateful, upstream};
use crate::support::*;

#[derive(Clone, Default)]
pub struct Store(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    entries: HashMap<Identity, Bytes>,
    leases: HashSet<Identity>,
    latency: Duration,
    gets: u64,
    /// The time to live of each put that was begun.
    puts: Vec<Duration>,
}

impl Store {
    fn process(&self, sim: &Sim) -> Client {
        CacheLayer::new(secs(300)).store(Arc::new(self.clone())).layer(sim.clone())
    }

    pub fn leases(&self) -> usize {
        self.0.lock().leases.len()
    }

    pub fn slow(latency: Duration) -> Self {
        Self(Arc::new(Mutex::new(State { latency, ..State::default() })))
    }

    async fn round_trip(&self) {
        let latency = self.0.lock().latency;
        if !latency.is_zero() {
            sleep(latency).await;
        }
    }
}

struct Held(Store, Identity);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.0.lock().leases.remove(&self.1);
    }
}

impl CacheStore for Store {
    async fn get(&self, key: Identity) -> Option<Bytes> {
        self.0.lock().gets += 1;
        self.round_trip().await;
        self.0.lock().entries.get(&key).cloned()
    }

    async fn put(&self, key: Identity, entry: Bytes, ttl: Duration) {
        self.0.lock().puts.push(ttl);
        self.round_trip().await;
        self.0.lock().entries.insert(key, entry);
    }

    async fn lease(&self, key: Identity) -> Option<Lease> {
        self.round_trip().await;
        let is_free = self.0.lock().leases.insert(key);
        is_free.then(|| Lease::new(Held(self.clone(), key)))
    }
}

/// The number of the answer, once all that is under way has reached the store.
async fn number(client: &Client, request: impl IntoRequest) -> u64 {
    let answer = send(client, request).await;
    sleep(ms(1)).await;
    assert!(answer.is_ok());
    answer.number()
}

#[tokio::test(start_paused = true)]
async fn processes_share_answers_until_their_time_is_up() {
    let (store, sim) = (Store::default(), Sim::new());
    let (one, other) = (store.process(&sim), store.process(&sim));
    let first = send(&one, chat().stream()).await;
    let second = after(ms(10_500), send(&other, chat().stream())).await;
    assert_eq!((&second.body, second.header("age")), (&first.body, Some("10")));
    assert_eq!(after(secs(290), number(&other, chat().stream())).await, 2);
    assert_eq!(store.0.lock().puts, [secs(300); 2]);
}

#[tokio::test(start_paused = true)]
async fn the_store_sees_no_prompt_and_no_credential() {
    let store = Store::default();
    number(&store.process(&Sim::new()), chat()).await;
    let stored = format!("{:?}", store.0.lock().entries);
    assert!(stored.contains("weir") && !stored.contains("Hello") && !stored.contains("sk-sim"));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_names_no_caller_stays_in_its_process() {
    let (store, sim) = (Store::default(), Sim::new());
    let (one, other) = (store.process(&sim), store.process(&sim));
    let anonymous = || chat().header("authorization", "");
    for (process, expected) in [(&one, 1), (&other, 2), (&one, 1)] {
        assert_eq!(number(process, anonymous()).await, expected);
    }
    for process in [&one, &other] {
        assert_eq!(number(process, anonymous().with(Scope::new("team"))).await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_be_kept_costs_no_round_trip() {
    let store = Store::default();
    send(&store.process(&Sim::new()), stateful().with(Scope::new("team"))).await;
    assert_eq!(store.0.lock().gets, 0);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_damaged_or_misplaced_is_a_miss() {
    let (store, sim) = (Store::default(), Sim::builder().instant().build());
    let client = store.process(&sim);
    number(&client, Chat::new("Another")).await;
    let (_, another) = store.0.lock().entries.drain().next().unwrap();
    number(&client, chat()).await;
    let (key, entry) = store.0.lock().entries.drain().next().unwrap();

    let cut = (0..entry.len()).map(|len| entry.slice(..len));
    let flipped = (0..entry.len()).map(|at| {
        let mut entry = entry.to_vec();
        entry[at] ^= 1;
        entry.into()
    });
    for (damaged, expected) in cut.chain(flipped).chain([another]).zip(3..) {
        store.0.lock().entries.insert(key, damaged);
        assert_eq!(number(&client, chat()).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn no_caller_waits_for_a_put_and_the_answer_is_found_meanwhile() {
    let client = Store::slow(secs(1)).process(&Sim::builder().instant().build());
    assert_eq!(send(&client, chat()).await.took, secs(3));
    let hit = send(&client, chat()).await;
    assert_eq!((hit.number(), hit.took), (1, secs(0)));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_hangs_delays_a_call_by_its_timeouts_and_memory_stands_in() {
    let layer = CacheLayer::new(secs(300)).store(Store::slow(secs(9999))).store_timeout(secs(1));
    let client = layer.layer(Sim::builder().instant().build());
    assert_eq!(send(&client, chat()).await.took, secs(2));
    assert_eq!(after(secs(60), number(&client, chat())).await, 1);
}

#[tokio::test(start_paused = true)]
async fn answers_on_their_way_to_a_slow_store_are_bounded_in_bytes() {
    let store = Store::slow(secs(1));
    let layer = CacheLayer::new(secs(300)).store(store.clone()).max_bytes(100_000);
    let requests = (0..100).map(|prompt| Chat::new(prompt.to_string()).output_tokens(2000));
    send_all(&layer.layer(Sim::builder().instant().build()), requests).await;
    sleep(secs(10)).await;
    let state = store.0.lock();
    assert!((1..=10).contains(&state.puts.len()) && state.leases.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_lease_makes_one_call_for_all_processes() {
    let (store, sim) = (Store::default(), Sim::new());
    let (one, other) = (store.process(&sim), store.process(&sim));
    assert_eq!(join!(number(&one, chat().stream()), number(&other, chat().stream())), (1, 1));
    assert_eq!(store.leases(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_lease_passes_on_when_its_call_fails_or_is_dropped() {
    for fault in [Fault::status(500), Fault::disconnect(), Fault::reset_after(1), Fault::hang()] {
        let (store, sim) = (Store::default(), Sim::builder().fault(fault.calls(1..=1)).build());
        let cache = CacheLayer::new(secs(300)).store(store.clone());
        let one = (cache, SingleFlightLayer::new()).layer(sim.clone());
        let failing = tokio::time::timeout(secs(1), try_send(&one, chat().stream()));
        let (_, next) = join!(failing, send(&store.process(&sim), chat().stream()));
        assert!(next.is_ok() && next.took < secs(2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_in_another_process_does_not_hold_a_call_for_ever() {
    let (store, sim) = (Store::default(), Sim::builder().instant().build());
    let _stalled = open(&store.process(&sim), chat().stream()).await;
    let hasty = chat().stream().with(Deadline::after(secs(10)));
    assert_eq!(send(&store.process(&sim), hasty).await.took, secs(5));
    let patient = after(secs(400), send(&store.process(&sim), chat().stream())).await;
    assert_eq!((patient.status, patient.took), (200, secs(600)));
}

/// Users keep entries from one release to the next, so this one must always be a hit.
#[tokio::test(start_paused = true)]
async fn an_entry_of_the_first_version_is_a_hit() {
    let field = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let value = [
        vec![1],
        [30_u64, 20, 10, 5].map(u64::to_be_bytes).concat(),
        ["m-2026", "main", "m"].map(field).concat(),
        1_u32.to_be_bytes().into(),
        ["x-request-id", "7"].map(field).concat(),
        b"{}".into(),
    ];
    let (value, key) = (value.concat(), blake3::Hash::from_hex(IDENTITY).unwrap());
    let time = (std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64).to_be_bytes();
    let check = blake3::keyed_hash(key.as_bytes(), &[&value[..], &time].concat());
    let entry = [&[1], &check.as_bytes()[..16], &time, &value].concat();
    let store = Store::default();
    store.0.lock().entries.insert((*key.as_bytes()).into(), entry.into());

    let request = http::Request::post("https://api.example.com/v1/chat/completions");
    let request = request.header("authorization", "Bearer k").header("user-agent", "any");
    let request = request.body(r#"{"model":"m","messages":[]}"#.to_owned()).unwrap();
    let hit = send(&store.process(&Sim::new()), request).await;
    assert_eq!((hit.number(), &*hit.body), (7, "{}"));
    assert_eq!(hit.report().target().as_deref(), Some("main"));
    let usage =
        tower_weir::Usage::new(30, 20).with_cached_input_tokens(10).with_reasoning_tokens(5);
    assert_eq!(hit.report().outcome().await.usage(), Some(usage));
}

/// An answer needs the second version only for what an earlier release would leave out of its cost.
#[tokio::test(start_paused = true)]
async fn an_entry_has_the_oldest_version_that_holds_its_whole_bill() {
    let passes = r#""iterations":[{"type":"message","input_tokens":1000,"output_tokens":10},
        {"type":"advisor_message","model":"large","input_tokens":100,"output_tokens":0}]"#;
    for (more, version, saved) in [
        (r#""service_tier":"standard","cost":0.5"#, 1, "0.001"),
        (r#""service_tier":"priority""#, 2, "0.002"),
        (r#""cache_creation_input_tokens":1000"#, 2, "0.004"),
        (passes, 2, "0.0015"),
    ] {
        let body = format!(
            r#"{{"choices":[{{"message":{{"content":"Hi"}},"finish_reason":"stop"}}],
            "usage":{{"input_tokens":1000,"output_tokens":10,{more}}}}}"#
        );
        let provider = upstream(move || http::Response::new(Body::from(body.clone())));
        let prices = Prices::new()
            .model(MODEL, Price::new(1.0, 0.0).cache_write(3.0))
            .tier(MODEL, "priority", Price::new(2.0, 0.0))
            .model("large", Price::new(5.0, 0.0));
        let (store, meter) = (Store::default(), MeterLayer::new(prices));
        for _process in 0..2 {
            let cache = CacheLayer::new(secs(300)).store(store.clone());
            send(&meter.layer(cache.layer(provider.clone())), chat()).await;
            sleep(secs(1)).await;
        }
        let totals = &meter.snapshot()[0];
        assert_eq!((totals.attempts(), totals.reused()), (1, 1), "{more}");
        assert_eq!([totals.cost(), totals.saved()].map(|it| it.to_string()), [saved; 2], "{more}");
        assert_eq!(store.0.lock().entries.values().next().unwrap()[0], version, "{more}");
    }
}

/// That of the request in the test of the first version.
const IDENTITY: &str = "00c7fefd20556d3119b46081b69eed8d7ef3207cc61788a22b0c3531ddca90da";
