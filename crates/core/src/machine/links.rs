//! What passes between the core and its transport, and the way of each message in and out.

use std::{collections::BTreeSet, time::Duration};

use super::Core;
use crate::{
    Lane, Mark, Message, Output, Peer, Time,
    chord::message as chord,
    liveness::Silence,
    message::Body,
    ops::Response,
    paths::{
        Leeway, Setback,
        message::{Cause, Message as Path, Relay},
    },
    replication::Env,
    round_trips::FAR,
};

/// What a transport has found out about a link as it made it.
#[derive(Clone, Copy, Debug)]
pub struct Handshake {
    /// How long it took there and back.
    pub round_trip: Duration,
    /// Whether the other end takes no connections.
    pub is_client: bool,
}

impl Core {
    /// There is a link to `peer`, whichever of the two has dialled.
    pub fn on_link(
        &mut self,
        now: Time,
        peer: Peer,
        Handshake { round_trip, is_client }: Handshake,
    ) {
        self.io.now = now;
        self.io.round_trips.start(peer, round_trip, is_client, now);
        self.paths.on_link(&self.io, peer, is_client);
        if self.paths.has_too_many_links() {
            self.io.mark(Mark::LinkGaveWay);
            let mut links = self.paths.least_needed(&self.neighbours()).into_iter();
            self.retire_link(links.find(|&other| other != peer).expect("there are other links"));
        }
        self.hear(peer);
        // A handshake is slow on a busy processor too.
        if round_trip >= FAR {
            self.liveness.ping(&mut self.io, peer);
        }
        self.settle();
    }

    /// The link to `peer` broke, with whatever was on its way.
    pub fn on_link_lost(&mut self, now: Time, peer: Peer) {
        self.io.now = now;
        if self.lose_link(peer) && !self.liveness.is_down(peer) {
            self.liveness.ping(&mut self.io, peer);
        }
        self.settle();
    }

    /// For reports: the links that the transport runs through a relay, each with that relay.
    pub fn set_relayed(&mut self, relayed: Vec<(Peer, Peer)>) {
        self.relayed = relayed;
    }

    /// `peer` has retired its link to us. All that was sent on it arrives.
    pub fn on_link_retired(&mut self, now: Time, peer: Peer) {
        self.io.now = now;
        self.forget_link(peer);
    }

    /// The transport cannot connect to `peer`.
    pub fn on_unreachable(&mut self, now: Time, peer: Peer) {
        self.io.now = now;
        if self.paths.is_linked(peer) {
            return;
        }
        self.paths.on_dial_failed(&self.io, peer);
        let lately = now - self.io.timings.suspect_after;
        if !self.paths.go_round(&mut self.io, peer, lately) && !self.paths.goes_round(peer) {
            self.return_held(peer);
            self.queries.on_peer_lost(&mut self.io, peer);
            self.paths.seek(&mut self.io, &self.liveness, peer);
            self.liveness.on_unreachable(peer, now);
        }
        self.settle();
    }

    /// The transport has too much queued for `peer` to take `message`.
    pub fn on_congested(&mut self, now: Time, peer: Peer, message: Message) {
        self.io.now = now;
        match message
            .relay
            .as_ref()
            .map(|relay| (relay.route[0], relay.route[relay.route.len() - 1]))
        {
            Some((sender, receiver)) if sender == self.io.me => self.shed(receiver, &message),
            Some(_) => self.paths.give_back(&mut self.io, message),
            None => self.shed(peer, &message),
        }
        self.settle();
    }

    /// Messages for `peer` have long been queueing in `lane`, and the link is getting them across.
    /// Call this about every [`Lane::PROGRESS_PERIOD`] while that is so.
    pub fn on_progress(&mut self, now: Time, peer: Peer, lane: Lane) {
        self.io.now = now;
        self.paths.pass_progress_back(&mut self.io, peer, lane);
        for receiver in self.paths.behind(peer).into_iter().chain([peer]) {
            self.wait_longer_for(receiver, lane);
        }
        self.settle();
    }

    fn wait_longer_for(&mut self, peer: Peer, lane: Lane) {
        if lane != Lane::Background {
            self.client.on_progress(&self.io, peer);
            self.io.send(peer, Response::Working);
        }
        self.replication.on_progress(env!(self), peer, lane);
    }

    /// A message has arrived on the link to `from`.
    pub fn on_message(&mut self, now: Time, from: Peer, mut message: Message) {
        self.io.now = now;
        if self.cut_off.contains(&from) {
            return;
        }
        self.life.tick_off(from);
        self.hear(from);
        let me = self.io.me;
        match message.relay.take_if(|relay| relay.route.last() == Some(&me)) {
            Some(relay) => self.on_relayed(*relay, message),
            None if message.relay.is_some() => {
                self.paths.pass_on(&mut self.io, &self.liveness, message);
            }
            None => self.dispatch(from, message),
        }
        self.settle();
    }

    fn on_relayed(&mut self, Relay { route, lives, cause }: Relay, mut message: Message) {
        let sender = route[0];
        if let Cause::Returned(receiver) = cause {
            // What an earlier life has said must not go out again in the name of this one.
            if lives.as_ref() == self.life.lives() {
                self.paths.forget_detour(receiver);
                self.io.outbox.push_back((receiver, message));
            }
            return;
        }
        if let Body::Path(Path::Progress(receiver, lane)) = message.body {
            return self.wait_longer_for(receiver, lane);
        }
        let is_evicted = self.charter().evicted.iter().any(|&(_, evicted)| evicted == sender);
        if route.len() < 3 || sender == self.io.me || self.cut_off.contains(&sender) || is_evicted {
            return;
        }
        let vetted = self
            .vet(sender, lives.as_ref())
            .and_then(|()| self.vet_message(sender, lives.as_ref(), &message));
        if let Err(stamp) = vetted {
            if !matches!(message.body, Body::Path(Path::Refused(_))) {
                self.paths.send_back(&mut self.io, route, Path::Refused(stamp).into());
            }
            return;
        }
        // It has given up a link that we still have. Or this is older than that link.
        if cause == Cause::LinkFailed && self.paths.is_linked(sender) {
            if self.liveness.is_late(&self.io, sender) {
                self.close_link(sender);
            }
            self.io.probe(sender);
        }
        self.paths.learn(&mut self.io, &self.liveness, &route, cause);
        // Its answer has to come back through the same peers.
        if let Body::Chord(chord::Message::FindSuccessor(_, lookup)) = &mut message.body {
            lookup.trail.extend(&route[1..route.len() - 1]);
        }
        match message.body {
            Body::Path(Path::Seek) => {
                self.paths.send_back(&mut self.io, route, Path::Found.into());
            }
            Body::Path(Path::Found) => {
                self.life.tick_off(sender);
                self.on_found(sender);
            }
            Body::Path(Path::Refused(stamp)) => {
                self.life.on_refused(&mut self.io, &mut self.store, stamp);
            }
            _ => {
                // Only an answer shows that the sender has vetted this life of ours.
                if message.is_pong() {
                    self.life.tick_off(sender);
                } else if self.life.awaits(sender) {
                    self.liveness.ping(&mut self.io, sender);
                }
                // Or a link that has gone silent would never be found out.
                if !self.paths.is_linked(sender) {
                    self.hear(sender);
                } else if lives
                    .is_some_and(|lives| Some(lives.current) != self.witness.life_of(sender))
                {
                    // Our answer takes the link, which may lead to another copy of its folder.
                    self.paths.send_back(&mut self.io, route, Path::Found.into());
                }
                self.dispatch(sender, message);
            }
        }
    }

    /// A link that is still up keeps its chance until we would suspect its peer.
    fn on_found(&mut self, peer: Peer) {
        if self.paths.lacks_link(peer) {
            let now = self.io.now;
            self.paths.go_round(&mut self.io, peer, now);
        }
        if self.liveness.is_suspected(peer) {
            self.liveness.ping(&mut self.io, peer);
        }
    }

    pub(super) fn hear(&mut self, peer: Peer) {
        if !self.cut_off.contains(&peer) {
            self.liveness.on_heard(&mut self.io, peer);
        }
    }

    pub(super) fn on_silence(&mut self, peer: Peer, silence: Silence) {
        match silence {
            _ if self.cut_off.contains(&peer) && silence == Silence::Long => {}
            Silence::Long => self.paths.seek(&mut self.io, &self.liveness, peer),
            Silence::TooLong { since } if self.paths.go_round(&mut self.io, peer, since) => {
                self.close_link(peer);
                self.liveness.excuse(peer, self.io.now);
                self.liveness.ping(&mut self.io, peer);
            }
            Silence::TooLong { .. } => self.liveness.on_unreachable(peer, self.io.now),
            Silence::Deaf => {
                self.close_link(peer);
                self.paths.forget_detour(peer);
            }
        }
    }

    /// A new link may fare better than the way that there is.
    pub(super) fn on_suspected(&mut self, peer: Peer) {
        self.close_link(peer);
        self.paths.forget_detour(peer);
        self.on_way_lost(peer);
        self.io.emit(Output::Suspected(peer));
    }

    /// The peers that the ring itself has us talk to.
    pub(super) fn neighbours(&self) -> BTreeSet<Peer> {
        &self.chord.known_peers() | &self.replication.peers()
    }

    /// Now and then retires the links that are idle, or in the way of those that the ring needs.
    pub(super) fn sweep_links(&mut self) {
        // A client keeps its links, since nobody could call it back.
        if self.paths.sweep(&mut self.io) && self.has_place() {
            for peer in self.paths.spare_links(&self.io, &self.neighbours()) {
                self.retire_link(peer);
            }
        }
    }

    fn close_link(&mut self, peer: Peer) {
        if self.lose_link(peer) {
            self.io.emit(Output::Close(peer));
        }
    }

    fn retire_link(&mut self, peer: Peer) {
        self.forget_link(peer);
        self.io.emit(Output::Retire(peer));
    }

    /// Says whether there was a link.
    fn lose_link(&mut self, peer: Peer) -> bool {
        let was_up = self.forget_link(peer);
        if was_up {
            self.on_way_lost(peer);
        }
        was_up
    }

    /// The same, with nothing in doubt. What has taken a detour may yet be answered another way.
    fn forget_link(&mut self, peer: Peer) -> bool {
        self.paths.forget_detours_through(peer);
        self.paths.on_link_down(peer)
    }

    /// Answers from `peer` to what we have sent so far are unlikely to come.
    fn on_way_lost(&mut self, peer: Peer) {
        self.return_held(peer);
        self.client.on_peer_lost(&mut self.io, &self.liveness, peer);
        self.queries.on_peer_lost(&mut self.io, peer);
        self.replication.on_link_lost(env!(self), peer);
    }

    /// Drops what has yet to leave for `peer`. Its requests are known not to have been applied.
    fn return_held(&mut self, peer: Peer) {
        let mut unsent = self.paths.take_held(peer);
        self.io.outbox.retain(|(to, message)| {
            let is_request = *to == peer && matches!(message.body, Body::Request(_));
            unsent.extend(is_request.then(|| message.clone()));
            !is_request
        });
        for message in unsent {
            if let Body::Request(request) = message.body {
                self.client.on_undelivered(&mut self.io, peer, request.id);
            }
        }
    }

    /// A request is made again, and a read's answer becomes a short "try again". Others are lost.
    fn shed(&mut self, to: Peer, message: &Message) {
        if let Body::Request(request) = &message.body {
            self.client.on_congested(&mut self.io, to, request.id);
        }
        self.io.outbox.extend(message.stand_in().map(|stand_in| (to, stand_in)));
    }

    /// Finds a way for all that the parts have sent. Says whether there was anything.
    pub(super) fn route_messages(&mut self) -> bool {
        let mut has_routed = false;
        while let Some(peer) = self.paths.poll_opened() {
            for message in self.paths.take_held(peer).into_iter().rev() {
                self.io.outbox.push_front((peer, message));
            }
        }
        while let Some((to, message)) = self.io.outbox.pop_front() {
            has_routed = true;
            self.route(to, message);
        }
        has_routed
    }

    fn route(&mut self, to: Peer, mut message: Message) {
        self.spans.on_sending(&mut self.io, to, &mut message);
        let tells_of_views = matches!(message.body, Body::Replication(_) | Body::Response(_));
        if tells_of_views && self.replication.has_unsaved_lineage(&self.store) {
            return self.withheld.push(to, message);
        }
        if self.cut_off.contains(&to) {
            return;
        }
        let leeway = match &message.body {
            Body::Request(request) if !self.paths.is_linked(to) => Leeway {
                may_look_up: self.client.can_look_up(request.id),
                // A burst would only queue on the helper's link, and is worth a link of its own.
                may_take_shortcut: self.client.has_one_request() && !message.is_large(),
            },
            _ => Leeway::default(),
        };
        match self.paths.send(&mut self.io, &self.liveness, to, message, leeway) {
            Some(Setback::Congested(message)) => self.shed(to, &message),
            Some(Setback::OutOfReach(message)) => {
                if let Body::Request(request) = message.body {
                    self.client.look_up_instead(&self.io, request.id);
                }
            }
            None => {}
        }
    }
}
