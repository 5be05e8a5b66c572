//! Naming a call's tenant, and what the name keeps apart.

use std::sync::Arc;

use http::HeaderName;
use parking_lot::Mutex;
use tower::{Layer, ServiceBuilder};
use tower_weir::{
    BatchLayer, CacheLayer, MeterLayer, RefusalKind, SingleFlightLayer, Tenant, TenantLayer,
    WeirLayer,
};
use weir_sim::{Embed, Sim};

use crate::load::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn tenants_share_no_answer_and_no_flight() {
    let client = ServiceBuilder::new()
        .layer(CacheLayer::new(secs(60)))
        .layer(SingleFlightLayer::new())
        .service(Sim::new());
    let calls = || ["a", "b", "a", ""].map(|name| by(name, &chat()));
    for _ in 0..2 {
        let numbers: Vec<_> = send_all(&client, calls()).await.iter().map(Answer::number).collect();
        assert_eq!(numbers, [1, 2, 1, 3]);
    }
    assert_eq!(send(&client, chat()).await.number(), 3);
}

#[tokio::test(start_paused = true)]
async fn tenants_share_no_batch() {
    let sim = Sim::new();
    let calls = ["a", "b", "a", "b"].iter().enumerate();
    let calls = calls.map(|(text, name)| Embed::new(text.to_string()).with(Tenant::new(name)));
    send_all(&BatchLayer::new().layer(sim.clone()), calls).await;
    assert_eq!(sim.stats().calls, 2);
}

#[tokio::test(start_paused = true)]
async fn the_report_and_the_meter_name_the_tenant() {
    let names = Arc::new(Mutex::new(Vec::new()));
    let seen = names.clone();
    let meter = MeterLayer::default()
        .on_outcome(move |_, outcome| seen.lock().push(outcome.tenant().map(String::from)));
    let client = WeirLayer::new().with_meter(meter).layer(instant());
    assert_eq!(send(&client, by("acme", &chat())).await.report().tenant().unwrap(), "acme");
    assert_eq!(send(&client, by("", &chat())).await.report().tenant(), None);
    assert_eq!(*names.lock(), [Some("acme".into()), None]);
}

#[tokio::test(start_paused = true)]
async fn a_name_past_the_limit_is_refused() {
    let client = WeirLayer::new().layer(instant());
    assert!(send(&client, by(&"n".repeat(256), &chat())).await.is_ok());
    let refused = send(&client, by(&"n".repeat(257), &chat())).await;
    assert_eq!(refused.refusal(), Some(RefusalKind::UnreadableRequest));
    assert!(refused.body.contains("256 bytes"));
}

const HEADER: HeaderName = HeaderName::from_static("x-tenant");

#[tokio::test(start_paused = true)]
async fn the_extension_wins_over_the_closure_and_that_over_the_header() {
    #[derive(Clone)]
    struct User(&'static str);

    let tenants = TenantLayer::new()
        .header(HEADER)
        .tenant(|head| head.extensions.get::<User>().map(|user| Tenant::new(user.0)));
    let sim = instant();
    let client = WeirLayer::new().with_tenants(tenants).layer(sim.clone());
    let call = chat().header("x-tenant", " header ");
    let calls = [
        call.request(),
        (&call).with(User("closure")),
        (&call).with(User("closure")).with(Tenant::new("extension")),
    ];
    let answers = send_all(&client, calls).await;
    let names = Vec::from_iter(answers.iter().map(|it| it.report().tenant().unwrap().to_owned()));
    assert_eq!(names, ["header", "closure", "extension"]);
    assert_eq!(sim.requests().len(), 3);
    assert!(sim.requests().iter().all(|request| !request.headers().contains_key(HEADER)));
}

#[tokio::test(start_paused = true)]
async fn a_header_that_is_repeated_or_not_text_is_refused() {
    let client = TenantLayer::new().header(HEADER).layer(instant());
    for values in [&[&b"acme"[..], b"globex"][..], &[b"caf\xe9"]] {
        let mut request = chat().request();
        for &value in values {
            request.headers_mut().append(HEADER, value.try_into().unwrap());
        }
        assert_eq!(send(&client, request).await.refusal(), Some(RefusalKind::UnreadableRequest));
    }
}

#[tokio::test(start_paused = true)]
async fn tenants_that_a_header_names_share_answers_only_if_the_user_asks() {
    for (share, expected) in [(false, [1, 2, 1]), (true, [1, 1, 1])] {
        let tenants = TenantLayer::new().header(HEADER).share_answers(share);
        let weir = WeirLayer::new().with_tenants(tenants).with_cache(CacheLayer::new(secs(60)));
        let client = weir.layer(instant());
        for (name, number) in ["a", "b", "a"].into_iter().zip(expected) {
            assert_eq!(send(&client, chat().header("x-tenant", name)).await.number(), number);
        }
    }
}
