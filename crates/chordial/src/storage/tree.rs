//! Records and protocol state in fjall. The first byte of a key says which it is.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::Arc,
    sync::atomic::{AtomicBool, Ordering},
};

use bytes::Buf;
use chordial_core::{DiskError, Id, Range, Record, Rows};
use fjall::{
    CompressionType, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, PersistMode,
    compaction::Leveled, config::CompressionPolicy,
};

use super::{changes::Changes, errors::unreadable};

const ROW: u8 = 0;
const RECORD: u8 = 1;
const POSITION: [u8; 1] = [2];
/// fjall's default depends on its features, which any crate in the application can turn on.
const COMPRESSION: CompressionType = CompressionType::None;
/// One worker can block on its own queue for good. Of two, one spins while the other compacts.
const WORKERS: usize = 3;
/// Keys are hashes, so each flush overlaps every table. Gathering this many halves what is rewritten.
const FLUSHES_PER_COMPACTION: u8 = 8;

/// How far a tree has got.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub batches: u64,
    /// The round of the [log](super::log) that has the batches after those.
    pub round: u64,
}

#[derive(Clone)]
pub(super) struct Tree {
    database: Database,
    keyspace: Keyspace,
}

impl Tree {
    pub fn open(path: &Path, cache: u64) -> fjall::Result<Tree> {
        let database = Database::builder(path)
            .cache_size(cache)
            .worker_threads(WORKERS)
            .max_journaling_size(64 << 20)
            .journal_compression(COMPRESSION)
            .open()?;
        let options = || {
            let large_values_apart = KvSeparationOptions::default()
                .separation_threshold(16 << 10)
                // By default only the oldest quarter of the stale files is rewritten.
                .age_cutoff(1.0)
                .compression(COMPRESSION);
            let compaction = Leveled::default().with_l0_threshold(FLUSHES_PER_COMPACTION);
            KeyspaceCreateOptions::default()
                .max_memtable_size(16 << 20)
                .compaction_strategy(Arc::new(compaction))
                .data_block_compression_policy(CompressionPolicy::all(COMPRESSION))
                .index_block_compression_policy(CompressionPolicy::all(COMPRESSION))
                .with_kv_separation(Some(large_values_apart))
        };
        Ok(Tree { keyspace: database.keyspace("data", options)?, database })
    }

    pub fn position(&self) -> fjall::Result<Position> {
        let bytes = self.keyspace.get(POSITION)?.unwrap_or_default();
        let mut rest = &bytes[..];
        // Format 1 has no round.
        let mut next = || rest.try_get_u64_le().unwrap_or(0);
        Ok(Position { batches: next(), round: next() })
    }

    /// Its rows, with the `later` changes made to them.
    pub fn rows(&self, later: &Changes) -> fjall::Result<Rows> {
        let mut rows = Rows::default();
        for row in self.keyspace.prefix([ROW]) {
            let (key, value) = row.into_inner()?;
            if !later.rows.contains_key(&key[1..]) {
                rows.load(&key[1..], &value);
            }
        }
        for (slot, row) in &later.rows {
            if let Some(row) = row {
                rows.load(slot, row);
            }
        }
        Ok(rows)
    }

    /// Writes all of `changes` or none, and syncs them.
    pub fn commit(&self, changes: &Changes, position: Position) -> fjall::Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        let mut set = |key: &[u8], value: Option<&[u8]>| match value {
            Some(value) => batch.insert(&self.keyspace, key, value),
            None => batch.remove(&self.keyspace, key),
        };
        for (&id, record) in &changes.records {
            set(&record_key(id), record.as_ref().map(Record::as_ref));
        }
        for (slot, row) in &changes.rows {
            set(&[&[ROW], &slot[..]].concat(), row.as_deref());
        }
        set(&POSITION, Some(&[position.batches, position.round].map(u64::to_le_bytes).concat()));
        batch.commit()
    }

    /// Adds its records in `range` to `found`, where that has no word on them yet.
    pub fn read(
        &self,
        range: Range,
        found: &mut BTreeMap<Id, Option<Record>>,
    ) -> Result<(), DiskError> {
        let (first, last) = (record_key(range.first()), record_key(range.last()));
        let mut add = |id: Id, bytes: &[u8]| {
            let record = Record::parse(bytes).ok_or_else(|| malformed("a record"))?;
            found.entry(id).or_insert(Some(record));
            Ok(())
        };
        // A lookup can pass tables over by their filters, and a scan cannot.
        if first == last {
            let bytes = self.keyspace.get(first).map_err(unreadable)?;
            return bytes.map_or(Ok(()), |bytes| add(range.first(), &bytes));
        }
        self.keyspace.range(first..=last).try_for_each(|row| {
            let (key, value) = row.into_inner().map_err(unreadable)?;
            let id: [u8; 16] = key[1..].try_into().map_err(|_| malformed("an id"))?;
            add(id.into(), &value)
        })
    }

    /// The bytes that compaction may have to rewrite.
    pub fn size(&self) -> u64 {
        self.keyspace.disk_space()
    }

    /// Fills the empty tree `to` with all that the `later` changes leave as it is, unless it is
    /// `cancelled` first.
    pub fn copy(&self, to: &Tree, later: &Changes, cancelled: &AtomicBool) -> fjall::Result<()> {
        let mut tables = to.keyspace.start_ingestion()?;
        for row in self.keyspace.iter() {
            if cancelled.load(Ordering::Relaxed) {
                return Ok(());
            }
            let (key, value) = row.into_inner()?;
            let id = key.strip_prefix(&[RECORD]).and_then(|id| <[u8; 16]>::try_from(id).ok());
            if id.is_none_or(|id| !later.records.contains_key(&id.into())) {
                tables.write(key, value)?;
            }
        }
        tables.finish()
    }
}

fn malformed(what: &str) -> DiskError {
    DiskError::Damaged(format!("{what} is malformed"))
}

fn record_key(id: Id) -> [u8; 17] {
    let mut key = [RECORD; 17];
    key[1..].copy_from_slice(&<[u8; 16]>::from(id));
    key
}
