//! Taking positions on the ring: to join, to return after a restart, or to move.
//!
//! Nobody routes to a position before it is published, and it is published only once we know its
//! neighbours. So a lookup never reaches a peer that is not ready to answer it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Cx, Found, Message, Position, Profile,
    balance::{Load, Sample},
    stabilize::Stabilizer,
};
use crate::{Id, MAX_POSITIONS, Peer, Time, io::Io, time::Alarm};

const CANDIDATES: usize = 256;

/// How a peer comes by its positions.
#[derive(Clone, Debug, Default)]
pub enum Positions {
    /// The ones that best even out the ring.
    #[default]
    Chosen,
    /// At random, as in the paper.
    Random,
    /// These, in order.
    At(Vec<Id>),
    /// Those of this peer, which is leaving or gone.
    Replacing(Peer, Vec<Id>),
}

/// What a sample is for.
#[derive(Clone, Copy)]
struct Wish {
    weight: f64,
    moves: usize,
}

enum Stage {
    Queued { wish: Wish, gate: Option<Peer>, since: Time },
    Sampling { wish: Wish, candidates: Vec<Id>, ring: BTreeSet<Position> },
    Weighing { wish: Wish, sample: Sample, awaited: BTreeSet<Peer> },
    Meeting { profile: Arc<Profile>, publish_by: Time },
    Announcing,
}

pub(super) struct Placing {
    stage: Stage,
    /// The ids that this stage needs looked up, and when to try each next.
    wanted: BTreeMap<Id, Time>,
    deadline: Time,
    turn_from: Option<Peer>,
    pub alarm: Alarm,
}

pub(super) enum Progress {
    Waiting,
    Publish(Arc<Profile>),
    Done,
}

pub(super) fn position_count(cx: &Cx, weight: f64) -> usize {
    ((cx.io.settings.positions as f64 * weight).round() as usize).clamp(1, MAX_POSITIONS)
}

pub(super) fn random_profile(cx: &mut Cx, weight: f64) -> Profile {
    let mut positions: Vec<Id> =
        (0..position_count(cx, weight)).map(|_| cx.io.random_id()).collect();
    positions.sort();
    Profile { serial: 0, positions, weight, replaces: None }
}

impl Placing {
    fn new(stage: Stage) -> Placing {
        let (wanted, alarm) = Default::default();
        Placing { stage, wanted, deadline: Time::NEVER, turn_from: None, alarm }
    }

    /// Chooses positions for `weight`, moving at most `moves` of those that we have.
    pub fn choose(now: Time, weight: f64, moves: usize) -> Placing {
        let stage = Stage::Queued { wish: Wish { weight, moves }, gate: None, since: now };
        Placing { wanted: [(Id::MIN, now)].into(), ..Placing::new(stage) }
    }

    /// Takes the positions of `profile`, once their neighbours are known.
    pub fn take(cx: &mut Cx, profile: Profile) -> Placing {
        Placing::take_by(cx, profile, Time::NEVER)
    }

    /// Returns to positions that we held before. A peer that was alone has nobody to wait for.
    pub fn retake(cx: &mut Cx, profile: Profile, had_company: bool) -> Placing {
        let patience = if had_company { cx.io.timings.rejoin } else { Duration::ZERO };
        Placing::take_by(cx, profile, cx.io.now + patience)
    }

    fn take_by(cx: &mut Cx, profile: Profile, publish_by: Time) -> Placing {
        let mut placing = Placing::new(Stage::Announcing);
        placing.meet(cx, profile, publish_by);
        placing
    }

    fn meet(&mut self, cx: &mut Cx, profile: Profile, publish_by: Time) {
        let held = cx.table.profile(cx.io.me).map(|own| own.positions.clone()).unwrap_or_default();
        let new = profile.positions.iter().filter(|id| !held.contains(id));
        self.wanted = new.map(|&id| (id, cx.io.now)).collect();
        cx.table.set_homes(&held.iter().chain(&profile.positions).copied().collect());
        self.stage = Stage::Meeting { profile: Arc::new(profile), publish_by };
    }

    /// Our weight, if we are a newcomer that is still looking for the ring.
    pub fn awaited_weight(&self) -> Option<f64> {
        match &self.stage {
            Stage::Queued { wish, gate: None, .. } => Some(wish.weight),
            Stage::Meeting { profile, publish_by: Time::NEVER } => Some(profile.weight),
            _ => None,
        }
    }

    /// There is a new way into the ring, so lookups that found none can go at once.
    pub fn on_contact(&mut self, now: Time) {
        for due in self.wanted.values_mut() {
            *due = now;
        }
    }

    pub fn on_found(
        &mut self,
        cx: &mut Cx,
        stabilizer: &mut Stabilizer,
        target: Id,
        found: Option<&Found>,
    ) {
        let Some(due) = self.wanted.get_mut(&target) else { return };
        let Some(found) = found else { return *due = cx.io.now + cx.io.timings.join_lookup_pause };
        self.wanted.remove(&target);
        match &mut self.stage {
            Stage::Queued { gate, .. } => {
                *gate = Some(found.owner.peer);
                self.deadline = cx.io.now;
            }
            Stage::Sampling { candidates, ring, .. } => {
                candidates.push(target);
                ring.extend(&found.window);
            }
            Stage::Meeting { .. } => _ = stabilizer.consider(cx, &found.window),
            Stage::Weighing { .. } | Stage::Announcing => {}
        }
    }

    /// Whether our turn is nearly over, but our neighbours may not know our positions yet.
    pub fn is_announcing(&self) -> bool {
        matches!(self.stage, Stage::Announcing)
    }

    pub fn on_queue_moved(&mut self, to: Peer, now: Time) {
        if let Stage::Queued { gate, .. } = &mut self.stage {
            *gate = Some(to);
            self.deadline = now;
        }
    }

    pub fn on_turn(&mut self, cx: &mut Cx, from: Peer) {
        if let Stage::Queued { wish, .. } = self.stage {
            self.turn_from = Some(from);
            self.sample(cx, wish);
        }
    }

    pub fn on_load(&mut self, from: Peer, load: Load) {
        if let Stage::Weighing { sample, awaited, .. } = &mut self.stage
            && awaited.remove(&from)
        {
            sample.loads.insert(from, load);
        }
    }

    fn sample(&mut self, cx: &mut Cx, wish: Wish) {
        let count = CANDIDATES.max(4 * position_count(cx, wish.weight));
        self.wanted = (0..count).map(|_| (cx.io.random_id(), cx.io.now)).collect();
        let table = &*cx.table;
        let ring = table.homes().iter().flat_map(|home| table.window(home)).collect();
        self.stage = Stage::Sampling { wish, candidates: Vec::new(), ring };
        self.deadline = cx.io.now + cx.io.timings.join_sample;
    }

    /// The ids to look up now.
    pub fn due_lookups(&mut self, io: &Io) -> Vec<Id> {
        let mut due = Vec::new();
        for (&id, time) in &mut self.wanted {
            if *time <= io.now {
                due.push(id);
                *time = io.now + io.timings.join_lookup;
            }
            self.alarm.set(*time);
        }
        due
    }

    pub fn advance(&mut self, cx: &mut Cx, stabilizer: &Stabilizer) -> Progress {
        let now = cx.io.now;
        self.alarm.rings(now);
        let timed_out = self.deadline <= now;
        match std::mem::replace(&mut self.stage, Stage::Announcing) {
            Stage::Queued { wish, gate: Some(gate), since } if timed_out => {
                if now - since > cx.io.timings.join_queue || !cx.liveness.is_staying(gate) {
                    self.sample(cx, wish);
                } else {
                    cx.io.send(gate, Message::AskTurn);
                    cx.liveness.probe(cx.io, gate);
                    self.deadline = now + cx.io.timings.join_queue_poll;
                    self.stage = Stage::Queued { wish, gate: Some(gate), since };
                }
            }
            Stage::Sampling { wish, candidates, ring }
                if self.wanted.is_empty()
                    || timed_out && candidates.len() >= 2 * position_count(cx, wish.weight) =>
            {
                let sample = Sample::new(cx.io.me, cx.io.settings.replicas, ring, candidates);
                let mut awaited = sample.affected();
                awaited.retain(|&peer| !cx.liveness.is_down(peer));
                for &peer in &awaited {
                    cx.io.send(peer, Message::Weigh);
                }
                self.wanted.clear();
                self.deadline =
                    if awaited.is_empty() { now } else { now + cx.io.timings.join_sample };
                self.stage = Stage::Weighing { wish, sample, awaited };
                return self.advance(cx, stabilizer);
            }
            Stage::Weighing { wish: Wish { weight, moves }, sample, awaited }
                if timed_out || awaited.iter().all(|&peer| cx.liveness.is_down(peer)) =>
            {
                let own = Load { share: cx.table.stored_share(), weight };
                let positions = sample.choose(own, position_count(cx, weight), moves);
                let held = cx.table.profile(cx.io.me);
                let serial = held.map_or(0, |held| held.serial + 1);
                let replaces = held.and_then(|held| held.replaces);
                self.deadline = Time::NEVER;
                self.meet(cx, Profile { serial, positions, weight, replaces }, Time::NEVER);
                return self.advance(cx, stabilizer);
            }
            Stage::Meeting { profile, publish_by } => {
                let met = self.wanted.is_empty() && !stabilizer.is_greeting();
                let alone = cx.table.peer_count() == 0 && !cx.is_member();
                if met && !alone || self.alarm.reached(publish_by, now) {
                    self.wanted.clear();
                    return Progress::Publish(profile);
                }
                if met {
                    // Everyone that we were told of is gone. Joining now would found a ring.
                    self.wanted = profile
                        .positions
                        .iter()
                        .map(|&id| (id, now + cx.io.timings.join_lookup_pause))
                        .collect();
                }
                self.stage = Stage::Meeting { profile, publish_by };
            }
            Stage::Announcing if !stabilizer.is_greeting() => {
                if let Some(gate) = self.turn_from {
                    cx.io.send(gate, Message::TurnDone);
                }
                return Progress::Done;
            }
            unchanged => self.stage = unchanged,
        }
        self.alarm.reached(self.deadline, now);
        Progress::Waiting
    }
}
