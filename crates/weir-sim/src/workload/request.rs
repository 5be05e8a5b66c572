//! Builders of single requests.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::Full;
use serde_json::{Value, json};

use crate::api::{Format, INPUT_HEADER, OUTPUT_HEADER};
use crate::prose;

/// The model that requests name unless told otherwise. The simulator serves any.
pub const MODEL: &str = "sim";

/// A name that is reserved, so that a request which reaches a real client goes nowhere.
const ORIGIN: &str = "http://sim.invalid";

/// The cap of a Messages request that was given none, since that API requires one.
const MESSAGES_CAP: u64 = 4096;

pub(super) fn post(uri: Uri, body: Bytes) -> Request<Full<Bytes>> {
    let mut request = Request::new(Full::new(body));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = uri;
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request.headers_mut().insert(AUTHORIZATION, HeaderValue::from_static("Bearer sk-sim"));
    request
}

/// Writes the methods that every builder has. A builder has the fields `origin`, `headers` and
/// `body`, and says where it goes with `path` and what it sends with `body`.
macro_rules! common_methods {
    () => {
        /// Sends it to this origin, such as [`Server::url`](crate::Server::url).
        pub fn to(self, origin: impl Into<String>) -> Self {
            Self { origin: origin.into(), ..self }
        }

        /// Names the model.
        pub fn model(self, model: &str) -> Self {
            self.field("model", model)
        }

        /// Sets any field of the body.
        pub fn field(mut self, name: &str, value: impl Into<Value>) -> Self {
            self.body[name] = value.into();
            self
        }

        /// Sets a header. `authorization` is `Bearer sk-sim` unless set.
        pub fn header(mut self, name: &'static str, value: &str) -> Self {
            self.headers.insert(name, value.parse().expect("a valid header value"));
            self
        }

        /// The request.
        pub fn request(&self) -> Request<Full<Bytes>> {
            let uri = format!("{}{}", self.origin, self.path()).parse().expect("a valid origin");
            let mut request = post(uri, self.body());
            request.headers_mut().extend(self.headers.clone());
            request
        }
    };
}

/// Builds a chat request.
#[derive(Clone, Debug)]
#[must_use]
pub struct Chat {
    origin: String,
    headers: HeaderMap,
    /// In the format of chat completions, whichever API it is sent to.
    body: Value,
    format: Format,
}

/// Builds an embeddings request.
#[derive(Clone, Debug)]
#[must_use]
pub struct Embed {
    origin: String,
    headers: HeaderMap,
    body: Value,
}

impl Chat {
    common_methods!();

    pub(super) fn empty() -> Self {
        let body = json!({ "model": MODEL, "messages": [] });
        Self { origin: ORIGIN.to_owned(), headers: HeaderMap::new(), body, format: Format::Chat }
    }

    /// A chat with one message from the user.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self::empty().prompt(prompt.into())
    }

    /// A chat of ordinary prose whose usage will be exactly these tokens.
    pub fn sized(input: u64, output: u64) -> Self {
        Self::new(prose(input)).output_tokens(output)
    }

    pub(super) fn prompt(self, prompt: String) -> Self {
        self.field("messages", json!([{ "role": "user", "content": prompt }]))
    }

    /// Adds a message after those so far, as a conversation grows.
    pub fn message(mut self, role: &str, text: impl Into<String>) -> Self {
        let messages = self.body["messages"].as_array_mut().expect("`messages` is a list");
        messages.push(json!({ "role": role, "content": text.into() }));
        self
    }

    /// Makes the simulator count this many input tokens, whatever the text.
    pub fn input_tokens(self, tokens: u64) -> Self {
        self.header(INPUT_HEADER, &tokens.to_string())
    }

    /// Makes the answer this long, unless the cap cuts it short.
    pub fn output_tokens(self, tokens: u64) -> Self {
        self.header(OUTPUT_HEADER, &tokens.to_string())
    }

    /// Caps the answer.
    pub fn max_tokens(self, tokens: u64) -> Self {
        self.field("max_tokens", tokens)
    }

    /// Asks for a stream, which as a chat completion will report no usage.
    pub fn stream(self) -> Self {
        self.field("stream", true)
    }

    /// Asks for a stream that reports its usage before `[DONE]`.
    pub fn stream_with_usage(self) -> Self {
        self.stream().field("stream_options", json!({ "include_usage": true }))
    }

    /// Sends it to OpenAI's `/v1/responses`, in that API's format.
    pub fn responses_api(self) -> Self {
        Self { format: Format::Responses, ..self }
    }

    /// Sends it to Anthropic's `/v1/messages`, in that API's format. The cap is 4,096 unless set.
    pub fn messages_api(self) -> Self {
        Self { format: Format::Messages, ..self }
    }

    /// The JSON body alone.
    pub fn body(&self) -> Bytes {
        if self.format == Format::Chat {
            return self.body.to_string().into();
        }
        let mut fields = self.body.as_object().cloned().unwrap_or_default();
        fields.remove("stream_options");
        if self.format == Format::Messages {
            fields.entry("max_tokens").or_insert(MESSAGES_CAP.into());
        } else {
            for (old, new) in [("messages", "input"), ("max_tokens", "max_output_tokens")] {
                if let Some(value) = fields.remove(old) {
                    fields.insert(new.to_owned(), value);
                }
            }
        }
        Value::from(fields).to_string().into()
    }

    fn path(&self) -> &'static str {
        match self.format {
            Format::Chat => "/v1/chat/completions",
            Format::Responses => "/v1/responses",
            Format::Messages => "/v1/messages",
        }
    }
}

impl Embed {
    common_methods!();

    /// Embeds a string, a `Vec` or array of strings, or token ids.
    pub fn new(input: impl Into<Value>) -> Self {
        let body = json!({ "model": MODEL, "input": input.into() });
        Self { origin: ORIGIN.to_owned(), headers: HeaderMap::new(), body }
    }

    /// Asks for vectors in base64, as the official SDKs do.
    pub fn base64(self) -> Self {
        self.field("encoding_format", "base64")
    }

    /// The JSON body alone.
    pub fn body(&self) -> Bytes {
        self.body.to_string().into()
    }

    fn path(&self) -> &'static str {
        "/v1/embeddings"
    }
}
