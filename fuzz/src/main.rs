//! Fuzzes the reader of AWS's binary event streams. `run` in the folder above builds and starts it.

#![no_main]

mod provider;

libfuzzer_sys::fuzz_target!(|input: &[u8]| provider::aws_frames::check(input));
