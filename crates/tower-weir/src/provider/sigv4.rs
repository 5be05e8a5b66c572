//! Requests that are signed with AWS's Signature Version 4.
//!
//! A signature covers a request's URL, its body and some of its headers. So it differs for each
//! call, and a signed request cannot be changed. Its header looks like this:
//!
//! ```text
//! AWS4-HMAC-SHA256 Credential=KEY_ID/DATE/REGION/SERVICE/aws4_request, SignedHeaders=a;b, Signature=HEX
//! ```
//!
//! Only AWS can check a signature. Here the key's id is taken at its word.

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderName, HeaderValue};

/// How the names of the signing algorithms begin.
const ALGORITHM: &str = "AWS4-";
/// What stands before the key's id.
const CREDENTIAL: &str = "Credential=";
/// How the query parameter begins that holds the signature of a presigned URL.
const IN_QUERY: &str = "X-Amz-Signature=";

/// The part of an `authorization` header that is the same for all of a key's calls.
///
/// For a signature that is the algorithm and the key's id. For anything else it is all of it.
pub(super) fn lasting_part(authorization: &HeaderValue) -> &[u8] {
    let up_to_key_id = || {
        let header = as_signature(authorization)?;
        let (before, _) = header.split_once('/')?;
        // With two ids, AWS might check the one that we did not take.
        let has_one_id = header.matches(CREDENTIAL).count() == 1;
        (has_one_id && before.split_once(' ')?.1.starts_with(CREDENTIAL)).then_some(before)
    };
    up_to_key_id().map_or(authorization.as_bytes(), str::as_bytes)
}

/// True if a change to the request's URL or body would break a signature.
pub(crate) fn is_signed(head: &Parts) -> bool {
    signed_headers(head).is_some()
        || head.uri.query().is_some_and(|query| query.split('&').any(|it| it.starts_with(IN_QUERY)))
}

/// True if a change to the header `name`, or its removal, would break a signature.
pub(crate) fn covers(head: &Parts, name: &HeaderName) -> bool {
    signed_headers(head).is_some_and(|list| list.split(';').any(|signed| signed == name.as_str()))
}

fn signed_headers(head: &Parts) -> Option<&str> {
    let header = as_signature(head.headers.get(AUTHORIZATION)?)?;
    header.split([',', ' ']).find_map(|field| field.strip_prefix("SignedHeaders="))
}

fn as_signature(authorization: &HeaderValue) -> Option<&str> {
    // Most are bearer tokens, which need not be checked for being text.
    authorization
        .as_bytes()
        .starts_with(ALGORITHM.as_bytes())
        .then(|| authorization.to_str().ok())?
}
