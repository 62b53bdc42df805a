//! Stabilization keeps the lists of our positions right.
//!
//! ```text
//! n.stabilize()                                n.notify(n')
//!     x = successor.predecessor                    if predecessor is nil or n' ∈ (predecessor, n)
//!     if x ∈ (n, successor)                            predecessor = n'
//!         successor = x
//!     successor.notify(n)                      n.check_predecessor()
//!                                                  if predecessor has failed
//!                                                      predecessor = nil
//! ```
//!
//! Invariant: a peer enters our lists only by answering in person. The paper adopts `x` on its
//! successor's word, so a dead peer can replace a live one. Zave checks the new first successor; we
//! check every entry. Her `rectify` is not needed, since a dead predecessor simply drops out.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use itertools::Itertools;
use rand::seq::IteratorRandom;

use super::{
    message::Message,
    position::{Position, Profile},
    ring::{Change, Ring},
};
use crate::{Id, MAX_POSITIONS, Peer, Time, io::Io, liveness::Liveness, time::Alarm};

/// A round that brings no news makes the next come this many times later.
const BACKOFF: u32 = 4;

/// When one of our positions stabilizes next.
struct Round {
    due: Time,
    period: Duration,
    /// The neighbours that have not answered the last round.
    unanswered: Vec<Peer>,
}

#[derive(Default)]
pub(super) struct Stabilizer {
    rounds: BTreeMap<Id, Round>,
    /// Peers that we have notified and not heard back from, and when to give up on each.
    notified: BTreeMap<Peer, Time>,
    alarm: Alarm,
}

/// The first half of the paper's `stabilize`, for our position `at`. [`Stabilizer::on_neighbours`]
/// is the second. Returns whom it has asked.
///
/// It asks the predecessor as well as the successor, and for whole lists, since we keep both.
fn stabilize(io: &mut Io, ring: &Ring, at: Id) -> Vec<Peer> {
    let nearest = ring.neighbourhood(at).into_iter().flat_map(|lists| lists.nearest()).flatten();
    let asked: Vec<Peer> = nearest.map(|position| position.peer).dedup().collect();
    for &peer in &asked {
        io.send(peer, Message::Stabilize { at });
    }
    asked
}

/// The paper's `check_predecessor`, for the successor too: a neighbour that has left a round
/// `unanswered` is probed. If it has failed, the failure detector has it taken out of the ring, and
/// the next in the list moves up where the paper sets `nil`.
fn check_predecessor(io: &mut Io, unanswered: &[Peer]) {
    for &neighbour in unanswered {
        io.probe(neighbour);
    }
}

/// The body of the paper's `notify`: `peer` has said where it sits. Says whether we believe it.
///
/// The ring takes it into every list in which it belongs, where the paper looks only at the
/// predecessor.
pub(super) fn on_notify(
    io: &mut Io,
    liveness: &Liveness,
    ring: &mut Ring,
    peer: Peer,
    profile: Arc<Profile>,
) -> bool {
    if profile.positions.len() > MAX_POSITIONS {
        return false;
    }
    if !liveness.is_staying(peer) {
        // It may be back, or this may be a late message. A ping tells which.
        io.probe(peer);
        return false;
    }
    ring.insert(peer, profile, io.now);
    true
}

impl Stabilizer {
    /// Calls the paper's `notify` on `peer`, where [`on_notify`] runs. Unlike the paper's it is
    /// answered, with where that peer sits, so it also shows that a peer is alive before we list it.
    pub fn notify(&mut self, io: &mut Io, ring: &Ring, peer: Peer) {
        let give_up = io.now + io.timings.notify;
        self.notified.insert(peer, give_up);
        self.alarm.set(give_up);
        io.send(peer, Message::Notify { profile: ring.own().cloned(), sent: io.now });
    }

    /// Notifies `peer` on someone else's word, unless we just have or think that it is gone.
    pub fn meet(&mut self, io: &mut Io, liveness: &Liveness, ring: &Ring, peer: Peer) {
        if !liveness.is_staying(peer) {
            io.probe(peer);
        } else if !self.notified.contains_key(&peer) {
            self.notify(io, ring, peer);
        }
    }

    /// The paper's `if x ∈ (n, successor)`: meets those of `positions` that belong in our lists.
    pub fn meet_wanted(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        ring: &Ring,
        positions: &[Position],
    ) {
        for position in positions.iter().filter(|&&position| ring.wants(position)) {
            self.meet(io, liveness, ring, position.peer);
        }
    }

    /// `peer` has answered the notification that we `sent` then.
    pub fn on_notified(&mut self, ring: &mut Ring, peer: Peer, sits: Option<&Profile>, sent: Time) {
        self.notified.remove(&peer);
        if let Some(profile) = sits {
            ring.correct(peer, profile, sent);
        }
    }

    /// The paper's `successor.predecessor`, as the successor sees it. It stands for the closing
    /// `successor.notify(n)` too: if the asker is news we notify it, and its answer has it listed.
    pub fn on_stabilize(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        ring: &Ring,
        from: Peer,
        at: Id,
    ) {
        let asker = Position { id: at, peer: from };
        self.meet_wanted(io, liveness, ring, &[asker]);
        send_neighbours(io, ring, asker);
    }

    /// The second half of `stabilize`: `from` knows these `positions` around ours `at`.
    pub fn on_neighbours(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        ring: &Ring,
        from: Peer,
        at: Id,
        mut positions: Vec<Position>,
    ) {
        if let Some(lists) = ring.neighbourhood(at) {
            // It may have moved since it told us where it sits.
            if lists.positions().any(|listed| listed.peer == from && !positions.contains(&listed)) {
                self.meet(io, liveness, ring, from);
            }
            positions.retain(|position| !lists.positions().contains(position));
        }
        for position in positions.iter().filter(|position| liveness.is_down(position.peer)) {
            io.send(from, Message::Doubt(position.peer));
        }
        self.meet_wanted(io, liveness, ring, &positions);

        let Some(round) = self.rounds.get_mut(&at) else { return };
        round.unanswered.retain(|&peer| peer != from);
        if positions.iter().any(|&position| ring.wants(position)) {
            round.period = round.period.min(io.timings.stabilize_fastest * BACKOFF);
            round.due = round.due.min(io.now + io.timings.stabilize_fastest);
            self.alarm.set(round.due);
        }
    }

    /// The paper stabilizes at a fixed period. We do so at once after a change, and hardly at rest.
    pub fn on_change(&mut self, io: &mut Io, ring: &Ring, id: Id, change: Change) {
        let Some(lists) = ring.neighbourhood(id) else { return };
        // Successors past the end of a list do not list us in turn, so news of them is passed back.
        if let Some(&predecessor) = lists.predecessors.first().filter(|_| ring.extends_lists()) {
            send_neighbours(io, ring, predecessor);
        }
        if change == Change::Further {
            return;
        }
        let period = io.timings.stabilize_fastest;
        let first = Round { due: Time::NEVER, period, unanswered: Vec::new() };
        let round = self.rounds.entry(id).or_insert(first);
        round.due = round.due.min(io.now + io.timings.stabilize_soon);
        if change == Change::Unsure {
            round.period = period;
        }
        self.alarm.set(round.due);
    }

    pub fn on_peer_gone(&mut self, peer: Peer) {
        self.notified.remove(&peer);
    }

    pub fn on_timeout(&mut self, io: &mut Io, liveness: &Liveness, ring: &Ring) {
        let now = io.now;
        if !self.alarm.take_due(now) {
            return;
        }
        for (silent, _) in self.notified.extract_if(.., |_, give_up| *give_up <= now) {
            io.probe(silent);
        }

        self.rounds.retain(|&at, _| ring.neighbourhood(at).is_some());
        let mut spot_checks = Vec::new();
        for (&at, round) in self.rounds.iter_mut().filter(|(_, round)| round.due <= now) {
            if round.unanswered.is_empty() {
                round.period = (round.period * BACKOFF).min(io.timings.stabilize_slowest);
            }
            check_predecessor(io, &round.unanswered);
            round.unanswered = stabilize(io, ring, at);
            round.due = io.about(round.period);
            // At rest, one listed peer is asked too, in case its news of a move was lost.
            if round.period == io.timings.stabilize_slowest {
                let listed = ring.neighbourhood(at).into_iter().flat_map(|lists| lists.positions());
                spot_checks.extend(listed.choose(&mut io.rng));
            }
        }
        for position in spot_checks {
            self.meet(io, liveness, ring, position.peer);
        }
        for &due in self.rounds.values().map(|round| &round.due).chain(self.notified.values()) {
            self.alarm.set(due);
        }
    }

    /// Whether some peer that we have notified is yet to answer.
    pub fn awaits_answers(&self) -> bool {
        !self.notified.is_empty()
    }

    pub fn deadline(&self) -> Time {
        self.alarm.time()
    }
}

fn send_neighbours(io: &mut Io, ring: &Ring, of: Position) {
    let positions = ring.around(of).positions().collect();
    io.send(of.peer, Message::Neighbours { at: of.id, positions });
}
