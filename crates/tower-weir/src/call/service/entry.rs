//! The top of a chain, where a request becomes a call and a reply becomes a response.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Request, Response};

use super::{Chain, Fault, unreadable};
use crate::body::Body;
use crate::call::reply::{Refusal, Reply};
use crate::call::{Call, Outcome, Report};
use crate::support::clock::before;

/// Hides the bounds on `E`, which would otherwise have to stand on the `Service` impl.
pub(super) trait Serve<E>: Send + Sync {
    fn serve(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, E>>;

    fn chain(&self) -> Chain<E>;
}

pub(super) struct Entry<E>(pub(super) Chain<E>);

impl<E: Fault> Serve<E> for Entry<E> {
    fn serve(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, E>> {
        let mut call = Call::new(request, self.0.intake.clone());
        Box::pin(async move {
            if call.needs_buffering()
                && let Err(refusal) = Box::pin(receive(&mut call)).await
            {
                return Ok(respond(&call, Reply::refuse(refusal, false)));
            }
            let reply = self.0.first.call(&mut call).await?;
            Ok(respond(&call, reply))
        })
    }

    fn chain(&self) -> Chain<E> {
        Chain { first: self.0.first.clone(), intake: self.0.intake.clone() }
    }
}

async fn receive(call: &mut Call) -> Result<(), Refusal> {
    before(call.deadline(), std::pin::pin!(call.buffer()))
        .await
        .ok_or_else(Refusal::deadline)?
        .map_err(|_| unreadable())
}

fn respond(call: &Call, mut reply: Reply) -> Response<Body> {
    if call.is_outermost() {
        let report = Report { journey: call.journey.clone(), verdict: reply.verdict() };
        reply.head.extensions.insert(report);
        let journey = call.journey.clone();
        reply.on_end(move |end| journey.conclude(Outcome::new(&journey, end.verdict, end.usage)));
    }
    reply.into_response()
}
