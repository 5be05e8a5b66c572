//! Counting what has been spent of a quota, in the three ways in which spending lapses.
//!
//! Every counter can say how much counts at a time, and from when on no more than a given amount
//! will. The second is what lets a queue sleep until the very moment when its first call fits.

mod any;
mod bucket;
mod calendar;
mod pacer;
mod sliding;
mod transit;

pub(crate) use any::Counter;
pub(crate) use bucket::Bucket;
pub(crate) use calendar::{Calendar, DailyReset, Period};
pub(crate) use pacer::Pacer;
pub(crate) use sliding::Sliding;
pub(crate) use transit::MAX_TRANSIT;

#[cfg(test)]
mod tests;
