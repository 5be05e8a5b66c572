//! Lenient reading of JSON that borrows from its input and builds no tree.
//!
//! Providers add fields and change their types, so a value of an unexpected type counts as absent
//! and spoils nothing else. A [`Cursor`] steps through a text. A [`Field`] is one value that has not
//! been parsed yet, and an [`Object`] finds several of them by name. A [`SearchKey`] finds strings
//! with no parsing at all, and [`edit`] finds where values stand so that they can be replaced.

mod cursor;
pub(super) mod edit;
mod field;
mod object;
mod repair;
mod search;

pub(super) use cursor::{Cursor, Malformed};
pub(super) use field::{Field, bounded, without_bom};
pub(super) use object::Object;
pub(crate) use repair::repaired;
pub(super) use search::SearchKey;
