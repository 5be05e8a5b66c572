//! The bottom of a chain, where a call is sent to the service that the layers wrap.

use futures_util::future::BoxFuture;
use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, Request, Response};
use http_body::Body as _;
use tower::{BoxError, Service, ServiceExt};

use super::{Fault, Handler};
use crate::body::Body;
use crate::call::{Call, Mark};
use crate::provider::Usage;
use crate::reply::Reply;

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
            let (sending, sent, read) = {
                let (mut request, sent) = call.hand_off();
                if call.summary().format.is_understood() {
                    let identity = HeaderValue::from_static("identity");
                    request.headers_mut().insert(ACCEPT_ENCODING, identity);
                }
                // A client need not poll an empty body, so that tells nothing.
                let body = request.body_mut();
                let read = (!body.is_end_stream()).then(|| body.flag_reads());
                (inner.call(request), sent, read)
            };
            let attempt = Unanswered { call, sent };
            let mut reply = match sending.await {
                Ok(response) => attempt.answer(response.map(Body::new)),
                Err(error) => {
                    if read.is_some_and(|read| read.is_dropped_unread()) {
                        call.journey.unsend(sent);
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
