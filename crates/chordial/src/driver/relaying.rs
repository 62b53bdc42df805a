//! The segments of circuits: sending ours, taking in those for us, and passing on those of others.

use std::sync::Arc;

use chordial_core::{Peer, Time};
use libp2p::PeerId;

use super::state::State;
use crate::{
    Member,
    nat::{
        addresses::{self, Relay},
        circuits::CircuitId,
    },
    timings,
    transport::{dial::Dial, links::Link},
    wire::{Content, Frame, Segment},
};

/// A circuit is broken off rather than queued behind this much, so that the relay's own messages still fit.
const MAX_BACKLOG: usize = 12 << 20;

impl State {
    /// The relays of `member` other than us, starting with those that we are linked to.
    pub fn relays_of(&self, member: &Member) -> Vec<Relay> {
        let mut relays = addresses::relays(&member.addresses);
        relays.retain(|relay| relay.id != self.me.id);
        relays.sort_by_key(|relay| self.links.direct_to(relay.id).is_none());
        relays
    }

    pub fn open_circuit(&mut self, now: Time, relay: PeerId, other: Peer) -> Option<CircuitId> {
        let relay =
            self.links.direct_to(relay).filter(|link| link.takes_circuits(now))?.member.peer;
        let id = CircuitId { relay, other, number: rand::random() };
        self.circuits.open(id).then_some(id)
    }

    /// Says whether there is a link to the relay.
    pub fn send_segment(
        &mut self,
        CircuitId { relay, other, number }: CircuitId,
        content: Content,
    ) -> bool {
        let segment = Segment { other, circuit: number, is_local: false, content };
        self.links.send_direct(relay, &Frame::Relay(Box::new(segment)))
    }

    /// The node at the other end of `link` wants a segment passed on.
    pub fn on_relay(&mut self, link: &Link, Segment { other: to, circuit, content, .. }: Segment) {
        let is_opening = matches!(content, Content::Bytes(0, _));
        let onward = self.links.current(to).filter(|onward| {
            // Two clients have no business with each other.
            (link.member.is_peer() || onward.member.is_peer())
                && onward.way.relay.is_none()
                && link.way.relay.is_none()
                && onward.outbox.lock().ready.len() < MAX_BACKLOG
                && !(is_opening && self.core.is_closing())
        });
        if let Some(onward) = onward {
            let is_local = link.way.loopback && onward.way.loopback;
            let segment = Segment { other: link.member.peer, circuit, is_local, content };
            self.links.send_direct(to, &Frame::Relayed(Box::new(segment)));
            self.has_relayed = true;
        } else if !matches!(content, Content::Broken)
            && link.outbox.lock().ready.len() < MAX_BACKLOG
        {
            link.send(&Frame::Relayed(Box::new(Segment {
                other: to,
                circuit,
                is_local: false,
                content: Content::Broken,
            })));
        }
    }

    /// The relay at the other end of `link` has passed on a segment for us.
    pub fn on_relayed(
        &mut self,
        link: &Link,
        Segment { other, circuit, is_local, content }: Segment,
    ) {
        let id = CircuitId { relay: link.member.peer, other, number: circuit };
        let Content::Bytes(number, bytes) = content else { return self.circuits.break_off(id) };
        if !self.circuits.contains(id) && !bytes.is_empty() {
            if number == 0 && self.me.is_peer() && link.member.is_peer() && self.circuits.open(id) {
                self.links.dial(Dial::Answer(id));
            } else {
                self.send_segment(id, Content::Broken);
            }
        }
        self.circuits.receive(id, number, bytes, is_local);
    }

    /// A relay that is about to exit has its circuits moved first, or writes on them would be left in doubt.
    pub fn warn_of_exit(&mut self) {
        if self.has_relayed && self.core.is_closing() {
            self.has_relayed = false;
            for link in self.links.each() {
                link.send(&Frame::Closing);
            }
        }
    }

    pub fn on_relay_closing(&mut self, now: Time, relay: &Link) {
        relay.take_no_circuits_until(now + timings::CLOSING);
        let through_it = self.links.all().filter(|link| link.way.relay == Some(relay.member.peer));
        for link in through_it.cloned().collect::<Vec<Arc<Link>>>() {
            self.retire(now, &link, false);
        }
        self.review_reach(now);
    }
}
