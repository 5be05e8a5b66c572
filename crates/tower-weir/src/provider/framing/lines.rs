//! Splitting bytes into lines, for the kinds of stream that are made of them.
//!
//! A line ends with LF, CR or both. One that lies within a frame is passed on where it stands, and
//! only one that spans frames is copied.

use memchr::memchr2;

use super::excerpt::{Excerpt, Kept};
use crate::provider::json::without_bom;

#[derive(Default)]
pub(super) struct Lines {
    /// The start of a line whose end has not come yet.
    partial: Excerpt,
    /// The last line ended with a CR, so an LF that comes next is part of that ending.
    after_cr: bool,
}

impl Lines {
    /// Gives `on_line` each line that `bytes` complete, without its ending.
    pub(super) fn push(&mut self, mut bytes: &[u8], mut on_line: impl FnMut(Kept<'_>)) {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            // Every other line of server-sent events is empty, and needs no search.
            let end = if first == b'\n' { Some(0) } else { memchr2(b'\n', b'\r', bytes) };
            let Some(end) = end else { return self.partial.push(bytes) };
            if self.partial.is_empty() && end <= Excerpt::WHOLE {
                on_line(Kept::whole(without_bom(&bytes[..end])));
            } else {
                self.partial.push(&bytes[..end]);
                let line = self.partial.view();
                on_line(Kept { bytes: without_bom(line.bytes), ..line });
                self.partial.clear();
            }
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
    }
}
