//! What the programs of the benchmarks share. `docs/performance.md` has the figures.

pub mod sample;
pub mod stack;

/// The middle one of `values`, of which there must be some.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
