//! The least work for any stack that keys its cache by a digest and counts tokens.

#![expect(dead_code, reason = "the fields are parsed to take the time")]

use std::hint::black_box;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use serde::Deserialize;
use serde_json::value::RawValue;
use tower::ServiceBuilder;

use super::drive::{Client, Mix, Provider};
use super::peers;

#[derive(Deserialize)]
struct Call<'a> {
    model: &'a str,
    #[serde(borrow)]
    messages: &'a RawValue,
}

#[derive(Deserialize)]
struct Answer {
    usage: Usage,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: u64,
    completion_tokens: u64,
}

/// One borrowed scan of a request.
pub fn scan(body: &[u8]) {
    black_box(serde_json::from_slice::<Call<'_>>(body).expect("the call is JSON"));
}

/// Has no layer. It takes the digest, and on a miss scans the request and reads the usage.
pub fn client(mix: Mix) -> impl Client {
    let is_miss = matches!(mix, Mix::Misses(_));
    ServiceBuilder::new()
        .map_request(move |request: Request<Bytes>| {
            black_box(peers::key(&request));
            if is_miss {
                scan(request.body());
            }
            request
        })
        .map_response(move |answer: Response<Bytes>| {
            if is_miss {
                black_box(serde_json::from_slice::<Answer>(answer.body()).expect("it has usage"));
            }
            answer.map(Full::new)
        })
        .service(Provider)
}
