//! An operator who changes the charter in the middle of the faults, each time at whichever peer is at hand.

use std::time::Duration;

use chordial_core::{Setting, charter::Charter};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};

use super::verdict::Violation;
use crate::{Rng, World};

/// The chance of a change in one tick.
const RATE: f64 = 0.001;

pub(super) struct Amender(Rng);

impl Amender {
    pub fn new(seed: u64) -> Amender {
        Amender(Rng::seed_from_u64(!seed))
    }

    pub fn tick(&mut self, world: &mut World) {
        let rng = &mut self.0;
        if !rng.random_bool(RATE) {
            return;
        }
        let setting = match rng.random_range(0..4) {
            0 => Setting::RepairDelay(Duration::from_millis(rng.random_range(0..5000))),
            1 => Setting::Throttle(rng.random_bool(0.5).then_some(1 << 20)),
            // With one, the run could no longer tell which of its faults the ring must survive.
            _ => Setting::Replicas(rng.random_range(2..=5)),
        };
        if let Some(&host) = world.members().choose(rng).filter(|&&host| !world.is_paused(host)) {
            world.with(host, |core, now| {
                let amendments = core.charter().amendments.next(setting);
                core.amend(now, &Charter { amendments, ..Charter::default() });
            });
        }
    }

    /// In a ring that has settled, all members soon have one charter.
    pub fn conclude(self, world: &mut World) -> Result<(), Violation> {
        world.run_for(Duration::from_secs(30));
        let mut digests =
            world.members().into_iter().filter_map(|host| Some(world.core(host)?.charter_digest()));
        itertools::Itertools::all_equal(&mut digests).then_some(()).ok_or(Violation::Charters)
    }
}
