//! Files that only their user may read.

use std::{
    io::{self, Write},
    path::Path,
};

/// Replaces the file at `path` in one step, with one that only its owner can read.
pub fn write_private(path: &Path, contents: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    writeln!(draft, "{contents}")?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}
