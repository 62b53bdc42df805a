//! The overlay: Chord's ring, fingers and lookups. It knows nothing of data.
//!
//! Invariant: once changes stop, every position's lists are its true neighbours, and every lookup
//! ends at its target's successor. Until then an answer is a hint.

mod balance;
mod contacts;
mod fingers;
mod lookup;
mod message;
mod placing;
mod positions;
mod route;
mod stabilize;
mod table;
mod turns;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use self::{
    balance::Load,
    contacts::Contacts,
    fingers::Fingers,
    lookup::{Lookups, Purpose, Routes},
    placing::{Placing, Progress},
    stabilize::Stabilizer,
    table::Table,
    turns::Turns,
};
pub use self::{
    fingers::Finger,
    lookup::{Found, Hop},
    placing::Positions,
    positions::Position,
    route::By,
    table::{Neighbourhood, Profile},
};
pub(crate) use self::{lookup::Asker, message::Message};
use crate::{
    Id, MAX_POSITIONS, Peer, Placement, Presence, Routing, Time, io::Io, liveness::Liveness,
};

/// What each part of the overlay works on.
struct Cx<'a> {
    io: &'a mut Io,
    liveness: &'a mut Liveness,
    table: &'a mut Table,
}

impl Cx<'_> {
    fn is_member(&self) -> bool {
        self.table.profile(self.io.me).is_some()
    }
}

/// What the overlay tells the rest of the core.
pub(crate) enum Event {
    Found(Asker, Id, Option<Box<Found>>),
    /// These are now our positions.
    Published(Arc<Profile>),
    /// Our neighbours know our positions.
    Placed,
    /// Another peer has taken over this one's positions.
    Replaced(Peer),
}

/// One peer's routing state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoutingState {
    /// Its positions and weight, if it is a member.
    pub profile: Option<Arc<Profile>>,
    /// Whether it is still taking or moving positions.
    pub placing: bool,
    /// The lists of each position.
    pub neighbourhoods: Vec<Neighbourhood>,
    /// The aimed fingers of each position.
    pub fingers: Vec<Finger>,
    /// How many other peers it knows.
    pub known_peers: usize,
    /// How many lookups have ended here after no hop, one hop, and so on; the last counts the rest.
    pub lookups_by_hops: [u64; 12],
    /// Neighbours that stopped answering, with their positions where known.
    pub lost: Vec<(Peer, Option<Arc<Profile>>)>,
}

pub(crate) struct Overlay {
    table: Table,
    parts: Parts,
}

#[derive(Default)]
struct Parts {
    stabilizer: Stabilizer,
    fingers: Fingers,
    lookups: Lookups,
    contacts: Contacts,
    turns: Turns,
    placing: Option<Placing>,
    stored_share: Option<f64>,
    placements_changed: bool,
    events: VecDeque<Event>,
}

impl Overlay {
    pub fn new(io: &Io) -> Overlay {
        Overlay { table: Table::new(io.me, io.settings), parts: Parts::default() }
    }

    /// Runs one input, then everything that follows from it.
    fn run(
        &mut self,
        io: &mut Io,
        liveness: &mut Liveness,
        input: impl FnOnce(&mut Parts, &mut Cx),
    ) {
        let cx = &mut Cx { io, liveness, table: &mut self.table };
        input(&mut self.parts, cx);
        self.parts.follow_up(cx);
    }

    /// Becomes the first member of a ring.
    pub fn found(&mut self, io: &mut Io, liveness: &mut Liveness, weight: f64) {
        self.run(io, liveness, |parts, cx| {
            let profile = placing::random_profile(cx, weight);
            parts.placing = None;
            // One of them may be founding too, and the two rings must find each other.
            for peer in parts.contacts.entries().collect::<Vec<_>>() {
                parts.contacts.add_lost(peer, None, cx.io.now);
            }
            parts.publish(cx, Arc::new(profile));
            parts.events.push_back(Event::Placed);
        });
    }

    pub fn join(
        &mut self,
        io: &mut Io,
        liveness: &mut Liveness,
        weight: f64,
        positions: Positions,
    ) {
        self.run(io, liveness, |parts, cx| {
            parts.placing = Some(match positions {
                Positions::Chosen if cx.io.settings.routing == Routing::Tuned => {
                    Placing::choose(cx.io.now, weight, 0)
                }
                Positions::Chosen | Positions::Random => {
                    let profile = placing::random_profile(cx, weight);
                    Placing::take(cx, profile, false)
                }
                Positions::Replacing(peer, positions) => {
                    let profile = Profile { serial: 0, positions, weight, replaces: Some(peer) };
                    Placing::take(cx, profile, false)
                }
            });
        });
    }

    /// Calls on the peers that this one knew before it restarted.
    pub fn remember(&mut self, io: &mut Io, liveness: &mut Liveness, known: BTreeSet<Peer>) {
        let me = io.me;
        for peer in known.into_iter().filter(move |&peer| peer != me) {
            self.parts.contacts.add_entry(peer);
            self.parts.contacts.add_lost(peer, None, io.now);
            liveness.ping(io, peer);
        }
    }

    /// Returns to positions that this peer held before.
    pub fn rejoin(&mut self, io: &mut Io, liveness: &mut Liveness, profile: Profile) {
        self.run(io, liveness, |parts, cx| parts.placing = Some(Placing::take(cx, profile, true)));
    }

    /// The weight with which we are waiting to join, if no member has ever answered.
    pub fn awaited_weight(&self, io: &Io) -> Option<f64> {
        let unanswered = self.profile(io).is_none() && self.table.peer_count() == 0;
        self.parts.placing.as_ref()?.awaited_weight().filter(|_| unanswered)
    }

    pub fn has_place(&self, io: &Io) -> bool {
        self.parts.placing.is_some() || self.profile(io).is_some()
    }

    /// Adjusts our positions to `weight` and moves up to `moves` of them, unless busy.
    pub fn reposition(
        &mut self,
        io: &mut Io,
        liveness: &mut Liveness,
        weight: Option<f64>,
        moves: usize,
    ) -> bool {
        let Some(own) = self.profile(io).filter(|_| self.parts.placing.is_none()).cloned() else {
            return false;
        };
        let weight = weight.unwrap_or(own.weight);
        self.run(io, liveness, |parts, cx| {
            if moves > 0
                || weight != own.weight
                || own.positions.len() != placing::position_count(cx, weight)
            {
                parts.placing = Some(Placing::choose(cx.io.now, weight, moves));
            }
        });
        true
    }

    /// Gives up our positions, but keeps the table to find whoever takes over.
    pub fn withdraw(&mut self, io: &Io) {
        self.parts.placing = None;
        self.parts.placements_changed = true;
        self.table.remove(io.me);
    }

    pub fn look_up(
        &mut self,
        io: &mut Io,
        liveness: &mut Liveness,
        asker: Asker,
        target: Id,
        via: Option<Peer>,
        traced: bool,
    ) {
        self.run(io, liveness, |parts, cx| {
            parts.look_up(cx, Purpose::Outer(asker), target, via, traced)
        });
    }

    /// The transport has reached `peer` by an address from the ticket.
    pub fn on_contact(&mut self, io: &mut Io, liveness: &mut Liveness, peer: Peer) {
        self.run(io, liveness, |parts, cx| {
            let first = parts.contacts.entries().all(|entry| cx.liveness.is_down(entry));
            parts.contacts.add_entry(peer);
            if let Some(placing) = parts.placing.as_mut().filter(|_| first) {
                placing.on_contact(cx.io.now);
            }
            if cx.is_member() && cx.table.profile(peer).is_none() {
                parts.contacts.add_lost(peer, None, cx.io.now);
            }
        });
    }

    pub fn on_round_trip(&mut self, peer: Peer, time: Duration) {
        self.table.set_round_trip(peer, Some(time));
    }

    pub fn on_peer_changed(&mut self, io: &mut Io, liveness: &mut Liveness, peer: Peer) {
        self.run(io, liveness, |parts, cx| parts.on_peer_changed(cx, peer));
    }

    pub fn on_message(
        &mut self,
        io: &mut Io,
        liveness: &mut Liveness,
        from: Peer,
        message: Message,
    ) {
        self.run(io, liveness, |parts, cx| parts.on_message(cx, from, message));
    }

    pub fn on_timeout(&mut self, io: &mut Io, liveness: &mut Liveness) {
        if self.deadline() <= io.now {
            self.run(io, liveness, Parts::on_timeout);
        }
    }

    pub fn deadline(&self) -> Time {
        let Parts { stabilizer, fingers, lookups, contacts, turns, placing, .. } = &self.parts;
        let alarms = [stabilizer.alarm, fingers.alarm, lookups.alarm, contacts.alarm, turns.alarm];
        let placing = placing.as_ref().map_or(Time::NEVER, |placing| placing.alarm.time());
        alarms.into_iter().fold(placing, |earliest, alarm| earliest.min(alarm.time()))
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.parts.events.pop_front()
    }

    /// Whether [`Overlay::placements`] has changed since this was last called.
    pub fn take_placements_changed(&mut self) -> bool {
        std::mem::take(&mut self.parts.placements_changed)
    }

    /// The sectors that we own.
    pub fn placements(&self, io: &Io) -> Vec<Placement> {
        let own = self.profile(io).into_iter().flat_map(|profile| &profile.positions);
        own.filter_map(|&id| Some(self.table.placement(self.table.home(id)?))).collect()
    }

    pub fn profile(&self, io: &Io) -> Option<&Arc<Profile>> {
        self.table.profile(io.me)
    }

    /// The peers in our lists.
    pub fn neighbours(&self) -> BTreeSet<Peer> {
        let listed = self.table.homes().iter().flat_map(Neighbourhood::positions);
        listed.map(|position| position.peer).collect()
    }

    /// Everyone that we may yet send to, ways into the ring first.
    pub fn known_peers(&self) -> impl Iterator<Item = Peer> {
        let contacts = &self.parts.contacts;
        self.table
            .peers()
            .into_iter()
            .chain(contacts.entries())
            .chain(contacts.lost().map(|&(peer, _)| peer))
    }

    pub fn state(&self, io: &Io, with_fingers: bool) -> RoutingState {
        RoutingState {
            profile: self.profile(io).cloned(),
            placing: self.parts.placing.is_some(),
            neighbourhoods: self.table.homes().to_vec(),
            fingers: self.parts.fingers.iter().copied().filter(|_| with_fingers).collect(),
            known_peers: self.table.peer_count(),
            lookups_by_hops: self.parts.lookups.by_hops,
            lost: self.parts.contacts.lost().cloned().collect(),
        }
    }
}

impl Parts {
    fn look_up(
        &mut self,
        cx: &mut Cx,
        purpose: Purpose,
        target: Id,
        via: Option<Peer>,
        traced: bool,
    ) {
        let routes = Routes { fingers: &self.fingers, contacts: &self.contacts };
        self.lookups.start(cx, routes, purpose, target, via, traced);
    }

    fn on_message(&mut self, cx: &mut Cx, from: Peer, message: Message) {
        let routes = Routes { fingers: &self.fingers, contacts: &self.contacts };
        match message {
            Message::Hello { profile, sent } => {
                self.on_profile(cx, from, profile);
                let profile = cx.table.profile(cx.io.me).cloned();
                cx.io.send(from, Message::Welcome { profile, echo: sent });
            }
            Message::Welcome { profile, echo } => {
                self.stabilizer.end_greeting(from);
                self.on_profile(cx, from, profile);
                cx.table.set_round_trip(from, Some(cx.io.now - echo));
            }
            Message::Stabilize { at } => self.stabilizer.on_stabilize(cx, from, at),
            Message::Neighbours { at, positions } => {
                self.stabilizer.on_neighbours(cx, from, at, positions);
            }
            Message::Doubt(peer) if cx.table.profile(peer).is_some() => {
                cx.liveness.probe(cx.io, peer)
            }
            Message::Doubt(_) => {}
            Message::Lookup(nonce, lookup) => {
                let peer = cx.io.me;
                if cx.is_member()
                    && lookup.aimed_at.is_some_and(|id| !cx.table.has(Position { id, peer }))
                {
                    self.stabilizer.meet(cx, from);
                }
                self.lookups.on_lookup(cx, routes, from, nonce, lookup);
            }
            Message::Taken(nonce) => self.lookups.on_taken(from, nonce, cx.io.now),
            Message::Declined(nonce) => self.lookups.on_declined(cx, routes, from, nonce),
            Message::Found(nonce, found) => self.lookups.on_found(cx, &self.fingers, nonce, found),
            Message::AskTurn => self.turns.on_ask(cx.io, from),
            Message::QueueAt(gate) => {
                self.placing.iter_mut().for_each(|p| p.on_queue_moved(gate, cx.io.now))
            }
            Message::TurnDone => self.turns.on_done(from),
            Message::Turn => match &mut self.placing {
                Some(placing) => placing.on_turn(cx, from),
                None => cx.io.send(from, Message::TurnDone),
            },
            Message::Weigh => {
                let Some(weight) = cx.table.profile(cx.io.me).map(|own| own.weight) else { return };
                let share = *self.stored_share.get_or_insert_with(|| cx.table.stored_share());
                cx.io.send(from, Message::Load(Load { share, weight }));
            }
            Message::Load(load) => self.placing.iter_mut().for_each(|p| p.on_load(from, load)),
        }
    }

    fn on_profile(&mut self, cx: &mut Cx, peer: Peer, profile: Option<Arc<Profile>>) {
        let Some(profile) = profile.filter(|p| p.positions.len() <= MAX_POSITIONS) else { return };
        if !cx.liveness.is_staying(peer) {
            // It may be back, or this may be a late message. A ping tells which.
            return cx.liveness.probe(cx.io, peer);
        }
        self.events.extend(profile.replaces.map(Event::Replaced));
        cx.table.insert(peer, profile);
        // If it lives in a ring of its own, its way to our position finds our neighbours there.
        if self.contacts.take_lost(peer)
            && let Some(home) = cx.table.homes().first()
        {
            self.look_up(cx, Purpose::Merge, home.id, Some(peer), false);
        }
    }

    fn on_peer_changed(&mut self, cx: &mut Cx, peer: Peer) {
        if peer == cx.io.me {
            return;
        }
        if cx.liveness.is_staying(peer) {
            if !cx.table.homes().is_empty() {
                self.stabilizer.greet(cx, peer);
            }
            return;
        }
        let profile = cx.table.remove(peer);
        match cx.liveness.presence(peer) {
            Presence::Leaving | Presence::Left => _ = self.contacts.take_lost(peer),
            _ if profile.is_some() => self.contacts.add_lost(peer, profile, cx.io.now),
            _ => {}
        }
        self.stabilizer.end_greeting(peer);
        self.turns.on_done(peer);
        self.fingers.on_peer_gone(cx.table, peer, cx.io.now);
        if cx.liveness.is_down(peer) {
            let routes = Routes { fingers: &self.fingers, contacts: &self.contacts };
            self.lookups.on_peer_down(cx, routes, peer);
        }
    }

    fn on_timeout(&mut self, cx: &mut Cx) {
        self.stabilizer.on_timeout(cx);
        self.turns.on_timeout(cx.io.now);
        self.lookups.on_timeout(cx, Routes { fingers: &self.fingers, contacts: &self.contacts });
        for target in self.fingers.on_timeout(cx) {
            self.look_up(cx, Purpose::Finger, target, None, false);
        }
        if let Some(peer) = self.contacts.on_timeout(cx) {
            self.stabilizer.meet(cx, peer);
        }
    }

    /// Passes the parts' results to each other until none is left.
    fn follow_up(&mut self, cx: &mut Cx) {
        loop {
            while let Some((purpose, target, found)) = self.lookups.finished.pop_front() {
                self.on_found(cx, purpose, target, found);
            }
            self.advance_placing(cx);
            if self.lookups.finished.is_empty() {
                break;
            }
        }
        if self.turns.is_due() && !self.placing.as_ref().is_some_and(Placing::is_announcing) {
            let owns_zero =
                cx.table.clockwise(Id::MIN).next().map_or(cx.io.me, |position| position.peer);
            self.turns.advance(cx.io, owns_zero);
        }
        if !cx.table.changes.is_empty() {
            for (id, change) in std::mem::take(&mut cx.table.changes) {
                self.stabilizer.on_change(cx, id, change);
            }
            self.fingers.on_lists_changed(cx.table, cx.io.now);
            (self.stored_share, self.placements_changed) = (None, true);
        }
    }

    fn on_found(&mut self, cx: &mut Cx, purpose: Purpose, target: Id, found: Option<Box<Found>>) {
        if let Some(found) = found.as_ref().filter(|_| !cx.is_member()) {
            self.contacts.add_entry(found.owner.peer);
        }
        match (purpose, found) {
            (Purpose::Outer(asker), found) => {
                self.events.push_back(Event::Found(asker, target, found))
            }
            (Purpose::Placing, found) => {
                if let Some(placing) = &mut self.placing {
                    placing.on_found(cx, &mut self.stabilizer, target, found.as_deref());
                }
            }
            (Purpose::Finger, Some(found)) => {
                if self.fingers.on_found(cx.table, target, found.owner)
                    && !cx.table.has(found.owner)
                {
                    self.stabilizer.meet(cx, found.owner.peer);
                }
            }
            (Purpose::Merge, Some(found)) => _ = self.stabilizer.consider(cx, &found.window),
            (Purpose::Finger | Purpose::Merge, None) => {}
        }
    }

    fn advance_placing(&mut self, cx: &mut Cx) {
        let Some(placing) = &mut self.placing else { return };
        match placing.advance(cx, &self.stabilizer) {
            Progress::Waiting => {
                for target in placing.due_lookups(cx.io.now) {
                    self.look_up(cx, Purpose::Placing, target, None, false);
                }
            }
            Progress::Publish(profile) => {
                self.publish(cx, profile);
                self.advance_placing(cx);
            }
            Progress::Done => {
                self.placing = None;
                self.events.push_back(Event::Placed);
                // Only now, so that everyone hears of us before they hear that it is leaving.
                let replaced = cx.table.profile(cx.io.me).and_then(|own| own.replaces);
                replaced.into_iter().for_each(|peer| self.stabilizer.greet(cx, peer));
            }
        }
    }

    fn publish(&mut self, cx: &mut Cx, profile: Arc<Profile>) {
        // Those around positions that we give up must hear of it too.
        let lost = self.contacts.lost().map(|&(peer, _)| peer).filter(|&p| !cx.liveness.is_down(p));
        let mut audience = cx.table.peers();
        audience.extend(lost);
        audience.retain(|&peer| Some(peer) != profile.replaces);
        cx.table.insert(cx.io.me, profile.clone());
        cx.table.set_homes(&profile.positions.iter().copied().collect());
        audience.into_iter().for_each(|peer| self.stabilizer.greet(cx, peer));
        self.fingers.aim_by(cx.io.now);
        self.events.extend(profile.replaces.map(Event::Replaced));
        self.events.push_back(Event::Published(profile));
    }
}
