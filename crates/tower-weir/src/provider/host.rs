//! What is documented about the well-known hosts' quotas.
//!
//! How a quota is counted goes by the host and not by the API, since many hosts serve the same API.
//! These rules are defaults, which a user's settings replace.

use http::Uri;
use serde::Deserialize;

/// What a provider counts against a quota of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Charge {
    /// The input and the output that were really used.
    Usage,
    /// Only the input, as at Gemini.
    Input,
    /// The input and the request's whole output cap, with no refund, as at Azure and Groq.
    InputPlusCap,
}

/// The rules of one provider's hosts.
#[derive(Debug)]
pub(crate) struct Host {
    /// Their domains, with any subdomain.
    domains: &'static [&'static str],
    /// OpenTelemetry's `gen_ai.provider.name`.
    pub(crate) provider: Option<&'static str>,
    pub(crate) charge: Charge,
    /// Input read from the prompt cache uses no quota.
    pub(crate) cached_is_free: bool,
    /// A minute's requests are known to be enforced over seconds.
    pub(crate) is_paced: bool,
}

/// A host that we do not know is taken to count what a call really uses, cached input included.
const OTHER: Host = Host {
    domains: &[],
    provider: None,
    charge: Charge::Usage,
    cached_is_free: false,
    is_paced: false,
};

const fn host(provider: &'static str, domains: &'static [&'static str]) -> Host {
    Host { domains, provider: Some(provider), ..OTHER }
}

/// The domains under which Azure gives each customer a host.
const AZURE: &[&str] =
    &["openai.azure.com", "services.ai.azure.com", "cognitiveservices.azure.com"];

/// The hosts that we know, each with the rules that its provider documents.
static HOSTS: &[Host] = &[
    host("openai", &["api.openai.com"]),
    Host { cached_is_free: true, ..host("anthropic", &["api.anthropic.com"]) },
    Host { charge: Charge::Input, ..host("gcp.gemini", &["generativelanguage.googleapis.com"]) },
    Host { charge: Charge::InputPlusCap, is_paced: true, ..host("azure.ai.openai", AZURE) },
    Host { charge: Charge::InputPlusCap, cached_is_free: true, ..host("groq", &["api.groq.com"]) },
    host("deepseek", &["api.deepseek.com"]),
    host("mistral_ai", &["api.mistral.ai"]),
];

impl Host {
    pub(super) fn is_azure(&self) -> bool {
        self.domains == AZURE
    }

    /// Looks up the host of `uri`.
    pub(super) fn of_uri(uri: &Uri) -> &'static Self {
        Self::of(&uri.host().unwrap_or_default().to_ascii_lowercase())
    }

    /// Looks up a lower-case `host` or `host:port`.
    pub(crate) fn of(authority: &str) -> &'static Self {
        let name = authority.split(':').next().unwrap_or_default();
        let within = |domain: &&str| {
            name.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'))
        };
        HOSTS.iter().find(|host| host.domains.iter().any(within)).unwrap_or(&OTHER)
    }
}
