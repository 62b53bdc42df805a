//! An ordered set of positions that can be walked round in either direction.
//!
//! A table holds thousands of positions, which are much of a peer's memory. So an entry only points
//! into its peer's profile, and has just enough of the id to be found without following that.

use std::sync::Arc;

use super::position::{Position, Profile};
use crate::{Id, Peer};

/// Ids are spread evenly, so their first bits find a short sorted run in one step. A table is mostly
/// out of cache, where that beats a tree severalfold.
const BUCKET_BITS: u32 = 6;

#[derive(Clone, Copy)]
struct Entry {
    /// Its place in `PositionSet::owners`.
    owner: u32,
    /// Its place in that peer's profile.
    place: u16,
    /// The bits of its id that follow those of the bucket.
    digits: u16,
}

pub(super) struct PositionSet {
    buckets: Vec<Vec<Entry>>,
    owners: Vec<(Peer, Arc<Profile>)>,
    /// The places in `owners` that no entry points to any more.
    vacant: Vec<u32>,
}

fn bucket_and_digits(id: Id) -> (usize, u16) {
    let bits = u128::from(id);
    ((bits >> (128 - BUCKET_BITS)) as usize, (bits >> (128 - BUCKET_BITS - 16)) as u16)
}

impl PositionSet {
    pub fn new() -> PositionSet {
        let buckets = vec![Vec::new(); 1 << BUCKET_BITS];
        PositionSet { buckets, owners: Vec::new(), vacant: Vec::new() }
    }

    fn position(&self, entry: &Entry) -> Position {
        let (peer, profile) = &self.owners[entry.owner as usize];
        Position { id: profile.positions[usize::from(entry.place)], peer: *peer }
    }

    /// The bucket of `id`, and the first place in it whose position `is_before` does not pick.
    fn seek(&self, id: Id, is_before: impl Fn(Position) -> bool) -> (usize, usize) {
        let (bucket, digits) = bucket_and_digits(id);
        let place = self.buckets[bucket].partition_point(|entry| {
            entry.digits < digits || entry.digits == digits && is_before(self.position(entry))
        });
        (bucket, place)
    }

    /// Where `position` is, or else where it belongs.
    fn find(&self, position: Position) -> Result<(usize, usize), (usize, usize)> {
        let (bucket, place) = self.seek(position.id, |other| other < position);
        let is_it = |entry: &Entry| {
            entry.digits == bucket_and_digits(position.id).1 && self.position(entry) == position
        };
        let is_there = self.buckets[bucket].get(place).is_some_and(is_it);
        if is_there { Ok((bucket, place)) } else { Err((bucket, place)) }
    }

    pub fn contains(&self, position: Position) -> bool {
        self.find(position).is_ok()
    }

    /// Adds the positions of a `peer` that has none here.
    pub fn insert(&mut self, peer: Peer, profile: Arc<Profile>) {
        if profile.positions.is_empty() {
            return;
        }
        let owner = self.vacant.pop().unwrap_or(self.owners.len() as u32);
        match self.owners.get_mut(owner as usize) {
            Some(vacancy) => *vacancy = (peer, profile.clone()),
            None => self.owners.push((peer, profile.clone())),
        }
        for (&id, place) in profile.positions.iter().zip(0..=u16::MAX) {
            if let Err((bucket, at)) = self.find(Position { id, peer }) {
                let run = &mut self.buckets[bucket];
                // Doubling would leave a third of a large table's memory unused.
                run.reserve_exact(if run.len() == run.capacity() { 16 } else { 0 });
                run.insert(at, Entry { owner, place, digits: bucket_and_digits(id).1 });
            }
        }
    }

    /// Takes out a `peer` that was added with this `profile`.
    pub fn remove(&mut self, peer: Peer, profile: &Profile) {
        let mut owner = None;
        for &id in &profile.positions {
            if let Ok((bucket, at)) = self.find(Position { id, peer }) {
                owner = Some(self.buckets[bucket].remove(at).owner);
            }
        }
        self.vacant.extend(owner);
    }

    /// All positions once round, starting at `id`.
    pub fn clockwise(&self, id: Id) -> impl DoubleEndedIterator<Item = Position> + Clone {
        let (bucket, place) = self.seek(id, |position| position.id < id);
        let (before, after) = (&self.buckets[..bucket], &self.buckets[bucket + 1..]);
        let (lower, upper) = self.buckets[bucket].split_at(place);
        let entries = upper.iter().chain(after.iter().chain(before).flatten()).chain(lower);
        entries.map(|entry| self.position(entry))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::Zone;

    /// Many share their bucket, their digits, or all their bits.
    fn any_id() -> impl Strategy<Value = Id> {
        (0..4u128, 0..3u128, 0..4u128).prop_map(|(bucket, digits, rest)| {
            Id::from((bucket * 85) << 120 | digits << 110 | rest)
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_walks_like_a_sorted_set(moves in vec((0..8u64, vec(any_id(), 0..5)), 0..40), start in any_id()) {
            let mut set = PositionSet::new();
            let mut profiles = BTreeMap::new();
            for (number, ids) in moves {
                let (peer, profile) = (Peer::new(number, Zone::NONE), Arc::new(Profile::at(ids, 1.0)));
                if let Some(old) = profiles.insert(peer, profile.clone()) {
                    set.remove(peer, &old);
                }
                set.insert(peer, profile);
            }
            let model: BTreeSet<Position> = profiles
                .iter()
                .flat_map(|(&peer, profile)| profile.positions.iter().map(move |&id| Position { id, peer }))
                .collect();
            let probe = Position { id: start, peer: Peer::new(0, Zone::NONE) };
            prop_assert_eq!(set.contains(probe), model.contains(&probe));
            prop_assert!(set.owners.len() <= 8, "places are used again");
            let mut expected = Vec::from_iter(model);
            expected.sort_by_key(|position| start.clockwise_to(position.id));
            prop_assert_eq!(set.clockwise(start).collect::<Vec<_>>(), expected);
        }
    }
}
