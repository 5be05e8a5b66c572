//! The AWS SDK, against a server that checks signatures.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_sdk_bedrockruntime::Client;
use aws_sdk_bedrockruntime::config::{Credentials, StalledStreamProtectionConfig, Token};
use aws_sdk_bedrockruntime::error::ProvideErrorMetadata;
use aws_sdk_bedrockruntime::operation::converse::builders::ConverseFluentBuilder;
use aws_sdk_bedrockruntime::types::{ContentBlock, ConversationRole, Message};
use aws_smithy_async::time::{SystemTimeSource, TimeSource};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use tower_weir::{
    Deadline, JitterRetryLayer, RateLimitLayer, Refusal, RefusalKind, RouteLayer, Target,
};
use weir_sdk_examples::bedrock::{ANSWER, Bedrock, INPUT_TOKENS, OUTPUT_TOKENS, credentials};

use crate::support::*;

const MODEL: &str = "us.anthropic.claude-v1:0";
const TEN_MINUTES: Duration = Duration::from_secs(600);

fn message(text: &str) -> Message {
    let message = Message::builder().role(ConversationRole::User);
    message.content(ContentBlock::Text(text.into())).build().unwrap()
}

fn converse(client: &Client, text: &str) -> ConverseFluentBuilder {
    client.converse().model_id(MODEL).messages(message(text))
}

async fn pieces(client: &Client) -> Vec<String> {
    let call = client.converse_stream().model_id(MODEL).messages(message("Why?"));
    let mut answer = call.send().await.unwrap();
    let mut pieces = Vec::new();
    while let Some(event) = answer.stream.recv().await.unwrap() {
        let delta = event.as_content_block_delta().ok().and_then(|event| event.delta());
        pieces.extend(delta.map(|delta| delta.as_text().unwrap().clone()));
    }
    pieces
}

/// The key that has signed each request, or `-` for a bad signature.
fn signers(server: &Bedrock) -> Vec<String> {
    server.calls().into_iter().map(|call| call.signer.unwrap_or("-".into())).collect()
}

#[tokio::test]
async fn a_stream_is_retried_waits_ten_minutes_for_quota_and_is_metered() {
    let server = Bedrock::start(1).await.unwrap();
    let weir = allowing(1);
    let client = tower_weir_aws::client(server.config().build(), weir.clone());
    let release = release_when_queued(&weir, async || server.skip(TEN_MINUTES));
    let (pieces, ()) = soon(async { tokio::join!(pieces(&client), release) }).await;

    assert_eq!(pieces, ANSWER);
    assert_eq!(signers(&server), ["EXAMPLEKEY", "EXAMPLEKEY"]);
    assert_eq!(metered(&weir), [INPUT_TOKENS, OUTPUT_TOKENS]);
}

#[tokio::test]
async fn the_server_rejects_an_old_or_a_wrong_signature() {
    let server = Bedrock::start(0).await.unwrap();
    server.skip(TEN_MINUTES);
    let old =
        server.config().time_source(SystemTimeSource::new()).disable_clock_skew_correction(true);
    let wrong = Credentials::new("EXAMPLEKEY", "wrong", None, None, "made up");
    for config in [old, server.config().credentials_provider(wrong)] {
        let error =
            soon(converse(&Client::from_conf(config.build()), "Why?").send()).await.unwrap_err();
        assert_eq!(error.code(), Some("InvalidSignatureException"));
    }
}

#[tokio::test]
async fn credentials_that_expire_during_the_wait_are_renewed() {
    let server = Bedrock::start(1).await.unwrap();
    let (clock, expiry) = (server.clone(), SystemTime::now() + HOUR);
    let rotating = provide_credentials_fn(move || {
        let is_old = clock.now() < expiry;
        let keys = if is_old { credentials("OLD", Some(expiry)) } else { credentials("NEW", None) };
        std::future::ready(Ok(keys))
    });
    let weir = allowing(1);
    let client = tower_weir_aws::client(
        server.config().credentials_provider(rotating).build(),
        weir.clone(),
    );
    let release = release_when_queued(&weir, async || server.skip(HOUR + TEN_MINUTES));
    soon(async { tokio::join!(pieces(&client), release) }).await;
    assert_eq!(signers(&server), ["OLD", "NEW"]);
}

#[tokio::test]
async fn a_wait_is_not_taken_for_a_stalled_stream() {
    let server = Bedrock::start(1).await.unwrap();
    let strict = StalledStreamProtectionConfig::enabled().grace_period(Duration::ZERO).build();
    let weir = allowing(1);
    let client = tower_weir_aws::client(
        server.config().stalled_stream_protection(strict).build(),
        weir.clone(),
    );
    assert!(!client.config().stalled_stream_protection().unwrap().is_enabled());
    // The SDK looks at an upload once a second.
    let release =
        release_when_queued(&weir, async || tokio::time::sleep(Duration::from_millis(2500)).await);
    soon(async { tokio::join!(converse(&client, "Why?").send(), release) }).await.0.unwrap();
}

#[tokio::test]
async fn its_own_retries_are_off() {
    let server = Bedrock::start(9).await.unwrap();
    let client =
        tower_weir_aws::client(server.config().build(), JitterRetryLayer::new().attempts(1));
    let error = soon(converse(&client, "Why?").send()).await.unwrap_err();
    assert!(error.into_service_error().is_service_unavailable_exception());
    assert_eq!(server.calls().len(), 1);
}

#[tokio::test]
async fn answers_and_lanes_are_an_accounts_own_and_outlast_its_keys() {
    let server = Bedrock::start(0).await.unwrap();
    let weir = caching().with_rate_limit(RateLimitLayer::new().per_credential(true));
    let keys =
        [("A1", Some("111")), ("A2", Some("111")), ("B", Some("222")), ("C", None), ("D", None)];
    for (key_id, account) in keys {
        let secret = credentials(key_id, None).secret_access_key().to_owned();
        let mut keys = Credentials::builder().access_key_id(key_id).secret_access_key(secret);
        keys.set_account_id(account.map(Into::into));
        let config = server.config().credentials_provider(keys.provider_name("made up").build());
        assert_eq!(
            soon(pieces(&tower_weir_aws::client(config.build(), weir.clone()))).await,
            ANSWER
        );
    }
    assert_eq!(signers(&server), ["A1", "B", "C", "D"]);
    assert_eq!(weir.rate_limit().snapshot().len(), 4);
}

#[tokio::test]
async fn an_old_answer_from_the_cache_does_not_set_the_sdks_clock_back() {
    let server = Bedrock::start(0).await.unwrap();
    let client = tower_weir_aws::client(server.config().build(), caching());
    soon(converse(&client, "Why?").send()).await.unwrap();
    server.skip(TEN_MINUTES);
    soon(converse(&client, "Why?").send()).await.unwrap();
    soon(converse(&client, "How?").send()).await.unwrap();
    assert_eq!(server.calls().len(), 2);
}

#[tokio::test]
async fn a_clock_that_is_off_is_corrected_after_one_error() {
    let server = Bedrock::start(0).await.unwrap();
    server.skip(HOUR);
    let config = server.config().time_source(SystemTimeSource::new());
    let client = tower_weir_aws::client(config.build(), weir());
    soon(converse(&client, "Why?").send()).await.unwrap_err();
    for _ in 0..2 {
        soon(converse(&client, "Why?").send()).await.unwrap();
    }
}

#[tokio::test]
async fn a_calls_deadline_reaches_the_layers_and_their_refusal_is_a_throttle() {
    let server = Bedrock::start(0).await.unwrap();
    let client = tower_weir_aws::client(server.config().build(), allowing(1));
    soon(converse(&client, "Why?").send()).await.unwrap();
    let deadline = Deadline::after(Duration::from_secs(30));
    let call =
        converse(&client, "How?").customize().mutate_request(move |it| it.add_extension(deadline));
    let error = soon(call.send()).await.unwrap_err();

    let refusal = error.raw_response().unwrap().extension::<Refusal>().unwrap();
    assert_eq!(refusal.kind(), RefusalKind::RateLimited);
    assert_eq!(error.message(), Some(&*refusal.to_string()));
    assert!(error.into_service_error().is_throttling_exception());
}

#[tokio::test]
async fn a_call_that_is_routed_to_another_model_is_signed_for_that() {
    let server = Bedrock::start(0).await.unwrap();
    let routes = RouteLayer::new().route(MODEL, [Target::new("amazon.nova-v1:0")]);
    soon(pieces(&tower_weir_aws::client(server.config().build(), routes))).await;
    assert_eq!(server.calls()[0].path, "/model/amazon.nova-v1%3A0/converse-stream");
    assert_eq!(signers(&server), ["EXAMPLEKEY"]);
}

/// An HTTP client that sends nothing. It keeps each request's headers, and answers 503.
#[derive(Clone, Debug, Default)]
struct Recorder(Arc<Mutex<Vec<http::HeaderMap>>>);

impl HttpConnector for Recorder {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        self.0.lock().unwrap().push(request.try_into_http1x().unwrap().headers().clone());
        HttpConnectorFuture::ready(Ok(HttpResponse::new(503.try_into().unwrap(), "{}".into())))
    }
}

impl Recorder {
    /// The headers of the attempts of one call, which is routed to each of `targets`.
    async fn headers_for(
        config: aws_sdk_bedrockruntime::config::Builder,
        targets: Vec<Target>,
    ) -> Vec<http::HeaderMap> {
        let recorder = Self::default();
        let connector = SharedHttpConnector::new(recorder.clone());
        let config = config.http_client(http_client_fn(move |_, _| connector.clone()));
        let client =
            tower_weir_aws::client(config.build(), RouteLayer::new().route(MODEL, targets));
        soon(converse(&client, "Why?").send()).await.unwrap_err();
        recorder.0.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn only_bedrocks_own_hosts_are_sent_a_signature() {
    let west = "https://bedrock-runtime.us-west-2.amazonaws.com";
    let at = |url: &str| Target::new(MODEL).base_url(url).name(url);
    let targets = vec![
        at(west),
        at(west).api_key("key").name("keyed"),
        at("https://other.test"),
        at("https://bedrock-runtime.s3.amazonaws.com"),
    ];
    let sent = Recorder::headers_for(Bedrock::start(0).await.unwrap().config(), targets).await;
    let [signed, keyed, others @ ..] = &*sent else { panic!("{} were sent", sent.len()) };
    assert!(signed["authorization"].to_str().unwrap().contains("/us-west-2/bedrock/aws4_request"));
    assert_eq!(keyed["authorization"], "Bearer key");
    assert_eq!(others.len(), 2);
    assert!(others.iter().all(|headers| !headers.contains_key("authorization")));
    assert!(sent[1..].iter().all(|headers| !headers.contains_key("x-amz-security-token")));
}

#[tokio::test]
async fn an_api_key_passes_as_it_is() {
    let mut config =
        Bedrock::start(0).await.unwrap().config().bearer_token(Token::new("key", None));
    config.set_auth_scheme_preference(Some(["httpBearerAuth".into()].into()));
    let sent = Recorder::headers_for(config, vec![Target::new("other")]).await;
    assert_eq!(sent[0]["authorization"], "Bearer key");
}
