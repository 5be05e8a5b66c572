//! A small table whose entries expire, for what is known about single callers.
//!
//! Anyone can invent a new credential for each call, so the table has a fixed bound. When it is
//! full, the entry that would expire first makes room. Losing one is harmless: its caller is then
//! treated like any other until it shows again that it differs.

use std::collections::HashMap;
use std::hash::Hash;

use super::clock::Time;

/// Only callers in trouble have entries, and far fewer than this are in trouble at once. A full
/// table takes a few microseconds to search.
const CAPACITY: usize = 1024;

/// It takes no memory until something is inserted.
#[derive(Debug)]
pub(crate) struct Expiring<K, V> {
    entries: HashMap<K, Entry<V>>,
}

#[derive(Debug)]
struct Entry<V> {
    value: V,
    expires: Time,
}

impl<K: Copy + Eq + Hash, V> Expiring<K, V> {
    pub(crate) fn get(&mut self, key: K, now: Time) -> Option<&mut V> {
        if self.entries.get(&key)?.expires <= now {
            self.entries.remove(&key);
        }
        self.entries.get_mut(&key).map(|entry| &mut entry.value)
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        // Most tables are empty, and this spares their callers the hash.
        if self.entries.is_empty() {
            return None;
        }
        self.entries.remove(&key).map(|entry| entry.value)
    }

    /// Makes an entry last at least until `expires`.
    pub(crate) fn keep_until(&mut self, key: K, expires: Time) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.expires = entry.expires.max(expires);
        }
    }

    /// Every entry, including any that has expired and is yet to be cleared out.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut V)> {
        self.entries.iter_mut().map(|(&key, entry)| (key, &mut entry.value))
    }

    /// The value under `key`. If there is none, it is made, and lasts until `expires`.
    pub(crate) fn get_or_insert(
        &mut self,
        key: K,
        expires: Time,
        now: Time,
        make: impl FnOnce() -> V,
    ) -> &mut V {
        if self.entries.get(&key).is_none_or(|entry| entry.expires <= now) {
            self.entries.remove(&key);
            self.make_room(now);
        }
        &mut self.entries.entry(key).or_insert_with(|| Entry { value: make(), expires }).value
    }

    /// Clears out what has expired before the table would grow, so that it stays as small as it can.
    fn make_room(&mut self, now: Time) {
        if self.entries.len() >= self.entries.capacity().min(CAPACITY) {
            self.entries.retain(|_, entry| entry.expires > now);
        }
        if self.entries.len() >= CAPACITY
            && let Some((&first, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.expires)
        {
            self.entries.remove(&first);
        }
    }
}

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn at(seconds: u64) -> Time {
        Time::from_secs(seconds)
    }

    #[test]
    fn an_entry_lasts_until_it_expires() {
        let mut table = Expiring::default();
        table.get_or_insert('a', at(10), at(0), || 1);
        assert_eq!(*table.get_or_insert('a', at(19), at(9), || 2), 1);
        assert_eq!(*table.get_or_insert('a', at(20), at(10), || 3), 3);
    }

    #[test]
    fn a_full_table_drops_what_would_expire_first() {
        let mut table = Expiring::default();
        table.get_or_insert(0, at(86_400), at(0), || "kept");
        for key in 1..3 * CAPACITY {
            table.get_or_insert(key, at(60), at(0), || "junk");
        }
        assert_eq!(table.entries.len(), CAPACITY);
        assert_eq!(*table.get_or_insert(0, at(60), at(0), || "lost"), "kept");
    }
}
