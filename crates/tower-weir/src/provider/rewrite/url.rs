//! Where a request goes at another provider.
//!
//! The dialect gives the new path. The origin comes from the base URL, and the query is that of the
//! base URL followed by what may be kept of the request's own.

use std::fmt;

use http::Uri;
use http::uri::Scheme;
use serde::{Deserialize, Deserializer};

use crate::provider::azure;
use crate::provider::dialect::table;
use crate::provider::host::Host;
use crate::provider::interface::Relocation;
use crate::provider::request::Summary;
use crate::support::setting::Expect;

/// A base URL, as a provider's SDK takes it.
#[derive(Clone)]
pub(crate) struct BaseUrl(Uri);

impl BaseUrl {
    /// What an error message says that a base URL has to be.
    pub(crate) const VALID: &str =
        "an http or https URL with no user or password, such as \"https://api.openai.com/v1\"";

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let uri: Uri = text.parse().ok()?;
        let authority = uri.authority()?.as_str();
        let host = uri.host()?;
        let is_valid = matches!(uri.scheme_str()?, "http" | "https")
            && !host.is_empty()
            && !authority.contains('@')
            && (authority == host || uri.port().is_some());
        is_valid.then_some(Self(uri))
    }

    /// Its host in lower case, with its port if it names one.
    pub(super) fn host(&self) -> String {
        self.0
            .authority()
            .map(|authority| authority.as_str().to_ascii_lowercase())
            .unwrap_or_default()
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

    pub(super) fn has_origin_of(&self, other: &Self) -> bool {
        self.is_origin_of(&other.0)
    }

    /// True if the path of `uri` is under this one's.
    pub(super) fn is_prefix_of(&self, uri: &Uri) -> bool {
        uri.path().starts_with(self.0.path().trim_end_matches('/'))
    }

    /// The path here of a request that had `path`.
    fn path_for(&self, path: &str, request: &Summary, model: &str) -> Option<String> {
        let host_name = self.0.host().unwrap_or_default().to_ascii_lowercase();
        request.format.dialect().path_under(&Relocation {
            old_path: path,
            host: Host::of(&host_name),
            host_name: &host_name,
            base: self.0.path().trim_end_matches('/'),
            model,
            is_stream: request.is_stream,
        })
    }
}

/// `uri` for `model`, under `base` if there is one. `is_anonymous` leaves out of it all that may
/// tell who is calling.
pub(super) fn rewrite(
    uri: &Uri,
    request: &Summary,
    model: &str,
    base: Option<&BaseUrl>,
    is_anonymous: bool,
) -> Option<Uri> {
    let dialect = request.format.dialect();
    let origin = base.map_or(uri, |base| &base.0);
    let mut path = match base {
        Some(base) => base.path_for(uri.path(), request, model)?,
        None => dialect.path_with_model(uri.path(), model),
    };
    let given = || pairs(base.and_then(|base| base.0.query()));
    let is_kept = |pair: &&str| match name_of(pair) {
        name if given().any(|pair| name_of(pair) == name) => false,
        name if base.is_some() && !dialect.takes_parameter(name, &path) => false,
        azure::VERSION_PARAMETER => base.is_none() || dialect.model_in_path(&path).is_some(),
        name => !is_anonymous || is_impersonal(name),
    };
    let query: Vec<_> = given().chain(pairs(uri.query()).filter(is_kept)).collect();
    if !query.is_empty() {
        path = format!("{path}?{}", query.join("&"));
    }
    let mut parts = origin.clone().into_parts();
    parts.path_and_query = Some(path.try_into().ok()?);
    Uri::from_parts(parts).ok()
}

/// True for a query parameter that some API is known to use for what is asked, and not who asks.
fn is_impersonal(name: &str) -> bool {
    table::dialects().any(|dialect| dialect.impersonal_parameters().contains(&name))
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
