//! Keeps this peer's copy of the charter, spreads it, and holds guests to it.

use std::sync::Arc;

use super::Core;
use crate::{
    Denial, Grant, Mark, Message, News, Peer, Rights, Settings, Slot, Time,
    charter::{self, Charter},
    control::message as control,
    placement::zones::EveryZone,
    store::SyncPoint,
};

/// A peer's copy.
pub(super) struct Kept {
    pub charter: Arc<Charter>,
    digest: u64,
    saved: SyncPoint,
    /// What its amendments apply to.
    founders_settings: Settings,
}

impl Kept {
    pub fn new(charter: Charter, founders_settings: Settings) -> Kept {
        Kept {
            digest: charter.digest(),
            charter: Arc::new(charter),
            saved: SyncPoint::default(),
            founders_settings,
        }
    }
}

impl Core {
    /// This peer's copy. A client's is empty.
    pub fn charter(&self) -> &Arc<Charter> {
        &self.kept.charter
    }

    /// The [digest](Charter::digest) of that.
    pub fn charter_digest(&self) -> u64 {
        self.kept.digest
    }

    /// The ring's settings, as far as this node has heard of changes.
    pub fn settings(&self) -> Settings {
        self.io.settings
    }

    /// Merges `change` into the charter.
    pub fn amend(&mut self, now: Time, change: &Charter) {
        self.io.now = now;
        self.merge_charter(self.io.me, change, false);
        self.settle();
    }

    /// A `peer` has shown this `digest` as it was admitted.
    pub fn on_charter_digest(&mut self, now: Time, peer: Peer, digest: u64) {
        self.io.now = now;
        self.compare_charters(peer, digest);
        self.settle();
    }

    /// A message has arrived from a client that has only this `grant`.
    pub fn on_guest_message(&mut self, now: Time, from: Peer, grant: &Grant, message: Message) {
        self.io.now = now;
        let screened = charter::screen(from, grant, message);
        if screened.is_forged {
            self.io.tell(News::Denied {
                asker: from,
                request: None,
                denial: Denial::Lacks(Rights::Join),
            });
        }
        if let Some((answer, request, denial)) = screened.refusal {
            self.io.tell(News::Denied { asker: from, request: Some(request), denial });
            self.io.send(from, answer);
        }
        match screened.allowed {
            Some(message) => self.on_message(now, from, message),
            None => self.settle(),
        }
    }

    /// Only a link shows that the other end is a member, and so may know the secrets.
    pub(super) fn compare_charters(&mut self, peer: Peer, digest: u64) {
        if digest != self.kept.digest && self.kept.digest != 0 && self.paths.is_linked_member(peer)
        {
            self.io.mark(Mark::CharterSpread);
            self.io.send(peer, control::Message::Charter(self.kept.charter.clone()));
        }
    }

    /// Says whether all of the charter is on disk.
    pub(super) fn merge_charter(&mut self, by: Peer, change: &Charter, is_hearsay: bool) -> bool {
        let mut merged = Charter::clone(&self.kept.charter);
        merged.merge(change);
        if merged != *self.kept.charter {
            self.store.save(Slot::Charter, &merged);
            (self.kept.digest, self.kept.saved) = (merged.digest(), self.store.sync_point());
            let before = std::mem::replace(&mut self.kept.charter, Arc::new(merged));
            self.io.tell(News::Amended { by, is_hearsay, before: before.clone() });
            self.follow_charter(&before);
            for peer in self.paths.linked_peers() {
                self.liveness.ping(&mut self.io, peer);
            }
        }
        self.store.has_synced(self.kept.saved)
    }

    /// Acts on whatever is no longer as it was `before`.
    pub(super) fn follow_charter(&mut self, before: &Charter) {
        let charter = self.kept.charter.clone();
        self.liveness.set_charter_digest(self.kept.digest);
        for &(_, peer) in charter.evicted.difference(&before.evicted) {
            self.dismiss(peer);
        }
        if charter.amendments.throttle() != before.amendments.throttle() {
            self.replication.set_transfer_rate(self.io.now, charter.amendments.throttle());
        }
        let settings = charter.amendments.over(self.kept.founders_settings);
        if settings != self.io.settings {
            self.io.settings = settings;
            let extension = Box::new(EveryZone::new(self.io.me, &settings));
            self.chord.refit_lists(&mut self.io, &self.liveness, extension);
            self.placements_changed = true;
        }
    }
}
