//! Running summaries of the records, in segments of a few hundred.
//!
//! The summary of any range then needs only the records in the two segments at its ends, which is
//! what makes syncing cost in proportion to the difference. Segments also end where views do, so
//! the summary of a view's range needs no record at all.

use std::collections::{BTreeMap, BTreeSet};

use super::cache::Cache;
use crate::{Id, Range, Summary};

const MOST_KEYS: u64 = 256;
const MOST_BYTES: u64 = 512 << 10;

pub(super) struct Segments {
    /// There is always one at [`Id::MIN`].
    by_first: BTreeMap<Id, Summary>,
    pub total: Summary,
    /// The ranges whose ends are kept as ends of segments, by their last id.
    aligned: BTreeMap<Id, Range>,
    /// Those that are to be halved once their records are in memory.
    oversized: BTreeSet<Id>,
    /// `None` if there is no disk to save them on.
    unsaved: Option<BTreeSet<Id>>,
}

fn is_oversized(segment: Summary) -> bool {
    segment.keys > MOST_KEYS || segment.bytes > MOST_BYTES && segment.keys > 1
}

fn summarize(cache: &Cache, range: Range) -> Summary {
    cache.scan(range).map(|(id, record)| Summary::of(id, record)).sum()
}

/// Where segments must start for `range` to be made of whole ones.
fn bounds(range: Range) -> [Id; 2] {
    [range.first(), range.last().plus(1)]
}

impl Segments {
    pub fn restore(mut by_first: BTreeMap<Id, Summary>, is_durable: bool) -> Segments {
        by_first.entry(Id::MIN).or_default();
        let mut segments = Segments {
            total: by_first.values().copied().sum(),
            by_first,
            aligned: BTreeMap::new(),
            oversized: BTreeSet::new(),
            unsaved: is_durable.then(BTreeSet::new),
        };
        for (first, segment) in segments.by_first.clone() {
            segments.drop_if_unused(first);
            segments.oversized.extend(is_oversized(segment).then_some(first));
        }
        segments
    }

    /// The segment around `id`.
    fn at(&self, id: Id) -> (Range, Summary) {
        let (&first, &summary) = self.by_first.range(..=id).next_back().expect("one at zero");
        let next = self.by_first.range(first..).nth(1);
        (Range::from(first..=next.map_or(Id::MAX, |(next, _)| next.minus(1))), summary)
    }

    /// Counts a write to `id`, which `cache` has already.
    pub fn account(&mut self, cache: &Cache, id: Id, added: Summary, removed: Summary) {
        let (&first, segment) = self.by_first.range_mut(..=id).next_back().expect("one at zero");
        for summary in [&mut *segment, &mut self.total] {
            *summary += added;
            *summary -= removed;
        }
        let segment = *segment;
        self.touch(first);
        if segment.keys == 0 {
            self.drop_if_unused(first);
        } else if is_oversized(segment) {
            self.halve(cache, first);
        }
    }

    /// Halves the segment around `id` until its parts are small, or notes it for later.
    pub fn halve(&mut self, cache: &Cache, id: Id) {
        let (range, segment) = self.at(id);
        if is_oversized(segment) && !cache.knows(range) {
            self.oversized.insert(range.first());
            return;
        }
        self.oversized.remove(&range.first());
        if is_oversized(segment)
            && let Some((middle, _)) = cache.scan(range).nth(segment.keys as usize / 2)
        {
            self.cut_before(cache, middle);
            self.halve(cache, range.first());
            self.halve(cache, middle);
        }
    }

    pub fn oversized(&self) -> impl Iterator<Item = Range> {
        self.oversized.iter().map(|&first| self.at(first).0)
    }

    /// The ids whose records tell what the segment around `id` has before it.
    fn needed_to_cut(&self, id: Id) -> Option<Range> {
        let (range, segment) = self.at(id);
        (segment.keys > 0 && range.first() < id).then(|| Range::from(range.first()..=id.minus(1)))
    }

    fn before_in_segment(&self, cache: &Cache, id: Id) -> Summary {
        self.needed_to_cut(id).map(|ids| summarize(cache, ids)).unwrap_or_default()
    }

    fn cut_before(&mut self, cache: &Cache, id: Id) {
        let (range, mut upper) = self.at(id);
        if range.first() < id {
            let lower = self.before_in_segment(cache, id);
            upper -= lower;
            self.by_first.extend([(range.first(), lower), (id, upper)]);
            self.touch(range.first());
            self.touch(id);
        }
    }

    /// The ids whose records the summary of `range` needs.
    pub fn ends(&self, range: Range) -> impl Iterator<Item = Range> {
        bounds(range).into_iter().filter_map(|id| self.needed_to_cut(id))
    }

    pub fn summary(&self, cache: &Cache, range: Range) -> Summary {
        let [first, next] = bounds(range);
        let touched = self.by_first.range(self.at(first).0.first()..=range.last());
        let mut summary: Summary = touched.map(|(_, &segment)| segment).sum();
        if !self.by_first.contains_key(&next) {
            summary += self.before_in_segment(cache, next);
            summary -= self.at(next).1;
        }
        summary -= self.before_in_segment(cache, first);
        summary
    }

    pub fn is_aligned(&self, range: Range) -> bool {
        self.aligned.get(&range.last()) == Some(&range)
    }

    /// Has segments end where `range` does, from now on. Its [ends](Self::ends) are in `cache`.
    pub fn align(&mut self, cache: &Cache, range: Range) {
        for id in bounds(range) {
            self.cut_before(cache, id);
        }
        if let Some(earlier) = self.aligned.insert(range.last(), range) {
            self.drop_if_unused(earlier.first());
        }
    }

    /// The range that ends at `last` is gone.
    pub fn stop_aligning(&mut self, last: Id) {
        for id in self.aligned.remove(&last).into_iter().flat_map(bounds) {
            self.drop_if_unused(id);
        }
    }

    fn drop_if_unused(&mut self, first: Id) {
        let is_empty = self.by_first.get(&first).is_some_and(|segment| segment.keys == 0);
        let mut nearest = self.aligned.range(first.minus(1)..).take(2);
        let is_bound = nearest.any(|(_, &range)| bounds(range).contains(&first));
        if is_empty && first != Id::MIN && !is_bound {
            self.by_first.remove(&first);
            self.oversized.remove(&first);
            self.touch(first);
        }
    }

    /// The start of `range` that has `budget` bytes, to the end of a segment. All, if it has fewer.
    pub fn extent(&self, range: Range, budget: u64) -> Range {
        let mut bytes = 0;
        let start = self.at(range.first()).0.first();
        for (&first, segment) in self.by_first.range(start..=range.last()) {
            if bytes >= budget && first > range.first() {
                return Range::from(range.first()..=first.minus(1));
            }
            bytes += segment.stored_bytes();
        }
        range
    }

    fn touch(&mut self, first: Id) {
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.insert(first);
        }
    }

    /// The segments that have changed since the last call. `None` for one that is gone.
    pub fn take_unsaved(&mut self) -> Vec<(Id, Option<Summary>)> {
        let changed = self.unsaved.as_mut().map(std::mem::take).into_iter().flatten();
        changed.map(|first| (first, self.by_first.get(&first).copied())).collect()
    }

    /// `cache` knows every id.
    pub fn assert_invariants(&self, cache: &Cache) {
        assert_eq!(self.total, summarize(cache, Range::ALL), "the total is that of the records");
        for &first in self.by_first.keys() {
            let (range, segment) = self.at(first);
            assert_eq!(segment, summarize(cache, range), "a segment sums up its records");
        }
        let mut bounds = self.aligned.values().copied().flat_map(bounds);
        assert!(bounds.all(|id| self.by_first.contains_key(&id)), "aligned ranges stay so");
    }
}
