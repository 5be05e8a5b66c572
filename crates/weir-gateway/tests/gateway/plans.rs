//! Tenants' plans: what they allow, what has been spent under them, and changing them.

use serde_json::Value;
use weir_sim::Chat;

use crate::process::{ACME_TOKEN, Process};
use crate::support::{send, text};
use crate::tokens::{GLOBEX_TOKEN, Setup, TOKENS, start, status_of};

/// At these prices, [`chat`] costs 0.002.
const PRICES: &str = "prices.sim = { input = 2, output = 0 }\n";

fn chat(gateway: &Process) -> Chat {
    Chat::sized(1000, 5).to(&gateway.url)
}

/// Makes a call to its end, and gives its status.
async fn call(gateway: &Process, header: &'static str, value: &str) -> u16 {
    let response = send(chat(gateway).header(header, value).request()).await;
    let status = response.status().as_u16();
    text(response.into_body()).await;
    status
}

async fn spending(gateway: &Process, tenant: &str) -> Value {
    let (status, page) = gateway.page(&format!("/tenants/{tenant}")).await;
    assert_eq!(status, 200, "{page}");
    serde_json::from_str(&page).unwrap()
}

#[tokio::test]
async fn the_page_of_a_tenant_has_what_it_spent_whatever_its_name() {
    let plans = "[tenants]\nheader = 'x-tenant'\n\
                 plans.pro = { members = ['acme'], budget = { limit = 5, per = 'month' } }";
    let Setup { gateway, _server, .. } = start(&format!("{PRICES}{plans}")).await;
    for tenant in ["acme", "acme", "r&d/east 1", ""] {
        assert_eq!(call(&gateway, "x-tenant", tenant).await, 200);
    }

    let acme = spending(&gateway, "acme").await;
    assert_eq!([&acme["spent"], &acme["left"]], [0.004, 4.996]);
    assert_eq!(acme["plan"], "pro");
    for (name, spent) in
        [("r&d/east%201", 0.002), ("r%26d%2Feast%201", 0.002), ("", 0.002), ("stranger", 0.0)]
    {
        let page = spending(&gateway, name).await;
        assert_eq!((&page["spent"], &page["left"]), (&spent.into(), &Value::Null), "{name}");
    }
}

#[tokio::test]
async fn a_gateway_that_knows_no_tenants_says_so_rather_than_that_nothing_was_spent() {
    let Setup { gateway, _server, .. } = start(PRICES).await;
    let (status, page) = gateway.page("/tenants/acme").await;
    assert!(status == 404 && page.contains("[tenants]"), "{page}");
}

#[tokio::test]
async fn a_header_cannot_bill_a_token_to_another_tenant() {
    let config = format!("{PRICES}tenants.header = 'x-tenant'\n{TOKENS}");
    let Setup { sim, gateway, _server } = start(&config).await;
    let chat = chat(&gateway).header("x-api-key", ACME_TOKEN).header("x-tenant", "globex");
    text(send(chat.request()).await.into_body()).await;
    assert_eq!(spending(&gateway, "acme").await["spent"], 0.002);
    assert_eq!(spending(&gateway, "globex").await["spent"], 0.0);
    assert!(!sim.requests()[0].headers().contains_key("x-tenant"));
}

#[tokio::test]
async fn only_a_token_whose_plan_allows_it_reaches_the_account() {
    let tokens = TOKENS.replace("[gateway]", "[gateway]\naccount_plans = ['staff']");
    for plans in [
        "plans.staff.members = ['acme']",
        "default_plan = 'staff'\nplans = { staff = {}, free = { members = ['globex '] } }",
    ] {
        let Setup { sim, gateway, _server } = start(&format!("{tokens}[tenants]\n{plans}")).await;
        assert_eq!(status_of(&gateway, GLOBEX_TOKEN, "GET", "/v1/files").await, 403, "{plans}");
        assert_eq!(sim.stats().calls, 0);
        // The simulator keeps no files, so this is the provider's own answer.
        assert_eq!(status_of(&gateway, ACME_TOKEN, "GET", "/v1/files").await, 404, "{plans}");
        assert_eq!(sim.stats().calls, 1);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_reload_gives_tokens_their_first_plans_and_forgets_nothing_spent() {
    let Setup { gateway, _server, .. } = start(&format!("{PRICES}{TOKENS}")).await;
    assert_eq!(call(&gateway, "x-api-key", ACME_TOKEN).await, 200);

    // The one call so far has used up the first budget.
    let plan = |limit| format!("tenants.plans.p = {{ members = ['acme'], budget = {limit} }}\n");
    let small = plan("{ limit = 0.002, per = 'month' }");
    let large = plan("{ limit = 1, per = 'month' }");
    for (nth, (plans, status)) in
        (1..).zip([(&*small, 429), (&large, 200), (&small, 429), ("", 200)])
    {
        gateway.reload(&format!("{PRICES}{plans}{TOKENS}"));
        assert_eq!(gateway.logged("reloaded", nth).await["level"], "INFO");
        assert_eq!(call(&gateway, "x-api-key", ACME_TOKEN).await, status, "{plans}");
    }
    assert_eq!(spending(&gateway, "acme").await["spent"], 0.006);
}

#[cfg(unix)]
#[tokio::test]
async fn a_call_that_waits_for_its_plan_goes_when_a_reload_gives_it_a_better_one() {
    let config = |members: &str| {
        format!(
            "[tenants]\nheader = 'x-tenant'\ndefault_plan = 'free'\n\
             plans = {{ free = {{ limit.rpm = 1 }}, pro = {{ members = [{members}] }} }}"
        )
    };
    let Setup { sim, gateway, _server } = start(&config("")).await;
    assert_eq!(call(&gateway, "x-tenant", "acme").await, 200);
    let waiting = tokio::spawn(send(chat(&gateway).header("x-tenant", "acme").request()));
    assert_eq!(call(&gateway, "x-tenant", "globex").await, 200);
    assert_eq!(sim.stats().calls, 2);

    gateway.reload(&config("'acme'"));
    crate::support::until(async || waiting.is_finished()).await;
    assert_eq!(waiting.await.unwrap().status(), 200);
}
