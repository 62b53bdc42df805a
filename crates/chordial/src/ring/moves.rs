//! What has changed hands between two looks at a ring.

use chordial_core::{Peer, View};
use serde::Serialize;

use super::snapshot::Ring;
use crate::{Member, Range, serialize};

/// One copy of a range that a peer has gained.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Move {
    /// The ids.
    #[serde(serialize_with = "serialize::range")]
    pub range: Range,
    /// The peer that had that copy, or else the owner that has made a new one.
    pub from: Member,
    /// The peer that has it now.
    pub to: Member,
    /// Whether `from` still has a copy.
    pub kept: bool,
    /// The keys in the range, if both looks were [audits](crate::Node::audit).
    pub keys: u64,
}

impl Ring {
    /// The copies that peers have gained since the ring was as `before`, in the order of their ids.
    pub fn moves_since(&self, before: &Ring) -> Vec<Move> {
        let mut moves = Vec::new();
        for new in &self.survey.views {
            let earlier = &before.survey.views;
            let first = earlier.partition_point(|old| old.range.last() < new.range.first());
            for old in &earlier[first..] {
                let Some(range) = old.range.overlap(new.range) else { break };
                // A join cuts a range and a leave cuts none, so one of the two is just this piece.
                let keys = match (old.range == range, new.range == range) {
                    (true, false) => before.keys_in(old),
                    (_, true) => self.keys_in(new),
                    (false, false) => before.keys_in(old).min(self.keys_in(new)),
                };
                let mut losers = old.replicas.iter().filter(|peer| !new.replicas.contains(peer));
                for gainer in new.replicas.iter().filter(|peer| !old.replicas.contains(peer)) {
                    let loser: Option<Peer> = losers.next().copied();
                    let from = before.members[&loser.unwrap_or(old.owner())].clone();
                    let to = self.members[gainer].clone();
                    moves.push(Move { range, from, to, kept: loser.is_none(), keys });
                }
            }
        }
        moves
    }

    fn keys_in(&self, view: &View) -> u64 {
        let count = |&replica: &Peer| {
            let held = self.survey.holdings(replica, view.range);
            held.filter(|held| view.range.covers(held.view.range))
                .filter_map(|held| Some(held.summary?.keys))
                .sum()
        };
        view.replicas.iter().map(count).max().unwrap_or(0)
    }
}
