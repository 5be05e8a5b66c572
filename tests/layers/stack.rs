//! The whole stack, and its configuration.

use std::path::Path;

use tower::Layer;
use tower_weir::{Config, RefusalKind, Source, WeirLayer};
use weir_sim::{Chat, Fault, Sim};

use crate::support::*;

fn stack(text: &str) -> Result<WeirLayer, String> {
    let config: Config = toml::from_str(text).map_err(|error| error.to_string())?;
    WeirLayer::from_config(config).map_err(|error| error.to_string())
}

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn duplicates_cost_one_call_and_every_attempt_pays_the_limiter() {
    let weir = stack("[limit]\nrpm = 1\n[cache]\n[single_flight]").unwrap();
    let sim = Sim::builder().fault(Fault::status(503).calls(1..=1)).build();
    let client = weir.layer(sim.clone());
    let mut answers = send_all(&client, [chat(), chat()]).await;
    answers.push(send(&client, chat()).await);

    let sources: Vec<_> = answers.iter().map(|answer| answer.report().source()).collect();
    assert_eq!(sources, [Source::Provider, Source::Flight, Source::Cache]);
    assert!(answers.iter().all(Answer::is_ok));
    assert_eq!(arrivals(&sim).iter().map(|time| time.as_secs()).collect::<Vec<_>>(), [0, 60]);
}

#[tokio::test(start_paused = true)]
async fn time_in_the_queue_counts_toward_the_deadline_but_not_the_timeout() {
    let text = "[limit]\nmax_concurrent = 1\n[timeout]\nresponse = \"3s\"\ntotal = \"5s\"";
    let client = stack(text).unwrap().layer(Sim::builder().latency(secs(2), secs(0)).build());
    let answers = send_all(&client, ["a", "b", "c"].map(Chat::new)).await;
    let seen: Vec<_> = answers.iter().map(|answer| (answer.refusal(), answer.took)).collect();
    assert_eq!(seen, [(None, secs(2)), (None, secs(4)), (Some(RefusalKind::Deadline), secs(5))]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_queued_when_the_circuit_opens_are_not_sent() {
    let text = "[limit]\nrpm = 3\n[retry]\nattempts = 1\n[circuit_breaker]\nmin_calls = 3";
    let (weir, sim) = (stack(text).unwrap(), Sim::builder().fault(Fault::status(500)).build());
    let answers = send_all(&weir.layer(sim.clone()), vec![chat(); 10]).await;
    assert_eq!((answers[9].refusal(), sim.stats().calls), (Some(RefusalKind::CircuitOpen), 3));

    let status = serde_json::to_value(weir.snapshot()).unwrap();
    assert_eq!(status["circuits"][0]["state"], "open");
    assert_eq!(
        (&status["lanes"][0]["queued"], &status["lanes"][0]["quotas"][0]["used"]),
        (&0.into(), &3.into())
    );
}

#[test]
fn a_file_reads_the_same_with_crlf_or_a_byte_order_mark() {
    let clean = "# Ours\n[limit]\nrpm = 500\n\n[cache]\nttl = \"5m\"\n";
    let read = |text: &str| format!("{:?}", toml::from_str::<Config>(text).unwrap());
    assert_eq!(read(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), read(clean));
}

#[test]
fn a_mistake_is_named_with_its_line_and_what_would_be_valid() {
    for (table, line, valid) in [
        ("[limit]", "rmp = 5", "`rpm`"),
        ("[limit]", "RPM = 5", "`rpm`"),
        ("[limit]", "rpm = 0", "a whole number above zero"),
        ("[limit]", "rpm = -5", "a whole number above zero"),
        ("[limit]", "rpm = 2.5", "a whole number above zero"),
        ("[limit]", "utilization = nan", "above 0 and at most 1"),
        ("[limit]", "algorithm = \"Token-Bucket\"", "`token-bucket`"),
        ("[limit]", "max_wait = 30", "a duration such as"),
        ("[limit]", "daily_reset = \"00:00 Pacific\"", "America/Los_Angeles"),
        ("[limit]", "quotas = [{ per = \"2s\" }]", "one of `requests`"),
        ("[limit]", "quotas = [{ requests = 1, tokens = 1, per = \"2s\" }]", "one of `requests`"),
        ("[limit]", "reserve = { share = 0.2, priority = 11 }", "from 1 to 10"),
        ("[limit.models.a]", "max_wait = \"1s\"", "`tpm`"),
        ("[limit.global]", "tpm = \"lots\"", "a whole number above zero"),
        ("[retry]", "base_delay = \"1 fortnight\"", "\"500ms\""),
        ("[cache]", "ttl = \"5M\"", "\"5m\""),
        ("[circuit_breaker]", "when_open = \"block\"", "`wait`"),
        ("[budget]", "per = \"Month\"", "\"month\""),
        ("", "[Cache]", "`cache`"),
    ] {
        let error = stack(&format!("{table}\n{line}\n")).unwrap_err();
        assert!(error.contains("line 2") && error.contains(valid), "{line}: {error}");
    }
}

#[test]
fn keys_that_contradict_each_other_are_named() {
    for (text, key) in [
        ("[limit.models.a]\nburst_factor = 2", "`limit.models.\"a\".burst_factor`"),
        ("[[limit.pools]]\nrpm = 1", "`limit.pools.models`"),
        ("[limit.models.a]\n[[limit.pools]]\nmodels = [\"a\"]", "`limit.pools.models`"),
        ("[budget]\nlimit = 5", "`budget`"),
    ] {
        let error = stack(text).unwrap_err();
        assert!(error.starts_with(key), "{error}");
    }
}

#[test]
fn every_sample_in_the_docs_is_valid() {
    let pages = [
        "configuration",
        "fleet",
        "observability",
        "providers",
        "integrations",
        "caching",
        "routes",
    ];
    let text = pages.map(|name| page(&format!("docs/{name}.md"))).concat().replace('\r', "");
    let samples = text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let samples: Vec<_> = samples.filter(|sample| !sample.contains("[dependencies]")).collect();
    assert!(samples.len() >= 4);
    for sample in samples {
        // This variable is set wherever cargo runs a test.
        let sample = sample.replace("DEEPSEEK_API_KEY", "CARGO_PKG_NAME");
        assert_eq!(stack(&sample).err(), None, "{sample}");
    }
}

#[test]
fn every_key_is_in_the_manual() {
    let manual = page("docs/configuration.md");
    let tables =
        ["limit", "retry", "circuit_breaker", "timeout", "cache", "single_flight", "batch"];
    let tables =
        tables.into_iter().chain(["[routes.NAME]", "prices.\"MODEL\"", "budget", "inspect"]);
    for table in tables {
        let error = stack(&format!("[{table}]\nunknown = 1")).unwrap_err();
        let keys: Vec<_> =
            error.split_once("expected").unwrap().1.split('`').skip(1).step_by(2).collect();
        let section =
            manual.split("\n## ").find(|it| it.starts_with(&format!("`[{table}]`"))).unwrap();
        for key in keys {
            let is_listed = [format!("`{key}`"), format!("{table}.{key}")]
                .iter()
                .any(|it| section.contains(it));
            assert!(is_listed, "{table}.{key}");
        }
    }
}
