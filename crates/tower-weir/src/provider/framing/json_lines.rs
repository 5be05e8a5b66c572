//! A stream with one JSON value on each line, also known as NDJSON. Empty lines are skipped.

use super::excerpt::Excerpt;
use super::lines::Lines;
use super::sink::{Sink, emit};

#[derive(Default)]
pub(super) struct JsonLines {
    lines: Lines,
}

impl JsonLines {
    pub(super) fn push(&mut self, bytes: &[u8], event: &mut Excerpt, sink: &mut impl Sink) {
        self.lines.push(bytes, |line| {
            event.push_line(line);
            emit(event, sink);
        });
    }
}
