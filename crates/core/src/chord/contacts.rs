//! Peers outside the lists that are worth remembering: ways into the ring, and lost neighbours.
//!
//! Stabilization never joins two rings, such as the halves that a network split leaves. The paper
//! leaves that open. We keep trying lost neighbours: when one answers, stabilization zips the rings
//! together from there.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::position::{Lost, Profile};
use crate::{Peer, Time, io::Io, time::Alarm};

const MAX_WAYS_IN: usize = 16;
const MAX_LOST: usize = 64;
/// Each try of a lost neighbour makes the next come this many times later.
const BACKOFF: f64 = 1.1;

#[derive(Default)]
pub(super) struct Contacts {
    /// Newest first.
    ways_in: VecDeque<Peer>,
    /// Those of them whose last word was that they are in no ring.
    placeless: Vec<Peer>,
    /// Tried in rotation, from the front.
    lost: VecDeque<Lost>,
    period: Duration,
    alarm: Alarm,
}

impl Contacts {
    pub fn ways_in(&self) -> impl Iterator<Item = Peer> + Clone {
        self.ways_in.iter().copied()
    }

    pub fn lost(&self) -> impl Iterator<Item = &Lost> {
        self.lost.iter()
    }

    pub fn add_way_in(&mut self, peer: Peer) {
        self.ways_in.retain(|&known| known != peer);
        self.ways_in.push_front(peer);
        self.ways_in.truncate(MAX_WAYS_IN);
    }

    pub fn is_placeless(&self, peer: Peer) -> bool {
        self.placeless.contains(&peer)
    }

    pub fn set_placeless(&mut self, peer: Peer, is_placeless: bool) {
        self.placeless.retain(|other| *other != peer && self.ways_in.contains(other));
        self.placeless.extend(is_placeless.then_some(peer));
    }

    pub fn add_lost(&mut self, io: &Io, peer: Peer, profile: Option<Arc<Profile>>) {
        self.take_lost(peer);
        self.lost.push_front(Lost { peer, profile });
        self.lost.truncate(MAX_LOST);
        self.period = io.timings.lost_probe_first;
        self.alarm.set(io.now + self.period);
    }

    /// Tries `peer` like a lost neighbour, since it may be in a ring that ours has yet to meet.
    pub fn keep_trying(&mut self, io: &Io, peer: Peer) {
        if self.lost.iter().all(|lost| lost.peer != peer) {
            self.add_lost(io, peer, None);
        }
    }

    /// Stops trying `peer`, and says whether we were.
    pub fn take_lost(&mut self, peer: Peer) -> bool {
        let place = self.lost.iter().position(|lost| lost.peer == peer);
        place.and_then(|place| self.lost.remove(place)).is_some()
    }

    /// The lost peer to try now, which goes to the back of the line.
    pub fn take_next_lost(&mut self, io: &mut Io) -> Option<Peer> {
        if !self.alarm.take_due(io.now) {
            return None;
        }
        let peer = self.lost.front()?.peer;
        self.lost.rotate_left(1);
        self.period = self.period.mul_f64(BACKOFF).min(io.timings.lost_probe_slowest);
        self.alarm.set(io.about(self.period));
        Some(peer)
    }

    pub fn deadline(&self) -> Time {
        self.alarm.time()
    }
}
