//! What came of asking one target, and whether the caller should get that.

use http::HeaderName;
use http::header::SET_COOKIE;

use super::target::Target;
use crate::call::{Call, ChosenTarget, Reply};
use crate::provider::Verdict;

/// The response header that names the target which answered.
const TARGET: HeaderName = HeaderName::from_static("x-weir-target");

/// How much a failure tells the caller, from least to most.
#[derive(PartialEq, PartialOrd)]
enum Detail {
    /// One of our layers refused the call.
    Refusal,
    /// The provider timed out or could not be reached.
    Silence,
    /// The provider said what is wrong.
    Response,
}

/// What came of one target.
pub(super) struct Answer<'a, E> {
    pub(super) result: Result<Reply, E>,
    pub(super) target: &'a Target,
    pub(super) is_fallback: bool,
}

impl<E> Answer<'_, E> {
    /// Why another target might do better, if one might.
    pub(super) fn reason_to_move_on(&self, call: &Call) -> Option<&'static str> {
        let Ok(reply) = &self.result else { return Some("transport") };
        let verdict = reply.verdict();
        let is_final = match verdict {
            Verdict::Success | Verdict::Cancelled => true,
            Verdict::CallerError => !self.target.is_to_blame_for(reply, call),
            _ => reply.has_content(),
        };
        (!is_final).then(|| reply.refusal().map_or(verdict.as_str(), |kind| kind.as_str()))
    }

    /// True if this may be an account's refusal of reasoning that another account has sealed. That
    /// would tell the caller to mend a request which has nothing wrong with it.
    pub(super) fn cannot_unseal(&self, call: &Call) -> bool {
        let is_rejected = |reply: &Reply| reply.verdict() == Verdict::CallerError;
        call.summary().is_sealed && self.result.as_ref().is_ok_and(is_rejected)
    }

    /// This failure, unless an earlier one tells the caller more.
    pub(super) fn or(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.detail() > self.detail()).unwrap_or(self)
    }

    fn detail(&self) -> Detail {
        match &self.result {
            Ok(reply) if reply.refusal().is_none() => Detail::Response,
            Ok(reply) if reply.verdict() == Verdict::Refused => Detail::Refusal,
            _ => Detail::Silence,
        }
    }

    /// Makes this the call's result, and says which target it is from.
    pub(super) fn deliver(self, call: &Call) -> Result<Reply, E> {
        let Target { name, destination, .. } = self.target;
        let mut record = call.state.record();
        let model = destination.model.clone();
        record.origin.target = Some(ChosenTarget { name: name.text.clone(), model });
        record.origin.is_fallback |= self.is_fallback;
        drop(record);
        let mut reply = self.result?;
        reply.head.headers.insert(TARGET, name.header.clone());
        // The caller would take a cookie for its own host's, and send it there.
        if destination.is_anonymous(&call.head) {
            reply.head.headers.remove(SET_COOKIE);
        }
        Ok(reply)
    }
}
