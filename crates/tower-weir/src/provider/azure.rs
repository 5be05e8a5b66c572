//! Azure's conventions for URLs and keys.
//!
//! Azure is a host and not an API. It serves other makers' APIs, with a deployment in the path in
//! place of the model and with a header of its own for the key. Dialects follow these conventions
//! unless they say otherwise.

use std::ops::Range;

use http::Uri;

use super::host::Host;

/// The header in which Azure takes a key.
pub(super) const KEY_HEADER: &str = "api-key";

/// The query parameter that a path with a deployment needs, and that other paths do not take.
pub(super) const VERSION_PARAMETER: &str = "api-version";

/// How a path begins that names a deployment.
const DEPLOYMENTS: &str = "/openai/deployments/";

/// True if `uri` is at Azure, or is in its style.
pub(super) fn is_azure(uri: &Uri) -> bool {
    Host::of_uri(uri).is_azure() || has_deployment(uri.path())
}

/// True if `path` names a deployment in the way that Azure's SDK does.
pub(super) fn has_deployment(path: &str) -> bool {
    path.contains(DEPLOYMENTS)
}

/// Where the deployment stands in `path`, if it is followed by what `is_ending` accepts.
pub(super) fn deployment_in(path: &str, is_ending: impl Fn(&str) -> bool) -> Option<Range<usize>> {
    // Most paths have none, and unlike `find` this test needs no searcher to be built.
    if !path.contains("/deployments/") {
        return None;
    }
    let start = path.find("/deployments/")? + "/deployments/".len();
    let end = start + path[start..].find('/')?;
    // A gateway's own prefix may have the same word, so the operation has to follow at once.
    is_ending(path[end..].trim_end_matches('/')).then_some(start..end)
}

/// What stands before an operation's ending at `host`, if `base` is a bare Azure endpoint.
///
/// Azure's SDK takes such an endpoint and adds the rest itself. A request that had a deployment in
/// `old_path` gets one again, with `_` for its name.
pub(super) fn path_prefix(host: &Host, base: &str, old_path: &str) -> Option<String> {
    if !matches!(base, "" | "/openai") {
        return None;
    }
    // A host that we do not know may be a customer's own domain for Azure.
    let may_be_azure = host.is_azure() || host.provider.is_none();
    if may_be_azure && has_deployment(old_path) {
        Some(format!("{DEPLOYMENTS}_"))
    } else {
        host.is_azure().then(|| "/openai/v1".to_owned())
    }
}
