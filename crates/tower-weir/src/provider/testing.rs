//! What the tests of requests and of responses share.

use http::Request;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::dialect::Format;
use super::request::Summary;

pub(super) fn summary(url: &str, body: impl AsRef<[u8]>) -> Summary {
    let (head, ()) = Request::post(url).body(()).unwrap().into_parts();
    Summary::read(&head, Some(body.as_ref()), Format::of(&head, &[]), Default::default())
}

pub(super) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(4);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Values at and beyond the edges of what a number or a duration can be.
pub(super) const EDGES: &[&str] = &[
    "0",
    "7",
    "-1",
    "0.5",
    "1e999",
    "1e-999",
    "4294967296",
    "18446744073709551615",
    "null",
    "true",
    "\"7\"",
    "\"NaN\"",
    "\"9e18s\"",
    "\"\\ud800\"",
    "[]",
    "{}",
];

/// JSON with these keys and strings, which gets further into a reader than random bytes do.
pub(super) fn json(words: &'static [&'static str]) -> BoxedStrategy<String> {
    let word = move || prop::sample::select(words).prop_map(|word| format!("\"{word}\""));
    let object = move |value| {
        let field = (word(), value).prop_map(|(key, value)| format!("{key}:{value}"));
        prop::collection::vec(field, 0..5).prop_map(|fields| format!("{{{}}}", fields.join(",")))
    };
    let leaf = prop_oneof![word(), prop::sample::select(EDGES).prop_map(String::from)];
    let value = leaf.prop_recursive(3, 16, 4, move |inner| {
        let items = prop::collection::vec(inner.clone(), 0..3);
        prop_oneof![3 => object(inner), 1 => items.prop_map(|items| format!("[{}]", items.join(",")))]
    });
    object(value.boxed()).boxed()
}
