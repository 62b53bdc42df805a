//! Carries lookups from peer to peer, in the paper's recursive style.
//!
//! Each hop is acknowledged, so that the sender can go round a dead one. The successor answers the
//! origin, except that a traced lookup is answered hop by hop, so that each peer times its own hop on
//! its own clock.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    time::Duration,
};

use bytes::Bytes;

use super::{
    lookup::{Next, Tables, find_successor},
    message::{Hop, Lookup, LookupResult, Message, Phase},
    position::Position,
    ring::Ring,
};
use crate::{Id, Mark, Peer, RequestId, Time, io::Io};

/// Only tables that are stale about a peer's positions can bring a lookup near this.
const MAX_HOPS: u8 = 128;
const MAX_PENDING: usize = 1 << 16;

/// How a lookup is to be made.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// Where to start, in place of our own tables.
    pub via: Option<Peer>,
    pub traced: bool,
    /// See [`Lookup::for_finger`].
    pub for_finger: bool,
    /// The request that it serves, for logs.
    pub request: Option<RequestId>,
    /// How often to start again if it is lost on the way.
    pub retries: u8,
    /// See [`Lookup::payload`].
    pub payload: Option<Bytes>,
}

/// What we owe a lookup. `P` is what our own lookups are for.
enum Duty<P> {
    Origin(P, Options),
    /// Pass it on, and its answer back.
    Relay,
    /// Pass it on.
    Transit,
}

/// A lookup as it reached us.
struct Visit<P> {
    lookup: Lookup,
    duty: Duty<P>,
    arrived: Time,
    /// The peers that have failed to take it from us.
    failed: Vec<Peer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Acknowledgement,
    Answer,
}

/// A lookup that we have sent on.
struct Pending<P> {
    visit: Visit<P>,
    sent_to: Position,
    awaited: Awaited,
    deadline: Time,
}

pub(super) struct Lookups<P> {
    /// By the nonce of our hop.
    pending: BTreeMap<u64, Pending<P>>,
    /// Every deadline that was ever set. Those since met or moved are skipped.
    deadlines: BinaryHeap<Reverse<(Time, u64)>>,
    ended: VecDeque<(P, Id, Option<Box<LookupResult>>)>,
    arrived: VecDeque<Lookup>,
    /// How many lookups have arrived here after no hop, one hop, and so on.
    by_hops: [u64; 12],
}

impl<P: Copy> Lookups<P> {
    pub fn new() -> Lookups<P> {
        let (pending, deadlines, ended, arrived, by_hops) = Default::default();
        Lookups { pending, deadlines, ended, arrived, by_hops }
    }

    pub fn start(&mut self, io: &mut Io, tables: Tables, purpose: P, target: Id, mut how: Options) {
        how.via.take_if(|via| *via == io.me);
        let lookup = Lookup {
            target,
            request: how.request,
            reply_to: io.me,
            reply_nonce: 0,
            start: (tables.ring.own().is_some() && how.via.is_none()).then_some(io.me),
            aimed_at: None,
            phase: Phase::Approaching,
            traced: how.traced,
            for_finger: how.for_finger,
            hops: 0,
            timeouts: 0,
            trail: Vec::new(),
            payload: how.payload.take(),
        };
        self.begin(io, tables, lookup, Duty::Origin(purpose, how));
    }

    pub fn on_lookup(
        &mut self,
        io: &mut Io,
        tables: Tables,
        from: Peer,
        nonce: u64,
        mut lookup: Lookup,
    ) {
        let is_member = tables.ring.own().is_some();
        let is_from_outside = lookup.start.is_none();
        // A leaver still serves the clients that know no other peer. It takes nothing second-hand,
        // or leavers would pass a lookup round for ever.
        let is_first_hand = is_from_outside && lookup.hops == 0;
        let is_able = is_member || is_first_hand && !tables.liveness.is_staying(io.me);
        if !is_able && tables.ring.peer_count() == 0 && tables.liveness.is_staying(io.me) {
            return io.send(from, Message::NoPlace(nonce));
        }
        if !is_able || lookup.hops >= MAX_HOPS || self.pending.len() >= MAX_PENDING {
            return io.send(from, Message::Declined(nonce));
        }
        io.send(from, Message::Taken(nonce));
        if is_from_outside {
            lookup.start = is_member.then_some(io.me);
            lookup.hops = u8::from(!is_member);
        }
        let duty = if lookup.traced { Duty::Relay } else { Duty::Transit };
        self.begin(io, tables, lookup, duty);
    }

    fn begin(&mut self, io: &mut Io, tables: Tables, lookup: Lookup, duty: Duty<P>) {
        let nonce = io.nonce();
        self.forward(
            io,
            tables,
            nonce,
            Visit { lookup, duty, arrived: io.now, failed: Vec::new() },
        );
    }

    fn forward(&mut self, io: &mut Io, tables: Tables, nonce: u64, visit: Visit<P>) {
        let mut lookup = visit.lookup.clone();
        lookup.trail.push(io.me);
        lookup.timeouts = lookup.timeouts.saturating_add(visit.failed.len() as u8);
        let sent_to = if lookup.start.is_some() {
            match find_successor(io, tables, &lookup, &visit.failed) {
                None => return self.finish(io, visit, None),
                Some(Next::Arrived(own)) => {
                    self.by_hops[usize::from(lookup.hops).min(self.by_hops.len() - 1)] += 1;
                    let answer = answer(tables.ring, &lookup, Position { id: own, peer: io.me });
                    self.arrived.extend(answer.is_some().then_some(lookup));
                    return self.finish(io, visit, answer);
                }
                Some(Next::Ask(position, phase)) => {
                    lookup.phase = phase;
                    lookup.hops += 1;
                    lookup.aimed_at = Some(position.id);
                    position
                }
            }
        } else {
            let member = match visit.duty {
                Duty::Origin(_, Options { via: Some(via), .. }) => {
                    visit.failed.is_empty().then_some(via)
                }
                _ => tables.way_in(io, lookup.target, &visit.failed),
            };
            let Some(peer) = member else { return self.finish(io, visit, None) };
            Position { id: lookup.target, peer }
        };
        if !matches!(visit.duty, Duty::Transit) {
            (lookup.reply_to, lookup.reply_nonce) = (io.me, nonce);
        }
        io.send(sent_to.peer, Message::FindSuccessor(nonce, Box::new(lookup)));

        let deadline = io.now + io.towards(sent_to.peer, |timings| timings.hop);
        self.deadlines.push(Reverse((deadline, nonce)));
        let pending = Pending { visit, sent_to, awaited: Awaited::Acknowledgement, deadline };
        self.pending.insert(nonce, pending);
    }

    pub fn on_taken(&mut self, io: &Io, from: Peer, nonce: u64) {
        let Some(pending) = self.pending.get_mut(&nonce) else { return };
        if matches!(pending.visit.duty, Duty::Transit) {
            self.pending.remove(&nonce);
        } else if pending.sent_to.peer == from {
            pending.awaited = Awaited::Answer;
            pending.deadline = io.now + io.timings.lookup;
            self.deadlines.push(Reverse((pending.deadline, nonce)));
        }
    }

    pub fn on_declined(&mut self, io: &mut Io, tables: Tables, from: Peer, nonce: u64) {
        if self.pending.get(&nonce).is_some_and(|pending| pending.sent_to.peer == from) {
            self.detour(io, tables, nonce);
        }
    }

    pub fn on_peer_down(&mut self, io: &mut Io, tables: Tables, peer: Peer) {
        let stuck = self.pending.iter().filter(|(_, pending)| pending.sent_to.peer == peer);
        for nonce in stuck.map(|(&nonce, _)| nonce).collect::<Vec<_>>() {
            self.detour(io, tables, nonce);
        }
    }

    pub fn on_result(
        &mut self,
        io: &mut Io,
        tables: Tables,
        nonce: u64,
        mut result: Box<LookupResult>,
    ) {
        let Some(Pending { visit, sent_to: to, .. }) = self.pending.remove(&nonce) else { return };
        if visit.lookup.traced && visit.lookup.start.is_some() {
            let later = result.path.iter().map(|hop| hop.time);
            let time = later.fold(io.now - visit.arrived, Duration::saturating_sub);
            let (from, by) = tables.entry_of(to);
            let hop = Hop { from, to, by, time, timed_out: visit.failed.clone() };
            result.path.insert(0, hop);
        }
        if matches!(visit.duty, Duty::Origin(..)) && result.timeouts == 0 {
            io.round_trips.guess(result.owner.peer, io.now - visit.arrived, io.now);
        }
        self.finish(io, visit, Some(result));
    }

    pub fn on_timeout(&mut self, io: &mut Io, tables: Tables) {
        while let Some(&Reverse((deadline, nonce))) = self.deadlines.peek() {
            let pending = self.pending.get(&nonce).filter(|pending| pending.deadline == deadline);
            if pending.is_some() && io.now < deadline {
                return;
            }
            self.deadlines.pop();
            match pending.map(|pending| (pending.awaited, pending.sent_to.peer)) {
                Some((Awaited::Acknowledgement, silent)) => {
                    io.probe(silent);
                    self.detour(io, tables, nonce);
                }
                Some((Awaited::Answer, _)) => self.on_lost(io, tables, nonce),
                None => {}
            }
        }
    }

    fn detour(&mut self, io: &mut Io, tables: Tables, nonce: u64) {
        io.mark(Mark::LookupDetoured);
        let Pending { mut visit, sent_to, .. } =
            self.pending.remove(&nonce).expect("it is pending");
        visit.failed.push(sent_to.peer);
        self.forward(io, tables, nonce, visit);
    }

    fn on_lost(&mut self, io: &mut Io, tables: Tables, nonce: u64) {
        io.mark(Mark::LookupLost);
        let mut visit = self.pending.remove(&nonce).expect("it is pending").visit;
        match &mut visit.duty {
            Duty::Origin(_, Options { retries: retries @ 1.., .. }) => {
                *retries -= 1;
                self.forward(io, tables, nonce, visit);
            }
            _ => self.finish(io, visit, None),
        }
    }

    fn finish(&mut self, io: &mut Io, visit: Visit<P>, result: Option<Box<LookupResult>>) {
        let Lookup { target, reply_to, reply_nonce, .. } = visit.lookup;
        match (visit.duty, result) {
            (Duty::Origin(purpose, _), result) => self.ended.push_back((purpose, target, result)),
            (_, Some(result)) => io.send(reply_to, Message::Successor(reply_nonce, result)),
            // Only the peer that has handed us the lookup can try another.
            (_, None) if visit.lookup.traced || visit.lookup.hops <= 1 => {
                io.send(reply_to, Message::Declined(reply_nonce));
            }
            (_, None) => {}
        }
    }

    /// The next of our own lookups that has ended, with its purpose and its target.
    pub fn poll_ended(&mut self) -> Option<(P, Id, Option<Box<LookupResult>>)> {
        self.ended.pop_front()
    }

    /// The next lookup whose target has turned out to be ours.
    pub fn poll_arrived(&mut self) -> Option<Lookup> {
        self.arrived.pop_front()
    }

    pub fn by_hops(&self) -> [u64; 12] {
        self.by_hops
    }

    pub fn deadline(&self) -> Time {
        self.deadlines.peek().map_or(Time::NEVER, |&Reverse((deadline, _))| deadline)
    }
}

/// What our position `owner` says to a lookup that has arrived at it.
fn answer(ring: &Ring, lookup: &Lookup, owner: Position) -> Option<Box<LookupResult>> {
    let lists = ring.neighbourhood(owner.id)?;
    Some(Box::new(LookupResult {
        start: lookup.start?,
        owner,
        sector: ring.sector(owner.id),
        successors: lists.successors.iter().chain(&lists.beyond).map(|next| next.peer).collect(),
        hops: lookup.hops,
        timeouts: lookup.timeouts,
        path: Vec::new(),
        window: ring.window(lists),
    }))
}
