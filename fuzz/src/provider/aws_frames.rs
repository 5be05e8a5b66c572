//! Whatever the bytes, the reader must not panic, must keep a bounded part of each event, and must
//! find the same events however the network has cut the body.

use super::framing::{Excerpt, Framing, Sink, Splitter};

/// It stands between the messages of an input. No header has a type of this number.
const SEPARATOR: u8 = 0xFF;

/// A payload that is padded with this much is too long to be kept whole.
const PADDING_LEN: usize = Excerpt::WHOLE + 100;

#[derive(Default, PartialEq)]
struct Found {
    events: Vec<Vec<u8>>,
    /// For each error, how many events came before it.
    errors: Vec<usize>,
    is_unclosed: bool,
}

impl Sink for Found {
    fn event(&mut self, event: &mut Excerpt) {
        let kept = event.view().bytes;
        assert!(kept.len() <= Excerpt::WHOLE);
        self.events.push(kept.to_vec());
    }

    fn error_follows(&mut self) {
        self.errors.push(self.events.len());
    }

    fn foreign(&mut self) {}
}

/// The first byte of `input` is the length of the network's frames. The rest makes the body.
pub(crate) fn check(input: &[u8]) {
    let Some((&frame_len, rest)) = input.split_first() else { return };
    let mut body = Vec::new();
    for piece in rest.split(|&byte| byte == SEPARATOR) {
        append(piece, &mut body);
    }
    // A long body in tiny frames would take most of the fuzzer's time.
    let frame_len = usize::from(frame_len) + 1 + body.len() / 500;
    for framing in [Framing::AwsEventStream, Framing::AwsChunks] {
        assert!(split(framing, &body, frame_len) == split(framing, &body, usize::MAX));
    }
}

/// Random bytes hardly ever pass a checksum, so most pieces are given the right ones. The first
/// byte of a piece says what it becomes.
fn append(piece: &[u8], body: &mut Vec<u8>) {
    match piece {
        [0, raw @ ..] => body.extend(raw),
        // This makes a prelude that claims any lengths.
        [1, lengths @ ..] => body.extend(with_checksum(lengths)),
        [kind, headers_len, rest @ ..] => {
            let (headers, payload) = rest.split_at(rest.len().min(usize::from(*headers_len)));
            let (start, end) = payload.split_at(payload.len() / 2);
            let is_long = *kind == 2 && body.len() < PADDING_LEN;
            let padding = vec![b'A'; if is_long { PADDING_LEN } else { 0 }];
            body.extend(message(headers, &[start, &padding, end].concat()));
        }
        _ => {}
    }
}

fn message(headers: &[u8], payload: &[u8]) -> Vec<u8> {
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let prelude = with_checksum(lengths.map(|len| (len as u32).to_be_bytes()).as_flattened());
    with_checksum(&[&prelude, headers, payload].concat())
}

fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_be_bytes()].concat()
}

fn split(framing: Framing, body: &[u8], frame_len: usize) -> Found {
    let (mut splitter, mut found) = (Splitter::new(framing), Found::default());
    body.chunks(frame_len).for_each(|frame| splitter.push(frame, &mut found));
    splitter.flush(&mut found);
    Found { is_unclosed: splitter.is_unclosed(), ..found }
}
