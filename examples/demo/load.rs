//! The calls to send, and the provider that they meet.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use weir_sim::{Chat, Fault, History, Row, Sim, prose};

use crate::MINUTE;

/// The quota's share of the tokens that are asked for.
const QUOTA_SHARE: f64 = 0.6;
const MAX_OUTPUT: u64 = 4096;
/// A waiting prompt is held in memory, at about five bytes a token.
const MAX_LOAD: u64 = 100_000_000;

pub struct Load {
    pub calls: Vec<Call>,
    /// The calls arrive within these.
    pub minutes: u32,
    /// Tokens a minute.
    pub quota: u64,
    outage: Option<Range<Duration>>,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub row: Row,
    /// The number of the first call with this prompt.
    prompt: usize,
}

impl Load {
    /// Ten busy minutes, in which every fifth call repeats a recent one.
    pub fn overload() -> Self {
        let (count, minutes) = (2000_usize, 10);
        let mut rng = fastrand::Rng::with_seed(1);
        let mut calls = Vec::<Call>::new();
        for number in 0..count {
            let at = minutes * MINUTE * number as u32 / count as u32;
            let mut call = if number % 5 == 4 {
                calls[rng.usize(number.saturating_sub(50)..number)]
            } else {
                let row = Row { at, input: rng.u64(200..2000), output: rng.u64(20..400) };
                Call { row, prompt: number }
            };
            call.row.at = at;
            calls.push(call);
        }
        let outage = Duration::from_secs(305)..Duration::from_secs(325);
        Self::new(calls, minutes, Some(outage))
    }

    /// The first `minutes` of a trace.
    pub fn replay(trace: &[Row], minutes: u32) -> Result<Self> {
        let rows = trace.iter().take_while(|row| row.at < minutes * MINUTE);
        let capped = rows.map(|&row| Row { output: row.output.min(MAX_OUTPUT), ..row });
        let calls: Vec<_> = capped.zip(0..).map(|(row, prompt)| Call { row, prompt }).collect();
        let tokens: u64 = calls.iter().map(Call::tokens).sum();
        ensure!(
            tokens <= MAX_LOAD,
            "the first {minutes} min of the trace have {tokens} tokens, and the demo takes up to \
             {MAX_LOAD}; try fewer --minutes"
        );
        let minutes = calls.last().map_or(0, |call| call.row.at.as_secs() / 60) as u32 + 1;
        Ok(Self::new(calls, minutes, None))
    }

    fn new(calls: Vec<Call>, minutes: u32, outage: Option<Range<Duration>>) -> Self {
        let mut load = Self { calls, minutes, quota: 0, outage };
        // No client could send a call that is larger than the quota.
        let largest = load.calls.iter().map(Call::tokens).max().unwrap_or_default();
        let quota = ((load.demand() as f64 * QUOTA_SHARE) as u64).max(2 * largest);
        load.quota = quota.max(1).next_multiple_of(1000);
        load
    }

    /// The tokens that the calls ask for in an average minute.
    pub fn demand(&self) -> u64 {
        self.calls.iter().map(Call::tokens).sum::<u64>() / u64::from(self.minutes)
    }

    pub fn repeats(&self) -> usize {
        self.calls.iter().enumerate().filter(|(number, call)| call.prompt != *number).count()
    }

    /// A provider whose clock starts now.
    pub fn provider(&self) -> Sim {
        let millis = Duration::from_millis;
        let sim = Sim::builder()
            .tpm(self.quota)
            .network_delay(millis(20)..=millis(200))
            .latency(millis(300), millis(20))
            .history(History::Timeline)
            .build();
        if let Some(outage) = &self.outage {
            sim.inject(Fault::status(503).during(outage.clone()));
        }
        sim
    }
}

impl Call {
    fn tokens(&self) -> u64 {
        self.row.input + self.row.output
    }

    pub fn chat(&self) -> Chat {
        let Row { input, output, .. } = self.row;
        let prompt = format!("{} {}", self.prompt, prose(input.saturating_sub(1)));
        Chat::new(prompt).max_tokens(MAX_OUTPUT).input_tokens(input).output_tokens(output)
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { calls, minutes, quota, outage } = self;
        let (count, demand) = (calls.len(), self.demand());
        write!(f, "{count} calls in {minutes} min ask for {demand} tokens a minute")?;
        writeln!(f, ", and the quota is {quota}.")?;
        if let Some(outage) = outage {
            let (repeats, down) = (self.repeats(), (outage.end - outage.start).as_secs());
            writeln!(
                f,
                "{repeats} repeat an earlier call, and the provider is down for {down} s."
            )?;
        }
        write!(f, "The provider is simulated, and so is the passing of time.")
    }
}
