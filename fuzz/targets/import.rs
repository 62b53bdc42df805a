//! Runs [`chordial_fuzz::import`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| chordial_fuzz::import(input));
