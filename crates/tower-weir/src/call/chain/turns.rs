//! The place in a chain below which no layer can choose among the members of a group.

use futures_util::future::BoxFuture;

use super::handler::{Handler, InnerError, Next};
use crate::call::group::Bound;
use crate::call::reply::Reply;
use crate::call::request::Call;

/// Binds each call that still has candidates to the member whose turn it is.
pub(super) struct TakeTurns<E>(pub(super) Next<E>);

impl<E: InnerError> Handler<E> for TakeTurns<E> {
    fn call<'a>(&'a self, call: &'a mut Call) -> BoxFuture<'a, Result<Reply, E>> {
        let Some(group) = call.group.clone() else { return self.0.call(call) };
        Box::pin(async move {
            let Bound { call: mut attempt, watch } = match call.bind_by_turn(&group).await {
                Ok(bound) => bound,
                Err(refusal) => return Ok(Reply::refuse(refusal, call.is_grpc())),
            };
            let mut result = self.0.call(&mut attempt).await;
            call.error_fault = attempt.error_fault;
            watch.follow(&mut result, call.error_fault);
            result
        })
    }
}
