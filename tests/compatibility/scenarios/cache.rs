//! Cached answers. To be found at all, each must have the same identity in both versions.

use std::time::Duration;

use serde_json::{Value, json};

use crate::calls::{chat, embedding, stream, stream_without_usage};
use crate::fixture::Fixture;
use crate::fleet::{Fleet, Process, Version};
use crate::protocol::{Call, Reply, Usage};
use crate::scenario::{Scenario, tests_of};

tests_of! {
    a_plain_answer_is_shared,
    a_streamed_answer_is_shared,
    an_estimated_usage_stays_an_estimate,
    a_routed_answer_is_shared_with_its_target,
    a_scoped_answer_is_shared_within_its_scope,
    each_input_of_an_embedding_call_is_shared,
}

const CACHE: &str = "[cache]\nttl = '1h'\n";

/// What the provider reports for a chat or a stream.
const USAGE: Usage =
    Usage { input: 10, output: 2000, cached_input: 4, reasoning: 700, is_estimated: false };

/// Makes a call that must reach the provider, and waits until its answer is in Redis.
fn fetch(process: &mut Process, fleet: &Fleet, call: &Call) {
    assert_eq!(process.send(call).sent.len(), 1);
    fleet.wait_for_answers(1);
}

/// Makes a call that must be answered from the cache, exactly as the provider answered it.
#[track_caller]
fn assert_hit(process: &mut Process, call: &Call) -> Reply {
    let reply = process.send(call);
    assert!(reply.sent.is_empty(), "the call reached the provider: {reply:?}");
    assert_eq!(reply.answer.status, 200);
    assert_eq!(reply.answer.body, call.answer.body);
    for (name, value) in &call.answer.headers {
        assert_eq!(reply.answer.headers.get(name), Some(value), "{name}");
    }
    reply
}

fn a_plain_answer_is_shared() -> Scenario {
    Scenario {
        config: CACHE.into(),
        first: |process, fleet| fetch(process, fleet, &chat("a")),
        second: |process| assert_eq!(assert_hit(process, &chat("a")).usage, Some(USAGE)),
    }
}

fn a_streamed_answer_is_shared() -> Scenario {
    Scenario {
        config: CACHE.into(),
        first: |process, fleet| fetch(process, fleet, &stream("a")),
        second: |process| assert_eq!(assert_hit(process, &stream("a")).usage, Some(USAGE)),
    }
}

fn an_estimated_usage_stays_an_estimate() -> Scenario {
    Scenario {
        config: CACHE.into(),
        first: |process, fleet| fetch(process, fleet, &stream_without_usage("a")),
        second: |process| {
            let usage = assert_hit(process, &stream_without_usage("a")).usage.unwrap();
            assert!(usage.is_estimated && usage.input > 0 && usage.output > 0, "{usage:?}");
        },
    }
}

/// The call is too large for the first target. Which conditions it meets is part of its identity.
fn a_routed_answer_is_shared_with_its_target() -> Scenario {
    let routes = "routes.smart = [
        { model = 'small', max_input_tokens = 1 },
        { model = 'large', name = 'west' },
    ]";
    Scenario {
        config: format!("{routes}\n{CACHE}"),
        first: |process, fleet| fetch(process, fleet, &chat("smart")),
        second: |process| {
            let reply = assert_hit(process, &chat("smart"));
            assert_eq!(reply.target.as_deref(), Some("west"));
            assert_eq!(reply.answer.headers["x-weir-target"], "west");
        },
    }
}

/// The stack has one scope and the request another, and both are part of the identity.
fn a_scoped_answer_is_shared_within_its_scope() -> Scenario {
    fn scoped(scope: &str) -> Call {
        Call { scope: Some(scope.into()), ..chat("a") }
    }
    Scenario {
        config: format!("{CACHE}[inspect]\nscope = 'staging'"),
        first: |process, fleet| fetch(process, fleet, &scoped("acme")),
        second: |process| {
            assert_hit(process, &scoped("acme"));
            assert_eq!(process.send(&scoped("globex")).sent.len(), 1);
        },
    }
}

fn each_input_of_an_embedding_call_is_shared() -> Scenario {
    Scenario {
        config: format!("{CACHE}[batch]"),
        first: |process, fleet| {
            process.send(&embedding(r#"["one","two"]"#, &["[1.0,1.5]", "[2.0,2.5]"]));
            // There is an entry for each input, and one for the whole call.
            fleet.wait_for_answers(3);
        },
        second: |process| {
            let reply = process.send(&embedding(r#"["three","two"]"#, &["[3.0,3.5]"]));
            let sent: Value = serde_json::from_str(&reply.sent.concat()).unwrap();
            assert_eq!(sent["input"], json!(["three"]));
            let answer: Value = serde_json::from_str(&reply.answer.body).unwrap();
            assert_eq!(answer["data"][0]["embedding"], json!([3.0, 3.5]));
            assert_eq!(answer["data"][1]["embedding"], json!([2.0, 2.5]));
        },
    }
}

#[test]
#[ignore = "needs redis-server"]
fn an_answer_ages_from_when_the_release_stored_it() {
    let fleet = Fleet::start(CACHE);
    let fixture = Fixture::load("a_plain_answer_is_shared");

    fixture.restore(&fleet, Duration::from_secs(50 * 60));
    let reply = assert_hit(&mut fleet.join(Version::Today), &chat("a"));
    let age: u64 = reply.answer.headers["age"].parse().unwrap();
    assert_eq!((age + 30) / 60, 50, "{age} s");

    fixture.restore(&fleet, Duration::from_secs(61 * 60));
    assert_eq!(fleet.join(Version::Today).send(&chat("a")).sent.len(), 1);
}
