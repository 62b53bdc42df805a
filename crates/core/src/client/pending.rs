//! One request that has not ended yet.

use std::time::Duration;

use crate::{
    Epoch, Failure, Id, Leg, Op, Peer, RequestId, SentBy, Time, View, io::Io, liveness::Liveness,
    ops::Request,
};

pub(super) enum Stage {
    Locating,
    Sent {
        to: Peer,
        by: SentBy,
    },
    Paused,
    /// Waiting for the answer to another read of the same key.
    Sharing,
}

/// What to report if time runs out.
pub(super) struct Obstacle {
    pub failure: Failure,
    pub since: Time,
}

pub(super) struct Pending {
    pub target: Id,
    pub op: Op,
    pub stage: Stage,
    pub since: Time,
    pub deadline: Time,
    pub setbacks: u32,
    pub obstacle: Option<Box<Obstacle>>,
    pub route: Vec<Leg>,
}

impl Pending {
    pub fn new(target: Id, op: Op, now: Time, timeout: Duration) -> Pending {
        Pending {
            target,
            op,
            stage: Stage::Sharing,
            since: now,
            deadline: now + timeout,
            setbacks: 0,
            obstacle: None,
            route: Vec::new(),
        }
    }

    pub fn send(&mut self, io: &mut Io, id: RequestId, to: Peer, assumed: Epoch, by: SentBy) {
        self.stage = Stage::Sent { to, by };
        self.since = io.now;
        io.send(to, Request { id, target: self.target, assumed, op: self.op.clone() });
    }

    /// The owner, or for a stale read each peer in turn that may have a copy.
    pub fn pick(&self, liveness: &Liveness, view: &View) -> Peer {
        if !matches!(self.op, Op::GetStale) {
            return view.owner();
        }
        let reachable = view.peers().filter(|&peer| !liveness.is_down(peer));
        reachable.cycle().nth(self.setbacks as usize % 64).unwrap_or(view.owner())
    }

    pub fn is_sent_to(&self, peer: Peer) -> bool {
        matches!(self.stage, Stage::Sent { to, .. } if to == peer)
    }

    pub fn is_fresh(&self, io: &Io) -> bool {
        self.obstacle.is_none()
            && io.now < self.deadline
            && io.now - self.since < io.timings.request_probe
    }
}
