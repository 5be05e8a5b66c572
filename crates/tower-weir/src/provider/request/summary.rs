//! What the layers need to know of a request, concluded from its head and from one scan of its body.
//!
//! The scan gives an estimate. A dialect's overrides replace that, and a [`Tokens`] extension on
//! the request replaces both.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Uri};

use super::costing::{Costing, Metering, may_be_json, model_in_json};
use super::prefixes::{PrefixScan, Prefixes};
use super::scan::{ScanOptions, scan};
use crate::provider::claude;
use crate::provider::dialect::Format;
use crate::provider::interface::{Overrides, RequestFields};
use crate::provider::json::{bounded, repaired};
use crate::provider::text;
use crate::provider::tokens::Tokens;
use crate::provider::usage::MAX_COUNT;

/// The bytes that are reserved for a model's name. Nearly all fit, so one allocation is enough.
const USUAL_MODEL_LEN: usize = 48;

/// A request extension with a name that may have a price of its own, in place of the model's.
#[derive(Clone, PartialEq)]
pub(crate) struct PricedAs(pub(crate) Arc<str>);

/// What the layers need to know of a request.
#[derive(Clone, Debug)]
pub(crate) struct Summary {
    pub(crate) format: Format,
    /// `host/model`, which names the default lane and circuit.
    route: String,
    host_len: usize,
    pub(crate) priced_as: Option<Arc<str>>,
    /// What it asks about, if it only counts tokens.
    counted: Option<Box<Counted>>,
    /// The input tokens, with media and with what the model adds for tools.
    pub(crate) input: u64,
    /// The part of `input` that is surely there: text, or a stated size.
    pub(crate) sure_input: u64,
    /// True if `input` is an estimate of nothing but text and a fixed addend, so that usage can calibrate it.
    pub(crate) is_all_text: bool,
    /// The output that the caller said to expect.
    pub(crate) stated_output: Option<u64>,
    /// The most output that the request allows, over all its choices.
    pub(crate) cap: Option<u64>,
    pub(crate) is_stream: bool,
    /// Sending it twice could do something twice.
    pub(crate) is_stateful: bool,
    /// The provider goes on with it after its response has ended.
    pub(crate) is_background: bool,
    /// It refers to something that this host keeps, such as a file or an earlier response.
    pub(crate) has_stored_input: bool,
    /// Its body was scanned as it stands, with no repair, so nothing in it has been missed.
    is_fully_read: bool,
    /// It replays reasoning that only the host which made it can read.
    pub(crate) is_sealed: bool,
    /// Its answer depends on the moment, or it is sent only to warm the provider's cache.
    pub(crate) is_perishable: bool,
    pub(crate) is_deterministic: bool,
    /// Set if the scan was asked for them.
    pub(crate) prefixes: Option<Arc<Prefixes>>,
    pub(crate) costing: Costing,
}

/// The call whose tokens a request counts. Routes go by this, and quotas and budgets do not.
#[derive(Clone, Debug)]
struct Counted {
    model: String,
    input: u64,
}

impl Summary {
    /// `body` is the request's JSON, if it is in memory.
    pub(crate) fn read(
        head: &Parts,
        body: Option<&[u8]>,
        format: Format,
        options: ScanOptions<'_>,
    ) -> Self {
        let dialect = format.dialect();
        let readable = body.filter(|_| format.is_understood());
        let path = head.uri.path();
        let in_path = dialect.model_in_path(path).map(|range| dialect.model_name(&path[range]));
        let mut prefixes = options.wants_prefixes.then(PrefixScan::default);
        let mut fields =
            readable.and_then(|body| scan(body, &format, options.tokenizer, prefixes.as_mut()));
        let rejected = readable.filter(|_| fields.is_none() && may_be_json(head, body));
        let copy = rejected.and_then(repaired);
        if let Some(copy) = &copy {
            prefixes = options.wants_prefixes.then(PrefixScan::default);
            fields = scan(copy, &format, options.tokenizer, prefixes.as_mut());
        }
        let is_unreadable = fields.is_none() && !(readable.is_some() && dialect.is_free_form());
        if is_unreadable && format.is_understood() && may_be_json(head, body) {
            return Self::unreadable(head, format.clone(), in_path.as_deref());
        }
        let fields = fields.map(|it| RequestFields { has_model_in_path: in_path.is_some(), ..it });
        let fields = fields.filter(|fields| dialect.owns(fields));
        let overrides = readable.map(|body| dialect.overrides(head, body));
        // The head only suggested the format, and the body has to bear that out.
        let is_borne_out = fields.is_some() || (readable.is_some() && dialect.is_free_form());
        let is_mistaken = format.is_understood() && !is_borne_out;

        let mut summary = Self::unread(head, if is_mistaken { Format::UNKNOWN } else { format });
        summary.prefixes = prefixes.map(|prefixes| Arc::new(prefixes.finish()));
        summary.costing = if is_borne_out {
            Costing::of(Metering::Full)
        } else {
            Costing::of_other_api(head, body, is_mistaken && may_be_json(head, body))
        };
        if let Some(fields) = &fields {
            summary.fill(in_path.or_else(|| fields.model.text()).as_deref(), fields);
        }
        // A repair can hide what a deep value refers to, so such an answer is not kept.
        summary.is_perishable |= copy.is_some() && fields.is_some();
        summary.is_fully_read = copy.is_none() && fields.is_some();
        if let Some(overrides) = overrides.filter(|_| is_borne_out) {
            summary.apply(overrides);
        }
        if let Some(&stated) = head.extensions.get::<Tokens>() {
            summary.state(stated);
        }
        summary
    }

    /// The summary of a request that is in memory, but too large to be scanned. Only its model is
    /// looked for, so that it has its route, its lane and its price.
    pub(crate) fn of_large(head: &Parts, body: &[u8], format: Format) -> Self {
        let mut summary = Self::read(head, None, format, ScanOptions::default());
        let is_for_known_api = summary.costing.metering == Metering::UnreadableRequest;
        if is_for_known_api
            && summary.model().is_none()
            && let Some(model) = model_in_json(body)
        {
            summary.set_model(&model);
        }
        summary
    }

    /// The summary of the same request for another model, and at the host of `uri` if one is given.
    pub(crate) fn redirected(
        &self,
        uri: Option<&Uri>,
        model: &str,
        priced_as: Option<Arc<str>>,
    ) -> Self {
        let mut new = Self { priced_as, ..self.clone() };
        if let Some(authority) = uri.and_then(Uri::authority) {
            new.route = route_to(authority.as_str());
            new.host_len = new.route.len();
        }
        if self.model().is_some() {
            new.set_model(&self.format.dialect().model_name(model));
        }
        new
    }

    /// The summary of the same request, with this extension in place of its own.
    pub(crate) fn with_price_of(self: &Arc<Self>, name: Option<&PricedAs>) -> Arc<Self> {
        let priced_as = name.map(|name| name.0.clone());
        if priced_as == self.priced_as {
            return self.clone();
        }
        Arc::new(Self { priced_as, ..Self::clone(self) })
    }

    /// The request's host in lower case, with its port if it names one.
    pub(crate) fn host(&self) -> &str {
        &self.route[..self.host_len]
    }

    pub(crate) fn model(&self) -> Option<&str> {
        self.route.get(self.host_len + 1..)
    }

    /// The model whose prices apply. A call to an API that we do not know has only this one.
    pub(crate) fn priced_model(&self) -> Option<&str> {
        self.model().or(self.costing.model.as_deref())
    }

    /// The model whose route the request follows. A call that counts tokens has only this one.
    pub(crate) fn model_to_route(&self) -> Option<&str> {
        self.model().or_else(|| self.counted.as_ref().map(|counted| &*counted.model))
    }

    /// The input by which a route chooses. A count goes where the call that it is about would go.
    pub(crate) fn input_to_route(&self) -> u64 {
        self.counted.as_ref().map_or(self.input, |counted| counted.input)
    }

    pub(crate) fn host_and_model(&self) -> &str {
        &self.route
    }

    /// True if the request would mean something else, or nothing, at another host.
    pub(crate) fn is_bound_to_host(&self) -> bool {
        self.is_stateful || self.has_stored_input
    }

    /// True if the request is known to touch nothing that its account keeps.
    pub(crate) fn is_self_contained(&self) -> bool {
        self.is_fully_read && !self.is_bound_to_host()
    }

    /// The summary of a call to a known API whose body we cannot see into.
    fn unreadable(head: &Parts, format: Format, model_in_path: Option<&str>) -> Self {
        let uses_tokens = format.dialect().operation().uses_tokens();
        let mut summary = Self::unread(head, format);
        // It may have a tool that acts, or name anything that its host keeps.
        summary.is_stateful = true;
        // In some APIs the path says so, and the answer cannot be split into events without it.
        summary.is_stream = summary.format.dialect().is_stream(&RequestFields::default());
        let metering = if uses_tokens { Metering::UnreadableRequest } else { Metering::Free };
        summary.costing = Costing::of(metering);
        if let Some(model) = model_in_path.filter(|_| uses_tokens) {
            summary.set_model(model);
        }
        if let Some(&stated) = head.extensions.get::<Tokens>() {
            summary.state(stated);
        }
        summary
    }

    /// The summary of a request by its head alone.
    fn unread(head: &Parts, format: Format) -> Self {
        let in_uri = head.uri.authority().map(|authority| authority.as_str());
        let host = in_uri.or_else(|| head.headers.get(http::header::HOST)?.to_str().ok());
        let route = route_to(host.unwrap_or_default());
        let is_safe = matches!(head.method, Method::GET | Method::HEAD | Method::OPTIONS);
        Self {
            is_stateful: !(is_safe || format.is_understood()),
            format,
            host_len: route.len(),
            route,
            priced_as: head.extensions.get::<PricedAs>().map(|name| name.0.clone()),
            counted: None,
            input: 0,
            sure_input: 0,
            is_all_text: false,
            stated_output: None,
            cap: None,
            is_stream: false,
            is_background: false,
            has_stored_input: false,
            is_fully_read: false,
            is_sealed: false,
            is_perishable: false,
            is_deterministic: false,
            prefixes: None,
            costing: Costing::default(),
        }
    }

    fn fill(&mut self, model: Option<&str>, fields: &RequestFields<'_>) {
        let dialect = self.format.dialect();
        let sure_input = text::tokens(fields.prompt.text).min(MAX_COUNT);
        let for_tools =
            model.filter(|_| fields.has_tools).map_or(0, claude::tokens_added_for_tools);
        let input = (sure_input + fields.prompt.media + for_tools).min(MAX_COUNT);
        self.is_deterministic = !self.format.generates() || fields.temperature == Some(0.0);
        self.has_stored_input = fields.has_stored_input || fields.prompt.has_reference;
        self.is_sealed = fields.prompt.has_sealed_part;
        if !dialect.operation().uses_tokens() {
            self.counted =
                model.map(|model| Counted { model: bounded(model).into(), input }.into());
            self.costing = Costing::of(Metering::Free);
            return;
        }
        self.is_stream = dialect.is_stream(fields);
        let is_silent = dialect.streams_usage_only_if_asked() && !fields.asks_for_usage;
        self.costing = Costing::of_fields(fields, self.is_stream && is_silent);
        if let Some(model) = model {
            self.set_model(model);
        }
        self.sure_input = sure_input;
        self.input = input;
        self.is_all_text = fields.prompt.media == 0 && !fields.has_input_elsewhere;
        self.cap = fields.cap.map(|cap| cap.saturating_mul(fields.choices.max(1)).min(MAX_COUNT));
        self.is_background = fields.is_background;
        self.is_stateful = fields.is_stateful || fields.is_background;
        // A call that allows no output can only be meant to warm the provider's cache.
        self.is_perishable = fields.is_perishable || fields.cap == Some(0);
    }

    fn apply(&mut self, overrides: Overrides) {
        if let Some(model) = overrides.model {
            self.set_model(&model);
        }
        if let Some(tokens) = overrides.tokens {
            self.state(tokens);
        }
        if let Some(is_stateful) = overrides.is_stateful {
            self.is_stateful = is_stateful;
        }
    }

    fn set_model(&mut self, model: &str) {
        self.route.truncate(self.host_len);
        self.route.push('/');
        self.route.push_str(bounded(model));
    }

    /// Takes a size that was stated, in place of the estimate.
    fn state(&mut self, tokens: Tokens) {
        self.input = tokens.input;
        self.sure_input = tokens.input;
        self.stated_output = Some(tokens.output);
        self.is_all_text = false;
    }
}

/// The first part of a summary's `route`, with room for the model.
fn route_to(authority: &str) -> String {
    // What stands before an `@` is a credential.
    let host = bounded(authority.rsplit('@').next().unwrap_or_default());
    let mut route = String::with_capacity(host.len() + USUAL_MODEL_LEN);
    route.push_str(host.strip_suffix(":443").unwrap_or(host));
    route.make_ascii_lowercase();
    route
}
