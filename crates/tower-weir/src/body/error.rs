//! The error of a body. Its kind tells the provider's failures from our own timers.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use tower::BoxError;

/// Why a [`Body`](crate::Body) failed before its end.
#[derive(Clone, Debug)]
pub struct BodyError {
    kind: BodyErrorKind,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

/// The kinds of [`BodyError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BodyErrorKind {
    /// The wrapped body failed, as when a connection is reset. Its error is the source.
    Transport,
    /// The provider closed the response before it was complete.
    Truncated,
    /// The provider sent nothing for the idle timeout.
    IdleTimeout,
    /// The call's deadline passed.
    Deadline,
    /// This reader fell too far behind the others that share the call.
    Lagged,
}

impl BodyError {
    /// What went wrong.
    pub fn kind(&self) -> BodyErrorKind {
        self.kind
    }

    /// Keeps the kind of an error that is already ours, having come through a foreign layer.
    pub(super) fn from_source(source: BoxError) -> Self {
        let mut chain = std::iter::successors(Some(&*source as &dyn Error), |&e| e.source());
        match chain.find_map(|error| error.downcast_ref::<Self>()) {
            Some(ours) => ours.clone(),
            None => Self { kind: BodyErrorKind::Transport, source: Some(source.into()) },
        }
    }
}

impl From<BodyErrorKind> for BodyError {
    fn from(kind: BodyErrorKind) -> Self {
        Self { kind, source: None }
    }
}

impl fmt::Display for BodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            BodyErrorKind::Transport => "the body could not be read to its end",
            BodyErrorKind::Truncated => "the provider closed the response before it was complete",
            BodyErrorKind::IdleTimeout => "the provider sent nothing within the idle timeout",
            BodyErrorKind::Deadline => "the call's deadline passed before its body ended",
            BodyErrorKind::Lagged => "this reader fell too far behind a shared stream",
        })
    }
}

impl Error for BodyError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
