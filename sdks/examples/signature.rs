//! Checks a request's Signature Version 4 as AWS documents it, with none of the SDK's code.

use std::time::{Duration, SystemTime};

use aws_smithy_types::date_time::{DateTime, Format};
use hmac::{Hmac, KeyInit, Mac};
use http::request::Parts;
use sha2::{Digest, Sha256};

/// How far a signature's time may be from the server's.
const LIFETIME: Duration = Duration::from_secs(5 * 60);

/// The secret that belongs to a made-up key.
pub(crate) fn secret_of(key_id: &str) -> String {
    format!("secret-of-{key_id}")
}

/// The id of the key that has signed a request, if the signature is right and is fresh at `now`.
pub(crate) fn signer_of(head: &Parts, body: &[u8], now: SystemTime) -> Option<String> {
    let header = |name: &str| head.headers.get(name)?.to_str().ok();
    let field =
        |name| header("authorization")?.split([',', ' ']).find_map(|it| it.strip_prefix(name));
    let (key_id, scope) = field("Credential=")?.split_once('/')?;
    let (names, time) = (field("SignedHeaders=")?, header("x-amz-date")?);

    let lines = names.split(';').map(|name| Some(format!("{name}:{}\n", header(name)?)));
    let lines: String = lines.collect::<Option<_>>()?;
    // The path is escaped once more than it is on the wire.
    let path = head.uri.path().replace('%', "%25");
    let request = format!("{}\n{path}\n\n{lines}\n{names}\n{}", head.method, digest(body));
    let signed = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", digest(request.as_bytes()));
    let secret = format!("AWS4{}", secret_of(key_id)).into_bytes();
    let signature = scope.split('/').chain([&*signed]).try_fold(secret, |key, text| {
        Some(
            Hmac::<Sha256>::new_from_slice(&key)
                .ok()?
                .chain_update(text)
                .finalize()
                .into_bytes()
                .to_vec(),
        )
    })?;

    // Times in this form sort as text.
    let is_fresh = (compact(now - LIFETIME)?..=compact(now + LIFETIME)?).contains(&time.to_owned());
    (is_fresh && field("Signature=")? == hex::encode(signature)).then(|| key_id.to_owned())
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A time such as `20260131T235959Z`.
fn compact(time: SystemTime) -> Option<String> {
    let whole_seconds = DateTime::from_secs(DateTime::from(time).secs());
    Some(whole_seconds.fmt(Format::DateTime).ok()?.replace(['-', ':'], ""))
}
