//! What a node does about [NAT](crate::nat): it asks to be dialled back, keeps relays, and punches holes.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use chordial_core::{Peer, Time};
use itertools::Itertools;
use libp2p::Multiaddr;
use rand::seq::IteratorRandom;

use super::{bootstrap::Role, state::State};
use crate::{
    Member,
    nat::{
        addresses,
        reachability::{MAX_CANDIDATES, Own, Reachability},
    },
    timings,
    transport::{dial::Dial, links::Link, ports::ip},
    wire::Frame,
};

const RELAYS: usize = 2;

#[derive(Default)]
pub(super) struct Traversal {
    pub reach: Reachability,
    relays: Vec<Peer>,
    next_search: Time,
    /// For each relayed link that it is our part to replace: when to try next, and the pause after that.
    upgrades: BTreeMap<Peer, (Time, Duration)>,
    /// Dials that wait to cross the other end's.
    punches: BTreeMap<Peer, (Time, Dial)>,
    /// `None` while all can dial us and no link is relayed, so that such a ring does no work for this.
    next_review: Option<Time>,
}

impl Traversal {
    pub fn deadline(&self) -> Time {
        let punches = self.punches.values().map(|&(due, _)| due);
        punches.chain(self.next_review).min().unwrap_or(Time::NEVER)
    }
}

/// The IP address under which the peer at the other end of a direct link sees us.
fn viewpoint(link: &Link) -> Option<IpAddr> {
    ip(link.seen.as_ref()?).filter(|_| link.member.is_peer())
}

impl State {
    pub fn set_addresses(&mut self, now: Time, own: Own) {
        let has_moved =
            self.nat.reach.own().listening.iter().any(|old| !own.listening.contains(old));
        self.nat.reach.set_own(own);
        if has_moved {
            // Connections from an address that we no longer have just go silent.
            for peer in self.links.members().map(|member| member.peer).collect_vec() {
                self.core.probe(now, peer);
            }
        }
        self.review_reach(now);
    }

    /// Takes note of a new link.
    pub fn on_way_found(&mut self, now: Time, link: &Link) {
        if let Some(seen) =
            link.seen.as_ref().filter(|_| link.member.is_peer() && self.me.is_peer())
        {
            self.nat.reach.on_connection(seen, link.way.dialled);
        }
        // The listener is the last to have a link, so by now both ends have both.
        if !link.way.dialled {
            for circuit in self.links.needless_circuits(link.member.peer, now) {
                self.retire(now, &circuit, false);
            }
        }
        self.on_way_changed(now, link);
    }

    pub fn on_way_changed(&mut self, now: Time, link: &Link) {
        if link.member.is_peer() || self.nat.next_review.is_some() || link.way.relay.is_some() {
            self.review_reach(now);
        }
    }

    pub fn on_traversal_timeout(&mut self, now: Time) {
        for (_, (_, punch)) in self.nat.punches.extract_if(.., |_, (due, _)| *due <= now) {
            self.links.dial(punch);
        }
        if self.nat.next_review.take_if(|due| *due <= now).is_some() {
            self.review_reach(now);
            // This keeps a NAT's mapping and the link itself in use, and finds out if the relay has gone.
            let carriers = self.links.each().filter_map(|link| link.way.relay);
            for relay in carriers.chain(self.nat.relays.iter().copied()).unique().collect_vec() {
                self.core.probe(now, relay);
            }
        }
    }

    pub fn sweep_viewpoints(&mut self, now: Time) {
        self.nat.reach.sweep(&self.links.each().filter_map(|link| viewpoint(link)).collect_vec());
        self.review_reach(now);
    }

    /// Does whatever follows from the links and the addresses that there are now.
    pub fn review_reach(&mut self, now: Time) {
        if self.bootstrap.role != Role::Client {
            self.ask_to_be_dialled(now);
            self.choose_relays(now);
            self.publish_addresses(now);
            if self.nat.reach.is_decided() {
                self.bootstrap.on_reachable();
            }
        }
        let relayed =
            self.links.each().filter_map(|link| Some((link.member.peer, link.way.relay?)));
        let relayed = relayed.sorted().collect_vec();
        self.upgrade_circuits(now, &relayed);
        if self.nat.reach.is_asking() || !self.nat.relays.is_empty() || !relayed.is_empty() {
            self.nat.next_review.get_or_insert(now + timings::REVIEW_REACH);
        }
        self.core.set_relayed(relayed);
    }

    fn ask_to_be_dialled(&mut self, now: Time) {
        for outside in self.nat.reach.due(now) {
            let witnesses = self.links.each().filter(|link| viewpoint(link) == Some(outside));
            if let Some(witness) = witnesses.choose(&mut rand::rng()) {
                witness.send(&Frame::DialMe(self.nat.reach.ask(outside, witness.round_trip, now)));
            }
        }
    }

    pub fn on_dial_me(&mut self, now: Time, link: &Link, mut addresses: Vec<Multiaddr>) {
        addresses.truncate(MAX_CANDIDATES);
        if link.member.is_peer() && !addresses.is_empty() && link.may_have_us_dial(now) {
            self.links.dial(Dial::Back(link.member.clone(), addresses));
        }
    }

    pub fn on_dialled_back(&mut self, now: Time, link: &Link, address: Multiaddr) {
        if let Some(outside) = viewpoint(link) {
            self.nat.reach.on_dialled(outside, address);
            self.review_reach(now);
        }
    }

    fn choose_relays(&mut self, now: Time) {
        if !self.nat.reach.is_hidden() {
            return self.nat.relays.clear();
        }
        // A neighbour on our LAN may not have found out yet that it is hidden too.
        let is_fit = |link: &&Arc<Link>| {
            viewpoint(link).is_some_and(|outside| self.nat.reach.is_hidden_at(outside))
                && link.takes_circuits(now)
                && !self.directory.member(link.member.peer).is_hidden()
        };
        // Those that we have stay. The others come in an order of our own, which spreads the load.
        let rank = |peer: &Peer| {
            (!self.nat.relays.contains(peer), peer.incarnation() ^ self.me.peer.incarnation())
        };
        let fit = self.links.each().filter(is_fit).map(|link| link.member.peer);
        self.nat.relays = fit.k_smallest_by_key(RELAYS, rank).collect();

        if self.nat.relays.len() < RELAYS && self.nat.next_search <= now && self.is_joined() {
            self.nat.next_search = now + timings::SEEK_RELAY;
            let is_candidate = |member: &&Member| {
                member.is_peer() && !member.is_hidden() && self.links.current(member.peer).is_none()
            };
            if let Some(member) =
                self.directory.members().filter(is_candidate).choose(&mut rand::rng())
            {
                self.core.probe(now, member.peer);
            }
        }
    }

    fn publish_addresses(&mut self, now: Time) {
        let mut all = self.nat.reach.addresses();
        for relay in self.nat.relays.iter().filter_map(|&relay| self.directory.get(relay)) {
            all.extend(addresses::through(relay.id, &relay.addresses));
        }
        if self.nat.reach.is_hidden() && self.nat.relays.is_empty() {
            all.push(addresses::no_relay());
        }
        let was_hidden = self.me.is_hidden() && self.me.direct_addresses().next().is_some();
        if self.nat.reach.is_hidden() && !was_hidden && self.nat.reach.is_decided() {
            tracing::info!(
                "some peers cannot dial this one, so they reach it through relays or punched holes"
            );
        }
        self.set_contact_addresses(now, all);
    }

    /// Of the two ends of a circuit, the lesser peer leads, or else the client.
    fn leads(&self, other: &Member) -> bool {
        other.is_peer() && (!self.me.is_peer() || self.me.peer < other.peer)
    }

    fn holes(&self) -> Vec<Multiaddr> {
        self.nat.reach.holes(self.links.each().filter_map(|link| link.seen.as_ref()))
    }

    fn upgrade_circuits(&mut self, now: Time, relayed: &[(Peer, Peer)]) {
        self.nat
            .upgrades
            .retain(|peer, _| relayed.binary_search_by_key(peer, |&(other, _)| other).is_ok());
        for &(peer, _) in relayed {
            let member = self.directory.member(peer);
            if !self.leads(&member) {
                continue;
            }
            let (due, pause) = self.nat.upgrades.entry(peer).or_insert((now, timings::PUNCH_FIRST));
            if *due > now {
                continue;
            }
            (*due, *pause) = (now + *pause, (2 * *pause).min(timings::PUNCH_SLOWEST));
            if self.me.is_peer()
                && member.is_hidden()
                && let Some(link) = self.links.current(peer)
            {
                link.send(&Frame::Punch(self.holes()));
            }
            self.links.dial(Dial::Upgrade(member));
        }
    }

    /// The other end of a circuit is about to dial from these `holes`.
    pub fn on_punch(&mut self, now: Time, link: &Link, mut holes: Vec<Multiaddr>) {
        let member = self.directory.member(link.member.peer);
        if !member.is_peer() || !link.may_have_us_dial(now) {
            return;
        }
        holes.truncate(MAX_CANDIDATES);
        if self.leads(&member) {
            self.links.dial(Dial::Punch { member, holes, leads: true });
        } else if holes.is_empty() {
            self.links.dial(Dial::Upgrade(member));
        } else {
            link.send(&Frame::Punch(self.holes()));
            // The two dials are to leave at once, since some NATs refuse one that comes early.
            let punch = Dial::Punch { member, holes, leads: false };
            self.nat.punches.insert(link.member.peer, (now + link.round_trip / 2, punch));
        }
    }
}
