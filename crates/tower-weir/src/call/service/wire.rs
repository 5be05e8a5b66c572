//! The bottom of a chain, where a call is sent to the service that the layers wrap.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use futures_util::future::BoxFuture;
use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use tower::{BoxError, Service, ServiceExt};

use super::{Fault, Handler, unreadable};
use crate::body::Body;
use crate::call::reply::Reply;
use crate::call::{Call, Mark};
use crate::provider::Usage;

pub(super) struct Wire<S>(pub(super) S);

impl<S, B> Handler<S::Error> for Wire<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Fault, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    fn call<'a>(&'a self, call: &'a mut Call) -> BoxFuture<'a, Result<Reply, S::Error>> {
        Box::pin(async move {
            let mut inner = self.0.clone();
            inner.ready().await?;
            let (sending, sent, read, is_broken) = {
                let (mut request, sent) = call.hand_off();
                if call.summary().format.is_understood() {
                    let identity = HeaderValue::from_static("identity");
                    request.headers_mut().insert(ACCEPT_ENCODING, identity);
                }
                let body = request.body_mut();
                let is_broken = body.in_memory().is_none().then(|| flag_errors(body));
                // A client need not poll an empty body, so that tells nothing.
                let read = (!body.is_end_stream()).then(|| body.flag_reads());
                (inner.call(request), sent, read, is_broken)
            };
            let attempt = Unanswered { call, sent };
            let mut reply = match sending.await {
                Ok(response) => attempt.answer(response.map(Body::new)),
                Err(_) if is_broken.is_some_and(|is_broken| is_broken.load(Acquire)) => {
                    return Ok(Reply::refuse(unreadable(), call.is_grpc()));
                }
                Err(error) => {
                    let is_unread = read.is_some_and(|read| read.is_dropped_unread());
                    if is_unread && call.journey.unsend(sent) {
                        call.journey.log().false_starts += 1;
                    }
                    return Err(error);
                }
            };
            if reply.has_unread_error() {
                Box::pin(reply.read_error()).await;
            }
            Ok(reply)
        })
    }
}

/// Returns a flag that is raised if `body` fails, which is the caller's fault and not the provider's.
fn flag_errors(body: &mut Body) -> Arc<AtomicBool> {
    let is_broken = Arc::new(AtomicBool::new(false));
    let flag = is_broken.clone();
    *body = Body::stream(std::mem::take(body).map_err(move |error| {
        flag.store(true, Release);
        error
    }));
    is_broken
}

/// An attempt with no response yet. If it gets none, the provider may still bill for its input.
struct Unanswered<'a> {
    call: &'a Call,
    sent: Mark,
}

impl Unanswered<'_> {
    fn answer(self, response: Response<Body>) -> Reply {
        let call = std::mem::ManuallyDrop::new(self).call;
        let mut reply = Reply::new(response, call.summary());
        if let Some(account) = call.account.clone().filter(|_| call.is_innermost()) {
            let request = call.summary().clone();
            reply.on_end(move |ending| {
                if let Some(usage) = ending.usage {
                    account.pay(&request, ending.model.as_deref(), usage);
                }
            });
        }
        reply
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let (call, request) = (self.call, self.call.summary());
        if let Some(account) = &call.account
            && call.is_innermost()
            && call.journey.is_sent_since(self.sent)
            && request.input > 0
        {
            account.pay(request, None, Usage::new(request.input, 0).into_estimate());
        }
    }
}
