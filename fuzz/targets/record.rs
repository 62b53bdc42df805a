//! Runs [`chordial_fuzz::record`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| chordial_fuzz::record(input));
