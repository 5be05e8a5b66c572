//! Changing a call for the layers below, and only for them.

use std::ops::{Deref, DerefMut};

use super::request::Call;

/// A call with one field replaced. Dropping this puts the old value back.
///
/// A layer above may send the same call again, also after it has dropped an attempt halfway. It
/// must then find the call as it left it.
pub(crate) struct Scoped<'a, T> {
    call: &'a mut Call,
    field: fn(&mut Call) -> &mut T,
    outer: T,
}

impl<'a, T> Scoped<'a, T> {
    pub(crate) fn new(call: &'a mut Call, field: fn(&mut Call) -> &mut T, value: T) -> Self {
        let outer = std::mem::replace(field(call), value);
        Self { call, field, outer }
    }
}

impl<T> Deref for Scoped<'_, T> {
    type Target = Call;

    fn deref(&self) -> &Call {
        self.call
    }
}

impl<T> DerefMut for Scoped<'_, T> {
    fn deref_mut(&mut self) -> &mut Call {
        self.call
    }
}

impl<T> Drop for Scoped<'_, T> {
    fn drop(&mut self) {
        std::mem::swap((self.field)(self.call), &mut self.outer);
    }
}
