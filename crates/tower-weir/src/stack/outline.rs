//! The keys that a configuration sets, with their values as they were written.
//!
//! Settings forget what was written and what is a default. Checks that span all tables, such as
//! whether a file sets anything at all or what a reload changes, need to know. So the keys are noted while serde reads the
//! settings. Reading them in a pass of their own would cost errors their line numbers.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, Visitor};

/// Every table, list and value of a configuration, by its key.
#[derive(Clone, Default)]
pub(super) struct Outline {
    /// A table or a list has `None`.
    entries: BTreeMap<Key, Option<String>>,
}

/// The way from the top of a configuration to one of its values. It is displayed as in TOML.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Name(String),
    Index(usize),
}

/// Settings, and the outline of what they were read from.
pub(super) struct Outlined<T> {
    pub(super) settings: T,
    pub(super) outline: Outline,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Outlined<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let outline = RefCell::default();
        let place = Place { key: Key::default(), outline: &outline };
        let settings = T::deserialize(place.around(from))?;
        Ok(Self { settings, outline: outline.into_inner() })
    }
}

impl Outline {
    /// True if this was read from a source that has no key, and false if it was not read at all.
    pub(super) fn is_blank(&self) -> bool {
        // The one entry is the top table.
        self.entries.len() == 1
    }

    /// The keys that `matter` and that only one of the two has, or has with another value. A table
    /// or a list stands for all that is in it.
    pub(super) fn differences<'a>(
        &'a self,
        other: &'a Self,
        matters: impl Fn(&Key) -> bool,
    ) -> Vec<&'a Key> {
        let keys = BTreeSet::from_iter(self.entries.keys().chain(other.entries.keys()));
        let mut found = Vec::<&Key>::new();
        for key in keys {
            // In this order, what is in a table follows the table.
            let is_covered = found.last().is_some_and(|table| key.0.starts_with(&table.0));
            if !is_covered && self.entries.get(key) != other.entries.get(key) && matters(key) {
                found.push(key);
            }
        }
        found
    }

    /// Each key, with its value unless it is a table or a list.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Key, Option<&str>)> {
        self.entries.iter().map(|(key, value)| (key, value.as_deref()))
    }
}

/// It shows nothing, since a value may be a secret.
impl fmt::Debug for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Key {
    /// The names on the way, without the places in lists.
    pub(super) fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for step in &self.0 {
            if let Step::Name(name) = step {
                names.push(name.as_str());
            }
        }
        names
    }

    pub(super) fn is_in_list(&self) -> bool {
        matches!(self.0.last(), Some(Step::Index(_)))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bare = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        for (depth, step) in self.0.iter().enumerate() {
            let dot = if depth == 0 { "" } else { "." };
            match step {
                Step::Name(name) if is_bare(name) => write!(f, "{dot}{name}")?,
                Step::Name(name) => write!(f, "{dot}{name:?}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

/// Where the value that is being read will be noted.
#[derive(Clone)]
struct Place<'a> {
    key: Key,
    outline: &'a RefCell<Outline>,
}

impl<'a> Place<'a> {
    fn around<T>(self, inner: T) -> Noting<'a, T> {
        Noting { inner, place: self }
    }

    fn below(&self, step: Step) -> Self {
        let mut place = self.clone();
        place.key.0.push(step);
        place
    }

    fn note(&self, value: Option<String>) {
        self.outline.borrow_mut().entries.insert(self.key.clone(), value);
    }
}

/// Wraps a deserializer, a visitor, a seed or an enum, and notes the values that pass through it.
struct Noting<'a, T> {
    inner: T,
    place: Place<'a>,
}

macro_rules! forward_deserialize {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(
            self,
            $($argument: $type,)*
            visitor: V,
        ) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* self.place.around(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Noting<'_, D> {
    type Error = D::Error;

    forward_deserialize! {
        deserialize_any() deserialize_ignored_any() deserialize_identifier()
        deserialize_bool() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
        deserialize_char() deserialize_str() deserialize_string()
        deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_tuple(len: usize)
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! note_scalars {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<V::Value, E> {
            self.place.note(Some(value.to_string()));
            self.inner.$method(value)
        }
    )*};
}

/// Serde's defaults turn the other kinds of number and text into these.
impl<'de, V: Visitor<'de>> Visitor<'de> for Noting<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    note_scalars! {
        visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str)
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<V::Value, E> {
        self.place.note(Some(String::from_utf8_lossy(bytes).into_owned()));
        self.inner.visit_bytes(bytes)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.place.around(from))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.place.around(from))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, data: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.place.around(data))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.place.note(None);
        self.inner.visit_seq(List { items, place: self.place, index: 0 })
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<V::Value, A::Error> {
        self.place.note(None);
        self.inner.visit_map(Table { fields, place: self.place, name: String::new() })
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Noting<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.place.around(from))
    }
}

/// The value of an enum is the name of its variant, since no setting's variants hold data.
impl<'de, A: EnumAccess<'de>> EnumAccess<'de> for Noting<'_, A> {
    type Error = A::Error;
    type Variant = A::Variant;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, A::Variant), A::Error> {
        self.inner.variant_seed(self.place.around(seed))
    }
}

struct List<'a, A> {
    items: A,
    place: Place<'a>,
    /// Of the next item.
    index: usize,
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for List<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let place = self.place.below(Step::Index(self.index));
        self.index += 1;
        self.items.next_element_seed(place.around(seed))
    }
}

struct Table<'a, A> {
    fields: A,
    place: Place<'a>,
    /// Of the field whose value comes next.
    name: String,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Table<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        // A name is read as any other value is, into an outline of its own.
        let outline = RefCell::default();
        let place = Place { key: Key::default(), outline: &outline };
        let key = self.fields.next_key_seed(place.around(seed))?;
        self.name = outline.into_inner().entries.into_values().flatten().collect();
        Ok(key)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let place = self.place.below(Step::Name(std::mem::take(&mut self.name)));
        self.fields.next_value_seed(place.around(seed))
    }
}
