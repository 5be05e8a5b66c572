//! The prefixes of the prompts that an account has lately sent.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::api::Prefix;

/// How long a prefix stays after its last use, as at Anthropic by default.
const LIFETIME: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(crate) struct PromptCache {
    /// When each prefix expires, by its digest.
    expiries: HashMap<u64, Duration>,
    /// Every use in order of time, so that what has expired is found without a search.
    uses: VecDeque<Use>,
}

struct Use {
    digest: u64,
    expires: Duration,
}

impl PromptCache {
    /// The size of the longest of these prefixes that is cached.
    pub(crate) fn longest(&self, prefixes: &[Prefix], now: Duration) -> u64 {
        let is_cached = |prefix: &&Prefix| {
            self.expiries.get(&prefix.digest).is_some_and(|&expires| expires > now)
        };
        prefixes.iter().rfind(is_cached).map_or(0, |prefix| prefix.tokens)
    }

    /// Caches the prefixes of a call that was admitted, or renews them.
    pub(crate) fn keep(&mut self, prefixes: &[Prefix], now: Duration) {
        while let Some(old) = self.uses.pop_front_if(|old| old.expires <= now) {
            if self.expiries.get(&old.digest) == Some(&old.expires) {
                self.expiries.remove(&old.digest);
            }
        }
        let expires = now + LIFETIME;
        for &Prefix { digest, .. } in prefixes {
            self.expiries.insert(digest, expires);
            self.uses.push_back(Use { digest, expires });
        }
    }
}
