//! The examples are the programs in `src/bin`. This library only tests the README, which lies
//! outside every published package.

/// Compiles and runs the Rust blocks of the repository's README.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
