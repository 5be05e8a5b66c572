//! The made-up API of `dialect/made_up.rs`, as the layers see it.
//!
//! No code outside that file knows any of its names, so these tests show that the shared code
//! takes all that it needs from the dialect.

use bytes::Bytes;
use http::{Request, Response};

use super::dialect::Format;
use super::headers;
use super::request::Summary;
use super::response::{Ending, Reader};
use super::rewrite::{ApiKey, BaseUrl, Destination};
use super::testing::summary;
use super::usage::Usage;
use super::verdict::Verdict;

const PLAIN: &str = "https://bards.test/bards/homer/recite";
const STREAM: &str = "https://bards.test/bards/homer/recite-stream";
const BODY: &str = r#"{"verses":["Sing of the weir",{"picture":"QUJD"}],"style":{"longest":50}}"#;

const LINE: &str = "{\"line\":\"Water falls\"}\n";
const ENDING: &str = "{\"ending\":\"envoi\"}\n";
const TALLY: &str = "{\"tally\":{\"heard\":12,\"by_heart\":8,\"sung\":7}}\n";

/// Reads a response to a call to `url`, one byte at a time.
fn read(url: &str, response: http::response::Builder, body: &str) -> Ending {
    let (head, ()) = response.body(()).unwrap().into_parts();
    let mut reader = Reader::new(&head, &summary(url, BODY));
    for byte in body.bytes() {
        reader.data(&[byte]);
    }
    reader.end(None)
}

fn read_stream(events: &[&str]) -> Ending {
    read(STREAM, Response::builder(), &events.concat())
}

#[test]
fn a_request_to_a_new_api_is_summarised() {
    let request = summary(STREAM, BODY);
    assert_eq!(request.host_and_model(), "bards.test/homer");
    assert_eq!(request.format.operation(), "chat");
    assert_eq!((request.sure_input, request.input, request.cap), (4, 1004, Some(50)));
    assert!(request.is_stream && !request.is_stateful);
    assert!(!summary(PLAIN, BODY).is_stream);
    assert!(summary(PLAIN, r#"{"verses":[],"songbook":"mine"}"#).is_stateful);
}

#[test]
fn a_new_api_does_not_claim_a_foreign_body_at_its_path() {
    assert!(!summary(PLAIN, r#"{"model":"m","messages":[]}"#).format.is_understood());
}

#[test]
fn the_names_of_a_new_api_mean_nothing_in_another() {
    let chat = summary("/chat/completions", r#"{"messages":[],"verses":["Sing"],"songbook":"a"}"#);
    assert_eq!((chat.input, chat.is_stateful), (0, false));
}

#[test]
fn a_stream_of_a_new_api_is_read_to_its_end() {
    let ending = read_stream(&[LINE, LINE, ENDING, TALLY]);
    assert_eq!(ending.usage, Some(Usage::new(20, 7).with_cached_input_tokens(8)));
    assert_eq!(ending.verdict, Verdict::Success);
    assert!(ending.is_complete && ending.has_content);
}

#[test]
fn a_stream_of_a_new_api_is_not_complete_if_it_is_cut_short_or_filtered() {
    let cut = read_stream(&[LINE, LINE]);
    assert_eq!((cut.verdict, cut.is_truncated, cut.is_complete), (Verdict::Failed, true, false));
    let filtered = read_stream(&[LINE, "{\"ending\":\"censored\"}\n", TALLY]);
    assert_eq!((filtered.verdict, filtered.is_complete), (Verdict::Success, false));
}

#[test]
fn a_new_api_can_report_its_usage_in_headers() {
    let response = Response::builder().header("x-bard-heard", 20).header("x-bard-sung", 7);
    let ending = read(PLAIN, response, r#"{"line":"Water falls","ending":"envoi"}"#);
    assert_eq!((ending.usage, ending.is_complete), (Some(Usage::new(20, 7)), true));
}

#[test]
fn the_errors_of_a_new_api_are_judged_by_its_codes() {
    let within = read_stream(&[LINE, r#"{"complaint":{"why":"hoarse"}}"#]);
    assert_eq!(within.verdict, Verdict::Throttled);

    let refused = || Response::builder().status(429);
    let in_body = read(PLAIN, refused(), r#"{"complaint":{"why":"unpaid"}}"#);
    assert_eq!(in_body.verdict, Verdict::QuotaExhausted);
    let in_header = read(PLAIN, refused().header("x-bard-complaint", "unpaid"), "");
    assert_eq!(in_header.verdict, Verdict::QuotaExhausted);
}

#[test]
fn a_call_to_a_new_api_can_go_to_another_host_and_account() {
    let request = Request::post(STREAM).header("x-bard-key", "old").header("x-bard-metre", "iamb");
    let (head, ()) = request.header("cookie", "mine").body(()).unwrap().into_parts();
    assert_eq!(headers::credential(&head), Some(&b"old"[..]));

    let destination = Destination {
        model: "sappho".into(),
        base_url: BaseUrl::parse("https://other.test/v2"),
        api_key: ApiKey::parse("new").map(super::KeySource::Fixed),
    };
    let body = Bytes::from(BODY);
    let request = Summary::read(&head, Some(&body), Format::of(&head, &[]), Default::default());
    let (mut new_head, new_body, mask) = destination.address(&head, &body, &request).unwrap();
    mask.unwrap().apply(&mut new_head.headers);

    assert_eq!(new_head.uri, "https://other.test/v2/bards/sappho/recite-stream");
    assert_eq!(new_body, body);
    assert_eq!(new_head.headers["x-bard-key"], "new");
    assert_eq!(new_head.headers["x-bard-metre"], "iamb");
    assert_eq!(new_head.headers.len(), 2);
}
