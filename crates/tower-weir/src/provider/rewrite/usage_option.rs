//! Asking a stream for its usage, in the APIs that report none otherwise.
//!
//! Without its usage, a stream's hidden reasoning cannot be counted. Some compatible servers reject
//! a request that has the option, so by default it is added only where it is known to be accepted.

use http::Uri;
use http::request::Parts;
use serde_json::{Map, Value};

use crate::provider::host::Host;
use crate::provider::json::edit::{around, each_field};
use crate::provider::sigv4;

const KEY: &str = "stream_options";

/// The first version of Azure's API that takes the option. Versions are dates, and sort as text.
const FIRST_AZURE_VERSION: &str = "2024-09-01";

/// The hosts, besides Azure's, that take the option and report no usage without it.
const HOSTS: &[&str] = &["api.openai.com", "generativelanguage.googleapis.com", "api.x.ai"];

/// The standard headers that vouch for a body, besides AWS's signature.
const SEALS: &[&str] = &["signature", "content-digest", "repr-digest", "digest", "content-md5"];

/// True if the request's body can be changed without making a signature or a digest false.
pub(crate) fn may_be_rewritten(head: &Parts) -> bool {
    !sigv4::is_signed(head) && !SEALS.iter().any(|&name| head.headers.contains_key(name))
}

/// True if `host` is known to accept the option in this request.
pub(crate) fn accepts_usage_option(host: &str, uri: &Uri, body: &[u8]) -> bool {
    if !Host::of(host).is_azure() {
        // OpenAI has a host for each region in which it keeps data.
        return HOSTS.contains(&host) || host.ends_with(".api.openai.com");
    }
    let mut parameters = uri.query().unwrap_or_default().split('&');
    let version = parameters.find_map(|parameter| parameter.strip_prefix("api-version="));
    // Azure rejects the option in a call that searches the customer's own data.
    let has_own_data = memchr::memmem::find(body, b"\"data_sources\"").is_some();
    version.is_none_or(|version| version >= FIRST_AZURE_VERSION) && !has_own_data
}

/// `body` with `include_usage` set. All else is copied byte for byte.
pub(crate) fn with_usage_option(body: &[u8]) -> Option<Vec<u8>> {
    let mut old = None;
    each_field(body, |name, value| {
        if name == KEY {
            old = Some(value);
        }
        Some(())
    })?;
    let Some(old) = old else {
        let (opening, rest) = body.split_at(memchr::memchr(b'{', body)? + 1);
        let option = format!(r#""{KEY}":{{"include_usage":true}},"#);
        return Some([opening, option.as_bytes(), rest].concat());
    };
    let mut options = serde_json::from_str::<Option<Map<_, _>>>(old).ok()?.unwrap_or_default();
    options.insert("include_usage".into(), true.into());
    let sides = around(body, old);
    Some([sides.before, Value::Object(options).to_string().as_bytes(), sides.after].concat())
}
