//! Tells damage from a refusal of the system, in what fjall reports.

use std::{
    io::{self, ErrorKind},
    path::Path,
};

use chordial_core::DiskError;

use crate::Error;

/// A full disk, a lack of descriptors or a missing permission is no reason to give the data up.
pub(super) fn failure(folder: &Path, error: fjall::Error) -> Error {
    let source = match (system_error(&error), error) {
        (Some(cause), _) => cause,
        (None, fjall::Error::Locked) => return Error::FolderInUse(folder.to_owned()),
        // fjall logs what ended its worker, and keeps no more of it than this.
        (None, fjall::Error::Poisoned) => io::Error::other(
            "the store failed to flush or compact its files; the log has the cause, such as a full disk",
        ),
        (None, damage) => return Error::damaged(damage),
    };
    Error::Folder { folder: folder.to_owned(), source }
}

/// The same for a read.
pub(super) fn unreadable(error: fjall::Error) -> DiskError {
    match system_error(&error) {
        Some(cause) => DiskError::Io(cause.to_string()),
        None => DiskError::Damaged(error.to_string()),
    }
}

/// The operating system's refusal, if that is what `error` comes down to.
fn system_error(error: &fjall::Error) -> Option<io::Error> {
    let cause = match error {
        fjall::Error::Io(cause) => cause,
        // A table that is gone, or too short to seek in, is damage.
        fjall::Error::Storage(fjall::LsmError::Io(cause))
            if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::InvalidInput) =>
        {
            cause
        }
        _ => return None,
    };
    cause.raw_os_error().map(io::Error::from_raw_os_error)
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn an_error_of_the_system_in_a_table_is_not_called_damage() {
        let in_table = |errno: Errno| fjall::Error::Storage(fjall::LsmError::Io(errno.into()));
        for errno in [Errno::ACCESS, Errno::IO, Errno::MFILE, Errno::NOSPC] {
            let at_start = failure(Path::new("d"), in_table(errno));
            let in_a_read = Error::of_disk(unreadable(in_table(errno)));
            for message in [at_start.to_string(), in_a_read.to_string()] {
                assert!(message.ends_with(&errno.to_string()), "{message}");
            }
        }
        assert!(matches!(failure(Path::new("d"), in_table(Errno::NOENT)), Error::Damaged(_)));
    }
}
