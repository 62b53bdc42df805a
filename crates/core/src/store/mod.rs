//! A peer's records and durable state, in memory or in front of a disk.
//!
//! The store cuts its records into small segments and keeps a running [`Summary`] of each. So the
//! summary of any range costs two short scans at its ends, which is what makes syncing cost in
//! proportion to the difference.

mod disk;
mod expiries;
mod record;
mod rows;
mod summary;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use itertools::Either;
use serde::Serialize;

pub(crate) use self::disk::SyncPoint;
use self::{disk::Buffered, expiries::Expiries};
pub use self::{
    disk::{Batch, Disk, DiskError, Scan, Slot},
    record::{Record, Stored},
    rows::Rows,
    summary::Summary,
};
use crate::{Id, Range, Time, Version, wire};

const SEGMENT_KEYS: u64 = 256;
const SEGMENT_BYTES: u64 = 512 << 10;
/// Two peers' expiries of one record differ by the delay of a message anyway.
const EXPIRY_TOLERANCE: Duration = Duration::from_millis(100);

enum Records {
    Memory(BTreeMap<Id, Record>),
    Disk(Buffered),
}

pub(crate) struct Store {
    records: Records,
    /// Keyed by first id. There is always one at [`Id::MIN`].
    segments: BTreeMap<Id, Summary>,
    unsaved_segments: BTreeSet<Id>,
    total: Summary,
    pub expiries: Expiries,
    tombstones: BTreeSet<Id>,
    /// For each range by its last id: its records are those that the owner had after this write.
    applied: BTreeMap<Id, Version>,
    unsaved_applied: BTreeSet<Id>,
    /// The bytes past which the store counts as full.
    pub capacity: u64,
    pub disk_use: u64,
}

impl Store {
    pub fn new(disk: Option<Box<dyn Disk>>, rows: &Rows, now: Time) -> Result<Store, DiskError> {
        let mut segments: BTreeMap<Id, Summary> =
            rows.select(|slot| if let Slot::Segment(id) = slot { Some(id) } else { None })?;
        segments.entry(Id::MIN).or_default();
        Ok(Store {
            records: match disk {
                Some(disk) => Records::Disk(Buffered::new(disk)),
                None => Records::Memory(BTreeMap::new()),
            },
            total: segments.values().copied().sum(),
            segments,
            unsaved_segments: BTreeSet::new(),
            expiries: Expiries::restore(rows, now)?,
            tombstones: rows
                .0
                .keys()
                .filter_map(|&slot| if let Slot::Tombstone(id) = slot { Some(id) } else { None })
                .collect(),
            applied: rows
                .select(|slot| if let Slot::Applied(last) = slot { Some(last) } else { None })?,
            unsaved_applied: BTreeSet::new(),
            capacity: u64::MAX,
            disk_use: 0,
        })
    }

    pub fn get(&self, id: Id) -> Option<Record> {
        self.get_or_tombstone(id).filter(|record| !record.is_tombstone())
    }

    pub fn get_or_tombstone(&self, id: Id) -> Option<Record> {
        match &self.records {
            Records::Memory(records) => records.get(&id).cloned(),
            Records::Disk(disk) => disk.get(id),
        }
    }

    /// Tombstones included.
    pub fn scan(&self, range: Range) -> impl Iterator<Item = (Id, Record)> {
        match &self.records {
            Records::Memory(records) => {
                Either::Left(records.range(range.ids()).map(|(&id, record)| (id, record.clone())))
            }
            Records::Disk(disk) => Either::Right(disk.scan(range)),
        }
    }

    /// The first records of `range`, about `budget` bytes of them, and the part that they cover.
    /// Tombstones are among them.
    pub fn page(&self, range: Range, budget: usize, now: Time) -> (Vec<Stored>, Range) {
        let mut page = Vec::new();
        let mut used = 0;
        for (id, record) in self.scan(range) {
            used += record.as_ref().len();
            if used > budget && !page.is_empty() {
                return (page, range.upto(id.minus(1)).expect("the page has an earlier id"));
            }
            page.push(Stored { record, ttl: self.expiries.get(id).map(|expiry| expiry - now) });
        }
        (page, range)
    }

    /// Writes or deletes the record at `id`.
    pub fn set(&mut self, id: Id, stored: Option<Stored>, now: Time) {
        match stored.as_ref().and_then(|stored| stored.ttl) {
            Some(ttl) => self.set_ttl(id, ttl, now),
            None if self.expiries.remove(id) => self.erase(Slot::Expiry(id)),
            None => {}
        }
        let record = stored.map(|stored| stored.record);
        if record.as_ref().is_some_and(Record::is_tombstone) {
            self.tombstones.insert(id);
            self.save(Slot::Tombstone(id), &());
        } else if self.tombstones.remove(&id) {
            self.erase(Slot::Tombstone(id));
        }
        let added = record.as_ref().map(|record| Summary::of(id, record));
        let old = match (&mut self.records, record) {
            (Records::Memory(records), Some(record)) => records.insert(id, record),
            (Records::Memory(records), None) => records.remove(&id),
            (Records::Disk(disk), record) => {
                let old = disk.get(id);
                disk.set(id, record);
                old
            }
        };
        let removed = old.map(|record| Summary::of(id, &record));
        self.account(id, added.unwrap_or_default(), removed.unwrap_or_default());
    }

    /// Deletes the first records of `range`, about `budget` bytes of them, and returns the rest.
    pub fn clear(&mut self, range: Range, budget: usize, now: Time) -> Option<Range> {
        let (page, covered) = self.page(range, budget, now);
        for stored in page {
            self.set(stored.record.id(), None, now);
        }
        range.after(covered.last())
    }

    fn account(&mut self, id: Id, added: Summary, removed: Summary) {
        let (&first, segment) = self.segments.range_mut(..=id).next_back().expect("one at zero");
        for summary in [&mut *segment, &mut self.total] {
            *summary += added;
            *summary -= removed;
        }
        let segment = *segment;
        if segment.keys == 0 && first != Id::MIN {
            self.segments.remove(&first);
        } else if segment.keys > SEGMENT_KEYS || (segment.bytes > SEGMENT_BYTES && segment.keys > 1)
        {
            self.halve(first, segment);
        }
        self.touch_segment(first);
    }

    fn halve(&mut self, first: Id, mut segment: Summary) {
        let mut records = self.scan(Range::from(first..=Id::MAX));
        let lower = records.by_ref().take(segment.keys as usize / 2);
        let lower: Summary = lower.map(|(id, record)| Summary::of(id, &record)).sum();
        let middle = records.next();
        drop(records);
        if let Some((middle, _)) = middle {
            segment -= lower;
            self.segments.extend([(first, lower), (middle, segment)]);
            self.touch_segment(middle);
        }
    }

    fn touch_segment(&mut self, first: Id) {
        if self.is_durable() {
            self.unsaved_segments.insert(first);
        }
    }

    pub fn summary(&self, range: Range) -> Summary {
        let scanned = |range: Option<Range>| -> Summary {
            let records = range.into_iter().flat_map(|range| self.scan(range));
            records.map(|(id, record)| Summary::of(id, &record)).sum()
        };
        let mut inside = self.segments.range(range.ids());
        let Some((&tail, _)) = inside.next_back() else { return scanned(Some(range)) };
        let head = inside.clone().next().map_or(tail, |(&first, _)| first);
        let before = (head > range.first()).then(|| range.upto(head.minus(1))).flatten();
        let ends = [scanned(before), scanned(Range::new(tail, range.last()))];
        inside.map(|(_, &summary)| summary).chain(ends).sum()
    }

    /// All records but the tombstones.
    pub fn total(&self) -> Summary {
        let mut total = self.total;
        total.keys = total.keys.saturating_sub(self.tombstones.len() as u64);
        total
    }

    /// It reads every record.
    pub fn assert_invariants(&self) {
        let scanned: Summary =
            self.scan(Range::ALL).map(|(id, record)| Summary::of(id, &record)).sum();
        assert_eq!(self.total, scanned, "the total is that of the records");
        assert_eq!(
            self.total,
            self.segments.values().copied().sum(),
            "the segments add up to the total"
        );
        let tombstones = self.scan(Range::ALL).filter(|(_, record)| record.is_tombstone());
        assert!(
            tombstones.map(|(id, _)| id).eq(self.tombstones.iter().copied()),
            "each tombstone is listed"
        );
        assert!(
            self.expiries.within(Range::ALL).all(|(_, id)| self.get(id).is_some()),
            "only a record can expire"
        );
    }

    pub fn is_full(&self) -> bool {
        self.total.bytes >= self.capacity
    }

    fn set_ttl(&mut self, id: Id, ttl: Duration, now: Time) {
        let expiry = self.expiries.insert(id, ttl, now);
        self.save(Slot::Expiry(id), &expiry);
    }

    /// Another replica has the same record at `id`, with `ttl` left. The earlier expiry counts.
    pub fn shorten_ttl(&mut self, id: Id, ttl: Duration, now: Time) {
        if self.expiries.get(id).is_some_and(|ours| now + ttl + EXPIRY_TOLERANCE < ours) {
            self.set_ttl(id, ttl, now);
        }
    }

    pub fn first_tombstone(&self, range: Range) -> Option<Id> {
        self.tombstones.range(range.ids()).next().copied()
    }

    pub fn tombstone_count(&self) -> usize {
        self.tombstones.len()
    }

    /// The last write that was applied to `range`. We have all that the owner had by then.
    pub fn applied(&self, range: Range) -> Version {
        self.applied.get(&range.last()).copied().unwrap_or_default()
    }

    /// It reaches the disk in the same batch as the records that were set before it.
    pub fn set_applied(&mut self, range: Range, write: Version) {
        self.applied.insert(range.last(), write);
        let Records::Disk(disk) = &mut self.records else { return };
        // A placeholder, since a busy range has many writes to one batch.
        if self.unsaved_applied.insert(range.last()) {
            disk.next.rows.insert(Slot::Applied(range.last()), None);
        }
    }

    /// The last ids of the ranges for which [`Store::applied`] is kept.
    pub fn ranges_with_applied(&self) -> impl Iterator<Item = Id> {
        self.applied.keys().copied()
    }

    /// For a range that is gone, or has become part of another.
    pub fn take_applied(&mut self, range: Range) -> Version {
        self.unsaved_applied.remove(&range.last());
        self.erase(Slot::Applied(range.last()));
        self.applied.remove(&range.last()).unwrap_or_default()
    }

    /// Saves the uptime, so that a restart does not lengthen lives by more than it must.
    pub fn checkpoint(&mut self, now: Time) {
        if !self.expiries.is_empty() {
            self.save(Slot::Uptime, &self.expiries.uptime(now));
        }
    }

    pub fn save(&mut self, slot: Slot, row: &impl Serialize) {
        if let Records::Disk(disk) = &mut self.records {
            disk.next.rows.insert(slot, Some(wire::encode(row)));
        }
    }

    /// Adds the rows of `batch` to the next.
    pub fn save_all(&mut self, batch: Batch) {
        if let Records::Disk(disk) = &mut self.records {
            disk.next.rows.extend(batch.rows);
        }
    }

    pub fn erase(&mut self, slot: Slot) {
        if let Records::Disk(disk) = &mut self.records {
            disk.next.rows.insert(slot, None);
        }
    }

    fn disk(&self) -> Option<&Buffered> {
        if let Records::Disk(disk) = &self.records { Some(disk) } else { None }
    }

    pub fn is_durable(&self) -> bool {
        self.disk().is_some()
    }

    /// The point at which everything written so far will be synced.
    pub fn sync_point(&self) -> SyncPoint {
        self.disk().map(Buffered::sync_point).unwrap_or_default()
    }

    pub fn has_synced(&self, point: SyncPoint) -> bool {
        self.disk().is_none_or(|disk| disk.synced >= point)
    }

    pub fn failure(&self) -> Option<&DiskError> {
        self.disk()?.failure.get()
    }

    pub fn close(&mut self) {
        if let Records::Disk(disk) = &mut self.records {
            disk.close();
        }
    }

    pub fn has_batch(&self) -> bool {
        self.disk().is_some_and(Buffered::has_batch)
    }

    /// Whether forgetting the next batch could undo a write or a vote.
    pub fn has_binding_batch(&self) -> bool {
        self.disk().is_some_and(|disk| disk.next.is_binding())
    }

    pub fn take_batch(&mut self, now: Time) -> Option<Batch> {
        if !self.has_batch() {
            return None;
        }
        for first in std::mem::take(&mut self.unsaved_segments) {
            match self.segments.get(&first).copied() {
                Some(summary) => self.save(Slot::Segment(first), &summary),
                None => self.erase(Slot::Segment(first)),
            }
        }
        for last in std::mem::take(&mut self.unsaved_applied) {
            let write = self.applied[&last];
            self.save(Slot::Applied(last), &write);
        }
        self.checkpoint(now);
        let Records::Disk(disk) = &mut self.records else { return None };
        Some(disk.take_batch())
    }

    pub fn on_synced(&mut self) {
        if let Records::Disk(disk) = &mut self.records {
            disk.on_synced();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn running_summaries_match_a_full_scan(
            writes in prop::collection::vec((0..900u16, any::<bool>()), 0..2000),
            ends in any::<[u128; 2]>(),
        ) {
            let mut store = Store::new(None, &Rows::default(), Time::ZERO).unwrap();
            for (key, put) in writes {
                let record = Record::new(&key.to_be_bytes(), b"value");
                store.set(record.id(), put.then_some(Stored { record, ttl: None }), Time::ZERO);
            }
            let range = Range::from(ends[0].min(ends[1]).into()..=ends[0].max(ends[1]).into());
            for range in [range, Range::ALL] {
                let scanned = store.scan(range).map(|(id, record)| Summary::of(id, &record)).sum();
                prop_assert_eq!(store.summary(range), scanned);
            }
            prop_assert_eq!(store.total(), store.summary(Range::ALL));
        }
    }
}
