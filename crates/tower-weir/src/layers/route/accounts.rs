//! Remembering which member made a stored response, a file, a container or encrypted reasoning.
//!
//! Only that member's account knows such a thing, so a call that refers to it must go there. What is
//! forgotten, or was made by another process, is found again by asking the members in turn.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use quick_cache::sync::Cache;

use crate::call::{Member, Observer, Reply};
use crate::provider::{Ending, Fingerprint, Format, ReferenceReader};
use crate::support::setting::Count;

/// A response names two to five things, so this covers the last 25,000 or so, in about 6 MB.
pub(super) const DEFAULT_REFERENCES: Count = Count(100_000);

pub(super) struct Accounts {
    pub(super) capacity: Count,
    /// Made on first use, since most programs refer to nothing.
    makers: OnceLock<Cache<Fingerprint, Arc<Member>>>,
}

impl Accounts {
    pub(super) fn new(capacity: Count) -> Arc<Self> {
        Arc::new(Self { capacity, makers: OnceLock::new() })
    }

    /// The member that made what a request refers to.
    pub(super) fn maker_of(&self, references: &[Fingerprint]) -> Option<Arc<Member>> {
        let makers = self.makers.get()?;
        references.iter().find_map(|reference| makers.get(reference))
    }

    /// `member` has answered a request with these references. The first to know a thing is kept, or
    /// a caller could move another's conversation by quoting its id.
    pub(super) fn note(&self, references: &[Fingerprint], member: &Arc<Member>) {
        for reference in references {
            let makers = self.makers.get_or_init(|| Cache::new(self.capacity.as_usize()));
            if !makers.contains_key(reference) {
                makers.insert(*reference, member.clone());
            }
        }
    }

    /// Notes all that `reply` names as made by `member`.
    pub(super) fn follow(
        self: &Arc<Self>,
        reply: &mut Reply,
        member: &Arc<Member>,
        format: &Format,
    ) {
        if let Some(reader) = ReferenceReader::new(format) {
            reply.observe(Noter { accounts: self.clone(), member: member.clone(), reader });
        }
    }
}

struct Noter {
    accounts: Arc<Accounts>,
    member: Arc<Member>,
    reader: ReferenceReader,
}

impl Observer for Noter {
    fn data(&mut self, data: &Bytes) {
        self.accounts.note(&self.reader.read(data), &self.member);
    }

    fn end(&mut self, _: &Ending) {
        self.accounts.note(&self.reader.finish(), &self.member);
    }
}
