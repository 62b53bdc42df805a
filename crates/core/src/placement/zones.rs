//! Has Chord keep enough successors of every zone to choose a range's voters from.
//!
//! The nearest successors may all be in one zone. So each list runs on, skipping peers, until it has
//! as many of each zone as a set of voters can.

use std::collections::BTreeSet;

use crate::{Neighbourhood, Peer, Position, Settings, Zone, chord::ring::ListExtension};

/// The most successors that are kept only for their zone.
const MAX_BEYOND: usize = 12;

pub(crate) struct EveryZone {
    own: Zone,
    voters: usize,
}

impl EveryZone {
    pub fn new(me: Peer, settings: &Settings) -> EveryZone {
        EveryZone { own: me.zone(), voters: settings.voters() }
    }

    /// The most voters of one view that can be in `zone`.
    fn quota(&self, zone: Zone) -> usize {
        if zone == Zone::NONE { self.voters } else { (self.voters / 2).max(1) }
    }

    fn applies_to(&self, peer: Peer) -> bool {
        self.is_in_use() || peer.zone() != Zone::NONE
    }
}

impl ListExtension for EveryZone {
    fn is_in_use(&self) -> bool {
        self.own != Zone::NONE
    }

    fn pick(
        &self,
        list: &[Position],
        further: &mut dyn Iterator<Item = Position>,
        known: &mut dyn Iterator<Item = Peer>,
    ) -> Vec<Position> {
        let mut beyond = Vec::new();
        if !list.iter().any(|position| self.applies_to(position.peer)) {
            return beyond;
        }
        let mut listed: Vec<Peer> = list.iter().map(|position| position.peer).collect();
        let lacks = |listed: &[Peer], zone| {
            listed.iter().filter(|peer| peer.zone() == zone).count() < self.quota(zone)
        };
        let mut lacking: BTreeSet<Zone> = known.map(Peer::zone).collect();
        lacking.retain(|&zone| lacks(&listed, zone));
        while !lacking.is_empty()
            && beyond.len() < MAX_BEYOND
            && let Some(position) = further.next()
        {
            if lacking.contains(&position.peer.zone()) && !listed.contains(&position.peer) {
                listed.push(position.peer);
                beyond.push(position);
                lacking.retain(|&zone| lacks(&listed, zone));
            }
        }
        beyond
    }

    fn wants(&self, lists: &Neighbourhood, position: Position) -> bool {
        let zone = position.peer.zone();
        let distance = |other: &Position| lists.id.clockwise_to(other.id);
        let successors = lists.successors.iter().chain(&lists.beyond);
        let nearer = successors
            .filter(|other| other.peer.zone() == zone && distance(other) < distance(&position));
        self.applies_to(position.peer) && nearer.count() < self.quota(zone)
    }
}
