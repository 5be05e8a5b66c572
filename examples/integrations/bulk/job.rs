//! Sending the lines, and writing what came of each.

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

/// A line is given up after this many.
pub const ATTEMPTS: u32 = 30;

pub struct Job {
    pub client: Weir<client::Error>,
    pub base_url: String,
    /// For lines that name no path.
    pub path: String,
    pub authorization: Option<HeaderValue>,
    /// How many lines are in memory at once. The limiter decides how many of them are in flight.
    pub read_ahead: usize,
}

/// One line of the output.
#[derive(Default, Serialize)]
struct Outcome {
    line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    custom_id: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response: Option<Box<RawValue>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    pub succeeded: u64,
    pub failed: u64,
}

impl Job {
    /// Writes each outcome as soon as it is known, so that a job that is stopped loses none.
    pub async fn run(
        &self,
        lines: impl Stream<Item = std::io::Result<Vec<u8>>>,
        mut output: impl Write,
        progress: &ProgressBar,
    ) -> anyhow::Result<Totals> {
        let outcomes = lines.enumerate().map(async |(index, line)| {
            anyhow::Ok(self.settle(index + 1, &line.context("cannot read the input")?).await)
        });
        let mut outcomes = pin!(outcomes.buffer_unordered(self.read_ahead));
        let mut totals = Totals::default();
        while let Some(outcome) = outcomes.try_next().await? {
            progress.inc(1);
            let Some(outcome) = outcome else { continue };
            match &outcome.error {
                Some(error) => {
                    totals.failed += 1;
                    progress.suspend(|| eprintln!("line {}: {error}", outcome.line));
                }
                None => totals.succeeded += 1,
            }
            let json = serde_json::to_string(&outcome)?;
            progress.suspend(|| writeln!(output, "{json}")).context("cannot write a result")?;
        }
        Ok(totals)
    }

    async fn settle(&self, number: usize, bytes: &[u8]) -> Option<Outcome> {
        let mut outcome = Outcome { line: number, ..Outcome::default() };
        let result = match Line::parse(bytes).transpose()? {
            Ok(line) => self.send(line, &mut outcome).await,
            Err(error) => Err(error),
        };
        outcome.error = result.err().map(|error| error.to_string());
        Some(outcome)
    }

    async fn send(&self, line: Line<'_>, outcome: &mut Outcome) -> anyhow::Result<()> {
        outcome.custom_id = line.custom_id;
        let path = line.path.as_ref().unwrap_or(&self.path).trim_start_matches('/');
        let (base, query) =
            self.base_url.split_at(self.base_url.find('?').unwrap_or(self.base_url.len()));
        let mut request = Request::post(format!("{}/{path}{query}", base.trim_end_matches('/')))
            .header(CONTENT_TYPE, "application/json")
            .body(line.body.to_owned())?;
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
            match (report.outcome().await.verdict(), hint) {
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
