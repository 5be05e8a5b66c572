use std::sync::Arc;

use futures_util::future::join;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tower::Layer;
use tower_weir::{
    Body, BudgetLayer, CacheLayer, Cost, JitterRetryLayer, MeterLayer, Outcome, Price, Prices,
    RateLimitLayer, Report, SingleFlightLayer, Source, Usage, Verdict, WeirLayer,
};
use weir_sim::{Chat, Fault, MODEL, Sim};

use crate::mock::{foreign, upstream};
use crate::support::*;

/// At these, [`sized`] costs 0.006.
pub fn prices() -> Prices {
    Prices::new().model(MODEL, Price::new(2.0, 8.0).cached_input(0.5))
}

/// The simulator answers it after 10.3 s.
pub fn sized() -> Chat {
    Chat::sized(1000, 500)
}

/// A meter, and the outcomes that its callback has had.
fn meter() -> (MeterLayer, Arc<Mutex<Vec<Outcome>>>) {
    let outcomes = Arc::new(Mutex::new(Vec::new()));
    let seen = outcomes.clone();
    let meter = MeterLayer::new(prices());
    (meter.on_outcome(move |_, outcome| seen.lock().push(outcome.clone())), outcomes)
}

fn shown(cost: Option<Cost>) -> String {
    cost.map_or("unpriced".into(), |cost| cost.to_string())
}

#[tokio::test(start_paused = true)]
async fn ten_million_in_and_two_million_out_cost_exactly_36() {
    let (meter, _) = meter();
    let client = meter.layer(Sim::builder().instant().build());
    send_all(&client, vec![chat().input_tokens(10_000).output_tokens(2000); 1000]).await;
    let totals = &meter.snapshot()[0];
    assert_eq!(totals.reported(), Usage::new(10_000_000, 2_000_000));
    assert_eq!(totals.cost().as_picos(), 36_000_000_000_000);
}

#[tokio::test(start_paused = true)]
async fn a_meter_with_no_prices_takes_those_of_the_budget() {
    let budgeted = || WeirLayer::new().with_budget(BudgetLayer::monthly(1.0, prices()));
    let meter = |prices| budgeted().with_meter(MeterLayer::new(prices));
    let own = Prices::new().model(MODEL, Price::new(1.0, 0.0));
    for (weir, cost) in
        [(budgeted(), "0.006"), (meter(Prices::new()), "0.006"), (meter(own), "0.001")]
    {
        send(&weir.layer(Sim::new()), sized()).await;
        assert_eq!(weir.snapshot().models()[0].cost().to_string(), cost);
    }
}

#[tokio::test(start_paused = true)]
async fn cached_input_is_billed_at_its_own_price() {
    let body = r#"{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}],"usage":
        {"prompt_tokens":1000,"completion_tokens":100,"prompt_tokens_details":{"cached_tokens":800}}}"#;
    let client = meter().0.layer(upstream(move || http::Response::new(Body::from(body))));
    assert_eq!(shown(send(&client, chat()).await.report().outcome().await.cost()), "0.0016");
}

#[tokio::test(start_paused = true)]
async fn a_model_without_a_price_is_unpriced_and_not_free() {
    let (meter, _) = meter();
    let answer = send(&meter.layer(Sim::new()), sized().model("new")).await;
    assert_eq!(answer.report().outcome().await.cost(), None);
    let totals = &meter.snapshot()[0];
    assert_eq!((totals.name(), totals.unpriced_attempts()), ("new", 1));
    assert_eq!(totals.reported(), Usage::new(1000, 500));
}

#[tokio::test(start_paused = true)]
async fn hits_and_followers_cost_nothing_and_count_as_saved() {
    for chat in [sized(), sized().stream_with_usage()] {
        let (meter, outcomes) = meter();
        let weir = WeirLayer::new().with_meter(meter.clone()).with_cache(CacheLayer::new(secs(60)));
        let client = weir.with_single_flight(SingleFlightLayer::new()).layer(Sim::new());
        let mut answers = send_all(&client, [&chat, &chat]).await;
        answers.push(send(&client, &chat).await);
        let expected =
            [(Source::Provider, 1, "0.006"), (Source::Flight, 0, "0"), (Source::Cache, 0, "0")];
        for (answer, (source, attempts, cost)) in answers.iter().zip(expected) {
            let (report, outcome) = (answer.report(), answer.report().outcome().await);
            assert_eq!((report.source(), report.attempts()), (source, attempts));
            assert_eq!(shown(outcome.cost()), cost);
            assert_eq!(outcome.usage(), Some(Usage::new(1000, 500)));
            assert!(outcomes.lock().contains(&outcome));
        }
        let totals = &meter.snapshot()[0];
        assert_eq!((totals.attempts(), totals.reused(), outcomes.lock().len()), (1, 2, 3));
        assert_eq!([totals.cost(), totals.saved()].map(|it| it.to_string()), ["0.006", "0.012"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_report_tells_the_attempts_and_the_time_queued() {
    let sim = Sim::builder().instant().fault(Fault::status(503).calls(1..=1)).build();
    let retry = JitterRetryLayer::new().base_delay(ms(1));
    let weir = WeirLayer::new().with_meter(meter().0).with_retry(retry);
    let client = weir.with_rate_limit(RateLimitLayer::new().rpm(1)).layer(sim);
    let answer = send(&client, sized()).await;
    assert_eq!(answer.report().attempts(), 2);
    assert!((secs(59)..secs(62)).contains(&answer.report().queued()), "{:?}", answer.report());
    assert_eq!(shown(answer.report().outcome().await.cost()), "0.006");
}

#[tokio::test(start_paused = true)]
async fn the_outcome_waits_for_the_end_of_the_body() {
    let (meter, outcomes) = meter();
    let response = open(&meter.layer(Sim::new()), sized().stream_with_usage()).await;
    let report = response.extensions().get::<Report>().unwrap().clone();
    abandon(secs(60), report.outcome()).await;
    assert!(outcomes.lock().is_empty());
    let (outcome, _) = join(report.outcome(), Answer::read(response)).await;
    assert_eq!((outcome.verdict(), shown(outcome.cost())), (Verdict::Success, "0.006".into()));
    assert_eq!(*outcomes.lock(), [outcome]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_hangs_up_pays_an_estimate_of_what_passed() {
    let (meter, outcomes) = meter();
    let client = meter.layer(Sim::new());
    let mut body = open(&client, sized().stream_with_usage()).await.into_body();
    for _ in 0..100 {
        body.frame().await;
    }
    drop(body);
    abandon(secs(1), send(&client, sized())).await;

    let totals = &meter.snapshot()[0];
    assert_eq!((totals.attempts(), totals.reported()), (2, Usage::default()));
    assert!((1600..2400).contains(&totals.estimated().input_tokens()), "{totals:?}");
    assert!((70..150).contains(&totals.estimated().output_tokens()), "{totals:?}");
    let outcomes = outcomes.lock();
    assert!(outcomes.iter().all(|outcome| outcome.verdict() == Verdict::Cancelled));
    assert_eq!(outcomes.iter().map(|it| it.cost().unwrap()).sum::<Cost>(), totals.cost());
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_its_caller_never_reads_is_paid_for() {
    let weir = WeirLayer::new().with_meter(meter().0);
    drop(open(&weir.layer(Sim::new()), sized()).await);
    assert_eq!(weir.meter().snapshot()[0].reported(), Usage::new(1000, 500));
}

#[tokio::test(start_paused = true)]
async fn a_meter_alone_marks_an_answer_that_nobody_read_as_estimated() {
    let (meter, _) = meter();
    drop(open(&meter.layer(Sim::new()), sized()).await);
    let totals = &meter.snapshot()[0];
    assert_eq!((totals.attempts(), totals.reported()), (1, Usage::default()));
    assert!((800..1200).contains(&totals.estimated().input_tokens()), "{totals:?}");
}

#[tokio::test(start_paused = true)]
async fn a_shared_call_is_paid_for_once_when_its_first_caller_has_left() {
    let (meter, outcomes) = meter();
    let client = meter.layer(SingleFlightLayer::new().layer(Sim::new()));
    join(abandon(secs(1), send(&client, sized())), send(&client, sized())).await;
    assert_eq!(meter.snapshot()[0].reported(), Usage::new(1000, 500));
    let mut costs = Vec::from_iter(outcomes.lock().iter().map(|it| shown(it.cost())));
    costs.sort();
    assert_eq!(costs, ["0", "0.006"]);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_failed_after_it_was_admitted_is_paid_for_too() {
    let sim = Sim::builder().fault(Fault::reset_after(0).calls(1..=1)).build();
    let (meter, _) = meter();
    let client = meter.layer(foreign(JitterRetryLayer::new().layer(sim)));
    let outcome = send(&client, sized().stream_with_usage()).await.report().outcome().await;
    let totals = &meter.snapshot()[0];
    assert_eq!((totals.attempts(), totals.reported()), (2, Usage::new(1000, 500)));
    assert!(totals.estimated().input_tokens() > 800, "{totals:?}");
    assert_eq!(outcome.cost(), Some(totals.cost()));
}

#[tokio::test(start_paused = true)]
async fn errors_and_calls_that_never_left_cost_nothing() {
    let (meter, outcomes) = meter();
    let sim = Sim::builder().fault(Fault::status(400)).build();
    let client = meter.layer(RateLimitLayer::new().rpm(1).layer(sim));
    send(&client, sized()).await;
    abandon(secs(1), send(&client, sized())).await;
    let ends = Vec::from_iter(outcomes.lock().iter().map(|it| (it.verdict(), it.cost())));
    assert_eq!(ends, [Verdict::CallerError, Verdict::Cancelled].map(|it| (it, Some(Cost::ZERO))));
    assert!(meter.snapshot().is_empty());
}

#[tokio::test(start_paused = true)]
async fn two_meters_both_count_a_call_and_its_caller_is_told_one_cost() {
    let (outer, inner) = (meter().0, meter().0);
    let answer = send(&outer.layer(inner.layer(Sim::new())), sized()).await;
    assert_eq!(shown(answer.report().outcome().await.cost()), "0.006");
    assert_eq!([outer, inner].map(|it| it.snapshot()[0].cost().to_string()), ["0.006", "0.006"]);
}

#[tokio::test(start_paused = true)]
async fn invented_models_fill_a_bounded_table_and_are_all_counted() {
    let (meter, _) = meter();
    let client = meter.layer(Sim::builder().instant().build());
    send_all(&client, (0..10_100).map(|number| chat().model(&number.to_string()))).await;
    let totals = meter.snapshot();
    assert_eq!(totals.len(), 10_001);
    assert_eq!(totals.iter().map(|model| model.attempts()).sum::<u64>(), 10_100);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_layers_cannot_read_is_unpriced_and_not_free() {
    let meter = MeterLayer::new(prices());
    let client = meter.layer(crate::mock::upstream(Default::default));
    let image = http::Request::post("http://sim.invalid/v1/images/generations");
    let answer = send(&client, image.body(Body::from("{}")).unwrap()).await;
    assert_eq!(answer.report().outcome().await.cost(), None);
    assert_eq!(meter.snapshot()[0].unpriced_attempts(), 1);
}
