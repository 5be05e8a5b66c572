//! What is read from responses, and that it does not depend on how they are cut into frames.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, Request, Response};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::ending::Ending;
use super::quota_headers::{Detail, QuotaReading, quota_readings};
use super::reader::Reader;
use crate::provider::advice::{self, Advice};
use crate::provider::dialect::{Api, Format, grpc};
use crate::provider::framing::{Excerpt, Kept};
use crate::provider::judgement::{Judgement, Problem};
use crate::provider::testing::{EDGES, json, seeded, summary};
use crate::provider::usage::Unit;
use crate::provider::verdict::Verdict;

fn headers<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> HeaderMap {
    let field =
        |(name, value): (&str, &str)| (HeaderName::try_from(name).unwrap(), value.parse().unwrap());
    fields.into_iter().map(field).collect()
}

/// The one quota in headers that are written as `name: value` lines.
fn quota(lines: &str) -> Option<QuotaReading> {
    let fields = lines.lines().filter_map(|line| line.trim().split_once(": "));
    let mut found = quota_readings(&headers(fields)).into_iter().flatten();
    let first = found.next();
    assert_eq!(found.next(), None);
    first
}

const MINUTE: Option<Duration> = Some(Duration::from_secs(60));
const TOKENS: QuotaReading = QuotaReading {
    unit: Unit::Tokens,
    limit: 900,
    remaining: Some(800),
    reset: None,
    window: None,
    detail: Detail::Exact,
};
const OPENAI: &str = "x-ratelimit-limit-tokens: 900\nx-ratelimit-remaining-tokens: 800\n";

#[test]
fn a_reset_is_read_only_if_it_has_a_unit() {
    let cases = [
        ("0s", Some(0)),
        ("12ms", Some(12_000_000)),
        ("1.5ms", Some(1_500_000)),
        ("6m0s", Some(360_000_000_000)),
        ("1m13.588s", Some(73_588_000_000)),
        ("17.399999999s", Some(17_399_999_999)),
        ("500", None),
        ("-1s", None),
        ("99999999y", None),
    ];
    for (reset, nanos) in cases {
        let expected = QuotaReading { reset: nanos.map(Duration::from_nanos), ..TOKENS };
        assert_eq!(quota(&format!("{OPENAI}x-ratelimit-reset-tokens: {reset}")), Some(expected));
    }
}

#[test]
fn azure_anthropic_and_mistral_give_their_windows() {
    let by_the_minute = QuotaReading { window: MINUTE, ..TOKENS };
    let azure =
        format!("{OPENAI}x-ratelimit-renewalperiod-tokens: 60\nx-ratelimit-reset-tokens: 1");
    assert_eq!(quota(&azure), Some(by_the_minute));

    let anthropic = "anthropic-ratelimit-input-tokens-limit: 900
        anthropic-ratelimit-input-tokens-remaining: 800
        anthropic-ratelimit-input-tokens-reset: 2026-09-01T12:00:00Z";
    let input = QuotaReading { unit: Unit::InputTokens, detail: Detail::Rounded, ..by_the_minute };
    assert_eq!(quota(anthropic), Some(input));
    for (date, seconds) in [("11:59:53", 7), ("12:00:01", 0)] {
        let dated = format!("{anthropic}\ndate: Tue, 01 Sep 2026 {date} GMT");
        assert_eq!(quota(&dated).unwrap().reset, Some(Duration::from_secs(seconds)));
    }

    let mistral = "x-ratelimit-limit-req-minute: 900
        x-ratelimit-remaining-req-minute: 800
        x-ratelimit-limit-tokens-month: 5000
        x-ratelimit-tokens-query-cost: 32";
    assert_eq!(quota(mistral), Some(QuotaReading { unit: Unit::Requests, ..by_the_minute }));
}

#[test]
fn the_lower_of_an_organisations_and_a_projects_limits_counts() {
    let limit = |project| quota(&format!("{OPENAI}x-ratelimit-limit-project-tokens: {project}"));
    assert_eq!(limit(100).unwrap().limit, 100);
    assert_eq!(limit(1000), Some(TOKENS));
}

#[test]
fn what_remains_is_read_without_a_limit_too() {
    let expected = QuotaReading { limit: 800, detail: Detail::RemainingOnly, ..TOKENS };
    assert_eq!(quota("x-ratelimit-remaining-tokens: 800"), Some(expected));
    assert_eq!(quota("x-ratelimit-remaining-tokens: -1"), None);
    assert_eq!(quota(&format!("{OPENAI}x-ratelimit-remaining-project-tokens: 5")), Some(TOKENS));
}

#[test]
fn a_senseless_quota_is_unknown() {
    for (limit, remaining) in
        [("-1", "-1"), ("0", "0"), ("5", "6"), ("x", "1"), ("1000000000000000000", "1")]
    {
        assert_eq!(quota(&OPENAI.replace("900", limit).replace("800", remaining)), None, "{limit}");
    }
}

#[test]
fn a_grpc_pushback_is_a_wait() {
    let judged = grpc::judge(&headers([("grpc-status", "8"), ("grpc-retry-pushback-ms", "1500")]));
    let advice = Advice { wait: Some(Duration::from_millis(1500)), ..Advice::default() };
    assert_eq!(judged, Some(Judgement::of(Problem::Throttle, advice)));
}

const WORDS: &[&str] = &[
    "type",
    "error",
    "code",
    "status",
    "failed",
    "details",
    "retryDelay",
    "violations",
    "quotaValue",
    "metadata",
    "headers",
    "X-RateLimit-Reset",
    "usage",
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "usageMetadata",
    "thoughtsTokenCount",
    "choices",
    "delta",
    "content",
    "text",
    "finish_reason",
    "finishReason",
    "STOP",
    "message",
    "message_stop",
    "response",
    "done",
    "model",
    "}\\\"{\\\\",
];
const SYNTAX: &[&str] = &[
    "\n",
    "\r",
    "\r\n",
    "data:",
    ":",
    "event: error\n",
    "data: [DONE]\n\n",
    "\u{feff}",
    "[",
    "]",
    "{",
    "}",
    "\"",
    "\\",
    ",",
    " ",
];

/// Well-formed events among stray syntax and arbitrary bytes.
fn body() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        3 => json(WORDS).prop_map(|json| format!("data: {json}\n\n").into_bytes()),
        3 => json(WORDS).prop_map(|json| format!("{json}\n").into_bytes()),
        3 => select(SYNTAX).prop_map(Vec::from),
        1 => vec(any::<u8>(), 0..8),
    ];
    vec(piece, 1..8).prop_map(|pieces| pieces.concat())
}

#[derive(Clone, Debug)]
struct Exchange {
    format: Format,
    status: u16,
    content_type: &'static str,
}

fn format_of(path: &str, described: &[Arc<Api>]) -> Format {
    let (head, ()) = Request::post(path).body(()).unwrap().into_parts();
    let format = Format::of(&head, described);
    assert!(format.is_understood(), "{path}");
    format
}

fn exchange() -> impl Strategy<Value = Exchange> {
    let described = [Arc::new(Api::new(|_| true).is_end(|event| event.len() % 5 == 0))];
    let paths = [
        "/chat/completions",
        "/responses",
        "/embeddings",
        "/messages",
        "/m:generateContent",
        "/m:streamGenerateContent",
        "/api/chat",
    ];
    let mut formats = Vec::from(paths.map(|path| format_of(path, &[])));
    formats.push(format_of("/", &described));
    let types = &["text/event-stream", "application/x-ndjson", "application/json"][..];
    (select(formats), select(&[200, 200, 200, 429][..]), select(types))
        .prop_map(|(format, status, content_type)| Exchange { format, status, content_type })
}

impl Exchange {
    fn reader(&self) -> Reader {
        let mut request = summary("/", "");
        request.format = self.format.clone();
        let response = Response::builder().status(self.status);
        let response = response.header("content-type", self.content_type);
        let response = response.header("date", "Tue, 01 Sep 2026 12:00:00 GMT");
        Reader::new(&response.body(()).unwrap().into_parts().0, &request)
    }

    /// Reads as a watched body does, which concludes as soon as the call is over.
    fn read(&self, body: &[u8], cuts: &[usize], interruption: Option<Verdict>) -> Ending {
        let (mut reader, mut rest) = (self.reader(), body);
        for &len in cuts.iter().cycle() {
            let frame = rest.split_off(..len.min(rest.len())).unwrap();
            if reader.data(frame) {
                return reader.end(None);
            } else if rest.is_empty() {
                break;
            }
        }
        reader.end(interruption)
    }
}

const WHOLE: &[usize] = &[usize::MAX];

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn any_body_reads_alike_in_any_framing(exchange in exchange(), body in body(), cuts in vec(1..40usize, 1..6)) {
        let expected = exchange.reader().read_whole(&body);
        prop_assert_eq!(&exchange.read(&body, WHOLE, None), &expected);
        prop_assert_eq!(&exchange.read(&body, &cuts, None), &expected);
    }

    #[test]
    fn any_truncation_reads_alike_in_any_framing(
        exchange in exchange(),
        body in body(),
        end: Index,
        interruption in select(&[None, Some(Verdict::Failed), Some(Verdict::Cancelled)][..]),
    ) {
        let start = &body[..end.index(body.len() + 1)];
        let ending = exchange.read(start, &[1], interruption);
        prop_assert_eq!(&ending, &exchange.read(start, WHOLE, interruption));
        prop_assert!(ending.verdict == Verdict::Success || !ending.is_complete);
    }

    #[test]
    fn any_events_read_alike_however_they_are_spelled(
        exchange in exchange(),
        events in vec(json(WORDS), 0..5),
        line_end in select(&["\n", "\r\n", "\r"][..]),
        start in select(&["", "\u{feff}", ": hello\n\n"][..]),
        comma in select(&[",", ",\ndata: ", ",\n: a comment\ndata:"][..]),
    ) {
        let exchange = Exchange { status: 200, content_type: "text/event-stream", ..exchange };
        // This format's closure would see the line breaks.
        prop_assume!(!exchange.format.dialect().is_free_form());
        let plain: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
        let spelled = format!("{start}{}", plain.replace(',', comma)).replace('\n', line_end);
        let expected = exchange.read(plain.as_bytes(), WHOLE, None);
        prop_assert_eq!(exchange.read(spelled.as_bytes(), &[3], None), expected);
    }

    #[test]
    fn any_headers_give_bounded_waits_and_sensible_quotas(fields in vec((header_name(), header_value()), 0..8)) {
        let headers = headers(fields.iter().map(|(name, value)| (&**name, &**value)));
        let quotas = quota_readings(&headers).into_iter().flatten().collect::<Vec<_>>();
        let hints = [Advice::of_headers(&headers).wait, grpc::judge(&headers).and_then(|j| j.advice.wait)];
        let mut waits = quotas.iter().flat_map(|quota| [quota.reset, quota.window]).chain(hints);
        prop_assert!(waits.all(|wait| wait <= Some(advice::LONGEST)));
        prop_assert!(quotas.iter().all(|quota| quota.limit > 0 && quota.remaining <= Some(quota.limit)));
    }
}

fn header_name() -> impl Strategy<Value = String> {
    "retry-after(-ms)?|ratelimit|grpc-(status|retry-pushback-ms)|x-ratelimit-(limit|remaining|reset|renewalperiod)-tokens"
}

fn header_value() -> impl Strategy<Value = String> {
    let edge = select(EDGES).prop_map(String::from);
    prop_oneof![
        edge,
        "(;r=0;t=)?-?[0-9]{1,22}",
        "([0-9]{1,20}(\\.[0-9]{1,20})?(ns|ms|s|m|y)){1,3}",
        "[ -~]{0,20}"
    ]
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn an_excerpt_keeps_the_same_bytes_however_they_come(
        len in prop_oneof![Excerpt::WHOLE - 1..Excerpt::WHOLE + 2, 0..3 * Excerpt::WHOLE],
        piece in 1000..Excerpt::WHOLE,
    ) {
        let bytes: Vec<u8> = (0..251).collect::<Vec<_>>().repeat(len / 251 + 1)[..len].into();
        let (mut at_once, mut in_pieces) = (Excerpt::default(), Excerpt::default());
        at_once.push(&bytes);
        bytes.chunks(piece).for_each(|piece| in_pieces.push(piece));
        let Kept { bytes: kept, is_clipped } = at_once.view();
        prop_assert_eq!((kept.len(), is_clipped), (len.min(Excerpt::WHOLE), len > Excerpt::WHOLE));
        prop_assert!(at_once.view() == in_pieces.view());
    }
}
