//! Moving a request's signature from above the layers to below them.
//!
//! The SDK's own signature says all that is needed to make another: the region, the service, and
//! the time, which the SDK corrects if this machine's clock is off. The credentials come from the
//! SDK's cache of them, so they are renewed if they expire while a call waits.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::auth::AuthSchemeId;
use aws_smithy_runtime_api::client::identity::{Identity, ResolveCachedIdentity};
use aws_smithy_runtime_api::client::runtime_components::{GetIdentityResolver, RuntimeComponents};
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::date_time::{DateTime, Format};
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderName, HeaderValue, Uri};
use tower::BoxError;
use tower_weir::Scope;

const SIGV4: AuthSchemeId = AuthSchemeId::new("sigv4");

/// How a signature's header begins. `KEY_ID/DATE/REGION/SERVICE/aws4_request` follows.
const SIGNATURE: &str = "AWS4-HMAC-SHA256 Credential=";

const DATE: HeaderName = HeaderName::from_static("x-amz-date");
const SESSION_TOKEN: HeaderName = HeaderName::from_static("x-amz-security-token");

/// Signs the attempts of one call.
#[derive(Clone)]
pub(crate) struct Signer {
    components: RuntimeComponents,
    region: String,
    service: String,
    /// The time in the SDK's signature.
    signed_at: SystemTime,
    /// The same moment by this machine's clock.
    taken_at: SystemTime,
    /// What the layers see in place of the signature.
    stand_in: HeaderValue,
}

impl Signer {
    /// Replaces the signature in `head` by the name of its account. `None` if it has no signature.
    pub(crate) async fn take_over(
        head: &mut Parts,
        components: RuntimeComponents,
    ) -> Result<Option<Self>, BoxError> {
        let authorization = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let Some(scope) = authorization.and_then(|value| value.strip_prefix(SIGNATURE)) else {
            return Ok(None);
        };
        let mut fields = scope.split('/').skip(2).map(str::to_owned);
        let (region, service) =
            fields.next().zip(fields.next()).ok_or("a signature has no scope")?;
        let signed_at = head.headers.remove(DATE).and_then(|date| parse_time(date.to_str().ok()?));
        let signed_at = signed_at.ok_or("a signature has no time")?;
        let taken_at = now(&components);

        let identity = identity(&components).await?;
        let keys = identity.data::<Credentials>().ok_or("a signature has no credentials")?;
        // The keys of a role change every hour, and its account does not.
        let account = keys.account_id().map_or(keys.access_key_id(), |account| account.as_str());
        let mut stand_in = HeaderValue::try_from(format!("{SIGNATURE}{account}"))?;
        stand_in.set_sensitive(true);
        head.headers.insert(AUTHORIZATION, stand_in.clone());
        head.headers.remove(SESSION_TOKEN);
        // This keeps accounts apart even in layers that have been told to ignore that header.
        head.extensions.get_or_insert_with(|| Scope::new(account));
        Ok(Some(Self { components, region, service, signed_at, taken_at, stand_in }))
    }

    /// Signs an attempt, unless a route has sent it where these credentials do not belong.
    pub(crate) async fn sign(&self, head: &mut Parts, body: &[u8]) -> Result<(), BoxError> {
        let Some(region) = self.region_for(head).map(str::to_owned) else { return Ok(()) };
        head.headers.remove(AUTHORIZATION);
        let identity = identity(&self.components).await?;
        let waited = now(&self.components).duration_since(self.taken_at).unwrap_or_default();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&region)
            .name(&self.service)
            .time(self.signed_at + waited)
            .settings(SigningSettings::default())
            .build()?;

        let as_text = |value| str::from_utf8(HeaderValue::as_bytes(value)).ok();
        let headers =
            head.headers.iter().filter_map(|(name, value)| Some((name.as_str(), as_text(value)?)));
        let (method, url) = (head.method.as_str(), head.uri.to_string());
        let request = SignableRequest::new(method, url, headers, SignableBody::Bytes(body))?;
        let (instructions, _) = sign(request, &params.into())?.into_parts();
        for (name, value) in instructions.headers() {
            let mut value = HeaderValue::try_from(value)?;
            value.set_sensitive(true);
            head.headers.insert(HeaderName::try_from(name)?, value);
        }
        Ok(())
    }

    /// A route removes the stand-in when it sends a call to another host, and replaces it when the
    /// target has a key of its own.
    fn region_for<'a>(&'a self, head: &'a Parts) -> Option<&'a str> {
        match head.headers.get(AUTHORIZATION) {
            Some(authorization) => (*authorization == self.stand_in).then_some(&self.region),
            None => bedrock_region(&head.uri),
        }
    }
}

async fn identity(components: &RuntimeComponents) -> Result<Identity, BoxError> {
    let resolver = components.identity_resolver(SIGV4).ok_or("the SDK has no credentials")?;
    let cache = components.identity_cache();
    cache.resolve_cached_identity(resolver, components, &ConfigBag::base()).await
}

fn now(components: &RuntimeComponents) -> SystemTime {
    components.time_source().unwrap_or_default().now()
}

/// Reads a time such as `20260131T235959Z`.
fn parse_time(compact: &str) -> Option<SystemTime> {
    let mut full = compact.is_ascii().then(|| compact.to_owned()).filter(|it| it.len() == 16)?;
    for (at, mark) in [(13, ':'), (11, ':'), (6, '-'), (4, '-')] {
        full.insert(at, mark);
    }
    DateTime::from_str(&full, Format::DateTime).ok()?.try_into().ok()
}

/// The region of `uri`, if that is one of AWS's own endpoints for Bedrock.
fn bedrock_region(uri: &Uri) -> Option<&str> {
    let (service, rest) = uri.host()?.split_once('.')?;
    let (region, domain) = rest.split_once('.')?;
    let is_bedrock = uri.scheme() == Some(&Scheme::HTTPS)
        && matches!(service, "bedrock-runtime" | "bedrock-runtime-fips")
        && matches!(domain, "amazonaws.com" | "amazonaws.com.cn" | "api.aws")
        // Anyone may own a bucket at `NAME.s3.amazonaws.com`.
        && !region.starts_with("s3");
    is_bedrock.then_some(region)
}
