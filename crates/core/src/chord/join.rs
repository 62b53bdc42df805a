//! Joining the ring.
//!
//! ```text
//! n.join(n')
//!     predecessor = nil
//!     successor = n'.find_successor(n)
//! ```
//!
//! The paper's joiner then waits for stabilization to make it known, and lookups miss it meanwhile.
//! Ours makes itself known, in three steps:
//!
//! 1. It looks up each of its positions. An answer names the positions around the successor's.
//! 2. It asks those peers where they sit, and so fills its lists with peers that have answered.
//! 3. Only then does it *publish* its positions, by notifying them again.
//!
//! Nobody routes to a position before it is published, so a lookup does not reach a peer that has no
//! lists yet. Zave wants them full; we go on without a peer that does not answer, as long as one has.
//! A peer that *returns* goes on even with none, since all may be starting at once. It is then a ring
//! of its own until its [lost neighbours](super::contacts) answer.

use std::{collections::BTreeMap, sync::Arc};

use super::{position::Profile, ring::Ring, stabilize::Stabilizer};
use crate::{Id, Time, io::Io};

enum Stage {
    /// Steps 1 and 2. A peer that returns goes on at `publish_by`, even if nobody has answered.
    Meeting { profile: Arc<Profile>, publish_by: Time },
    /// Step 3.
    Announcing,
}

pub(crate) struct Join {
    stage: Stage,
    pub(super) wanted: WantedLookups,
}

/// What a join needs done next.
pub(super) enum Step {
    LookUp(Vec<Id>),
    Publish(Arc<Profile>),
    Done,
}

impl Join {
    pub(super) fn new(ring: &mut Ring, profile: Profile, now: Time, publish_by: Time) -> Join {
        // A member that moves goes on serving its old positions until it publishes.
        let held = ring.own().map(|own| own.positions.clone()).unwrap_or_default();
        ring.keep_lists_for(&held.iter().chain(&profile.positions).copied().collect());
        let new = profile.positions.iter().copied().filter(|id| !held.contains(id));
        let wanted = WantedLookups::new(new, now);
        Join { stage: Stage::Meeting { profile: Arc::new(profile), publish_by }, wanted }
    }

    pub(super) fn advance(
        &mut self,
        io: &Io,
        ring: &Ring,
        stabilizer: &Stabilizer,
    ) -> Option<Step> {
        let nothing_is_pending = self.wanted.is_empty() && !stabilizer.awaits_answers();
        match &self.stage {
            Stage::Meeting { profile, publish_by } => {
                // With everyone that we were told of gone, publishing would create a second ring.
                let has_a_ring = ring.peer_count() > 0 || ring.own().is_some();
                if nothing_is_pending && has_a_ring || *publish_by <= io.now {
                    let publish = Step::Publish(profile.clone());
                    *self = Join { stage: Stage::Announcing, wanted: WantedLookups::default() };
                    return Some(publish);
                }
                if nothing_is_pending {
                    let again = io.now + io.timings.join_lookup_pause;
                    self.wanted = WantedLookups::new(profile.positions.iter().copied(), again);
                }
                let due = self.wanted.take_due(io);
                (!due.is_empty()).then_some(Step::LookUp(due))
            }
            Stage::Announcing => nothing_is_pending.then_some(Step::Done),
        }
    }

    pub(super) fn deadline(&self) -> Time {
        match self.stage {
            Stage::Meeting { publish_by, .. } => publish_by.min(self.wanted.deadline()),
            Stage::Announcing => Time::NEVER,
        }
    }

    /// The profile that waits for an answer from the ring, however long that takes.
    pub fn waiting(&self) -> Option<&Profile> {
        match &self.stage {
            Stage::Meeting { profile, publish_by: Time::NEVER } => Some(profile),
            _ => None,
        }
    }

    /// Whether the positions are published, and some neighbour has yet to confirm that.
    pub fn is_announcing(&self) -> bool {
        matches!(self.stage, Stage::Announcing)
    }
}

/// Ids to look up until each has an answer, with the time of its next try.
#[derive(Default)]
pub(crate) struct WantedLookups(BTreeMap<Id, Time>);

impl WantedLookups {
    pub fn new(ids: impl IntoIterator<Item = Id>, first_try: Time) -> WantedLookups {
        WantedLookups(ids.into_iter().map(|id| (id, first_try)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn deadline(&self) -> Time {
        self.0.values().copied().min().unwrap_or(Time::NEVER)
    }

    /// The ids to look up now.
    pub fn take_due(&mut self, io: &Io) -> Vec<Id> {
        let mut due = Vec::new();
        for (&id, next_try) in self.0.iter_mut().filter(|(_, next_try)| **next_try <= io.now) {
            *next_try = io.now + io.timings.join_lookup;
            due.push(id);
        }
        due
    }

    /// There is a new way into the ring, so lookups that had none need not wait.
    pub fn retry_now(&mut self, now: Time) {
        for next_try in self.0.values_mut() {
            *next_try = now;
        }
    }

    /// Gives `result` back if it is the first answer for an id that is wanted.
    pub fn on_result<T>(&mut self, io: &Io, id: Id, result: Option<T>) -> Option<T> {
        *self.0.get_mut(&id)? = io.now + io.timings.join_lookup_pause;
        let result = result?;
        self.0.remove(&id);
        Some(result)
    }
}
