//! The core's side of a disk: it hands out [`Read`]s and [`Batch`]es, and never waits for either.
//!
//! Writes stay in memory until their batch is synced. All that the core writes meanwhile forms the
//! next batch: a group commit.

use std::collections::{BTreeMap, BTreeSet};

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

/// A request for records, to be answered through [`Core::on_read`](crate::Core::on_read). Reads may
/// run side by side, and with a write. Each must see the batches that were synced before it.
#[derive(Debug)]
pub struct Read {
    pub(crate) number: u64,
    /// The ids whose records are wanted.
    pub ranges: Vec<Range>,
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
    /// The longest lease that the peer may have granted, if that is longer than usual.
    LongestLease,
    /// Its copy of the charter.
    Charter,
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
    /// The bytes of its records.
    pub fn bytes(&self) -> usize {
        self.records.values().flatten().map(|record| record.as_ref().len()).sum()
    }

    fn is_empty(&self) -> bool {
        self.records.is_empty() && self.rows.is_empty()
    }

    /// Whether forgetting this batch could undo a write or a vote.
    pub(super) fn is_binding(&self) -> bool {
        let binds =
            |slot: &Slot| matches!(slot, Slot::Holding(_) | Slot::Floor(_) | Slot::LongestLease);
        !self.records.is_empty() || self.rows.keys().any(binds)
    }
}

/// Counts batches, to name the moment at which everything written so far is synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SyncPoint(u64);

/// The writes that have not reached the disk yet.
#[derive(Default)]
pub(super) struct Unsynced {
    pub next: Batch,
    /// The ids in the batch that is being written.
    writing: Option<BTreeSet<Id>>,
    pub synced: SyncPoint,
}

impl Unsynced {
    /// The ids in `range` for which the disk may have an older record.
    pub fn ids(&self, range: Range) -> impl Iterator<Item = Id> {
        let writing = self.writing.iter().flat_map(move |ids| ids.range(range.ids()));
        writing.chain(self.next.records.range(range.ids()).map(|(id, _)| id)).copied()
    }

    pub fn sync_point(&self) -> SyncPoint {
        SyncPoint(
            self.synced.0 + u64::from(self.writing.is_some()) + u64::from(!self.next.is_empty()),
        )
    }

    pub fn has_batch(&self) -> bool {
        self.writing.is_none() && !self.next.is_empty()
    }

    pub fn take_batch(&mut self) -> Batch {
        self.writing = Some(self.next.records.keys().copied().collect());
        std::mem::take(&mut self.next)
    }

    pub fn on_synced(&mut self) {
        self.synced.0 += 1;
        self.writing.take().expect("a batch was being written");
    }
}
