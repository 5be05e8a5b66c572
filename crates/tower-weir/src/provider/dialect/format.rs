//! Picking the dialect of a call, and the handle by which the call carries it.

use std::sync::Arc;

use http::Method;
use http::request::Parts;

use super::described::Api;
use super::grpc::{self, Grpc};
use super::table;
use crate::provider::interface::{Dialect, Operation, Vocabularies};

/// The API that a call is for. It is cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Format(Handle);

#[derive(Clone, Debug)]
enum Handle {
    BuiltIn(&'static dyn Dialect),
    Described(Arc<Api>),
    Grpc,
    Unknown,
}

impl Format {
    /// The format of a call that no dialect claims. Such a call passes through unread.
    pub(in crate::provider) const UNKNOWN: Self = Self(Handle::Unknown);

    /// The format that a request's head suggests. Its body may yet say otherwise.
    pub(crate) fn of(head: &Parts, described: &[Arc<Api>]) -> Self {
        if grpc::is_grpc(&head.headers) {
            return Self(Handle::Grpc);
        }
        if let Some(api) = described.iter().find(|api| api.matches(head)) {
            return Self(Handle::Described(api.clone()));
        }
        match table::dialect_of(head.uri.path()) {
            Some(dialect) if head.method == Method::POST => Self(Handle::BuiltIn(dialect)),
            _ => Self::UNKNOWN,
        }
    }

    /// True if we can read this format's bodies.
    pub(crate) fn is_understood(&self) -> bool {
        self.dialect().operation().is_understood()
    }

    pub(crate) fn is_grpc(&self) -> bool {
        matches!(self.0, Handle::Grpc)
    }

    /// True if the provider generates tokens in answer.
    pub(crate) fn generates(&self) -> bool {
        self.dialect().operation().generates()
    }

    /// OpenTelemetry's `gen_ai.operation.name`.
    pub(crate) fn operation(&self) -> &'static str {
        self.dialect().operation().name()
    }

    /// The rules for calls in this format.
    pub(in crate::provider) fn dialect(&self) -> &dyn Dialect {
        match &self.0 {
            Handle::BuiltIn(dialect) => *dialect,
            Handle::Described(api) => &**api,
            Handle::Grpc => &Grpc,
            Handle::Unknown => &Unknown,
        }
    }

    /// The vocabularies that calls in this format are read with.
    pub(in crate::provider) fn vocabularies(&self) -> Vocabularies {
        Vocabularies { own: self.dialect().own_vocabulary(), shared: table::SHARED }
    }
}

/// The dialect of an API that we know nothing about.
#[derive(Debug)]
struct Unknown;

impl Dialect for Unknown {
    fn path_endings(&self) -> &'static [&'static str] {
        &[]
    }

    fn operation(&self) -> Operation {
        Operation::Unread
    }
}
