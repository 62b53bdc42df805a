//! Links between processes: dialling, admission, and their ends.

use std::time::Duration;

use chordial_core::{Handshake, Lane, Peer, Stamp};

use super::{Event, World};
use crate::{Crash, Host, host::Process};

/// As with TCP: a dial is tried again and again, and given up at last.
const DIAL_RETRY: Duration = Duration::from_millis(250);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

/// One end of a link.
#[derive(Clone)]
pub(super) struct Link {
    /// The same at both ends.
    pub number: u64,
    pub to: Host,
    /// The start of the process at the other end.
    pub start: u32,
    /// It has met a black hole, so nothing more gets through.
    pub is_wedged: bool,
    /// Until when each lane has something queued, while any has.
    pub queues: Option<Box<[Duration; Lane::ALL.len()]>>,
}

impl World {
    pub(super) fn dial(&mut self, from: Host, peer: Peer) {
        // A peer's latest address is that of the last copy of it that made a link.
        let copy = self.machines[from.0].routes.get(&peer).copied();
        let to = copy.filter(|&copy| self.is_running(copy)).unwrap_or(peer.into());
        if self.machines.get(to.0).is_none_or(|machine| machine.spec.is_client) {
            return self.schedule(DIAL_TIMEOUT, from, Event::Unreachable(peer));
        }
        let is_refused = matches!(self.machines[to.0].core, Err(Crash::Process));
        let trips = if is_refused { 1 } else { self.network.handshake };
        let time = 2 * trips * self.network.distance(from, to);
        self.schedule(time, from, Event::Dialled { to, until: self.now + time + DIAL_TIMEOUT });
    }

    pub(super) fn on_dialled(&mut self, from: Host, to: Host, until: Duration) {
        let peer = self.peer(to);
        if self.machines[from.0].links.contains_key(&peer) {
            return;
        }
        let connects = self.network.connects(self.now, from, to) && !self.is_paused(to);
        match self.machines[to.0].core {
            Ok(_) if connects => self.admit(from, to),
            // As on one machine, where a closed port shows that its process is over.
            Err(Crash::Process) if connects => {
                self.with(from, |core, now| {
                    core.on_unreachable(now, peer);
                    core.on_ended(now, peer);
                });
            }
            _ if self.now < until => self.schedule(DIAL_RETRY, from, Event::Dialled { to, until }),
            _ => _ = self.with(from, |core, now| core.on_unreachable(now, peer)),
        }
    }

    fn admit(&mut self, from: Host, to: Host) {
        let [dialler, listener] = [from, to].map(|host| self.machines[host.0].process.clone());
        if !self.lets_in(to, &dialler) || !self.lets_in(from, &listener) {
            let round_trip = 2 * self.network.distance(from, to);
            return self.schedule(round_trip, from, Event::Unreachable(self.peer(to)));
        }
        self.links_made += 1;
        let number = self.links_made;
        let ends = [(to, &dialler), (from, &listener)].map(|(host, other)| {
            let peer = self.peer(other.host);
            let machine = &mut self.machines[host.0];
            if other.host == peer.into() {
                machine.routes.remove(&peer);
            } else {
                machine.routes.insert(peer, other.host);
            }
            let link =
                Link { number, to: other.host, start: other.start, is_wedged: false, queues: None };
            (host, peer, other.host, machine.links.insert(peer, link))
        });
        let round_trip = 2 * self.network.distance(from, to);
        for (host, peer, other, replaced) in ends {
            let handshake =
                Handshake { round_trip, is_client: self.machines[other.0].spec.is_client };
            // A copy's link does not end the original's, which is still read.
            self.retired
                .extend(replaced.as_ref().filter(|old| old.to != other).map(|old| old.number));
            let is_lost = replaced.is_some_and(|old| !self.retired.contains(&old.number));
            self.with(host, |core, now| {
                if is_lost {
                    core.on_link_lost(now, peer);
                }
                core.on_link(now, peer, handshake);
            });
        }
    }

    fn lets_in(&mut self, judge: Host, guest: &Process) -> bool {
        let core = self.machines[judge.0].core.as_ref().expect("it is running");
        let vetted = core.vet(self.peer(guest.host), guest.lives.as_deref());
        vetted.map_err(|stamp| self.turn_away(guest, judge, stamp)).is_ok()
    }

    pub(super) fn turn_away(&mut self, guest: &Process, by: Host, stamp: Stamp) {
        let delay = self.network.distance(by, guest.host);
        self.queue.push(self.now + delay, (guest.host, guest.start, Event::TurnedAway(stamp)));
    }

    /// Takes away the link from `host` to `peer`, and tells the other end if it can be reached.
    pub(super) fn end_link(&mut self, host: Host, peer: Peer, is_orderly: bool) {
        let Some(Link { number, to, start, is_wedged, .. }) =
            self.machines[host.0].links.remove(&peer)
        else {
            return;
        };
        self.retired.extend(is_orderly.then_some(number));
        if let Some(delay) = self.network.carry(&mut self.rng, host, to, 0).filter(|_| !is_wedged) {
            self.queue
                .push(self.now + delay, (to, start, Event::LinkEnded(self.peer(host), number)));
        }
    }

    pub(super) fn on_link_ended(&mut self, host: Host, peer: Peer, number: u64) {
        let links = &mut self.machines[host.0].links;
        if links.get(&peer).is_some_and(|link| link.number == number) {
            links.remove(&peer);
            let is_orderly = self.retired.contains(&number);
            self.with(host, |core, now| {
                if is_orderly {
                    core.on_link_retired(now, peer);
                } else {
                    core.on_link_lost(now, peer);
                }
            });
        }
    }

    /// Has the link from `host` to `other` break, and a dial refused, as a firewall would.
    pub fn reject(&mut self, host: Host, other: Host) {
        let peer = self.peer(other);
        self.machines[host.0].links.remove(&peer);
        self.with(host, |core, now| {
            core.on_link_lost(now, peer);
            core.on_unreachable(now, peer);
        });
    }

    /// The hosts that `host` has links to.
    pub fn links(&self, host: Host) -> Vec<Host> {
        self.machines[host.0].links.values().map(|link| link.to).collect()
    }
}
