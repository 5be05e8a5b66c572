//! What makes two calls the same call.
//!
//! Stores keep answers under this digest, so any change to it empties every user's cache.

use std::net::IpAddr;

use http::HeaderName;
use http::request::Parts;

use super::extensions::Scope;
use super::settings::ChainSettings;
use super::tenant::Tenant;
use crate::provider::headers;
use crate::support::store::{Identity, Reach};

/// Stands between two scopes. No text has this byte, so two scopes cannot pass for one.
const SCOPE_SEPARATOR: u8 = 0xFF;

/// Stands before a tenant's name. No other field is this one byte.
const TENANT_FOLLOWS: [u8; 1] = [0xFF];

/// The digest of all that can change the answer to a request, or who may see it.
///
/// `conditions` says which of its route's conditions the request meets. Every header counts unless
/// it is known not to matter, so an unknown credential costs a miss and never leaks an answer.
pub(super) fn digest(
    head: &Parts,
    body: &[u8],
    conditions: &[bool],
    settings: &ChainSettings,
) -> Identity {
    let inspection = settings.inspection();
    // Enough for the URL and the headers of a usual request.
    let mut fields = Vec::with_capacity(512);
    // Each field has its length in front, so that no field can pass for the start of the next.
    let mut add = |field: &[u8]| {
        fields.extend_from_slice(&(field.len() as u32).to_le_bytes());
        fields.extend_from_slice(field);
    };
    add(head.method.as_str().as_bytes());
    add(head.uri.scheme_str().unwrap_or_default().as_bytes());
    add(head.uri.authority().map_or("", |authority| authority.as_str()).as_bytes());
    add(head.uri.path_and_query().map_or("", |path| path.as_str()).as_bytes());

    let scopes: Vec<_> = inspection.scopes().map(|scope| scope.0.as_bytes()).collect();
    add(&scopes.join(&SCOPE_SEPARATOR));
    add(head.extensions.get::<Scope>().map_or("", |scope| &scope.0).as_bytes());

    let counts = |name: &HeaderName| {
        !headers::is_noise(name.as_str())
            && settings.priority_header.as_ref() != Some(name)
            && !inspection.ignore_headers.iter().any(|ignored| ignored.0 == name)
    };
    let mut headers = Vec::with_capacity(head.headers.len());
    headers.extend(head.headers.iter().filter(|(name, _)| counts(name)));
    headers.sort_by_key(|(name, _)| name.as_str());
    for (name, value) in headers {
        add(name.as_str().as_bytes());
        add(headers::significant_part(name, value));
    }
    if !conditions.is_empty() {
        add(&conditions.iter().copied().map(u8::from).collect::<Vec<_>>());
    }
    let tenant = head.extensions.get::<Tenant>().filter(|tenant| !tenant.name().is_empty());
    if let Some(tenant) = tenant.filter(|_| !settings.shares_answers()) {
        add(&TENANT_FOLLOWS);
        add(tenant.name().as_bytes());
    }
    fields.extend_from_slice(&(body.len() as u64).to_le_bytes());
    // The body goes first, since BLAKE3 is fastest on long input that starts a chunk.
    Identity::from(*blake3::Hasher::new().update(body).update(&fields).finalize().as_bytes())
}

/// How far the answer to a request may be shared.
pub(super) fn reach(head: &Parts, settings: &ChainSettings) -> Reach {
    if names_caller(head, settings) {
        Reach::Fleet
    } else if head.uri.host().is_some_and(is_loopback) {
        Reach::Machine
    } else {
        Reach::Process
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// True if the digest tells this caller from others. A credential that is added below the layers
/// does not show in it.
fn names_caller(head: &Parts, settings: &ChainSettings) -> bool {
    headers::credential(head).is_some()
        || settings.inspection().scopes().next().is_some()
        || head.extensions.get::<Scope>().is_some()
}
