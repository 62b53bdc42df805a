//! Throws a seed's mix of faults at a ring under load, then heals it and demands convergence.

mod amendments;
mod bank;
mod contest;
mod faults;
mod forgotten;
mod groups;
mod key;
mod mishaps;
mod setup;
mod stale;
mod verdict;
mod watchers;
mod workload;

use std::{collections::BTreeMap, time::Duration};

use chordial_core::{Epoch, Members, Range, Settings, report::Detail};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};

pub use self::verdict::{Tally, Violation};
use self::{
    amendments::Amender,
    faults::Faults,
    setup::{PATIENCE, pick_host, pick_settings, pick_timings},
    workload::Workload,
};
use crate::{Host, Latency, Network, Rng, World};

const TICK: Duration = Duration::from_millis(5);
const AUDIT_PERIOD: Duration = Duration::from_millis(500);
/// One seed in so many also has applications that use groups.
const GROUPS_IN: u64 = 3;
/// The same for changes to the charter.
const AMENDMENTS_IN: u64 = 5;
/// And for stale reads.
const STALE_READS_IN: u64 = 7;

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
    world.network.handshake = *[0, 3].choose(rng).expect("counts");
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
    if !scenario.gentle && seed.is_multiple_of(GROUPS_IN) {
        workload.add_groups(&mut world, seed)?;
    }
    if !scenario.gentle && seed.is_multiple_of(STALE_READS_IN) {
        workload.add_stale_reads();
    }
    let in_memory: Vec<Host> = (on_disk..peers).map(Host).collect();
    let mut faults = Faults::new(&mut world, zones, scenario.gentle, &in_memory);
    let mut amender =
        (!scenario.gentle && seed.is_multiple_of(AMENDMENTS_IN)).then(|| Amender::new(seed));
    let mut views = SeenViews::default();
    let end = world.now() + Duration::from_secs(world.rng.random_range(10..30));
    while world.now() < end {
        let audit = world.now() + AUDIT_PERIOD;
        while world.now() < audit {
            faults.tick(&mut world)?;
            if let Some(amender) = &mut amender {
                amender.tick(&mut world);
            }
            workload.tick(&mut world, faults.victim)?;
            let next = world.now() + TICK;
            while world.step(next) {
                workload.collect(&mut world, &mut faults)?;
            }
        }
        views.audit(&world)?;
    }

    workload.stop_groups();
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
    amender.map_or(Ok(()), |amender| amender.conclude(&mut world))?;
    Ok(Tally { trace: world.trace.unwrap_or_default(), marks: world.marks(), ..tally })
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
