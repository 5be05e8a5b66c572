//! The figures of both clients, side by side.

use crate::run::Figures;

pub const SDK: &str = "SDK-like";
pub const WEIR: &str = "tower-weir";

type Cell = fn(&Figures) -> String;

const ROWS: [(&str, Cell); 7] = [
    ("calls succeeded", |run| run.latencies.len().to_string()),
    ("calls failed", |run| run.failed.to_string()),
    ("429s", |run| run.throttled.to_string()),
    ("upstream calls", |run| run.upstream_calls.to_string()),
    ("quota used", |run| format!("{:.0}%", 100.0 * run.quota_used)),
    ("p50", |run| percentile(run, 50)),
    ("p99", |run| percentile(run, 99)),
];

const NOTES: &str = "
Quota used is what went to answered calls, from the second minute until the last call arrived.
An outage counts as quota that was not used.
p50 and p99 are of the calls that succeeded, waiting included. More is asked for than the quota
allows, so calls must either wait or fail.
";

pub fn side_by_side(sdk: &Figures, weir: &Figures) -> String {
    let line = |name: &str, sdk: &str, weir: &str| format!("{name:<16}{sdk:>10}{weir:>13}\n");
    let rows = ROWS.map(|(name, cell)| line(name, &cell(sdk), &cell(weir)));
    line("", SDK, WEIR) + &rows.concat() + NOTES
}

/// By the nearest rank.
fn percentile(run: &Figures, percent: usize) -> String {
    match (run.latencies.len() * percent).div_ceil(100) {
        0 => "none".to_owned(),
        rank => format!("{:.1} s", run.latencies[rank - 1].as_secs_f64()),
    }
}
