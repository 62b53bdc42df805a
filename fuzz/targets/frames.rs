//! Runs [`chordial_fuzz::frames`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| chordial_fuzz::frames(input));
