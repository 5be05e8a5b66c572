//! Tenants' tokens.

use http::Request;
use serde_json::json;
use weir_sim::{Chat, Embed, Server, Sim};

use crate::process::{ACME_TOKEN, PROVIDER_KEY, Process, run};
use crate::support::{send, text};

pub const GLOBEX_TOKEN: &str = "wk-globex-0123456789abcdef";

/// Acme's token is in a variable, and Globex's is a digest as `sha256sum` prints it.
pub const TOKENS: &str = "
    [gateway]
    upstream_key_env = 'PROVIDER_KEY'
    [[gateway.tokens]]
    tenant = 'acme'
    env = 'ACME_TOKEN'
    [[gateway.tokens]]
    tenant = 'globex'
    sha256 = '6d21afca9cb4f5e16ed6cd3b9b95d59aea1122a21fdbd994a9c98533f6789cf0  -'
";

pub struct Setup {
    pub sim: Sim,
    pub gateway: Process,
    pub _server: Server,
}

pub async fn start(config: &str) -> Setup {
    let sim = Sim::builder().instant().build();
    let server = sim.serve().await.unwrap();
    let gateway = Process::start(config, &["--upstream", &server.url()]).await;
    Setup { sim, gateway, _server: server }
}

fn chat(gateway: &Process, token: &str) -> Chat {
    Chat::new("Hello").to(&gateway.url).header("authorization", &format!("Bearer {token}"))
}

pub async fn status_of(gateway: &Process, token: &str, method: &str, path: &str) -> u16 {
    let mut request = chat(gateway, token).request();
    *request.method_mut() = method.parse().unwrap();
    *request.uri_mut() = format!("{}{path}", gateway.url).parse().unwrap();
    send(request).await.status().as_u16()
}

#[tokio::test]
async fn a_token_names_its_tenant_and_goes_no_further_wherever_the_sdk_put_it() {
    let Setup { sim, gateway, _server } = start(TOKENS).await;
    let url = format!("{}/v1/chat/completions", gateway.url);
    let post = |url: &str| Request::post(url).header("content-type", "application/json");
    let bearer = format!("Bearer {ACME_TOKEN}");
    let calls = [
        (post(&url).header("authorization", &bearer), "acme", "authorization"),
        (post(&url).header("x-api-key", GLOBEX_TOKEN), "globex", "x-api-key"),
        (
            post(&url).header("authorization", "Bearer other").header("api-key", ACME_TOKEN),
            "acme",
            "api-key",
        ),
        (post(&format!("{url}?key={ACME_TOKEN}&alt=sse")), "acme", "x-goog-api-key"),
    ];
    for (index, (request, tenant, header)) in calls.into_iter().enumerate() {
        let body = String::from_utf8(Chat::new("Hello").body().into()).unwrap();
        let request = request.header("openai-organization", "other").body(body).unwrap();
        text(send(request).await.into_body()).await;
        assert_eq!(gateway.logged("call", index + 1).await["tenant"], tenant);

        let seen = &sim.requests()[index];
        assert!(seen.headers()[header].to_str().unwrap().ends_with(PROVIDER_KEY));
        let all = format!("{} {:?}", seen.uri(), seen.headers());
        assert!(!all.contains("wk-") && !all.contains("other"), "{all}");
    }
    assert_eq!(sim.requests()[3].uri().query(), Some("alt=sse"));
    assert!(!gateway.whole_log().contains("wk-"));
}

#[tokio::test]
async fn any_other_call_gets_a_401() {
    let Setup { sim, gateway, _server } = start(TOKENS).await;
    let mut bare = chat(&gateway, "").request();
    bare.headers_mut().remove("authorization");
    let others = ["", PROVIDER_KEY, &ACME_TOKEN[1..]].map(|token| chat(&gateway, token).request());
    for request in others.into_iter().chain([bare]) {
        assert_eq!(send(request).await.status(), 401);
    }
    assert_eq!(gateway.logged("call", 4).await["status"], 401);
    assert_eq!(sim.stats().calls, 0);
}

#[tokio::test]
async fn a_token_reaches_only_model_calls() {
    let Setup { sim, gateway, _server } = start(TOKENS).await;
    for (method, path) in [
        ("GET", "/v1/files"),
        ("GET", "/v1/responses/resp_1"),
        ("GET", "/v1/chat/completions"),
        ("POST", "/v1/batches"),
        ("DELETE", "/v1/models"),
        ("POST", "/v1/threads/thread_1/messages"),
        ("POST", "/v1/assistants%3F/chat/completions"),
        ("POST", "/v1/x/../chat/completions"),
    ] {
        assert_eq!(status_of(&gateway, ACME_TOKEN, method, path).await, 403, "{method} {path}");
    }
    let chat = chat(&gateway, ACME_TOKEN);
    let file = json!([{ "role": "user", "content": [{ "type": "input_file", "file_id": "f" }] }]);
    let search = json!([{ "type": "file_search", "vector_store_ids": ["v"] }]);
    for (name, value) in [
        ("previous_response_id", json!("r")),
        ("messages", file),
        ("tools", search),
        ("messages", json!([{ "id": "msg_1" }])),
    ] {
        let request = chat.clone().responses_api().field(name, value).request();
        assert_eq!(send(request).await.status(), 403, "{name}");
    }
    assert_eq!(sim.stats().calls, 0);

    let embed = Embed::new("a").to(&gateway.url).header("x-api-key", ACME_TOKEN).request();
    for request in [chat.clone().responses_api().request(), chat.messages_api().request(), embed] {
        assert_eq!(send(request).await.status(), 200);
    }
    assert_eq!(status_of(&gateway, ACME_TOKEN, "GET", "/v1/models").await, 200);
}

#[tokio::test]
async fn an_argument_of_the_callers_own_tool_is_not_taken_for_a_stored_file() {
    let Setup { gateway, _server, .. } = start(TOKENS).await;
    let call =
        json!({ "type": "tool_use", "id": "t", "name": "open", "input": { "file_id": "f" } });
    let messages = json!([{ "role": "assistant", "content": [call] }]);
    let request = chat(&gateway, ACME_TOKEN).messages_api().field("messages", messages).request();
    assert_eq!(send(request).await.status(), 200);
}

#[tokio::test]
async fn tenants_do_not_share_an_answer() {
    let Setup { sim, gateway, _server } = start(&format!("[cache]\n{TOKENS}")).await;
    for token in [ACME_TOKEN, GLOBEX_TOKEN, ACME_TOKEN] {
        text(send(chat(&gateway, token).request()).await.into_body()).await;
    }
    assert_eq!(sim.stats().calls, 2);
}

#[cfg(unix)]
#[tokio::test]
async fn a_reload_revokes_a_token_but_never_opens_the_gateway_to_all() {
    let Setup { gateway, _server, .. } = start(TOKENS).await;
    gateway.reload(&TOKENS[..TOKENS.rfind("[[").unwrap()]);
    gateway.logged("reloaded", 1).await;
    gateway.reload("limit.rpm = 5");
    gateway.logged("not reloaded", 1).await;
    for (token, status) in [(ACME_TOKEN, 200), (GLOBEX_TOKEN, 401)] {
        assert_eq!(send(chat(&gateway, token).request()).await.status(), status);
    }
}

#[test]
fn check_finds_a_bad_token_and_quotes_none() {
    let flags = ["--check", "--listen", "0.0.0.0:0"];
    assert!(run(TOKENS, &flags).status.success());
    let empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    for (table, cause) in [
        ("tokens = [{ tenant = 'a', sha256 = 'wk-typed' }]", "64 hexadecimal digits"),
        ("tokens = [{ tenant = 'a', env = 'wk-typed' }]", "is not set"),
        ("tokens = [{ tenant = 'a', token = 'wk-typed' }]", "unknown field `token`"),
        ("tokens = [{ tenant = 'a', env = 'PROVIDER_KEY' }]", "under 16 characters"),
        (&format!("tokens = [{{ tenant = 'a', sha256 = '{empty}' }}]"), "an empty token"),
        ("tokens = [{ tenant = '', env = 'ACME_TOKEN' }]", "needs a `tenant`"),
        (
            "tokens = [{ tenant = 'a', env = 'ACME_TOKEN' }, { tenant = 'b', env = 'ACME_TOKEN' }]",
            "an earlier one",
        ),
        ("tokens = ['wk-typed']", "expected a table with a `tenant`"),
        ("account_plans = ['wk-typed']\n[tenants.plans.staff]", r#"which are ["staff"]"#),
        ("account_plans = ['staff']\n[tenants.plans.staff]", "holds nobody back"),
        ("tokens = []\n[tenants]\nheader = 'x-tenant'", "the tokens alone do"),
        ("upstream_key_env = 'PROVIDER_KEY'", "ANYONE WHO CAN REACH"),
    ] {
        let output = run(&format!("[gateway]\n{table}"), &flags);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && said.contains(cause) && !said.contains("wk-"),
            "{said}"
        );
    }
}
