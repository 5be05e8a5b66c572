//! One caller: what it asks, how it behaves, and what it may be given.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;
use tower_weir::{Body, BodyErrorKind, Deadline, Priority, RefusalKind, Source, Tenant};
use weir_sim::{Chat, Embed, embedding};

use super::{Dice, MODELS, Stack, TENANTS};
use crate::mock::{data, paced, upload};
use crate::support::*;

/// The shortest total that a stack's deadline layer has, in ticks.
pub const SHORTEST_TOTAL: u32 = 200;

enum Task {
    /// The answer has one word more than the prompt's number.
    Chat {
        prompt: usize,
        is_stream: bool,
    },
    Embed(Vec<String>),
    Upload,
}

pub struct Caller {
    task: Task,
    tenant: &'static str,
    is_named: bool,
    model: &'static str,
    cache_control: &'static str,
    priority: Priority,
    deadline: Option<Duration>,
    /// No deadline can pass before this, unless it is another caller's.
    safe_for: Duration,
    /// When it drops the call, wherever that has got to.
    patience: Option<Duration>,
    /// How long it leaves its future unpolled, after the first poll.
    nap: Duration,
    /// How long it takes over each frame.
    dawdle: Duration,
}

impl Caller {
    /// The fewer the `prompts`, the more calls are the same.
    pub fn new(dice: &mut Dice, stack: &Stack, prompts: usize) -> Self {
        let text = |dice: &mut Dice| match dice.rng.usize(..8 * prompts) {
            0 => String::new(),
            number => format!("text {number}"),
        };
        let task = match dice.rng.u8(..20) {
            0 => Task::Upload,
            1..7 => Task::Embed((0..dice.pick([1, 1, 3])).map(|_| text(dice)).collect()),
            _ => Task::Chat { prompt: dice.rng.usize(..prompts), is_stream: dice.rng.bool() },
        };
        let deadline = dice.one_in(5).then(|| dice.ticks(0..100));
        let safe_for = deadline.unwrap_or(dice.tick * SHORTEST_TOTAL);
        Self {
            task,
            tenant: dice.pick(TENANTS),
            is_named: stack.has_tenants,
            model: dice.pick(MODELS),
            cache_control: dice.pick(["", "", "", "", "", "", "no-cache", "no-store"]),
            priority: Priority::new(dice.pick([1, 5, 5, 5, 10])),
            deadline,
            safe_for: if stack.is_in_order { safe_for } else { Duration::ZERO },
            patience: dice.one_in(4).then(|| dice.ticks(0..30)),
            nap: dice.ticks(0..50) * dice.one_in(10).into(),
            dawdle: dice.ticks(0..10) * dice.one_in(5).into(),
        }
    }

    /// Makes the call, checks what comes of it, and names the way that it ended.
    pub async fn call(self, client: Client, token: Arc<()>) -> &'static str {
        let start = Instant::now();
        let calling = async {
            let mut call = client.oneshot(self.request().with(token));
            let result = match timeout(Duration::ZERO, &mut call).await {
                Ok(result) => result,
                Err(_) => after(self.nap, call).await,
            };
            let Ok(response) = result else { return "error" };
            let answer = Answer::read(self.dawdle_over(response)).await;
            self.judge(&answer, start.elapsed()).await
        };
        match self.patience {
            Some(patience) => timeout(patience, calling).await.unwrap_or("left"),
            None => calling.await,
        }
    }

    fn request(&self) -> Request<Body> {
        let mut request = match &self.task {
            Task::Chat { prompt, is_stream } => {
                let chat = Chat::new(prompt.to_string()).output_tokens(*prompt as u64 + 1);
                chat.model(self.model).field("stream", *is_stream).request().map(Body::new)
            }
            Task::Embed(texts) => {
                Embed::new(texts.clone()).model(self.model).request().map(Body::new)
            }
            Task::Upload => upload(paced(self.dawdle, [data("file")])),
        };
        let headers = request.headers_mut();
        headers.insert("authorization", self.tenant.parse().unwrap());
        headers.insert("cache-control", self.cache_control.parse().unwrap());
        request.extensions_mut().insert(self.priority);
        if self.is_named {
            request.extensions_mut().insert(Tenant::new(self.tenant));
        }
        match self.deadline {
            Some(deadline) => request.with(Deadline::after(deadline)),
            None => request,
        }
    }

    fn dawdle_over(&self, response: Response<Body>) -> Response<Body> {
        let dawdle = self.dawdle;
        if dawdle.is_zero() {
            return response;
        }
        response.map(|body| {
            let frames = futures_util::stream::unfold(body, move |mut body| async move {
                sleep(dawdle).await;
                Some((body.frame().await?, body))
            });
            Body::new(http_body_util::StreamBody::new(frames))
        })
    }

    async fn judge(&self, answer: &Answer, took: Duration) -> &'static str {
        let source = answer.report().outcome().await.source();
        let is_late = answer.refusal() == Some(RefusalKind::Deadline)
            || answer.error == Some(BodyErrorKind::Deadline);
        assert!(!is_late || took >= self.safe_for, "another caller's deadline: {answer:?}");
        if let Some(refusal) = answer.refusal() {
            return refusal.as_str();
        }
        assert!(self.cache_control.is_empty() || source == Source::Provider, "reused: {answer:?}");
        let asked = answer.header("x-asked");
        assert!(
            asked.is_none_or(|asked| asked.starts_with(self.tenant)),
            "not its own: {answer:?}"
        );
        if answer.error.is_some() {
            return "broken";
        }
        if answer.status != 200 || answer.body.contains("server_error") {
            assert_ne!(source, Source::Cache, "a cached failure: {answer:?}");
            return "failed";
        }
        match &self.task {
            Task::Chat { prompt, is_stream } => self.check_chat(answer, *prompt, *is_stream),
            Task::Embed(texts) => self.check_vectors(answer, texts),
            Task::Upload => panic!("the simulator takes no uploads: {answer:?}"),
        }
        source.as_str()
    }

    /// It answers this prompt, is whole, and all comes from one upstream call.
    fn check_chat(&self, answer: &Answer, prompt: usize, is_stream: bool) {
        let model = answer.header("x-weir-target").unwrap_or(self.model);
        assert!(model == self.model || self.model == "routed");
        assert_eq!(
            answer.header("x-asked"),
            Some(&*format!("{} \"{model}\" \"{prompt}\"", self.tenant))
        );
        let (mut parts, mut field) = (vec![&*answer.body], "message");
        if is_stream {
            (parts, field) = (answer.events(), "delta");
            assert_eq!(parts.pop(), Some("[DONE]"), "{answer:?}");
        }
        let mut text = String::new();
        for part in parts {
            let part: Value = serde_json::from_str(part).expect("whole JSON");
            assert_eq!(part["id"], format!("chatcmpl-{}", answer.number()));
            text += part["choices"][0][field]["content"].as_str().unwrap_or_default();
        }
        assert_eq!(text.split(' ').count(), prompt + 1, "{answer:?}");
    }

    fn check_vectors(&self, answer: &Answer, texts: &[String]) {
        let expected = texts.iter().enumerate().map(|(index, text)| {
            let vector = embedding(&format!("{} {text}", self.tenant));
            json!({ "object": "embedding", "index": index, "embedding": vector })
        });
        assert_eq!(answer.json()["data"], Value::from_iter(expected));
    }
}
