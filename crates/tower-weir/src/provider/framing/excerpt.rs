//! A buffer for one event, which holds a bounded part of it however long it is.
//!
//! An answer may hold megabytes of images or vectors. What we read of it stands near its two ends,
//! so the middle is dropped as it passes.

/// The bytes that are kept from the start, where an event has its type, its model and its error.
/// With the tail, this holds a text answer of about 60,000 tokens whole.
const HEAD: usize = 192 << 10;
/// The bytes that are kept from the end. The usage stands there, and other fields may follow it.
const TAIL: usize = 64 << 10;

/// What was kept of a run of bytes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Kept<'a> {
    pub(crate) bytes: &'a [u8],
    /// The middle of the run is missing.
    pub(crate) is_clipped: bool,
}

impl<'a> Kept<'a> {
    /// A run of which nothing is missing.
    pub(crate) fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, is_clipped: false }
    }
}

/// A run of bytes of any length, in bounded memory: of a long one, only the two ends are kept.
///
/// What is kept does not depend on how the bytes were cut into pieces.
#[derive(Default)]
pub(crate) struct Excerpt {
    bytes: Vec<u8>,
    is_clipped: bool,
}

impl Excerpt {
    /// The longest run that is kept whole.
    pub(crate) const WHOLE: usize = HEAD + TAIL;

    pub(crate) fn push(&mut self, piece: &[u8]) {
        let (head, rest) = piece.split_at(piece.len().min(HEAD.saturating_sub(self.bytes.len())));
        self.bytes.extend_from_slice(head);
        if !rest.is_empty() {
            self.is_clipped |= rest.len() > TAIL;
            self.bytes.extend_from_slice(&rest[rest.len().saturating_sub(TAIL)..]);
            // Clipping only now and then keeps the cost for each byte constant.
            self.clip_beyond(Self::WHOLE + TAIL);
        }
    }

    /// Adds a line, with a line break before it unless it is the first.
    pub(super) fn push_line(&mut self, line: Kept<'_>) {
        if !self.is_empty() {
            self.push(b"\n");
        }
        self.push(line.bytes);
        self.is_clipped |= line.is_clipped;
    }

    /// What has been kept so far.
    pub(crate) fn view(&mut self) -> Kept<'_> {
        self.clip_beyond(Self::WHOLE);
        Kept { bytes: &self.bytes, is_clipped: self.is_clipped }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.is_clipped = false;
    }

    fn clip_beyond(&mut self, len: usize) {
        if self.bytes.len() > len {
            self.bytes.drain(HEAD..self.bytes.len() - TAIL);
            self.is_clipped = true;
        }
    }
}
