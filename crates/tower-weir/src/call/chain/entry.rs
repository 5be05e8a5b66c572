//! The top of a chain, where a request becomes a call and a reply becomes a response.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Request, Response};

use super::handler::{InnerError, Next};
use crate::body::{Body, BufferError};
use crate::call::merged::Merged;
use crate::call::reply::{Refusal, RefusalKind, Reply};
use crate::call::report::Report;
use crate::call::request::Call;
use crate::call::settings::ChainSettings;
use crate::call::state::CallEnd;

pub(super) struct Entry<E> {
    pub(super) first: Next<E>,
    pub(super) settings: Arc<ChainSettings>,
    /// `first` can be given a call that may still go to any member of a group.
    pub(super) takes_groups: bool,
}

/// An [`Entry`] as an object. It hides the bounds on `E`, which would otherwise have to stand on the
/// `Service` impl.
pub(super) trait Serve<E>: Send + Sync {
    fn serve(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, E>>;

    /// The same chain, for another layer to be put on top of.
    fn duplicate(&self) -> Entry<E>;
}

impl<E: InnerError> Serve<E> for Entry<E> {
    fn serve(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, E>> {
        let mut call = Call::new(request, self.settings.clone());
        Box::pin(async move {
            if let Err(bad_name) = call.name_tenant() {
                let refusal = Refusal::new(RefusalKind::UnreadableRequest, bad_name.to_string());
                return Ok(respond(&call, Reply::refuse(refusal, call.is_grpc())));
            }
            // Few requests need this, so the others do not carry the size of its future.
            if call.needs_buffering()
                && let Err(refusal) = Box::pin(read_body(&mut call)).await
            {
                return Ok(respond(&call, Reply::refuse(refusal, false)));
            }
            if must_be_split(&call) {
                let refusal = Refusal::new(RefusalKind::Denied, "these calls cannot be merged");
                return Ok(refusal.into_response(false));
            }
            let result = self.first.call(&mut call).await;
            call.state.pass_origin_up();
            Ok(respond(&call, result?))
        })
    }

    fn duplicate(&self) -> Self {
        Self { first: self.first.clone(), settings: self.settings.clone(), ..*self }
    }
}

async fn read_body(call: &mut Call) -> Result<(), Refusal> {
    let urgency = call.urgency.clone();
    match urgency.before_deadline(call.buffer()).await {
        None => Err(Refusal::deadline()),
        Some(Ok(())) => Ok(()),
        Some(Err(BufferError::Unreadable)) => Err(Refusal::unreadable()),
        Some(Err(BufferError::Evicted)) => {
            let bound = call.settings.reading_bound().max_bytes;
            let message = format!("requests that are being read fill max_queue_bytes of {bound}");
            Err(Refusal::new(RefusalKind::QueueFull, message))
        }
    }
}

/// True for a call that a chain above has merged, although this chain tells its callers apart.
fn must_be_split(call: &Call) -> bool {
    call.head.extensions.get::<Merged>().is_some_and(|merged| {
        !merged.check(&call.head, &call.settings.keys, !call.conditions().is_empty())
    })
}

/// Adds the report, which replaces that of any chain below, and finishes it when the body ends.
fn respond(call: &Call, mut reply: Reply) -> Response<Body> {
    let state = call.state.clone();
    reply.head.extensions.insert(Report { state: state.clone(), verdict: reply.verdict() });
    let request = call.summary_if_read().cloned();
    reply.on_end(move |ending| state.finish(state.outcome_at(CallEnd::now(ending, request))));
    reply.into_response()
}
