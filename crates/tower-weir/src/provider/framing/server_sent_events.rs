//! Server-sent events, as the HTML standard defines them.
//!
//! An event is the text of its `data:` lines, and an empty line ends it. Its name matters only if
//! it is `error`, since the providers repeat every other name within the data.

use super::excerpt::{Excerpt, Kept};
use super::lines::Lines;
use super::sink::{Sink, emit};

/// How the lines begin that the standard allows: a comment, a field, or a byte order mark.
const LINE_STARTS: [&[u8]; 6] =
    [b":", b"data:", b"event:", b"id:", b"retry:", "\u{feff}".as_bytes()];

#[derive(Default)]
pub(super) struct ServerSentEvents {
    lines: Lines,
    /// Within JSON that has no `data:` before its lines. Some servers report an error that way.
    in_bare_json: bool,
}

impl ServerSentEvents {
    pub(super) fn push(&mut self, bytes: &[u8], event: &mut Excerpt, sink: &mut impl Sink) {
        self.lines.push(bytes, |line| {
            if line.bytes.is_empty() {
                self.in_bare_json = false;
                emit(event, sink);
            } else if let Some(data) = line.bytes.strip_prefix(b"data:") {
                event.push_line(Kept { bytes: data.trim_ascii_start(), ..line });
            } else if names_an_error(line.bytes) {
                sink.error_follows();
            } else if self.in_bare_json || line.bytes.starts_with(b"{") {
                self.in_bare_json = true;
                event.push_line(line);
            } else if !may_be_field(line.bytes.trim_ascii()) {
                sink.foreign();
            }
        });
    }
}

fn names_an_error(line: &[u8]) -> bool {
    line.strip_prefix(b"event:").is_some_and(|name| name.trim_ascii() == b"error")
}

/// True for a comment or a field of an event, or for as much of one as came before a cut.
fn may_be_field(line: &[u8]) -> bool {
    LINE_STARTS.iter().any(|start| line.starts_with(start) || start.starts_with(line))
}
