//! Where a request goes at another provider.

use std::fmt;

use http::Uri;
use http::uri::Scheme;
use serde::{Deserialize, Deserializer};

use super::model;
use crate::provider::format::{known_ending, model_in_path};
use crate::provider::{Format, Host};
use crate::support::setting::Expect;

const DEPLOYMENTS: &str = "/openai/deployments/";

/// A base URL, as a provider's SDK takes it.
#[derive(Clone)]
pub(crate) struct BaseUrl(Uri);

impl BaseUrl {
    pub(crate) const VALID: &str =
        "an http or https URL with no user or password, such as \"https://api.openai.com/v1\"";

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let uri: Uri = text.parse().ok()?;
        let (authority, host) = (uri.authority()?.as_str(), uri.host()?);
        let is_valid = matches!(uri.scheme_str()?, "http" | "https")
            && !host.is_empty()
            && !authority.contains('@')
            && (authority == host || uri.port().is_some());
        is_valid.then_some(Self(uri))
    }

    /// True if `uri` has this scheme, host and port.
    pub(super) fn is_origin_of(&self, uri: &Uri) -> bool {
        let port = |uri: &Uri| {
            uri.port_u16().unwrap_or(if uri.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 })
        };
        uri.scheme() == self.0.scheme()
            && uri.host().zip(self.0.host()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
            && port(uri) == port(&self.0)
    }

    /// The path here of a request that had `path`.
    fn path_for(&self, path: &str, format: &Format, model: &str) -> Option<String> {
        let base = self.0.path().trim_end_matches('/');
        let version = path.split('/').rfind(|segment| is_version(segment));
        // The SDKs of OpenAI's kind take the version as part of the base, and the others add it.
        let versioned = |version: &str, tail: &str| match base.rsplit('/').next() {
            Some(last) if is_version(last) => format!("{base}{tail}"),
            _ => format!("{base}/{version}{tail}"),
        };
        if format.is_gemini() {
            let tail = format!("/models/_{}", known_ending(path)?.0);
            return Some(model::in_path(&versioned(version.unwrap_or("v1beta"), &tail), model));
        }
        let tail = match (format, version) {
            (Format::Described(_), Some(version)) => path.rsplit_once(&format!("/{version}"))?.1,
            (Format::Described(_), None) => path,
            _ => known_ending(path)?.0,
        };
        // Azure's SDK takes a bare endpoint, which may be a domain of the customer's own.
        let (is_bare, host) = (matches!(base, "" | "/openai"), host_of(&self.0));
        let may_be_azure = host.is_azure() || host.provider.is_none();
        Some(match format {
            Format::Messages => versioned("v1", tail),
            Format::Described(_) => model::in_path(&format!("{base}{tail}"), model),
            _ if is_bare && may_be_azure && path.contains(DEPLOYMENTS) => {
                model::in_path(&format!("{DEPLOYMENTS}_{tail}"), model)
            }
            _ if is_bare && host.is_azure() => format!("/openai/v1{tail}"),
            _ => format!("{base}{tail}"),
        })
    }
}

/// `uri` for `model`, under `base` if there is one. `is_anonymous` leaves out of it all that may
/// tell who is calling.
pub(super) fn rewrite(
    uri: &Uri,
    format: &Format,
    model: &str,
    base: Option<&BaseUrl>,
    is_anonymous: bool,
) -> Option<Uri> {
    let (origin, mut path) = match base {
        Some(base) => (&base.0, base.path_for(uri.path(), format, model)?),
        None => (uri, model::in_path(uri.path(), model)),
    };
    let given = || pairs(base.and_then(|base| base.0.query()));
    let is_kept = |pair: &&str| match name_of(pair) {
        name if given().any(|pair| name_of(pair) == name) => false,
        "api-version" => base.is_none() || model_in_path(&path).is_some(),
        name => !is_anonymous || matches!(name, "alt" | "beta"),
    };
    let query: Vec<_> = given().chain(pairs(uri.query()).filter(is_kept)).collect();
    if !query.is_empty() {
        path = format!("{path}?{}", query.join("&"));
    }
    let mut parts = origin.clone().into_parts();
    parts.path_and_query = Some(path.try_into().ok()?);
    Uri::from_parts(parts).ok()
}

/// True if `uri` is in the style of Azure, which has a header of its own for a key.
pub(super) fn is_azure(uri: &Uri) -> bool {
    host_of(uri).is_azure() || uri.path().contains(DEPLOYMENTS)
}

fn host_of(uri: &Uri) -> &'static Host {
    Host::of(&uri.host().unwrap_or_default().to_ascii_lowercase())
}

fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..]) && !segment.contains(':')
}

fn pairs(query: Option<&str>) -> impl Iterator<Item = &str> {
    query.unwrap_or_default().split('&').filter(|pair| !pair.is_empty())
}

fn name_of(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}

impl<'de> Deserialize<'de> for BaseUrl {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Expect { valid: Self::VALID, parse: Self::parse }.read(from)
    }
}

/// Shows only the host, since the rest may hold a secret.
impl fmt::Debug for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BaseUrl").field(&self.0.host().unwrap_or_default()).finish_non_exhaustive()
    }
}
