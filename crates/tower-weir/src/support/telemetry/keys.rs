//! The keys of the series that have been reported to.
//!
//! Making a key allocates its labels and hashes all their text, and a recorder copies them once more
//! unless they are static. That costs several times what the report itself does. Names and labels are
//! static and bounded, so each key is made once and kept for ever, and is found by their addresses.

use std::sync::LazyLock;

use dashmap::DashMap;
use foldhash::fast::RandomState;
use metrics::{Key, Label};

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

pub(super) fn with_key<T>(
    name: &'static str,
    labels: &[(&'static str, &'static str)],
    read: impl FnOnce(&Key) -> T,
) -> T {
    static KEYS: LazyLock<DashMap<Series, &'static Key, RandomState>> =
        LazyLock::new(DashMap::default);
    let owned = || labels.iter().map(Label::from).collect::<Vec<_>>();
    if labels.len() > MOST_LABELS {
        return read(&Key::from_parts(name, owned()));
    }
    let mut texts = [name].into_iter().chain(labels.iter().map(|&(_, value)| value));
    let series: Series = std::array::from_fn(|_| texts.next().map(Text::of));
    let make = || &*Box::leak(Box::new(Key::from_static_parts(name, owned().leak())));
    let kept = KEYS.get(&series).map(|key| *key);
    read(kept.unwrap_or_else(|| *KEYS.entry(series).or_insert_with(make)))
}
