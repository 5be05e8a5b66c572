//! Builders of single requests.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::Full;
use serde_json::{Value, json};

use crate::api::{INPUT_HEADER, OUTPUT_HEADER};
use crate::prose;

/// The model that requests name unless told otherwise. The simulator serves any.
pub const MODEL: &str = "sim";

/// A name that is reserved, so that a request which reaches a real client goes nowhere.
const ORIGIN: &str = "http://sim.invalid";

pub(super) fn post(uri: Uri, body: Bytes) -> Request<Full<Bytes>> {
    let mut request = Request::new(Full::new(body));
    *request.method_mut() = Method::POST;
    *request.uri_mut() = uri;
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request.headers_mut().insert(AUTHORIZATION, HeaderValue::from_static("Bearer sk-sim"));
    request
}

macro_rules! builder {
    ($(#[$doc:meta])* $name:ident, $path:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name {
            origin: String,
            headers: HeaderMap,
            body: Value,
        }

        impl $name {
            fn blank() -> Self {
                let body = json!({ "model": MODEL });
                Self { origin: ORIGIN.to_owned(), headers: HeaderMap::new(), body }
            }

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

            /// The JSON body alone.
            pub fn body(&self) -> Bytes {
                self.body.to_string().into()
            }

            /// The request.
            pub fn request(&self) -> Request<Full<Bytes>> {
                let uri = format!("{}{}", self.origin, $path).parse().expect("a valid origin");
                let mut request = post(uri, self.body());
                request.headers_mut().extend(self.headers.clone());
                request
            }
        }
    };
}

builder!(
    /// Builds a chat request.
    Chat,
    "/v1/chat/completions"
);

builder!(
    /// Builds an embeddings request.
    Embed,
    "/v1/embeddings"
);

impl Chat {
    /// A chat with one message from the user.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self::blank().prompt(prompt.into())
    }

    /// A chat of ordinary prose whose usage will be exactly these tokens.
    pub fn sized(input: u64, output: u64) -> Self {
        Self::new(prose(input)).output_tokens(output)
    }

    pub(super) fn prompt(self, prompt: String) -> Self {
        self.field("messages", json!([{ "role": "user", "content": prompt }]))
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

    /// Asks for a stream, which will report no usage.
    pub fn stream(self) -> Self {
        self.field("stream", true)
    }

    /// Asks for a stream that reports its usage before `[DONE]`.
    pub fn stream_with_usage(self) -> Self {
        self.stream().field("stream_options", json!({ "include_usage": true }))
    }
}

impl Embed {
    /// Embeds a string, a `Vec` or array of strings, or token ids.
    pub fn new(input: impl Into<Value>) -> Self {
        Self::blank().field("input", input)
    }

    /// Asks for vectors in base64, as the official SDKs do.
    pub fn base64(self) -> Self {
        self.field("encoding_format", "base64")
    }
}
