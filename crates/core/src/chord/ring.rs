//! What one peer knows of the ring: some other peers, each with all of its positions.
//!
//! The paper updates `successor`, `predecessor` and the successor list by hand, each in its own way.
//! Here they are all read off one sorted set, so they cannot disagree, and a peer's positions come
//! and go together.
//!
//! Invariant: a peer is in the set only on its own word, and stays only while a list or a finger
//! *holds* it. That keeps the state O(log n).

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    position::{Neighbourhood, Position, Profile, Reach},
    position_set::PositionSet,
};
use crate::{Id, Peer, Sector, Time, id::turns};

/// The most positions to each side that a lookup's answer describes.
pub(crate) const MAX_WINDOW: usize = 24;

/// Lets the layer above keep chosen successors past the end of a list.
pub(crate) trait ListExtension: Send {
    /// Whether it wants any for our own positions.
    fn is_in_use(&self) -> bool;

    /// Picks them from the positions that are `further` on than the `list`, which are those of the
    /// `known` peers.
    fn pick(
        &self,
        list: &[Position],
        further: &mut dyn Iterator<Item = Position>,
        known: &mut dyn Iterator<Item = Peer>,
    ) -> Vec<Position>;

    /// Whether it would pick `position` for these `lists`.
    fn wants(&self, lists: &Neighbourhood, position: Position) -> bool;
}

/// How the lists of one of our positions have changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    /// Somewhere past the nearest neighbours.
    Further,
    /// There is a new successor or predecessor.
    Nearest,
    /// They are new, or have lost a peer, so their far ends may be wrong.
    Unsure,
}

struct Known {
    profile: Arc<Profile>,
    learned: Time,
    round_trip: Option<Duration>,
}

pub(crate) struct Ring {
    me: Peer,
    /// The paper's `r`.
    list_length: usize,
    extension: Box<dyn ListExtension>,
    /// Those of all known peers, and our own once they are published.
    positions: PositionSet,
    peers: HashMap<Peer, Known>,
    /// How many list entries and fingers name each peer.
    holds: HashMap<Peer, u32>,
    /// Peers whose positions a known peer has taken over.
    replaced: HashSet<Peer, foldhash::fast::RandomState>,
    /// The lists of our positions, published or intended, in order.
    neighbourhoods: Vec<Neighbourhood>,
    changes: Vec<(Id, Change)>,
    round_trip_sum: Duration,
    round_trip_count: u32,
}

/// Questions.
impl Ring {
    /// All known positions once round, starting with the successor of `id`.
    pub fn clockwise(&self, id: Id) -> impl Iterator<Item = Position> + Clone {
        self.positions.clockwise(id)
    }

    /// The same the other way, starting with the predecessor of `id`.
    pub fn counterclockwise(&self, id: Id) -> impl Iterator<Item = Position> + Clone {
        self.positions.clockwise(id).rev()
    }

    /// The lists that `position` would have, as far as we know the ring.
    pub(super) fn around(&self, Position { id, peer }: Position) -> Neighbourhood {
        let mut ahead = self.clockwise(id).filter(|position| position.peer != peer);
        let back = self.counterclockwise(id).filter(|position| position.peer != peer);
        let successors = first_distinct(ahead.by_ref(), self.list_length);
        let predecessors = first_distinct(back, self.list_length);
        #[expect(clippy::disallowed_methods, reason = "the pick does not depend on their order")]
        let beyond = self.extension.pick(&successors, &mut ahead, &mut self.peers.keys().copied());

        let last = self.list_length - 1;
        let reach = predecessors.get(last).zip(successors.get(last)).map(|(back, ahead)| Reach {
            back: back.id.clockwise_to(id),
            ahead: id.clockwise_to(ahead.id),
        });
        Neighbourhood { id, predecessors, successors, beyond, reach }
    }

    pub fn neighbourhoods(&self) -> &[Neighbourhood] {
        &self.neighbourhoods
    }

    pub fn neighbourhood(&self, id: Id) -> Option<&Neighbourhood> {
        let place = self.neighbourhoods.binary_search_by_key(&id, |lists| lists.id).ok()?;
        Some(&self.neighbourhoods[place])
    }

    /// The ids whose successor is our position at `id`: the paper's `(predecessor, n]`.
    pub fn sector(&self, id: Id) -> Sector {
        let predecessor = self.counterclockwise(id).next();
        Sector { after: predecessor.map_or(id, |position| position.id), upto: id }
    }

    /// Every position, in both directions, within these `lists`.
    pub fn window(&self, lists: &Neighbourhood) -> Vec<Position> {
        let id = lists.id;
        let reach = lists.reach.unwrap_or(Reach { back: u128::MAX, ahead: u128::MAX });
        let back = self.counterclockwise(id).take_while(|at| at.id.clockwise_to(id) <= reach.back);
        let ahead = self.clockwise(id).take_while(|at| id.clockwise_to(at.id) <= reach.ahead);
        back.take(MAX_WINDOW).chain(ahead.take(MAX_WINDOW)).collect()
    }

    /// Whether `position` is news that would change one of our lists.
    pub(super) fn wants(&self, position: Position) -> bool {
        position.peer != self.me
            && self.neighbourhoods.iter().any(|lists| self.belongs_in(lists, position))
            && !self.has(position)
            && !self.replaced.contains(&position.peer)
    }

    fn belongs_in(&self, lists: &Neighbourhood, position: Position) -> bool {
        lists.reaches(position.id) || self.extension.wants(lists, position)
    }

    pub(super) fn extends_lists(&self) -> bool {
        self.extension.is_in_use()
    }

    pub(super) fn has(&self, position: Position) -> bool {
        self.positions.contains(position)
    }

    /// Where we sit, if we are a member.
    pub fn own(&self) -> Option<&Arc<Profile>> {
        self.profile(self.me)
    }

    pub(super) fn profile(&self, peer: Peer) -> Option<&Arc<Profile>> {
        Some(&self.peers.get(&peer)?.profile)
    }

    /// The other peers that we know.
    #[expect(clippy::disallowed_methods, reason = "they are put in order")]
    pub fn peers(&self) -> BTreeSet<Peer> {
        self.peers.keys().copied().filter(|&peer| peer != self.me).collect()
    }

    pub fn peer_count(&self) -> usize {
        self.peers.len() - usize::from(self.own().is_some())
    }

    /// The peers in our lists.
    pub fn neighbours(&self) -> BTreeSet<Peer> {
        self.listed().map(|position| position.peer).collect()
    }

    fn listed(&self) -> impl Iterator<Item = Position> {
        self.neighbourhoods.iter().flat_map(Neighbourhood::positions)
    }

    /// The mean length of one list as a fraction of the ring, unless the lists hold every peer.
    pub(super) fn list_turns(&self) -> Option<f64> {
        let both = |lists: &Neighbourhood| lists.reach.map(|to| turns(to.back) + turns(to.ahead));
        let total: f64 = self.neighbourhoods.iter().map(both).sum::<Option<f64>>()?;
        (total > 0.0).then(|| total / (2 * self.neighbourhoods.len()) as f64)
    }

    /// The mean distance from one listed peer to the next, as a fraction of the ring.
    pub(super) fn gap_turns(&self) -> f64 {
        match self.list_turns() {
            Some(list) => list / self.list_length as f64,
            None => 1.0 / self.peer_count().max(1) as f64,
        }
    }

    pub(super) fn round_trip(&self, peer: Peer) -> Option<Duration> {
        self.peers.get(&peer)?.round_trip
    }

    pub(super) fn mean_round_trip(&self) -> Duration {
        self.round_trip_sum / self.round_trip_count.max(1)
    }

    pub fn assert_invariants(&self) {
        for position in self.clockwise(Id::MIN) {
            let profile = self.profile(position.peer).expect("a position is that of a known peer");
            assert!(profile.positions.contains(&position.id), "a peer sits where it says");
        }
        for position in self.listed() {
            assert!(self.has(position), "a list names only peers that have answered in person");
            assert!(self.holds.contains_key(&position.peer), "a listed peer is held");
        }
    }
}

/// Changes.
impl Ring {
    pub(super) fn new(me: Peer, list_length: usize, extension: Box<dyn ListExtension>) -> Ring {
        Ring {
            me,
            list_length,
            extension,
            positions: PositionSet::new(),
            peers: HashMap::default(),
            holds: HashMap::default(),
            replaced: HashSet::default(),
            neighbourhoods: Vec::new(),
            changes: Vec::new(),
            round_trip_sum: Duration::ZERO,
            round_trip_count: 0,
        }
    }

    /// From now on, keeps lists of this length, and with this extension.
    pub(super) fn refit_lists(&mut self, list_length: usize, extension: Box<dyn ListExtension>) {
        (self.list_length, self.extension) = (list_length, extension);
        self.keep_lists_for(&self.neighbourhoods.iter().map(|lists| lists.id).collect());
    }

    /// From now on, keeps the lists of positions of ours at these `ids`.
    pub(super) fn keep_lists_for(&mut self, ids: &BTreeSet<Id>) {
        let old = self.listed().collect_vec();
        self.neighbourhoods =
            ids.iter().map(|&id| self.around(Position { id, peer: self.me })).collect();
        self.move_holds(old, self.listed().collect());
        self.changes.extend(ids.iter().map(|&id| (id, Change::Unsure)));
    }

    /// Takes in a peer that has just spoken for itself, if a list or a finger has use for it.
    pub(super) fn insert(&mut self, peer: Peer, profile: Arc<Profile>, now: Time) {
        let is_stale = self.profile(peer).is_some_and(|known| known.serial >= profile.serial);
        if is_stale || self.replaced.contains(&peer) {
            return;
        }
        self.remove(peer);
        if let Some(replaced) = profile.replaces.filter(|&replaced| replaced != self.me) {
            self.remove(replaced);
        }
        let positions = || profile.positions.iter().map(|&id| Position { id, peer });
        let lists_it = |lists: &Neighbourhood| positions().any(|at| self.belongs_in(lists, at));
        let affected = self.neighbourhoods.iter().positions(lists_it).collect_vec();
        if affected.is_empty() && peer != self.me && !self.holds.contains_key(&peer) {
            return;
        }

        self.positions.insert(peer, profile.clone());
        self.replaced.extend(profile.replaces);
        self.peers.insert(peer, Known { profile, learned: now, round_trip: None });
        // Held meanwhile, so that it is dropped again if no list takes it after all.
        self.hold(peer);
        for place in affected {
            self.refresh(place, Change::Further);
        }
        self.release(peer);
    }

    /// Drops what we knew of `peer` before we `asked` it, if its answer is another `profile`.
    /// Serials cannot tell: they start anew when it rejoins, and go back when it crashes.
    pub(super) fn correct(&mut self, peer: Peer, profile: &Profile, asked: Time) {
        let is_outdated = |known: &Known| known.learned <= asked && *known.profile != *profile;
        if self.peers.get(&peer).is_some_and(is_outdated) {
            self.remove(peer);
        }
    }

    /// Takes `peer` out of the set and of every list, and returns where it sat.
    pub(super) fn remove(&mut self, peer: Peer) -> Option<Arc<Profile>> {
        let profile = self.erase(peer)?;
        for place in 0..self.neighbourhoods.len() {
            if self.neighbourhoods[place].positions().any(|position| position.peer == peer) {
                self.refresh(place, Change::Unsure);
            }
        }
        Some(profile)
    }

    fn erase(&mut self, peer: Peer) -> Option<Arc<Profile>> {
        self.set_round_trip(peer, None);
        let profile = self.peers.remove(&peer)?.profile;
        self.positions.remove(peer, &profile);
        if let Some(replaced) = profile.replaces {
            self.replaced.remove(&replaced);
        }
        Some(profile)
    }

    /// Reads the lists at this `place` off the set again.
    fn refresh(&mut self, place: usize, change: Change) {
        let id = self.neighbourhoods[place].id;
        let new = self.around(Position { id, peer: self.me });
        let old = std::mem::replace(&mut self.neighbourhoods[place], new);
        let new = &self.neighbourhoods[place];
        let has_new_nearest = change == Change::Further && new.nearest() != old.nearest();
        self.changes.push((id, if has_new_nearest { Change::Nearest } else { change }));
        self.move_holds(old.positions().collect(), new.positions().collect());
    }

    pub(super) fn take_changes(&mut self) -> Vec<(Id, Change)> {
        std::mem::take(&mut self.changes)
    }

    fn move_holds(&mut self, mut from: Vec<Position>, to: Vec<Position>) {
        for position in to {
            match from.iter().position(|&old| old == position) {
                Some(kept) => _ = from.swap_remove(kept),
                None => self.hold(position.peer),
            }
        }
        for position in from {
            self.release(position.peer);
        }
    }

    /// Keeps `peer` in the set, now or once it answers, until a matching [`Ring::release`].
    pub(super) fn hold(&mut self, peer: Peer) {
        *self.holds.entry(peer).or_default() += 1;
    }

    pub(super) fn release(&mut self, peer: Peer) {
        let holds = self.holds.get_mut(&peer).expect("a peer is released once for each hold");
        *holds -= 1;
        if *holds == 0 {
            self.holds.remove(&peer);
            if peer != self.me {
                self.erase(peer);
            }
        }
    }

    pub(super) fn set_round_trip(&mut self, peer: Peer, round_trip: Option<Duration>) {
        let Some(known) = self.peers.get_mut(&peer) else { return };
        if let Some(old) = std::mem::replace(&mut known.round_trip, round_trip) {
            self.round_trip_sum -= old;
            self.round_trip_count -= 1;
        }
        if let Some(new) = round_trip {
            self.round_trip_sum += new;
            self.round_trip_count += 1;
        }
    }
}

/// The first position of each of the first `count` peers. One peer's positions fail together, so a
/// list that had two of them would be no safer for it.
fn first_distinct(mut positions: impl Iterator<Item = Position>, count: usize) -> Vec<Position> {
    let mut list: Vec<Position> = Vec::with_capacity(count);
    while list.len() < count
        && let Some(position) = positions.next()
    {
        if list.iter().all(|listed| listed.peer != position.peer) {
            list.push(position);
        }
    }
    list
}
