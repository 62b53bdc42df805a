//! An ordered set of positions that can be walked round in either direction.

use super::position::Position;
use crate::Id;

/// Ids are spread evenly, so their first byte finds a short sorted run in one step. A table holds
/// thousands of positions and is mostly out of cache, where that beats a tree severalfold.
const BUCKETS: usize = 256;

pub(super) struct PositionSet {
    buckets: Vec<Vec<Position>>,
}

fn bucket(id: Id) -> usize {
    <[u8; 16]>::from(id)[0].into()
}

impl PositionSet {
    pub fn new() -> PositionSet {
        PositionSet { buckets: vec![Vec::new(); BUCKETS] }
    }

    pub fn contains(&self, position: Position) -> bool {
        self.buckets[bucket(position.id)].contains(&position)
    }

    pub fn insert(&mut self, position: Position) {
        let run = &mut self.buckets[bucket(position.id)];
        let place = run.iter().take_while(|&&other| other < position).count();
        if run.get(place) != Some(&position) {
            // Doubling would leave a third of a large table's memory unused.
            run.reserve_exact(if run.len() == run.capacity() { 4 } else { 0 });
            run.insert(place, position);
        }
    }

    pub fn remove(&mut self, position: Position) {
        self.buckets[bucket(position.id)].retain(|&other| other != position);
    }

    /// All positions once round, starting at `id`.
    pub fn clockwise(&self, id: Id) -> impl DoubleEndedIterator<Item = Position> + Clone {
        let (before, rest) = self.buckets.split_at(bucket(id));
        let (own, after) = rest.split_first().expect("every id has a bucket");
        let (lower, upper) =
            own.split_at(own.iter().take_while(|position| position.id < id).count());
        upper.iter().chain(after.iter().chain(before).flatten()).chain(lower).copied()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::{Peer, Zone};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_walks_like_a_sorted_set(changes in any::<Vec<(u8, u8, bool)>>(), start in any::<(u8, u8)>()) {
            let id = |high: u8, low: u8| Id::from(u128::from(high % 4 * 85) << 120 | u128::from(low % 8));
            let mut set = PositionSet::new();
            let mut model = BTreeSet::new();
            for (high, low, present) in changes {
                let position = Position { id: id(high, low), peer: Peer::new(0, Zone::NONE) };
                if present {
                    set.insert(position); model.insert(position);
                } else {
                    set.remove(position); model.remove(&position);
                }
            }
            let start = id(start.0, start.1);
            let mut expected = Vec::from_iter(model);
            expected.sort_by_key(|position| start.clockwise_to(position.id));
            prop_assert_eq!(set.clockwise(start).collect::<Vec<_>>(), expected);
        }
    }
}
