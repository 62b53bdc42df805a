//! The identifier ring. All ring arithmetic lives in this file.

use std::{fmt, ops::RangeInclusive};

/// The number of ids on the ring, 2^128.
const RING: f64 = u128::MAX as f64;

/// A point on the ring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))] // Routing tables hold thousands: `u128` alone would pad each entry.
pub struct Id(u128);

impl Id {
    /// The lowest id.
    pub const MIN: Id = Id(0);
    /// The highest id; one step clockwise is [`Id::MIN`].
    pub const MAX: Id = Id(u128::MAX);

    /// Where `key` lives: the first 128 bits of its BLAKE3 hash.
    pub fn of(key: &[u8]) -> Id {
        let hash = blake3::hash(key);
        Id::from(*hash.as_bytes().first_chunk::<16>().expect("a hash has 32 bytes"))
    }

    /// The id `distance` further clockwise.
    pub fn plus(self, distance: u128) -> Id {
        Id(self.0.wrapping_add(distance))
    }

    /// The id `distance` further counterclockwise.
    pub fn minus(self, distance: u128) -> Id {
        Id(self.0.wrapping_sub(distance))
    }

    /// The id that is this fraction of the ring further clockwise, or if negative counterclockwise.
    pub(crate) fn turned(self, turns: f64) -> Id {
        let distance = (turns.abs() * RING) as u128;
        if turns > 0.0 { self.plus(distance) } else { self.minus(distance) }
    }

    /// How far it is to `other`, going clockwise.
    pub fn clockwise_to(self, other: Id) -> u128 {
        other.0.wrapping_sub(self.0)
    }

    /// How far it is to `other`, going the shorter way.
    pub fn distance(self, other: Id) -> u128 {
        self.clockwise_to(other).min(other.clockwise_to(self))
    }

    /// How far round the ring this id is, from 0 to 1.
    pub fn turns(self) -> f64 {
        turns(self.0)
    }
}

/// A distance as a fraction of the ring.
pub fn turns(distance: u128) -> f64 {
    distance as f64 / RING
}

impl From<u128> for Id {
    fn from(number: u128) -> Id {
        Id(number)
    }
}

impl From<Id> for u128 {
    fn from(id: Id) -> u128 {
        id.0
    }
}

impl From<[u8; 16]> for Id {
    fn from(bytes: [u8; 16]) -> Id {
        Id(u128::from_be_bytes(bytes))
    }
}

impl From<Id> for [u8; 16] {
    fn from(id: Id) -> [u8; 16] {
        id.0.to_be_bytes()
    }
}

/// 32 hex digits, or as many as the precision asks for: `{:.8}`.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:032x}", { self.0 }))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:.8}")
    }
}

/// The ids after one position, up to and including another. Equal ends make the whole ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sector {
    /// The last id before the sector.
    pub after: Id,
    /// The last id in it.
    pub upto: Id,
}

impl Sector {
    /// Whether `id` is in the sector.
    pub fn contains(self, id: Id) -> bool {
        let first = self.after.plus(1);
        first.clockwise_to(id) <= first.clockwise_to(self.upto)
    }

    /// The sector's share of the ring.
    pub fn turns(self) -> f64 {
        turns(self.after.plus(1).clockwise_to(self.upto))
    }

    /// The sector as one range, or as two where it crosses zero.
    pub fn ranges(self) -> impl Iterator<Item = Range> {
        let first = self.after.plus(1);
        match Range::new(first, self.upto) {
            Some(range) => [Some(range), None],
            None => [Range::new(Id::MIN, self.upto), Range::new(first, Id::MAX)],
        }
        .into_iter()
        .flatten()
    }
}

/// A run of ids that is never empty and never crosses zero, so that it sorts and scans plainly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Range {
    first: Id,
    last: Id,
}

impl Range {
    /// Every id.
    pub const ALL: Range = Range { first: Id::MIN, last: Id::MAX };

    /// The ids from `first` to `last`, both included, unless there are none.
    pub fn new(first: Id, last: Id) -> Option<Range> {
        (first <= last).then_some(Range { first, last })
    }

    /// The lowest id in the range.
    pub fn first(self) -> Id {
        self.first
    }

    /// The highest id in the range.
    pub fn last(self) -> Id {
        self.last
    }

    /// Whether `id` is in the range.
    pub fn contains(self, id: Id) -> bool {
        self.ids().contains(&id)
    }

    /// Whether all of `other` is in the range.
    pub fn covers(self, other: Range) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// The ids in both ranges.
    pub fn overlap(self, other: Range) -> Option<Range> {
        Range::new(self.first.max(other.first), self.last.min(other.last))
    }

    /// The range's share of the ring.
    pub fn turns(self) -> f64 {
        turns(self.first.clockwise_to(self.last))
    }

    /// The part of the range above `id`.
    pub fn after(self, id: Id) -> Option<Range> {
        (id < self.last).then(|| Range { first: self.first.max(id.plus(1)), last: self.last })
    }

    /// The part of the range up to and including `id`.
    pub fn upto(self, id: Id) -> Option<Range> {
        Range::new(self.first, self.last.min(id))
    }

    /// Both ranges as one, if `next` starts where this one ends.
    pub(crate) fn join(self, next: Range) -> Option<Range> {
        (self.last < next.first && self.last.plus(1) == next.first)
            .then_some(Range { first: self.first, last: next.last })
    }

    pub(crate) fn middle(self) -> Id {
        Id(self.first.0.midpoint(self.last.0))
    }

    /// At most `count` (two or more) nearly equal ranges that tile this one.
    pub fn parts(self, count: u128) -> impl Iterator<Item = Range> {
        let step = self.first.clockwise_to(self.last) / count;
        let mut rest = Some(self);
        std::iter::from_fn(move || {
            let part = rest?.upto(Id(rest?.first.0.saturating_add(step)))?;
            rest = self.after(part.last);
            Some(part)
        })
    }

    /// The range as bounds for a sorted collection.
    pub fn ids(self) -> RangeInclusive<Id> {
        self.first..=self.last
    }
}

impl From<Id> for Range {
    fn from(id: Id) -> Range {
        Range { first: id, last: id }
    }
}

impl From<RangeInclusive<Id>> for Range {
    fn from(ids: RangeInclusive<Id>) -> Range {
        Range::new(*ids.start(), *ids.end()).expect("range maps hold no empty range")
    }
}

impl rangemap::StepLite for Id {
    fn add_one(&self) -> Id {
        self.plus(1)
    }

    fn sub_one(&self) -> Id {
        self.minus(1)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.8}..{:.8}", self.first, self.last)
    }
}

impl fmt::Debug for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Ids that often sit at the ring's seam, where the mistakes are.
    fn id() -> impl Strategy<Value = Id> {
        prop_oneof![any::<u128>(), 0..4u128, u128::MAX - 3..=u128::MAX].prop_map(Id)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_sector_and_its_ranges_hold_the_same_ids(after in id(), upto in id(), id in id()) {
            let sector = Sector { after, upto };
            let holders = sector.ranges().filter(|range| range.contains(id)).count();
            prop_assert_eq!(holders, usize::from(sector.contains(id)));
        }

        #[test]
        fn parts_tile_their_range(a in id(), b in id()) {
            let range = Range::new(a.min(b), a.max(b)).unwrap();
            prop_assert!(range.parts(16).count() <= 16);
            prop_assert_eq!(range.parts(16).reduce(|a, b| a.join(b).unwrap()), Some(range));
        }
    }
}
