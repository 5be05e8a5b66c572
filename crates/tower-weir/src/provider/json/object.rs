//! Finding the fields of a small JSON object by name, in one pass and with no allocation.
//!
//! Several dialects look into the same object, such as a `usage` or a tool. Each would have to
//! parse it again if it read the object into a struct of its own. The pass only notes where
//! each value stands, so a value that nobody asks for, such as a tool's schema, is just skipped.

use std::borrow::Cow;

use arrayvec::ArrayVec;

use super::cursor::Cursor;
use super::edit::each_field;
use super::field::Field;

/// The fields that are remembered. Real usage objects, tools and errors have up to about a dozen.
/// An object with more is still read correctly, by another pass for each name.
const CAPACITY: usize = 16;

/// A JSON object. Any other value reads as an object with no fields.
pub(crate) struct Object<'a> {
    source: Field<'a>,
    entries: ArrayVec<Entry<'a>, CAPACITY>,
    /// Some field is not among the entries, for lack of room or since its name has escapes.
    is_partial: bool,
}

struct Entry<'a> {
    name: &'a str,
    value: Field<'a>,
}

impl<'a> Object<'a> {
    // Most objects that a vocabulary asks for are absent. Inlined, those are never written or moved.
    #[inline]
    pub(crate) fn of(source: Field<'a>) -> Self {
        let mut object = Self { source, entries: ArrayVec::new(), is_partial: false };
        if source.is_object() {
            object.index();
        }
        object
    }

    fn index(&mut self) {
        let read = Cursor::of_text(self.source.raw())
            .fields(|cursor, name| Field::next_of(cursor).map(|value| self.remember(name, value)));
        // A field holds valid JSON, so this fails only for a name that is not Unicode.
        self.is_partial |= read.is_err();
    }

    /// The value of the field `name`. If there are several, the last counts.
    // Inlined, a name is compared as a constant, with no call.
    #[inline]
    pub(crate) fn get(&self, name: &str) -> Field<'a> {
        if self.is_partial {
            return self.get_by_another_pass(name);
        }
        let entry = self.entries.iter().rfind(|entry| entry.name == name);
        entry.map(|entry| entry.value).unwrap_or_default()
    }

    /// The object in the field `name`.
    #[inline]
    pub(crate) fn object(&self, name: &str) -> Self {
        Self::of(self.get(name))
    }

    /// The objects in the list in the field `name`.
    pub(crate) fn objects(&self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get(name).items().map(Self::of)
    }

    #[cold]
    fn get_by_another_pass(&self, name: &str) -> Field<'a> {
        let mut found = "";
        each_field(self.source.raw().as_bytes(), |other, value| {
            if other == name {
                found = value;
            }
            Some(())
        });
        Field::at_start_of(found.as_bytes())
    }

    fn remember(&mut self, name: Cow<'a, str>, value: Field<'a>) {
        self.is_partial |= match name {
            Cow::Borrowed(name) => self.entries.try_push(Entry { name, value }).is_err(),
            Cow::Owned(_) => true,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_in(json: &str, name: &str) -> Option<u64> {
        Object::of(Field::at_start_of(json.as_bytes())).get(name).count()
    }

    #[test]
    fn a_field_is_found_among_any_number_of_others() {
        for others in 0..3 * CAPACITY {
            let others: String = (0..others).map(|n| format!(r#""other{n}":1,"#)).collect();
            let json = format!(r#"{{"first":5,{others}"last":7}}"#);
            assert_eq!(count_in(&json, "first"), Some(5));
            assert_eq!(count_in(&json, "last"), Some(7));
            assert_eq!(count_in(&json, "absent"), None);
        }
    }

    #[test]
    fn a_name_may_have_escapes() {
        assert_eq!(count_in(r#"{"\u006e":7}"#, "n"), Some(7));
    }

    #[test]
    fn the_last_value_of_a_repeated_name_counts() {
        assert_eq!(count_in(r#"{"n":5,"n":7}"#, "n"), Some(7));
        assert_eq!(count_in(r#"{"n":5,"\u006e":7}"#, "n"), Some(7));
    }

    #[test]
    fn another_kind_of_value_has_no_fields() {
        for json in ["[7]", r#"[{"n":7}]"#, "7", "null", ""] {
            assert_eq!(count_in(json, "n"), None, "{json}");
        }
    }
}
