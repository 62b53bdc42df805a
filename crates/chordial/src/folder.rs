//! A node's data folder.
//!
//! ```text
//! format    the version of this layout; locked while a node runs
//! ticket    a ticket with current addresses, for `chordial ticket`
//! synced    how many batches the store must hold at least
//! store/    records and protocol state, in fjall
//! ```

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use chordial_core::{Batch, Disk, DiskError, Id, Range, Record, Rows, Scan, codec};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, PersistMode};

use crate::{Error, Result, Ticket, engine::Shared};

const FORMAT: &str = "chordial data folder, format 1";
/// The first byte of each key in the store.
const ROW: u8 = 0;
const RECORD: u8 = 1;
const BATCH_COUNT: [u8; 1] = [2];
/// Puts stop while less than this is free, so that deletes and votes can still be written.
const RESERVE: u64 = 64 << 20;
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Folder {
    path: PathBuf,
    database: Database,
    keyspace: Keyspace,
    synced: File,
    batches: u64,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path, cache: u64) -> Result<(Folder, Rows)> {
        let failed = |source| Error::Folder { folder: path.to_owned(), source };
        let unusable = |error| failure(path, error);
        let lock = claim(path)?;
        let database = Database::builder(path.join("store"))
            .cache_size(cache)
            .worker_threads(1)
            .max_journaling_size(64 << 20)
            .open()
            .map_err(unusable)?;
        let options = || {
            let large_values_apart = KvSeparationOptions::default().separation_threshold(16 << 10);
            KeyspaceCreateOptions::default()
                .max_memtable_size(16 << 20)
                .with_kv_separation(Some(large_values_apart))
        };
        let keyspace = database.keyspace("data", options).map_err(unusable)?;

        let mut rows = Rows::default();
        for row in keyspace.prefix([ROW]) {
            let (key, value) = row.into_inner().map_err(unusable)?;
            rows.0.insert(codec::decode(&key[1..]).map_err(damaged)?, value.to_vec());
        }
        // A store takes a damaged journal for one that was torn by a crash, and drops the rest of
        // it. That would forget acknowledged writes and votes, so we keep count outside it.
        let count =
            |bytes: &[u8]| bytes.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let batches = count(&keyspace.get(BATCH_COUNT).map_err(damaged)?.unwrap_or_default());
        let synced = private_file(&path.join("synced")).map_err(failed)?;
        let expected = count(&fs::read(path.join("synced")).map_err(failed)?);
        if batches < expected {
            return Err(damaged(format!(
                "the last {} synced batches are missing",
                expected - batches
            )));
        }
        Ok((
            Folder { path: path.to_owned(), database, keyspace, synced, batches, _lock: lock },
            rows,
        ))
    }

    pub fn reader(&self) -> Box<dyn Disk> {
        Box::new(Reader(self.keyspace.clone()))
    }

    /// Serves the node on a thread of its own, and returns what waits for that to end.
    pub fn spawn(self, shared: Arc<Shared>, capacity: u64) -> impl Future<Output = ()> {
        let (done, finished) = tokio::sync::oneshot::channel();
        // Not in tokio's blocking pool: a runtime that shuts down would wait for it for ever.
        std::thread::spawn(move || {
            self.serve(&shared, capacity);
            done.send(())
        });
        async { finished.await.expect("the disk thread panicked") }
    }

    /// Writes the core's batches until the node ends. Each sync covers all that came in during the last.
    fn serve(mut self, shared: &Shared, capacity: u64) {
        let (mut due, mut ticket, mut measured_at) = (Instant::now(), None, None);
        while let Some(batch) = shared.next_batch(UPKEEP_PERIOD) {
            if let Some(batch) = batch {
                if let Err(error) = self.write(batch) {
                    return shared.with(|engine, _| engine.end(Err(failure(&self.path, error))));
                }
                shared.with(|engine, now| engine.core.on_synced(now));
            }
            if due <= Instant::now() {
                due = Instant::now() + UPKEEP_PERIOD;
                if measured_at.replace(self.batches) != Some(self.batches) {
                    let used = disk_use(&self.path);
                    shared.with(|engine, _| engine.core.set_disk_use(used));
                }
                // No promise rests on this, so it can wait for the next time.
                if let Err(error) = self.keep_up(shared, capacity, &mut ticket) {
                    tracing::warn!(%error, "cannot update the ticket file");
                }
            }
        }
    }

    fn write(&mut self, Batch { records, rows }: Batch) -> fjall::Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        let mut set = |key: &[u8], value: Option<&[u8]>| match value {
            Some(value) => batch.insert(&self.keyspace, key, value),
            None => batch.remove(&self.keyspace, key),
        };
        records
            .iter()
            .for_each(|(&id, record)| set(&record_key(id), record.as_ref().map(Record::as_ref)));
        rows.iter().for_each(|(slot, row)| set(&codec::encode(&(ROW, slot)), row.as_deref()));
        self.batches += 1;
        set(&BATCH_COUNT, Some(&self.batches.to_le_bytes()));
        batch.commit()?;
        Ok(self.synced.write_all_at(&self.batches.to_le_bytes(), 0)?)
    }

    fn keep_up(
        &self,
        shared: &Shared,
        capacity: u64,
        saved: &mut Option<Ticket>,
    ) -> io::Result<()> {
        let space = rustix::fs::statvfs(&self.path)?;
        let ticket = shared.with(|engine, _| {
            engine.core.set_capacity(if space.f_bavail * space.f_frsize < RESERVE {
                0
            } else {
                capacity
            });
            engine.ticket()
        });
        if saved.as_ref() != Some(&ticket) {
            let draft = self.path.join("ticket.new");
            let mut file = private_file(&draft)?;
            file.set_len(0)?;
            writeln!(file, "{ticket}")?;
            fs::rename(draft, self.path.join("ticket"))?;
            *saved = Some(ticket);
        }
        Ok(())
    }
}

/// The blocks in use below `path`. The store's own figure counts journal space that is only reserved.
fn disk_use(path: &Path) -> u64 {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_use(&entry.path()),
        metadata => {
            metadata.map_or(0, |metadata| std::os::unix::fs::MetadataExt::blocks(&metadata) * 512)
        }
    };
    entries.map(size).sum()
}

/// Creates the folder or checks that it is one of ours, and locks it.
fn claim(path: &Path) -> Result<File> {
    let failed = |source| Error::Folder { folder: path.to_owned(), source };
    let wrong = |problem: String| Error::WrongFolder { folder: path.to_owned(), problem };
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
    // A freshly made file system comes with `lost+found`.
    let is_foreign = |entry: fs::DirEntry| entry.file_name() != "lost+found";
    if !path.join("format").exists()
        && fs::read_dir(path).map_err(failed)?.flatten().any(is_foreign)
    {
        return Err(wrong("holds other files; choose an empty or a new folder".into()));
    }
    let mut file = private_file(&path.join("format")).map_err(failed)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::FolderInUse(path.to_owned()),
        TryLockError::Error(source) => failed(source),
    })?;
    let mut format = String::new();
    file.read_to_string(&mut format).map_err(failed)?;
    if format.is_empty() {
        writeln!(file, "{FORMAT}").and_then(|()| file.sync_all()).map_err(failed)?;
    } else if format.trim() != FORMAT {
        return Err(wrong(format!(
            "is marked {:?}, and this version reads {FORMAT:?}; upgrade Chordial",
            format.trim()
        )));
    }
    // The folder itself may be a mount point that is not ours to change.
    let store = path.join("store");
    fs::create_dir_all(&store)
        .and_then(|()| fs::set_permissions(&store, PermissionsExt::from_mode(0o700)))
        .map_err(failed)?;
    Ok(file)
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// A full disk or a lack of descriptors is no reason to give the data up.
fn failure(folder: &Path, error: fjall::Error) -> Error {
    match error {
        fjall::Error::Io(source) if source.raw_os_error().is_some() => {
            Error::Folder { folder: folder.to_owned(), source }
        }
        other => damaged(other),
    }
}

fn damaged(error: impl ToString) -> Error {
    Error::Damaged(error.to_string())
}

fn record_key(id: Id) -> [u8; 17] {
    let mut key = [RECORD; 17];
    key[1..].copy_from_slice(&<[u8; 16]>::from(id));
    key
}

struct Reader(Keyspace);

fn parse(bytes: &[u8]) -> Result<Record, DiskError> {
    Record::parse(bytes).ok_or_else(|| DiskError("a record is malformed".into()))
}

fn unreadable(error: fjall::Error) -> DiskError {
    DiskError(error.to_string())
}

impl Disk for Reader {
    fn get(&self, id: Id) -> Result<Option<Record>, DiskError> {
        self.0.get(record_key(id)).map_err(unreadable)?.map(|bytes| parse(&bytes)).transpose()
    }

    fn scan(&self, range: Range) -> Scan<'_> {
        Box::new(self.0.range(record_key(range.first())..=record_key(range.last())).map(|row| {
            let (key, value) = row.into_inner().map_err(unreadable)?;
            let id: [u8; 16] =
                key[1..].try_into().map_err(|_| DiskError("an id is malformed".into()))?;
            Ok((id.into(), parse(&value)?))
        }))
    }
}
