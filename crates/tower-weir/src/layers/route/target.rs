//! One of the places that a route can send a call: a model, and perhaps another host and key.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::request::Parts;
use serde::{Deserialize, Deserializer};

use crate::admission::Limits;
use crate::call::{Member, MemberState};
use crate::provider::{ApiKey, BaseUrl, Destination, KeySource, Summary};
use crate::support::setting::{ConfigError, Count, Expect, Hook, Span, Wait, setters};

/// Long enough to sit out a burst, and short enough that a person is still waiting.
const MAX_WAIT: Wait = Wait(Duration::from_secs(10));

type Condition = dyn Fn(&Parts, &[u8]) -> bool + Send + Sync;

/// A model that a [`RouteLayer`](crate::RouteLayer) can send a call to.
///
/// It must speak the format of the request, as nothing is translated.
#[derive(Clone, Debug)]
#[must_use]
pub struct Target {
    pub(super) destination: Destination,
    pub(super) name: Name,
    pub(super) max_wait: Wait,
    pub(super) group: Option<Name>,
    pub(super) limit: Option<Limits>,
    pub(super) hedge_after: Option<Span>,
    pub(super) is_draining: bool,
    attempts: Option<Count>,
    response_timeout: Option<Span>,
    max_input_tokens: Option<Count>,
    condition: Option<Hook<Condition>>,
}

/// One entry of a route in the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    model: Name,
    name: Option<Name>,
    base_url: Option<BaseUrl>,
    api_key_env: Option<String>,
    max_input_tokens: Option<Count>,
    max_wait: Option<Wait>,
    group: Option<Name>,
    limit: Option<Limits>,
    attempts: Option<Count>,
    response_timeout: Option<Span>,
    hedge_after: Option<Span>,
    #[serde(default)]
    draining: bool,
}

impl Target {
    /// This model, at the request's own host and with its own credential.
    #[track_caller]
    pub fn new(model: impl AsRef<str>) -> Self {
        Self::of(Name::of("model", model.as_ref()))
    }

    /// Sends the call to this URL, written as that provider's SDK takes it, such as
    /// `https://api.openai.com/v1` or `https://api.anthropic.com`.
    ///
    /// Another host gets no credential but that of [`api_key`](Self::api_key).
    #[track_caller]
    pub fn base_url(mut self, url: impl AsRef<str>) -> Self {
        self.destination.base_url = BaseUrl::parse(url.as_ref().trim());
        assert!(self.destination.base_url.is_some(), "`base_url` must be {}", BaseUrl::VALID);
        self
    }

    /// Sends this key in place of the caller's credential.
    #[track_caller]
    pub fn api_key(mut self, key: impl AsRef<str>) -> Self {
        self.destination.api_key = ApiKey::parse(key.as_ref()).map(KeySource::Fixed);
        assert!(self.destination.api_key.is_some(), "`api_key` must be one line of text");
        self
    }

    /// Reads the key from this environment variable, now. It is an error if that holds none.
    pub fn api_key_env(self, variable: &str) -> Result<Self, ConfigError> {
        self.key_from(variable, "api_key_env")
    }

    /// Asks `fetch` for the key just before each attempt is sent, for tokens that expire.
    ///
    /// It should keep a token for as long as that is valid, as the cloud SDKs' own token sources do.
    /// If it fails or takes over 30 s, the call moves on as from a rejected key. Its error is not
    /// shown, since that may quote a secret, so log what you need within the closure.
    ///
    /// ```
    /// # async fn current_token() -> std::io::Result<String> { Ok("token".into()) }
    /// let target = tower_weir::Target::new("gpt-4.1")
    ///     .base_url("https://east.openai.azure.com/openai/v1")
    ///     .api_key_from(|| async { current_token().await });
    /// ```
    pub fn api_key_from<F, K, E>(mut self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<K, E>> + Send + 'static,
        K: AsRef<str>,
    {
        self.destination.api_key = Some(KeySource::fetched(fetch));
        self
    }

    /// Makes it a member of a group, with its neighbours in the route that have the same `group`.
    ///
    /// A call goes to any member that has room, and by preference to the one that has its prompt
    /// cached. Each member has a lane and a circuit of its own, and one that is down is left alone.
    /// Members with the same host and model need different [names](Self::name).
    ///
    /// ```
    /// use tower_weir::{Limits, RouteLayer, Target, WeirLayer};
    ///
    /// let member = |name, key| Target::new("gpt-4.1").name(name).api_key(key).group("keys");
    /// let weir = WeirLayer::new().with_route(RouteLayer::new().route("gpt-4.1", [
    ///     member("first", "sk-first").limit(Limits::new().tpm(400_000)),
    ///     member("second", "sk-second"),
    /// ]));
    /// ```
    ///
    /// It is a [`RateLimitLayer`](crate::RateLimitLayer) below the route that knows where there is
    /// room. With none, or with a layer of another crate in between, the members take turns.
    #[track_caller]
    pub fn group(self, group: impl AsRef<str>) -> Self {
        Self { group: Some(Name::of("group", group.as_ref())), ..self }
    }

    /// What responses call this target. The default is its model.
    ///
    /// A [price](crate::Prices) under this very name is the target's own, in place of its model's.
    #[track_caller]
    pub fn name(self, name: impl AsRef<str>) -> Self {
        Self { name: Name::of("name", name.as_ref()), ..self }
    }

    setters! {
        /// Takes only calls whose input is estimated at no more than this.
        max_input_tokens(tokens: u64) as Count;
        /// How long a call may wait for this target's quota if there is another to try.
        ///
        /// The default is 10 s.
        max_wait(time: Duration) as Wait;
        /// Gives it a lane of its own with these limits, in the limiter below the route.
        ///
        /// What they leave out is as for its model in that limiter, or is learned.
        limit(limits: Limits);
        /// The most attempts that a call makes here before it moves on, in place of the retry
        /// layer's own number.
        attempts(attempts: u64) as Count;
        /// The longest wait for an attempt's first content, from when it is sent.
        ///
        /// A stream's opening is held back until then. For a plain call it is the whole answer.
        response_timeout(timeout: Duration) as Span;
        /// If an attempt has no content after this long, also asks the next member or target, and
        /// keeps the first to answer. It is off by default.
        ///
        /// That is one more attempt at most, and both are paid for. It is made only for a call that
        /// is safe to repeat, if quota and money are free at once, and for one call in twenty.
        hedge_after(time: Duration) as Span;
    }

    /// Gives it no new work, but still the calls that refer to something which it has made.
    pub fn draining(self, is_draining: bool) -> Self {
        Self { is_draining, ..self }
    }

    /// Takes only calls whose head and body meet `condition`, which may be asked more than once.
    ///
    /// The cache, single flight and batches keep apart the calls that it tells apart, unless a layer
    /// of another crate stands between them and the route. Then give such calls different
    /// [`Scope`](crate::Scope)s.
    pub fn when(self, condition: impl Fn(&Parts, &[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Some(Hook(Arc::new(condition))), ..self }
    }

    /// `key` is where the target stands in the configuration.
    pub(super) fn from_settings(settings: Settings, key: &str) -> Result<Self, ConfigError> {
        let mut target = Self::of(settings.model);
        target.destination.base_url = settings.base_url;
        target.name = settings.name.unwrap_or(target.name);
        target.max_wait = settings.max_wait.unwrap_or(target.max_wait);
        target.max_input_tokens = settings.max_input_tokens;
        target.group = settings.group;
        target.limit = settings.limit;
        target.attempts = settings.attempts;
        target.response_timeout = settings.response_timeout;
        target.hedge_after = settings.hedge_after;
        target.is_draining = settings.draining;
        match settings.api_key_env {
            Some(variable) => target.key_from(&variable, &format!("{key}.api_key_env")),
            None => Ok(target),
        }
    }

    fn of(model: Name) -> Self {
        Self {
            destination: Destination { model: model.text.clone(), base_url: None, api_key: None },
            name: model,
            max_wait: MAX_WAIT,
            group: None,
            limit: None,
            hedge_after: None,
            is_draining: false,
            attempts: None,
            response_timeout: None,
            max_input_tokens: None,
            condition: None,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn key_from(self, variable: &str, key: &str) -> Result<Self, ConfigError> {
        let Some(api_key) = std::env::var(variable).ok().and_then(|key| ApiKey::parse(&key)) else {
            // What does not look like a variable may be the secret itself.
            let is_name = variable.bytes().all(|b| matches!(b, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
            let shown = if is_name { format!(" {variable}") } else { String::new() };
            let problem = format!("names an environment variable{shown} that is not set to a key");
            return Err(ConfigError::new(key, problem));
        };
        Ok(self.with(|target| target.destination.api_key = Some(KeySource::Fixed(api_key))))
    }

    pub(super) fn has_condition(&self) -> bool {
        self.max_input_tokens.is_some() || self.condition.is_some()
    }

    /// True if the request may go to this target.
    /// True if the call meets the target's conditions.
    pub(super) fn takes(&self, head: &Parts, body: &[u8], request: &Summary) -> bool {
        self.max_input_tokens.is_none_or(|most| request.input_to_route() <= most.0)
            && self.condition.as_ref().is_none_or(|condition| condition.0(head, body))
    }

    /// The target as the layers below the route see it.
    pub(super) fn member(&self, state: Arc<MemberState>) -> Member {
        Member {
            name: self.name.text.clone(),
            destination: self.destination.clone(),
            is_apart: self.group.is_some() || self.limit.is_some(),
            attempts: self.attempts.map(|attempts| attempts.0),
            response_timeout: self.response_timeout.map(Span::get),
            state,
        }
    }
}

/// A name that can stand in a header.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Name {
    pub(super) text: Arc<str>,
    pub(super) header: HeaderValue,
}

impl Name {
    const VALID: &str = "a name on one line, such as \"gpt-4.1\"";

    fn parse(text: &str) -> Option<Self> {
        let header = HeaderValue::from_str(text).ok().filter(|header| !header.is_empty())?;
        Some(Self { text: text.into(), header })
    }

    #[track_caller]
    fn of(key: &str, text: &str) -> Self {
        let Some(name) = Self::parse(text.trim()) else {
            panic!("`{key}` must be {}, not {text:?}", Self::VALID)
        };
        name
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Expect { valid: Self::VALID, parse: Self::parse }.read(from)
    }
}
