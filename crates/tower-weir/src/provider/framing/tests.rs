//! The binary streams and the documents of vectors, as a sink sees them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;

use super::{Excerpt, Framing, Sink, Splitter};
use crate::provider::testing::seeded;

const CORRUPT: &str = r#"error {"corruptMessage":{}}"#;

/// What a body was split into.
#[derive(Debug, Default, PartialEq)]
struct Split {
    events: Vec<String>,
    is_unclosed: bool,
    is_error: bool,
}

impl Sink for Split {
    fn event(&mut self, event: &mut Excerpt) {
        let kept = event.view();
        let error = if std::mem::take(&mut self.is_error) { "error " } else { "" };
        let clipped = if kept.is_clipped { "clipped " } else { "" };
        self.events.push(format!("{error}{clipped}{}", String::from_utf8_lossy(kept.bytes)));
    }

    fn error_follows(&mut self) {
        self.is_error = true;
    }

    fn foreign(&mut self) {}
}

/// Splits `body`, and checks that the length of its frames makes no difference.
fn split(framing: Framing, body: &[u8]) -> Split {
    let in_frames_of = |len: usize| {
        let (mut splitter, mut split) = (Splitter::new(framing), Split::default());
        body.chunks(len).for_each(|frame| splitter.push(frame, &mut split));
        splitter.flush(&mut split);
        Split { is_unclosed: splitter.is_unclosed(), ..split }
    };
    let whole = in_frames_of(usize::MAX);
    for len in [1, 7, 4099] {
        assert!(in_frames_of(len) == whole, "in frames of {len}");
    }
    whole
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_be_bytes()].concat()
}

fn prelude(total: usize, headers: usize) -> Vec<u8> {
    with_checksum([total as u32, headers as u32].map(u32::to_be_bytes).as_flattened())
}

fn message(headers: &[u8], payload: &[u8]) -> Vec<u8> {
    let prelude = prelude(16 + headers.len() + payload.len(), headers.len());
    with_checksum(&[&prelude, headers, payload].concat())
}

fn header(name: &str, value: &str) -> Vec<u8> {
    let value_len = (value.len() as u16).to_be_bytes();
    [&[name.len() as u8], name.as_bytes(), &[7], &value_len, value.as_bytes()].concat()
}

fn event(name: &str, payload: &str) -> Vec<u8> {
    let headers = [header(":event-type", name), header(":message-type", "event")].concat();
    message(&headers, payload.as_bytes())
}

fn chunk(inner: &str) -> Vec<u8> {
    event("chunk", &format!(r#"{{"bytes":"{}","p":"abc"}}"#, STANDARD.encode(inner)))
}

#[test]
fn each_message_is_an_event_under_its_name() {
    let exception = [header(":message-type", "exception"), header(":exception-type", "busy")];
    let error = [header(":message-type", "error"), header(":error-code", "Down")];
    let body = [
        event("delta", r#"{"text":"weir"}"#),
        event("\"quoted\"", "1"),
        message(b"", b""),
        message(&exception.concat(), br#"{"message":"Wait."}"#),
        message(&error.concat(), b""),
    ];
    let split = split(Framing::AwsEventStream, &body.concat());
    let expected = [
        r#"{"delta":{"text":"weir"}}"#,
        r#"{"":1}"#,
        r#"{"":{}}"#,
        r#"error {"busy":{"message":"Wait."}}"#,
        r#"error {"Down":{}}"#,
    ];
    assert_eq!(split.events, expected);
    assert!(!split.is_unclosed);
}

#[test]
fn headers_of_every_type_are_passed_over() {
    let mut headers = Vec::new();
    for (kind, len) in [0, 0, 1, 2, 4, 8, 2, 2, 8, 16].into_iter().enumerate() {
        headers.extend([1, b'x', kind as u8]);
        headers.extend(vec![0; len]);
    }
    headers.extend(header(":event-type", "last"));
    let split = split(Framing::AwsEventStream, &message(&headers, b"1"));
    assert_eq!(split.events, [r#"{"last":1}"#]);
}

#[test]
fn a_message_that_is_cut_short_is_no_event() {
    let body = event("delta", r#"{"text":"weir"}"#);
    for len in 1..body.len() {
        let split = split(Framing::AwsEventStream, &body[..len]);
        assert!(split.events.is_empty() && split.is_unclosed, "cut at {len}");
    }
}

#[test]
fn any_changed_bit_is_an_error_and_ends_the_reading() {
    let good = event("delta", "{}");
    for bit in 0..good.len() * 8 {
        let mut bad = good.clone();
        bad[bit / 8] ^= 1 << (bit % 8);
        let split = split(Framing::AwsEventStream, &[&*good, &bad, &good].concat());
        assert_eq!(split.events, [r#"{"delta":{}}"#, CORRUPT], "bit {bit}");
    }
}

#[test]
fn an_impossible_length_is_refused_as_soon_as_it_is_claimed() {
    let claims = [
        prelude(u32::MAX as usize, 0),
        prelude((24 << 20) + 17, 0),
        prelude(1 << 20, (128 << 10) + 1),
        prelude(100, 85),
        prelude(15, 0),
    ];
    for claim in claims {
        assert_eq!(split(Framing::AwsEventStream, &claim).events, [CORRUPT]);
    }
    let longest = prelude((24 << 20) + (128 << 10) + 16, 128 << 10);
    assert!(split(Framing::AwsEventStream, &longest).events.is_empty());
}

#[test]
fn a_chunk_gives_the_event_within_it() {
    let body =
        [chunk(r#"{"text":"堰?"}"#), event("chunk", r#"{"bytes":"!"}"#), event("other", "1")];
    let split = split(Framing::AwsChunks, &body.concat());
    assert_eq!(split.events, [r#"{"text":"堰?"}"#, r#"{"chunk":{"bytes":"!"}}"#, r#"{"other":1}"#]);
}

#[test]
fn a_long_chunk_gives_the_two_ends_of_its_event() {
    for len in 300_000..300_003 {
        let inner = format!(r#"{{"image":"{}","usage":7}}"#, "x".repeat(len));
        let [event] = &*split(Framing::AwsChunks, &chunk(&inner)).events else { panic!() };
        assert!(event.starts_with(r#"clipped {"image":"xx"#));
        assert!(event.ends_with(r#"xx","usage":7}"#));
    }
}

#[test]
fn vectors_are_left_out_and_all_else_is_kept() {
    let body = br#"{"a\"[1]":[ 1e-3,
        -0.5 ],"b":[[1],[2.0E+1]],"c":[true,2],"d":[1,"[2]\\"],"n":7}"#;
    let expected = r#"{"a\"[1]":[],"b":[[],[]],"c":[true,2],"d":["[2]\\"],"n":7}"#;
    assert_eq!(split(Framing::WithoutVectors, body).events, [expected]);
}

proptest! {
    #![proptest_config(seeded(300))]

    /// The checksums are right, so that the bytes get as far as the headers and the payload.
    #[test]
    fn any_message_is_one_event(
        headers in prop::collection::vec(0..10u8, 0..24),
        payload in prop::collection::vec(any::<u8>(), 0..24),
    ) {
        for framing in [Framing::AwsEventStream, Framing::AwsChunks] {
            prop_assert_eq!(split(framing, &message(&headers, &payload)).events.len(), 1);
        }
    }
}
