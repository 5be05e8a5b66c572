//! The situations that a limiter is judged in.

use std::time::Duration;

use weir_sim::{Builder, Charge, Limit, Row, Unit};

pub struct Case {
    pub name: &'static str,
    /// What the provider allows in a window.
    pub limits: &'static [(Unit, u64)],
    pub window: Duration,
    /// Scales the prompts to about this many tokens.
    pub prompt: Option<u64>,
    /// Whether tower-weir is told those limits. The alternatives always are.
    pub is_configured: bool,
    pub charges_cap: bool,
    /// The provider reserves each cap, and settles at this many times the output. Reservations keep
    /// part of the quota idle, so what is used is then given as a share of what the rule allows.
    pub burndown: Option<u32>,
    pub provider: fn(Builder) -> Builder,
    /// The factor on outputs in the first half of a run, and in the second.
    pub outputs: [u64; 2],
    /// The share of the quota that another client takes.
    pub unseen: f64,
    /// Refusals count from this second.
    pub grace: u64,
    /// The least quota used and the most refused, in percent.
    pub target: (f64, f64),
    /// The target is only for a provider with a token bucket.
    pub is_for_bucket: bool,
}

pub const CONFIGURED: Case = Case {
    name: "200,000 TPM, configured",
    limits: &[(Unit::Tokens, 200_000)],
    window: Duration::from_secs(60),
    prompt: None,
    is_configured: true,
    charges_cap: false,
    burndown: None,
    provider: |provider| provider,
    outputs: [1, 1],
    unseen: 0.0,
    grace: 0,
    target: (98.0, 0.05),
    is_for_bucket: false,
};

pub const LEARNED: Case = Case {
    name: "Nothing configured, quota headers",
    is_configured: false,
    target: (96.0, 0.2),
    ..CONFIGURED
};

pub const UNTOLD: Case = Case {
    name: "Nothing configured, no headers",
    provider: |provider| provider.quota_headers(false).retry_after(false),
    target: (94.0, 0.7),
    ..LEARNED
};

pub const UNTOLD_LARGE_PROMPTS: Case = Case {
    name: "No headers, prompts of 12,000 tokens",
    prompt: Some(12_000),
    target: (92.0, 3.0),
    ..UNTOLD
};

pub const UNTOLD_REQUESTS: Case = Case {
    name: "No headers, 150 RPM",
    limits: &[(Unit::Requests, 150)],
    target: (90.0, 1.5),
    ..UNTOLD
};

pub const REMAINING_ONLY: Case = Case {
    name: "Headers with only what remains",
    provider: |provider| provider.remaining_only(true),
    target: (95.0, 0.3),
    ..LEARNED
};

pub const SHORT_WINDOW: Case = Case {
    name: "Headers, 30,000 tokens in 3 s",
    limits: &[(Unit::Tokens, 30_000)],
    window: Duration::from_secs(3),
    target: (97.0, 0.2),
    is_for_bucket: true,
    ..LEARNED
};

pub const UNSEEN_CLIENT: Case = Case {
    name: "The same, an unseen client takes 40%",
    unseen: 0.4,
    target: (90.0, 2.0),
    ..LEARNED
};

pub const SMALL_QUOTA: Case = Case {
    name: "30,000 TPM, configured",
    limits: &[(Unit::Tokens, 30_000)],
    target: (93.0, 0.1),
    ..CONFIGURED
};

pub const INPUT_BINDS: Case = Case {
    name: "Separate quotas, input binds",
    limits: &[(Unit::InputTokens, 200_000), (Unit::OutputTokens, 80_000)],
    target: (95.0, 0.1),
    ..CONFIGURED
};

pub const OUTPUT_BINDS: Case = Case {
    name: "Separate quotas, output binds",
    limits: &[(Unit::InputTokens, 450_000), (Unit::OutputTokens, 40_000)],
    target: (95.0, 0.1),
    ..CONFIGURED
};

pub const CAP_CHARGED: Case =
    Case { name: "The cap charged up front", charges_cap: true, target: (95.0, 0.1), ..CONFIGURED };

pub const BURNDOWN: Case = Case {
    name: "The cap reserved, a burndown of 5",
    burndown: Some(5),
    provider: |provider| provider.quota_headers(false).retry_after(false),
    target: (95.0, 0.1),
    ..CONFIGURED
};

pub const BY_THE_SECOND: Case = Case {
    name: "600 RPM, enforced as 10 a second",
    limits: &[(Unit::Requests, 600)],
    provider: |provider| provider.rpm_by_the_second(true),
    grace: 60,
    target: (95.0, 0.1),
    ..CONFIGURED
};

pub const LONG_OUTPUTS: Case =
    Case { name: "Outputs five times as long", outputs: [5, 5], target: (92.0, 0.1), ..CONFIGURED };

pub const GROWING_OUTPUTS: Case = Case {
    name: "Outputs grow fivefold halfway",
    outputs: [1, 5],
    target: (95.0, 1.0),
    ..CONFIGURED
};

/// In the order of the table in `docs/performance.md`.
pub const CASES: &[Case] = &[
    CONFIGURED,
    SMALL_QUOTA,
    INPUT_BINDS,
    OUTPUT_BINDS,
    CAP_CHARGED,
    BURNDOWN,
    BY_THE_SECOND,
    LEARNED,
    UNSEEN_CLIENT,
    REMAINING_ONLY,
    SHORT_WINDOW,
    UNTOLD,
    UNTOLD_LARGE_PROMPTS,
    UNTOLD_REQUESTS,
    LONG_OUTPUTS,
    GROWING_OUTPUTS,
];

impl Case {
    /// The sizes of its calls, given those of a trace.
    pub fn rows(&self, trace: &[Row]) -> Vec<Row> {
        self.prompt.map_or_else(|| trace.to_vec(), |tokens| with_mean_input(trace, tokens))
    }

    /// Output is charged at the end under even seeds, and as it is generated under odd ones.
    pub fn provider(&self, seed: u64) -> Builder {
        let charge = match seed % 2 {
            _ if self.charges_cap => Charge::InputPlusCap,
            0 => Charge::OutputAtEnd,
            _ => Charge::OutputAsGenerated,
        };
        let builder = weir_sim::Sim::builder().seed(seed).charge(charge).unseen_client(self.unseen);
        let builder = self.burndown.into_iter().fold(builder, Builder::burndown);
        let limits =
            self.limits.iter().map(|&(unit, amount)| Limit::new(unit, amount).per(self.window));
        (self.provider)(limits.fold(builder, Builder::limit))
    }
}

/// The rows with prompts of about this many tokens, for traffic unlike the trace's own.
pub fn with_mean_input(rows: &[Row], mean: u64) -> Vec<Row> {
    let own = (rows.iter().map(|row| row.input).sum::<u64>() / rows.len() as u64).max(1);
    rows.iter()
        .map(|row| Row { input: mean / 2 + row.input.min(4 * own) * mean / own / 2, ..*row })
        .collect()
}
