//! Values that make sense as settings. A configuration file and a builder get the same check.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{Deserializer, Error, Unexpected, Visitor};

/// Settings that are each valid, but that cannot be used as they are: keys of a
/// [`Config`](crate::Config) contradict each other, or an environment variable is not set.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ConfigError {
    message: String,
}

impl ConfigError {
    pub(crate) fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::of_all(format!("`{}` {}", key.into(), problem.into()))
    }

    /// An error about no key in particular.
    pub(crate) fn of_all(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

/// Something in a [`Config`](crate::Config) that is valid, but is probably not what was meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigWarning {
    message: String,
}

impl ConfigWarning {
    /// `problem` continues a sentence that `key` begins.
    pub(crate) fn new(key: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self::of_all(format!("`{key}` {problem}"))
    }

    /// Only a `*` at the end of a model's name is a wildcard. Any other is taken literally.
    pub(crate) fn of_misplaced_wildcard(key: impl fmt::Display, model: &str) -> Option<Self> {
        let problem = "matches no model, since `*` is a wildcard only at the end of a name";
        let is_misplaced = model.strip_suffix('*').unwrap_or(model).contains('*');
        is_misplaced.then(|| Self::new(key, problem))
    }

    /// A warning about no key in particular.
    pub(crate) fn of_all(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

impl fmt::Display for ConfigWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// An error quotes no longer text, which may be an API key in the wrong place or in a URL. Every
/// duration and number is shorter, and every provider's keys are longer.
const LONGEST_QUOTE: usize = 16;

/// Reads a number or a text, and says what would be valid whatever is wrong with it.
pub(crate) struct Expect<T> {
    pub(crate) valid: &'static str,
    pub(crate) parse: fn(&str) -> Option<T>,
}

impl<T> Expect<T> {
    pub(crate) fn read<'de, D: Deserializer<'de>>(self, from: D) -> Result<T, D::Error> {
        from.deserialize_any(self)
    }

    fn check<E: Error>(self, text: &str, found: Unexpected<'_>) -> Result<T, E> {
        (self.parse)(text.trim()).ok_or_else(|| E::invalid_value(found, &self))
    }
}

impl<T> Visitor<'_> for Expect<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.valid)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        let is_short = text.len() <= LONGEST_QUOTE;
        self.check(text, if is_short { Unexpected::Str(text) } else { Unexpected::Other("text") })
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        self.check(&number.to_string(), Unexpected::Unsigned(number))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.check(&number.to_string(), Unexpected::Signed(number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<T, E> {
        self.check(&number.to_string(), Unexpected::Float(number))
    }
}

macro_rules! checked {
    ($name:ident($type:ty), $parse:expr, $is_valid:expr, $valid:literal) => {
        #[doc = $valid]
        #[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
        pub(crate) struct $name(pub(crate) $type);

        impl $name {
            /// For a builder, where a senseless value is a mistake in the program.
            #[track_caller]
            pub(crate) fn of(key: &str, value: $type) -> Self {
                assert!($is_valid(&value), "`{key}` must be {}, not {value:?}", $valid);
                Self(value)
            }

            pub(crate) fn parse(text: &str) -> Option<Self> {
                $parse(text).ok().filter($is_valid).map(Self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                Expect { valid: $valid, parse: Self::parse }.read(from)
            }
        }
    };
}

checked!(Count(u64), str::parse::<u64>, |&n: &u64| n > 0, "a whole number above zero");
checked!(
    Share(f64),
    str::parse::<f64>,
    |&n: &f64| n > 0.0 && n <= 1.0,
    "a number above 0 and at most 1"
);
checked!(
    Factor(f64),
    str::parse::<f64>,
    |&n: &f64| n > 0.0 && n <= 1000.0,
    "a number above 0 and at most 1000"
);
checked!(
    Amount(f64),
    str::parse::<f64>,
    |n: &f64| (0.0..=1e9).contains(n),
    "an amount of money from 0 to 1000000000"
);
checked!(
    Wait(Duration),
    duration,
    |_: &Duration| true,
    "a duration such as \"0s\", \"500ms\" or \"2m\""
);
checked!(
    Span(Duration),
    duration,
    |span: &Duration| !span.is_zero(),
    "a duration above zero, such as \"500ms\", \"90s\" or \"5m\""
);
checked!(
    Window(Duration),
    duration,
    |span: &Duration| (Duration::from_millis(1)..=Duration::from_secs(366 * 86_400)).contains(span),
    "a duration from \"1ms\" to \"366d\", such as \"10s\", \"1m\" or \"1d\""
);

/// To humantime `5M` is five months of 30.44 days, which nobody means.
fn duration(text: &str) -> Result<Duration, ()> {
    let has_months = text.contains('M') || text.contains("month");
    humantime::parse_duration(text).ok().filter(|_| !has_months).ok_or(())
}

/// Longer durations are taken as this, ten years, so that adding one to a clock cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(3650 * 86_400);

impl Wait {
    pub(crate) fn get(self) -> Duration {
        self.0.min(FOREVER)
    }
}

impl Span {
    pub(crate) const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub(crate) fn get(self) -> Duration {
        self.0.min(FOREVER)
    }
}

impl Share {
    #[track_caller]
    pub(crate) fn all_of(key: &str, values: impl IntoIterator<Item = f64>) -> Vec<Self> {
        values.into_iter().map(|value| Self::of(key, value)).collect()
    }
}

impl Count {
    pub(crate) fn as_usize(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

/// The name of a header.
#[derive(Clone, Debug)]
pub(crate) struct Header(pub(crate) http::HeaderName);

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let parse = |name: &str| name.parse().ok().map(Self);
        Expect { valid: "a header's name, such as \"x-priority\"", parse }.read(from)
    }
}

/// A value for each model. A name that ends in `*` stands for all that begin like it.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub(crate) struct ByModel<T>(pub(crate) BTreeMap<String, T>);

impl<T> ByModel<T> {
    /// The exact name wins, and then the longest pattern.
    pub(crate) fn get(&self, model: Option<&str>) -> Option<&T> {
        self.entry_for(model?).map(|(_, value)| value)
    }

    /// The name or the pattern whose value [`Self::get`] gives.
    pub(crate) fn name_for(&self, model: &str) -> Option<&str> {
        self.entry_for(model).map(|(name, _)| name.as_str())
    }

    fn entry_for(&self, model: &str) -> Option<(&String, &T)> {
        let patterns = || self.0.iter().filter(|(name, _)| names(name, model));
        self.0.get_key_value(model).or_else(|| patterns().max_by_key(|(name, _)| name.len()))
    }
}

impl<T> Default for ByModel<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

fn names(pattern: &str, model: &str) -> bool {
    pattern.strip_suffix('*').is_some_and(|prefix| model.starts_with(prefix))
}

/// A user's closure or object, which settings can clone and show.
pub(crate) struct Hook<T: ?Sized>(pub(crate) Arc<T>);

impl<T: ?Sized> Clone for Hook<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> fmt::Debug for Hook<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Defines builder methods that each set the checked field of their name. The layer's `with`
/// applies a change to its settings.
macro_rules! setters {
    (@check $name:ident $value:ident) => { $value };
    (@check $name:ident $value:ident $checked:ident) => { $checked::of(stringify!($name), $value) };
    ($($(#[$doc:meta])* $name:ident($value:ident: $type:ty) $(as $checked:ident)?;)*) => {
        $($(#[$doc])*
        #[track_caller]
        pub fn $name(self, $value: $type) -> Self {
            let checked = $crate::support::setting::setters!(@check $name $value $($checked)?);
            self.with(|settings| settings.$name = checked.into())
        })*
    };
}
pub(crate) use setters;
