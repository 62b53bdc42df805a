//! A request that has reached a holder of its range, and the queue of those that must wait.

use std::collections::VecDeque;

use super::{Cx, View};
use crate::{
    Op, Outcome, Peer, Time,
    requests::{Reply, Request},
};

const MAX_HELD: usize = 2048;
const MAX_HELD_BYTES: usize = 16 << 20;

pub(super) struct Arrival {
    pub from: Peer,
    pub at: Time,
    pub request: Request,
}

impl Arrival {
    pub fn reply(&self, cx: &mut Cx, reply: Reply) {
        cx.io.send(self.from, reply.to(self.request.id));
    }

    /// Refuses for now, naming the peers that block the range if any do.
    pub fn defer(&self, cx: &mut Cx, view: &View) {
        self.reply(cx, view.blockers(cx.liveness).map_or(Reply::Retry, Reply::Blocked));
    }

    /// The reply that carries `outcome`, and the view if the sender assumed another.
    pub fn done(&self, cx: &mut Cx, view: &View, outcome: Outcome) -> Reply {
        let Request { target, assumed, op, .. } = &self.request;
        let hot = !matches!(op, Op::List { .. }) && cx.shared.hot.count(*target, cx.io.now);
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
        let bytes = arrivals.iter().map(|arrival| arrival.request.size()).sum();
        Held { queue: arrivals.into(), bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Holds `arrival`, or sends it back if there is no room.
    pub fn push(&mut self, cx: &mut Cx, view: &View, arrival: Arrival) {
        if self.queue.len() >= MAX_HELD || self.bytes >= MAX_HELD_BYTES {
            return arrival.defer(cx, view);
        }
        cx.alarm.set(arrival.at + cx.io.timings.hold);
        self.bytes += arrival.request.size();
        self.queue.push_back(arrival);
    }

    pub fn take(&mut self) -> Vec<Arrival> {
        std::mem::take(self).queue.into()
    }

    pub fn return_overdue(&mut self, cx: &mut Cx, view: &View) {
        while let Some(arrival) =
            self.queue.pop_front_if(|held| cx.reached(held.at + cx.io.timings.hold))
        {
            self.bytes -= arrival.request.size();
            arrival.defer(cx, view);
        }
    }
}
