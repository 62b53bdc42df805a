//! Stabilization: keeps the lists of our positions right.
//!
//! Each position asks its nearest neighbour on both sides whom it knows nearby, and greets anyone
//! who would change a list. Lists are as long in one direction as in the other, so the peers that
//! a joiner greets are exactly those that should list it: one round trip finishes a join, and the
//! periodic round backs off to almost nothing.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Cx, Message, Position,
    table::{Change, Table},
};
use crate::{Id, Peer, Time, Zone, time::Alarm};

struct Round {
    due: Time,
    period: Duration,
    unanswered: Vec<Peer>,
}

#[derive(Default)]
pub(super) struct Stabilizer {
    rounds: BTreeMap<Id, Round>,
    /// Peers that we greeted and have not heard back from, and when to give up on each.
    greeted: BTreeMap<Peer, Time>,
    pub alarm: Alarm,
}

impl Stabilizer {
    pub fn is_greeting(&self) -> bool {
        !self.greeted.is_empty()
    }

    /// Tells `peer` where we sit and asks the same of it.
    pub fn greet(&mut self, cx: &mut Cx, peer: Peer) {
        let give_up = cx.io.now + cx.io.timings.greeting;
        self.greeted.insert(peer, give_up);
        self.alarm.set(give_up);
        let profile = cx.table.profile(cx.io.me).cloned();
        cx.io.send(peer, Message::Hello { profile, sent: cx.io.now });
    }

    /// Greets `peer` on someone else's word, unless we already have or know better.
    pub fn meet(&mut self, cx: &mut Cx, peer: Peer) {
        if !cx.liveness.is_staying(peer) {
            cx.liveness.probe(cx.io, peer);
        } else if !self.greeted.contains_key(&peer) {
            self.greet(cx, peer);
        }
    }

    /// Meets the peers of those `positions` that belong in our lists, and says if there were any.
    pub fn consider(&mut self, cx: &mut Cx, positions: &[Position]) -> bool {
        let wanted: Vec<_> = positions.iter().filter(|&&p| cx.table.wants(p)).collect();
        for position in &wanted {
            self.meet(cx, position.peer);
        }
        !wanted.is_empty()
    }

    /// `peer` has answered our greeting, or never will.
    pub fn end_greeting(&mut self, peer: Peer) {
        self.greeted.remove(&peer);
    }

    pub fn on_stabilize(&mut self, cx: &mut Cx, from: Peer, at: Id) {
        let asker = Position { id: at, peer: from };
        self.consider(cx, &[asker]);
        let positions = cx.table.around(at, from).positions().collect();
        cx.io.send(from, Message::Neighbours { at, positions });
    }

    pub fn on_neighbours(&mut self, cx: &mut Cx, from: Peer, at: Id, mut positions: Vec<Position>) {
        // It may have moved or dropped out since it told us where it sits.
        let answered_as_expected = cx.table.home(at).is_none_or(|home| {
            home.positions().all(|listed| listed.peer != from || positions.contains(&listed))
        });
        if !answered_as_expected {
            self.meet(cx, from);
        }
        if let Some(home) = cx.table.home(at) {
            positions.retain(|&position| home.positions().all(|listed| listed != position));
        }
        for position in positions.iter().filter(|p| cx.liveness.is_down(p.peer)) {
            cx.io.send(from, Message::Doubt(position.peer));
        }
        let news = self.consider(cx, &positions);
        let Some(round) = self.rounds.get_mut(&at) else { return };
        round.unanswered.retain(|&peer| peer != from);
        if news {
            round.period = round.period.min(cx.io.timings.stabilize_fastest * 4);
            round.due = round.due.min(cx.io.now + cx.io.timings.stabilize_fastest);
            self.alarm.set(round.due);
        }
    }

    pub fn on_change(&mut self, cx: &mut Cx, id: Id, change: Change) {
        let Some(home) = cx.table.home(id) else { return };
        // Successors kept for their zone do not list us in turn, so they never greet us.
        if cx.io.me.zone() != Zone::NONE
            && let Some(predecessor) = home.predecessors.first()
        {
            let positions = cx.table.around(predecessor.id, predecessor.peer).positions().collect();
            cx.io.send(predecessor.peer, Message::Neighbours { at: predecessor.id, positions });
        }
        if change == Change::Further {
            return;
        }
        let fresh = Round {
            due: Time::NEVER,
            period: cx.io.timings.stabilize_fastest,
            unanswered: Vec::new(),
        };
        let round = self.rounds.entry(id).or_insert(fresh);
        round.due = round.due.min(cx.io.now + cx.io.timings.stabilize_soon);
        if change == Change::Unsure {
            round.period = cx.io.timings.stabilize_fastest;
        }
        self.alarm.set(round.due);
    }

    pub fn on_timeout(&mut self, cx: &mut Cx) {
        if !self.alarm.rings(cx.io.now) {
            return;
        }
        self.greeted.retain(|&peer, &mut give_up| {
            let late = self.alarm.reached(give_up, cx.io.now);
            if late {
                cx.liveness.probe(cx.io, peer);
            }
            !late
        });
        self.rounds.retain(|&id, _| cx.table.home(id).is_some());
        let mut spot_checks = Vec::new();
        for (&at, round) in &mut self.rounds {
            if !self.alarm.reached(round.due, cx.io.now) {
                continue;
            }
            if round.unanswered.is_empty() {
                round.period = (round.period * 4).min(cx.io.timings.stabilize_slowest);
            }
            for &peer in &round.unanswered {
                cx.liveness.probe(cx.io, peer);
            }
            round.unanswered = nearest_neighbours(cx.table, at);
            for &peer in &round.unanswered {
                cx.io.send(peer, Message::Stabilize { at });
            }
            round.due = cx.io.about(round.period);
            self.alarm.set(round.due);
            if round.period == cx.io.timings.stabilize_slowest {
                let listed = cx.table.home(at).into_iter().flat_map(|home| home.positions());
                spot_checks.extend(rand::seq::IteratorRandom::choose(listed, &mut cx.io.rng));
            }
        }
        // Catches a further neighbour whose news of a move was lost.
        for position in spot_checks {
            self.meet(cx, position.peer);
        }
    }
}

fn nearest_neighbours(table: &Table, at: Id) -> Vec<Peer> {
    let home = table.home(at).expect("rounds are kept for homes only");
    let nearest = home.successors.first().into_iter().chain(home.predecessors.first());
    let mut peers: Vec<Peer> = nearest.map(|position| position.peer).collect();
    peers.dedup();
    peers
}
