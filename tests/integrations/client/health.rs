use std::time::Duration;

use weir_sim::Fault;

use crate::support::{instant, isolated, refusing, start, until};

#[tokio::test]
async fn a_check_gets_the_models_and_reports_its_latency() {
    let delay = Duration::from_millis(30);
    let (sim, server) = start(instant().fault(Fault::slow(delay))).await;
    let check = isolated().build().unwrap().health_check(format!("{}/v1/?v=1", server.url()));
    let health = check.bearer_auth("key").run().await.unwrap();

    assert_eq!(health.status(), 200);
    assert!(health.latency() >= delay);
    let request = &sim.requests()[0];
    assert_eq!(format!("{} {}", request.method(), request.uri()), "GET /v1/models?v=1");
    assert_eq!(request.headers()["authorization"], "Bearer key");
}

#[tokio::test]
async fn a_server_that_refuses_the_key_was_still_reached() {
    let (_sim, server) = start(instant().fault(Fault::status(401))).await;
    let health = isolated().build().unwrap().health_check(server.url()).run().await.unwrap();
    assert_eq!(health.status(), 401);
}

#[tokio::test]
async fn warming_fills_the_pool_up_to_its_limit() {
    let (_sim, server) = start(instant()).await;
    let client = isolated().max_connections_per_host(5).build().unwrap();
    client.health_check(server.url()).warm(usize::MAX).run().await.unwrap();
    until(|| server.connections() == 5 && client.connections().opened() == 5).await;
    assert_eq!(client.connections().open(), 5);
}

#[tokio::test]
async fn a_check_that_gets_no_answer_says_why() {
    let ((_port, dead), (_sim, hung)) = (refusing(), start(instant().fault(Fault::hang())).await);
    let client = isolated().build().unwrap();
    for (check, why) in [
        (client.health_check(dead), "cannot connect"),
        (client.health_check(hung.url()).timeout(Duration::from_millis(20)), "within 20ms"),
        (client.health_check(hung.url()).bearer_auth("a\nb"), "header"),
        (client.health_check(hung.url()).path("a b"), "URL is not valid"),
    ] {
        let error = check.run().await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
