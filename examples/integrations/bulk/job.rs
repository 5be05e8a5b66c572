//! Sending the lines, and writing what came of each.

use std::future::ready;
use std::io::Write;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request};
use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tower::ServiceExt;
use tower_weir::{Report, Verdict, Weir, client};

use crate::line::Line;
use crate::progress::{Spending, Totals};
use crate::results::{Done, Namer};

/// A line is given up after this many.
pub const ATTEMPTS: u32 = 30;

pub struct Job {
    pub client: Weir<client::Error>,
    pub base_url: String,
    pub is_simulated: bool,
    /// For lines that name no path.
    pub path: String,
    pub authorization: Option<HeaderValue>,
    /// How many lines are in memory at once. The limiter decides how many of them are in flight.
    pub read_ahead: usize,
    /// What earlier runs have done, if the results go to a file.
    pub done: Option<Done>,
}

/// One line of the output.
#[derive(Default, Serialize)]
struct Outcome {
    line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    custom_id: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
    #[serde(skip)]
    tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response: Option<Box<RawValue>>,
}

/// A line that this run has to deal with.
struct Task {
    outcome: Outcome,
    line: anyhow::Result<Line>,
}

impl Job {
    /// Writes each outcome as soon as it is known, so that a job that is stopped loses none.
    pub async fn run(
        &self,
        lines: impl Stream<Item = std::io::Result<Vec<u8>>>,
        mut output: impl Write,
        progress: &ProgressBar,
    ) -> anyhow::Result<Totals> {
        let outcomes = self.tasks(lines).map_ok(|task| self.settle(task));
        let mut outcomes = pin!(outcomes.try_buffer_unordered(self.read_ahead));
        let mut totals = Totals::default();
        let earlier = self.done.as_ref().map_or(0.0, |done| done.cost);
        let mut spending = Spending { earlier, ..Spending::default() };
        while let Some(outcome) = outcomes.try_next().await? {
            // One write for the whole line, so that a kill is unlikely to fall within it.
            let json = serde_json::to_string(&outcome)? + "\n";
            let written = progress.suspend(|| output.write_all(json.as_bytes()));
            written.context("cannot write a result")?;

            match &outcome.error {
                Some(error) => {
                    totals.failed += 1;
                    progress.suspend(|| eprintln!("line {}: {error}", outcome.line));
                }
                None => totals.succeeded += 1,
            }
            spending.tokens += outcome.tokens;
            match outcome.cost {
                Some(cost) => *spending.cost.get_or_insert_default() += cost,
                None => spending.unpriced += u64::from(outcome.tokens > 0),
            }
            progress.set_message(spending.to_string());
            progress.inc(1);
        }
        Ok(totals)
    }

    /// How many of the lines this run has to deal with.
    pub async fn count(
        &self,
        lines: impl Stream<Item = std::io::Result<Vec<u8>>>,
    ) -> anyhow::Result<u64> {
        self.tasks(lines).try_fold(0, |count, _| ready(Ok(count + 1))).await
    }

    /// The lines that are neither blank nor done.
    fn tasks(
        &self,
        lines: impl Stream<Item = std::io::Result<Vec<u8>>>,
    ) -> impl Stream<Item = anyhow::Result<Task>> {
        let mut namer = Namer::new(self.is_simulated);
        lines.enumerate().filter_map(move |(index, bytes)| {
            let task = bytes.map(|bytes| self.task(index + 1, &bytes, &mut namer));
            ready(task.context("cannot read the input").transpose())
        })
    }

    fn task(&self, number: usize, bytes: &[u8], namer: &mut Namer) -> Option<Task> {
        let mut outcome = Outcome { line: number, ..Outcome::default() };
        let line = Line::parse(bytes).transpose()?;
        if let (Ok(line), Some(done)) = (&line, &self.done) {
            let request = namer.name(line);
            if done.has(request, number) {
                return None;
            }
            outcome.request = Some(request.to_hex());
        }
        Some(Task { outcome, line })
    }

    async fn settle(&self, Task { mut outcome, line }: Task) -> anyhow::Result<Outcome> {
        let result = async { self.send(line?, &mut outcome).await }.await;
        outcome.error = result.err().map(|error| error.to_string());
        Ok(outcome)
    }

    async fn send(&self, line: Line, outcome: &mut Outcome) -> anyhow::Result<()> {
        outcome.custom_id = line.custom_id;
        let path = line.path.as_ref().unwrap_or(&self.path).trim_start_matches('/');
        let (base, query) =
            self.base_url.split_at(self.base_url.find('?').unwrap_or(self.base_url.len()));
        let mut request = Request::post(format!("{}/{path}{query}", base.trim_end_matches('/')))
            .header(CONTENT_TYPE, "application/json")
            .body(line.body)?;
        request.headers_mut().extend(self.authorization.clone().map(|key| (AUTHORIZATION, key)));

        let mut attempts = 0;
        loop {
            let (head, body) = self.client.clone().oneshot(request.clone()).await?.into_parts();
            let body = body.bytes().await?;
            outcome.response = Some(on_one_line(&String::from_utf8_lossy(&body))?);

            // The status would not do, since an error can stand behind a 200.
            let report = head.extensions.get::<Report>().context("the response has no report")?;
            attempts += report.attempts().max(1);
            let hint = head.headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
            let ended = report.outcome().await;
            outcome.tokens += ended.usage().map_or(0, |it| it.input_tokens() + it.output_tokens());
            if let Some(cost) = ended.cost().filter(|_| ended.usage().is_some()) {
                *outcome.cost.get_or_insert_default() += cost.as_f64();
            }
            match (ended.verdict(), hint) {
                (Verdict::Success, _) => return Ok(()),
                // The retry layer hands back a response that asks for a long wait.
                (Verdict::Throttled | Verdict::Failed, Some(seconds)) if attempts < ATTEMPTS => {
                    tokio::time::sleep(Duration::from_secs(seconds)).await;
                }
                _ => {
                    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
                    let message = answer["error"]["message"].as_str().unwrap_or("see the response");
                    bail!("{}: {message}", head.status);
                }
            }
        }
    }
}

/// JSON keeps its keys and digits as the provider wrote them. Any other text becomes a string.
fn on_one_line(text: &str) -> serde_json::Result<Box<RawValue>> {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(json) => RawValue::from_string(json.get().split(['\r', '\n']).map(str::trim).collect()),
        Err(_) => to_raw_value(text),
    }
}
