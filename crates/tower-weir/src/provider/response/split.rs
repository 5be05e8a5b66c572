//! Splitting a body into events, however it is cut into frames.

use memchr::memchr2;

use super::excerpt::Excerpt;
use crate::provider::json::without_bom;

/// Is given each event. It may take the bytes by swapping them out.
pub(super) trait Sink {
    fn event(&mut self, event: &mut Excerpt);

    /// The next event is an error, whatever it holds.
    fn error_follows(&mut self);
}

pub(super) struct Splitter {
    framing: Framing,
    event: Excerpt,
}

pub(super) enum Framing {
    /// The whole body is one event.
    Document,
    /// Server-sent events.
    Events(Lines),
    /// A JSON value on each line.
    JsonLines(Lines),
    /// The objects of one JSON array.
    Array(Nesting),
}

#[derive(Default)]
pub(super) struct Lines {
    /// The start of a line whose end has not come yet.
    partial: Excerpt,
    after_cr: bool,
    /// Within JSON that has no `data:` before its lines, which is how Gemini reports an error.
    in_bare_json: bool,
}

#[derive(Default)]
pub(super) struct Nesting {
    depth: u64,
    in_string: bool,
    after_backslash: bool,
    is_open: bool,
}

impl Splitter {
    pub(super) fn new(framing: Framing) -> Self {
        Self { framing, event: Excerpt::default() }
    }

    pub(super) fn is_document(&self) -> bool {
        matches!(self.framing, Framing::Document)
    }

    /// True within an array that has not been closed.
    pub(super) fn is_unclosed(&self) -> bool {
        matches!(self.framing, Framing::Array(Nesting { is_open: true, .. }))
    }

    pub(super) fn push(&mut self, bytes: &[u8], sink: &mut impl Sink) {
        let event = &mut self.event;
        match &mut self.framing {
            Framing::Document => event.push(bytes),
            Framing::Events(lines) => lines.push(bytes, |line, is_clipped, in_bare_json| {
                event_line(line, is_clipped, in_bare_json, event, sink);
            }),
            Framing::JsonLines(lines) => lines.push(bytes, |line, is_clipped, _| {
                append(event, line, is_clipped);
                emit(event, sink);
            }),
            Framing::Array(nesting) => nesting.push(bytes, event, sink),
        }
    }

    /// Gives up what is left when no more will come.
    pub(super) fn flush(&mut self, sink: &mut impl Sink) {
        if let Framing::Events(_) | Framing::JsonLines(_) = self.framing {
            self.push(b"\n", sink);
        }
        emit(&mut self.event, sink);
    }
}

fn emit(event: &mut Excerpt, sink: &mut impl Sink) {
    if !event.is_empty() {
        sink.event(event);
        event.clear();
    }
}

fn append(event: &mut Excerpt, line: &[u8], is_clipped: bool) {
    if !event.is_empty() {
        event.push(b"\n");
    }
    event.push(line);
    if is_clipped {
        event.mark_clipped();
    }
}

fn event_line(
    line: &[u8],
    is_clipped: bool,
    in_bare_json: &mut bool,
    event: &mut Excerpt,
    sink: &mut impl Sink,
) {
    if line.is_empty() {
        *in_bare_json = false;
        emit(event, sink);
    } else if let Some(data) = line.strip_prefix(b"data:") {
        append(event, data.trim_ascii_start(), is_clipped);
    } else if line.strip_prefix(b"event:").is_some_and(|name| name.trim_ascii() == b"error") {
        sink.error_follows();
    } else if *in_bare_json || line.starts_with(b"{") {
        *in_bare_json = true;
        append(event, line, is_clipped);
    }
}

impl Lines {
    fn push(&mut self, mut bytes: &[u8], mut on_line: impl FnMut(&[u8], bool, &mut bool)) {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = if first == b'\n' { Some(0) } else { memchr2(b'\n', b'\r', bytes) };
            let Some(end) = end else { return self.partial.push(bytes) };
            if self.partial.is_empty() && end <= Excerpt::WHOLE {
                on_line(without_bom(&bytes[..end]), false, &mut self.in_bare_json);
            } else {
                self.partial.push(&bytes[..end]);
                let (line, is_clipped) = self.partial.view();
                on_line(without_bom(line), is_clipped, &mut self.in_bare_json);
                self.partial.clear();
            }
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
    }
}

impl Nesting {
    fn push(&mut self, bytes: &[u8], event: &mut Excerpt, sink: &mut impl Sink) {
        let mut start = 0;
        for (at, &byte) in bytes.iter().enumerate() {
            if self.in_string {
                self.in_string = self.after_backslash || byte != b'"';
                self.after_backslash = !self.after_backslash && byte == b'\\';
                continue;
            }
            match (byte, self.depth) {
                (b'[' | b']', 0) => self.is_open = byte == b'[',
                (b'{', 0) => (self.depth, start) = (1, at),
                (_, 0) => {}
                (b'"', _) => self.in_string = true,
                (b'{', _) => self.depth += 1,
                (b'}', 1) => {
                    self.depth = 0;
                    event.push(&bytes[start..=at]);
                    emit(event, sink);
                }
                (b'}', _) => self.depth -= 1,
                _ => {}
            }
        }
        if self.depth > 0 {
            event.push(&bytes[start..]);
        }
    }
}
