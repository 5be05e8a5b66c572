//! One event of a stream or one plain body, and what can be found in it.
//!
//! An [`Event`] is parsed once. The keys that some vocabulary has declared are kept, and their
//! values stay unparsed until they are asked for. Of a very long event only the two ends are in
//! memory, so each [`EventKey`] also says at which end to search for it.

use std::borrow::Cow;

use arrayvec::ArrayVec;
use memchr::memmem;

use super::counts::Counts;
use crate::provider::json::{Cursor, Field, Malformed};
use crate::provider::usage::Usage;

/// How far into a clipped event a key counts as being near the start. The ids and names that come
/// before the content fit in this, and further in the same keys may belong to the content.
const NEAR_START: usize = 512;

/// This many keys of an event are kept whether or not they are declared, which is quicker than
/// finding out. Most events have no more.
const UNCHECKED_KEYS: usize = 12;

/// A key at the top level of an event.
#[derive(Clone, Copy)]
pub(crate) struct EventKey {
    pub(crate) name: &'static str,
    place: Place,
}

/// Where a key is searched for in an event whose middle is missing.
#[derive(Clone, Copy)]
enum Place {
    Start,
    End,
    EitherEnd,
    Nowhere,
}

impl EventKey {
    /// A key that comes before the content.
    pub(crate) const fn near_start(name: &'static str) -> Self {
        Self { name, place: Place::Start }
    }

    /// A key whose last occurrence in an event is the one that counts.
    pub(crate) const fn near_end(name: &'static str) -> Self {
        Self { name, place: Place::End }
    }

    /// A key that some servers put before the content, and others after it.
    pub(crate) const fn near_either_end(name: &'static str) -> Self {
        Self { name, place: Place::EitherEnd }
    }

    /// A key that cannot be found reliably in a clipped event, and is absent from one.
    pub(crate) const fn if_whole(name: &'static str) -> Self {
        Self { name, place: Place::Nowhere }
    }
}

/// An event that is a JSON object, or an object that is nested in one.
pub(crate) struct Event<'a> {
    bytes: &'a [u8],
    is_clipped: bool,
    entries: ArrayVec<Entry<'a>, { UNCHECKED_KEYS + Event::MAX_KEYS }>,
}

struct Entry<'a> {
    name: &'a str,
    value: Field<'a>,
}

impl<'a> Event<'a> {
    /// The most distinct keys that the vocabularies of one call may declare. They are kept on the
    /// stack, and a test checks that every dialect stays within this.
    pub(crate) const MAX_KEYS: usize = 32;

    /// Parses `bytes`, which hold one object and nothing else.
    pub(crate) fn parse(bytes: &'a [u8], keys: impl Keys) -> Result<Self, Malformed> {
        let (mut event, mut cursor) = (Self::empty(bytes), Cursor::new(bytes));
        event.collect(&mut cursor, keys)?;
        cursor.end().map(|()| event)
    }

    /// Parses the object that `bytes` start with, whatever follows it.
    pub(crate) fn parse_start(bytes: &'a [u8], keys: impl Keys) -> Result<Self, Malformed> {
        let mut event = Self::empty(bytes);
        event.collect(&mut Cursor::new(bytes), keys).map(|()| event)
    }

    fn collect(&mut self, cursor: &mut Cursor<'a>, keys: impl Keys) -> Result<(), Malformed> {
        cursor.fields(|cursor, name| {
            let declared = || keys.clone().map(|key| key.name).find(|&known| known == name);
            let is_repeated = self.entry(&name).is_some();
            // Clients differ on which of two values counts, so we trust neither.
            if is_repeated && declared().is_some() {
                return Err(Malformed::Invalid);
            }
            let kept = match name {
                Cow::Borrowed(name) if self.entries.len() < UNCHECKED_KEYS => Some(name),
                _ => declared(),
            };
            let value = cursor.skip()?.map(Field::of);
            // A value that is not Unicode spoils the event only if it might be read.
            match (kept, value) {
                // There is room for every key that is declared.
                (Some(name), Some(value)) => _ = self.entries.try_push(Entry { name, value }),
                (_, None) if declared().is_some() => return Err(Malformed::Invalid),
                _ => {}
            }
            Ok(())
        })
    }

    /// An event whose middle is missing. Its keys are searched for when they are asked for.
    pub(crate) fn clipped(bytes: &'a [u8]) -> Self {
        Self { is_clipped: true, ..Self::empty(bytes) }
    }

    /// The value of `key`, which has to be among a vocabulary's `event_keys`.
    // Inlined, a name is compared as a constant, with no call.
    #[inline]
    pub(crate) fn get(&self, key: EventKey) -> Field<'a> {
        if self.is_clipped {
            return self.search(key);
        }
        self.entry(key.name).map(|entry| entry.value).unwrap_or_default()
    }

    #[cold]
    fn search(&self, key: EventKey) -> Field<'a> {
        match key.place {
            Place::Start => self.search_start(key.name),
            Place::End => self.search_end(key.name),
            Place::EitherEnd => self.search_start(key.name).or(self.search_end(key.name)),
            Place::Nowhere => Field::default(),
        }
    }

    /// The event as one value, which is absent if the event is clipped beyond repair.
    pub(crate) fn as_field(&self) -> Field<'a> {
        Field::at_start_of(self.bytes)
    }

    /// True if the event has some key that a vocabulary declares.
    pub(crate) fn is_familiar(&self, mut keys: impl Keys) -> bool {
        keys.any(|key| self.entry(key.name).is_some())
    }

    /// True if the middle of the event is missing, so that a search may not find all that it had.
    pub(crate) fn is_clipped(&self) -> bool {
        self.is_clipped
    }

    /// The event's JSON, to search in.
    pub(crate) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    fn empty(bytes: &'a [u8]) -> Self {
        Self { bytes, is_clipped: false, entries: ArrayVec::new() }
    }

    #[inline]
    fn entry(&self, name: &str) -> Option<&Entry<'a>> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    fn search_start(&self, name: &str) -> Field<'a> {
        let start = &self.bytes[..NEAR_START.min(self.bytes.len())];
        self.value_at_first_key(start, name, memmem::find_iter(start, name))
    }

    fn search_end(&self, name: &str) -> Field<'a> {
        self.value_at_first_key(self.bytes, name, memmem::rfind_iter(self.bytes, name))
    }

    /// The value after the first of `places` where `name` stands between quotes in `searched`.
    fn value_at_first_key(
        &self,
        searched: &[u8],
        name: &str,
        mut places: impl Iterator<Item = usize>,
    ) -> Field<'a> {
        let is_quoted = |&at: &usize| {
            searched[..at].ends_with(b"\"") && searched[at + name.len()..].starts_with(b"\"")
        };
        let after_quote = places.find(is_quoted).map(|at| &self.bytes[at + name.len() + 1..]);
        after_quote.map(Field::after_key).unwrap_or_default()
    }
}

/// The keys to keep of an event.
pub(crate) trait Keys: Iterator<Item = &'static EventKey> + Clone {}

impl<T: Iterator<Item = &'static EventKey> + Clone> Keys for T {}

/// What the vocabularies and the dialect have found in one event or nested object.
#[derive(Default)]
pub(crate) struct Findings<'a> {
    /// The model that answered.
    pub(crate) model: Field<'a>,
    /// The object with the usage so far, which every vocabulary then reads.
    pub(crate) usage: Field<'a>,
    /// Counts that stand in the event itself, and in no object of their own.
    pub(crate) counts: Counts,
    /// The service tier that answered, if it stands outside the usage.
    pub(crate) tier: Field<'a>,
    /// The provider ran a tool that has a fee, and the usage does not count it.
    pub(crate) has_unmetered_tool: bool,
    /// The call has failed. The field has the error's details, if there are any.
    pub(crate) error: Option<Field<'a>>,
    /// The event is of a kind that some vocabulary knows.
    pub(crate) is_known: bool,
    /// The event is the last of its stream.
    pub(crate) is_terminal: bool,
    /// The model said why it stopped, under a key that is none of the dialect's for that.
    pub(crate) has_stop_reason: bool,
    /// The event has an error's fields, and is one unless it has output too.
    pub(crate) may_be_error: bool,
    /// The model or a filter withheld the answer.
    pub(crate) is_withheld: bool,
    /// The provider has not finished the answer. That is normal within a stream.
    pub(crate) is_unfinished: bool,
}

impl<'a> Findings<'a> {
    /// Notes a failure, unless one was found already.
    pub(crate) fn fail(&mut self, error: Field<'a>) {
        self.error.get_or_insert(error);
    }
}

/// What it means that a model stopped for some reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopReason {
    /// The answer came to its end or to its cap, and is worth keeping.
    Finished,
    /// The provider failed while it generated.
    Failed,
}

/// What a free-form dialect has found in the bytes of one event.
#[derive(Default)]
pub(crate) struct FreeFormFindings {
    /// The usage so far.
    pub(crate) usage: Option<Usage>,
    pub(crate) is_error: bool,
    /// The event is the last of its stream.
    pub(crate) is_terminal: bool,
    /// The answer is whole if the stream closes after this event.
    pub(crate) may_be_last: bool,
}

/// The findings for which a free-form dialect's own reading replaces that of the vocabularies.
#[derive(Clone, Copy, Default)]
pub(crate) struct Replaced {
    pub(crate) usage: bool,
    pub(crate) errors: bool,
    pub(crate) end: bool,
}
