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
    /// The input and the whole output cap while the call lasts, and then the usage, as at Bedrock.
    ///
    /// The cap is reserved from a quota of input tokens too, as at Bedrock's Mantle endpoint.
    ReserveCap,
}

/// The rules of one provider's hosts.
#[derive(Debug)]
pub(crate) struct Host {
    /// Their domains, with any subdomain.
    domains: &'static [&'static str],
    /// Where many services share the domains, the label that this one's hosts have among others.
    service: Option<&'static str>,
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
    service: None,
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

/// The domains of AWS's regions and private endpoints.
const AWS: &[&str] = &["amazonaws.com", "amazonaws.com.cn", "api.aws"];

/// Both of Bedrock's endpoints count alike. The burndown rate is left to a setting, since it differs
/// by model and changes often.
const BEDROCK: Host =
    Host { charge: Charge::ReserveCap, cached_is_free: true, ..host("aws.bedrock", AWS) };

/// The label of Vertex AI's hosts, before which a region may stand.
const VERTEX: &str = "aiplatform";

/// The hosts that we know, each with the rules that its provider documents.
static HOSTS: &[Host] = &[
    host("openai", &["api.openai.com"]),
    Host { cached_is_free: true, ..host("anthropic", &["api.anthropic.com"]) },
    Host { charge: Charge::Input, ..host("gcp.gemini", &["generativelanguage.googleapis.com"]) },
    Host { charge: Charge::InputPlusCap, is_paced: true, ..host("azure.ai.openai", AZURE) },
    Host { charge: Charge::InputPlusCap, cached_is_free: true, ..host("groq", &["api.groq.com"]) },
    host("deepseek", &["api.deepseek.com"]),
    Host { cached_is_free: true, ..host("mistral_ai", &["api.mistral.ai"]) },
    host("cohere", &["api.cohere.com", "api.cohere.ai"]),
    Host { service: Some("bedrock-runtime"), ..BEDROCK },
    Host { service: Some("bedrock-mantle"), ..BEDROCK },
    // Claude's quotas there leave out cached input. Gemini has no fixed quota there to count against.
    Host {
        service: Some(VERTEX),
        cached_is_free: true,
        ..host("gcp.vertex_ai", &["googleapis.com"])
    },
];

impl Host {
    pub(super) fn is_azure(&self) -> bool {
        self.domains == AZURE
    }

    pub(super) fn is_bedrock(&self) -> bool {
        self.domains == AWS
    }

    pub(super) fn is_vertex(&self) -> bool {
        self.service == Some(VERTEX)
    }

    /// Looks up the host of `uri`.
    pub(crate) fn of_uri(uri: &Uri) -> &'static Self {
        Self::of(&uri.host().unwrap_or_default().to_ascii_lowercase())
    }

    /// Looks up a lower-case `host` or `host:port`.
    pub(crate) fn of(authority: &str) -> &'static Self {
        let name = authority.split(':').next().unwrap_or_default();
        HOSTS.iter().find(|host| host.has_name(name)).unwrap_or(&OTHER)
    }

    fn has_name(&self, name: &str) -> bool {
        let mut subdomains = self.domains.iter().filter_map(|domain| name.strip_suffix(domain));
        subdomains.any(|subdomain| {
            (subdomain.is_empty() || subdomain.ends_with('.'))
                && self.service.is_none_or(|service| has_service(subdomain, service))
        })
    }
}

/// True if a label of `subdomain` is `service`, perhaps with a region before it or `-fips` after it.
fn has_service(subdomain: &str, service: &str) -> bool {
    let mut labels = subdomain.split('.').map(|label| label.trim_end_matches("-fips"));
    labels.any(|label| {
        label.strip_suffix(service).is_some_and(|region| region.is_empty() || region.ends_with('-'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_service_is_told_from_the_others_in_its_domain() {
        let cases = [
            ("bedrock-runtime.us-east-1.amazonaws.com", Some("aws.bedrock")),
            ("bedrock-runtime-fips.us-gov-west-1.amazonaws.com:443", Some("aws.bedrock")),
            ("vpce-0a1b.bedrock-runtime.eu-west-1.vpce.amazonaws.com", Some("aws.bedrock")),
            ("bedrock-mantle.us-east-1.api.aws", Some("aws.bedrock")),
            ("runtime.sagemaker.us-east-1.amazonaws.com", None),
            ("bedrock-runtime.us-east-1.amazonaws.com.example.com", None),
            ("aiplatform.googleapis.com", Some("gcp.vertex_ai")),
            ("europe-west4-aiplatform.googleapis.com", Some("gcp.vertex_ai")),
            ("aiplatform.eu.rep.googleapis.com", Some("gcp.vertex_ai")),
            ("generativelanguage.googleapis.com", Some("gcp.gemini")),
            ("storage.googleapis.com", None),
        ];
        for (name, provider) in cases {
            assert_eq!(Host::of(name).provider, provider, "{name}");
        }
    }
}
