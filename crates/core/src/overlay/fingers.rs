//! Finger tables: for each of our positions, the successors of points at growing distances.
//!
//! Textbook fingers aim clockwise at every power of two. Tuned fingers aim both ways and need to
//! cover much less. A known peer comes with all of its positions, and those lie all over the ring:
//! they are *free fingers*, thousands of them, which take a lookup most of the way in one hop.
//! Aimed fingers only bridge the gap between where that hop lands and what the lists reach.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cx, Position, table::Table};
use crate::{
    Id, Peer, Routing, Settings, Time,
    id::{distance_of, turns},
    io::Io,
    time::Alarm,
};

/// The fingers are aimed anew when the ring has grown or shrunk by this factor.
const RESCALE: f64 = 1.25;

/// One entry of a finger table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finger {
    /// The position whose table it is in.
    pub from: Id,
    /// The point that it aims at.
    pub target: Id,
    /// How far that is as a fraction of the ring; negative is counterclockwise.
    pub turns: f64,
    /// The successor of that point, once found.
    pub position: Option<Position>,
}

#[derive(Default)]
pub(super) struct Fingers {
    by_target: BTreeMap<Id, Finger>,
    /// The length of a list when the fingers were last aimed.
    scale: Option<f64>,
    unresolved: Vec<Id>,
    aim_at: Alarm,
    /// When to look up even the fingers that have been found.
    refresh_at: Time,
    pub alarm: Alarm,
}

impl Fingers {
    pub fn iter(&self) -> impl Iterator<Item = &Finger> {
        self.by_target.values()
    }

    pub fn aim_by(&mut self, time: Time) {
        self.aim_at.set(time);
        self.alarm.set(time);
    }

    pub fn on_lists_changed(&mut self, table: &Table, io: &Io) {
        let rescaled = match (self.scale, table.list_turns()) {
            (Some(old), Some(new)) => old.max(new) / old.min(new) > RESCALE,
            (old, new) => old.is_some() != new.is_some(),
        };
        if rescaled {
            self.aim_by(io.now + io.timings.fingers_settle);
        }
    }

    pub fn on_peer_gone(&mut self, table: &mut Table, peer: Peer, io: &Io) {
        for finger in self.by_target.values_mut() {
            if finger.position.take_if(|position| position.peer == peer).is_some() {
                table.release(peer);
                self.unresolved.push(finger.target);
                self.alarm.set(io.now + io.timings.fingers_settle);
            }
        }
    }

    /// Says whether the finger at `target` is still wanted.
    pub fn on_found(&mut self, table: &mut Table, target: Id, successor: Position) -> bool {
        let Some(finger) = self.by_target.get_mut(&target) else { return false };
        table.hold(successor.peer);
        if let Some(old) = finger.position.replace(successor) {
            table.release(old.peer);
        }
        true
    }

    /// The targets to look up now.
    pub fn on_timeout(&mut self, cx: &mut Cx) -> Vec<Id> {
        if !self.alarm.rings(cx.io.now) {
            return Vec::new();
        }
        if self.aim_at.rings(cx.io.now) {
            self.aim(cx);
        }
        self.alarm.set(self.aim_at.time());
        std::mem::take(&mut self.unresolved)
    }

    fn aim(&mut self, cx: &mut Cx) {
        self.scale = cx.table.list_turns();
        let offsets = offsets(&cx.io.settings, self.scale, cx.table.peer_count());
        let mut old = std::mem::take(&mut self.by_target);
        for home in cx.table.homes() {
            for &offset in &offsets {
                let distance = distance_of(offset.abs());
                let target =
                    if offset > 0.0 { home.id.plus(distance) } else { home.id.minus(distance) };
                let fresh = Finger { from: home.id, target, turns: offset, position: None };
                self.by_target
                    .entry(target)
                    .or_insert_with(|| old.remove(&target).unwrap_or(fresh));
            }
        }
        for position in old.values().filter_map(|finger| finger.position) {
            cx.table.release(position.peer);
        }
        let refresh = cx.io.now >= self.refresh_at;
        if refresh {
            self.refresh_at = cx.io.about(match cx.io.settings.routing {
                Routing::Tuned => cx.io.timings.fix_fingers,
                Routing::Textbook => cx.io.timings.fix_textbook_fingers,
            });
        }
        self.aim_at.set(self.refresh_at);
        self.unresolved = self
            .iter()
            .filter(|finger| refresh || finger.position.is_none())
            .map(|finger| finger.target)
            .collect();
    }
}

/// How far from each position its fingers aim, given how far one list reaches.
fn offsets(settings: &Settings, list: Option<f64>, known_peers: usize) -> Vec<f64> {
    match (settings.routing, list) {
        (Routing::Textbook, _) => {
            // Nearer fingers would all be the first successor.
            let gap = list
                .map_or(1.0 / known_peers.max(1) as f64, |list| list / settings.successors as f64);
            (0..128).map(|bit| turns(1 << bit)).filter(|&offset| offset > gap / 16.0).collect()
        }
        (Routing::Tuned, None) => Vec::new(),
        (Routing::Tuned, Some(list)) => {
            let listed_peers = 2 * settings.successors * settings.positions;
            let free_fingers = listed_peers * (settings.positions - 1);
            let horizon = (1.0 / free_fingers.max(1) as f64).max(3.0 * list).min(0.5);
            // One position can afford a wide table; many share the budget.
            let base = if settings.positions < 4 { 16 } else { 4 };
            // The grid is fixed, so that a growing ring adds fingers and keeps those that it has.
            let units = (1..32).map(|level| f64::from(base).powi(-level));
            let grid =
                units.flat_map(|unit| (1..base).rev().map(move |digit| unit * f64::from(digit)));
            // A finger's own lists cover one list's length to each side of it.
            let mut last = f64::INFINITY;
            let apart = |&offset: &f64| {
                let apart = last - offset >= 0.6 * list;
                if apart {
                    last = offset;
                }
                apart
            };
            let needed = grid
                .filter(|&offset| offset <= horizon)
                .take_while(|&offset| offset >= 1.5 * list)
                .filter(apart);
            needed.flat_map(|offset| [offset, -offset]).collect()
        }
    }
}
