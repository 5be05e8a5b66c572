/// An event's type, model and error stand near its start, and its usage near one of its ends.
const HEAD: usize = 192 << 10;
const TAIL: usize = 64 << 10;

/// A run of bytes of any length, in bounded memory: of a long one, only the two ends are kept.
///
/// What is kept does not depend on how the bytes were cut into pieces.
#[derive(Default)]
pub(super) struct Excerpt {
    bytes: Vec<u8>,
    is_clipped: bool,
}

impl Excerpt {
    /// The longest run that is kept whole.
    pub(super) const WHOLE: usize = HEAD + TAIL;

    pub(super) fn push(&mut self, piece: &[u8]) {
        let (head, rest) = piece.split_at(piece.len().min(HEAD.saturating_sub(self.bytes.len())));
        self.bytes.extend_from_slice(head);
        if !rest.is_empty() {
            self.is_clipped |= rest.len() > TAIL;
            self.bytes.extend_from_slice(&rest[rest.len().saturating_sub(TAIL)..]);
            // Clipping only now and then keeps the cost for each byte constant.
            self.clip_beyond(Self::WHOLE + TAIL);
        }
    }

    /// The bytes kept, and whether their middle is missing.
    pub(super) fn view(&mut self) -> (&[u8], bool) {
        self.clip_beyond(Self::WHOLE);
        (&self.bytes, self.is_clipped)
    }

    pub(super) fn mark_clipped(&mut self) {
        self.is_clipped = true;
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) fn clear(&mut self) {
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
