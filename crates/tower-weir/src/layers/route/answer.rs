//! What came of asking one target, and whether the caller should get that.

use http::header::SET_COOKIE;
use http::{HeaderName, StatusCode};

use super::table::Entry;
use crate::call::{Call, ChosenTarget, RefusalKind, Reply};
use crate::provider::{Owner, Verdict};

const TARGET: HeaderName = HeaderName::from_static("x-weir-target");

pub(super) struct Answer<'a, E> {
    pub(super) result: Result<Reply, E>,
    pub(super) entry: &'a Entry,
    pub(super) is_fallback: bool,
    /// An attempt has left for the provider.
    pub(super) is_sent: bool,
}

/// Why another target might do better than this one. When all have failed, the caller gets the one
/// that is listed last here. A failure that may pass is of most use, since the caller can try again.
/// One that comes of the route's own choice of target would only send the caller astray.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Setback {
    /// The target lacks the API or the model, or does not know what the call refers to.
    Unknown,
    /// The target's own key was rejected, or could not be had.
    BadKey,
    /// The prompt is too long for the target's model.
    TooLong,
    /// One of our layers refused the call.
    Refused,
    /// The target's account has no credit or quota left.
    Exhausted,
    /// The provider timed out or could not be reached.
    Silent,
    /// The provider failed or throttled the call, and said so.
    Failed,
}

impl Setback {
    /// True if the same target would give the same answer again.
    pub(super) fn is_lasting(self) -> bool {
        matches!(self, Self::Unknown | Self::BadKey | Self::TooLong | Self::Exhausted)
    }
}

impl<E> Answer<'_, E> {
    /// `None` if this is the call's answer, whether good or bad. `is_search` says that the call
    /// refers to something which this target may not know.
    pub(super) fn setback(&self, call: &Call, is_search: bool) -> Option<Setback> {
        let Ok(reply) = &self.result else { return Some(Setback::Silent) };
        let judgement = reply.judgement();
        Some(match judgement.verdict {
            Verdict::Success | Verdict::Cancelled => return None,
            _ if reply.has_content() => return None,
            _ if reply.refusal() == Some(RefusalKind::CredentialUnavailable) => Setback::BadKey,
            // A caller whose own key is no good must not be served with another target's.
            _ if reply.refusal() == Some(RefusalKind::CredentialRejected) => {
                return self.has_own_key(call).then_some(Setback::BadKey);
            }
            Verdict::Refused => Setback::Refused,
            _ if reply.refusal().is_some() => Setback::Silent,
            Verdict::QuotaExhausted => Setback::Exhausted,
            Verdict::CallerError => match judgement.owner() {
                _ if judgement.is_prompt_too_long() => Setback::TooLong,
                Some(Owner::Endpoint) => Setback::Failed,
                Some(Owner::Credential) if self.has_own_key(call) => Setback::BadKey,
                Some(Owner::Call) if is_search || self.lacks_api_or_model(reply, call) => {
                    Setback::Unknown
                }
                _ => return None,
            },
            _ => Setback::Failed,
        })
    }

    /// What logs and metrics call the setback.
    pub(super) fn cause(&self) -> &'static str {
        let Ok(reply) = &self.result else { return "transport" };
        reply.refusal().map_or(reply.verdict().as_str(), RefusalKind::as_str)
    }

    /// True if the provider may have acted on the call.
    pub(super) fn may_be_processed(&self) -> bool {
        self.is_sent && !self.result.as_ref().is_ok_and(Reply::is_unprocessed)
    }

    /// True if it finds fault with the request.
    pub(super) fn is_rejection(&self) -> bool {
        self.result.as_ref().is_ok_and(|reply| reply.verdict() == Verdict::CallerError)
    }

    /// True unless it is a response that is still open, and so holds a connection and a slot.
    pub(super) fn can_be_kept(&self) -> bool {
        self.result.as_ref().map_or(true, |reply| reply.as_whole().is_some())
    }

    fn has_own_key(&self, call: &Call) -> bool {
        self.entry.target.destination.is_anonymous(&call.head)
    }

    /// True for a 404 about something that the target chose, and the caller did not.
    fn lacks_api_or_model(&self, reply: &Reply, call: &Call) -> bool {
        let (destination, request) = (&self.entry.target.destination, call.summary());
        // What is missing may also be something that the call refers to.
        let is_renamed = request.model_to_route() != Some(&*destination.model);
        reply.head.status == StatusCode::NOT_FOUND
            && (destination.base_url.is_some() || (is_renamed && !request.is_bound_to_host()))
    }

    /// Makes this the call's result, and says which target it is from.
    pub(super) fn deliver(self, call: &Call) -> Result<Reply, E> {
        let (target, has_own_key) = (&self.entry.target, self.has_own_key(call));
        let chosen = ChosenTarget {
            name: target.name.text.clone(),
            model: target.destination.model.clone(),
        };
        let mut record = call.state.record();
        record.origin.target = Some(chosen);
        record.origin.is_fallback |= self.is_fallback;
        drop(record);
        let mut reply = self.result?;
        reply.head.headers.insert(TARGET, target.name.header.clone());
        // The caller would take a cookie for its own host's, and send it there.
        if has_own_key {
            reply.head.headers.remove(SET_COOKIE);
        }
        Ok(reply)
    }
}
