//! The plain files of a data folder.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    path::Path,
    time::Instant,
};

use crate::{
    Error, Result, Ticket,
    platform::{self, FileExt, private_file},
    timings,
};

const FORMAT: &str = "chordial data folder, format 2";
/// The core reads the rows of both. The mark changes first, so that no release of format 1 ever
/// meets a newer row and takes it for damage.
const EARLIER_FORMAT: &str = "chordial data folder, format 1";

/// The blocks in use below `path`. The store's own figure counts journal space that is only
/// reserved.
pub(super) fn disk_use(path: &Path) -> u64 {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_use(&entry.path()),
        metadata => metadata.map_or(0, |metadata| platform::bytes_in_use(&metadata)),
    };
    entries.map(size).sum()
}

/// Creates the folder or checks that it is one of ours, and locks it.
pub(super) fn claim(path: &Path) -> Result<File> {
    let failed = |source| Error::Folder { folder: path.to_owned(), source };
    let wrong = |problem: String| Error::WrongFolder { folder: path.to_owned(), problem };
    platform::private_folders().recursive(true).create(path).map_err(failed)?;
    // A freshly made file system comes with `lost+found`.
    let is_foreign = |entry: fs::DirEntry| entry.file_name() != "lost+found";
    if !path.join("format").try_exists().map_err(failed)?
        && fs::read_dir(path).map_err(failed)?.flatten().any(is_foreign)
    {
        return Err(wrong("holds other files; choose an empty or a new folder".into()));
    }
    check_access(path, &path.join("format")).map_err(failed)?;
    let mut file = private_file(&path.join("format")).map_err(failed)?;
    lock(&file).map_err(|error| match error {
        TryLockError::WouldBlock => Error::FolderInUse(path.to_owned()),
        TryLockError::Error(source) => failed(source),
    })?;
    let mut format = String::new();
    file.read_to_string(&mut format).map_err(failed)?;
    if format.is_empty() || format.trim() == EARLIER_FORMAT {
        // In place, since the lock is on this file. The two marks differ in one byte.
        let mark = format!("{FORMAT}\n");
        file.write_all_at(mark.as_bytes(), 0).and_then(|()| file.sync_all()).map_err(failed)?;
    } else if format.trim() != FORMAT {
        return Err(wrong(format!(
            "is marked {:?}, and this version reads {FORMAT:?}; upgrade Chordial",
            format.trim()
        )));
    }
    // The folder itself may be a mount point that is not ours to change.
    let store = path.join("store");
    check_access(path, &store)
        .and_then(|()| check_access(path, &path.join("synced")))
        .and_then(|()| check_access(path, &path.join("log")))
        .and_then(|()| private_file(&path.join("log")).map(drop))
        .and_then(|()| fs::create_dir_all(&store))
        .and_then(|()| platform::make_folder_private(&store))
        .map_err(failed)?;
    // Syncing a file does not sync the names that lead to it. A parent may not be ours to read.
    for folder in [path.to_owned(), path.join("..")].map(File::open).into_iter().flatten() {
        folder.sync_all().or_else(unless_unsupported).map_err(failed)?;
    }
    Ok(file)
}

/// A node holds this lock alone. A command shares it for a moment to see whether a node runs, which must not fail one that starts.
fn lock(file: &File) -> Result<(), TryLockError> {
    let until = Instant::now() + timings::LOOK_AT_LOCK;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < until => {
                file.try_lock_shared()?;
                file.unlock().map_err(TryLockError::Error)?;
                std::thread::sleep(timings::POLL);
            }
            outcome => return outcome,
        }
    }
}

/// Names the first file at or below `path` that this user may not read and write. The store would
/// come upon it only later, perhaps in the background, and would not say which it is.
fn check_access(folder: &Path, path: &Path) -> io::Result<()> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        metadata => metadata?,
    };
    match platform::check_access(path, &metadata) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(io::Error::new(
            error.kind(),
            format!(
                "{error} for {}, which has {}; run as that user, or give the whole folder to this one",
                path.strip_prefix(folder).unwrap_or(path).display(),
                platform::describe_permissions(&metadata)
            ),
        )),
        Ok(()) if metadata.is_dir() => {
            fs::read_dir(path)?.try_for_each(|entry| check_access(folder, &entry?.path()))
        }
        other => other,
    }
}

/// A read-only parent, for one, cannot be synced, and has no need to be.
fn unless_unsupported(error: io::Error) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
    if matches!(error.kind(), InvalidInput | ReadOnlyFilesystem) { Ok(()) } else { Err(error) }
}

/// Replaces a ticket file in one step.
pub(super) fn write_ticket(folder: &Path, name: &str, ticket: &Ticket) -> io::Result<()> {
    let draft = folder.join("ticket.new");
    let mut file = private_file(&draft)?;
    file.set_len(0)?;
    writeln!(file, "{ticket}")?;
    fs::rename(draft, folder.join(name))
}
