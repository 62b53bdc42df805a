//! A ring that starts with all of its peers, whose positions are dealt out ahead.
//!
//! Joiners weigh the ring one after another, which takes minutes for a thousand. Testnets and the
//! lab need no history, so they start where that would end.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::SliceRandom};

use crate::{Id, Peer, Position, Profile, Routing, Settings, Zone};

/// The positions of so many `peers`, which the `seed` decides.
///
/// Those of a textbook ring are random, as in the paper, and those of a numbered one random
/// numbers, as long as there are enough. Others are evenly spaced, in rounds that have each peer once.
pub fn deal(settings: &Settings, peers: usize, seed: u64) -> Vec<Vec<Id>> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    if let Some(bits) = settings.bits {
        let numbers = rand::seq::index::sample(&mut rng, 1 << bits, peers.min(1 << bits));
        let position = |number| settings.notation().position(number as u32).into_iter().collect();
        return numbers.into_iter().sorted().map(position).collect();
    }
    let mut dealt = vec![Vec::new(); peers];
    let mut order = (0..peers).collect_vec();
    let gap = u128::MAX / (peers * settings.positions).max(1) as u128;
    let mut next = Id::from(rng.random::<u128>());
    for _ in 0..settings.positions {
        order.shuffle(&mut rng);
        for &peer in &order {
            next = match settings.routing {
                Routing::Textbook => Id::from(rng.random::<u128>()),
                Routing::Tuned => next.plus(gap),
            };
            dealt[peer].push(next);
        }
    }
    dealt.into_iter().update(|positions| positions.sort()).collect()
}

/// The plan that all who [found a ring together](crate::Core::found_together) are given. Their
/// sectors do not overlap, so each can make the first views of its own without asking anyone.
pub struct Founders {
    /// Names their common lineage.
    pub(crate) nonce: u32,
    pub(crate) profiles: BTreeMap<Peer, Arc<Profile>>,
    ring: Vec<Position>,
}

impl Founders {
    /// Each peer with its positions, of which no two may be the same.
    pub fn new(nonce: u32, peers: impl IntoIterator<Item = (Peer, Vec<Id>)>) -> Founders {
        let profiles: BTreeMap<_, _> =
            peers.into_iter().map(|(peer, at)| (peer, Arc::new(Profile::at(at, 1.0)))).collect();
        let positions = profiles.iter().flat_map(|(&peer, profile)| {
            profile.positions.iter().map(move |&id| Position { id, peer })
        });
        Founders { nonce, ring: positions.sorted().collect(), profiles }
    }

    /// The peers that belong in the lists of `me`.
    pub(crate) fn neighbours(
        &self,
        me: Peer,
        settings: &Settings,
    ) -> impl Iterator<Item = (Peer, Arc<Profile>)> {
        // With zones, a list runs on until it has enough of each.
        let beyond = if me.zone() == Zone::NONE { 0 } else { 4 * settings.voters() };
        let length = settings.successors;
        let lists = self.profiles[&me].positions.iter().flat_map(move |&id| {
            let (before, after) = self.ring.split_at(self.ring.partition_point(|at| at.id < id));
            let others = after.iter().chain(before).map(|at| at.peer).filter(move |&p| p != me);
            others.clone().unique().take(length + beyond).chain(others.rev().unique().take(length))
        });
        lists.unique().map(|peer| (peer, self.profiles[&peer].clone()))
    }
}
