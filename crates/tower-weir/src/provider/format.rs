//! The formats of the known APIs, told apart by how their paths end.

use std::sync::Arc;

use http::Method;
use http::request::Parts;

use super::Api;

#[derive(Clone, Debug)]
pub(crate) enum Format {
    /// OpenAI's chat completions, and all that is compatible with them.
    Chat,
    Completions,
    Responses,
    Embeddings,
    /// Anthropic's Messages.
    Messages,
    Gemini,
    GeminiStream,
    GeminiEmbeddings,
    Ollama,
    OllamaEmbeddings,
    /// Counts a prompt's tokens, and uses none.
    CountTokens,
    Described(Arc<Api>),
    Grpc,
    Unknown,
}

/// The first match wins. A gateway may put any prefix in front.
const PATH_ENDINGS: &[(&str, Format)] = &[
    ("/chat/completions", Format::Chat),
    ("/messages", Format::Messages),
    ("/responses", Format::Responses),
    ("/embeddings", Format::Embeddings),
    ("/completions", Format::Completions),
    (":generateContent", Format::Gemini),
    (":streamGenerateContent", Format::GeminiStream),
    (":embedContent", Format::GeminiEmbeddings),
    (":batchEmbedContents", Format::GeminiEmbeddings),
    ("/api/chat", Format::Ollama),
    ("/api/generate", Format::Ollama),
    ("/api/embed", Format::OllamaEmbeddings),
    (":countTokens", Format::CountTokens),
    ("/messages/count_tokens", Format::CountTokens),
    ("/responses/input_tokens", Format::CountTokens),
];

impl Format {
    /// The format that a request's head suggests. Its body may yet say otherwise.
    pub(crate) fn of(head: &Parts, described: &[Arc<Api>]) -> Self {
        if super::grpc::is_grpc(&head.headers) {
            return Self::Grpc;
        }
        if let Some(api) = described.iter().find(|api| (api.matches)(head)) {
            return Self::Described(api.clone());
        }
        let known = known_ending(head.uri.path());
        known.filter(|_| head.method == Method::POST).map_or(Self::Unknown, |(_, f)| f.clone())
    }

    /// True if we can read this format's bodies.
    pub(crate) fn is_understood(&self) -> bool {
        !matches!(self, Self::Grpc | Self::Unknown)
    }

    pub(crate) fn is_grpc(&self) -> bool {
        matches!(self, Self::Grpc)
    }

    /// True for Gemini's own formats, which name the model in the path.
    pub(super) fn is_gemini(&self) -> bool {
        matches!(self, Self::Gemini | Self::GeminiStream | Self::GeminiEmbeddings)
    }

    /// The user's description, if this is an API that we do not know.
    pub(super) fn api(&self) -> Option<&Arc<Api>> {
        if let Self::Described(api) = self { Some(api) } else { None }
    }

    /// True if the provider generates tokens in answer.
    pub(crate) fn generates(&self) -> bool {
        matches!(self.operation(), "chat" | "text_completion" | "generate_content")
            || matches!(self, Self::Described(_))
    }

    /// OpenTelemetry's `gen_ai.operation.name`.
    pub(crate) fn operation(&self) -> &'static str {
        match self {
            Self::Chat | Self::Responses | Self::Messages | Self::Ollama => "chat",
            Self::Completions => "text_completion",
            Self::Gemini | Self::GeminiStream => "generate_content",
            Self::Embeddings | Self::GeminiEmbeddings | Self::OllamaEmbeddings => "embeddings",
            Self::CountTokens | Self::Described(_) | Self::Grpc | Self::Unknown => "other",
        }
    }
}

/// How `path` ends, and the format that goes with that.
pub(super) fn known_ending(path: &str) -> Option<&'static (&'static str, Format)> {
    let path = path.trim_end_matches('/');
    PATH_ENDINGS.iter().find(|(ending, _)| path.ends_with(ending))
}

/// Where the model stands in a path that names one: an Azure deployment, or a Gemini model.
pub(crate) fn model_in_path(path: &str) -> Option<std::ops::Range<usize>> {
    let (start, end) = match path.rfind(':') {
        Some(colon) if !path[colon..].contains('/') => (path[..colon].rfind('/')? + 1, colon),
        // Unlike `find`, this needs no searcher to be built.
        _ if !path.contains("/deployments/") => return None,
        _ => {
            let start = path.find("/deployments/")? + "/deployments/".len();
            let end = start + path[start..].find('/')?;
            // A gateway's own prefix may have the same word.
            let operation = path[end..].trim_end_matches('/');
            PATH_ENDINGS.iter().any(|(ending, _)| *ending == operation).then_some((start, end))?
        }
    };
    Some(start..end)
}
