//! The `[gateway]` table: the tenants' tokens, and the key for the upstream.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use sha2::{Digest as _, Sha256};
use tower_weir::Tenant;

use super::credential::ProviderKey;

/// A shorter token could be guessed.
const SHORTEST_TOKEN: usize = 16;

/// The layers refuse every call of a tenant whose name is longer.
const LONGEST_NAME: usize = 256;

type Digest = [u8; 32];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Settings {
    tokens: Option<Vec<TokenSettings>>,
    upstream_key_env: Option<String>,
    /// The plans whose tenants may reach all that the provider's account has.
    pub(crate) account_plans: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `tenant`, and a `sha256` or an `env`")]
struct TokenSettings {
    tenant: String,
    sha256: Option<String>,
    env: Option<String>,
}

/// The settings, with their secrets read. The default lets every call pass as it is.
#[derive(Default)]
pub(crate) struct Policy {
    /// By the digest of their token. So no token is kept, and the time that a lookup takes tells
    /// nothing about one.
    holders: Option<HashMap<Digest, Holder>>,
    pub(super) upstream_key: Option<ProviderKey>,
}

/// Whose token it is.
pub(super) struct Holder {
    pub(super) tenant: Tenant,
    pub(super) reaches_account: bool,
}

impl Policy {
    /// `plan_of` gives the name of a tenant's plan.
    pub(crate) fn new<'a>(
        settings: &Settings,
        plan_of: impl Fn(&str) -> Option<&'a str>,
    ) -> Result<Self> {
        let mut holders = HashMap::new();
        for (index, token) in settings.tokens.iter().flatten().enumerate() {
            let is_allowed = |plan| settings.account_plans.iter().any(|allowed| allowed == plan);
            // Spaces around a name count no more here than in a header or among a plan's members.
            let name = token.tenant.trim();
            let holder = Holder {
                tenant: Tenant::new(name),
                reaches_account: plan_of(name).is_some_and(is_allowed),
            };
            let digest =
                token.digest().map_err(|error| anyhow!("`gateway.tokens[{index}]` {error}"))?;
            let earlier = holders.insert(digest, holder);
            ensure!(earlier.is_none(), "`gateway.tokens[{index}]` has the token of an earlier one");
        }
        let key = |name| ProviderKey::new(&variable(name)?);
        let upstream_key = settings.upstream_key_env.as_deref().map(key).transpose();
        Ok(Self {
            holders: settings.tokens.is_some().then_some(holders),
            upstream_key: upstream_key
                .map_err(|error| anyhow!("`gateway.upstream_key_env` {error}"))?,
        })
    }

    pub(crate) fn has_tokens(&self) -> bool {
        self.holders.is_some()
    }

    pub(crate) fn has_upstream_key(&self) -> bool {
        self.upstream_key.is_some()
    }

    pub(super) fn holder_of(&self, token: &[u8]) -> Option<&Holder> {
        self.holders.as_ref()?.get(&digest_of(token))
    }
}

impl TokenSettings {
    fn digest(&self) -> Result<Digest> {
        ensure!(
            !self.tenant.trim().is_empty() && self.tenant.len() <= LONGEST_NAME,
            "needs a `tenant` of 1 to {LONGEST_NAME} bytes"
        );
        match (&self.sha256, &self.env) {
            (Some(hex), None) => {
                let digest = from_hex(hex).context("needs a `sha256` of 64 hexadecimal digits")?;
                // This is what a shell makes of a variable that is not set.
                ensure!(digest != digest_of(b""), "has the `sha256` of an empty token");
                Ok(digest)
            }
            (None, Some(name)) => {
                let token = variable(name)?;
                ensure!(
                    token.len() >= SHORTEST_TOKEN,
                    "has a token of under {SHORTEST_TOKEN} characters"
                );
                Ok(digest_of(token.as_bytes()))
            }
            _ => bail!("needs exactly one of `sha256` and `env`"),
        }
    }
}

fn digest_of(token: &[u8]) -> Digest {
    Sha256::digest(token).into()
}

/// `sha256sum` prints a dash after the digest, which may have been pasted with it.
fn from_hex(text: &str) -> Option<Digest> {
    let digits = text.trim().trim_end_matches(['-', ' ']).chars().map(|digit| digit.to_digit(16));
    let digits = digits.collect::<Option<Vec<_>>>().filter(|digits| digits.len() == 64)?;
    Some(std::array::from_fn(|index| (digits[2 * index] * 16 + digits[2 * index + 1]) as u8))
}

/// A secret that was read from a file often has a line ending, which is no part of it.
fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).unwrap_or_default();
    let value = value.trim_start_matches('\u{feff}').trim();
    // What does not look like a variable may be the secret itself.
    let is_name = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    let shown = if is_name { format!(" {name}") } else { String::new() };
    ensure!(!value.is_empty(), "names an environment variable{shown} that is not set");
    Ok(value.to_owned())
}
