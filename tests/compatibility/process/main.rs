//! One process of a fleet, which a test drives through its standard input and output.
//!
//! Its arguments are the URL of a Redis server and a configuration in TOML. It prints an empty line
//! once it has connected, and then answers each command with a reply until its input ends.
//!
//! This source is built twice, against today's crates and against the released ones. So it must use
//! only the API that was released.

mod protocol;
mod provider;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, bail};
use http::{Request, Response};
use tokio::sync::oneshot;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Body, Refusal, Report, Scope, Weir, WeirLayer};
use tower_weir_redis::RedisStore;

use protocol::{Answer, Call, Command, Reply, Usage};
use provider::Provider;

/// A busy machine must not pass for a failure of Redis.
const REDIS_TIMEOUT: Duration = Duration::from_secs(5);

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, config] = arguments.as_slice() else {
        bail!("the arguments are a Redis URL and a configuration in TOML");
    };
    // The runtime has a thread of its own, so it talks to Redis while this one waits for input.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let mut process = runtime.block_on(Process::connect(url, config))?;
    let _context = runtime.enter();
    println!();
    for line in std::io::stdin().lines() {
        let command = serde_json::from_str(&line?)?;
        let reply = runtime.block_on(process.obey(command))?;
        println!("{}", serde_json::to_string(&reply)?);
    }
    Ok(())
}

struct Process {
    client: Weir<anyhow::Error>,
    provider: Provider,
    open_calls: VecDeque<OpenCall>,
}

struct OpenCall {
    response: Response<Body>,
    keep_open: oneshot::Sender<()>,
}

impl Process {
    async fn connect(url: &str, config: &str) -> anyhow::Result<Self> {
        let store = RedisStore::builder().timeout(REDIS_TIMEOUT).connect(url).await?;
        let layer = WeirLayer::from_config(toml::from_str(config)?)?.with_store(store);
        let provider = Provider::default();
        let inner = provider.clone();
        let client = layer.layer(service_fn(move |request| inner.clone().answer(request)));
        Ok(Self { client, provider, open_calls: VecDeque::new() })
    }

    async fn obey(&mut self, command: Command) -> anyhow::Result<Reply> {
        match command {
            Command::Send(call) => {
                drop(self.provider.prepare(call.answer.clone()));
                let response = self.client.clone().oneshot(request_for(call)?).await?;
                self.read_whole(response).await
            }
            Command::Open(call) => {
                let keep_open = self.provider.prepare(call.answer.clone());
                let response = self.client.clone().oneshot(request_for(call)?).await?;
                let reply = self.read_head(&response)?;
                if reply.refusal.is_none() {
                    self.open_calls.push_back(OpenCall { response, keep_open });
                }
                Ok(reply)
            }
            Command::Finish => {
                let call = self.open_calls.pop_front().context("no call is open")?;
                drop(call.keep_open);
                self.read_whole(call.response).await
            }
        }
    }

    fn read_head(&self, response: &Response<Body>) -> anyhow::Result<Reply> {
        let mut answer = Answer {
            status: response.status().as_u16(),
            headers: Default::default(),
            body: String::new(),
        };
        for (name, value) in response.headers() {
            answer.headers.insert(name.to_string(), value.to_str()?.to_owned());
        }
        let refusal = response.extensions().get::<Refusal>();
        Ok(Reply {
            answer,
            sent: self.provider.take_received(),
            refusal: refusal.map(|refusal| format!("{:?}", refusal.kind())),
            target: report_of(response)?.target(),
            usage: None,
        })
    }

    async fn read_whole(&self, response: Response<Body>) -> anyhow::Result<Reply> {
        let mut reply = self.read_head(&response)?;
        let report = report_of(&response)?;
        reply.answer.body = String::from_utf8(response.into_body().bytes().await?.into())?;
        reply.usage = report.outcome().await.usage().map(|usage| Usage {
            input: usage.input_tokens(),
            output: usage.output_tokens(),
            cached_input: usage.cached_input_tokens(),
            reasoning: usage.reasoning_tokens(),
            is_estimated: usage.is_estimated(),
        });
        Ok(reply)
    }
}

fn request_for(call: Call) -> anyhow::Result<Request<Body>> {
    let mut request = Request::post(call.url);
    for (name, value) in call.headers {
        request = request.header(name, value);
    }
    if let Some(scope) = call.scope {
        request = request.extension(Scope::new(scope));
    }
    Ok(request.body(Body::from(call.body))?)
}

fn report_of(response: &Response<Body>) -> anyhow::Result<Report> {
    response.extensions().get::<Report>().cloned().context("the response has no report")
}
