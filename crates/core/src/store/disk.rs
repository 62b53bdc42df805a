//! The core's side of a disk: it reads through [`Disk`], and hands writes out as [`Batch`]es.
//!
//! Writes stay in memory, where reads find them, until their batch is synced. So the core never
//! waits for a disk, and all that it writes meanwhile forms the next batch: a group commit.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, btree_map::Entry},
};

use itertools::{EitherOrBoth, Itertools};

use crate::{Id, Peer, Range, Record};

/// Stored data that cannot be read, or is not what was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiskError {
    /// The bytes are not what was written.
    #[error("{0}")]
    Damaged(String),
    /// The system would not read them, which says nothing about the bytes.
    #[error("{0}")]
    Io(String),
}

/// Records in the order of their ids.
pub type Scan<'a> = Box<dyn Iterator<Item = Result<(Id, Record), DiskError>> + 'a>;

/// Read access to the records of all batches written so far.
pub trait Disk: Send {
    /// The record with this id.
    fn get(&self, id: Id) -> Result<Option<Record>, DiskError>;
    /// The records in `range`.
    fn scan(&self, range: Range) -> Scan<'_>;
}

/// The name of a stored row of protocol state. All rows are read at start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// How often the peer has started.
    Boots,
    /// How long it has run in all.
    Uptime,
    /// Its positions and weight.
    Profile,
    /// Peers to rejoin through.
    Contacts,
    /// A [`Slot::Holding`] as data folders of format 1 have it.
    Format1Holding(Id),
    /// The epoch that a range had reached when this peer let go of it.
    Floor(Range),
    /// The summary of the records from this id to the next segment.
    Segment(Id),
    /// The uptime at which this id's record expires.
    Expiry(Id),
    /// One of the transport's own rows.
    Transport(u64),
    /// The view, vote and copy of the range that ends at this id.
    Holding(Id),
    /// The last write that was applied to that range.
    Applied(Id),
    /// The record with this id is a tombstone.
    Tombstone(Id),
    /// The peer's latest lives.
    Lives,
    /// How many batches have changed its records or its votes.
    Progress,
    /// How far this other peer has been seen to get.
    Witnessed(Peer),
    /// Why the peer must not start again.
    Ended,
}

/// Writes that must reach the disk all together or not at all. `None` deletes.
#[derive(Debug, Default)]
pub struct Batch {
    /// Records.
    pub records: BTreeMap<Id, Option<Record>>,
    /// Protocol state.
    pub rows: BTreeMap<Slot, Option<Vec<u8>>>,
}

impl Batch {
    fn is_empty(&self) -> bool {
        self.records.is_empty() && self.rows.is_empty()
    }

    /// Whether forgetting this batch could undo a write or a vote.
    pub(super) fn is_binding(&self) -> bool {
        let binds = |slot: &Slot| matches!(slot, Slot::Holding(_) | Slot::Floor(_));
        !self.records.is_empty() || self.rows.keys().any(binds)
    }
}

/// Counts batches, to name the moment at which everything written so far is synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SyncPoint(u64);

/// A disk with the writes that have not reached it yet.
pub(super) struct Buffered {
    disk: Option<Box<dyn Disk>>,
    unsynced: BTreeMap<Id, Option<Record>>,
    pub next: Batch,
    /// The ids in the batch that is being written.
    writing: Option<Vec<Id>>,
    pub synced: SyncPoint,
    pub failure: OnceCell<DiskError>,
}

impl Buffered {
    pub fn new(disk: Box<dyn Disk>) -> Buffered {
        Buffered {
            disk: Some(disk),
            unsynced: BTreeMap::new(),
            next: Batch::default(),
            writing: None,
            synced: SyncPoint::default(),
            failure: OnceCell::new(),
        }
    }

    pub fn get(&self, id: Id) -> Option<Record> {
        match self.unsynced.get(&id) {
            Some(record) => record.clone(),
            None => self.checked(self.disk.as_ref()?.get(id))?,
        }
    }

    pub fn scan(&self, range: Range) -> impl Iterator<Item = (Id, Record)> {
        let stored = self
            .disk
            .iter()
            .flat_map(move |disk| disk.scan(range))
            .map_while(|row| self.checked(row));
        stored.merge_join_by(self.unsynced.range(range.ids()), |a, b| a.0.cmp(b.0)).filter_map(
            |row| match row {
                EitherOrBoth::Left(stored) => Some(stored),
                EitherOrBoth::Right((&id, newer)) | EitherOrBoth::Both(_, (&id, newer)) => {
                    Some((id, newer.clone()?))
                }
            },
        )
    }

    /// A failed read poisons the store: the core then gives no further output.
    fn checked<T>(&self, read: Result<T, DiskError>) -> Option<T> {
        read.map_err(|error| self.failure.set(error)).ok()
    }

    pub fn set(&mut self, id: Id, record: Option<Record>) {
        self.unsynced.insert(id, record.clone());
        self.next.records.insert(id, record);
    }

    pub fn close(&mut self) {
        self.disk = None;
        self.failure.get_or_init(|| DiskError::Io("the store is closed".into()));
    }

    pub fn sync_point(&self) -> SyncPoint {
        SyncPoint(
            self.synced.0 + u64::from(self.writing.is_some()) + u64::from(!self.next.is_empty()),
        )
    }

    pub fn has_batch(&self) -> bool {
        self.writing.is_none() && !self.next.is_empty() && self.failure.get().is_none()
    }

    pub fn take_batch(&mut self) -> Batch {
        self.writing = Some(self.next.records.keys().copied().collect());
        std::mem::take(&mut self.next)
    }

    pub fn on_synced(&mut self) {
        self.synced.0 += 1;
        for id in self.writing.take().expect("a batch was being written") {
            if let Entry::Occupied(entry) = self.unsynced.entry(id)
                && !self.next.records.contains_key(&id)
            {
                entry.remove();
            }
        }
    }
}
