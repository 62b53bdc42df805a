//! The records that are in memory: all of them, or some of those on a disk.
//!
//! The cache knows *ranges of ids*, not just records. So it can say that a key does not exist, and
//! it can be scanned. A peer with no disk has a cache that knows every id and never evicts.

use std::collections::BTreeMap;

use rangemap::RangeInclusiveSet;

use crate::{Id, Range, Record};

/// About what one record, or one known range, costs beyond its bytes.
const ENTRY_BYTES: u64 = 64;
/// The most records, and the most known ranges, in one step of eviction.
const STEP: usize = 128;

pub(super) struct Cache {
    records: BTreeMap<Id, Record>,
    /// In these ids, `records` are all that there are.
    known: RangeInclusiveSet<Id>,
    record_bytes: u64,
    limit: u64,
    /// Above the limit while too much cannot be evicted, so that we do not try at every turn.
    evict_at: u64,
    /// Eviction goes round the ring. Ids are hashes, so that is as good as evicting at random.
    hand: Id,
}

fn weight(record: &Record) -> u64 {
    record.as_ref().len() as u64 + ENTRY_BYTES
}

impl Cache {
    /// It starts by knowing nothing, or that `is_empty` there are no records at all.
    pub fn new(limit: u64, is_empty: bool) -> Cache {
        Cache {
            records: BTreeMap::new(),
            known: is_empty.then_some(Range::ALL.ids()).into_iter().collect(),
            record_bytes: 0,
            limit,
            evict_at: limit,
            hand: Id::MIN,
        }
    }

    pub fn knows(&self, range: Range) -> bool {
        self.known.get(&range.first()).is_some_and(|known| range.last() <= *known.end())
    }

    /// The parts of `range` that it does not know.
    pub fn gaps(&self, range: Range) -> Vec<Range> {
        self.known.gaps(&range.ids()).map(Range::from).collect()
    }

    /// The records in `range` that it happens to have.
    pub fn within(&self, range: Range) -> impl Iterator<Item = (Id, &Record)> {
        self.records.range(range.ids()).map(|(&id, record)| (id, record))
    }

    pub fn scan(&self, range: Range) -> impl Iterator<Item = (Id, &Record)> {
        assert!(self.knows(range), "records are fetched before they are scanned");
        self.within(range)
    }

    pub fn get(&self, id: Id) -> Option<&Record> {
        let record = self.records.get(&id);
        assert!(record.is_some() || self.knows(id.into()), "a record is fetched before it is read");
        record
    }

    /// Writes or deletes, and returns what was there.
    pub fn set(&mut self, id: Id, record: Option<Record>) -> Option<Record> {
        self.record_bytes += record.as_ref().map_or(0, weight);
        let old = match record {
            Some(record) => self.records.insert(id, record),
            None => self.records.remove(&id),
        };
        assert!(old.is_some() || self.knows(id.into()), "a record is fetched before it is written");
        self.record_bytes -= old.as_ref().map_or(0, weight);
        old
    }

    /// Takes `id` to have no record, unless it knows better. Says whether it did not know.
    pub fn assume_empty(&mut self, id: Id) -> bool {
        let is_unknown = !self.knows(id.into());
        if is_unknown {
            self.known.insert(id..=id);
        }
        is_unknown
    }

    /// Takes in what the disk has in `ranges`. What we know already may be newer, and stays.
    pub fn fill(&mut self, ranges: &[Range], records: Vec<(Id, Record)>) {
        for (id, record) in records {
            if !self.knows(id.into()) {
                self.record_bytes += weight(&record);
                let twin = self.records.insert(id, record);
                self.record_bytes -= twin.as_ref().map_or(0, weight);
            }
        }
        self.known.extend(ranges.iter().map(|range| range.ids()));
    }

    fn bytes(&self) -> u64 {
        self.record_bytes + ENTRY_BYTES * self.known.len() as u64
    }

    /// Some records that could not be evicted now can.
    pub fn on_synced(&mut self) {
        self.evict_at = self.limit;
    }

    /// Gets back under the limit. `in_use` names the ids near a range that must stay.
    pub fn evict(&mut self, in_use: impl Fn(Range) -> RangeInclusiveSet<Id>) {
        if self.bytes() <= self.evict_at {
            return;
        }
        let slack = self.limit / 64;
        let start = self.hand;
        let behind = (start > Id::MIN).then(|| Range::from(Id::MIN..=start.minus(1)));
        for mut rest in [Range::new(start, Id::MAX), behind] {
            while let Some(ahead) = rest.filter(|_| self.bytes() > self.limit - slack) {
                let step = self.first_step(ahead);
                for ids in in_use(step).gaps(&step.ids()) {
                    let evicted = self.records.extract_if(ids.clone(), |_, _| true);
                    self.record_bytes -= evicted.map(|(_, record)| weight(&record)).sum::<u64>();
                    self.known.remove(ids);
                }
                self.hand = step.last().plus(1);
                rest = ahead.after(step.last());
            }
        }
        let is_under = self.bytes() <= self.limit - slack;
        self.evict_at = if is_under { self.limit } else { self.bytes() + self.bytes() / 4 };
    }

    fn first_step(&self, range: Range) -> Range {
        let by_records = self.within(range).nth(STEP).map(|(id, _)| id);
        let by_ranges = self.known.overlapping(range.ids()).nth(STEP).map(|ids| *ids.start());
        let last = by_records.into_iter().chain(by_ranges).min();
        last.and_then(|last| range.upto(last)).unwrap_or(range)
    }
}
