//! Following the depth of JSON as it passes, without parsing or keeping it.

use memchr::{memchr2, memchr3};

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
    pub(super) fn is_unclosed(&self) -> bool {
        self.is_json == Some(true) && (self.in_array || self.depth > 0)
    }

    /// Gives `on_piece` each piece of each outermost object, and says if it is the object's last.
    pub(super) fn push(&mut self, bytes: &[u8], mut on_piece: impl FnMut(&[u8], bool)) {
        let first = || bytes.iter().find(|byte| byte.is_ascii_graphic());
        self.is_json = self.is_json.or_else(|| first().map(|byte| b"{[".contains(byte)));
        let (mut start, mut next) = (0, 0);
        while let Some(at) = self.next_of_note(&bytes[next..]).map(|skipped| next + skipped) {
            next = at + 1;
            match (bytes[at], self.depth) {
                _ if self.after_backslash => self.after_backslash = false,
                (b'"', _) => self.in_string = !self.in_string,
                (b'\\', _) => self.after_backslash = true,
                (b'[' | b']', 0) => self.in_array = bytes[at] == b'[',
                (b'{', 0) => (self.depth, start) = (1, at),
                (b'{', _) => self.depth += 1,
                (b'}', 1) => {
                    self.depth = 0;
                    on_piece(&bytes[start..next], true);
                }
                (b'}', 2..) => self.depth -= 1,
                _ => {}
            }
        }
        if self.depth > 0 {
            on_piece(&bytes[start..], false);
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
