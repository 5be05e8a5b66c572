//! The inner service's error, in places that cannot name its type.
//!
//! A layer is made before it is given its inner service, so its state cannot be generic over that
//! service's error. Such an error is boxed on the way in, and taken out again on the way up.

use std::any::Any;
use std::fmt;

use parking_lot::Mutex;
use tower::BoxError;

use super::handler::InnerError;
use crate::body::downcast;
use crate::call::reply::{Refusal, RefusalKind, Reply};

/// The error of a call that several callers share.
///
/// Errors cannot be cloned, so the first caller gets the error itself, and each of the others a
/// refusal that quotes it.
pub(crate) struct SharedError {
    error: Option<Box<dyn Any + Send>>,
    refusal: Refusal,
}

impl SharedError {
    pub(crate) fn new(error: impl InnerError) -> Self {
        let refusal = Refusal::quoting(RefusalKind::SharedCallFailed, &error);
        Self { error: Some(Box::new(error)), refusal }
    }

    /// One caller's part. Only the first has the error itself.
    pub(crate) fn take_share(&mut self) -> Self {
        Self { error: self.error.take(), refusal: self.refusal.clone() }
    }

    /// The error, if this has it and it is an `E`. One layer may stand over several services.
    pub(crate) fn into_result<E: InnerError>(self) -> Result<Reply, E> {
        match self.error.map(|error| error.downcast()) {
            Some(Ok(error)) => Err(*error),
            _ => Ok(Reply::refuse(self.refusal, false)),
        }
    }
}

/// The inner service's error on its way through a user's layer, which sees it as a [`BoxError`].
pub(crate) struct BoxedError<E> {
    /// A `BoxError` must be `Sync`, which `E` need not be.
    error: Mutex<E>,
}

impl<E: InnerError> BoxedError<E> {
    pub(crate) fn wrap(error: E) -> BoxError {
        downcast::<BoxError, E>(error)
            .unwrap_or_else(|error| Box::new(Self { error: Mutex::new(error) }))
    }

    /// The inner service's error, or else a refusal that quotes the layer's own.
    pub(crate) fn unwrap(error: BoxError) -> Result<E, Refusal> {
        match error.downcast::<Self>() {
            Ok(boxed) => Ok(boxed.error.into_inner()),
            Err(other) => downcast::<E, BoxError>(other)
                .map_err(|other| Refusal::quoting(RefusalKind::LayerFailed, &other)),
        }
    }
}

impl<E: fmt::Display> fmt::Display for BoxedError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.lock().fmt(f)
    }
}

impl<E: fmt::Display> fmt::Debug for BoxedError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<E: fmt::Display> std::error::Error for BoxedError<E> {}
