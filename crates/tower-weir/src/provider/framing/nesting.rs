//! Following the depth of JSON as it passes, without parsing or keeping it.
//!
//! Only braces, quotes and backslashes matter within an object, so the bytes between them are
//! skipped by a search. This finds where each outermost object ends, and whether all were closed.

use memchr::{memchr2, memchr3};

/// As much of an outermost object as one frame holds.
pub(super) struct Piece<'a> {
    pub(super) bytes: &'a [u8],
    /// The object ends with this piece.
    pub(super) is_last: bool,
}

#[derive(Default)]
pub(super) struct Nesting {
    /// Whether the first visible byte opened an object or an array.
    is_json: Option<bool>,
    /// How many objects are open.
    depth: u64,
    /// An array outside of all objects is open.
    in_array: bool,
    in_string: bool,
    after_backslash: bool,
}

impl Nesting {
    /// True within JSON that has not come to its end.
    pub(super) fn is_unclosed(&self) -> bool {
        self.is_json == Some(true) && (self.in_array || self.depth > 0)
    }

    /// Gives `on_piece` each piece of each outermost object.
    pub(super) fn push(&mut self, bytes: &[u8], mut on_piece: impl FnMut(Piece<'_>)) {
        let first = || bytes.iter().find(|byte| byte.is_ascii_graphic());
        self.is_json = self.is_json.or_else(|| first().map(|byte| b"{[".contains(byte)));
        let mut start = 0;
        let mut next = 0;
        while let Some(at) = self.next_of_note(&bytes[next..]).map(|skipped| next + skipped) {
            next = at + 1;
            match (bytes[at], self.depth) {
                _ if self.after_backslash => self.after_backslash = false,
                (b'"', _) => self.in_string = !self.in_string,
                (b'\\', _) => self.after_backslash = true,
                (b'[' | b']', 0) => self.in_array = bytes[at] == b'[',
                (b'{', 0) => {
                    self.depth = 1;
                    start = at;
                }
                (b'{', _) => self.depth += 1,
                (b'}', 1) => {
                    self.depth = 0;
                    on_piece(Piece { bytes: &bytes[start..next], is_last: true });
                }
                (b'}', 2..) => self.depth -= 1,
                _ => {}
            }
        }
        if self.depth > 0 {
            on_piece(Piece { bytes: &bytes[start..], is_last: false });
        }
    }

    /// The first byte that can change the state.
    fn next_of_note(&self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self { after_backslash: true, .. } => (!bytes.is_empty()).then_some(0),
            Self { in_string: true, .. } => memchr2(b'"', b'\\', bytes),
            Self { depth: 1.., .. } => memchr3(b'"', b'{', b'}', bytes),
            _ => bytes.iter().position(|byte| b"\"{[]".contains(byte)),
        }
    }
}
