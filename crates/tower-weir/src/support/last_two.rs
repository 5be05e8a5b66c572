//! The last two distinct keys that were seen, each with a value.
//!
//! That is enough to answer "has anybody else done this lately?" for any key, in fixed memory,
//! however many keys there are.

use std::time::Duration;

use super::clock::Time;

#[derive(Debug)]
pub(crate) struct LastTwo<K, V = ()> {
    /// The newer one first.
    entries: [Option<Seen<K, V>>; 2],
}

#[derive(Debug)]
pub(crate) struct Seen<K, V> {
    pub(crate) key: K,
    pub(crate) value: V,
    pub(crate) at: Time,
}

impl<K: Copy + PartialEq, V> LastTwo<K, V> {
    pub(crate) fn note(&mut self, key: K, value: V, now: Time) {
        let newer = self.entries[0].replace(Seen { key, value, at: now });
        if let Some(other) = newer.filter(|seen| seen.key != key) {
            self.entries[1] = Some(other);
        } else {
            self.entries[1].take_if(|seen| seen.key == key);
        }
    }

    pub(crate) fn forget(&mut self, key: K) {
        for entry in &mut self.entries {
            entry.take_if(|seen| seen.key == key);
        }
    }

    /// Those that were seen no longer than `age` ago, the newer one first.
    pub(crate) fn within(&self, age: Duration, now: Time) -> impl Iterator<Item = &Seen<K, V>> {
        self.entries.iter().flatten().filter(move |seen| now <= seen.at + age)
    }

    /// The last of those that is not `key`.
    pub(crate) fn other_than(&self, key: K, age: Duration, now: Time) -> Option<&Seen<K, V>> {
        self.within(age, now).find(|seen| seen.key != key)
    }
}

impl<K, V> Default for LastTwo<K, V> {
    fn default() -> Self {
        Self { entries: [None, None] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_busy_key_does_not_push_out_another() {
        let (mut seen, minute) = (LastTwo::default(), Time::from_secs(60));
        "abaaa".chars().for_each(|key| seen.note(key, (), Time::ZERO));
        let other = |key, now| seen.other_than(key, minute, now).map(|seen| seen.key);
        assert_eq!([other('a', minute), other('b', minute)], [Some('b'), Some('a')]);
        assert_eq!(other('a', 2 * minute), None);
    }
}
