//! The keys of the series that a thread has reported to.
//!
//! Making a key allocates its labels and hashes all their text, which costs several times what the
//! report itself does. Names and labels are static and bounded, so each key is made once, and is then
//! found by their addresses.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use metrics::{Key, Label};

use super::metric::Labels;

/// No metric has more labels than this. A key with more is made anew each time.
const MOST_LABELS: usize = 3;

/// The metric's name and its labels' values. A metric's labels always have the same names.
type Series = [Option<Text>; 1 + MOST_LABELS];

/// Two static strings with the same address and length are equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Text {
    address: usize,
    len: usize,
}

impl Text {
    fn of(text: &'static str) -> Self {
        Self { address: text.as_ptr().addr(), len: text.len() }
    }
}

thread_local! {
    static KEYS: RefCell<HashMap<Series, Rc<Key>>> = RefCell::default();
}

pub(super) fn with_key<T>(name: &'static str, labels: Labels<'_>, read: impl Fn(&Key) -> T) -> T {
    let make = || Key::from_parts(name, labels.iter().map(Label::from).collect::<Vec<_>>());
    if labels.len() > MOST_LABELS {
        return read(&make());
    }
    let mut texts = [name].into_iter().chain(labels.iter().map(|&(_, value)| value));
    let series: Series = std::array::from_fn(|_| texts.next().map(Text::of));
    let kept = KEYS
        .try_with(|keys| keys.borrow_mut().entry(series).or_insert_with(|| make().into()).clone());
    match kept {
        Ok(key) => read(&key),
        // A call can be dropped while its thread ends.
        Err(_) => read(&make()),
    }
}
