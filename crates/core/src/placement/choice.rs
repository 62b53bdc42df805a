//! One choice of positions: queue, sample the ring, weigh the peers in the sample, and choose.

use std::collections::BTreeSet;

use super::{
    balance::{Sample, stored_share},
    message::{Load, Message},
};
use crate::{
    Id, LookupResult, Peer, Position, Profile, Time,
    chord::{join::WantedLookups, ring::Ring},
    io::Io,
    liveness::Liveness,
};

/// The random ids that are looked up, at least, and for each position that is to be taken.
const CANDIDATES: usize = 256;
const CANDIDATES_PER_POSITION: usize = 4;

/// What positions are chosen for.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub weight: f64,
    /// How many of those that we have may be moved.
    pub moves: usize,
}

enum Stage {
    /// Looking up the keeper of the queue.
    Seeking,
    /// We ask the `keeper` again at `ask_at`.
    Queued {
        keeper: Peer,
        ask_at: Time,
    },
    /// From `until` on, half of the answers will do.
    Sampling {
        candidates: Vec<Id>,
        positions: BTreeSet<Position>,
        until: Time,
    },
    Weighing {
        sample: Sample,
        awaited: BTreeSet<Peer>,
        until: Time,
    },
}

pub(super) struct Choice {
    goal: Goal,
    since: Time,
    stage: Stage,
    pub wanted: WantedLookups,
}

impl Choice {
    pub fn new(goal: Goal, now: Time) -> Choice {
        Choice {
            goal,
            since: now,
            stage: Stage::Seeking,
            wanted: WantedLookups::new([Id::MIN], now),
        }
    }

    pub fn waiting_weight(&self) -> Option<f64> {
        matches!(self.stage, Stage::Seeking).then_some(self.goal.weight)
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.stage, Stage::Seeking | Stage::Queued { .. })
    }

    pub fn queue_at(&mut self, keeper: Peer, now: Time) {
        if self.is_queued() {
            self.stage = Stage::Queued { keeper, ask_at: now };
        }
    }

    pub fn sample(&mut self, io: &mut Io, ring: &Ring) {
        let to_take = io.settings.position_count(self.goal.weight);
        let count = CANDIDATES.max(CANDIDATES_PER_POSITION * to_take);
        let now = io.now;
        self.wanted = WantedLookups::new((0..count).map(|_| io.random_id()), now);
        self.stage = Stage::Sampling {
            candidates: Vec::new(),
            positions: ring.neighbourhoods().iter().flat_map(|own| ring.window(own)).collect(),
            until: now + io.timings.join_sample,
        };
    }

    pub fn on_looked_up(&mut self, io: &Io, target: Id, result: Option<Box<LookupResult>>) {
        let Some(result) = self.wanted.on_result(io, target, result) else { return };
        match &mut self.stage {
            Stage::Seeking | Stage::Queued { .. } => self.queue_at(result.owner.peer, io.now),
            Stage::Sampling { candidates, positions, .. } => {
                candidates.push(target);
                positions.extend(result.window);
            }
            Stage::Weighing { .. } => {}
        }
    }

    pub fn on_load(&mut self, from: Peer, load: Load) {
        if let Stage::Weighing { sample, awaited, .. } = &mut self.stage
            && awaited.remove(&from)
        {
            sample.loads.insert(from, load);
        }
    }

    /// Returns the profile once it is chosen.
    pub fn advance(&mut self, io: &mut Io, liveness: &Liveness, ring: &Ring) -> Option<Profile> {
        let Goal { weight, moves } = self.goal;
        let to_take = io.settings.position_count(weight);
        match &mut self.stage {
            Stage::Seeking => None,
            Stage::Queued { ask_at, .. } if io.now < *ask_at => None,
            Stage::Queued { keeper, ask_at } => {
                if io.now - self.since <= io.timings.join_queue && liveness.is_staying(*keeper) {
                    io.send(*keeper, Message::Enqueue);
                    io.probe(*keeper);
                    *ask_at = io.now + io.timings.join_queue_poll;
                } else {
                    self.sample(io, ring);
                }
                None
            }
            Stage::Sampling { candidates, positions, until } => {
                let will_do = *until <= io.now && candidates.len() >= 2 * to_take;
                if !self.wanted.is_empty() && !will_do {
                    return None;
                }
                let (positions, candidates) =
                    (std::mem::take(positions), std::mem::take(candidates));
                self.weigh(
                    io,
                    liveness,
                    Sample::new(io.me, io.settings.replicas, positions, candidates),
                );
                self.advance(io, liveness, ring)
            }
            Stage::Weighing { sample, awaited, until } => {
                if io.now < *until && !awaited.iter().all(|&peer| liveness.is_down(peer)) {
                    return None;
                }
                let own = Load { share: stored_share(io, ring), weight };
                Some(Profile {
                    serial: ring.own().map_or(0, |held| held.serial + 1),
                    positions: sample.choose(own, to_take, moves),
                    weight,
                    replaces: ring.own().and_then(|held| held.replaces),
                })
            }
        }
    }

    fn weigh(&mut self, io: &mut Io, liveness: &Liveness, sample: Sample) {
        let mut awaited = sample.affected();
        awaited.retain(|&peer| !liveness.is_down(peer));
        for &peer in &awaited {
            io.send(peer, Message::Weigh);
        }
        self.wanted = WantedLookups::default();
        self.stage = Stage::Weighing { sample, awaited, until: io.now + io.timings.join_sample };
    }

    pub fn deadline(&self, now: Time) -> Time {
        let own = match self.stage {
            Stage::Queued { ask_at, .. } => ask_at,
            Stage::Sampling { until, .. } | Stage::Weighing { until, .. } if now < until => until,
            _ => Time::NEVER,
        };
        own.min(self.wanted.deadline())
    }
}
