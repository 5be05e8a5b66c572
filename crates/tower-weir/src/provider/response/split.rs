//! Splitting a body into events, however it is cut into frames.

use memchr::memchr2;

use super::excerpt::Excerpt;
use super::nesting::Nesting;
use crate::provider::json::without_bom;

/// Is given each event. It may take the bytes by swapping them out.
pub(super) trait Sink {
    fn event(&mut self, event: &mut Excerpt);

    /// The next event is an error, whatever it holds.
    fn error_follows(&mut self);

    /// A line was no part of any event.
    fn foreign(&mut self);
}

pub(super) struct Splitter {
    framing: Framing,
    event: Excerpt,
}

pub(super) enum Framing {
    /// The whole body is one event. If it is too long to keep, its nesting tells if it is whole.
    Document(Option<Nesting>),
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

impl Splitter {
    pub(super) fn new(framing: Framing) -> Self {
        Self { framing, event: Excerpt::default() }
    }

    pub(super) fn is_document(&self) -> bool {
        matches!(self.framing, Framing::Document(_))
    }

    /// True within an array or a long document that has not been closed.
    pub(super) fn is_unclosed(&self) -> bool {
        match &self.framing {
            Framing::Array(nesting) | Framing::Document(Some(nesting)) => nesting.is_unclosed(),
            _ => false,
        }
    }

    pub(super) fn push(&mut self, bytes: &[u8], sink: &mut impl Sink) {
        let event = &mut self.event;
        match &mut self.framing {
            Framing::Document(nesting) => {
                if nesting.is_none() && event.len() + bytes.len() > Excerpt::WHOLE {
                    nesting.insert(Nesting::default()).push(event.view().0, |_, _| {});
                }
                if let Some(nesting) = nesting {
                    nesting.push(bytes, |_, _| {});
                }
                event.push(bytes);
            }
            Framing::Events(lines) => lines.push(bytes, |line, is_clipped, in_bare_json| {
                event_line(line, is_clipped, in_bare_json, event, sink);
            }),
            Framing::JsonLines(lines) => lines.push(bytes, |line, is_clipped, _| {
                append(event, line, is_clipped);
                emit(event, sink);
            }),
            Framing::Array(nesting) => nesting.push(bytes, |piece, is_last| {
                event.push(piece);
                if is_last {
                    emit(event, sink);
                }
            }),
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
    } else if !may_be_field(line.trim_ascii()) {
        sink.foreign();
    }
}

/// True for a comment or a field of an event, or for as much of one as came before a cut.
fn may_be_field(line: &[u8]) -> bool {
    let starts: [&[u8]; _] = [b":", b"data:", b"event:", b"id:", b"retry:", "\u{feff}".as_bytes()];
    starts.iter().any(|start| line.starts_with(start) || start.starts_with(line))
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
