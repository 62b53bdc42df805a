//! The paper's nodes, and the entries of their tables.

use std::{fmt, sync::Arc};

use crate::{Id, Peer};

/// A point on the ring and the peer that sits there: a node of the paper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The point.
    pub id: Id,
    /// The peer.
    pub peer: Peer,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}@{:?}", self.peer, self.id)
    }
}

/// Where one peer sits, in its own words.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// Counts its moves, so that a late message cannot undo a newer one.
    pub(crate) serial: u64,
    /// Its positions, in order.
    pub positions: Vec<Id>,
    /// Its size relative to other peers. Chord only carries this along.
    pub weight: f64,
    /// The peer whose positions it took over.
    pub replaces: Option<Peer>,
}

impl Profile {
    /// That of a peer which has never moved.
    pub(crate) fn at(mut positions: Vec<Id>, weight: f64) -> Profile {
        positions.sort();
        Profile { serial: 0, positions, weight, replaces: None }
    }
}

/// The lists of one position: the nearest distinct peers on each side, each at its nearest position.
///
/// The paper's `predecessor` and `successor` are the first of each. It has a list only of successors.
/// With one each way, whoever a joiner lists also lists the joiner, which makes a join quick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbourhood {
    /// The position.
    pub id: Id,
    /// Nearest first.
    pub predecessors: Vec<Position>,
    /// Nearest first.
    pub successors: Vec<Position>,
    /// Further successors, which the layer above has asked for.
    pub beyond: Vec<Position>,
    /// `None` if the lists are not full, and so hold every peer.
    pub(crate) reach: Option<Reach>,
}

/// How far a position's lists go. Every position within that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reach {
    pub back: u128,
    pub ahead: u128,
}

impl Neighbourhood {
    pub(crate) fn positions(&self) -> impl Iterator<Item = Position> {
        self.predecessors.iter().chain(&self.successors).chain(&self.beyond).copied()
    }

    /// Whether the lists show the successor of `id`.
    pub(super) fn reaches(&self, id: Id) -> bool {
        self.reach.is_none_or(|Reach { back, ahead }| {
            id.clockwise_to(self.id) < back || self.id.clockwise_to(id) <= ahead
        })
    }

    /// The paper's `successor` and `predecessor`.
    pub(super) fn nearest(&self) -> [Option<Position>; 2] {
        [self.successors.first().copied(), self.predecessors.first().copied()]
    }
}

/// One entry of a finger table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Finger {
    /// The position whose table it is in.
    pub from: Id,
    /// The point that it aims at: the paper's `n + 2^(k-1)`.
    pub target: Id,
    /// How far that is as a fraction of the ring; negative is counterclockwise.
    pub turns: f64,
    /// The successor of that point, once it has been looked up.
    pub position: Option<Position>,
}

/// A peer that we keep trying: a neighbour that stopped answering, or one that may be in another ring.
#[derive(Clone, Debug)]
pub struct Lost {
    /// The peer.
    pub peer: Peer,
    /// Where it sat, if it was our neighbour.
    pub profile: Option<Arc<Profile>>,
}
