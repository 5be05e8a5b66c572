//! Joining layers into a chain, from the innermost outwards.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{BoxError, Service};

use super::entry::Entry;
use super::handler::{Handler, InnerError, Middleware, Next, WithGroups};
use super::service::Weir;
use super::turns::TakeTurns;
use super::wire::Wire;
use crate::body::{Body, downcast};
use crate::call::reply::Reply;
use crate::call::request::Call;
use crate::call::settings::ChainSettings;

/// A chain that layers can still be added to.
pub(crate) struct Chain<E>(Entry<E>);

impl<E: InnerError> Chain<E> {
    /// Continues the chain that `inner` is, or starts a new one if it is a foreign service.
    pub(crate) fn over<S, B>(inner: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error = E>,
        S: Clone + Send + Sync + 'static,
        S::Future: Send,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        Self(match downcast::<Weir<E>, S>(inner) {
            Ok(ours) => ours.entry.duplicate(),
            Err(foreign) => Entry {
                first: Arc::new(Wire(foreign)),
                settings: Arc::default(),
                takes_groups: false,
            },
        })
    }

    /// Puts `layer` on top.
    pub(crate) fn under<M: Middleware>(self, layer: &M) -> Self {
        let Self(Entry { first, settings, takes_groups }) = self.configured(|settings| {
            if !M::IS_PASSIVE {
                settings.total = None;
            }
            layer.configure(settings);
        });
        let with_groups = layer.with_groups();
        let next: Next<E> = match with_groups {
            WithGroups::Starts | WithGroups::Passes if !takes_groups => Arc::new(TakeTurns(first)),
            _ => first,
        };
        let takes_groups = matches!(with_groups, WithGroups::Passes | WithGroups::Binds);
        Self(Entry { first: Arc::new(Link { layer: layer.clone(), next }), settings, takes_groups })
    }

    /// Puts `layer` on top, if it is turned on.
    pub(crate) fn under_any(self, layer: &Option<impl Middleware>) -> Self {
        layer.iter().fold(self, Self::under)
    }

    /// Changes the chain's settings, and adds no layer.
    pub(crate) fn configured(mut self, change: impl FnOnce(&mut ChainSettings)) -> Self {
        change(Arc::make_mut(&mut self.0.settings));
        self
    }

    pub(crate) fn finish(self) -> Weir<E> {
        Weir { entry: Arc::new(self.0) }
    }
}

/// One layer, and the rest of the chain below it.
struct Link<M, E> {
    layer: M,
    next: Next<E>,
}

impl<M: Middleware, E: InnerError> Handler<E> for Link<M, E> {
    fn call<'a>(&'a self, call: &'a mut Call) -> BoxFuture<'a, Result<Reply, E>> {
        if self.layer.skips(call) {
            return self.next.call(call);
        }
        Box::pin(self.layer.call(call, &self.next))
    }
}

/// Implements `tower::Layer`, for a [`Middleware`] or with a closure that makes the [`Chain`].
///
/// The bounds stand here and not on the service, where they would keep a stack from being awaited
/// within `tokio::spawn` or an axum handler.
macro_rules! impl_layer {
    ($layer:ty) => {
        $crate::call::chain::builder::impl_layer!($layer, |layer, inner| {
            $crate::call::chain::builder::Chain::over(inner).under(layer)
        });
    };
    ($layer:ty, |$this:ident, $inner:ident| $extend:expr) => {
        impl<S, B> tower::Layer<S> for $layer
        where
            S: tower::Service<http::Request<$crate::body::Body>, Response = http::Response<B>>,
            S: Clone + Send + Sync + 'static,
            S::Future: Send,
            S::Error: std::fmt::Display + Send + 'static,
            B: http_body::Body + Send + 'static,
            B::Error: Into<tower::BoxError>,
        {
            type Service = $crate::call::chain::service::Weir<S::Error>;

            fn layer(&self, inner: S) -> Self::Service {
                let ($this, $inner) = (self, inner);
                $extend.finish()
            }
        }
    };
}
pub(crate) use impl_layer;
