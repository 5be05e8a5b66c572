//! Requests to send: single ones, and endless ones from a trace.

mod blocks;
mod request;
mod trace;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use fastrand::Rng;
use http::{Request, Uri};
use http_body_util::Full;

pub use blocks::{BlockRow, read_block_trace};
pub use request::{Chat, Embed, MODEL};
pub use trace::{Row, TraceError, read_trace};

use crate::api::{INPUT_HEADER, OUTPUT_HEADER};
use crate::prose;

/// Turns the rows of a trace into chat calls. Clones share the bodies.
///
/// Rows of the same input size have the same body, so this is no load for a cache.
#[derive(Clone)]
pub struct Workload {
    rows: Arc<[Row]>,
    template: Chat,
    noise: f64,
    bodies: Arc<HashMap<u64, OnceLock<Bytes>>>,
}

impl Workload {
    /// Each call is `template` with a prompt of a row's size. The true size differs from what the
    /// text suggests by a normal error, whose standard deviation is the share `noise`.
    pub fn new(rows: &[Row], template: Chat, noise: f64) -> Self {
        assert!(!rows.is_empty(), "a workload needs at least one row");
        let bodies = Arc::new(rows.iter().map(|row| (row.input, OnceLock::new())).collect());
        Self { rows: rows.into(), template, noise, bodies }
    }

    /// The rows in order and round again for ever, from one that the seed picks.
    pub fn jobs(&self, seed: u64) -> Jobs {
        let mut rng = Rng::with_seed(seed);
        let next = rng.u64(..self.rows.len() as u64) as usize;
        Jobs { uri: self.template.request().uri().clone(), workload: self.clone(), next, rng }
    }
}

impl fmt::Debug for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workload").field("rows", &self.rows.len()).finish_non_exhaustive()
    }
}

/// An endless series of calls from a [`Workload`].
#[derive(Debug)]
pub struct Jobs {
    workload: Workload,
    uri: Uri,
    next: usize,
    rng: Rng,
}

impl Iterator for Jobs {
    type Item = Job;

    fn next(&mut self) -> Option<Job> {
        let Workload { rows, template, noise, bodies } = &self.workload;
        let row = rows[self.next];
        self.next = (self.next + 1) % rows.len();
        let body =
            bodies[&row.input].get_or_init(|| template.clone().prompt(prose(row.input)).body());
        let input = row.input as f64 * (1.0 + noise * standard_normal(&mut self.rng));
        Some(Job {
            apparent_input: row.input,
            input: input.round().max(1.0) as u64,
            output: row.output,
            uri: self.uri.clone(),
            body: body.clone(),
        })
    }
}

/// The Box-Muller transform.
fn standard_normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// One call of a [`Workload`].
#[derive(Clone, Debug)]
pub struct Job {
    /// The size that the prompt's text suggests, which is all that a client can know.
    pub apparent_input: u64,
    /// The size that the provider will count.
    pub input: u64,
    /// The length of the answer, unless the cap cuts it short.
    pub output: u64,
    uri: Uri,
    body: Bytes,
}

impl Job {
    /// The request, which shares its body with all others of this size.
    pub fn request(&self) -> Request<Full<Bytes>> {
        let mut request = request::post(self.uri.clone(), self.body.clone());
        request.headers_mut().insert(INPUT_HEADER, self.input.into());
        request.headers_mut().insert(OUTPUT_HEADER, self.output.into());
        request
    }
}
