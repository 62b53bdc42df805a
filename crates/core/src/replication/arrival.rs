//! A request that has reached a holder of its range, and the queue of those that must wait.

use std::collections::VecDeque;

use super::{hot::HotKeys, quorum::is_blocked, view::View};
use crate::{
    Op, Outcome, Peer, Time,
    io::Io,
    liveness::Liveness,
    ops::{Reply, Request},
};

const MAX_HELD: usize = 2048;
const MAX_HELD_BYTES: usize = 16 << 20;

pub(super) struct Arrival {
    pub from: Peer,
    pub at: Time,
    pub request: Request,
}

impl Arrival {
    pub fn reply(&self, io: &mut Io, reply: Reply) {
        io.send(self.from, reply.to(self.request.id));
    }

    /// Refuses for now, naming the peers that block the range if any do.
    pub fn defer(&self, io: &mut Io, liveness: &Liveness, view: &View) {
        let down = view.voters.iter().copied().filter(|&voter| liveness.is_down(voter));
        self.reply(
            io,
            if is_blocked(view, liveness) { Reply::Blocked(down.collect()) } else { Reply::Retry },
        );
    }

    /// Counts the request as served. The reply has the view too, if the sender assumed another.
    pub fn conclude(
        &self,
        io: &Io,
        hot_keys: &mut HotKeys,
        view: &View,
        outcome: Outcome,
    ) -> Reply {
        let Request { target, assumed, op, .. } = &self.request;
        let hot = match op {
            Op::List(_) => false,
            _ => hot_keys.count(io, *target),
        };
        Reply::Done { outcome, view: (*assumed != view.epoch).then(|| view.clone()), hot }
    }
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Held {
    queue: VecDeque<Arrival>,
    bytes: usize,
}

impl Held {
    /// Takes over what earlier views held.
    pub fn inherit(mut arrivals: Vec<Arrival>) -> Held {
        // Those of several coalesced views come one view after another.
        arrivals.sort_by_key(|arrival| arrival.at);
        let bytes = arrivals.iter().map(|arrival| arrival.request.op.size()).sum();
        Held { queue: arrivals.into(), bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Holds `arrival`, or sends it back if there is no room.
    pub fn push(&mut self, io: &mut Io, liveness: &Liveness, view: &View, arrival: Arrival) {
        if self.queue.len() >= MAX_HELD || self.bytes >= MAX_HELD_BYTES {
            return arrival.defer(io, liveness, view);
        }

        self.bytes += arrival.request.op.size();
        self.queue.push_back(arrival);
    }

    pub fn take(&mut self) -> Vec<Arrival> {
        std::mem::take(self).queue.into()
    }

    /// When the oldest is to be sent back.
    pub fn deadline(&self, io: &Io) -> Time {
        self.queue.front().map_or(Time::NEVER, |oldest| oldest.at + io.timings.hold)
    }

    pub fn return_overdue(&mut self, io: &mut Io, liveness: &Liveness, view: &View) {
        while self.deadline(io) <= io.now
            && let Some(arrival) = self.queue.pop_front()
        {
            self.bytes -= arrival.request.op.size();
            arrival.defer(io, liveness, view);
        }
    }
}
