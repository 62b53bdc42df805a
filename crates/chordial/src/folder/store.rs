//! Records and protocol state in fjall. The first byte of a key says which it is.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
};

use chordial_core::{Batch, Disk, DiskError, Id, Range, Record, Rows, Scan, codec};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, PersistMode};

use super::files::private_file;
use crate::{Error, Result};

const ROW: u8 = 0;
const RECORD: u8 = 1;
const BATCH_COUNT: [u8; 1] = [2];

pub(super) struct Store {
    database: Database,
    keyspace: Keyspace,
    /// fjall takes a damaged journal for one that was torn by a crash, and drops the rest of it.
    /// That would forget acknowledged writes and votes, so this file keeps count outside it.
    synced: File,
    pub batches: u64,
}

impl Store {
    pub fn open(folder: &Path, cache: u64) -> Result<(Store, Rows)> {
        let unusable = |error| failure(folder, error);
        let database = Database::builder(folder.join("store"))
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
            rows.0.insert(codec::decode(&key[1..]).map_err(Error::damaged)?, value.to_vec());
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
        Ok((Store { database, keyspace, synced, batches }, rows))
    }

    pub fn reader(&self) -> Box<dyn Disk> {
        Box::new(Reader(self.keyspace.clone()))
    }

    /// Writes all of a batch or none, and syncs it.
    pub fn write(&mut self, Batch { records, rows }: Batch) -> fjall::Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        let mut set = |key: &[u8], value: Option<&[u8]>| match value {
            Some(value) => batch.insert(&self.keyspace, key, value),
            None => batch.remove(&self.keyspace, key),
        };
        for (&id, record) in &records {
            set(&record_key(id), record.as_ref().map(Record::as_ref));
        }
        for (slot, row) in &rows {
            set(&codec::encode(&(ROW, slot)), row.as_deref());
        }
        self.batches += 1;
        set(&BATCH_COUNT, Some(&self.batches.to_le_bytes()));
        batch.commit()?;
        Ok(self.synced.write_all_at(&self.batches.to_le_bytes(), 0)?)
    }

    /// The bytes that compaction may have to rewrite.
    pub fn size(&self) -> u64 {
        self.keyspace.disk_space()
    }

    /// Rewrites the store without what has been deleted, which fjall would otherwise do only in
    /// the course of further puts.
    pub fn compact(&mut self) -> fjall::Result<()> {
        // One round only marks the files of large values as unused, and the next drops them.
        for _ in 0..2 {
            self.flush()?;
            self.keyspace.major_compact()?;
        }
        self.flush()
    }

    /// fjall also deletes replaced files then, provided that there is something to flush.
    fn flush(&mut self) -> fjall::Result<()> {
        self.write(Batch::default())?;
        self.keyspace.rotate_memtable_and_wait()
    }
}

/// A full disk or a lack of descriptors is no reason to give the data up.
pub(super) fn failure(folder: &Path, error: fjall::Error) -> Error {
    match error {
        fjall::Error::Io(source) if source.raw_os_error().is_some() => {
            Error::Folder { folder: folder.to_owned(), source }
        }
        other => Error::damaged(other),
    }
}

fn record_key(id: Id) -> [u8; 17] {
    let mut key = [RECORD; 17];
    key[1..].copy_from_slice(&<[u8; 16]>::from(id));
    key
}

struct Reader(Keyspace);

fn parse(bytes: &[u8]) -> Result<Record, DiskError> {
    Record::parse(bytes).ok_or_else(|| DiskError::Damaged("a record is malformed".into()))
}

fn unreadable(error: fjall::Error) -> DiskError {
    DiskError::Damaged(error.to_string())
}

impl Disk for Reader {
    fn get(&self, id: Id) -> Result<Option<Record>, DiskError> {
        self.0.get(record_key(id)).map_err(unreadable)?.map(|bytes| parse(&bytes)).transpose()
    }

    fn scan(&self, range: Range) -> Scan<'_> {
        Box::new(self.0.range(record_key(range.first())..=record_key(range.last())).map(|row| {
            let (key, value) = row.into_inner().map_err(unreadable)?;
            let id: [u8; 16] =
                key[1..].try_into().map_err(|_| DiskError::Damaged("an id is malformed".into()))?;
            Ok((id.into(), parse(&value)?))
        }))
    }
}
