//! Which of a route's targets a call may go to, and in what order.

use super::accounts::Accounts;
use super::step::Choice;
use super::table::{Entry, Route};
use crate::call::Call;
use crate::provider::{Fingerprint, references_in};

pub(super) struct Plan<'a> {
    pub(super) steps: Vec<Choice<'a>>,
    /// Set for a call that only one account can answer, in a route with a group.
    pub(super) search: Option<Search>,
}

/// A call refers to something that one of the accounts has. The others will reject it.
pub(super) struct Search {
    pub(super) references: Vec<Fingerprint>,
    /// The first step is the account that made the thing, as far as we remember.
    pub(super) is_maker_known: bool,
}

impl<'a> Plan<'a> {
    pub(super) fn new(route: &'a Route, call: &Call, accounts: &Accounts) -> Self {
        let (head, request) = (&call.head, call.summary());
        let Some(body) = call.whole_body() else { return Self { steps: Vec::new(), search: None } };
        let willing = route.entries.iter().filter(|it| it.target.takes(head, body, request));

        if route.has_group() && (request.is_bound_to_host() || request.is_sealed) {
            let references = references_in(body, &request.format);
            if request.has_stored_input || request.is_sealed || !references.is_empty() {
                return Self::searching(route, willing.collect(), references, accounts);
            }
        }

        // A member has an account of the route's own, where a call can as well have its effects.
        let is_usable = |Entry { target, .. }: &&Entry| {
            let must_stay = request.is_bound_to_host() && target.group.is_none();
            !(target.is_draining || (must_stay && target.destination.is_abroad(head)))
        };
        let mut entries: Vec<_> = willing.clone().filter(is_usable).collect();
        // To pass the call on unrouted would be worse than to use a target that is being drained.
        if entries.is_empty() {
            entries = willing.filter(|entry| entry.target.is_draining).collect();
        }
        // The first target is where the earlier turns went, and no other host can read their
        // reasoning.
        if let Some(first) = entries.first().copied().filter(|_| request.is_sealed) {
            entries.retain(|it| it.target.destination.has_host_of(&first.target.destination, head));
        }
        let mut steps = steps_of(route, &entries);
        if request.is_stateful {
            steps.truncate(1);
        }
        Self { steps, search: None }
    }

    fn searching(
        route: &'a Route,
        entries: Vec<&'a Entry>,
        references: Vec<Fingerprint>,
        accounts: &Accounts,
    ) -> Self {
        let maker = accounts.maker_of(&references);
        let is_maker =
            |it: &Entry| maker.as_ref().is_some_and(|maker| it.member.has_account_of(maker));
        let mut steps = steps_of(route, &entries);
        let known = steps.iter_mut().find_map(|step| {
            let entries: Vec<_> = step.entries.extract_if(.., |entry| is_maker(entry)).collect();
            (!entries.is_empty()).then_some(Choice { entries, ..*step })
        });
        let search = Search { references, is_maker_known: known.is_some() };
        let steps = known.into_iter().chain(steps).filter(|step| !step.entries.is_empty());
        Self { steps: steps.collect(), search: Some(search) }
    }
}

/// Puts neighbours in `route` that have the same group into one step, with only the `chosen` ones.
fn steps_of<'a>(route: &'a Route, chosen: &[&Entry]) -> Vec<Choice<'a>> {
    let is_chosen = |&entry: &&Entry| chosen.iter().any(|&other| std::ptr::eq(entry, other));
    let are_fellows =
        |a: &Entry, b: &Entry| a.target.group.is_some() && a.target.group == b.target.group;
    let steps = route.entries.chunk_by(are_fellows);
    let steps = steps.map(|entries| Vec::from_iter(entries.iter().filter(is_chosen)));
    let steps = steps.filter(|entries| !entries.is_empty()).enumerate();
    steps.map(|(place, entries)| Choice { entries, is_fallback: place > 0 }).collect()
}
