//! Learning how large calls turn out to be.

use std::time::Duration;

use crate::provider::{Summary, Usage};

/// Roughly how many calls an average remembers.
const MEMORY: u32 = 64;
/// With fewer outputs seen than this, the next may be of any length.
const OUTPUTS_NEEDED: u32 = 10;
/// What is held for an output of which nothing is known.
const UNKNOWN_OUTPUT: u64 = 1024;
/// How far off the estimate of a text may be before usage has calibrated it.
const TEXT_DOUBT: f64 = 0.25;
/// How far off the flat estimate of an image, a sound or a file tends to be.
const MEDIA_DOUBT: f64 = 0.5;

/// A sample counts as no more than this many times the usual, or one freak would set the holds of
/// hundreds of calls. A lasting change still shows after a few.
const FREAK: f64 = 16.0;
/// An input of this many tokens is not unusual, however short its text: a server may add a prompt.
const USUAL_INPUT: f64 = 1024.0;
/// A call of this many seconds is not unusual, however short the others have been.
const USUAL_SECONDS: f64 = 30.0;

/// What a call is expected to use.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Forecast {
    pub(crate) input: u64,
    /// The standard deviation of the input's error, which evens out over many calls.
    pub(crate) input_spread: f64,
    /// An error that all calls may share, and that so does not even out.
    pub(crate) input_doubt: f64,
    pub(crate) output: u64,
    /// The output's standard deviation. `None` if the output is not a mean, but a size to hold.
    pub(crate) output_spread: Option<f64>,
    pub(crate) cap: Option<u64>,
    pub(crate) duration: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Sizes {
    /// Real input over estimated input, weighted by the estimate.
    ratio: Average,
    output: Average,
    seconds: Average,
}

impl Sizes {
    /// Until outputs are known, the cap is held, but no more than `cold_hold`.
    pub(crate) fn forecast(&self, request: &Summary, cold_hold: Option<u64>) -> Forecast {
        let cap = request.cap.filter(|_| request.format.generates());
        let duration = Duration::from_secs_f64(self.seconds.mean);
        let mut forecast = Forecast { input: request.input, cap, duration, ..Forecast::default() };
        if let Some(stated) = request.stated_output {
            return Forecast { output: stated, ..forecast };
        }
        self.calibrate(&mut forecast, request);
        if !request.format.generates() {
            return forecast;
        }
        if self.output.count < OUTPUTS_NEEDED {
            let output = cap.unwrap_or(UNKNOWN_OUTPUT).min(cold_hold.unwrap_or(u64::MAX));
            return Forecast { output, ..forecast };
        }
        let most = cap.map_or(f64::INFINITY, |cap| cap as f64);
        let mean = self.output.mean.min(most);
        let spread = self.output.spread().min((most - mean) / 2.0);
        Forecast { output: mean.ceil() as u64, output_spread: Some(spread), ..forecast }
    }

    /// The usage that a call will hardly exceed, even if it is unlike all before it.
    pub(crate) fn most(&self, request: &Summary) -> Usage {
        let forecast = self.forecast(request, None);
        let output = match (forecast.cap, forecast.output_spread) {
            (_, None) => forecast.output,
            (Some(cap), _) => cap,
            (None, Some(spread)) => (forecast.output + (2.0 * spread) as u64).max(UNKNOWN_OUTPUT),
        };
        Usage::new(forecast.input + forecast.input_doubt as u64, output)
    }

    fn calibrate(&self, forecast: &mut Forecast, request: &Summary) {
        let (text, media) =
            (request.sure_input as f64, (request.input - request.sure_input) as f64);
        let ratio = if self.ratio.count == 0 { 1.0 } else { self.ratio.mean };
        // Most of a tiny prompt is the chat template, which says little about a far larger one.
        let familiar = text.min(8.0 * self.ratio.weight);
        let beyond = (text - familiar) * ratio.clamp(1.0 - TEXT_DOUBT, 1.0 + TEXT_DOUBT);
        forecast.input = (familiar * ratio + beyond + media).round() as u64;
        forecast.input_spread = (self.ratio.spread() * familiar).hypot(MEDIA_DOUBT * media);
        if self.ratio.count < MEMORY {
            forecast.input_doubt = TEXT_DOUBT * text / f64::from(self.ratio.count + 1);
        }
    }

    pub(crate) fn learn_input(&mut self, request: &Summary, real: u64) {
        if request.is_all_text && request.input > 0 {
            let estimate = request.input as f64;
            self.ratio.add(real as f64 / estimate, (USUAL_INPUT / estimate).max(1.0), estimate);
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
    fn add(&mut self, value: f64, usual: f64, weight: f64) {
        let value = value.min(FREAK * self.mean.max(usual));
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
