//! The ways in which a ring begins.

use itertools::Itertools;

use super::Core;
use crate::{
    Founders, Id, MAX_POSITIONS, Peer, Placement, Profile, Range, Time, placement,
    replication::Env, version::Lineage,
};

impl Core {
    /// Founds a ring, with this peer as its only member.
    pub fn found(&mut self, now: Time, weight: f64) {
        let positions = placement::random_profile(&mut self.io, weight).positions;
        self.found_at(now, weight, positions);
    }

    /// The same at given positions.
    pub fn found_at(&mut self, now: Time, weight: f64, positions: Vec<Id>) {
        self.take_first_positions(now, Profile::at(positions, weight));
        let lineage = Lineage { generation: self.generation, id: self.io.nonce() as u32 };
        let me = self.io.me;
        self.replication.found(env!(self), lineage, Range::ALL, &[me]);
        self.settle();
    }

    /// Founds a ring whose members are the `founders`. Each of them must do this once, with the
    /// same plan, before any message reaches it or while it [waits](Core::await_founders).
    ///
    /// # Panics
    ///
    /// If this peer is not among them.
    pub fn found_together(&mut self, now: Time, founders: &Founders) {
        let (me, settings) = (self.io.me, self.io.settings);
        self.take_first_positions(now, Profile::clone(&founders.profiles[&me]));
        self.chord.add_founders(&mut self.io, &self.liveness, founders.neighbours(me, &settings));
        let lineage = Lineage { generation: self.generation, id: founders.nonce };
        for Placement { sector, peers } in Placement::of_own(me, self.chord.ring()) {
            for range in sector.ranges() {
                self.replication.found(env!(self), lineage, range, &peers);
            }
        }
        self.pass_placements();
        self.settle();
    }

    /// Holds other peers' messages back until [`Query::FoundTogether`](crate::Query::FoundTogether) comes.
    pub fn await_founders(&mut self) {
        self.awaits_founders = true;
    }

    /// Says whether this peer was waiting for it, and is among the `peers`.
    pub(super) fn on_founders(
        &mut self,
        generation: u32,
        nonce: u32,
        peers: Vec<(Peer, Vec<Id>)>,
    ) -> bool {
        let is_sound = peers.iter().all(|(_, at)| (1..=MAX_POSITIONS).contains(&at.len()))
            && peers.iter().flat_map(|(_, at)| at).all_unique();
        if !self.awaits_founders || !is_sound || peers.iter().all(|&(peer, _)| peer != self.io.me) {
            return false;
        }
        (self.awaits_founders, self.generation) = (false, generation);
        self.found_together(self.io.now, &Founders::new(nonce, peers));
        for (from, message) in self.deferred.take() {
            self.dispatch(from, message);
        }
        true
    }

    /// Founds a ring that only routes and stores nothing, for experiments on Chord alone.
    pub fn create_ring(&mut self, now: Time) {
        let profile = placement::random_profile(&mut self.io, 1.0);
        self.take_first_positions(now, profile);
        self.settle();
    }

    fn take_first_positions(&mut self, now: Time, profile: Profile) {
        self.io.now = now;
        self.placer.cancel();
        self.chord.create(&mut self.io, &self.liveness, profile);
    }
}
