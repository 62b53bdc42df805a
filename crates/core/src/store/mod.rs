//! A peer's records and durable state, in memory or in front of a disk.
//!
//! Records are read and written in the [`cache`] only. Whoever needs some first makes sure that the
//! store [knows](Store::knows) them, and has them fetched if not.

mod cache;
mod disk;
mod expiries;
mod record;
mod rows;
mod segments;
mod summary;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Serialize;

pub(crate) use self::disk::SyncPoint;
use self::{cache::Cache, disk::Unsynced, expiries::Expiries, segments::Segments};
pub use self::{
    disk::{Batch, DiskError, Read, Slot},
    record::{Record, Stored},
    rows::Rows,
    summary::Summary,
};
use crate::{Id, Range, Time, Version, wire};

/// Two peers' expiries of one record differ by the delay of a message anyway.
const EXPIRY_TOLERANCE: Duration = Duration::from_millis(100);

pub(crate) struct Store {
    cache: Cache,
    /// `None` if there is no disk.
    unsynced: Option<Unsynced>,
    /// A failed read poisons the store: the core then gives no further output.
    failure: Option<DiskError>,
    segments: Segments,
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
    /// With no size for a `cache`, there is no disk, and all records stay in memory.
    pub fn new(cache: Option<u64>, rows: &Rows, now: Time) -> Result<Store, DiskError> {
        let segments =
            rows.select(|slot| if let Slot::Segment(id) = slot { Some(id) } else { None })?;
        let segments = Segments::restore(segments, cache.is_some());
        Ok(Store {
            cache: Cache::new(cache.unwrap_or(u64::MAX), segments.total.keys == 0),
            unsynced: cache.map(|_| Unsynced::default()),
            failure: None,
            segments,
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

    /// Whether all records in `range` are in memory.
    pub fn knows(&self, range: Range) -> bool {
        self.cache.knows(range)
    }

    /// Takes in the `records` that the disk has in `ranges`.
    pub fn fill(&mut self, ranges: &[Range], records: Vec<(Id, Record)>) {
        self.cache.fill(ranges, records);
    }

    /// Shrinks the cache to its size, but keeps what is not on the disk yet, and what `in_use` names
    /// within the range that it is given.
    pub fn evict(&mut self, in_use: impl Fn(Range) -> Vec<Range>) {
        let Some(unsynced) = &self.unsynced else { return };
        self.cache.evict(|near| {
            in_use(near)
                .into_iter()
                .chain(unsynced.ids(near).map(Range::from))
                .map(Range::ids)
                .collect()
        });
    }

    pub fn get(&self, id: Id) -> Option<Record> {
        self.get_or_tombstone(id).filter(|record| !record.is_tombstone())
    }

    /// With the time that it has left.
    pub fn get_stored(&self, id: Id, now: Time) -> Option<Stored> {
        self.get(id).map(|record| Stored { record, ttl: self.ttl(id, now) })
    }

    pub fn ttl(&self, id: Id, now: Time) -> Option<Duration> {
        self.expiries.get(id).map(|expiry| expiry - now)
    }

    /// Sums up the record at `id`.
    pub fn summary_at(&self, id: Id) -> Summary {
        self.cache.get(id).map(|record| Summary::of(id, record)).unwrap_or_default()
    }

    pub fn get_or_tombstone(&self, id: Id) -> Option<Record> {
        self.cache.get(id).cloned()
    }

    /// Tombstones included.
    pub fn scan(&self, range: Range) -> impl Iterator<Item = (Id, &Record)> {
        self.cache.scan(range)
    }

    /// The records in `range` that happen to be in memory, and the parts that are only on disk.
    pub fn peek(&self, range: Range) -> (Vec<Record>, Vec<Range>) {
        let records = self.cache.within(range).map(|(_, record)| record.clone());
        (records.collect(), self.cache.gaps(range))
    }

    /// The start of `range` that a [page](Store::page) of `budget` bytes needs.
    pub fn extent(&self, range: Range, budget: usize) -> Range {
        self.segments.extent(range, budget as u64)
    }

    /// The first records of `range`, at most about `budget` bytes, and the part that they cover.
    /// Tombstones are among them.
    pub fn page(&self, range: Range, budget: usize, now: Time) -> (Vec<Stored>, Range) {
        let range = self.extent(range, budget);
        let mut page = Vec::new();
        let mut used = 0;
        for (id, record) in self.scan(range) {
            used += record.as_ref().len();
            if used > budget && !page.is_empty() {
                return (page, range.upto(id.minus(1)).expect("the page has an earlier id"));
            }
            page.push(Stored { record: record.clone(), ttl: self.ttl(id, now) });
        }
        (page, range)
    }

    /// Writes or deletes the record at `id`, and sums up what was there.
    pub fn set(&mut self, id: Id, stored: Option<Stored>, now: Time) -> Summary {
        self.write(id, stored, Summary::default(), now)
    }

    /// The same where the old record need not be in memory, since it is known to sum up to `old`.
    pub fn overwrite(&mut self, id: Id, stored: Option<Stored>, old: Summary, now: Time) {
        let only_on_disk = if self.cache.assume_empty(id) { old } else { Summary::default() };
        self.write(id, stored, only_on_disk, now);
    }

    fn write(
        &mut self,
        id: Id,
        stored: Option<Stored>,
        only_on_disk: Summary,
        now: Time,
    ) -> Summary {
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
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.next.records.insert(id, record.clone());
        }
        let removed = self.cache.set(id, record).map_or(only_on_disk, |old| Summary::of(id, &old));
        self.segments.account(&self.cache, id, added.unwrap_or_default(), removed);
        removed
    }

    /// Deletes the first records of `range`, about `budget` bytes of them, and returns the rest.
    pub fn clear(&mut self, range: Range, budget: usize, now: Time) -> Option<Range> {
        let (page, covered) = self.page(range, budget, now);
        for stored in page {
            self.set(stored.record.id(), None, now);
        }
        range.after(covered.last())
    }

    /// The ranges that the summary of `range` needs in memory: none once it is aligned.
    pub fn ends(&self, range: Range) -> impl Iterator<Item = Range> {
        self.segments.ends(range)
    }

    pub fn summary(&self, range: Range) -> Summary {
        self.segments.summary(&self.cache, range)
    }

    pub fn is_aligned(&self, range: Range) -> bool {
        self.segments.is_aligned(range)
    }

    /// Keeps the summary of a view's `range` at hand from now on. That needs its [ends](Store::ends).
    pub fn align(&mut self, range: Range) {
        self.segments.align(&self.cache, range);
    }

    /// The segments that wait for their records, to be [halved](Store::halve_segment).
    pub fn oversized_segments(&self) -> impl Iterator<Item = Range> {
        self.segments.oversized()
    }

    pub fn halve_segment(&mut self, id: Id) {
        self.segments.halve(&self.cache, id);
    }

    /// All records but the tombstones.
    pub fn total(&self) -> Summary {
        let mut total = self.segments.total;
        total.keys = total.keys.saturating_sub(self.tombstones.len() as u64);
        total
    }

    /// `on_disk` has the records of all synced batches.
    pub fn assert_invariants(&self, on_disk: &BTreeMap<Id, Record>) {
        let mut all = Cache::new(u64::MAX, true);
        let unsynced = self.unsynced.iter().flat_map(|unsynced| unsynced.ids(Range::ALL));
        let unsynced: BTreeSet<Id> = unsynced.collect();
        assert!(unsynced.iter().all(|&id| self.knows(id.into())), "unsynced writes stay in memory");
        for (id, record) in self.cache.within(Range::ALL) {
            let is_synced = self.is_durable() && !unsynced.contains(&id);
            assert!(
                !is_synced || on_disk.get(&id) == Some(record),
                "the cache has the disk's record"
            );
            all.set(id, Some(record.clone()));
        }
        for (&id, record) in on_disk.iter().filter(|&(&id, _)| !self.knows(id.into())) {
            all.set(id, Some(record.clone()));
        }
        self.segments.assert_invariants(&all);
        let tombstones = all.scan(Range::ALL).filter(|(_, record)| record.is_tombstone());
        assert!(
            tombstones.map(|(id, _)| id).eq(self.tombstones.iter().copied()),
            "each tombstone is listed"
        );
        let exists = |id| all.get(id).is_some_and(|record| !record.is_tombstone());
        assert!(
            self.expiries.within(Range::ALL).all(|(_, id)| exists(id)),
            "only a record can expire"
        );
    }

    pub fn is_full(&self) -> bool {
        self.segments.total.bytes >= self.capacity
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

    pub fn tombstones(&self, range: Range) -> impl Iterator<Item = Id> {
        self.tombstones.range(range.ids()).copied()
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
        let Some(unsynced) = &mut self.unsynced else { return };
        // A placeholder, since a busy range has many writes to one batch.
        if self.unsaved_applied.insert(range.last()) {
            unsynced.next.rows.insert(Slot::Applied(range.last()), None);
        }
    }

    /// The last ids of the ranges for which [`Store::applied`] is kept.
    pub fn ranges_with_applied(&self) -> impl Iterator<Item = Id> {
        self.applied.keys().copied()
    }

    /// For a range that is gone, or has become part of another.
    pub fn take_applied(&mut self, range: Range) -> Version {
        self.unsaved_applied.remove(&range.last());
        self.segments.stop_aligning(range.last());
        self.erase(Slot::Applied(range.last()));
        self.applied.remove(&range.last()).unwrap_or_default()
    }

    /// Saves the uptime, so that a restart does not lengthen lives by more than it must.
    pub fn checkpoint(&mut self, now: Time) {
        if !self.expiries.is_empty() {
            self.save_uptime(now);
        }
    }

    /// This is also a write that is always harmless, with which to test the disk.
    pub fn save_uptime(&mut self, now: Time) {
        self.save(Slot::Uptime, &self.expiries.uptime(now));
    }

    pub fn save(&mut self, slot: Slot, row: &impl Serialize) {
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.next.rows.insert(slot, Some(wire::encode(row)));
        }
    }

    /// Adds the rows of `batch` to the next.
    pub fn save_all(&mut self, batch: Batch) {
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.next.rows.extend(batch.rows);
        }
    }

    pub fn erase(&mut self, slot: Slot) {
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.next.rows.insert(slot, None);
        }
    }

    pub fn is_durable(&self) -> bool {
        self.unsynced.is_some()
    }

    /// The point at which everything written so far will be synced.
    pub fn sync_point(&self) -> SyncPoint {
        self.unsynced.as_ref().map(Unsynced::sync_point).unwrap_or_default()
    }

    pub fn has_synced(&self, point: SyncPoint) -> bool {
        self.unsynced.as_ref().is_none_or(|unsynced| unsynced.synced >= point)
    }

    pub fn failure(&self) -> Option<&DiskError> {
        self.failure.as_ref()
    }

    pub fn fail(&mut self, error: DiskError) {
        self.failure.get_or_insert(error);
    }

    pub fn has_batch(&self) -> bool {
        self.unsynced.as_ref().is_some_and(Unsynced::has_batch) && self.failure.is_none()
    }

    /// Whether forgetting the next batch could undo a write or a vote.
    pub fn has_binding_batch(&self) -> bool {
        self.unsynced.as_ref().is_some_and(|unsynced| unsynced.next.is_binding())
    }

    pub fn take_batch(&mut self, now: Time) -> Option<Batch> {
        if !self.has_batch() {
            return None;
        }
        for (first, summary) in self.segments.take_unsaved() {
            match summary {
                Some(summary) => self.save(Slot::Segment(first), &summary),
                None => self.erase(Slot::Segment(first)),
            }
        }
        for last in std::mem::take(&mut self.unsaved_applied) {
            let write = self.applied[&last];
            self.save(Slot::Applied(last), &write);
        }
        self.checkpoint(now);
        self.unsynced.as_mut().map(Unsynced::take_batch)
    }

    pub fn on_synced(&mut self) {
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.on_synced();
            self.cache.on_synced();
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
                let scanned = store.scan(range).map(|(id, record)| Summary::of(id, record)).sum();
                prop_assert_eq!(store.summary(range), scanned);
            }
            prop_assert_eq!(store.total(), store.summary(Range::ALL));
        }

        #[test]
        fn a_small_cache_in_front_of_a_disk_loses_and_invents_nothing(
            writes in prop::collection::vec((0..900u16, prop::bool::weighted(0.8)), 0..1500),
            limit in 0..40_000u64,
        ) {
            let mut store = Store::new(Some(limit), &Rows::default(), Time::ZERO).unwrap();
            let (mut disk, mut model) = (BTreeMap::<Id, Record>::new(), BTreeMap::new());
            for batch in writes.chunks(50) {
                for &(key, put) in batch {
                    let record = Record::new(&key.to_be_bytes(), b"value");
                    let id = record.id();
                    store.fill(&[id.into()], Vec::from_iter(disk.get(&id).map(|old| (id, old.clone()))));
                    prop_assert_eq!(store.get(id).is_some(), model.insert(id, put) == Some(true));
                    store.set(id, put.then_some(Stored { record, ttl: None }), Time::ZERO);
                }
                store.evict(|_| Vec::new());
                store.assert_invariants(&disk);
                for (id, record) in store.take_batch(Time::ZERO).unwrap().records {
                    match record {
                        Some(record) => disk.insert(id, record),
                        None => disk.remove(&id),
                    };
                }
                store.on_synced();
                for segment in store.oversized_segments().collect::<Vec<_>>() {
                    let records = disk.range(segment.ids()).map(|(&id, record)| (id, record.clone()));
                    store.fill(&[segment], records.collect());
                    store.halve_segment(segment.first());
                }
                prop_assert_eq!(store.oversized_segments().count(), 0);
                store.evict(|_| Vec::new());
                let cached: usize = store.peek(Range::ALL).0.iter().map(|r| r.as_ref().len()).sum();
                prop_assert!(cached as u64 <= limit);
            }
        }
    }
}
