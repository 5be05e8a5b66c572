//! Timing several things in turns, so that a change in the machine's speed touches all alike.

use std::time::Duration;

use cpu_time::ThreadTime;
use tokio::runtime::{Builder, Runtime};
pub use weir_bench::median;

/// Does the thing that is measured, this many times.
pub type Work = Box<dyn FnMut(u64)>;

/// What doing it once takes.
#[derive(Clone, Copy)]
pub struct Cost {
    pub nanos: f64,
    pub allocations: f64,
    pub bytes: f64,
}

/// Runs each work `times` times in each of `rounds` turns, and gives its median processor time.
pub fn in_turns(works: &mut [Work], rounds: usize, times: u64) -> Vec<Cost> {
    let mut nanos = vec![Vec::new(); works.len()];
    for _ in 0..rounds {
        for (work, nanos) in works.iter_mut().zip(&mut nanos) {
            nanos.push(each(cpu(|| work(times)), times));
        }
    }
    let cost = |(work, nanos): (&mut Work, _)| {
        let counted = allocation_counter::measure(|| work(times));
        Cost {
            nanos: median(nanos),
            allocations: counted.count_total as f64 / times as f64,
            bytes: counted.bytes_total as f64 / times as f64,
        }
    };
    works.iter_mut().zip(nanos).map(cost).collect()
}

/// The processor time that this thread spends on `work`.
pub fn cpu(work: impl FnOnce()) -> Duration {
    let start = ThreadTime::now();
    work();
    start.elapsed()
}

/// In nanoseconds.
pub fn each(all: Duration, times: u64) -> f64 {
    all.as_nanos() as f64 / times as f64
}

pub fn mebibytes(bytes: f64) -> f64 {
    bytes / f64::from(1 << 20)
}

/// A runtime that runs on the calling thread alone.
pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a runtime starts")
}
