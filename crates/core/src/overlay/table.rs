//! Everything one peer knows of the ring: some peers, each with all of its positions.
//!
//! Successor and predecessor lists are not kept by hand as in the paper; they are read off this
//! table. A peer enters it only by answering in person, which is Zave's rule, so a dead peer
//! cannot circulate in other peers' lists. It stays while a list or a finger uses it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::positions::{Position, PositionSet};
use crate::{Id, Peer, Placement, Sector, Settings, Time, Zone, id::turns, placement};

/// The most successors that are kept only for their zone.
const MAX_BEYOND: usize = 12;
/// The most positions to each side that a lookup's answer describes.
const MAX_WINDOW: usize = 24;

/// A member's claim on the ring.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// Counts its moves, so that a late message cannot undo a newer one.
    pub(crate) serial: u64,
    /// Its positions, in order.
    pub positions: Vec<Id>,
    /// Its share of the data, relative to other peers.
    pub weight: f64,
    /// The peer whose positions it took over.
    pub replaces: Option<Peer>,
}

/// The nearest distinct peers on each side of a point, each at its nearest position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbourhood {
    /// The point.
    pub id: Id,
    /// Nearest first.
    pub predecessors: Vec<Position>,
    /// Nearest first.
    pub successors: Vec<Position>,
    /// Further successors, from zones of which the list has too few for a set of voters.
    pub beyond: Vec<Position>,
    /// How far back and ahead the lists go, with every position in between known. Nothing if they
    /// are short, and so hold every peer.
    #[serde(skip)]
    reach: Option<(u128, u128)>,
}

impl Neighbourhood {
    pub(crate) fn positions(&self) -> impl Iterator<Item = Position> {
        self.predecessors.iter().chain(&self.successors).chain(&self.beyond).copied()
    }
}

/// How the neighbourhood of one of our own positions changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    /// Somewhere past the nearest neighbours.
    Further,
    /// A new nearest neighbour.
    Nearest,
    /// It is new, or lost a peer, so its far end may now be wrong.
    Unsure,
}

struct Known {
    profile: Arc<Profile>,
    learned: Time,
    round_trip: Option<Duration>,
}

pub(super) struct Table {
    me: Peer,
    settings: Settings,
    /// The positions of all known peers, and our own once they are published.
    positions: PositionSet,
    peers: HashMap<Peer, Known>,
    /// How many of those peers each zone has.
    zones: BTreeMap<Zone, usize>,
    uses: HashMap<Peer, u32>,
    /// Replaced peers, each with its replacement.
    replaced: HashMap<Peer, Peer>,
    /// Around our positions, published or intended, in order.
    homes: Vec<Neighbourhood>,
    pub changes: Vec<(Id, Change)>,
    round_trips: (Duration, u32),
}

impl Table {
    pub fn new(me: Peer, settings: Settings) -> Table {
        Table {
            me,
            settings,
            positions: PositionSet::new(),
            peers: HashMap::default(),
            zones: BTreeMap::new(),
            uses: HashMap::default(),
            replaced: HashMap::default(),
            homes: Vec::new(),
            changes: Vec::new(),
            round_trips: (Duration::ZERO, 0),
        }
    }

    /// All positions once round, starting at `id`.
    pub fn clockwise(&self, id: Id) -> impl Iterator<Item = Position> + Clone {
        self.positions.clockwise(id)
    }

    /// All positions once round, starting just before `id`.
    pub fn counterclockwise(&self, id: Id) -> impl Iterator<Item = Position> + Clone {
        self.positions.clockwise(id).rev()
    }

    pub fn homes(&self) -> &[Neighbourhood] {
        &self.homes
    }

    pub fn home(&self, id: Id) -> Option<&Neighbourhood> {
        Some(&self.homes[self.homes.binary_search_by_key(&id, |home| home.id).ok()?])
    }

    /// The other peers in the table.
    #[expect(clippy::disallowed_methods, reason = "they are put in order")]
    pub fn peers(&self) -> BTreeSet<Peer> {
        self.peers.keys().copied().filter(|&peer| peer != self.me).collect()
    }

    pub fn peer_count(&self) -> usize {
        self.peers.len() - usize::from(self.peers.contains_key(&self.me))
    }

    pub fn profile(&self, peer: Peer) -> Option<&Arc<Profile>> {
        Some(&self.peers.get(&peer)?.profile)
    }

    pub fn has(&self, position: Position) -> bool {
        self.positions.contains(position)
    }

    pub fn round_trip(&self, peer: Peer) -> Option<Duration> {
        self.peers.get(&peer)?.round_trip
    }

    pub fn mean_round_trip(&self) -> Duration {
        self.round_trips.0 / self.round_trips.1.max(1)
    }

    /// The mean length of one list as a fraction of the ring, unless the lists hold every peer.
    pub fn list_turns(&self) -> Option<f64> {
        let reaches = self.homes.iter().map(|home| home.reach);
        let total: Option<f64> = reaches.map(|r| r.map(|(a, b)| turns(a) + turns(b))).sum();
        total.filter(|&total| total > 0.0).map(|total| total / (2 * self.homes.len()) as f64)
    }

    /// Whether our lists show every position around `id`.
    pub fn reaches(&self, id: Id) -> bool {
        self.homes.iter().any(|home| self.home_reaches(home, id))
    }

    fn home_reaches(&self, home: &Neighbourhood, id: Id) -> bool {
        home.reach.is_none_or(|(back, ahead)| {
            id.clockwise_to(home.id) < back || home.id.clockwise_to(id) <= ahead
        })
    }

    fn home_wants(&self, home: &Neighbourhood, position: Position) -> bool {
        let wanted_for_its_zone = || {
            let distance = home.id.clockwise_to(position.id);
            let nearer = home.successors.iter().chain(&home.beyond).filter(|other| {
                other.peer.zone() == position.peer.zone()
                    && home.id.clockwise_to(other.id) < distance
            });
            nearer.count() < self.quota(position.peer.zone())
        };
        self.home_reaches(home, position.id)
            || self.is_zoned(position.peer) && wanted_for_its_zone()
    }

    /// Whether `position` would change one of our lists.
    pub fn wants(&self, position: Position) -> bool {
        position.peer != self.me
            && self.homes.iter().any(|home| self.home_wants(home, position))
            && !self.has(position)
            && !self.replaced.contains_key(&position.peer)
    }

    fn is_zoned(&self, peer: Peer) -> bool {
        self.me.zone() != Zone::NONE || peer.zone() != Zone::NONE
    }

    /// The most voters of one view that can be in `zone`.
    fn quota(&self, zone: Zone) -> usize {
        if zone == Zone::NONE {
            self.settings.voters()
        } else {
            (self.settings.voters() / 2).max(1)
        }
    }

    /// The neighbourhood of `asker`'s position at `id`, as far as this table knows it.
    pub fn around(&self, id: Id, asker: Peer) -> Neighbourhood {
        let length = self.settings.successors;
        let mut ahead = self.clockwise(id).filter(|position| position.peer != asker);
        let back = self.counterclockwise(id).filter(|position| position.peer != asker);
        let successors = first_distinct(ahead.by_ref(), length);
        let mut beyond = Vec::new();
        if successors.iter().any(|position| self.is_zoned(position.peer)) {
            let mut listed: Vec<Peer> = successors.iter().map(|position| position.peer).collect();
            let lacks = |listed: &[Peer], zone| {
                listed.iter().filter(|peer| peer.zone() == zone).count() < self.quota(zone)
            };
            let mut zones: Vec<Zone> =
                self.zones.iter().filter(|(_, count)| **count > 0).map(|(&zone, _)| zone).collect();
            zones.retain(|&zone| lacks(&listed, zone));
            while !zones.is_empty()
                && beyond.len() < MAX_BEYOND
                && let Some(position) = ahead.next()
            {
                if zones.contains(&position.peer.zone()) && !listed.contains(&position.peer) {
                    listed.push(position.peer);
                    beyond.push(position);
                    zones.retain(|&zone| lacks(&listed, zone));
                }
            }
        }
        let predecessors = first_distinct(back, length);
        let ends = predecessors.get(length - 1).zip(successors.get(length - 1));
        let reach = ends.map(|(back, ahead)| (back.id.clockwise_to(id), id.clockwise_to(ahead.id)));
        Neighbourhood { id, predecessors, successors, beyond, reach }
    }

    /// Every position, in both directions, within the lists of our position `home`.
    pub fn window(&self, home: &Neighbourhood) -> Vec<Position> {
        let (back, ahead) = home.reach.unwrap_or((u128::MAX, u128::MAX));
        let back =
            self.counterclockwise(home.id).take_while(|p| p.id.clockwise_to(home.id) <= back);
        let ahead = self.clockwise(home.id).take_while(|p| home.id.clockwise_to(p.id) <= ahead);
        back.take(MAX_WINDOW).chain(ahead.take(MAX_WINDOW)).collect()
    }

    pub fn placement(&self, home: &Neighbourhood) -> Placement {
        let after = self.counterclockwise(home.id).next().map_or(home.id, |position| position.id);
        let followers = home.successors.iter().chain(&home.beyond).map(|position| position.peer);
        let peers = std::iter::once(self.me).chain(followers).collect();
        Placement { sector: Sector { after, upto: home.id }, peers }
    }

    /// The share of the ring of which we should be a replica.
    pub fn stored_share(&self) -> f64 {
        let mut share = 0.0;
        for home in &self.homes {
            let mut upto = home.id;
            for before in self.counterclockwise(home.id).take(MAX_WINDOW) {
                let peers = self.clockwise(upto).map(|position| position.peer);
                if placement::replicas_along(peers, self.settings.replicas).contains(&self.me) {
                    share += Sector { after: before.id, upto }.turns();
                } else if !self.is_zoned(before.peer) {
                    break;
                }
                if before.peer == self.me {
                    break;
                }
                upto = before.id;
            }
        }
        share
    }

    pub fn assert_invariants(&self) {
        for position in self.clockwise(Id::MIN) {
            let profile = self.profile(position.peer).expect("a position is that of a known peer");
            assert!(profile.positions.contains(&position.id), "a peer sits where it says");
        }
        for position in self.homes.iter().flat_map(Neighbourhood::positions) {
            assert!(self.has(position), "a list names only peers that have answered in person");
            assert!(self.uses.contains_key(&position.peer), "a listed peer is held");
        }
    }

    /// Sets the positions whose neighbourhoods we keep.
    pub fn set_homes(&mut self, ids: &BTreeSet<Id>) {
        let old = std::mem::take(&mut self.homes);
        self.homes = ids.iter().map(|&id| self.around(id, self.me)).collect();
        let listed: Vec<_> = self.homes.iter().flat_map(Neighbourhood::positions).collect();
        for position in listed {
            self.hold(position.peer);
        }
        for position in old.iter().flat_map(Neighbourhood::positions) {
            self.release(position.peer);
        }
        self.changes.extend(ids.iter().map(|&id| (id, Change::Unsure)));
    }

    /// Drops what we knew of `peer` before we `asked` it, if its answer is another `profile`.
    /// Serials cannot tell: they start anew when it rejoins, and go back when it crashes.
    pub fn correct(&mut self, peer: Peer, profile: &Profile, asked: Time) {
        let is_outdated = |known: &Known| known.learned <= asked && *known.profile != *profile;
        if self.peers.get(&peer).is_some_and(is_outdated) {
            self.remove(peer);
        }
    }

    /// Takes in a peer that has just spoken for itself, if a list or a finger has use for it.
    pub fn insert(&mut self, peer: Peer, profile: Arc<Profile>, now: Time) {
        let known = self.peers.get(&peer).map(|known| known.profile.serial);
        if known >= Some(profile.serial) || self.replaced.contains_key(&peer) {
            return;
        }
        self.remove(peer);
        if let Some(replaced) = profile.replaces.filter(|&replaced| replaced != self.me) {
            self.remove(replaced);
        }
        let positions = || profile.positions.iter().map(|&id| Position { id, peer });
        let affected: Vec<usize> = (0..self.homes.len())
            .filter(|&home| positions().any(|p| self.home_wants(&self.homes[home], p)))
            .collect();
        if affected.is_empty() && peer != self.me && !self.uses.contains_key(&peer) {
            return;
        }
        for position in positions() {
            self.positions.insert(position);
        }
        *self.zones.entry(peer.zone()).or_default() += 1;
        self.replaced.extend(profile.replaces.map(|replaced| (replaced, peer)));
        self.peers.insert(peer, Known { profile, learned: now, round_trip: None });
        self.hold(peer);
        for home in affected {
            self.refresh(home, Change::Further);
        }
        self.release(peer);
    }

    pub fn remove(&mut self, peer: Peer) -> Option<Arc<Profile>> {
        let profile = self.erase(peer)?;
        for home in 0..self.homes.len() {
            if self.homes[home].positions().any(|position| position.peer == peer) {
                self.refresh(home, Change::Unsure);
            }
        }
        Some(profile)
    }

    fn erase(&mut self, peer: Peer) -> Option<Arc<Profile>> {
        self.set_round_trip(peer, None);
        let Known { profile, .. } = self.peers.remove(&peer)?;
        for &id in &profile.positions {
            self.positions.remove(Position { id, peer });
        }
        self.zones.entry(peer.zone()).and_modify(|count| *count -= 1);
        if let Some(replaced) = profile.replaces {
            self.replaced.remove(&replaced);
        }
        Some(profile)
    }

    fn refresh(&mut self, home: usize, mut change: Change) {
        let new = self.around(self.homes[home].id, self.me);

        let nearest = |home: &Neighbourhood| {
            (home.successors.first().copied(), home.predecessors.first().copied())
        };
        if change == Change::Further && nearest(&new) != nearest(&self.homes[home]) {
            change = Change::Nearest;
        }
        self.changes.push((new.id, change));
        let mut dropped: Vec<Position> = self.homes[home].positions().collect();
        for position in new.positions() {
            match dropped.iter().position(|&old| old == position) {
                Some(kept) => _ = dropped.swap_remove(kept),
                None => self.hold(position.peer),
            }
        }
        self.homes[home] = new;
        for position in dropped {
            self.release(position.peer);
        }
    }

    pub fn set_round_trip(&mut self, peer: Peer, round_trip: Option<Duration>) {
        let Some(known) = self.peers.get_mut(&peer) else { return };
        let (total, count) = &mut self.round_trips;
        if let Some(old) = std::mem::replace(&mut known.round_trip, round_trip) {
            *total -= old;
            *count -= 1;
        }
        if let Some(new) = round_trip {
            *total += new;
            *count += 1;
        }
    }

    /// Keeps `peer` in the table, now or once it answers, until a matching [`Table::release`].
    pub fn hold(&mut self, peer: Peer) {
        *self.uses.entry(peer).or_default() += 1;
    }

    pub fn release(&mut self, peer: Peer) {
        let uses = self.uses.get_mut(&peer).expect("released once for each hold");
        *uses -= 1;
        if *uses == 0 {
            self.uses.remove(&peer);
            if peer != self.me {
                self.erase(peer);
            }
        }
    }
}

/// The first position of each of the first `count` peers. One peer's positions fail together.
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
