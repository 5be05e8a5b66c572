//! What a layer implements, and how it calls the rest of its chain.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::call::reply::Reply;
use crate::call::request::Call;
use crate::call::settings::ChainSettings;

/// What the layers need of the inner service's error type.
pub(crate) trait InnerError: fmt::Display + Send + 'static {}

impl<E: fmt::Display + Send + 'static> InnerError for E {}

/// The rest of the chain.
pub(crate) type Next<E> = Arc<dyn Handler<E>>;

/// A part of a chain that ends in the wire.
pub(crate) trait Handler<E>: Send + Sync {
    fn call<'a>(&'a self, call: &'a mut Call) -> BoxFuture<'a, Result<Reply, E>>;
}

/// What a layer does with each call.
pub(crate) trait Middleware: Clone + Send + Sync + 'static {
    /// True for a layer that passes every call on at once, and only once. A deadline below such
    /// layers limits the whole call, and so can start before the request has been read.
    const IS_PASSIVE: bool = false;

    /// Answers the call, or passes it to `next`. The future may be dropped at any await point, so
    /// whatever it must give back belongs in a drop guard.
    fn call<E: InnerError>(
        &self,
        call: &mut Call,
        next: &Next<E>,
    ) -> impl Future<Output = Result<Reply, E>> + Send;

    /// True if the layer has nothing to do with this call, which then needs no future of it.
    fn skips(&self, _: &Call) -> bool {
        false
    }

    /// Adds what the rest of the chain must know of this layer.
    fn configure(&self, _: &mut ChainSettings) {}

    /// What it does with a call that may still go to any member of a group.
    fn with_groups(&self) -> WithGroups {
        if Self::IS_PASSIVE { WithGroups::Passes } else { WithGroups::NeedsMember }
    }
}

/// A layer's part in choosing among the members of a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WithGroups {
    /// It must be given a request that has been rewritten for one member.
    NeedsMember,
    /// So must this, but it may then give the call a group of its own.
    Starts,
    /// It can work with all candidates, and passes them on.
    Passes,
    /// It chooses one.
    Binds,
}
