//! AWS's binary event streams, `application/vnd.amazon.eventstream`.
//!
//! A stream is a run of messages, whose numbers are big-endian:
//!
//! | Part | Bytes | What it holds |
//! |---|---|---|
//! | prelude | 12 | the message's length, the headers' length, and a CRC-32 of those two |
//! | headers | as stated | among others, the name of the event or of the exception |
//! | payload | the rest | JSON |
//! | checksum | 4 | a CRC-32 of all that came before it |
//!
//! The payload does not say what kind of event it is. So each message becomes the event
//! `{"NAME":PAYLOAD}`, which is also how AWS writes one in JSON.
//!
//! Nothing is allocated for a length that a message only claims. One that is over AWS's limits, or
//! that fails a checksum, is reported as an error. The start of the next message cannot be found
//! after that, so the rest of the body is not read.

use crc32fast::Hasher;

use super::excerpt::Excerpt;
use super::sink::{Sink, emit};

const PRELUDE_LEN: usize = 12;
const CHECKSUM_LEN: usize = 4;

/// AWS's own clients refuse a message whose headers are longer.
const MAX_HEADERS_LEN: usize = 128 << 10;
/// They also refuse one whose payload is longer.
const MAX_PAYLOAD_LEN: usize = 24 << 20;

/// The event that stands for a message which cannot be read.
const CORRUPT: &[u8] = br#"{"corruptMessage":{}}"#;

#[derive(Default)]
pub(super) struct AwsEventStream {
    part: Part,
    /// As much of the current part as has come, unless that is the payload.
    gathered: Vec<u8>,
    /// The checksum of the message so far.
    checksum: Hasher,
    /// The current message is an exception or an error.
    is_error: bool,
}

/// The part of a message that the next byte belongs to.
#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Prelude,
    Headers(Lengths),
    Payload {
        remaining: usize,
    },
    Checksum,
    /// A message could not be read, and so no later one can be found.
    Lost,
}

/// What a prelude says.
#[derive(Clone, Copy, PartialEq)]
struct Lengths {
    headers: usize,
    payload: usize,
}

impl AwsEventStream {
    pub(super) fn push(&mut self, mut bytes: &[u8], event: &mut Excerpt, sink: &mut impl Sink) {
        while !bytes.is_empty() && self.part != Part::Lost {
            self.part = self.advance(&mut bytes, event, sink).unwrap_or(Part::Lost);
            if self.part == Part::Lost {
                event.clear();
                event.push(CORRUPT);
                sink.error_follows();
                emit(event, sink);
            }
        }
    }

    /// True unless the last byte was the last of a message.
    pub(super) fn is_unclosed(&self) -> bool {
        self.part != Part::Prelude || !self.gathered.is_empty()
    }

    /// Takes what belongs to the current part from the start of `bytes`. Returns the part that the
    /// next byte belongs to, or `None` if the message is corrupt.
    fn advance(
        &mut self,
        bytes: &mut &[u8],
        event: &mut Excerpt,
        sink: &mut impl Sink,
    ) -> Option<Part> {
        let part = self.part;
        let next = match part {
            Part::Payload { remaining } => {
                let piece = take(bytes, remaining);
                self.checksum.update(piece);
                event.push(piece);
                match remaining - piece.len() {
                    0 => Part::Checksum,
                    remaining => Part::Payload { remaining },
                }
            }
            Part::Prelude if self.gather(bytes, PRELUDE_LEN) => {
                self.checksum.update(&self.gathered);
                Part::Headers(Lengths::of_prelude(&self.gathered)?)
            }
            Part::Headers(lengths) if self.gather(bytes, lengths.headers) => {
                self.checksum.update(&self.gathered);
                let label = Label::of_headers(&self.gathered)?;
                self.is_error = label.is_error;
                label.open(event);
                if lengths.payload == 0 {
                    event.push(b"{}");
                }
                Part::Payload { remaining: lengths.payload }
            }
            Part::Checksum if self.gather(bytes, CHECKSUM_LEN) => {
                let checksum = std::mem::take(&mut self.checksum).finalize();
                (self.gathered == checksum.to_be_bytes()).then_some(())?;
                event.push(b"}");
                if self.is_error {
                    sink.error_follows();
                }
                emit(event, sink);
                Part::Prelude
            }
            unfinished => return Some(unfinished),
        };
        self.gathered.clear();
        Some(next)
    }

    /// Moves bytes to `gathered`, and returns true once that has `len` of them.
    fn gather(&mut self, bytes: &mut &[u8], len: usize) -> bool {
        self.gathered.extend_from_slice(take(bytes, len - self.gathered.len()));
        self.gathered.len() == len
    }
}

/// Splits up to `most` bytes off the start of `bytes`.
fn take<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    bytes.split_off(..most.min(bytes.len())).unwrap_or_default()
}

impl Lengths {
    /// `None` if the prelude fails its checksum, or claims what no message can be.
    fn of_prelude(prelude: &[u8]) -> Option<Self> {
        let (&[total, headers, checksum], []) = prelude.as_chunks() else { return None };
        let is_intact = crc32fast::hash([total, headers].as_flattened()).to_be_bytes() == checksum;
        let total = usize::try_from(u32::from_be_bytes(total)).ok()?;
        let headers = usize::try_from(u32::from_be_bytes(headers)).ok()?;
        let payload = total.checked_sub(PRELUDE_LEN + CHECKSUM_LEN)?.checked_sub(headers)?;
        let is_within_limits = headers <= MAX_HEADERS_LEN && payload <= MAX_PAYLOAD_LEN;
        (is_intact && is_within_limits).then_some(Self { headers, payload })
    }
}

/// What the headers of a message say that it is.
#[derive(Default)]
struct Label<'a> {
    name: &'a [u8],
    is_error: bool,
}

impl<'a> Label<'a> {
    /// Each header is the length of its name, the name, the type of its value, and the value.
    fn of_headers(mut headers: &'a [u8]) -> Option<Self> {
        let mut label = Self::default();
        while let Some(&name_len) = headers.split_off_first() {
            let name = headers.split_off(..usize::from(name_len))?;
            let value = take_value(&mut headers)?;
            match name {
                b":message-type" => label.is_error = matches!(value, b"exception" | b"error"),
                b":event-type" | b":exception-type" | b":error-code" => label.name = value,
                _ => {}
            }
        }
        Some(label)
    }

    /// Writes what stands before the payload. A name that would need escapes is none that we know,
    /// and is left out.
    fn open(&self, event: &mut Excerpt) {
        event.push(b"{\"");
        if self.name.iter().all(u8::is_ascii_alphanumeric) {
            event.push(self.name);
        }
        event.push(b"\":");
    }
}

/// Splits a header's type and value off the start of `headers`, and returns the value.
fn take_value<'a>(headers: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match headers.split_off_first()? {
        // True and false are types of their own.
        0 | 1 => 0,
        // These are the integers, of which a time is one too.
        2 => 1,
        3 => 2,
        4 => 4,
        5 | 8 => 8,
        // Bytes and strings state their length.
        6 | 7 => u16::from_be_bytes(headers.split_off(..2)?.try_into().ok()?).into(),
        // This is a UUID.
        9 => 16,
        _ => return None,
    };
    headers.split_off(..len)
}
