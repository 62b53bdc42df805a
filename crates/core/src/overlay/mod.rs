//! The overlay: Chord's ring, fingers and lookups. It knows nothing of data.
//!
//! Invariant: once changes stop, every position's lists are its true neighbours, and every lookup
//! ends at its target's successor. Until then an answer is a hint.

mod balance;
mod contacts;
mod fingers;
mod lookup;
mod message;
mod parts;
mod placing;
mod positions;
mod route;
mod stabilize;
mod table;
mod turns;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::{
    fingers::Finger,
    lookup::{Found, Hop},
    placing::Positions,
    positions::Position,
    route::By,
    table::{Neighbourhood, Profile},
};
pub(crate) use self::{lookup::Asker, message::Message};
use self::{lookup::Purpose, parts::Parts, placing::Placing, table::Table};
use crate::{Id, Peer, Placement, Routing, Time, io::Io, liveness::Liveness};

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
                parts.contacts.add_lost(peer, None, cx.io);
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
                    Placing::take(cx, profile)
                }
                Positions::At(positions) => {
                    Placing::take(cx, Profile { serial: 0, positions, weight, replaces: None })
                }
                Positions::Replacing(peer, positions) => {
                    let profile = Profile { serial: 0, positions, weight, replaces: Some(peer) };
                    Placing::take(cx, profile)
                }
            });
        });
    }

    /// Calls on the peers that this one knew before it restarted.
    pub fn remember(&mut self, io: &mut Io, liveness: &mut Liveness, known: BTreeSet<Peer>) {
        let me = io.me;
        for peer in known.into_iter().filter(move |&peer| peer != me) {
            self.parts.contacts.add_entry(peer);
            self.parts.contacts.add_lost(peer, None, io);
            liveness.ping(io, peer);
        }
    }

    /// Returns to positions that this peer held before.
    pub fn rejoin(&mut self, io: &mut Io, liveness: &mut Liveness, profile: Profile) {
        self.run(io, liveness, |parts, cx| {
            let had_company = parts.contacts.entries().next().is_some();
            parts.placing = Some(Placing::retake(cx, profile, had_company));
        });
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
        let moves = moves.min(own.positions.len());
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
            parts.look_up(cx, Purpose::Outer(asker), target, via, traced);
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
                parts.contacts.add_lost(peer, None, cx.io);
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

    pub fn assert_invariants(&self) {
        self.table.assert_invariants();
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

    /// Neighbours that do not answer, and have neither left nor been forgotten.
    pub fn missing(&self) -> Vec<Peer> {
        let lost = self.parts.contacts.lost();
        lost.filter(|(_, profile)| profile.is_some()).map(|&(peer, _)| peer).collect()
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
