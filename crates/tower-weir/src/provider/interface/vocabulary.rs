//! The names in one API's JSON, and what each of them means.
//!
//! Servers that claim to be compatible with one API often use names from another: Anthropic's
//! usage fields turn up in chat answers, and Gemini's error details on its OpenAI-compatible path.
//! So every call is read with all the shared vocabularies, whatever its dialect. Where two of them
//! find the same thing, the earlier one counts.

use super::counts::Counts;
use super::error::{ErrorCode, ErrorContext, ErrorFindings};
use super::event::{Event, EventKey, Findings, StopReason};
use super::request::{PartKey, RequestFields, RequestKey, ToolKind};
use crate::provider::bill::Billing;
use crate::provider::json::Object;

/// The names of one API. Write only the fields that it needs, and then `..Vocabulary::EMPTY`.
pub(crate) struct Vocabulary {
    /// What a key at the top level of a request means.
    pub(crate) request_key: fn(&str) -> Option<RequestKey>,
    /// What a key within a prompt means. Whatever stands under an unknown key is weighed as text.
    pub(crate) part_key: fn(&str) -> Option<PartKey>,
    /// The types of the parts of a prompt that name something which the provider keeps.
    pub(crate) reference_types: &'static [&'static str],
    /// Reads the object under a [`RequestKey::Options`].
    pub(crate) read_options: fn(&Object<'_>, &mut RequestFields<'_>),
    /// What a tool does, by its `type` or, if it has none, by its key. A tool that no vocabulary
    /// knows is taken to act.
    pub(crate) tool_kind: fn(&str) -> Option<ToolKind>,
    /// True for a model that searches with no tool in the request.
    pub(crate) is_search_model: fn(&str) -> bool,

    /// The keys that are kept when an event is parsed. [`Event::get`] may find no others.
    pub(crate) event_keys: &'static [EventKey],
    /// The keys that hold an object with fields like an event's. They are event keys too.
    pub(crate) nested_keys: &'static [EventKey],
    /// Reads the fields of an event, and then those of each object under a nested key.
    pub(crate) read_fields: for<'a> fn(&Event<'a>, &mut Findings<'a>),
    /// Reads what kind of event this is. It is not called for nested objects.
    pub(crate) read_kind: for<'a> fn(&Event<'a>, &mut Findings<'a>),
    /// An event that is no JSON, and ends a stream.
    pub(crate) end_marker: Option<&'static [u8]>,
    /// What a reason to stop means. One that no vocabulary knows is taken for a filter's.
    pub(crate) stop_reason: fn(&[u8]) -> Option<StopReason>,
    /// Reads the object that was found as [`Findings::usage`].
    pub(crate) read_usage: fn(&Object<'_>) -> Counts,
    /// Reads what else that object says of the cost. The vocabularies can read a usage within it.
    pub(crate) read_billing: fn(&Object<'_>, Vocabularies, &mut Billing),

    /// What the codes of errors mean, wherever in an error they stand.
    pub(crate) error_codes: &'static [ErrorCode],
    /// Reads the object that was found as [`Findings::error`].
    pub(crate) read_error: for<'a> fn(&Object<'a>, &ErrorContext, &mut ErrorFindings<'a>),
}

impl Vocabulary {
    /// The vocabulary that knows no names.
    pub(crate) const EMPTY: Self = Self {
        request_key: |_| None,
        part_key: |_| None,
        reference_types: &[],
        read_options: |_, _| {},
        tool_kind: |_| None,
        is_search_model: |_| false,
        event_keys: &[],
        nested_keys: &[],
        read_fields: |_, _| {},
        read_kind: |_, _| {},
        end_marker: None,
        stop_reason: |_| None,
        read_usage: |_| Counts::default(),
        read_billing: |_, _, _| {},
        error_codes: &[],
        read_error: |_, _, _| {},
    };
}

/// The vocabularies that one call is read with.
#[derive(Clone, Copy)]
pub(crate) struct Vocabularies {
    pub(crate) own: Option<&'static Vocabulary>,
    pub(crate) shared: &'static [&'static Vocabulary],
}

impl Vocabularies {
    /// Each vocabulary, with the one that counts most first.
    pub(crate) fn iter(self) -> impl Iterator<Item = &'static Vocabulary> + Clone {
        self.own.into_iter().chain(self.shared.iter().copied())
    }

    /// The counts that any of the vocabularies finds in `usage`.
    pub(crate) fn read_usage(self, usage: &Object<'_>) -> Counts {
        let mut counts = Counts::default();
        self.iter().for_each(|vocabulary| counts.fill_in(&(vocabulary.read_usage)(usage)));
        counts
    }

    /// The keys to keep of an event. A key that several vocabularies use comes more than once.
    pub(crate) fn event_keys(self) -> impl Iterator<Item = &'static EventKey> + Clone {
        self.iter().flat_map(|vocabulary| vocabulary.event_keys)
    }
}
