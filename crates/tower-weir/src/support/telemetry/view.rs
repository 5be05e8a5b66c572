//! The parts of a snapshot, which all have private fields and a method for each.

/// Defines a part of a snapshot: a struct that serialises, with a method for each field.
macro_rules! snapshot {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty => $view:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, serde::Serialize)]
        pub struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl $name {
            $($(#[$field_doc])*
            pub fn $field(&self) -> $view {
                $crate::support::telemetry::view::View::view(&self.$field)
            })*
        }
    };
}
pub(crate) use snapshot;

/// How a snapshot's method shows its field.
pub(crate) trait View<'a, T> {
    fn view(&'a self) -> T;
}

impl<T: Copy> View<'_, T> for T {
    fn view(&self) -> T {
        *self
    }
}

impl<'a> View<'a, &'a str> for String {
    fn view(&'a self) -> &'a str {
        self
    }
}

impl<'a> View<'a, Option<&'a str>> for Option<String> {
    fn view(&'a self) -> Option<&'a str> {
        self.as_deref()
    }
}

impl<'a, T> View<'a, &'a [T]> for Vec<T> {
    fn view(&'a self) -> &'a [T] {
        self
    }
}
