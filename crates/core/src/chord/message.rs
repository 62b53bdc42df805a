//! The paper's remote calls, each as a question and its answer.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::position::{Position, Profile};
use crate::{Id, Peer, RequestId, Sector, Time};

#[derive(Clone, Debug)]
pub(crate) enum Message {
    /// "Here is where I sit, if I am a member yet. Where do you?"
    Notify { profile: Option<Arc<Profile>>, sent: Time },
    /// "Here." It echoes the time of the question.
    Notified { profile: Option<Arc<Profile>>, echo: Time },
    /// "Whom do you know around my position?"
    Stabilize { at: Id },
    /// "These."
    Neighbours { at: Id, positions: Vec<Position> },
    /// "You list this peer, but it does not answer me."
    Doubt(Peer),
    /// One hop of a lookup, with a nonce for the answers.
    FindSuccessor(u64, Box<Lookup>),
    /// "I have it, so try no other."
    Taken(u64),
    /// "Try another."
    Declined(u64),
    /// The end of a lookup.
    Successor(u64, Box<LookupResult>),
    /// "Try another: I am in no ring, and have never met one."
    NoPlace(u64),
    /// "This target of your finger is no longer mine."
    FixFinger(Id),
}

/// A lookup on its way.
#[derive(Clone, Debug)]
pub(crate) struct Lookup {
    pub target: Id,
    /// The request that it serves, for logs.
    pub request: Option<RequestId>,
    pub reply_to: Peer,
    pub reply_nonce: u64,
    /// The first member that it reached. `None` while it comes from a client or a joiner.
    pub start: Option<Peer>,
    /// The position that the sender took the receiver to have.
    pub aimed_at: Option<Id>,
    pub phase: Phase,
    pub traced: bool,
    /// Its origin will point a finger at the successor, and wants to hear when that goes stale.
    pub for_finger: bool,
    pub hops: u8,
    /// How many peers on the way were silent, or declined.
    pub timeouts: u8,
    /// The peers that it has come through, from its origin on. The answer can go back that way.
    pub trail: Vec<Peer>,
    /// For the layer above at the successor. A detour may deliver it twice.
    pub payload: Option<Bytes>,
}

/// In each phase some distance shrinks with every hop, so no lookup loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Each hop is nearer to the target than the last.
    Approaching,
    /// Some peer's lists have shown the target. Each hop goes to its best known successor.
    Closing,
}

/// The answer to a lookup.
#[derive(Clone, Debug)]
pub struct LookupResult {
    /// The member at which the lookup started.
    pub start: Peer,
    /// The target's successor.
    pub owner: Position,
    /// The ids whose successor that is.
    pub sector: Sector,
    /// The peers in its successor list.
    pub successors: Vec<Peer>,
    /// How many messages it took to reach the owner.
    pub hops: u8,
    /// How many peers on the way failed to take it.
    pub timeouts: u8,
    /// Each hop, if the lookup was traced.
    pub path: Vec<Hop>,
    /// The consecutive positions around the owner's, from which a joiner makes its lists.
    pub(crate) window: Vec<Position>,
}

/// One message of a traced lookup.
#[derive(Clone, Debug)]
pub struct Hop {
    /// The position whose table chose it.
    pub from: Id,
    /// Where it went.
    pub to: Position,
    /// Why there.
    pub by: TableEntry,
    /// There and back, with any timeouts and without the later hops.
    pub time: Duration,
    /// The peers that were tried first, in vain.
    pub timed_out: Vec<Peer>,
}

/// The entry that chose a hop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableEntry {
    /// This entry of a successor list, counted from 1.
    Successor(usize),
    /// This entry of a predecessor list, counted from 1.
    Predecessor(usize),
    /// The finger that aims this fraction of the ring away; negative is counterclockwise.
    Finger(f64),
    /// Another position of a peer that is known through a list or a finger.
    FreeFinger,
}
