//! The bottom of a chain, where a call is sent to the service that the layers wrap.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, Request, Response};
use http_body::Body as _;
use tower::{BoxError, Service};

use super::asking;
use super::first_content::FirstContent;
use super::handler::{Handler, InnerError};
use crate::body::{Body, ReadFlag};
use crate::call::handoff::Handoff;
use crate::call::reply::{Refusal, RefusalKind, Reply};
use crate::call::request::Call;
use crate::call::upload::Upload;
use crate::provider::{Bill, Credential, Fault, Mask, Summary, Usage, Verdict, signature_covers};
use crate::support::delay::{Delay, Delays};

/// A server may refuse a body above this size, which is nginx's default limit, and close before it
/// has read it all. The client then sees only a broken connection.
const LARGE_BODY_BYTES: u64 = 1 << 20;

pub(super) struct Wire<S>(pub(super) S);

impl<S, B> Handler<S::Error> for Wire<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error: InnerError, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    fn call<'a>(&'a self, call: &'a mut Call) -> BoxFuture<'a, Result<Reply, S::Error>> {
        Box::pin(async move {
            // The instance that reports ready must be the one that is called.
            let mut inner = self.0.clone();
            call.error_fault = Fault::OUTAGE;
            ready(&mut inner, call.delays.as_ref()).await?;
            let (is_grpc, response_timeout) = (call.is_grpc(), call.terms.response_timeout);
            let delays = response_timeout.map(|_| call.delays());
            let fetched = match fetch_credential(call).await {
                Ok(fetched) => fetched,
                Err(refusal) => return Ok(Reply::refuse(refusal, is_grpc)),
            };
            let (sending, attempt) = {
                let (mut request, attempt) = Attempt::begin(call);
                request.headers_mut().extend(fetched.map(|it| (it.name, it.value)));
                (inner.call(request), attempt)
            };
            let first_content = FirstContent::within(response_timeout, delays, &attempt.handoff);
            let Some(result) = first_content.response(pin!(sending)).await else {
                return Ok(Reply::refuse(first_content.refusal(), is_grpc));
            };
            let mut reply = match result {
                Ok(response) => attempt.answered(response.map(Body::new)),
                Err(_) if attempt.upload.as_ref().is_some_and(|upload| upload.has_failed()) => {
                    return Ok(Reply::refuse(Refusal::unreadable(), is_grpc));
                }
                Err(error) => {
                    call.error_fault = attempt.failed();
                    return Err(error);
                }
            };
            if reply.has_unread_error() {
                Box::pin(reply.read_error()).await;
            }
            if !first_content.comes_in(&mut reply).await {
                reply = Reply::refuse(first_content.refusal(), is_grpc);
            }
            Ok(reply)
        })
    }
}

/// The credential for this attempt, if its target has a closure for that.
fn fetch_credential(
    call: &Call,
) -> impl Future<Output = Result<Option<Credential>, Refusal>> + use<> {
    let fetching = call.mask.as_ref().and_then(Mask::fetch);
    async {
        let Some(fetching) = fetching else { return Ok(None) };
        let message = "the closure that gives the target's key has failed";
        let refusal = || Refusal::new(RefusalKind::CredentialUnavailable, message);
        fetching.await.map(Some).ok_or_else(refusal)
    }
}

/// Waits until `inner` is ready, and notes the delay if there is one.
async fn ready<S>(inner: &mut S, delays: Option<&Arc<Delays>>) -> Result<(), S::Error>
where
    S: Service<Request<Body>>,
{
    let mut delayed = None;
    poll_fn(|cx| {
        let polled = inner.poll_ready(cx);
        if polled.is_pending() && delayed.is_none() {
            delayed = delays.map(|delays| delays.begin(Delay::Departure));
        }
        polled
    })
    .await
}

/// An attempt with no response yet. If it is dropped like that, the provider may still bill for its
/// input, so that is paid for.
struct Attempt<'a> {
    request: &'a Arc<Summary>,
    handoff: Arc<Handoff>,
    is_paid_by_usage: bool,
    /// We have asked for a usage event that the caller does not expect.
    has_asked_for_usage: bool,
    /// `None` for an empty body, which a client need not poll.
    upload_read: Option<ReadFlag>,
    /// Set if the body is streamed.
    upload: Option<Arc<Upload>>,
    /// The body is, or may turn out to be, larger than the provider takes.
    is_large: bool,
}

impl<'a> Attempt<'a> {
    fn begin(call: &'a mut Call) -> (Request<Body>, Self) {
        let is_encoding_signed =
            call.mask.is_none() && signature_covers(&call.head, &ACCEPT_ENCODING);
        let asking_body = asking::body_that_asks(call);
        let has_asked_for_usage = asking_body.is_some();
        let (mut request, handoff) = call.hand_off();
        if let Some(body) = asking_body {
            asking::replace_body(&mut request, body);
        }
        let summary = call.summary();
        // A call that we could not read is left as it is, unless its usage has a price.
        let is_by_response = summary.costing.metering.is_by_response();
        let is_read =
            if is_by_response { call.settings.has_prices } else { summary.format.is_understood() };
        if is_read && !is_encoding_signed {
            // The response must be read as it passes, and the crate carries no codecs.
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let body = request.body_mut();
        let is_grpc = call.is_grpc();
        let is_large = !is_grpc && body.size_hint().upper().is_none_or(|it| it > LARGE_BODY_BYTES);
        let is_streamed = body.in_memory().is_none();
        let upload = is_streamed.then(|| Upload::watch(body, call.delays.clone(), is_grpc));
        let upload_read = (!body.is_end_stream()).then(|| body.flag_reads());
        let attempt = Self {
            request: call.summary(),
            handoff,
            is_paid_by_usage: false,
            has_asked_for_usage,
            upload_read,
            upload,
            is_large,
        };
        (request, attempt)
    }

    /// Begins to read the response, and sees to it that its usage is paid for.
    fn answered(mut self, response: Response<Body>) -> Reply {
        let mut reply = Reply::new(response, self.request);
        if reply.refusal().is_some() {
            // A user's layer has answered in the provider's place.
            if reply.verdict() == Verdict::Refused {
                self.handoff.refused();
            }
            return reply;
        }
        if self.has_asked_for_usage {
            reply.hide_usage_event();
        } else if self.request.costing.lacks_usage {
            reply.take_usage_from_below();
        }
        self.is_paid_by_usage = true;
        if let Some(upload) = self.upload.take() {
            reply.depend_on(upload);
        }
        if let Some(payer) = self.handoff.payer.clone().filter(|_| self.handoff.is_sent()) {
            let request = self.request.clone();
            reply.on_end(move |ending| {
                if let Some(bill) = ending.bill() {
                    payer.pay(&request, bill);
                }
            });
        }
        reply
    }

    /// The inner service has failed. If it never read the body, the provider has seen nothing.
    fn failed(self) -> Fault {
        let is_unread = self.upload_read.as_ref().is_some_and(ReadFlag::is_dropped_unread);
        if is_unread && self.handoff.retract_send() {
            self.handoff.state.count_unsent_attempt();
        }
        let is_unfinished = self.upload.as_ref().is_some_and(|upload| !upload.is_finished());
        if self.upload.as_ref().is_some_and(|upload| upload.is_at_fault()) {
            Fault::UPLOAD
        } else if self.is_large
            && self.handoff.is_sent()
            && (is_unfinished || self.upload.is_none())
        {
            Fault::MAYBE_TOO_LARGE
        } else {
            Fault::OUTAGE
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some(payer) = &self.handoff.payer
            && !self.is_paid_by_usage
            && self.handoff.is_sent()
            && self.request.input > 0
        {
            payer.pay(self.request, Bill::of(Usage::new(self.request.input, 0).into_estimate()));
        }
    }
}
