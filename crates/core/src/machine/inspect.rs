//! What a driver, an operator or a test can ask of the core without changing it.

use std::collections::{BTreeMap, BTreeSet};

use super::Core;
use crate::{
    Id, Marks, Peer, Presence, Range, Record, Routing, Summary, Time,
    membership::Phase,
    report::{Detail, Report},
};

/// Where a peer's copies in one range are.
pub struct LocalPage {
    /// The range.
    pub covered: Range,
    /// Some of the records, tombstones included.
    pub in_memory: Vec<Record>,
    /// The parts whose records are on the disk only.
    pub on_disk: Vec<Range>,
}

impl Core {
    /// The peers that this core may yet send to without hearing of them again.
    pub fn known_peers(&self) -> BTreeSet<Peer> {
        let mut peers = self.neighbours();
        peers.extend(self.client.known_peers());
        peers
    }

    /// Whether this peer has positions, or is taking them.
    pub fn has_place(&self) -> bool {
        self.chord.ring().own().is_some()
            || self.is_placing()
            || matches!(self.membership.phase, Phase::SteppedDown { .. })
    }

    pub(super) fn is_placing(&self) -> bool {
        self.placer.is_choosing() || self.chord.joining().is_some()
    }

    /// Whether this peer is past looking for a first member of its ring.
    pub fn has_met_the_ring(&self) -> bool {
        self.waiting_weight().is_none()
    }

    /// The weight with which we are waiting to join, if no member has ever answered.
    pub(super) fn waiting_weight(&self) -> Option<f64> {
        let joining = self.chord.joining().and_then(|join| join.waiting());
        let weight = self.placer.waiting_weight().or(joining.map(|profile| profile.weight));
        let ring = self.chord.ring();
        weight.filter(|_| ring.own().is_none() && ring.peer_count() == 0)
    }

    /// All the copies that this peer stores.
    pub fn stored(&self) -> Summary {
        self.store.total()
    }

    /// The start of `range`, as far as this peer's copies there can be listed at one go.
    pub fn local_page(&self, range: Range) -> LocalPage {
        let covered = self.store.extent(range, 256 << 10);
        let (in_memory, on_disk) = self.store.peek(covered);
        LocalPage { covered, in_memory, on_disk }
    }

    /// Whether `peer` is silent, has exited or has stepped down.
    pub fn is_down(&self, peer: Peer) -> bool {
        self.liveness.is_down(peer)
    }

    /// Whether this peer has no room for puts.
    pub fn is_full(&self) -> bool {
        self.store.is_full()
    }

    /// Whether this peer is about to exit, and only waits for the requests that it has made.
    pub fn is_closing(&self) -> bool {
        matches!(self.membership.phase, Phase::SayingGoodbye { .. } | Phase::Departed)
    }

    /// Whether this peer has joined and caught up.
    pub fn is_ready(&self) -> bool {
        matches!(self.membership.phase, Phase::Member)
            && self.placements.time() == Time::NEVER
            && self.replication.is_caught_up(self.io.me)
    }

    /// Describes this peer.
    pub fn report(&self, detail: Detail) -> Report {
        let is_textbook = self.io.settings.routing == Routing::Textbook;
        let with_fingers = detail == Detail::Full || detail == Detail::Ranges && is_textbook;
        let mut routing = self.chord.state(with_fingers);
        routing.placing |= self.placer.is_choosing();
        Report {
            peer: self.io.me,
            presence: if self.membership.has_stepped_down() {
                Presence::Sick
            } else {
                self.liveness.presence(self.io.me)
            },
            ready: self.is_ready(),
            stored: self.store.total(),
            disk_use: self.store.disk_use,
            routing,
            data: self.replication.report(&self.io, &self.store, detail),
            amendments: self.charter().amendments.clone(),
            relayed: self.relayed.iter().copied().chain(self.paths.gone_round()).collect(),
        }
    }

    /// The rare branches that this core has taken.
    pub fn marks(&self) -> Marks {
        self.io.reached.get()
    }

    /// Checks what must hold between any two inputs, whatever they were. `on_disk` has the
    /// records of all synced batches.
    ///
    /// # Panics
    ///
    /// With the name of an invariant that is broken.
    pub fn assert_invariants(&self, on_disk: &BTreeMap<Id, Record>) {
        self.chord.ring().assert_invariants();
        self.paths.assert_invariants();
        self.replication.assert_invariants(self.io.me, &self.store);
        self.store.assert_invariants(on_disk);
    }
}
