//! Throws a seed's mix of faults at a ring under load, then heals it and demands convergence.

mod faults;
mod forgotten;
mod mishaps;
mod watchers;
mod workload;

use std::{collections::BTreeMap, time::Duration};

use chordial_core::{
    Epoch, Marks, Members, Range, Settings, TimingKind, Timings, Zone, report::Detail,
    survey::Fault,
};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use serde::Serialize;

use self::{faults::Faults, workload::Workload};
use crate::{Host, HostSpec, Latency, Network, Rng, World, history::NotLinearizable};

const TICK: Duration = Duration::from_millis(5);
const AUDIT_PERIOD: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(180);
/// The most that a clock runs fast or slow.
const MAX_DRIFT: f64 = 0.05;
const SHORTEST_UPKEEP: Duration = Duration::from_millis(200);

/// What to hold fixed. The seed picks the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scenario {
    /// The number of peers at the start.
    pub peers: Option<usize>,
    /// The ring's settings.
    pub settings: Option<Settings>,
    /// Only joins and leaves happen, so every request must succeed.
    pub gentle: bool,
}

/// How the operations of a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// With an answer.
    pub succeeded: u64,
    /// As not applied.
    pub refused: u64,
    /// With an unknown outcome, or with the death of their client.
    pub unknown: u64,
    /// A hash of every message and its time.
    pub trace: u64,
    /// The rare branches that the cores took.
    #[serde(skip)]
    pub marks: Marks,
}

/// A broken promise.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Violation {
    /// An answer was wrong, or an acknowledged write was lost.
    #[error("key {0}: {1}")]
    History(usize, NotLinearizable),
    /// Two peers hold different views with one epoch.
    #[error("{0} has two views in epoch {1}")]
    TwoViews(Range, Epoch),
    /// The ring did not settle although all faults had ended.
    #[error("the ring is stuck: {0:?}")]
    Stuck(Fault),
    /// Replicas differ in a settled, idle ring.
    #[error("the replicas of {0} differ")]
    Diverged(Range),
    /// A settled ring stores too many or too few copies.
    #[error("{stored} copies are stored where {expected} should be")]
    Copies {
        /// By all peers.
        stored: u64,
        /// For the keys that exist.
        expected: u64,
    },
    /// A request failed although nothing was wrong.
    #[error("key {0}: a request failed in a healthy ring")]
    Unavailable(usize),
    /// An owner acknowledged a write that was made after a later owner had been announced.
    #[error("key {0}: a deposed owner acknowledged a write in epoch {1}")]
    Deposed(usize, Epoch),
    /// Peers were given up and came back, and the merge lost a key or brought one back.
    #[error("key {0}: {1}")]
    Merge(usize, &'static str),
    /// Two copies of one folder both went on running.
    #[error("{0:?} and a copy of it both run")]
    Twins(Host),
    /// A watcher was misled.
    #[error("key {0}: a watcher {1}")]
    Watch(usize, &'static str),
}

/// Runs one seed.
pub fn run(seed: u64, scenario: Scenario) -> Result<Tally, Violation> {
    let rng = &mut Rng::seed_from_u64(seed);
    let settings = scenario.settings.unwrap_or_else(|| pick_settings(rng));
    let peers = scenario
        .peers
        .unwrap_or_else(|| *[1, 2, 3, 3, 4, 5, 5, 6, 7, 9, 12].choose(rng).expect("sizes"));
    let delay = Duration::from_micros(*[100, 1000, 5000, 20_000].choose(rng).expect("delays"));
    let latency =
        if rng.random_bool(0.7) { Latency::Exponential(delay) } else { Latency::Fixed(delay) };
    let zones = if rng.random_bool(0.2) { 3 } else { 0 };
    let mut world = World::new(rng.random(), settings, Network::new(latency));
    world.trace = Some(0);
    world.tracks_ownership = true;
    if world.rng.random_bool(0.75) {
        world.timings = pick_timings(&mut world.rng);
    }

    let founder_spec = pick_host(&mut world.rng, zones);
    let founder = world.found(founder_spec);
    // Where all peers vote in every view, the ring outlives half of them if those were in memory.
    let may_lose_half =
        !scenario.gentle && zones == 0 && peers.is_multiple_of(2) && peers < settings.voters();
    let on_disk = if may_lose_half && world.rng.random_bool(0.5) { peers / 2 } else { peers };
    for number in 1..peers {
        let mut spec = pick_host(&mut world.rng, zones);
        spec.disk.take_if(|_| number >= on_disk);
        world.join(spec, &[founder]);
    }
    world.settle(PATIENCE).map_err(Violation::Stuck)?;

    let mut workload = Workload::new(&mut world, scenario.gentle);
    let in_memory: Vec<Host> = (on_disk..peers).map(Host).collect();
    let mut faults = Faults::new(&mut world, zones, scenario.gentle, &in_memory);
    let mut views = SeenViews::default();
    let end = world.now() + Duration::from_secs(world.rng.random_range(10..30));
    while world.now() < end {
        let audit = world.now() + AUDIT_PERIOD;
        while world.now() < audit {
            faults.tick(&mut world)?;
            workload.tick(&mut world)?;
            let next = world.now() + TICK;
            while world.step(next) {
                workload.collect(&mut world, &mut faults)?;
            }
        }
        views.audit(&world)?;
    }

    let limit = world.now() + PATIENCE;
    loop {
        faults.heal(&mut world)?;
        let next = world.now() + AUDIT_PERIOD;
        while world.step(next) {
            workload.collect(&mut world, &mut faults)?;
        }
        match world.settle(Duration::ZERO) {
            Ok(_) if workload.is_idle() && faults.are_over() => break,
            Err(fault) if world.now() > limit => return Err(Violation::Stuck(fault)),
            _ => assert!(world.now() < limit + PATIENCE, "a request or a departure never ended"),
        }
    }
    views.audit(&world)?;
    let tally = workload.conclude(&mut world, &mut faults)?;
    Ok(Tally { trace: world.trace.unwrap_or_default(), marks: world.marks(), ..tally })
}

fn pick_settings(rng: &mut Rng) -> Settings {
    let base = if rng.random_bool(0.1) { Settings::textbook() } else { Settings::default() };
    Settings {
        replicas: *[1, 2, 3, 3, 3, 3].choose(rng).expect("counts"),
        positions: base.positions.min(*[1, 2, 2, 4, 4, 16].choose(rng).expect("counts")),
        repair_delay: Duration::from_millis(*[0, 500, 2000, 10_000].choose(rng).expect("delays")),
        ..base
    }
}

/// Upkeep comes as often as every few tenths of a second, so that it meets the faults.
fn pick_timings(rng: &mut Rng) -> Timings {
    Timings::adjusted(|kind, default| match kind {
        TimingKind::Timeout | TimingKind::Pace => {
            default.mul_f64(rng.random_range(-1.0..1.0f64).exp2())
        }
        TimingKind::Upkeep => {
            let share = SHORTEST_UPKEEP.div_duration_f64(default);
            default.mul_f64(share.powf(rng.random()))
        }
    })
}

fn pick_host(rng: &mut Rng, zones: u32) -> HostSpec {
    HostSpec {
        disk: Some(Duration::from_micros(*[100, 2000, 20_000].choose(rng).expect("times"))),
        clock_rate: 1.0 + rng.random_range(-MAX_DRIFT..MAX_DRIFT),
        zone: if zones == 0 {
            Zone::NONE
        } else {
            Zone::named(&rng.random_range(0..zones).to_string())
        },
        ..HostSpec::default()
    }
}

/// Every view that any peer has been seen to hold. An id has one in an epoch, for ever.
#[derive(Default)]
struct SeenViews(BTreeMap<Epoch, BTreeMap<Range, Members>>);

impl SeenViews {
    fn audit(&mut self, world: &World) -> Result<(), Violation> {
        world.assert_invariants();
        let survey = world.survey(Detail::Ranges);
        for view in
            survey.reports.values().flat_map(|report| &report.data.ranges).map(|held| &held.view)
        {
            let seen = self.0.entry(view.epoch).or_default();
            if seen.get(&view.range) != Some(&view.members) {
                if seen.iter().any(|(range, members)| {
                    range.overlap(view.range).is_some() && *members != view.members
                }) {
                    return Err(Violation::TwoViews(view.range, view.epoch));
                }
                seen.insert(view.range, view.members.clone());
            }
        }
        Ok(())
    }
}
