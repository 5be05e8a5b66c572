//! A provider that takes any request, and the calls that these tests make.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;
use tower::service_fn;
use tower_weir::{Body, BudgetLayer, Price, Prices};

use crate::mock::Upstream;
use crate::support::*;

pub const CHAT: &str = "https://example.com/v1/chat/completions";

/// At these, a million tokens of input cost 2.
pub fn prices() -> Prices {
    Prices::new().model("m", Price::new(2.0, 8.0))
}

/// Its period is so long that it hardly ever turns during a test.
pub fn budget(limit: f64, prices: Prices) -> BudgetLayer {
    BudgetLayer::new(limit, secs(366 * 86_400), prices)
}

pub fn spent(budget: &BudgetLayer) -> String {
    budget.snapshot()[0].spent().to_string()
}

pub fn post(url: &str, body: impl Into<Bytes>) -> Request<Body> {
    let request = Request::post(url).header(CONTENT_TYPE, "application/json");
    request.body(Body::from(body.into())).unwrap()
}

/// A chat request for the model `m`, with these fields too.
pub fn chat_with(fields: Value) -> String {
    let mut body = json!({ "model": "m", "messages": [{ "role": "user", "content": "Hi" }] });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body.to_string()
}

/// An answer to a chat or a Messages call from `model` that used this much input and no output.
pub fn answer(model: &str, input_tokens: u64) -> Value {
    json!({
        "model": model,
        "choices": [{ "message": { "content": "Hello" }, "finish_reason": "stop" }],
        "stop_reason": "end_turn",
        "usage": { "prompt_tokens": input_tokens, "completion_tokens": 0 },
    })
}

/// Answers each call after a second, and keeps its request.
#[derive(Clone, Default)]
pub struct Provider(Arc<Mutex<Vec<Request<Bytes>>>>);

impl Provider {
    pub fn answering(&self, answer: Value) -> Upstream {
        self.serving(move |_| {
            let response = Response::builder().header(CONTENT_TYPE, "application/json");
            response.body(answer.to_string().into()).unwrap()
        })
    }

    pub fn serving(
        &self,
        respond: impl Fn(&Bytes) -> Response<Body> + Clone + Send + Sync + 'static,
    ) -> Upstream {
        let requests = self.0.clone();
        Upstream::new(service_fn(move |request: Request<Body>| {
            let (requests, respond) = (requests.clone(), respond.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.bytes().await.map_err(io::Error::other)?;
                requests.lock().push(Request::from_parts(head, body.clone()));
                sleep(secs(1)).await;
                Ok(respond(&body))
            }
        }))
    }

    pub fn calls(&self) -> usize {
        self.0.lock().len()
    }

    pub fn last(&self) -> Request<Bytes> {
        self.0.lock().last().unwrap().clone()
    }
}
