//! Fingerprints of a prompt's beginnings, which tell where a provider is likely to have it cached.
//!
//! A provider caches a prompt from its start: the tools and instructions, and then the messages in
//! order. So the scan chains a digest over the texts of the conversation, and notes it at the end of
//! each message. Only texts go into it, since clients move their cache markers from turn to turn.
//!
//! Two calls share a prefix only if both have noted it, and a conversation can have thousands of
//! messages. So the notes are thinned out by a rule that depends on nothing but the prefix itself.
//! The last few are all kept, as that is where the next turn of a conversation will match.

use std::collections::VecDeque;

use crate::provider::fingerprint::Fingerprint;
use crate::provider::text;

/// A shorter prefix is not worth choosing a member for. Hosted providers cache 1,024 tokens and up.
const SHORTEST: u64 = 256;
/// Each prefix that is kept for good is longer than the one before by one in this many parts. So a
/// prompt of a million tokens has under forty.
const GROWTH: u64 = 4;
/// How many of the last prefixes are kept beside those. A turn of an agent adds fewer messages.
const LAST: usize = 16;

/// The beginning of a prompt.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Prefix {
    pub(crate) fingerprint: Fingerprint,
    /// Its estimated length.
    pub(crate) tokens: u64,
}

/// Gathers the prefixes of one request while it is scanned.
#[derive(Default)]
pub(super) struct PrefixScan {
    /// The value that is being scanned, or was last.
    current: Section,
    /// The list of messages, once it has been scanned.
    conversation: Option<Section>,
    /// All else. It comes first in the model's input, wherever it stands in the JSON.
    preamble: Chain,
    cache_key: Option<Fingerprint>,
}

/// The value of one of the request's keys.
#[derive(Default)]
struct Section {
    chain: Chain,
    has_role: bool,
    is_conversation: bool,
    kept: Vec<Chain>,
    last: VecDeque<Chain>,
}

/// Some texts in a row.
#[derive(Clone, Copy, Default, PartialEq)]
struct Chain {
    fingerprint: Fingerprint,
    /// In the unit of `text::weight`.
    weight: u64,
}

impl PrefixScan {
    /// The value of another key begins.
    pub(super) fn begin_section(&mut self) {
        let ended = std::mem::take(&mut self.current);
        if ended.is_conversation && self.conversation.is_none() {
            self.conversation = Some(ended);
        } else {
            self.add_to_preamble(ended.chain);
        }
    }

    /// Adds a text or a piece of media to the current section.
    pub(super) fn add(&mut self, text: &str, weight: u64) {
        let chain = &mut self.current.chain;
        *chain = Chain { fingerprint: chain.fingerprint.then(text), weight: chain.weight + weight };
    }

    /// Adds the JSON of the tools, or of a schema.
    pub(super) fn add_definitions(&mut self, json: &str, weight: u64) {
        self.add_to_preamble(Chain { fingerprint: Fingerprint::of(json), weight });
    }

    /// A speaker is named, so the list that this stands in is the conversation.
    pub(super) fn note_role(&mut self) {
        self.current.has_role = true;
    }

    /// A message has ended, or a part of one. `is_message` if it is an item of the section itself.
    pub(super) fn end_item(&mut self, is_message: bool) {
        let section = &mut self.current;
        section.is_conversation |= is_message && section.has_role;
        let (chain, kept) = (section.chain, section.kept.last().copied().unwrap_or_default());
        if chain.weight
            >= kept.weight + (kept.weight / GROWTH).max(text::weight_of_tokens(SHORTEST))
        {
            section.kept.push(chain);
        } else if chain != kept && section.last.back() != Some(&chain) {
            if section.last.len() == LAST {
                section.last.pop_front();
            }
            section.last.push_back(chain);
        }
    }

    /// The caller has named the calls that share a prefix.
    pub(super) fn note_cache_key(&mut self, key: &str) {
        self.cache_key = Some(Fingerprint::of(key));
    }

    pub(super) fn finish(mut self) -> Prefixes {
        let conversation = match self.conversation.take() {
            Some(conversation) => {
                self.add_to_preamble(self.current.chain);
                conversation
            }
            None => std::mem::take(&mut self.current),
        };
        let ends = [Chain::default(), conversation.chain];
        let chains = conversation.kept.into_iter().chain(conversation.last).chain(ends);
        let mut list: Vec<_> = chains
            .map(|chain| Prefix {
                fingerprint: self.preamble.fingerprint.then(chain.fingerprint),
                tokens: text::tokens(self.preamble.weight + chain.weight),
            })
            .filter(|prefix| prefix.tokens >= SHORTEST)
            .collect();
        list.sort_unstable_by_key(|prefix| std::cmp::Reverse(prefix.tokens));
        list.dedup_by_key(|prefix| prefix.fingerprint);
        Prefixes { longest_first: list.into(), cache_key: self.cache_key }
    }

    fn add_to_preamble(&mut self, chain: Chain) {
        self.preamble.fingerprint = self.preamble.fingerprint.beside(chain.fingerprint);
        self.preamble.weight += chain.weight;
    }
}

/// What a provider's prompt cache could know a request by.
#[derive(Debug, Default)]
pub(crate) struct Prefixes {
    pub(crate) longest_first: Box<[Prefix]>,
    /// The name that the caller has given to all calls that share a prefix with this one.
    pub(crate) cache_key: Option<Fingerprint>,
}
