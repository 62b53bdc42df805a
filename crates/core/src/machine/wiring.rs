//! What one part's result means for the others.

use super::Core;
use crate::{
    Ending, Message, Op, Output, Peer, Presence, RequestId, Slot,
    control::{self, Answer, Query},
    membership::{Phase, Step, Ties},
    message::Body,
    overlay::{Asker, Event},
    ranges::Env,
};

const SAVED_CONTACTS: usize = 64;

impl Core {
    pub(super) fn dispatch(&mut self, from: Peer, message: Message) {
        if !self.life.is_living() && is_for_the_ranges(&message) {
            return self.deferred.push(from, message);
        }
        let (io, liveness) = (&mut self.io, &mut self.liveness);
        match message.body {
            Body::Request(request) => self.ranges.on_request(env!(self), from, request),
            Body::Requests(message) => self.requests.on_message(io, liveness, from, message),
            Body::Ranges(message) => self.ranges.on_message(env!(self), from, message),
            Body::Overlay(message) => self.overlay.on_message(io, liveness, from, message),
            Body::Liveness(message) => {
                if let Some(time) = liveness.on_message(io, from, message) {
                    self.overlay.on_round_trip(from, time);
                }
            }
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

    fn on_query(&mut self, from: Peer, id: RequestId, query: Query) -> Option<Answer> {
        let now = self.io.now;
        let mut agreed = true;
        match query {
            Query::Report(detail) => return Some(Answer::Report(Box::new(self.report(detail)))),
            Query::Run(_, op, _)
                if self.errands.is_full() || self.is_closing() || matches!(op, Op::Watch(..)) =>
            {
                agreed = false;
            }
            Query::Run(target, op, timeout) => {
                let run = self.requests.submit(&mut self.io, &self.liveness, target, op, timeout);
                self.errands.add(run, from, id);
                return None;
            }
            Query::Reserve(_) | Query::Found if !self.reservation.is_open_to(from, now) => {
                agreed = false;
            }
            Query::Reserve(time) => {
                agreed = !self.has_met_the_ring();
                if agreed {
                    self.reservation.hold(from, now + time);
                }
            }
            Query::Found => match self.overlay.awaited_weight(&self.io) {
                Some(weight) => self.found(now, weight),
                None => agreed = false,
            },
            Query::Leave => agreed = self.begin_leave(),
            Query::Dismiss(peers) => {
                for peer in peers {
                    self.dismiss(peer);
                }
            }
            Query::Restart(ranges) => {
                for (range, latest) in ranges {
                    self.ranges.restart(env!(self), range, latest);
                }
            }
            Query::Reposition(weight, moves) => {
                agreed = self.overlay.reposition(&mut self.io, &mut self.liveness, weight, moves);
            }
            Query::LimitTransfers(rate) => self.ranges.set_transfer_rate(now, rate),
            Query::CutOff(peers) => self.cut_off = peers.into_iter().collect(),
        }
        Some(if agreed { Answer::Agreed } else { Answer::Refused })
    }

    /// Passes the parts' results to each other until none is left.
    pub(super) fn settle(&mut self) {
        loop {
            let (io, liveness) = (&mut self.io, &mut self.liveness);
            if let Some(message) = io.loopback.pop_front() {
                self.dispatch(self.io.me, message);
            } else if let Some((id, result)) = self.requests.poll_finished() {
                self.errands.deliver(io, id, result);
            } else if let Some(peer) = liveness.poll_changed() {
                self.on_peer_changed(peer);
            } else if let Some((id, target)) = self.requests.poll_lookup() {
                self.overlay.look_up(io, liveness, Asker::Request(id), target, None, false);
            } else if let Some(target) = self.ranges.poll_lookup() {
                self.overlay.look_up(io, liveness, Asker::Ranges, target, None, false);
            } else if let Some(event) = self.overlay.poll_event() {
                self.on_overlay_event(event);
            } else if self.life.advance(io, liveness, &mut self.store) {
                for (from, message) in self.deferred.take() {
                    self.dispatch(from, message);
                }
            } else if self.ranges_deadline() <= self.io.now {
                self.ranges.on_timeout(env!(self));
            } else {
                break;
            }
        }
        let ranges_care = self.ranges.holds_any() || self.io.settings.forget_after.is_some();
        if ranges_care && self.overlay.take_placements_changed() {
            self.placements.set(self.io.now + self.io.timings.placement_delay);
        }
    }

    fn on_peer_changed(&mut self, peer: Peer) {
        self.overlay.on_peer_changed(&mut self.io, &mut self.liveness, peer);
        self.ranges.set_missing(self.overlay.missing());

        if self.liveness.is_suspected(peer) {
            self.requests.on_peer_lost(&mut self.io, &self.liveness, peer);
            self.io.emit(Output::Suspected(peer));
            self.ranges.on_link_lost(env!(self), peer);
        } else {
            self.ranges.on_peer_changed(env!(self), peer);
        }
    }

    fn on_overlay_event(&mut self, event: Event) {
        match event {
            Event::Found(Asker::Api(id), _, found) => self.io.emit(Output::Found(id, found)),
            Event::Found(Asker::Request(id), _, found) => {
                self.requests.on_found(&mut self.io, id, found.map(|found| found.owner.peer));
            }
            Event::Found(Asker::Ranges, target, Some(found)) => {
                self.ranges.on_found(env!(self), target, found.placement);
            }
            Event::Found(Asker::Ranges, _, None) => {}
            Event::Published(profile) => {
                self.store.save(Slot::Profile, &profile);
                self.save_contacts();
                if self.store.is_durable() {
                    self.checkpoint.set(self.io.now + self.io.timings.checkpoint);
                }
            }
            Event::Placed if matches!(self.membership.phase, Phase::Outside) => {
                self.membership.phase = Phase::Member;
                self.io.emit(Output::Joined);
            }
            Event::Placed => {}
            Event::Replaced(peer) if peer == self.io.me => _ = self.begin_leave(),
            Event::Replaced(peer) if !self.liveness.presence(peer).is_for_good() => {
                // The ranges must see the replacement first, or they would copy to someone else.
                self.pass_placements();
                self.dismiss(peer);
            }
            Event::Replaced(_) => {}
        }
    }

    pub(super) fn pass_placements(&mut self) {
        let placements = self.overlay.placements(&self.io);
        self.ranges.set_placements(env!(self), placements);
        self.ranges.set_missing(self.overlay.missing());
        self.checkpoint.set(self.io.now + self.io.timings.checkpoint);
        self.save_contacts();
    }

    pub(super) fn announce(&mut self, presence: Presence) {
        let audience = self.overlay.known_peers().chain(self.ranges.peers()).collect();
        self.liveness.announce(&mut self.io, presence, audience);
    }

    fn dismiss(&mut self, peer: Peer) {
        if peer != self.io.me {
            self.liveness.dismiss(peer, self.io.now);
        }
    }

    /// Says whether we are on our way out. The last peer is not.
    pub(super) fn begin_leave(&mut self) -> bool {
        if self.membership.is_departing() {
            return true;
        }
        if self.overlay.neighbours().is_empty() && self.ranges.holds_any() {
            return false;
        }
        self.membership.leave(self.overlay.profile(&self.io).cloned(), self.io.now);
        self.overlay.withdraw(&self.io);
        self.announce(Presence::Leaving);
        true
    }

    pub(super) fn advance_departure(&mut self) {
        let ties = Ties {
            holds_a_range: self.ranges.holds_any(),
            is_needed: self.ranges.need_us(env!(self)),
            has_neighbours: !self.overlay.neighbours().is_empty(),
            has_callers: self.liveness.tracks_others(self.io.me),
            all_is_answered: self.liveness.all_informed()
                && self.requests.is_idle()
                && self.store.has_synced(self.store.sync_point()),
        };
        match self.membership.advance(&self.io, &ties) {
            Some(Step::Announce(presence)) => {
                match presence {
                    Presence::Left => {
                        self.store.erase(Slot::Profile);
                        self.store.save(Slot::Ended, &(self.io.me, Ending::Left));
                    }
                    // It has been given a part after all, which a restart must take up again.
                    Presence::Leaving => self.store.erase(Slot::Ended),
                    _ => {}
                }
                self.announce(presence);
            }
            Some(Step::Return(profile)) => {
                self.announce(Presence::Present);
                self.overlay.remember(&mut self.io, &mut self.liveness, self.ranges.peers());
                self.overlay.rejoin(&mut self.io, &mut self.liveness, (*profile).clone());
                self.io.emit(Output::LastPeer);
            }
            Some(Step::Exit) => self.io.emit(Output::Departed),
            None => {}
        }
    }

    pub(super) fn save_contacts(&mut self) {
        if self.store.is_durable() {
            let contacts: Vec<Peer> = self.overlay.known_peers().take(SAVED_CONTACTS).collect();
            self.store.save(Slot::Contacts, &contacts);
        }
    }
}

fn is_for_the_ranges(message: &Message) -> bool {
    match &message.body {
        Body::Request(_) | Body::Ranges(_) => true,
        Body::Control(control::Message::Query(_, query)) => matches!(**query, Query::Restart(_)),
        _ => false,
    }
}
