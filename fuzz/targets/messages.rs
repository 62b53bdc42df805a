//! Runs [`chordial_fuzz::messages`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    chordial_fuzz::messages(input);
});
