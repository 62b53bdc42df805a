//! Finger tables: for each of our positions, the successors of points at growing distances.
//!
//! ```text
//! n.fix_fingers()
//!     next = next + 1
//!     if next > m
//!         next = 1
//!     finger[next] = find_successor(n + 2^(next-1))
//! ```
//!
//! Fingers only make lookups short. A stale or missing one costs hops, never a wrong answer.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    position::{Finger, Position},
    proximity,
    ring::Ring,
};
use crate::{Id, Peer, Routing, Time, id::turns, io::Io, time::Alarm};

/// The fingers are aimed anew when the ring has grown or shrunk by this factor.
const RESCALE: f64 = 1.25;
/// A textbook finger that aims at less than this part of the gap between two peers is left out.
/// Fifteen times in sixteen it would only be the first successor again.
const NEAREST_FINGER: f64 = 1.0 / 16.0;

#[derive(Default)]
pub(super) struct Fingers {
    /// By target, and then by the position that aims there.
    by_target: BTreeMap<(Id, Id), Finger>,
    /// The length of a list when the fingers were last aimed.
    scale: Option<f64>,
    /// The targets to look up when `alarm` is due.
    unresolved: Vec<Id>,
    aim_at: Alarm,
    /// When to look up even the fingers that have a position.
    refresh_at: Time,
    alarm: Alarm,
}

impl Fingers {
    /// The paper's `fix_fingers`. Returns the targets to look up now, for [`Fingers::set`].
    ///
    /// The paper fixes one finger at a time, for ever. We fix them all at long intervals, and a
    /// finger as soon as the lists have settled if it is new or its peer is gone. A tuned one whose
    /// lookup fails waits for the next time.
    pub fn fix_fingers(&mut self, io: &mut Io, ring: &mut Ring) -> Vec<Id> {
        if !self.alarm.take_due(io.now) {
            return Vec::new();
        }
        if self.aim_at.take_due(io.now) {
            self.aim(io, ring);
            let is_refresh = self.refresh_at <= io.now;
            if is_refresh {
                self.refresh_at = io.about(match io.settings.routing {
                    Routing::Textbook => io.timings.fix_textbook_fingers,
                    Routing::Tuned => io.timings.fix_fingers,
                });
            }
            self.aim_at.set(self.refresh_at);
            let to_fix = self.iter().filter(|finger| is_refresh || finger.position.is_none());
            let to_fix = to_fix.map(|finger| finger.target).chain(self.unresolved.iter().copied());
            self.unresolved = to_fix.sorted().dedup().collect();
        }
        self.alarm.set(self.aim_at.time());
        std::mem::take(&mut self.unresolved)
    }

    /// The paper's `finger[next] =`. Says whether a finger still aims at `target`.
    pub fn set(&mut self, ring: &mut Ring, target: Id, successor: Position) -> bool {
        let mut is_aimed_at = false;
        for (_, finger) in self.by_target.range_mut((target, Id::MIN)..=(target, Id::MAX)) {
            is_aimed_at = true;
            ring.hold(successor.peer);
            if let Some(old) = finger.position.replace(successor) {
                ring.release(old.peer);
            }
        }
        is_aimed_at
    }

    /// Has the finger that aims at `target` looked up again by `time`, if there is one.
    pub fn fix_by(&mut self, target: Id, time: Time) {
        if self.iter().any(|finger| finger.target == target) && !self.unresolved.contains(&target) {
            self.unresolved.push(target);
            self.alarm.set(time);
        }
    }

    /// Works out the targets for the ring's present size, and keeps the fingers that stay.
    fn aim(&mut self, io: &Io, ring: &mut Ring) {
        self.scale = ring.list_turns();
        let offsets = match io.settings.routing {
            Routing::Textbook => powers_of_two(ring, io.settings.bits),
            Routing::Tuned => proximity::finger_offsets(&io.settings, ring),
        };
        let mut old = std::mem::take(&mut self.by_target);
        for own in ring.neighbourhoods() {
            for &turns in &offsets {
                let target = own.id.turned(turns);
                let new = Finger { from: own.id, target, turns, position: None };
                let key = (target, own.id);
                self.by_target.entry(key).or_insert_with(|| old.remove(&key).unwrap_or(new));
            }
        }
        for position in old.values().filter_map(|finger| finger.position) {
            ring.release(position.peer);
        }
    }

    pub fn aim_by(&mut self, time: Time) {
        self.aim_at.set(time);
        self.alarm.set(time);
    }

    pub fn on_lists_changed(&mut self, io: &Io, ring: &Ring) {
        let is_rescaled = match (self.scale, ring.list_turns()) {
            (Some(old), Some(new)) => old.max(new) / old.min(new) > RESCALE,
            (old, new) => old.is_some() != new.is_some(),
        };
        if is_rescaled {
            self.aim_by(io.now + io.timings.fingers_settle);
        }
    }

    pub fn on_peer_gone(&mut self, io: &Io, ring: &mut Ring, peer: Peer) {
        for finger in self.by_target.values_mut() {
            if finger.position.take_if(|position| position.peer == peer).is_some() {
                ring.release(peer);
                self.unresolved.push(finger.target);
                self.alarm.set(io.now + io.timings.fingers_settle);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Finger> {
        self.by_target.values()
    }

    /// Of the fingers that point at `position`, the one that aims nearest to it.
    pub fn pointing_at(&self, position: Position) -> Option<&Finger> {
        let pointing = self.iter().filter(|finger| finger.position == Some(position));
        pointing.min_by_key(|finger| finger.target.clockwise_to(position.id))
    }

    pub fn deadline(&self) -> Time {
        self.alarm.time()
    }
}

/// The paper's offsets, 2^i for each bit of an id, as fractions of the ring. A ring that is numbered
/// with few `bits` has them all.
fn powers_of_two(ring: &Ring, bits: Option<u32>) -> Vec<f64> {
    let offsets = (u128::BITS - bits.unwrap_or(u128::BITS)..u128::BITS).map(|bit| turns(1 << bit));
    let nearest = ring.gap_turns() * NEAREST_FINGER;
    offsets.filter(|&offset| bits.is_some() || offset > nearest).collect()
}
