//! Records and protocol state in fjall. The first byte of a key says which it is.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::Path,
};

use chordial_core::{Batch, Id, Record, Rows, wire};
use fjall::{
    CompressionType, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, PersistMode,
    config::CompressionPolicy,
};

use super::{files::private_file, reader::Reader};
use crate::{Error, Result, timings};

const ROW: u8 = 0;
const RECORD: u8 = 1;
const BATCH_COUNT: [u8; 1] = [2];
/// Only ever deleted, to have something to flush.
const SCRATCH: [u8; 1] = [3];
/// We have the memtable flushed at this size, before fjall would. fjall asks its worker anew at
/// every commit until that is done, and once its queue is full the worker blocks on it for good.
const FLUSH_AT: u64 = 12 << 20;
/// What fjall counts for an entry of a memtable beyond its key and value, generously.
const ENTRY_OVERHEAD: u64 = 64;
/// fjall's default depends on its features, which any crate in the application can turn on.
const COMPRESSION: CompressionType = CompressionType::None;

/// The store's files, as far as any thread may work on them.
#[derive(Clone)]
pub(super) struct Tree {
    database: Database,
    keyspace: Keyspace,
}

pub(super) struct Store {
    pub tree: Tree,
    /// fjall takes a damaged journal for one that was torn by a crash, and drops the rest of it.
    /// That would forget acknowledged writes and votes, so this file keeps count outside it.
    synced: File,
    pub batches: u64,
    /// The bytes written since the store was opened, and how many of them the memtable may hold.
    pub written: u64,
    unflushed: u64,
}

impl Store {
    pub fn open(folder: &Path, cache: u64) -> Result<(Store, Rows)> {
        let unusable = |error| failure(folder, error);
        let database = Database::builder(folder.join("store"))
            .cache_size(cache)
            .worker_threads(1)
            .max_journaling_size(64 << 20)
            .journal_compression(COMPRESSION)
            .open()
            .map_err(unusable)?;
        let options = || {
            let large_values_apart = KvSeparationOptions::default()
                .separation_threshold(16 << 10)
                // By default only the oldest quarter of the stale files is rewritten.
                .age_cutoff(1.0)
                .compression(COMPRESSION);
            KeyspaceCreateOptions::default()
                .max_memtable_size(16 << 20)
                .data_block_compression_policy(CompressionPolicy::all(COMPRESSION))
                .index_block_compression_policy(CompressionPolicy::all(COMPRESSION))
                .with_kv_separation(Some(large_values_apart))
        };
        let keyspace = database.keyspace("data", options).map_err(unusable)?;

        let mut rows = Rows::default();
        for row in keyspace.prefix([ROW]) {
            let (key, value) = row.into_inner().map_err(unusable)?;
            rows.load(&key[1..], &value);
        }

        let failed = |source| Error::Folder { folder: folder.to_owned(), source };
        let count =
            |bytes: &[u8]| bytes.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let batches = count(&keyspace.get(BATCH_COUNT).map_err(unusable)?.unwrap_or_default());
        let synced = private_file(&folder.join("synced")).map_err(failed)?;
        let missing =
            count(&fs::read(folder.join("synced")).map_err(failed)?).saturating_sub(batches);
        if missing > 0 {
            return Err(Error::damaged(format!("the last {missing} synced batches are missing")));
        }
        let unflushed = database.write_buffer_size();
        let tree = Tree { database, keyspace };
        Ok((Store { tree, synced, batches, written: 0, unflushed }, rows))
    }

    /// Writes all of a batch or none, and syncs it.
    pub fn write(&mut self, Batch { records, rows }: Batch) -> fjall::Result<()> {
        let Tree { database, keyspace } = &self.tree;
        let mut batch = database.batch().durability(Some(PersistMode::SyncData));
        let mut bytes = 0;
        let mut set = |key: &[u8], value: Option<&[u8]>| {
            bytes += (key.len() + value.map_or(0, <[u8]>::len)) as u64 + ENTRY_OVERHEAD;
            match value {
                Some(value) => batch.insert(keyspace, key, value),
                None => batch.remove(keyspace, key),
            }
        };
        for (&id, record) in &records {
            set(&record_key(id), record.as_ref().map(Record::as_ref));
        }
        for (slot, row) in &rows {
            set(&wire::encode(&(ROW, slot)), row.as_deref());
        }
        self.batches += 1;
        set(&BATCH_COUNT, Some(&self.batches.to_le_bytes()));
        batch.commit()?;
        self.synced.write_all_at(&self.batches.to_le_bytes(), 0)?;
        self.written += bytes;
        self.unflushed += bytes;
        if self.unflushed >= FLUSH_AT {
            self.unflushed = 0;
            keyspace.rotate_memtable()?;
        }
        Ok(())
    }
}

impl Tree {
    pub fn reader(&self) -> Reader {
        Reader(self.keyspace.clone())
    }

    /// The bytes that compaction may have to rewrite.
    pub fn size(&self) -> u64 {
        self.keyspace.disk_space()
    }

    /// Rewrites the store without what has been deleted, which fjall would otherwise do only in
    /// the course of further puts.
    pub fn compact(&self) -> fjall::Result<()> {
        // One round only marks the files of large values as unused, and the next drops them.
        for _ in 0..2 {
            self.flush()?;
            self.keyspace.major_compact()?;
        }
        self.flush()
    }

    /// fjall also deletes replaced files then, provided that there is something to flush.
    pub fn flush(&self) -> fjall::Result<()> {
        self.keyspace.remove(SCRATCH)?;
        self.keyspace.rotate_memtable()?;
        // fjall's own wait lasts for ever if its worker has failed. `persist` reports that.
        while self.keyspace.sealed_memtable_count() > 0 {
            self.database.persist(PersistMode::Buffer)?;
            std::thread::sleep(timings::FLUSH_POLL);
        }
        Ok(())
    }
}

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

/// The operating system's refusal, if that is what `error` comes down to.
pub(super) fn system_error(error: &fjall::Error) -> Option<io::Error> {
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

pub(super) fn record_key(id: Id) -> [u8; 17] {
    let mut key = [RECORD; 17];
    key[1..].copy_from_slice(&<[u8; 16]>::from(id));
    key
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, time::Duration};

    use rustix::io::Errno;

    use super::{super::reader::unreadable, *};

    fn write(store: &mut Store, key: &[u8], value: &[u8]) {
        let records = [(Id::of(key), Some(Record::new(key, value)))].into();
        store.write(Batch { records, ..Batch::default() }).unwrap();
    }

    fn any_file_holds(folder: &Path, bytes: &[u8]) -> bool {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.is_file())
            .any(|path| fs::read(path).unwrap().windows(bytes.len()).any(|window| window == bytes))
    }

    #[test]
    fn nothing_is_written_compressed_although_fjall_could() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open(folder.path(), 1 << 20).unwrap();
        let (small, large) = ([b's'; 8 << 10], [b'l'; 32 << 10]);
        write(&mut store, b"small", &small);
        write(&mut store, b"large", &large);
        assert!(any_file_holds(&folder.path().join("store"), &small), "the journal");
        store.tree.compact().unwrap();
        drop(store);
        let keyspace = folder.path().join("store/keyspaces/1");
        assert!(any_file_holds(&keyspace.join("tables"), &small), "the tables");
        assert!(any_file_holds(&keyspace.join("blobs"), &large), "the large values");
    }

    #[test]
    fn the_memtable_is_flushed_before_fjall_asks_its_worker_for_that() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open(folder.path(), 1 << 20).unwrap();
        // fjall's own limit is 16 MiB.
        for key in 0..30u8 {
            write(&mut store, &[key], &vec![0; 512 << 10]);
        }
        let keyspace = &store.tree.keyspace;
        assert!(keyspace.sealed_memtable_count() + keyspace.table_count() > 0);
    }

    #[test]
    fn a_flush_whose_worker_fails_ends_and_is_not_called_damage() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open(folder.path(), 1 << 20).unwrap();
        write(&mut store, b"k", b"v");
        fs::remove_dir_all(folder.path().join("store/keyspaces/1/tables")).unwrap();
        let (ended, end) = mpsc::channel();
        std::thread::spawn(move || ended.send(store.tree.compact()));
        let error = end.recv_timeout(Duration::from_secs(60)).expect("it hangs").unwrap_err();
        assert!(matches!(failure(folder.path(), error), Error::Folder { .. }));
    }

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
