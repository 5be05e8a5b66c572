//! One run with retries, hits, followers, cut streams, cancellations and refusals.

use std::fmt::Write;

use futures_util::future::join_all;
use http::request::Parts;
use tower::{Layer, ServiceExt};
use tower_weir::{Cost, Refusal, Source, Usage, WeirLayer};
use weir_sim::{Chat, Embed, Fault, Sim, prose};

use crate::capture::Capture;
use crate::stack;
use crate::support::*;

/// In every credential and prompt, and in the errors that quote them.
const SECRET: &str = "hunter2";

const CONFIG: &str = "
    cache = {}
    single_flight = {}
    batch = {}
    limit = { rpm = 40, per_credential = true, alert_at = [0.5] }
    circuit_breaker = { min_calls = 8, failure_rate = 0.9 }
    timeout = { response = '20s', idle = '20s' }
    budget = { limit = 1, per = 'month', alert_at = [0.01], allow_unpriced = true }
    routes.smart = [{ model = 'down', group = 'all' }, { model = 'sim', group = 'all' }]
";

pub struct Run {
    pub weir: WeirLayer,
    sim: Sim,
    answers: Vec<Answer>,
    /// The text of the errors that callers got.
    errors: Vec<String>,
}

fn provider() -> Sim {
    let quoting = format!(r#"{{"error":{{"message":"Bad key sk-{SECRET}","code":"{SECRET}"}}}}"#);
    let faults = [
        Fault::status(503),
        Fault::status(429).header("retry-after", "1"),
        Fault::status(401).body(quoting),
        Fault::disconnect(),
        Fault::hang(),
        Fault::reset_after(20),
        Fault::close_after(20),
        Fault::stall_after(20),
        Fault::error_event_after(0),
        Fault::error_event_after(20),
    ];
    let sim = Sim::builder().fault(Fault::status(500).model("down")).build();
    for (number, fault) in (1..200).step_by(4).zip(faults.iter().cycle()) {
        sim.inject(fault.clone().calls(number..=number));
    }
    sim
}

pub async fn run(seed: u64) -> Run {
    let credential = |head: &Parts| format!("{:?}", head.headers.get("authorization"));
    let weir = stack(CONFIG);
    let weir = weir.clone().with_budget(weir.budget().unwrap().clone().key(credential));
    let (sim, mut rng) = (provider(), fastrand::Rng::with_seed(seed));
    // As reqwest's errors do.
    let quote_url = |error| format!("{error} for url (http://sim.invalid/?key={SECRET})");
    let client =
        weir.layer(ServiceExt::<http::Request<tower_weir::Body>>::map_err(sim.clone(), quote_url));
    let calls = (0..400).map(|_| {
        let topic = rng.u64(..150);
        let prompt = format!("{SECRET} {}", prose(50 + topic));
        let chat = Chat::new(&prompt).output_tokens(40 + topic);
        let mut request = match topic % 10 {
            0 => Embed::new(prompt).request(),
            1 => chat.stream().request(),
            2 => chat.model("down").request(),
            3 => chat.model("smart").request(),
            4 => chat.model("unpriced").request(),
            5..8 => chat.stream_with_usage().request(),
            _ => chat.request(),
        };
        let url = format!("http://me:{SECRET}@sim.invalid{}?key={SECRET}", request.uri().path());
        *request.uri_mut() = url.parse().unwrap();
        let key = format!("Bearer sk-{SECRET}").parse().unwrap();
        request.headers_mut().insert("authorization", key);
        let patience = if rng.u8(..6) == 0 { ms(rng.u64(..3000)) } else { secs(3600) };
        let (start, client) = (ms(rng.u64(..120_000)), &client);
        after(start, async move { tokio::time::timeout(patience, try_send(client, request)).await })
    });
    let (mut answers, mut errors) = (Vec::new(), Vec::new());
    for result in join_all(Vec::from_iter(calls)).await.into_iter().flatten() {
        match result {
            Ok(answer) => answers.push(answer),
            Err(error) => errors.push(error),
        }
    }
    tokio::time::sleep(secs(2)).await;
    Run { weir, sim, answers, errors }
}

#[tokio::test(start_paused = true)]
async fn the_totals_equal_the_providers_own_and_the_rest_is_marked_as_estimated() {
    for seed in 0..5 {
        let capture = Capture::start();
        let Run { weir, sim, answers, errors } = run(seed).await;
        let any = |is_so: fn(&Answer) -> bool| answers.iter().any(is_so);
        assert!(any(|it| it.report().attempts() > 1) && any(|it| it.error.is_some()));
        assert!(any(|it| it.report().source() == Source::Cache));
        assert!(any(|it| it.report().source() == Source::Flight));
        assert!(answers.len() + errors.len() < 400 && sim.stats().abandoned > 0);

        let now = weir.snapshot();
        let sum = |usages: Vec<Usage>| {
            usages.iter().fold((0, 0), |(i, o), it| (i + it.input_tokens(), o + it.output_tokens()))
        };
        let reported = sum(now.models().iter().map(|model| model.reported()).collect());
        let estimated = sum(now.models().iter().map(|model| model.estimated()).collect());
        let theirs = sim.stats().reported;
        assert_eq!(reported, (theirs.input, theirs.output), "seed {seed}");
        assert!(estimated.0 > 0 && estimated.1 > 0);
        for (basis, (input, output)) in
            [("basis=reported", reported), ("basis=estimated", estimated)]
        {
            assert_eq!(capture.sum("weir_tokens_total", &[basis]), (input + output) as f64);
        }

        let cost: Cost = now.models().iter().map(|model| model.cost()).sum();
        assert_eq!(capture.sum("weir_cost_nanos_total", &[]), (cost.as_picos() / 1000) as f64);
        assert_eq!((now.budgets()[0].spent(), now.budgets()[0].held()), (cost, Cost::ZERO));
        assert_eq!((capture.sum("weir_calls_total", &[]), capture.spans().len()), (400.0, 400));
    }
}

#[tokio::test(start_paused = true)]
async fn no_credential_or_prompt_is_in_anything_that_the_layers_show() {
    let capture = Capture::start();
    let Run { weir, sim, answers, .. } = run(0).await;
    assert!(format!("{:?}", sim.requests()[0]).matches(SECRET).count() >= 3);

    let mut shown = format!("{:#?}\n{:#?}\n{}", capture.spans(), capture.events(), capture.page());
    let snapshot = serde_json::to_string_pretty(&weir.snapshot()).unwrap();
    writeln!(shown, "{snapshot}\n{:#?}\n{weir:#?}\n{:?}", weir.snapshot(), weir.layer(sim))
        .unwrap();
    for answer in &answers {
        writeln!(shown, "{:?} {:?}", answer.report(), answer.report().outcome().await).unwrap();
        if let Some(refusal) = answer.head.extensions.get::<Refusal>() {
            writeln!(shown, "{refusal} {refusal:?} {answer:?}").unwrap();
        }
    }
    for part in ["retrying", "waiting for quota", "circuit changed", "threshold", "weir_refusal\\"]
    {
        assert!(shown.contains(part), "the run has no {part}");
    }
    assert_eq!(shown.lines().find(|line| line.contains(SECRET)), None);
}
