//! Another client that spends the same quota.

use std::time::Duration;

use fastrand::Rng;

use super::{Charge, Limit};
use crate::{Builder, Tokens};

const MEAN: Tokens = Tokens { input: 1000, output: 200 };

#[derive(Debug)]
pub(super) struct Unseen {
    rng: Rng,
    mean_gap: f64,
    pub(super) next: Duration,
}

impl Unseen {
    pub(super) fn new(settings: &Builder, limits: &[&Limit], rng: Rng) -> Option<Self> {
        let cost = match settings.charge {
            Charge::InputOnly => Tokens { output: 0, ..MEAN },
            _ => Tokens { output: MEAN.output * settings.burndown.unwrap_or(1), ..MEAN },
        };
        let gap_at_limit = |limit: &&Limit| {
            limit.window.as_secs_f64() * limit.unit.of(1, cost) as f64 / limit.amount as f64
        };
        let mean_gap = limits.iter().map(gap_at_limit).fold(0.0, f64::max) / settings.unseen_share;
        mean_gap.is_normal().then(|| {
            let mut client = Self { rng, mean_gap, next: Duration::ZERO };
            client.schedule();
            client
        })
    }

    /// Gives the size of the call that is due, and schedules the next.
    pub(super) fn call(&mut self) -> Tokens {
        self.schedule();
        let mut size = |mean: u64| self.exponential(mean as f64).round() as u64;
        Tokens { input: size(MEAN.input), output: size(MEAN.output) }
    }

    fn schedule(&mut self) {
        let gap = self.exponential(self.mean_gap);
        self.next += Duration::from_secs_f64(gap);
    }

    fn exponential(&mut self, mean: f64) -> f64 {
        mean * (1.0 - self.rng.f64()).ln().abs()
    }
}
