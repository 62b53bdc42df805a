//! The file with the token of a node's HTTP API.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::files;

/// A node with no folder keeps its token beside the default node's folder.
pub fn token_path(folder: Option<&Path>) -> Result<PathBuf> {
    let Some(folder) = folder else {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(files::home("")?)?;
        return files::home("token");
    };
    Ok(folder.join("token"))
}

/// The HTTP token in the file at `path`, which is made first if there is none.
pub fn read_or_create_token(path: &Path) -> io::Result<String> {
    if !path.try_exists()? {
        // It is private from the start, and appears whole.
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        writeln!(draft, "{}", random())?;
        match draft.persist_noclobber(path) {
            // Nodes that share the file have started together, and the first one's counts.
            Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(failed.error);
            }
            _ => {}
        }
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

pub fn random() -> String {
    data_encoding::HEXLOWER.encode(&rand::random::<[u8; 24]>())
}
