//! `chordial._native`: the library's handles as Python classes. `package/chordial/_native.pyi` describes them.
//!
//! Each method makes a future and hands it to [`calls`], which blocks on it or gives it to asyncio. No thread of the
//! runtime ever touches Python, so the interpreter can exit at any time.

#![cfg(feature = "python")]

mod calls;
mod group;
mod held;
mod keys;
mod node;
mod runtime;
mod streams;
mod values;

#[pyo3::pymodule]
mod _native {
    use std::{ffi::OsString, path::PathBuf};

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        calls::{Doorbell, Pending},
        group::Group,
        held::Held,
        keys::Keys,
        node::{AsyncNode, Handle, Node, stop_all},
        streams::Stream,
        values::{Call, Change, Entry, GroupChange, Leader, Trace, Written},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `chordial` command, which `program` starts again.
    #[pyfunction]
    fn command(py: Python, words: Vec<OsString>, program: PathBuf) -> u8 {
        py.detach(|| chordial_cli::main(words, Some(program)))
    }
}
