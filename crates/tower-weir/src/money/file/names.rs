//! How the price file names providers and models.
//!
//! An entry's name is either a bare model, as `gpt-4.1`, or has its provider in front, as
//! `azure/gpt-4.1`. Either way the entry states its provider.

/// The providers whose entries apply at some hosts.
struct HostProviders {
    /// How the hosts' names end.
    domain: &'static str,
    /// How they begin, where one domain has hosts of several kinds.
    start: &'static str,
    /// The file's names for the providers, with the likeliest first.
    providers: &'static [&'static str],
}

const fn at(domain: &'static str, providers: &'static [&'static str]) -> HostProviders {
    HostProviders { domain, start: "", providers }
}

/// Azure serves OpenAI's models and other makers' from the same hosts.
const AZURE: &[&str] = &["azure", "azure_ai"];

const HOSTS: &[HostProviders] = &[
    at("api.openai.com", &["openai", "text-completion-openai"]),
    at("api.anthropic.com", &["anthropic"]),
    at("generativelanguage.googleapis.com", &["gemini"]),
    at("aiplatform.googleapis.com", &["vertex_ai"]),
    HostProviders { start: "aiplatform.", ..at(".rep.googleapis.com", &["vertex_ai"]) },
    at(".openai.azure.com", AZURE),
    at(".ai.azure.com", AZURE),
    at(".cognitiveservices.azure.com", AZURE),
    HostProviders { start: "bedrock-runtime", ..at(".amazonaws.com", &["bedrock"]) },
    HostProviders { start: "bedrock-mantle.", ..at(".api.aws", &["bedrock_mantle", "bedrock"]) },
    at("api.groq.com", &["groq"]),
    at("api.deepseek.com", &["deepseek"]),
    at("api.mistral.ai", &["mistral"]),
    at("codestral.mistral.ai", &["codestral", "mistral"]),
    at("openrouter.ai", &["openrouter"]),
    at("api.x.ai", &["xai"]),
    at("api.perplexity.ai", &["perplexity"]),
    at("api.cohere.com", &["cohere"]),
    at("api.cohere.ai", &["cohere"]),
    at("api.voyageai.com", &["voyage"]),
    at("api.jina.ai", &["jina_ai"]),
    at("api.together.xyz", &["together_ai"]),
    at("api.together.ai", &["together_ai"]),
    at("api.fireworks.ai", &["fireworks_ai"]),
    at("api.deepinfra.com", &["deepinfra"]),
    at("api.cerebras.ai", &["cerebras"]),
    at("api.sambanova.ai", &["sambanova"]),
    at("api.moonshot.ai", &["moonshot"]),
    at("api.z.ai", &["zai"]),
    at("api.minimax.io", &["minimax"]),
    at("api.novita.ai", &["novita"]),
    at(".nebius.com", &["nebius"]),
    at(".crusoecloud.com", &["crusoe"]),
    at(".snowflakecomputing.com", &["snowflake"]),
    at("ai-gateway.vercel.sh", &["vercel_ai_gateway"]),
    HostProviders { start: "dashscope", ..at(".aliyuncs.com", &["dashscope"]) },
];

/// The providers that make their own models, and whose entries all have the provider in front. At
/// an unknown host, a bare name such as `grok-4` means the maker's entry.
pub(super) const MAKERS: &[&str] =
    &["gemini", "mistral", "xai", "deepseek", "cohere", "voyage", "perplexity", "moonshot", "zai"];

/// The file's names for the providers at `host`. There are none for a host that we do not know.
pub(super) fn providers_at(host: &str) -> &'static [&'static str] {
    let name = host.split(':').next().unwrap_or_default();
    let known = HOSTS.iter().find(|it| name.ends_with(it.domain) && name.starts_with(it.start));
    known.map_or(&[], |known| known.providers)
}

/// True if an entry that states this provider belongs to `provider`. The file splits some
/// providers by API or by maker, as in `bedrock_converse` and `vertex_ai-language-models`.
pub(super) fn belongs_to(stated: &str, provider: &str) -> bool {
    stated
        .strip_prefix(provider)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '_']))
}

/// The region in the name of an AWS host, in which some models have prices of their own.
pub(super) fn aws_region(host: &str) -> Option<&str> {
    host.strip_prefix("bedrock-")?.split('.').nth(1)
}

/// True if a request's name for a model and an answer's differ only in their dates, or in what a
/// host puts around the name, as in `us.anthropic.NAME-20250929-v1:0` and `anthropic/NAME:online`.
pub(crate) fn is_same_model(asked: &str, answered: &str) -> bool {
    let name = without_date(answered).unwrap_or(answered);
    asked.split_once(name).is_some_and(|(before, after)| {
        let is_suffix = ["-20", "@", "-v1:", ":"].iter().any(|start| after.starts_with(start));
        (before.is_empty() || before.ends_with(['.', '/'])) && (after.is_empty() || is_suffix)
    })
}

/// `model` without the date at its end, as in `-2025-04-14`, `-20250514` or `@20250514`.
pub(crate) fn without_date(model: &str) -> Option<&str> {
    // In these shapes, `0` stands for any digit.
    ["-2000-00-00", "-20000000", "@20000000"].into_iter().find_map(|shape| {
        let (name, date) = model.split_at_checked(model.len().checked_sub(shape.len())?)?;
        let fits = |(found, wanted): (u8, u8)| match wanted {
            b'0' => found.is_ascii_digit(),
            _ => found == wanted,
        };
        date.bytes().zip(shape.bytes()).all(fits).then_some(name)
    })
}
