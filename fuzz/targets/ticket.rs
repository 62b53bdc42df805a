//! Runs [`chordial_fuzz::ticket`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| chordial_fuzz::ticket(input));
