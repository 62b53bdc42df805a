//! Where one peer sends a lookup.
//!
//! ```text
//! n.find_successor(id)                         n.closest_preceding_node(id)
//!     if id ∈ (n, successor]                       for i = m downto 1
//!         return successor                             if finger[i] ∈ (n, id)
//!     else                                                 return finger[i]
//!         n' = closest_preceding_node(id)          return n
//!         return n'.find_successor(id)
//! ```
//!
//! The paper's lookup ends at the target's predecessor, which names its successor. Ours goes one hop
//! further, to the successor itself. So an answer comes from a peer that is alive, and that has the
//! best word on who precedes it. [`hops`](super::hops) carries a lookup from one peer to the next.
//!
//! Only a textbook ring uses `closest_preceding_node`. The default is [`proximity::quickest_hop`].

use super::{
    contacts::Contacts,
    fingers::Fingers,
    message::{Lookup, Phase, TableEntry},
    position::{Neighbourhood, Position},
    proximity,
    ring::Ring,
};
use crate::{Id, Peer, Routing, io::Io, liveness::Liveness};

/// All that a lookup is routed by.
#[derive(Clone, Copy)]
pub(super) struct Tables<'a> {
    pub ring: &'a Ring,
    pub fingers: &'a Fingers,
    pub contacts: &'a Contacts,
    pub liveness: &'a Liveness,
}

pub(super) enum Next {
    /// Our position at this id is the target's successor.
    Arrived(Id),
    /// Ask this position, in this phase.
    Ask(Position, Phase),
}

/// One peer's step of the paper's `find_successor`. `failed` have not taken this lookup, and are
/// passed over, as the paper's section on failures has it.
pub(super) fn find_successor(
    io: &Io,
    tables: Tables,
    lookup: &Lookup,
    failed: &[Peer],
) -> Option<Next> {
    let Tables { ring, liveness, .. } = tables;
    let target = lookup.target;
    let successor = ring.clockwise(target).find(|position| !failed.contains(&position.peer))?;

    if successor.peer == io.me {
        // Before we answer in the place of a peer that only we have tried, it gets a second try.
        let first = ring.clockwise(target).next()?;
        let tries = failed.iter().filter(|&&peer| peer == first.peer).count();
        return Some(match (lookup.phase, tries) {
            (Phase::Approaching, 1) => Next::Ask(first, Phase::Closing),
            _ => Next::Arrived(successor.id),
        });
    }

    // A peer that is late with an answer may still be the successor, so only the approach avoids it.
    let is_usable = |position: &Position| {
        !failed.contains(&position.peer) && !liveness.is_late(io, position.peer)
    };
    let nearer = match (lookup.phase, io.settings.routing) {
        (Phase::Closing, _) => None,
        (Phase::Approaching, Routing::Textbook) => {
            closest_preceding_node(io.me, tables, target, is_usable)
        }
        (Phase::Approaching, Routing::Tuned) => {
            proximity::quickest_hop(ring, target, lookup.hops, is_usable)
        }
    };
    Some(match nearer {
        Some(position) => Next::Ask(position, Phase::Approaching),
        // The paper's `id ∈ (n, successor]`: our lists show the target, or nobody usable is nearer.
        None => Next::Ask(successor, Phase::Closing),
    })
}

/// The paper's `closest_preceding_node`, over the successor lists as well as the fingers, as it
/// recommends. `None` stands for its `return n`.
fn closest_preceding_node(
    me: Peer,
    Tables { ring, fingers, .. }: Tables,
    target: Id,
    is_usable: impl Fn(&Position) -> bool,
) -> Option<Position> {
    // We know more positions than these, which a textbook lookup does without.
    let is_in_the_papers_tables = |position: &Position| {
        ring.neighbourhoods().iter().any(|lists| lists.successors.contains(position))
            || fingers.iter().any(|finger| finger.position == Some(*position))
    };
    let mut back_to_us = ring.counterclockwise(target).take_while(|position| position.peer != me);
    back_to_us.find(|position| is_usable(position) && is_in_the_papers_tables(position))
}

impl Tables<'_> {
    /// The paper's `n'`: the member to which a client or a joiner hands a lookup of `target`.
    pub fn way_in(self, io: &Io, target: Id, failed: &[Peer]) -> Option<Peer> {
        let known = self.ring.clockwise(target).map(|position| position.peer);
        let mut untried =
            known.chain(self.contacts.ways_in()).filter(|peer| !failed.contains(peer));
        let answers =
            |&peer: &Peer| !self.liveness.is_down(peer) && !self.liveness.is_late(io, peer);
        untried.clone().find(answers).or_else(|| untried.next())
    }

    /// How we know `position`, and in which of our positions' tables, for a trace.
    pub fn entry_of(self, position: Position) -> (Id, TableEntry) {
        let lists = || self.ring.neighbourhoods().iter();
        let nearest_in = |pick: fn(&Neighbourhood) -> &[Position]| {
            let rank = |lists| pick(lists).iter().position(|&entry| entry == position);
            lists().filter_map(|lists| Some((rank(lists)? + 1, lists.id))).min()
        };
        if let Some((rank, from)) = nearest_in(|lists| &lists.successors) {
            (from, TableEntry::Successor(rank))
        } else if let Some(finger) = self.fingers.pointing_at(position) {
            (finger.from, TableEntry::Finger(finger.turns))
        } else if let Some((rank, from)) = nearest_in(|lists| &lists.predecessors) {
            (from, TableEntry::Predecessor(rank))
        } else {
            // It is in no one position's table, and took the lookup nearer than all of them.
            let nearest = lists().map(|lists| lists.id).min_by_key(|id| id.distance(position.id));
            (nearest.unwrap_or(position.id), TableEntry::FreeFinger)
        }
    }
}
