//! Forecasting how large a call will be, from how large earlier ones turned out.
//!
//! The input is estimated from the request's text. Each reported usage shows how far off that was,
//! and later estimates are scaled to match. The output cannot be told from a request at all, so the
//! forecast is the mean of recent outputs, together with their spread.
//!
//! Where cached input uses no quota, the part of a prompt that the provider has seen before is left
//! out, as far as such parts have lately turned out to be cached.

use std::time::Duration;

use crate::provider::{Summary, Usage};

/// Roughly how many calls an average remembers: enough to be steady, and few enough to follow a
/// change in the traffic within a minute or so.
const MEMORY: u32 = 64;
/// With fewer outputs seen than this, the next may be of any length.
const OUTPUTS_NEEDED: u32 = 10;
/// What is held for an output of which nothing is known: a long answer of a few pages.
const UNKNOWN_OUTPUT: u64 = 1024;
/// How far off the estimate of a text may be before usage has calibrated it.
const TEXT_ERROR: f64 = 0.25;
/// How far off the flat estimate of an image, a sound or a file tends to be.
const MEDIA_ERROR: f64 = 0.5;

/// A sample counts as no more than this many times the usual, or one outlier would set the holds of
/// hundreds of calls. A lasting change still shows after a few.
const OUTLIER: f64 = 16.0;
/// An input of this many tokens is not unusual, however short its text: a server may add a prompt.
const USUAL_INPUT: f64 = 1024.0;
/// A call of this many seconds is not unusual, however short the others have been.
const USUAL_SECONDS: f64 = 30.0;
/// What has been learned of the estimates holds for prompts up to this many times the usual size.
const FAMILIAR_SIZES: f64 = 8.0;

/// If this share of what was seen before is cached, all of it is, and the estimate was a little off.
const CACHE_HIT: f64 = 0.8;

/// What a call is expected to use.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Forecast {
    pub(crate) input: u64,
    /// The standard deviation of the input's error, which evens out over many calls.
    pub(crate) input_spread: f64,
    /// An error that all calls may share, and that so does not even out.
    pub(crate) input_bias: f64,
    /// The share of the prompt that the provider has seen before, where a cached part is free.
    pub(crate) seen: f64,
    pub(crate) output: u64,
    /// The output's standard deviation. `None` if the output is not a mean, but a size to hold.
    pub(crate) output_spread: Option<f64>,
    /// The most output that the request allows.
    pub(crate) cap: Option<u64>,
    /// False for a call that has no output at all, such as one for embeddings.
    pub(crate) generates: bool,
    pub(crate) duration: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Forecaster {
    /// Real input over estimated input, weighted by the estimate.
    ratio: Average,
    /// The share of what the provider had seen before that it had not cached.
    missed: Average,
    output: Average,
    seconds: Average,
}

impl Forecaster {
    /// Until outputs are known, the cap is held, but no more than `max_hold`.
    pub(crate) fn forecast(&self, request: &Summary, max_hold: u64) -> Forecast {
        self.forecast_with(request, 0, max_hold)
    }

    /// The same for a request of which this many tokens would be free, if they are still cached.
    pub(crate) fn forecast_with(&self, request: &Summary, seen: u64, max_hold: u64) -> Forecast {
        let generates = request.format.generates();
        let cap = request.cap.filter(|_| generates);
        let duration = Duration::from_secs_f64(self.seconds.mean);
        let mut forecast =
            Forecast { input: request.input, cap, generates, duration, ..Forecast::default() };
        if let Some(stated) = request.stated_output {
            return Forecast { output: stated, ..forecast };
        }
        forecast.seen = (seen as f64 / request.input.max(1) as f64).min(1.0);
        self.calibrate(&mut forecast, request);
        if !generates {
            return forecast;
        }
        if self.output.count < OUTPUTS_NEEDED {
            let output = cap.unwrap_or(UNKNOWN_OUTPUT).min(max_hold);
            return Forecast { output, ..forecast };
        }
        let most = cap.map_or(f64::INFINITY, |cap| cap as f64);
        let mean = self.output.mean.min(most);
        let spread = self.output.spread().min((most - mean) / 2.0);
        Forecast { output: mean.ceil() as u64, output_spread: Some(spread), ..forecast }
    }

    /// The usage that a call will hardly exceed, even if it is unlike all before it.
    pub(crate) fn most(&self, request: &Summary) -> Usage {
        let forecast = self.forecast(request, u64::MAX);
        let output = match (forecast.cap, forecast.output_spread) {
            (_, None) => forecast.output,
            (Some(cap), _) => cap,
            (None, Some(spread)) => (forecast.output + (2.0 * spread) as u64).max(UNKNOWN_OUTPUT),
        };
        Usage::new(forecast.input + forecast.input_bias as u64, output)
    }

    /// Scales the estimate of the input by what reported usage has shown, and says how sure it is.
    fn calibrate(&self, forecast: &mut Forecast, request: &Summary) {
        // Some providers cache only what the caller marks, so nothing is free until it has been.
        let missed = if self.missed.count == 0 { 1.0 } else { self.missed.mean };
        let charged = 1.0 - forecast.seen * (1.0 - missed);
        let text = charged * request.sure_input as f64;
        let media = charged * (request.input - request.sure_input) as f64;
        let ratio = if self.ratio.count == 0 { 1.0 } else { self.ratio.mean };
        // Most of a tiny prompt is the chat template, which says little about a far larger one.
        let familiar = text.min(FAMILIAR_SIZES * self.ratio.weight);
        let beyond = (text - familiar) * ratio.clamp(1.0 - TEXT_ERROR, 1.0 + TEXT_ERROR);
        forecast.input = (familiar * ratio + beyond + media).round() as u64;
        forecast.input_spread = (self.ratio.spread() * familiar).hypot(MEDIA_ERROR * media);
        // No margin could cover a miss, so rare ones get next to none.
        let misses = self.missed.spread().min(missed) * forecast.seen * request.input as f64;
        forecast.input_spread = forecast.input_spread.hypot(misses);
        if self.ratio.count < MEMORY {
            forecast.input_bias = TEXT_ERROR * text / f64::from(self.ratio.count + 1);
        }
    }

    pub(crate) fn learn_input(&mut self, request: &Summary, real: u64) {
        if request.is_all_text && request.sure_input > 0 {
            // The rest of such a request's input is a fixed addend, which no ratio must take in.
            let real = real.saturating_sub(request.input - request.sure_input);
            let estimate = request.sure_input as f64;
            self.ratio.add(real as f64 / estimate, (USUAL_INPUT / estimate).max(1.0), estimate);
        }
    }

    /// Learns from a request of which the share `seen` was expected in the cache, where that is free.
    pub(crate) fn learn_cached(&mut self, request: &Summary, seen: f64, usage: Usage) {
        let (input, cached) = (usage.input_tokens(), usage.cached_input_tokens());
        let found = cached as f64 / (seen * input.max(1) as f64);
        let is_hit = found >= CACHE_HIT;
        self.missed.add(if is_hit { 0.0 } else { 1.0 - found }, 1.0, seen * request.input as f64);
        let estimate = (1.0 - seen) * request.input as f64;
        if !is_hit {
            self.learn_input(request, input);
        } else if request.is_all_text && estimate >= 1.0 {
            let usual = (USUAL_INPUT / estimate).max(1.0);
            self.ratio.add((input - cached) as f64 / estimate, usual, estimate);
        }
    }

    pub(crate) fn learn_output(&mut self, request: &Summary, real: u64, took: Duration) {
        if request.format.generates() {
            self.output.add(real as f64, UNKNOWN_OUTPUT as f64, 1.0);
            self.seconds.add(took.as_secs_f64(), USUAL_SECONDS, 1.0);
        }
    }
}

/// A weighted mean and variance that forget exponentially.
#[derive(Debug, Default)]
struct Average {
    count: u32,
    /// The mean weight.
    weight: f64,
    mean: f64,
    variance: f64,
}

impl Average {
    /// `usual` is a value that is no outlier, whatever the mean is.
    fn add(&mut self, value: f64, usual: f64, weight: f64) {
        let value = value.min(OUTLIER * self.mean.max(usual));
        self.count = (self.count + 1).min(MEMORY);
        self.weight += (weight - self.weight) / f64::from(self.count);
        let share = (weight / (self.weight * f64::from(self.count))).min(1.0);
        let error = value - self.mean;
        self.mean += share * error;
        self.variance = (1.0 - share) * (self.variance + share * error * error);
    }

    fn spread(&self) -> f64 {
        self.variance.sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::provider::{Format, ScanOptions};

    /// A prompt that is estimated at 21,000 tokens.
    fn request() -> Summary {
        let (head, ()) = http::Request::post("/v1/chat/completions").body(()).unwrap().into_parts();
        let body = format!(r#"{{"model":"m","messages":["{}"]}}"#, "a".repeat(100_000));
        Summary::read(&head, Some(body.as_bytes()), Format::of(&head, &[]), ScanOptions::default())
    }

    /// The input that is expected once a call, half of which had been seen, has used this much.
    fn input_after(input: u64, cached: u64) -> u64 {
        let (request, mut forecaster) = (request(), Forecaster::default());
        let usage = Usage::new(input, 1).with_cached_input_tokens(cached);
        forecaster.learn_cached(&request, 0.5, usage);
        forecaster.forecast_with(&request, request.input / 2, 0).input
    }

    #[test]
    fn what_was_seen_is_free_only_as_far_as_it_has_turned_out_to_be_cached() {
        assert_eq!(Forecaster::default().forecast_with(&request(), 10_500, 0).input, 21_000);
        assert_eq!(input_after(21_000, 10_500), 10_500);
        assert_eq!(input_after(21_000, 4200), 16_800);
        assert_eq!(input_after(21_000, 0), 21_000);
    }

    #[test]
    fn after_a_hit_the_estimate_is_corrected_by_what_was_not_cached() {
        assert_eq!(input_after(24_000, 10_500), 13_500);
    }
}
