//! Judging a provider's error, by its structured codes wherever it has them.
//!
//! The status decides in most cases. The body matters for three things: an error behind a 200 has
//! no status of its own, a 429 may mean either "slow down" or that no wait will help, and a 400 may
//! be about the key or the account and not about the request.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::response::Parts;

use crate::provider::advice::{self, Advice};
use crate::provider::dialect::Format;
use crate::provider::interface::{ErrorContext, ErrorFindings, Event, Findings, Vocabularies};
use crate::provider::json::{Field, Object, without_bom};
use crate::provider::judgement::{Judgement, Problem};

/// Azure asks for a day's wait when a call is larger than the deployment's quota.
const HOPELESS_WAIT: Duration = Duration::from_secs(86_400);

/// What a response's head says of its error. It says nothing of one that comes behind a 200.
#[derive(Clone, Copy, Default)]
pub(super) struct ErrorHead {
    status: Option<StatusCode>,
    /// What the code in a header means.
    by_code: Option<Problem>,
    pub(super) advice: Advice,
    date: Option<SystemTime>,
}

impl ErrorHead {
    pub(super) fn of(head: &Parts, format: &Format) -> Self {
        let code = format.dialect().error_code_in_headers(&head.headers);
        Self {
            status: Some(head.status),
            by_code: code.and_then(|code| problem_of_code(code, format.vocabularies())),
            advice: Advice::of_headers(&head.headers),
            date: advice::date(&head.headers),
        }
    }
}

/// The error object in the body of a response whose status is an error's.
pub(super) fn in_body(body: &[u8], vocabularies: Vocabularies) -> Field<'_> {
    let body = without_bom(body).trim_ascii_start();
    // A server that streams a JSON array may wrap its error in one too.
    let body = body.strip_prefix(b"[").unwrap_or(body);
    let Ok(event) = Event::parse_start(body, vocabularies.event_keys()) else {
        return Field::default();
    };
    let mut findings = Findings::default();
    for vocabulary in vocabularies.iter() {
        (vocabulary.read_fields)(&event, &mut findings);
    }
    // Some APIs have an error's fields at the top level.
    findings.error.unwrap_or_else(|| event.as_field())
}

/// Judges an error object, in answer to a request of at least `sure_input` tokens.
pub(super) fn judge(
    error: Field<'_>,
    head: ErrorHead,
    sure_input: u64,
    vocabularies: Vocabularies,
) -> Judgement {
    let error = Object::of(error);
    let context = ErrorContext { sure_input, date: head.date };
    let mut found = ErrorFindings::default();
    for vocabulary in vocabularies.iter() {
        (vocabulary.read_error)(&error, &context, &mut found);
    }
    let advice = Advice { wait: head.advice.wait.or(found.wait), ..head.advice };
    let status = head.status.or_else(|| error_status(found.status));
    let by_codes = found.codes.iter().filter_map(|code| problem_of_code(code, vocabularies));
    let by_code = by_codes.chain(head.by_code).chain(found.problem).max();

    let problem = match status.and_then(Problem::of_status) {
        _ if by_code == Some(Problem::EmptyAccount) => Problem::EmptyAccount,
        Some(Problem::BadRequest) => match by_code {
            Some(Problem::Throttle) if status == Some(StatusCode::PAYLOAD_TOO_LARGE) => {
                Problem::LargerThanQuota
            }
            Some(
                problem @ (Problem::BadCredential | Problem::PromptTooLong | Problem::Unexplained),
            ) => problem,
            _ => Problem::BadRequest,
        },
        // With no code at all, nothing suggests that the request is the cause.
        None if found.codes.is_empty() => by_code.unwrap_or(Problem::Outage),
        by_status => by_status.or(by_code).unwrap_or(Problem::Unexplained),
    };
    let problem = match problem {
        Problem::Throttle if found.is_quota_spent => Problem::EmptyAccount,
        Problem::Throttle if found.is_too_large || advice.wait >= Some(HOPELESS_WAIT) => {
            Problem::LargerThanQuota
        }
        other => other,
    };
    Judgement::of(problem, advice)
}

fn problem_of_code(code: &str, vocabularies: Vocabularies) -> Option<Problem> {
    let known = vocabularies.iter().flat_map(|vocabulary| vocabulary.error_codes);
    known.filter(|known| known.matches(code)).map(|known| known.problem).max()
}

/// The number in `field` as a status, if it is that of an error.
fn error_status(field: Field<'_>) -> Option<StatusCode> {
    let number = field.count().filter(|number| (400..600).contains(number))?;
    StatusCode::from_u16(number as u16).ok()
}
