//! The overlay's parts, and what a message, a timeout or one part's result means for each.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Cx, Event, Found, Message, Position, Profile,
    balance::Load,
    contacts::Contacts,
    fingers::Fingers,
    lookup::{Lookups, Purpose, Routes},
    placing::{Placing, Progress},
    stabilize::Stabilizer,
    turns::Turns,
};
use crate::{Id, MAX_POSITIONS, Mark, Peer, Presence};

#[derive(Default)]
pub(super) struct Parts {
    pub stabilizer: Stabilizer,
    pub fingers: Fingers,
    pub lookups: Lookups,
    pub contacts: Contacts,
    pub turns: Turns,
    pub placing: Option<Placing>,
    pub stored_share: Option<f64>,
    pub placements_changed: bool,
    pub events: VecDeque<Event>,
}

impl Parts {
    pub fn look_up(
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

    pub fn on_message(&mut self, cx: &mut Cx, from: Peer, message: Message) {
        let routes = Routes { fingers: &self.fingers, contacts: &self.contacts };
        match message {
            Message::Hello { profile, sent } => {
                self.on_profile(cx, from, profile);
                let profile = cx.table.profile(cx.io.me).cloned();
                cx.io.send(from, Message::Welcome { profile, echo: sent });
            }
            Message::Welcome { profile, echo } => {
                self.stabilizer.end_greeting(from);
                if let Some(profile) = &profile {
                    cx.table.correct(from, profile, echo);
                }
                self.on_profile(cx, from, profile);
                cx.table.set_round_trip(from, Some(cx.io.now - echo));
            }
            Message::Stabilize { at } => self.stabilizer.on_stabilize(cx, from, at),
            Message::Neighbours { at, positions } => {
                self.stabilizer.on_neighbours(cx, from, at, positions);
            }
            Message::Doubt(peer) if cx.table.profile(peer).is_some() => {
                cx.liveness.probe(cx.io, peer);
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
            Message::Taken(nonce) => self.lookups.on_taken(from, nonce, cx.io),
            Message::Declined(nonce) => self.lookups.on_declined(cx, routes, from, nonce),
            Message::Found(nonce, found) => self.lookups.on_found(cx, &self.fingers, nonce, found),
            Message::AskTurn => self.turns.on_ask(cx.io, from),
            Message::QueueAt(gate) => {
                if let Some(placing) = &mut self.placing {
                    placing.on_queue_moved(gate, cx.io.now);
                }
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
            Message::Load(load) => {
                if let Some(placing) = &mut self.placing {
                    placing.on_load(from, load);
                }
            }
        }
    }

    fn on_profile(&mut self, cx: &mut Cx, peer: Peer, profile: Option<Arc<Profile>>) {
        let Some(profile) = profile.filter(|p| p.positions.len() <= MAX_POSITIONS) else { return };
        if !cx.liveness.is_staying(peer) {
            // It may be back, or this may be a late message. A ping tells which.
            return cx.liveness.probe(cx.io, peer);
        }
        self.events.extend(profile.replaces.map(Event::Replaced));
        cx.table.insert(peer, profile, cx.io.now);
        // If it lives in a ring of its own, its way to our position finds our neighbours there.
        if self.contacts.take_lost(peer)
            && let Some(home) = cx.table.homes().first()
        {
            cx.io.mark(Mark::LostNeighbourFound);
            self.look_up(cx, Purpose::Merge, home.id, Some(peer), false);
        }
    }

    pub fn on_peer_changed(&mut self, cx: &mut Cx, peer: Peer) {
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
            _ if profile.is_some() => self.contacts.add_lost(peer, profile, cx.io),
            _ => {}
        }
        self.stabilizer.end_greeting(peer);
        self.turns.on_done(peer);
        self.fingers.on_peer_gone(cx.table, peer, cx.io);
        if cx.liveness.is_down(peer) {
            let routes = Routes { fingers: &self.fingers, contacts: &self.contacts };
            self.lookups.on_peer_down(cx, routes, peer);
        }
    }

    pub fn on_timeout(&mut self, cx: &mut Cx) {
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
    pub fn follow_up(&mut self, cx: &mut Cx) {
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
            self.fingers.on_lists_changed(cx.table, cx.io);
            self.stored_share = None;
            self.placements_changed = true;
        }
    }

    fn on_found(&mut self, cx: &mut Cx, purpose: Purpose, target: Id, found: Option<Box<Found>>) {
        if let Some(found) = found.as_ref().filter(|_| !cx.is_member()) {
            self.contacts.add_entry(found.owner.peer);
        }
        match (purpose, found) {
            (Purpose::Outer(asker), found) => {
                self.events.push_back(Event::Found(asker, target, found));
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
                for target in placing.due_lookups(cx.io) {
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
                if let Some(replaced) = cx.table.profile(cx.io.me).and_then(|own| own.replaces) {
                    self.stabilizer.greet(cx, replaced);
                }
            }
        }
    }

    pub fn publish(&mut self, cx: &mut Cx, profile: Arc<Profile>) {
        // Those around positions that we give up must hear of it too.
        let lost = self.contacts.lost().map(|&(peer, _)| peer).filter(|&p| !cx.liveness.is_down(p));
        let mut audience = cx.table.peers();
        audience.extend(lost);
        audience.retain(|&peer| Some(peer) != profile.replaces);
        cx.table.insert(cx.io.me, profile.clone(), cx.io.now);
        cx.table.set_homes(&profile.positions.iter().copied().collect());
        for peer in audience {
            self.stabilizer.greet(cx, peer);
        }
        self.fingers.aim_by(cx.io.now);
        self.events.extend(profile.replaces.map(Event::Replaced));
        self.events.push_back(Event::Published(profile));
    }
}
