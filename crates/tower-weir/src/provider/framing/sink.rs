//! The receiver of the events that a body is split into.

use super::excerpt::Excerpt;

/// Is given each event of a body, in order.
pub(crate) trait Sink {
    /// Reads an event. It may keep the bytes by swapping them for an excerpt of its own.
    fn event(&mut self, event: &mut Excerpt);

    /// The framing says that the next event is an error, whatever it holds.
    fn error_follows(&mut self);

    /// Some bytes were no part of any event, so the body may be in another format altogether.
    fn foreign(&mut self);
}

/// Gives `event` to `sink` unless it is empty, and clears it for the next one.
pub(super) fn emit(event: &mut Excerpt, sink: &mut impl Sink) {
    if !event.is_empty() {
        sink.event(event);
        event.clear();
    }
}
