//! Routes among the other layers.

use futures_util::future::try_join_all;
use tower_weir::{
    BatchLayer, BudgetLayer, CacheLayer, Config, MeterLayer, Price, Prices, RateLimitLayer,
    RefusalKind, SingleFlightLayer, WeirLayer,
};

use super::*;

fn configured(toml: &str) -> Result<WeirLayer, String> {
    let config: Config = toml::from_str(toml).map_err(|error| error.to_string())?;
    WeirLayer::from_config(config).map_err(|error| error.to_string())
}

fn limited(routes: RouteLayer, limit: RateLimitLayer, sim: &Sim) -> Client {
    WeirLayer::new().with_route(routes).with_rate_limit(limit).layer(sim.clone())
}

#[tokio::test(start_paused = true)]
async fn a_file_sets_up_routes() {
    // Cargo sets this variable for every test.
    let weir = configured(
        r#"
        [[routes.smart]]
        model = "small"
        max_input_tokens = 100
        max_wait = "1s"
        [[routes.smart]]
        model = "large"
        name = "spare"
        base_url = "https://other.invalid"
        api_key_env = "CARGO_PKG_NAME"
        "#,
    );
    let sim = Sim::new();
    let answer = send(&weir.unwrap().layer(sim.clone()), Chat::sized(500, 1).model("smart")).await;
    assert_eq!(answer.report().target().as_deref(), Some("spare"));
    let request = &sim.requests()[0];
    assert_eq!(request.uri(), "https://other.invalid/chat/completions");
    assert_eq!(request.headers()["authorization"], concat!("Bearer ", env!("CARGO_PKG_NAME")));
}

#[test]
fn a_senseless_route_is_an_error_at_start() {
    let cases = [
        ("[]", "at least one target"),
        ("[{}]", "missing field `model`"),
        (r#"[{ model = "" }]"#, "a name on one line"),
        (r#"[{ model = "a", api_key = "k" }]"#, "unknown field `api_key`"),
        (r#"[{ model = "a", base_url = "other.invalid" }]"#, "an http or https URL"),
        (r#"[{ model = "a", max_input_tokens = 0 }]"#, "above zero"),
        (r#"[{ model = "a", api_key_env = "WEIR_UNSET_KEY" }]"#, "WEIR_UNSET_KEY"),
        (r#"[{ model = "a", api_key_env = "" }]"#, r#"routes."smart"[0].api_key_env"#),
    ];
    for (route, expected) in cases {
        let error = configured(&format!("routes.smart = {route}")).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_spills_over_when_a_quota_is_spent_and_the_last_target_waits() {
    let sim = Sim::new();
    send_all(&limited(pair(), RateLimitLayer::new().rpm(1), &sim), vec![smart(); 3]).await;
    assert_eq!(models(&sim), ["a", "b", "b"]);
    assert_eq!(arrivals(&sim)[..2], [ms(0); 2]);
    assert!(arrivals(&sim)[2] >= secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_call_stays_queued_for_no_longer_than_the_targets_wait() {
    for (max_wait, model, sent) in [(ms(200), "b", ms(200)), (secs(1), "a", ms(500))] {
        let sim = Sim::new();
        let routes = routes([Target::new("a").max_wait(max_wait), Target::new("b")]);
        let client = limited(routes, RateLimitLayer::new().max_concurrent(1), &sim);
        send_all(&client, [smart(), smart()]).await;
        assert_eq!((&*models(&sim)[1], arrivals(&sim)[1]), (model, sent));
    }
}

#[tokio::test(start_paused = true)]
async fn a_targets_own_key_has_one_lane_for_all_callers() {
    let sim = Sim::new();
    let limit = RateLimitLayer::new().rpm(1).per_credential(true);
    let client = limited(routes([Target::new("a").api_key("ours")]), limit, &sim);
    send_all(&client, ["one", "two"].map(|key| smart().header("authorization", key))).await;
    assert!(arrivals(&sim)[1] >= secs(60));
}

fn prices() -> Prices {
    Prices::new().model("a", Price::new(1e3, 0.0)).model("b", Price::new(5e3, 0.0))
}

#[tokio::test(start_paused = true)]
async fn a_call_costs_the_price_of_the_target_that_answered() {
    let weir = WeirLayer::new().with_meter(MeterLayer::new(prices()));
    let weir = weir.with_cache(CacheLayer::new(secs(300)));
    let routes = routes([Target::new("a"), Target::new("b").name("spare")]);
    let client = weir.with_route(routes).layer(with_a(Fault::status(402).calls(..=1)));
    for cost in ["5", "1", "0"] {
        let answer = send(&client, Chat::sized(1000, 1).model("smart")).await;
        assert_eq!(answer.report().outcome().await.cost().unwrap().to_string(), cost);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_names_the_target_that_answered_and_saves_its_price() {
    let meter = MeterLayer::new(prices());
    let answer = r#"{"model":"b-2030-01-01","choices":[{"text":"A"}],"usage":{"prompt_tokens":1000,"completion_tokens":1}}"#;
    let sim = Sim::builder().fault(Fault::status(200).body(answer)).build();
    let weir = WeirLayer::new().with_meter(meter.clone()).with_cache(CacheLayer::new(secs(300)));
    let client = weir.with_route(routes([Target::new("b").name("main")])).layer(sim);
    for _ in 0..2 {
        assert_eq!(send(&client, smart()).await.report().target().as_deref(), Some("main"));
    }
    let [model] = &meter.snapshot()[..] else { panic!("{:?}", meter.snapshot()) };
    assert_eq!((model.name(), &*model.saved().to_string()), ("b", "5"));
}

#[tokio::test(start_paused = true)]
async fn a_caller_spends_its_own_budget_under_a_targets_key() {
    let weir =
        configured("budget = { limit = 1, per = '1d' }\nprices.a = { input = 1000, output = 0 }");
    let weir = weir.unwrap();
    let by_caller = |head: &http::request::Parts| format!("{:?}", head.headers["authorization"]);
    let budget: BudgetLayer = weir.budget().unwrap().clone().key(by_caller);
    let routes = routes([Target::new("a").base_url(ELSEWHERE).api_key("ours")]);
    let client = weir.with_budget(budget).with_route(routes).layer(Sim::new());
    for (caller, refusal) in
        [("one", None), ("one", Some(RefusalKind::BudgetExceeded)), ("two", None)]
    {
        let call = Chat::sized(1000, 1).model("smart").header("authorization", caller);
        assert_eq!(send(&client, call).await.refusal(), refusal);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_first_model_is_ridden_out_and_traffic_returns() {
    let (recovery, open_for) = (secs(900), secs(30));
    let sim = with_a(Fault::status(503).during(secs(600)..recovery));
    let client = WeirLayer::new().with_route(pair()).layer(sim.clone());
    let calls = (0..9000).map(|n| {
        let client = client.clone();
        tokio::spawn(after(ms(200) * n, async move { send(&client, smart()).await }))
    });
    assert!(try_join_all(calls).await.unwrap().iter().all(Answer::is_ok));

    let timeline = sim.timeline();
    let last_fallback = timeline.calls.iter().rfind(|call| &*call.model == "b").unwrap().arrived;
    println!(
        "back on the first model {:?} after its recovery",
        last_fallback.saturating_sub(recovery)
    );
    assert!(last_fallback <= recovery + open_for);
}

#[tokio::test(start_paused = true)]
async fn a_price_under_a_targets_name_is_its_own() {
    let prices = Prices::new().model("*", Price::new(1e3, 0.0)).model("own", Price::new(2e3, 0.0));
    for (name, cost) in [("own", "2"), ("other", "1")] {
        let weir = WeirLayer::new().with_budget(BudgetLayer::monthly(10.0, prices.clone()));
        let weir = weir.with_route(routes([Target::new("smart").name(name)]));
        let answer = send(&weir.layer(Sim::new()), smart().input_tokens(1000)).await;
        assert_eq!(answer.report().outcome().await.cost().unwrap().to_string(), cost);
        assert_eq!(weir.snapshot().budgets()[0].spent().to_string(), cost);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_meet_different_conditions_share_nothing() {
    #[derive(Clone)]
    struct Premium;
    let premium = Target::new("a").when(|head, _| head.extensions.get::<Premium>().is_some());
    let weir = WeirLayer::new().with_route(routes([premium, Target::new("b")]));
    let weir = weir.with_cache(CacheLayer::new(secs(300))).with_batch(BatchLayer::new());
    let sim = Sim::new();
    let client = weir.with_single_flight(SingleFlightLayer::new()).layer(sim.clone());
    let embed = |text| weir_sim::Embed::new(text).model("smart");
    for _ in 0..2 {
        let calls = [embed("x").with(Premium), embed("x").request(), embed("y").request()];
        let answers = send_all(&client, calls).await;
        let targets = answers.iter().map(|answer| answer.header("x-weir-target").unwrap());
        assert_eq!(Vec::from_iter(targets), ["a", "b", "b"]);
    }
    assert_eq!(sim.stats().calls, 3);
}
