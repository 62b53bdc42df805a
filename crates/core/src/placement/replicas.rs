//! Which peers should hold and vote for a sector, given the peers that follow it clockwise.

use crate::{LookupResult, Peer, Sector, Zone, chord::ring::Ring};

/// Chord's word on one sector. Replication takes it as a hint and no more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The ids that one position is the successor of.
    pub sector: Sector,
    /// The peer of that position, then distinct peers clockwise.
    pub peers: Vec<Peer>,
}

impl Placement {
    /// The sectors of our own positions.
    pub(crate) fn of_own(me: Peer, ring: &Ring) -> Vec<Placement> {
        let own = ring.own().into_iter().flat_map(|own| &own.positions);
        let placement = |&id| {
            let lists = ring.neighbourhood(id)?;
            let successors = lists.successors.iter().chain(&lists.beyond).map(|next| next.peer);
            Some(Placement {
                sector: ring.sector(id),
                peers: [me].into_iter().chain(successors).collect(),
            })
        };
        own.filter_map(placement).collect()
    }
}

impl From<LookupResult> for Placement {
    fn from(LookupResult { owner, sector, mut successors, .. }: LookupResult) -> Placement {
        successors.insert(0, owner.peer);
        Placement { sector, peers: successors }
    }
}

/// How many distinct peers to look at when only an estimate of the replicas is needed.
const ZONED_LOOKAHEAD: usize = 12;

/// The first of `peers` in each zone, then the first of the rest: `count` in all, if there are
/// that many. The owner comes first.
pub fn replicas(peers: &[Peer], count: usize) -> Vec<Peer> {
    let mut chosen = Vec::with_capacity(count);
    fill(&mut chosen, peers, count, 1);
    fill(&mut chosen, peers, count, usize::MAX);
    chosen
}

/// The `replicas`, then the first of `peers`: at most `count`. Given three zones or more, losing
/// any one of them leaves a majority.
pub fn voters(replicas: &[Peer], peers: &[Peer], count: usize) -> Vec<Peer> {
    let mut chosen = replicas.to_vec();
    let zones = (0..peers.len())
        .filter(|&index| in_zone(&peers[..index], peers[index].zone()) == 0)
        .count();
    if zones < 3 || count < 3 {
        fill(&mut chosen, peers, count, usize::MAX);
        return chosen;
    }
    fill(&mut chosen, peers, count, count / 2);
    let lopsided = |chosen: &[Peer]| {
        chosen.iter().any(|peer| 2 * in_zone(chosen, peer.zone()) >= chosen.len())
    };
    while chosen.len() > replicas.len().max(3) && lopsided(&chosen) {
        chosen.pop();
    }
    chosen
}

/// The replicas of a sector, from the peers of all positions clockwise from it.
pub fn replicas_along(clockwise: impl Iterator<Item = Peer>, count: usize) -> Vec<Peer> {
    let mut peers = Vec::with_capacity(count);
    let mut zones = 0;
    for peer in clockwise.take(16 * ZONED_LOOKAHEAD) {
        if !peers.contains(&peer) {
            zones += usize::from(in_zone(&peers, peer.zone()) == 0);
            peers.push(peer);
        }
        if zones >= count || peers.len() >= ZONED_LOOKAHEAD {
            break;
        }
    }
    if peers.len() <= count { peers } else { replicas(&peers, count) }
}

fn fill(chosen: &mut Vec<Peer>, peers: &[Peer], count: usize, per_zone: usize) {
    for &peer in peers {
        if chosen.len() < count
            && !chosen.contains(&peer)
            && in_zone(chosen, peer.zone()) < per_zone
        {
            chosen.push(peer);
        }
    }
}

/// A peer that names no zone shares it with nobody.
fn in_zone(peers: &[Peer], zone: Zone) -> usize {
    peers.iter().filter(|peer| peer.zone() == zone && zone != Zone::NONE).count()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_one_of_three_zones_can_fail(zones in prop::collection::vec(0..4u8, 3..12)) {
            prop_assume!(zones.iter().unique().count() >= 3);
            let peers: Vec<_> = (0..)
                .zip(&zones)
                .map(|(number, zone)| Peer::new(number, Zone::named(&zone.to_string())))
                .collect();
            let replicas = replicas(&peers, 3);
            let voters = voters(&replicas, &peers, 5);
            prop_assert_eq!(replicas[0], peers[0]);
            for peer in &peers {
                prop_assert!(in_zone(&replicas, peer.zone()) <= 1);
                prop_assert!(2 * in_zone(&voters, peer.zone()) < voters.len());
            }
        }
    }
}
