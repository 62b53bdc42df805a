//! The ring that a seed draws.

use std::time::Duration;

use chordial_core::{DEFAULT_MAX_LINKS, Settings, TimingKind, Timings, Zone};
use rand::{RngExt, seq::IndexedRandom};

use crate::{HostSpec, Rng};

/// How long it has to settle.
pub(super) const PATIENCE: Duration = Duration::from_secs(180);
/// The most that a clock runs fast or slow.
pub(super) const MAX_DRIFT: f64 = 0.05;
const SHORTEST_UPKEEP: Duration = Duration::from_millis(200);

pub(super) fn pick_settings(rng: &mut Rng) -> Settings {
    let base = if rng.random_bool(0.1) { Settings::textbook() } else { Settings::default() };
    Settings {
        replicas: *[1, 2, 3, 3, 3, 3].choose(rng).expect("counts"),
        positions: base.positions.min(*[1, 2, 2, 4, 4, 16].choose(rng).expect("counts")),
        repair_delay: Duration::from_millis(*[0, 500, 2000, 10_000].choose(rng).expect("delays")),
        ..base
    }
}

/// Upkeep comes as often as every few tenths of a second, so that it meets the faults.
pub(super) fn pick_timings(rng: &mut Rng) -> Timings {
    Timings::adjusted(|kind, default| match kind {
        TimingKind::Timeout | TimingKind::Pace => {
            default.mul_f64(rng.random_range(-1.0..1.0f64).exp2())
        }
        TimingKind::Upkeep => {
            let share = SHORTEST_UPKEEP.div_duration_f64(default);
            default.mul_f64(share.powf(rng.random::<f64>().sqrt()))
        }
    })
}

pub(super) fn pick_host(rng: &mut Rng, zones: u32) -> HostSpec {
    HostSpec {
        disk: Some(Duration::from_micros(*[100, 2000, 20_000].choose(rng).expect("times"))),
        cache: *[0, 0, 1 << 10, 16 << 20].choose(rng).expect("sizes"),
        clock_rate: 1.0 + rng.random_range(-MAX_DRIFT..MAX_DRIFT),
        zone: if zones == 0 {
            Zone::NONE
        } else {
            Zone::named(&rng.random_range(0..zones).to_string())
        },
        max_links: if rng.random_bool(0.1) { rng.random_range(4..8) } else { DEFAULT_MAX_LINKS },
        ..HostSpec::default()
    }
}
