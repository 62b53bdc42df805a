//! What a driver, an operator or a test can ask of the core without changing it.

use std::collections::BTreeSet;

use super::Core;
use crate::{
    Marks, Peer, Time,
    membership::Phase,
    ranges::Env,
    report::{Detail, Report},
};

impl Core {
    /// The peers that this core may yet send to without hearing of them again.
    pub fn known_peers(&self) -> BTreeSet<Peer> {
        self.overlay
            .known_peers()
            .chain(self.ranges.peers())
            .chain(self.requests.known_peers())
            .collect()
    }

    /// Whether this peer is about to exit, and only waits for the requests that it has made.
    pub fn is_closing(&self) -> bool {
        matches!(self.membership.phase, Phase::SayingGoodbye { .. } | Phase::Departed)
    }

    /// Whether this peer has joined and caught up.
    pub fn is_ready(&self) -> bool {
        matches!(self.membership.phase, Phase::Member)
            && self.placements.time() == Time::NEVER
            && self.ranges.is_caught_up(self.io.me)
    }

    /// Describes this peer.
    pub fn report(&mut self, detail: Detail) -> Report {
        Report {
            peer: self.io.me,
            presence: self.liveness.presence(self.io.me),
            ready: self.is_ready(),
            stored: self.store.total(),
            disk_use: self.store.disk_use,
            routing: self.overlay.state(&self.io, detail == Detail::Full),
            data: self.ranges.report(env!(self), detail),
        }
    }

    /// The rare branches that this core has taken.
    pub fn marks(&self) -> Marks {
        self.io.reached.get()
    }

    /// Checks what must hold between any two inputs, whatever they were. It reads every record.
    ///
    /// # Panics
    ///
    /// With the name of an invariant that is broken.
    pub fn assert_invariants(&self) {
        self.overlay.assert_invariants();
        self.ranges.assert_invariants(self.io.me, &self.store);
        self.store.assert_invariants();
    }
}
