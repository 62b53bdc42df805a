//! Recursive lookups. Each hop is acknowledged, so that a dead one is skipped.
//!
//! The owner normally answers the origin directly. A traced lookup returns along its path
//! instead: each peer then times its own hop on its own clock, and the trace is a record.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    By, Cx, Message, Position,
    contacts::Contacts,
    fingers::Fingers,
    route::{self, Step},
};
use crate::{Id, Mark, Peer, Placement, RequestId, Time, io::Io, time::Alarm};

const MAX_ATTEMPTS: u8 = 3;
/// Only tables that are stale about a peer's positions can bring a lookup near this.
const MAX_HOPS: u8 = 128;
const MAX_PENDING: usize = 1 << 16;

/// The answer to a lookup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    /// The member at which the lookup started.
    pub start: Peer,
    /// The target's successor.
    pub owner: Position,
    /// That position's sector, and the peers that follow it.
    pub placement: Placement,
    /// How many messages it took to reach the owner.
    pub hops: u8,
    /// How many peers on the way failed to take it.
    pub timeouts: u8,
    /// Each hop, if the lookup was traced.
    pub path: Vec<Hop>,
    /// The consecutive positions around the owner's.
    pub(crate) window: Vec<Position>,
}

impl Found {
    pub(crate) fn mentions(&self, visit: &mut impl FnMut(Peer)) {
        let path = self.path.iter().flat_map(|hop| hop.timed_out.iter().chain([&hop.to.peer]));
        let window = self.window.iter().map(|position| &position.peer);
        for &peer in path.chain(window).chain(&self.placement.peers) {
            visit(peer);
        }
        visit(self.start);
    }
}

/// One message of a traced lookup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hop {
    /// Where it went.
    pub to: Position,
    /// Why there.
    pub by: By,
    /// There and back, with any timeouts and without the later hops.
    pub time: Duration,
    /// The peers that were tried first, in vain.
    pub timed_out: Vec<Peer>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Lookup {
    pub target: Id,
    /// The request that it serves, for logs.
    pub request: Option<RequestId>,
    pub reply_to: Peer,
    reply_nonce: u64,
    /// Nothing yet if the sender is not a member. The answer then goes back through the first
    /// member, since others may be unable to dial the sender.
    start: Option<Peer>,
    /// The position that the sender took the receiver to have.
    pub aimed_at: Option<Id>,
    closing: bool,
    pub traced: bool,
    hops: u8,
    timeouts: u8,
}

/// Who outside the overlay wants a lookup.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Asker {
    Api(RequestId),
    Request(RequestId),
    Ranges,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    Outer(Asker),
    Finger,
    Placing,
    Merge,
}

#[derive(Clone, Copy)]
enum Duty {
    Origin(Purpose),
    /// Pass the lookup on, and its answer back.
    Relay(Peer, u64),
    /// Pass the lookup on.
    Transit,
}

struct Pending {
    lookup: Lookup,
    duty: Duty,
    started: Time,
    /// Where to start, in place of our own table.
    via: Option<Peer>,
    sent: Option<Position>,
    taken: bool,
    deadline: Time,
    skipped: Vec<Peer>,
    attempts: u8,
}

/// What a lookup is routed by, beside the table.
#[derive(Clone, Copy)]
pub(super) struct Routes<'a> {
    pub fingers: &'a Fingers,
    pub contacts: &'a Contacts,
}

#[derive(Default)]
pub(super) struct Lookups {
    pending: BTreeMap<u64, Pending>,
    /// Every deadline that was ever set. Those since met or moved are skipped.
    deadlines: BinaryHeap<Reverse<(Time, u64)>>,
    pub finished: VecDeque<(Purpose, Id, Option<Box<Found>>)>,
    pub by_hops: [u64; 12],
    pub alarm: Alarm,
}

impl Lookups {
    pub fn start(
        &mut self,
        cx: &mut Cx,
        routes: Routes,
        purpose: Purpose,
        target: Id,
        via: Option<Peer>,
        traced: bool,
    ) {
        let me = cx.io.me;
        let via = via.filter(|&via| via != me);
        let lookup = Lookup {
            target,
            request: match purpose {
                Purpose::Outer(Asker::Api(id) | Asker::Request(id)) => Some(id),
                _ => None,
            },
            reply_to: me,
            reply_nonce: 0,
            start: (cx.is_member() && via.is_none()).then_some(me),
            aimed_at: None,
            closing: false,
            traced,
            hops: 0,
            timeouts: 0,
        };
        self.begin(cx, routes, lookup, Duty::Origin(purpose), via);
    }

    pub fn on_lookup(
        &mut self,
        cx: &mut Cx,
        routes: Routes,
        from: Peer,
        nonce: u64,
        mut lookup: Lookup,
    ) {
        let from_outside = lookup.start.is_none();
        // A leaver still serves the clients that know no other peer. It takes nothing second-hand,
        // or leavers would pass a lookup round for ever.
        let first_hand = from_outside && lookup.hops == 0;
        let able = cx.is_member() || first_hand && !cx.liveness.is_staying(cx.io.me);
        if !able || lookup.hops >= MAX_HOPS || self.pending.len() >= MAX_PENDING {
            return cx.io.send(from, Message::Declined(nonce));
        }
        cx.io.send(from, Message::Taken(nonce));
        let duty = if from_outside || lookup.traced {
            Duty::Relay(lookup.reply_to, lookup.reply_nonce)
        } else {
            Duty::Transit
        };
        if from_outside {
            lookup.start = cx.is_member().then_some(cx.io.me);
            lookup.hops = u8::from(!cx.is_member());
        }
        self.begin(cx, routes, lookup, duty, None);
    }

    fn begin(
        &mut self,
        cx: &mut Cx,
        routes: Routes,
        lookup: Lookup,
        duty: Duty,
        via: Option<Peer>,
    ) {
        let pending = Pending {
            lookup,
            duty,
            started: cx.io.now,
            via,
            sent: None,
            taken: false,
            deadline: Time::NEVER,
            skipped: Vec::new(),
            attempts: 1,
        };
        let nonce = cx.io.nonce();
        self.forward(cx, routes, nonce, pending);
    }

    fn forward(&mut self, cx: &mut Cx, routes: Routes, nonce: u64, mut pending: Pending) {
        let mut lookup = pending.lookup;
        lookup.timeouts = lookup.timeouts.saturating_add(pending.skipped.len() as u8);
        let to = if lookup.start.is_some() {
            let Lookup { target, closing, hops, .. } = lookup;
            let position = match route::next_hop(
                cx,
                routes.fingers,
                target,
                closing,
                hops,
                &pending.skipped,
            ) {
                None => return self.finish(cx, pending, None),
                Some(Step::Arrived(home)) => {
                    self.by_hops[usize::from(lookup.hops).min(self.by_hops.len() - 1)] += 1;
                    return self.finish(cx, pending, answer(cx, lookup, home));
                }
                Some(Step::Approach(position)) => position,
                Some(Step::Close(position)) => {
                    lookup.closing = true;
                    position
                }
            };
            lookup.hops += 1;
            lookup.aimed_at = Some(position.id);
            position
        } else {
            let Some(peer) = pending.way_in(cx, routes) else {
                return self.finish(cx, pending, None);
            };
            Position { id: lookup.target, peer }
        };
        if !matches!(pending.duty, Duty::Transit) {
            lookup.reply_to = cx.io.me;
            lookup.reply_nonce = nonce;
        }
        cx.io.send(to.peer, Message::Lookup(nonce, lookup));
        pending.sent = Some(to);
        pending.taken = false;
        pending.deadline = cx.io.now + cx.io.timings.hop;
        self.alarm.set(pending.deadline);
        self.deadlines.push(Reverse((pending.deadline, nonce)));
        self.pending.insert(nonce, pending);
    }

    pub fn on_taken(&mut self, from: Peer, nonce: u64, io: &Io) {
        let Some(pending) = self.pending.get_mut(&nonce) else { return };
        if matches!(pending.duty, Duty::Transit) {
            self.pending.remove(&nonce);
        } else if pending.awaits(from) {
            pending.taken = true;
            pending.deadline = io.now + io.timings.lookup;
            self.deadlines.push(Reverse((pending.deadline, nonce)));
        }
    }

    pub fn on_declined(&mut self, cx: &mut Cx, routes: Routes, from: Peer, nonce: u64) {
        if self.pending.get(&nonce).is_some_and(|pending| pending.awaits(from)) {
            self.detour(cx, routes, nonce);
        }
    }

    pub fn on_peer_down(&mut self, cx: &mut Cx, routes: Routes, peer: Peer) {
        let stuck = self.pending.iter().filter(|(_, pending)| pending.awaits(peer));
        for nonce in stuck.map(|(&nonce, _)| nonce).collect::<Vec<_>>() {
            self.detour(cx, routes, nonce);
        }
    }

    pub fn on_found(&mut self, cx: &mut Cx, fingers: &Fingers, nonce: u64, mut found: Box<Found>) {
        let Some(mut pending) = self.pending.remove(&nonce) else { return };
        if let (true, Some(_), Some(to)) =
            (pending.lookup.traced, pending.lookup.start, pending.sent)
        {
            let later =
                found.path.iter().fold(Duration::ZERO, |sum, hop| sum.saturating_add(hop.time));
            let time = (cx.io.now - pending.started).saturating_sub(later);
            let timed_out = std::mem::take(&mut pending.skipped);
            found.path.insert(0, Hop { to, by: By::of(cx.table, fingers, to), time, timed_out });
        }
        self.finish(cx, pending, Some(found));
    }

    pub fn on_timeout(&mut self, cx: &mut Cx, routes: Routes) {
        if !self.alarm.rings(cx.io.now) {
            return;
        }
        while let Some(&Reverse((deadline, nonce))) = self.deadlines.peek() {
            let pending = self.pending.get(&nonce).filter(|pending| pending.deadline == deadline);
            if pending.is_some() && !self.alarm.reached(deadline, cx.io.now) {
                return;
            }
            self.deadlines.pop();
            let Some(pending) = pending else { continue };
            if let Some(silent) = pending.sent.filter(|_| !pending.taken) {
                cx.liveness.probe(cx.io, silent.peer);
                self.detour(cx, routes, nonce);
                continue;
            }
            cx.io.mark(Mark::LookupLost);
            let mut pending = self.pending.remove(&nonce).expect("it is due");
            // Every other asker has a timer of its own.
            if matches!(pending.duty, Duty::Origin(Purpose::Outer(Asker::Api(_))))
                && pending.attempts < MAX_ATTEMPTS
            {
                pending.attempts += 1;
                self.forward(cx, routes, nonce, pending);
            } else {
                self.finish(cx, pending, None);
            }
        }
    }

    fn detour(&mut self, cx: &mut Cx, routes: Routes, nonce: u64) {
        cx.io.mark(Mark::LookupDetoured);
        let mut pending = self.pending.remove(&nonce).expect("a pending lookup");
        pending.skipped.extend(pending.sent.take().map(|position| position.peer));
        self.forward(cx, routes, nonce, pending);
    }

    fn finish(&mut self, cx: &mut Cx, pending: Pending, found: Option<Box<Found>>) {
        let Lookup { target, reply_to, reply_nonce, .. } = pending.lookup;
        match (pending.duty, found) {
            (Duty::Origin(purpose), found) => self.finished.push_back((purpose, target, found)),
            (Duty::Relay(peer, nonce), Some(found)) => {
                cx.io.send(peer, Message::Found(nonce, found));
            }
            (Duty::Relay(peer, nonce), None) => cx.io.send(peer, Message::Declined(nonce)),
            (Duty::Transit, Some(found)) => {
                cx.io.send(reply_to, Message::Found(reply_nonce, found));
            }
            (Duty::Transit, None) => {}
        }
    }
}

impl Pending {
    fn awaits(&self, peer: Peer) -> bool {
        self.sent.is_some_and(|position| position.peer == peer)
    }

    /// The member that a peer outside the ring hands this lookup to.
    fn way_in(&self, cx: &Cx, routes: Routes) -> Option<Peer> {
        let untried = |peer: &Peer| !self.skipped.contains(peer);
        if self.via.is_some() {
            return self.via.filter(untried);
        }
        let known = cx.table.clockwise(self.lookup.target).map(|position| position.peer);
        let mut peers = known.chain(routes.contacts.entries()).filter(untried);
        let responsive =
            |&peer: &Peer| !cx.liveness.is_down(peer) && !cx.liveness.is_late(cx.io, peer);
        peers.clone().find(responsive).or_else(|| peers.next())
    }
}

fn answer(cx: &Cx, lookup: Lookup, home: Id) -> Option<Box<Found>> {
    let home = cx.table.home(home)?;
    Some(Box::new(Found {
        start: lookup.start?,
        owner: Position { id: home.id, peer: cx.io.me },
        placement: cx.table.placement(home),
        hops: lookup.hops,
        timeouts: lookup.timeouts,
        path: Vec::new(),
        window: cx.table.window(home),
    }))
}
