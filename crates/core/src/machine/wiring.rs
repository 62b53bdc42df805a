//! What one part's result means for the others.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Asker, Core};
use crate::{
    Failure, Id, LookupResult, Message, News, Output, Peer, Placement, Query, Slot,
    chord::{Event, Options, message::Lookup},
    control::message as control,
    membership::Phase,
    message::Body,
    ops::{Reply, Request},
    paths::message::Cause,
    placement::Need,
    replication::Env,
    wire,
};

const SAVED_CONTACTS: usize = 64;

impl Core {
    pub(super) fn dispatch(&mut self, from: Peer, mut message: Message) {
        let is_early =
            self.awaits_founders && !matches!(message.body, Body::Control(_) | Body::Liveness(_));
        if is_early || !self.life.is_living() && is_for_replication(&message) {
            return self.deferred.push(from, message);
        }
        let (io, liveness) = (&mut self.io, &mut self.liveness);
        self.spans.on_received(io, from, &mut message);
        match message.body {
            Body::Request(request) if self.membership.has_stepped_down() => {
                io.send(from, Reply::Retry.to(request.id));
            }
            Body::Request(request) => self.replication.on_request(env!(self), from, request),
            Body::Response(message) => self.client.on_message(io, liveness, from, message),
            Body::Replication(message) => self.replication.on_message(env!(self), from, message),
            Body::Chord(message) => self.chord.on_message(io, liveness, from, message),
            Body::Placement(message) => {
                self.placer.on_message(io, self.chord.ring(), from, message);
            }
            Body::Liveness(mut message) => {
                let digest = message.standing_mut().charter;
                if let Some(time) = liveness.on_message(io, from, message) {
                    self.chord.on_round_trip(from, time);
                }
                self.compare_charters(from, digest);
            }
            Body::Control(control::Message::Charter(charter)) => {
                self.merge_charter(from, &charter, true);
            }
            // Without an envelope they mean nothing.
            Body::Path(_) => {}
            Body::Control(control::Message::Answer(id, answer)) => {
                self.queries.on_answer(io, id, answer);
            }
            Body::Control(control::Message::Query(id, query)) => {
                if let Some(answer) = self.on_query(from, id, *query) {
                    self.io.send(from, control::Message::Answer(id, answer));
                }
            }
        }
    }

    /// Passes the parts' results to each other until none is left.
    pub(super) fn settle(&mut self) {
        loop {
            self.io.stretch_timings();
            let (io, liveness) = (&mut self.io, &mut self.liveness);
            if let Some((peer, after)) = io.probes.pop_front() {
                liveness.probe(io, peer, after);
            } else if let Some(mut message) = io.loopback.pop_front() {
                self.spans.on_sending(io, io.me, &mut message);
                self.dispatch(self.io.me, message);
            } else if let Some((id, result)) = self.client.poll_finished() {
                if let Some((asker, query)) = self.proxied.deliver(io, id, result) {
                    self.spans.on_proxy_ended(asker, query, id);
                }
            } else if let Some((peer, silence)) = liveness.poll_silent() {
                self.on_silence(peer, silence);
            } else if let Some(peer) = liveness.poll_changed() {
                self.on_peer_changed(peer);
            } else if let Some(id) = self.client.poll_cold(io) {
                if let Some((target, passenger)) = self.client.locate(io, liveness, id) {
                    let payload = passenger.map(|request| wire::encode(&request).into());
                    let how = Options { request: Some(id), payload, ..Options::default() };
                    self.chord.look_up(io, liveness, Asker::Client(id), target, how);
                }
            } else if let Some(target) = self.replication.poll_lookup() {
                self.chord.look_up(io, liveness, Asker::Replication, target, Options::default());
            } else if let Some(event) = self.chord.poll_event() {
                self.on_chord_event(event);
            } else if self.placer.deadline() <= io.now {
                self.advance_placer();
            } else if self.life.advance(io, liveness, &mut self.store) {
                // With one replica only pings tell others of this life, and a peer that hears from all sends none.
                if io.settings.replicas == 1 {
                    for peer in self.chord.known_peers() {
                        liveness.ping(io, peer);
                    }
                }
                for (from, message) in self.deferred.take() {
                    self.dispatch(from, message);
                }
            } else if self.replication_deadline() <= self.io.now {
                self.replication.on_timeout(env!(self));
            } else if !self.replication.start_reads(env!(self)) && !self.route_messages() {
                break;
            }
        }
        // A peer that has no range, and restarts none, has no use for them yet.
        let are_needed = self.replication.holds_any() || self.io.settings.forget_after.is_some();
        if are_needed && self.placements_changed {
            self.placements_changed = false;
            self.placements.set(self.io.now + self.io.timings.placement_delay);
        }
    }

    fn advance_placer(&mut self) {
        let (io, liveness) = (&mut self.io, &self.liveness);
        let are_announcing = self.chord.joining().is_some_and(|join| join.is_announcing());
        match self.placer.on_timeout(io, liveness, self.chord.ring(), are_announcing) {
            Some(Need::LookUp(ids)) => {
                for id in ids {
                    self.chord.look_up(io, liveness, Asker::Placer, id, Options::default());
                }
            }
            Some(Need::Join(profile)) => self.chord.join(io, liveness, profile),
            None => {}
        }
    }

    fn on_peer_changed(&mut self, peer: Peer) {
        let presence = self.liveness.presence(peer);
        let is_silent = self.liveness.is_suspected(peer) && !presence.has_said_goodbye();
        self.io.tell(News::Standing(peer, (!is_silent).then_some(presence)));
        self.chord.on_peer_changed(&mut self.io, &self.liveness, peer);
        if !self.liveness.is_staying(peer) {
            self.placer.on_peer_gone(peer, self.io.now);
        }
        self.replication.set_missing(self.chord.missing());

        if self.liveness.presence(peer).has_said_goodbye() {
            self.paths.forget_detours_through(peer);
        }
        if self.liveness.is_down(peer)
            && !self.paths.is_linked(peer)
            && self.liveness.presence(peer).is_for_good()
        {
            self.io.round_trips.forget(peer);
        }
        if self.liveness.is_suspected(peer) {
            self.on_suspected(peer);
        } else {
            self.replication.on_peer_changed(env!(self), peer);
        }
    }

    fn on_looked_up(&mut self, asker: Asker, target: Id, result: Option<Box<LookupResult>>) {
        match (asker, result) {
            (Asker::Caller(id), result) => self.io.emit(Output::LookedUp(id, result)),
            (Asker::Client(id), result) => {
                let has_no_ring = self.chord.has_a_way_in(&self.liveness)
                    && self.chord.knows_only_outsiders(&self.liveness);
                let failure = if has_no_ring { Failure::NotFounded } else { Failure::NoRing };
                self.client.on_looked_up(
                    &mut self.io,
                    id,
                    result.map(|result| result.owner.peer).ok_or(failure),
                );
            }
            (Asker::Placer, result) => self.placer.on_looked_up(&self.io, target, result),
            (Asker::Replication, Some(result)) => {
                self.replication.on_looked_up(env!(self), target, Placement::from(*result));
            }
            (Asker::Replication, None) => {}
        }
    }

    fn on_arrived(&mut self, Lookup { trail, payload, request, .. }: Lookup) {
        self.paths.learn(&mut self.io, &self.liveness, &trail, Cause::Shortcut);
        let passenger = payload.and_then(|payload| wire::decode::<Request>(&payload).ok());
        if let Some(passenger) = passenger.filter(|request| !request.op.has_effect())
            && let Some(&origin) = trail.first()
        {
            let tracing = self.spans.for_passenger(passenger.id);
            self.dispatch(origin, Message { tracing, ..passenger.into() });
        }
        if let Some(request) = request {
            self.spans.end_hop(&mut self.io, request);
        }
    }

    fn on_chord_event(&mut self, event: Event<Asker>) {
        match event {
            Event::LookedUp(asker, target, result) => self.on_looked_up(asker, target, result),
            Event::Arrived(lookup) => self.on_arrived(*lookup),
            Event::ListsChanged => {
                self.placer.on_lists_changed();
                self.placements_changed = true;
            }
            Event::Published(profile) => {
                self.store.save(Slot::Profile, &profile);
                self.save_contacts();
                if self.store.is_durable() {
                    self.checkpoint.set(self.io.now + self.io.timings.checkpoint);
                }
            }
            Event::Joined => {
                self.placer.on_joined(&mut self.io);
                if matches!(self.membership.phase, Phase::Outside) {
                    self.membership.phase = Phase::Member;
                    self.io.emit(Output::Joined);
                }
            }
            Event::Replaced(peer) if peer == self.io.me => _ = self.begin_leave(),
            Event::Replaced(peer) if !self.liveness.presence(peer).is_for_good() => {
                // Replication must see the replacement first, or it would copy to someone else.
                self.pass_placements();
                self.dismiss(peer);
            }
            Event::Replaced(_) => {}
        }
    }

    pub(super) fn pass_placements(&mut self) {
        let placements = Placement::of_own(self.io.me, self.chord.ring());
        self.replication.set_placements(env!(self), placements);
        self.replication.set_missing(self.chord.missing());
        self.checkpoint.set(self.io.now + self.io.timings.checkpoint);
        self.save_contacts();
    }

    /// Tries the peers that we knew before we restarted, or before we tried to leave.
    pub(super) fn call_on(&mut self, mut known: BTreeSet<Peer>) {
        known.remove(&self.io.me);
        for peer in known {
            self.chord.remember(&self.io, peer);
            self.liveness.ping(&mut self.io, peer);
        }
    }

    pub(super) fn dismiss(&mut self, peer: Peer) {
        if peer != self.io.me {
            self.liveness.dismiss(peer, self.io.now);
        }
    }

    pub(super) fn save_contacts(&mut self) {
        if self.store.is_durable() {
            // Those that answer go first.
            let known = self.chord.ring().peers().into_iter().chain(self.chord.known_peers());
            let contacts: Vec<Peer> = known.unique().take(SAVED_CONTACTS).collect();
            self.store.save(Slot::Contacts, &contacts);
        }
    }
}

fn is_for_replication(message: &Message) -> bool {
    match &message.body {
        Body::Request(_) | Body::Replication(_) => true,
        Body::Control(control::Message::Query(_, query)) => {
            matches!(**query, Query::Restart(_))
        }
        _ => false,
    }
}
