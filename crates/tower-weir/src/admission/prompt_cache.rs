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
}

/// How much of a prompt a provider has lately seen. More is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seen {
    /// It has had the caller's own cache key, which says more than we can tell from the prompt.
    pub(crate) has_cache_key: bool,
    /// The estimated length of the longest prefix.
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
        let longest = prompt.longest_first.iter().find(|prefix| is_seen(&prefix.fingerprint));
        Seen {
            has_cache_key: prompt.cache_key.as_ref().is_some_and(is_seen),
            tokens: longest.map_or(0, |prefix| prefix.tokens),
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
        self.note(prompt, Sent { at: now.as_secs() as u32, is_answered: false }, now);
    }

    /// The provider has begun to answer a prompt that was sent at `sent_at`.
    pub(crate) fn note_answered(&mut self, prompt: &Prefixes, sent_at: Time, now: Time) {
        self.note(prompt, Sent { at: sent_at.as_secs() as u32, is_answered: true }, now);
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
            };
            if self.newer.len() >= self.generation_len || now >= self.newer_began + LIFETIME {
                self.older = std::mem::take(&mut self.newer);
                self.newer_began = now;
            }
            self.newer.insert(fingerprint, sent);
        }
    }
}
