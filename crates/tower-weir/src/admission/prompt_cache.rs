//! What a lane's provider is likely to have in its prompt cache.
//!
//! The lane remembers the fingerprints of the prefixes that it has sent, for as long as providers
//! keep them. Memory is bounded by keeping two generations: when the newer is full or old, the older
//! is dropped. A prefix that is still in use is entered anew with each call, and so is never lost.

use std::collections::HashMap;
use std::time::Duration;

use crate::provider::{Fingerprint, Prefix, Prefixes};
use crate::support::clock::Time;
use crate::support::setting::Count;

/// Providers keep a prefix for at least this long after its last use.
const LIFETIME: Duration = Duration::from_secs(300);
/// The default bound on the prefixes of one lane, which then take about 8 MB. A call adds only those
/// that are new, so this covers the last five minutes of a hundred calls a second or so.
pub(crate) const DEFAULT_PREFIXES: Count = Count(200_000);
/// A prefix from which this many prompts have branched off is common, as a system prompt is. If it
/// drew calls, one member would begin every conversation, and have to give them up once they are
/// long and dear to move. Another member can cache it too, for the price of one call in this many.
const COMMON: u8 = 8;

#[derive(Debug)]
pub(crate) struct PromptCache {
    newer: HashMap<Fingerprint, Sent>,
    older: HashMap<Fingerprint, Sent>,
    newer_began: Time,
    generation_len: usize,
}

/// When a prefix was last sent.
#[derive(Clone, Copy, Debug)]
struct Sent {
    /// In seconds, which keeps an entry small.
    at: u32,
    /// A provider has cached a prompt only once it has begun to answer it.
    is_answered: bool,
    /// The prompts of which this was the longest known prefix.
    branches: u8,
}

/// How much of a prompt a provider has lately seen. More is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seen {
    /// It has had the caller's own cache key, which says more than we can tell from the prompt.
    pub(crate) has_cache_key: bool,
    /// The estimated length of the longest prefix, or zero if that is a common one.
    pub(crate) tokens: u64,
}

impl PromptCache {
    pub(crate) fn new(max_prefixes: Count) -> Self {
        Self {
            newer: HashMap::new(),
            older: HashMap::new(),
            newer_began: Time::ZERO,
            generation_len: max_prefixes.as_usize().div_ceil(2),
        }
    }

    /// How much of a prompt has been sent, though perhaps only just now.
    pub(crate) fn seen(&self, prompt: &Prefixes, now: Time) -> Seen {
        let is_seen = |fingerprint: &Fingerprint| self.get(fingerprint, now).is_some();
        let longest = self.longest(prompt, now).filter(|(_, sent)| sent.branches < COMMON);
        Seen {
            has_cache_key: prompt.cache_key.as_ref().is_some_and(is_seen),
            tokens: longest.map_or(0, |(prefix, _)| prefix.tokens),
        }
    }

    /// The estimated length of the longest prefix that the provider has answered.
    pub(crate) fn cached(&self, prompt: &Prefixes, now: Time) -> u64 {
        let is_cached =
            |it: &&Prefix| self.get(&it.fingerprint, now).is_some_and(|it| it.is_answered);
        prompt.longest_first.iter().find(is_cached).map_or(0, |prefix| prefix.tokens)
    }

    /// The prompt is being sent.
    pub(crate) fn note_sent(&mut self, prompt: &Prefixes, now: Time) {
        let longest = self.longest(prompt, now);
        self.note(prompt, Sent { at: now.as_secs() as u32, is_answered: false, branches: 0 }, now);
        if let Some((prefix, _)) = longest
            && let Some(sent) = self.newer.get_mut(&prefix.fingerprint)
        {
            sent.branches = sent.branches.saturating_add(1);
        }
    }

    /// The provider has begun to answer a prompt that was sent at `sent_at`.
    pub(crate) fn note_answered(&mut self, prompt: &Prefixes, sent_at: Time, now: Time) {
        let sent = Sent { at: sent_at.as_secs() as u32, is_answered: true, branches: 0 };
        self.note(prompt, sent, now);
    }

    fn longest<'a>(&self, prompt: &'a Prefixes, now: Time) -> Option<(&'a Prefix, Sent)> {
        prompt.longest_first.iter().find_map(|it| Some((it, self.get(&it.fingerprint, now)?)))
    }

    fn get(&self, fingerprint: &Fingerprint, now: Time) -> Option<Sent> {
        let sent = self.newer.get(fingerprint).or_else(|| self.older.get(fingerprint));
        sent.copied().filter(|sent| now < Time::from_secs(sent.at.into()) + LIFETIME)
    }

    fn note(&mut self, prompt: &Prefixes, sent: Sent, now: Time) {
        let prefixes = prompt.longest_first.iter().map(|prefix| prefix.fingerprint);
        for fingerprint in prefixes.chain(prompt.cache_key) {
            let known = self.get(&fingerprint, now).unwrap_or(sent);
            let sent = Sent {
                at: sent.at.max(known.at),
                is_answered: sent.is_answered || known.is_answered,
                branches: known.branches,
            };
            if self.newer.len() >= self.generation_len || now >= self.newer_began + LIFETIME {
                self.older = std::mem::take(&mut self.newer);
                self.newer_began = now;
            }
            self.newer.insert(fingerprint, sent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_stays_cached_for_five_minutes_from_when_it_was_last_sent() {
        let prefix = Prefix { fingerprint: Fingerprint::default(), tokens: 2000 };
        let prompt = Prefixes { longest_first: [prefix].into(), cache_key: None };
        let (mut cache, at) = (PromptCache::new(DEFAULT_PREFIXES), Time::from_secs);
        cache.note_sent(&prompt, at(0));
        assert_eq!(cache.cached(&prompt, at(1)), 0);
        cache.note_answered(&prompt, at(0), at(2));
        cache.note_sent(&prompt, at(200));
        assert_eq!([499, 500].map(|now| cache.cached(&prompt, at(now))), [2000, 0]);
    }
}
