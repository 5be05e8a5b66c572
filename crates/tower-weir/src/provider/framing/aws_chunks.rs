//! An AWS event stream that carries another stream, one event in each message.
//!
//! Such a message is named `chunk`, and has the inner event in base64 under `bytes`. The sink is
//! given the inner event. Any other message, such as an exception, is passed on as it is.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::aws_event_stream::AwsEventStream;
use super::excerpt::{Excerpt, Kept};
use super::sink::{Sink, emit};
use crate::provider::json::SearchKey;

/// How the event begins that a `chunk` message becomes.
const CHUNK: &[u8] = br#"{"chunk":"#;

static BYTES: SearchKey = SearchKey::new(r#""bytes""#);

/// How much base64 is decoded at each end of a chunk whose middle is missing. It is well within
/// what an [`Excerpt`] keeps, and is a whole number of base64's groups of four.
const END_LEN: usize = 48 << 10;

#[derive(Default)]
pub(super) struct AwsChunks {
    messages: AwsEventStream,
    buffers: Buffers,
}

/// These are kept from one chunk to the next, so that a chunk costs no allocation.
#[derive(Default)]
struct Buffers {
    decoded: Vec<u8>,
    inner: Excerpt,
}

impl AwsChunks {
    pub(super) fn push(&mut self, bytes: &[u8], event: &mut Excerpt, sink: &mut impl Sink) {
        self.messages.push(bytes, event, &mut Unwrap { buffers: &mut self.buffers, sink });
    }

    /// True unless the last byte was the last of a message.
    pub(super) fn is_unclosed(&self) -> bool {
        self.messages.is_unclosed()
    }
}

/// Stands before a sink, and takes each inner event out of its chunk.
struct Unwrap<'a, S> {
    buffers: &'a mut Buffers,
    sink: &'a mut S,
}

impl<S: Sink> Sink for Unwrap<'_, S> {
    fn event(&mut self, event: &mut Excerpt) {
        let Buffers { decoded, inner } = &mut *self.buffers;
        let message = event.view();
        if decode(message, decoded).is_none() {
            return self.sink.event(event);
        }
        inner.push_line(Kept { bytes: decoded, ..message });
        emit(inner, self.sink);
    }

    fn error_follows(&mut self) {
        self.sink.error_follows();
    }

    fn foreign(&mut self) {
        self.sink.foreign();
    }
}

/// Puts the inner event in `decoded`. `None` if `message` is no chunk, or has no base64.
fn decode(message: Kept<'_>, decoded: &mut Vec<u8>) -> Option<()> {
    let base64 = BYTES.strings(message.bytes.strip_prefix(CHUNK)?).next()?;
    decoded.clear();
    if !message.is_clipped {
        return STANDARD.decode_vec(base64, decoded).ok();
    }
    // The gap may be within a group, so the groups after it are counted from the end.
    let (start, rest) = base64.split_at_checked(END_LEN)?;
    STANDARD.decode_vec(start, decoded).ok()?;
    STANDARD.decode_vec(&rest[rest.len().checked_sub(END_LEN)?..], decoded).ok()
}
