//! Chooses the positions that best even out the stored share per weight.
//!
//! The chooser sees only a sample: the positions around a few hundred candidates, and the loads
//! of the peers that those candidates would relieve.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{message::Load, replicas::replicas_along};
use crate::{
    Id, Peer, Position, Sector, Zone,
    chord::ring::{MAX_WINDOW, Ring},
    io::Io,
    turns,
};

/// How many sectors before a position can have it as a replica, when zones make peers be skipped.
const ZONED_REACH: usize = 8;

impl Load {
    /// Summed over peers, this is least when all have the same share per weight. The cube makes
    /// the fullest peers count most.
    fn strain(self, extra: f64) -> f64 {
        self.weight * ((self.share + extra) / self.weight).powi(3)
    }
}

/// The share of the ring of which we should be a replica.
pub(super) fn stored_share(io: &Io, ring: &Ring) -> f64 {
    let mut share = 0.0;
    for own in ring.neighbourhoods() {
        let mut upto = own.id;
        for before in ring.counterclockwise(own.id).take(MAX_WINDOW) {
            let peers = ring.clockwise(upto).map(|position| position.peer);
            if replicas_along(peers, io.settings.replicas).contains(&io.me) {
                share += Sector { after: before.id, upto }.turns();
            } else if io.me.zone() == Zone::NONE && before.peer.zone() == Zone::NONE {
                // With no zones no peer is skipped, so no earlier sector can be ours.
                break;
            }
            if before.peer == io.me {
                break;
            }
            upto = before.id;
        }
    }
    share
}

pub(super) struct Sample {
    me: Peer,
    replicas: usize,
    /// In order, ours included.
    ring: Vec<Position>,
    candidates: Vec<Id>,
    /// The mean share per weight, once we have ours.
    mean_load: f64,
    pub loads: BTreeMap<Peer, Load>,
}

impl Sample {
    pub fn new(
        me: Peer,
        replicas: usize,
        ring: BTreeSet<Position>,
        mut candidates: Vec<Id>,
    ) -> Sample {
        // They were found in about the order of their ids; their low bits are in no order.
        candidates.sort_by_key(|&id| u128::from(id) as u64);
        Sample {
            me,
            replicas,
            ring: ring.into_iter().collect(),
            candidates,
            mean_load: 0.0,
            loads: BTreeMap::new(),
        }
    }

    /// The peers whose load our choice can change.
    pub fn affected(&self) -> BTreeSet<Peer> {
        let ids = self.candidates.iter().copied().chain(self.own());
        let successors =
            ids.flat_map(|id| replicas_along(self.peers_from(self.index(id)), self.replicas + 1));
        successors.filter(|&peer| peer != self.me).collect()
    }

    /// Takes or gives up positions until we have `count`, then moves at most `moves` of them.
    pub fn choose(&mut self, own: Load, count: usize, moves: usize) -> Vec<Id> {
        self.loads.insert(self.me, own);
        let total = |part: fn(&Load) -> f64| self.loads.values().map(part).sum::<f64>();
        self.mean_load = total(|load| load.share) / total(|load| load.weight);
        let held = self.own().count();
        // Until there are more peers than replicas, each stores everything wherever it sits.
        if held == 0 && self.loads.len() <= self.replicas {
            return self.candidates.iter().copied().take(count).sorted().collect();
        }
        for left in (0..count.saturating_sub(held)).rev() {
            // Leave room for the positions still to come, or the first would take it all.
            let reserved = self.fair_share() * left as f64 / count as f64;
            self.shift(self.me, reserved);
            let best = self.best_candidate();
            self.shift(self.me, -reserved);
            if let Some((_, id)) = best {
                self.add(id);
            }
        }
        while self.own().count() > count {
            let own: Vec<Id> = self.own().collect();
            let gains = own.into_iter().map(|id| (self.without(id, |sample| sample.cost(id)), id));
            let (_, worst) = gains.max_by(|a, b| a.0.total_cmp(&b.0)).expect("we have positions");
            self.remove(worst);
        }
        if held == 0 {
            // A joiner holds no data yet, so trying again is free.
            for id in self.own().collect::<Vec<_>>() {
                if let Some((_, to)) = self.best_move(id) {
                    self.relocate(id, to);
                }
            }
        }
        for _ in 0..moves {
            let own: Vec<Id> = self.own().collect();
            let options = own.into_iter().filter_map(|id| Some((self.best_move(id)?, id)));
            let Some(((_, to), from)) = options.max_by(|a, b| a.0.0.total_cmp(&b.0.0)) else {
                break;
            };
            self.relocate(from, to);
        }
        self.own().collect()
    }

    fn own(&self) -> impl Iterator<Item = Id> {
        self.ring.iter().filter(|position| position.peer == self.me).map(|position| position.id)
    }

    fn fair_share(&self) -> f64 {
        self.loads[&self.me].weight * self.mean_load
    }

    /// Where our position at `id` would do more good, and how much more.
    fn best_move(&mut self, id: Id) -> Option<(f64, Id)> {
        self.without(id, |sample| {
            let (cost, to) = sample.best_candidate()?;
            let gain = sample.cost(id) - cost;
            (gain > 0.0).then_some((gain, to))
        })
    }

    fn best_candidate(&self) -> Option<(f64, Id)> {
        let free =
            |&id: &Id| self.ring.get(self.index(id)).is_none_or(|position| position.id != id);
        let costs = self.candidates.iter().copied().filter(free).map(|id| (self.cost(id), id));
        costs.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// How the ring's strain would change if we took a position at `id`.
    fn cost(&self, id: Id) -> f64 {
        let change = |(peer, share): (Peer, f64)| {
            // A peer that did not answer is taken to be like us at our fair share.
            let unknown = || Load { share: self.fair_share(), ..self.loads[&self.me] };
            let load = self.loads.get(&peer).copied().unwrap_or_else(unknown);
            load.strain(share) - load.strain(0.0)
        };
        // A large sector moves only as a whole, so its holders could never be relieved a little.
        // Splitting it counts as much as evening out the same difference between two peers.
        let index = self.index(id);
        let length = self.ring.len().max(1);
        let side = |index: usize| {
            self.ring.get(index % length).map_or(0.0, |end| turns(end.id.distance(id)))
        };
        let split = 6.0 * self.mean_load * side(index) * side(index + length - 1);
        self.effect(id).into_iter().map(change).sum::<f64>() - split
    }

    /// The share that each peer would gain or lose if we took a position at `id`.
    fn effect(&self, id: Id) -> Vec<(Peer, f64)> {
        let index = self.index(id);
        let length = self.ring.len();
        let mut effect = vec![(self.me, 0.0)];
        let mut upto = id;
        let reach = if self.me.zone() == Zone::NONE { 8 * self.replicas } else { ZONED_REACH };
        for back in 0..length.min(reach) {
            let first = index + length - back;
            let after = self.ring[(first - 1) % length].id;
            let peers = self.peers_from(first);
            let with_us = peers.clone().take(back).chain([self.me]).chain(peers.clone().skip(back));
            let old = replicas_along(peers, self.replicas);
            let new = replicas_along(with_us, self.replicas);
            if new.contains(&self.me) && !old.contains(&self.me) {
                let share = Sector { after, upto }.turns();
                effect[0].1 += share;
                for &loser in old.iter().filter(|peer| !new.contains(peer)) {
                    match effect.iter_mut().find(|(peer, _)| *peer == loser) {
                        Some((_, lost)) => *lost -= share,
                        None => effect.push((loser, -share)),
                    }
                }
            } else if !new.contains(&self.me) && self.me.zone() == Zone::NONE {
                break;
            }
            upto = after;
        }
        effect
    }

    fn without<T>(&mut self, id: Id, look: impl FnOnce(&Sample) -> T) -> T {
        self.remove(id);
        let seen = look(self);
        self.add(id);
        seen
    }

    fn relocate(&mut self, from: Id, to: Id) {
        self.remove(from);
        self.add(to);
    }

    fn add(&mut self, id: Id) {
        for (peer, share) in self.effect(id) {
            self.shift(peer, share);
        }
        self.ring.insert(self.index(id), Position { id, peer: self.me });
    }

    fn remove(&mut self, id: Id) {
        self.ring.retain(|&position| position != Position { id, peer: self.me });
        for (peer, share) in self.effect(id) {
            self.shift(peer, -share);
        }
    }

    fn shift(&mut self, peer: Peer, share: f64) {
        self.loads.entry(peer).and_modify(|load| load.share += share);
    }

    fn index(&self, id: Id) -> usize {
        self.ring.partition_point(|position| position.id < id)
    }

    fn peers_from(&self, index: usize) -> impl Iterator<Item = Peer> + Clone {
        let (before, after) = self.ring.split_at(index % self.ring.len().max(1));
        after.iter().chain(before).map(|position| position.peer)
    }
}
