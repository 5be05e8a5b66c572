//! The store's settings, and why it may fail to start.

use std::time::Duration;

/// The settings of a [`RedisStore`](crate::RedisStore).
///
/// ```no_run
/// # async fn run() -> Result<(), tower::BoxError> {
/// use tower_weir_redis::{RedisStore, WhenDown};
///
/// let redis = RedisStore::builder()
///     .prefix("staging")
///     .when_down(WhenDown::Refuse)
///     .connect("rediss://:secret@redis.example.com")
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RedisStoreBuilder {
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    pub(crate) when_down: WhenDown,
    pub(crate) max_cache_bytes: u64,
}

/// What limits and budgets do while Redis fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenDown {
    /// Each process keeps to its share, by the size of the fleet as last seen.
    #[default]
    Share,
    /// Calls get a 503.
    Refuse,
}

/// Why a [`RedisStore`](crate::RedisStore) could not start. It never shows the password.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ConnectError(pub(crate) Problem);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("the Redis URL is not valid: it should be like redis://user:password@host:6379")]
    Url,
    #[error("Redis at {0} wants another user or password than the URL gives")]
    Credentials(String),
    #[error("cannot use Redis at {0}: {1}")]
    Server(String, redis::RedisError),
}

impl Default for RedisStoreBuilder {
    fn default() -> Self {
        let timeout = Duration::from_millis(100);
        Self {
            prefix: "weir".into(),
            timeout,
            when_down: WhenDown::default(),
            max_cache_bytes: 1 << 30,
        }
    }
}

impl RedisStoreBuilder {
    /// What every key begins with. Processes with the same prefix are one fleet. The default is
    /// `weir`.
    ///
    /// # Panics
    ///
    /// If it is empty or has a brace, which a Cluster would take for a hash tag.
    #[track_caller]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        let prefix = prefix.into();
        let is_valid = !prefix.is_empty() && !prefix.contains(['{', '}']);
        assert!(is_valid, "`prefix` must be a text with no braces, not {prefix:?}");
        Self { prefix, ..self }
    }

    /// How long a command may take before Redis counts as down. The default is 100 ms.
    ///
    /// # Panics
    ///
    /// If it is zero, or over a minute.
    #[track_caller]
    pub fn timeout(self, timeout: Duration) -> Self {
        let is_valid = !timeout.is_zero() && timeout <= Duration::from_secs(60);
        assert!(is_valid, "`timeout` must be above zero and at most a minute, not {timeout:?}");
        Self { timeout, ..self }
    }

    /// What limits and budgets do while Redis fails. The default is [`WhenDown::Share`].
    pub fn when_down(self, when_down: WhenDown) -> Self {
        Self { when_down, ..self }
    }

    /// The memory that cached answers may take in Redis. The default is 1 GiB.
    ///
    /// Those that would expire first make room. Whatever this says, answers take no more than half
    /// of a server's `maxmemory`, so that they cannot crowd out the limits and the budgets.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn max_cache_bytes(self, bytes: u64) -> Self {
        assert!(bytes > 0, "`max_cache_bytes` must be a whole number above zero, not 0");
        Self { max_cache_bytes: bytes, ..self }
    }
}
