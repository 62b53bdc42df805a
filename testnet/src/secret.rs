//! Files that only their user may read.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

/// Replaces the file at `path` in one step, with one that only its owner can read.
pub fn write_private(path: &Path, contents: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    writeln!(draft, "{contents}")?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}

/// The HTTP token in the file at `path`, which is made first if there is none.
pub fn read_or_create_token(path: &Path) -> io::Result<String> {
    if !path.try_exists()? {
        write_private(path, &data_encoding::HEXLOWER.encode(&rand::random::<[u8; 24]>()))?;
    }
    let text = fs::read_to_string(path)?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.len() < 16 || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(io::Error::other(
            "a token must be 16 or more visible ASCII characters; delete the file to get a new one",
        ));
    }
    Ok(token.to_owned())
}
