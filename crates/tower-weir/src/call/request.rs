//! A request on its way down through the layers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use http::{Request, request::Parts};
use tokio::time::Instant;

use super::extensions::Priority;
use super::group::candidates::GroupCall;
use super::handoff::{Handoff, Progress, StatedUrgency};
use super::identity;
use super::info::{RequestInfo, Scanned};
use super::payer::Payer;
use super::reply::Reply;
use super::settings::ChainSettings;
use super::state::CallState;
use super::tenant::{self, BadName, Standing, Tenant, TenantId};
use super::terms::Terms;
use super::urgency::Urgency;
use crate::body::{Body, BufferError};
use crate::provider::{Fault, Format, Mask, ScanOptions, Summary, has_model_in_form, headers};
use crate::support::delay::Delays;
use crate::support::store::{Identity, Reach};

/// A request, with what has been read from it and what the layers above ask of those below.
///
/// Layers pass it down by mutable reference, so that the retry layer can send the same one again.
pub(crate) struct Call {
    /// Empty once the call has been sent or detached, unless `keep` was set.
    pub(crate) head: Parts,
    body: Body,
    /// A layer may send this call again, so whoever sends it must leave a copy.
    pub(crate) keep: bool,
    /// The request has been given away, and cannot be sent again.
    pub(crate) is_spent: bool,

    pub(crate) settings: Arc<ChainSettings>,
    pub(crate) state: Arc<CallState>,
    /// `None` for a call with no name.
    pub(crate) tenant: Option<Tenant>,
    /// Set below the layer that knows the tenants' plans.
    pub(crate) standing: Option<Standing>,
    pub(crate) urgency: Urgency,
    /// The call has somewhere else to go, and would rather be refused than wait longer than this.
    pub(crate) max_wait: Option<Duration>,
    /// The time that it has already waited as part of a shared call, which counts toward that.
    pub(crate) waited: Duration,
    pub(crate) terms: Terms,
    /// Set while it may still go to any member of a group.
    pub(crate) group: Option<GroupCall>,
    /// For a host or an account that must not learn who the caller is. It is applied only as the
    /// call leaves the chain, since a budget must still know whose call it is.
    pub(crate) mask: Option<Mask>,
    pub(crate) recorder: Option<Recorder>,
    pub(crate) payer: Option<Arc<dyn Payer>>,
    /// Whose fault it was, if the last attempt ended in an error of the inner service.
    pub(crate) error_fault: Fault,
    /// Set once a layer has asked to know of them.
    pub(super) delays: Option<Arc<Delays>>,

    /// The format that the head suggests. The summary, which has seen the body, has the last word.
    format: Format,
    summary: OnceLock<Arc<Summary>>,
    identity: OnceLock<Option<Identity>>,
}

/// Keeps an answer for later. A layer that shares one answer among callers takes this over, so
/// that the answer is kept once, and even if this caller leaves.
pub(crate) type Recorder = Arc<dyn Fn(&CallState, &mut Reply) + Send + Sync>;

/// What the request's `Cache-Control` allows, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reuse {
    Any,
    /// The caller wants an answer of its own, which others may have later.
    NoCache,
    /// The caller wants an answer of its own, which must not be kept.
    NoStore,
}

/// Entering and leaving a chain.
impl Call {
    /// The call for a request that enters a chain. If a chain above has handed the request off,
    /// this continues that chain's call.
    pub(super) fn new(request: Request<Body>, mut settings: Arc<ChainSettings>) -> Self {
        let (mut head, body) = request.into_parts();
        let info = head.extensions.remove::<RequestInfo>();
        if let Some(info) = &info {
            settings.inherit(&info.settings);
        }
        let above = info.as_ref().and_then(|info| info.handoff.upgrade());
        if let Some(above) = &above {
            above.retract_send();
        }
        let above = above.as_deref();
        let call = Self {
            keep: false,
            is_spent: false,
            state: CallState::new(above.map(|above| above.state.clone())),
            tenant: None,
            standing: above.and_then(|above| above.standing),
            urgency: urgency_of(&head, &settings, above),
            max_wait: above.and_then(|above| above.max_wait),
            waited: above.map_or(Duration::ZERO, |above| above.waited),
            terms: above.map(|above| above.terms).unwrap_or_default(),
            group: None,
            mask: None,
            recorder: None,
            payer: above.and_then(|above| above.payer.clone()),
            error_fault: Fault::OUTAGE,
            delays: head.extensions.remove(),
            format: Format::of(&head, &settings.inspection().apis),
            summary: OnceLock::new(),
            identity: OnceLock::new(),
            head,
            body,
            settings,
        };
        if let Some(info) = info.filter(|info| call.is_described_by(info)) {
            _ = call.summary.set(info.summary);
        }
        call
    }

    /// Finds out whose call it is, before any layer sees it.
    pub(super) fn name_tenant(&mut self) -> Result<(), BadName> {
        self.tenant = tenant::settle(&mut self.head, &self.settings.namings)?;
        if let Some(tenant) = &self.tenant {
            self.state.note_tenant(tenant);
        }
        Ok(())
    }

    /// True if a foreign layer has left the request as it was scanned above.
    fn is_described_by(&self, info: &RequestInfo) -> bool {
        let (Some(scanned), Some(body)) = (&info.scanned, self.body()) else { return false };
        self.settings.reads_like(&info.settings)
            && (info.summary.prefixes.is_some()
                || !self.settings.wants_prefixes(&self.head.uri, body.len()))
            && scanned.is_same_as(&self.head, body)
    }

    /// True if the body is not in memory yet, and is JSON or a form with a model that has a price.
    pub(super) fn needs_buffering(&self) -> bool {
        if self.body.in_memory().is_some() {
            return false;
        }
        let kind = self.head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let kind = kind.unwrap_or_default();
        let is = |name: &str, end: char| {
            kind.split(end).next().is_some_and(|kind| kind.trim().eq_ignore_ascii_case(name))
        };
        let is_priced_upload = self.settings.has_prices && has_model_in_form(&self.head);
        is_priced_upload
            || is("application/json", ';')
            || (self.format.is_understood() && !is("multipart", '/'))
    }

    pub(super) async fn buffer(&mut self) -> Result<(), BufferError> {
        let limit = self.settings.inspection().body_limit();
        let bound = self.settings.reading_bound();
        self.body = std::mem::take(&mut self.body).buffer(limit, bound).await?;
        Ok(())
    }

    /// The request for the service below the chain. From here on it counts as sent.
    pub(super) fn hand_off(&mut self) -> (Request<Body>, Arc<Handoff>) {
        let summary = self.summary().clone();
        let scanned = self.body().map(|body| Scanned::new(&self.head, body));
        let (mut head, body) = self.take_request().into_parts();
        if let Some(mask) = &self.mask {
            mask.apply(&mut head.headers);
        }
        self.state.count_send();
        let handoff = Arc::new(Handoff {
            state: self.state.clone(),
            payer: self.payer.clone(),
            standing: self.standing,
            urgency: self.urgency.clone(),
            stated: StatedUrgency::of(&head.extensions),
            max_wait: self.max_wait,
            waited: self.waited,
            terms: self.terms,
            progress: Progress::default(),
        });
        head.extensions.insert(RequestInfo {
            summary,
            scanned,
            settings: self.settings.clone(),
            handoff: Arc::downgrade(&handoff),
        });
        if let Some(delays) = &self.delays {
            head.extensions.insert(delays.clone());
        }
        (Request::from_parts(head, body), handoff)
    }

    /// How long the call's attempts are held up below the layers. It is measured from now on.
    pub(crate) fn delays(&mut self) -> Arc<Delays> {
        self.delays.get_or_insert_default().clone()
    }

    /// Gives the request away, and leaves a copy if a layer has asked to `keep` it.
    fn take_request(&mut self) -> Request<Body> {
        self.is_spent = !self.keep || self.body.in_memory().is_none();
        let body = match self.body.in_memory() {
            Some(bytes) => bytes.clone().into(),
            // What is left in its place is not in memory either, so nobody will send that.
            None => std::mem::replace(&mut self.body, Body::spent()),
        };
        let head = if self.keep {
            self.head.clone()
        } else {
            std::mem::replace(&mut self.head, Request::new(()).into_parts().0)
        };
        Request::from_parts(head, body)
    }
}

/// The urgency that a request has from the chain above, its extensions and its headers.
fn urgency_of(head: &Parts, settings: &ChainSettings, above: Option<&Handoff>) -> Urgency {
    let all_stated = StatedUrgency::of(&head.extensions);
    let newly_stated = all_stated.changed_since(above.map(|it| it.stated).unwrap_or_default());
    let in_header = || {
        let value = head.headers.get(settings.priority_header.as_ref()?)?;
        Priority::parse(value.to_str().ok()?)
    };
    let mut urgency = above.map(|above| above.urgency.clone()).unwrap_or_default();
    // An extension wins over the header, also if the chain above has already read it.
    let priority = if all_stated.priority.is_some() { newly_stated.priority } else { in_header() };
    urgency.own_priority = priority.unwrap_or(urgency.own_priority);
    urgency.own_deadline = urgency.own_deadline_or(newly_stated.deadline.map(|stated| stated.0));
    urgency.own_deadline = urgency.own_deadline_or(settings.total.map(|it| Instant::now() + it));
    urgency
}

/// What the request says.
impl Call {
    /// The body, if it can be read and sent again.
    pub(crate) fn body(&self) -> Option<&Bytes> {
        let limit = self.settings.inspection().body_limit();
        self.whole_body().filter(|body| body.len() <= limit)
    }

    /// The body, if it is in memory, although it may be too large to be scanned.
    pub(crate) fn whole_body(&self) -> Option<&Bytes> {
        self.body.in_memory().filter(|_| !self.is_grpc())
    }

    /// The memory that the body takes while the call waits.
    pub(crate) fn body_len(&self) -> usize {
        http_body::Body::size_hint(&self.body).lower().try_into().unwrap_or(usize::MAX >> 1)
    }

    pub(crate) fn is_grpc(&self) -> bool {
        self.format.is_grpc()
    }

    /// Scans the request, the first time that it is asked for.
    pub(crate) fn summary(&self) -> &Arc<Summary> {
        self.summary.get_or_init(|| {
            if let (None, Some(body)) = (self.body(), self.whole_body()) {
                return Arc::new(Summary::of_large(&self.head, body, self.format.clone()));
            }
            let tokenizer = self.settings.inspection().tokenizer.as_ref().map(|hook| &*hook.0);
            let body = self.body().map(|body| &**body);
            let wants_prefixes =
                self.settings.wants_prefixes(&self.head.uri, body.map_or(0, <[u8]>::len));
            let options = ScanOptions { tokenizer, wants_prefixes };
            Arc::new(Summary::read(&self.head, body, self.format.clone(), options))
        })
    }

    /// The summary, if some layer has needed it. A cache hit in memory is served with no scan.
    pub(super) fn summary_if_read(&self) -> Option<&Arc<Summary>> {
        self.summary.get()
    }

    /// The digest by which equal calls are found, if the request is in an API that we know.
    ///
    /// This takes no scan, so a stateful call has one too, under which nothing must be kept.
    pub(crate) fn identity(&self) -> Option<Identity> {
        let body = || self.body().filter(|_| self.format.is_understood());
        *self.identity.get_or_init(|| Some(self.identity_with(body()?)))
    }

    /// The identity of a call with this head and another body.
    pub(crate) fn identity_with(&self, body: &[u8]) -> Identity {
        identity::digest(&self.head, body, &self.conditions(), &self.settings)
    }

    /// How far its answer may be shared.
    pub(crate) fn reach(&self) -> Reach {
        identity::reach(&self.head, &self.settings)
    }

    /// Whether it meets each of the conditions on the targets of its route.
    pub(crate) fn conditions(&self) -> Vec<bool> {
        let Some(body) = self.body() else { return Vec::new() };
        let routes = self.settings.routes.iter().filter(|routes| routes.has_conditions());
        routes.flat_map(|routes| routes.conditions_met(&self.head, body, self.summary())).collect()
    }

    pub(crate) fn tenant_id(&self) -> TenantId {
        self.tenant.as_ref().map_or(TenantId::UNNAMED, Tenant::id)
    }

    /// The priority with which the call waits: its own, as far as its tenant's plan allows.
    pub(crate) fn priority(&self) -> Priority {
        self.urgency.priority().min(self.standing.unwrap_or_default().max_priority)
    }

    /// The weight of its tenant's share.
    pub(crate) fn weight(&self) -> f64 {
        self.standing.unwrap_or_default().weight
    }

    /// The credential that the provider will see.
    pub(crate) fn credential(&self) -> Option<&[u8]> {
        self.mask.as_ref().map_or_else(|| headers::credential(&self.head), Mask::credential)
    }

    pub(crate) fn reuse(&self) -> Reuse {
        let values = self.head.headers.get_all(CACHE_CONTROL).iter();
        let directives = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let reuse = directives.map(|directive| match directive.trim_ascii() {
            name if name.eq_ignore_ascii_case(b"no-store") => Reuse::NoStore,
            name if name.eq_ignore_ascii_case(b"no-cache") => Reuse::NoCache,
            _ => Reuse::Any,
        });
        reuse.max().unwrap_or(Reuse::Any)
    }
}

/// Calls that a layer makes in place of the one that it was given.
impl Call {
    /// This call as one that can outlive its caller. It takes the request.
    pub(crate) fn detach(&mut self) -> Self {
        let summary = self.summary().clone().into();
        let (head, body) = self.take_request().into_parts();
        Self {
            recorder: self.recorder.clone(),
            summary,
            identity: self.identity.clone(),
            ..self.with_request(head, body)
        }
    }

    /// Another request in the same format, for the same caller. This call stays whole.
    ///
    /// Its answer is not yet the answer to this call, so it has no recorder.
    pub(crate) fn derive(&self, mut head: Parts, body: Bytes) -> Self {
        if let Some(length) = head.headers.get_mut(CONTENT_LENGTH) {
            *length = body.len().into();
        }
        let is_same = head.uri == self.head.uri
            && self.body().is_some_and(|own| std::ptr::eq(&**own, &*body));
        let known = self.summary.get().filter(|_| is_same);
        let summary = known.map(|it| it.with_price_of(head.extensions.get()));
        let summary = summary.map_or_else(OnceLock::new, OnceLock::from);
        Self { summary, ..self.with_request(head, body.into()) }
    }

    /// This call once more, if its body is in memory. Like a derived one, it has no recorder.
    pub(crate) fn copy(&self) -> Option<Self> {
        let copy = self.with_request(self.head.clone(), self.whole_body()?.clone().into());
        Some(Self { summary: self.summary.clone(), ..copy })
    }

    /// A copy that can run beside another. It has a state of its own, which reports to this one's.
    pub(crate) fn branch(&self) -> Option<Self> {
        Some(Self { state: CallState::new(Some(self.state.clone())), ..self.copy()? })
    }

    fn with_request(&self, head: Parts, body: Body) -> Self {
        Self {
            head,
            body,
            keep: false,
            is_spent: false,
            settings: self.settings.clone(),
            state: self.state.clone(),
            tenant: self.tenant.clone(),
            standing: self.standing,
            urgency: self.urgency.clone(),
            max_wait: self.max_wait,
            waited: self.waited,
            terms: self.terms,
            group: self.group.clone(),
            mask: self.mask.clone(),
            recorder: None,
            payer: self.payer.clone(),
            error_fault: Fault::OUTAGE,
            delays: self.delays.clone(),
            format: self.format.clone(),
            summary: OnceLock::new(),
            identity: OnceLock::new(),
        }
    }
}
