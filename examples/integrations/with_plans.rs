//! A small service with a free and a paid plan, a usage page, and a way to upgrade.

use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use http::{Response, StatusCode};
use tower_weir::{
    BudgetLayer, Limits, Plan, Price, Prices, RateLimitLayer, Spending, Tenant, TenantLayer,
    WeirLayer,
};
use tower_weir_reqwest::Client;
use weir_integration_examples::{chat, chat_url, provider};

#[derive(Clone)]
struct App {
    client: Client,
    tenants: TenantLayer,
    url: String,
}

impl App {
    fn new(url: String) -> Self {
        // These prices are high, so that the free plan's budget lasts for three calls.
        let prices = Prices::new().model("sim", Price::new(10_000.0, 40_000.0));
        let free = Plan::new().limit(Limits::new().rpm(20).tpm(40_000)).monthly_budget(1.0);
        let pro = Plan::new().weight(4.0).monthly_budget(200.0);
        let tenants = TenantLayer::new().plan("free", free).plan("pro", pro).default_plan("free");
        let weir = WeirLayer::new()
            .with_rate_limit(RateLimitLayer::new().tpm(200_000))
            .with_budget(BudgetLayer::monthly(5000.0, prices))
            .with_tenants(tenants.clone());
        Self { client: Client::new(reqwest::Client::new(), weir), tenants, url }
    }
}

/// Passes on the provider's answer, or the refusal, which says whether the plan is the cause.
async fn ask(
    State(app): State<App>,
    Extension(tenant): Extension<Tenant>,
    question: String,
) -> Result<impl IntoResponse, StatusCode> {
    let call = app.client.post(app.url).extension(tenant).json(&chat(&question));
    call.send().await.map(Response::from).or(Err(StatusCode::BAD_GATEWAY))
}

async fn usage(
    State(app): State<App>,
    Extension(tenant): Extension<Tenant>,
) -> Result<Json<Spending>, StatusCode> {
    app.tenants.spending(tenant.name()).await.map(Json).or(Err(StatusCode::SERVICE_UNAVAILABLE))
}

/// A real service takes a payment first. It keeps the plan in its database, where a
/// [lookup](TenantLayer::lookup) finds it after a restart.
async fn upgrade(
    State(app): State<App>,
    Extension(tenant): Extension<Tenant>,
) -> Result<(), StatusCode> {
    app.tenants.set_member(tenant.name(), "pro").or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}

/// A real service checks a credential here, so that no caller can pose as another.
async fn authenticate(mut request: Request) -> Result<Request, StatusCode> {
    let name = request.headers().get("x-customer").and_then(|name| name.to_str().ok());
    let tenant = Tenant::new(name.ok_or(StatusCode::UNAUTHORIZED)?);
    request.extensions_mut().insert(tenant);
    Ok(request)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let provider = provider().await?;
    let router = Router::new()
        .route("/ask", post(ask))
        .route("/usage", get(usage))
        .route("/upgrade", post(upgrade))
        .layer(middleware::map_request(authenticate))
        .with_state(App::new(chat_url(&provider)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let origin = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());

    // One customer uses up the free plan, upgrades, and goes on.
    let browser = reqwest::Client::new();
    for path in ["ask", "ask", "ask", "ask", "usage", "upgrade", "ask", "usage"] {
        let url = format!("{origin}/{path}");
        let request = if path == "usage" { browser.get(url) } else { browser.post(url).body("Hi") };
        let response = request.header("x-customer", "acme").send().await?;
        let status = response.status();
        let is_shown = path == "usage" || !status.is_success();
        let text = response.text().await?;
        println!("/{path}: {status} {}", if is_shown { &text } else { "" });
    }
    Ok(())
}
