//! Peers outside the table that are worth remembering: ways into the ring, and lost neighbours.
//!
//! Stabilization alone never joins two rings. Probing the lost does: when one answers, it is
//! greeted, and stabilization zips the rings together from there.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{Cx, Profile};
use crate::{Peer, io::Io, time::Alarm};

const MAX_ENTRIES: usize = 16;
const MAX_LOST: usize = 64;

#[derive(Default)]
pub(super) struct Contacts {
    /// Newest first.
    entries: VecDeque<Peer>,
    /// Probed in rotation, from the front.
    lost: VecDeque<(Peer, Option<Arc<Profile>>)>,
    period: Duration,
    pub alarm: Alarm,
}

impl Contacts {
    pub fn entries(&self) -> impl Iterator<Item = Peer> + Clone {
        self.entries.iter().copied()
    }

    pub fn lost(&self) -> impl Iterator<Item = &(Peer, Option<Arc<Profile>>)> {
        self.lost.iter()
    }

    pub fn add_entry(&mut self, peer: Peer) {
        self.entries.retain(|&entry| entry != peer);
        self.entries.push_front(peer);
        self.entries.truncate(MAX_ENTRIES);
    }

    pub fn add_lost(&mut self, peer: Peer, profile: Option<Arc<Profile>>, io: &Io) {
        self.take_lost(peer);
        self.lost.push_front((peer, profile));
        self.lost.truncate(MAX_LOST);
        self.period = io.timings.lost_probe_first;
        self.alarm.set(io.now + io.timings.lost_probe_first);
    }

    /// Stops probing `peer`, and says whether we were.
    pub fn take_lost(&mut self, peer: Peer) -> bool {
        let before = self.lost.len();
        self.lost.retain(|&(lost, _)| lost != peer);
        self.lost.len() < before
    }

    /// The lost peer to try now.
    pub fn on_timeout(&mut self, cx: &mut Cx) -> Option<Peer> {
        if !self.alarm.rings(cx.io.now) {
            return None;
        }
        let &(peer, _) = self.lost.front()?;
        self.lost.rotate_left(1);
        self.period = self.period.mul_f64(1.1).min(cx.io.timings.lost_probe_slowest);
        self.alarm.set(cx.io.about(self.period));
        Some(peer)
    }
}
