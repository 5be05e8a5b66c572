//! An axum server that streams answers on from a provider. Each tenant has a limit on the way in,
//! and a budget on the way out.

use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router, middleware};
use http::request::Parts;
use http::{Response, StatusCode};
use tower_weir::{BudgetLayer, Price, Prices, RateLimitLayer, Tenant, WeirLayer};
use tower_weir_reqwest::Client;
use weir_integration_examples::{chat, chat_url, provider};

#[derive(Clone)]
struct Provider {
    client: Client,
    url: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;

    let prices = Prices::new().model("sim", Price::new(2.0, 8.0));
    let weir = WeirLayer::new().with_budget(BudgetLayer::monthly(50.0, prices).key(tenant_of));
    let client = Client::new(reqwest::Client::new(), weir.clone());
    let app = Router::new()
        .route("/ask", post(ask))
        .layer(RateLimitLayer::inbound(tenant_of).rpm(2))
        .layer(middleware::map_request(authenticate))
        .with_state(Provider { client, url: chat_url(&provider) });

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/ask", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    let browser = reqwest::Client::new();
    for tenant in ["acme", "acme", "acme", "globex"] {
        let response = browser.post(&url).header("x-tenant", tenant).body("Hello").send().await?;
        let (status, text) = (response.status(), response.text().await?);
        println!("{tenant}: {status}, {} events", text.matches("data:").count());
    }
    for budget in weir.snapshot().budgets() {
        println!("{} has spent {}", budget.name(), budget.spent());
    }
    Ok(())
}

/// A real server checks a credential here, so that no caller can make a tenant up.
async fn authenticate(mut request: Request) -> Result<Request, StatusCode> {
    let name = request.headers().get("x-tenant").and_then(|name| name.to_str().ok());
    let tenant = Tenant::new(name.ok_or(StatusCode::UNAUTHORIZED)?);
    request.extensions_mut().insert(tenant);
    Ok(request)
}

fn tenant_of(head: &Parts) -> String {
    head.extensions.get::<Tenant>().map_or("", Tenant::name).into()
}

async fn ask(
    State(provider): State<Provider>,
    Extension(tenant): Extension<Tenant>,
    question: String,
) -> Result<impl IntoResponse, StatusCode> {
    let mut chat = chat(&question);
    chat["stream"] = true.into();
    let call = provider.client.post(provider.url).extension(tenant).json(&chat);
    // The response goes on as it is, frame by frame. If the browser leaves, the call is dropped.
    call.send().await.map(Response::from).or(Err(StatusCode::BAD_GATEWAY))
}
