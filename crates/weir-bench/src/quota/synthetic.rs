//! Calls whose sizes are like those of the conversation trace, for tests that read no outside data.
//!
//! A size is drawn by picking a quantile at random, and interpolating between the two nearest
//! quantiles of the real trace. Input and output are drawn apart, since they are hardly correlated
//! there (-0.11). `docs/performance.md` names the trace and its source.

use std::time::Duration;

use fastrand::Rng;
use weir_sim::Row;

/// More rows than one run of the pinned token quotas sends, so that such a run repeats none.
const ROWS: usize = 20_000;
/// Any seed would do, but the pinned figures hold for this one only.
const SEED: u64 = 1;

/// The sizes that a share of the trace's calls do not exceed.
struct Quantile {
    share: f64,
    input: f64,
    output: f64,
}

/// The steps are finer at the top, since the few large calls are the ones that get refused.
const QUANTILES: [Quantile; 16] = [
    Quantile { share: 0.0, input: 2.0, output: 7.0 },
    Quantile { share: 0.01, input: 29.0, output: 16.0 },
    Quantile { share: 0.05, input: 181.0, output: 41.0 },
    Quantile { share: 0.1, input: 207.0, output: 54.0 },
    Quantile { share: 0.2, input: 387.0, output: 77.0 },
    Quantile { share: 0.3, input: 403.0, output: 91.0 },
    Quantile { share: 0.4, input: 703.0, output: 103.0 },
    Quantile { share: 0.5, input: 1020.0, output: 129.0 },
    Quantile { share: 0.6, input: 1071.0, output: 177.0 },
    Quantile { share: 0.7, input: 1130.0, output: 384.0 },
    Quantile { share: 0.8, input: 1315.0, output: 400.0 },
    Quantile { share: 0.9, input: 2735.0, output: 424.0 },
    Quantile { share: 0.95, input: 4083.0, output: 451.0 },
    Quantile { share: 0.99, input: 4142.0, output: 601.0 },
    Quantile { share: 0.999, input: 6212.0, output: 954.0 },
    Quantile { share: 1.0, input: 14_050.0, output: 1000.0 },
];

/// The same rows each time. They have no times, since a run sends as fast as it is let.
pub fn conversation() -> Vec<Row> {
    let mut rng = Rng::with_seed(SEED);
    let row = |_| Row {
        at: Duration::ZERO,
        input: size_at(rng.f64(), |quantile| quantile.input),
        output: size_at(rng.f64(), |quantile| quantile.output),
    };
    (0..ROWS).map(row).collect()
}

/// The size at a share that is at least 0 and less than 1.
fn size_at(share: f64, size_of: fn(&Quantile) -> f64) -> u64 {
    let next = QUANTILES.partition_point(|quantile| quantile.share <= share);
    let below = &QUANTILES[next - 1];
    let above = &QUANTILES[next];
    let part = (share - below.share) / (above.share - below.share);
    (size_of(below) + part * (size_of(above) - size_of(below))).round() as u64
}

#[test]
fn the_mean_sizes_are_within_three_percent_of_the_real_trace() {
    let rows = conversation();
    let mean =
        |size_of: fn(&Row) -> u64| rows.iter().map(size_of).sum::<u64>() as f64 / ROWS as f64;
    let input = mean(|row| row.input);
    let output = mean(|row| row.output);
    assert!((input / 1155.0 - 1.0).abs() < 0.03, "{input}");
    assert!((output / 211.0 - 1.0).abs() < 0.03, "{output}");
}
