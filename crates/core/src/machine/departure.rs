//! What each part does when this peer leaves or stops.

use super::Core;
use crate::{
    Ending, Output, Presence, Profile, Slot,
    membership::{Obligations, Phase, Step},
};

impl Core {
    /// Gives up our positions, and says why.
    pub(super) fn withdraw(&mut self, presence: Presence) {
        self.placer.cancel();
        self.chord.leave(&mut self.io);
        self.announce(presence);
    }

    pub(super) fn return_to_ring(&mut self, profile: &Profile) {
        self.announce(Presence::Present);
        self.call_on(self.replication.peers());
        self.chord.rejoin(&mut self.io, &self.liveness, profile.clone());
    }

    fn announce(&mut self, presence: Presence) {
        let audience = self.neighbours();
        self.liveness.announce(&mut self.io, presence, audience);
        // Even a link that has long been idle may bring a request at any time.
        if presence != Presence::Present {
            for peer in self.paths.linked() {
                self.hear(peer);
            }
        }
    }

    pub(super) fn begin_stop(&mut self) {
        if !matches!(
            self.membership.phase,
            Phase::Stopping { .. } | Phase::SayingGoodbye { .. } | Phase::Departed
        ) {
            self.save_contacts();
            self.witness.save(&mut self.store);
            if !self.membership.has_stepped_down() {
                self.withdraw(Presence::Stopping);
            }
            self.membership.stop(&self.io);
        }
    }

    /// Says whether we are on our way out. The last peer is not.
    pub(super) fn begin_leave(&mut self) -> bool {
        if self.membership.is_departing() {
            return true;
        }
        if self.chord.ring().neighbours().is_empty() && self.replication.holds_any() {
            return false;
        }
        self.membership.leave(self.chord.ring().own().cloned(), self.io.now);
        self.withdraw(Presence::Leaving);
        true
    }

    /// Has a leaver step down, or take its leave up again.
    pub(super) fn set_stalled(&mut self, stalls: bool) {
        if let Phase::Leaving { is_stalled, .. } = &mut self.membership.phase {
            *is_stalled = stalls;
        }
        self.announce(if stalls { Presence::Sick } else { Presence::Leaving });
    }

    /// Whether this peer is leaving, and cannot go on while its disk hangs.
    pub fn is_stalled(&self) -> bool {
        matches!(self.membership.phase, Phase::Leaving { is_stalled: true, .. })
    }

    pub(super) fn advance_departure(&mut self) {
        let obligations = Obligations {
            holds_a_range: self.replication.holds_any(),
            is_needed: self
                .replication
                .needs_us(self.io.me, &self.liveness, |peer| self.witness.has_folder(peer)),
            has_neighbours: !self.chord.ring().neighbours().is_empty(),
            has_callers: self.liveness.tracks_others(),
            all_is_answered: self.liveness.all_informed()
                && self.client.is_idle()
                && self.store.has_synced(self.store.sync_point()),
        };
        match self.membership.advance(&self.io, &obligations) {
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
                self.return_to_ring(&profile);
                self.io.emit(Output::LastPeer);
            }
            Some(Step::Exit) => self.io.emit(Output::Departed),
            None => {}
        }
    }
}
