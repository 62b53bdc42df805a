//! Experiments on Chord alone, after those of the Chord paper.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chordial_core::{
    Id, LookupResult, Output, Position, Positions, RequestId, Routing, Settings, Timings,
    report::Detail,
};
use rand::{RngExt, seq::IndexedRandom};
use rand_distr::Exp1;
use serde::Serialize;

use crate::{Crash, Host, HostSpec, Latency, Network, World};

const PATIENCE: Duration = Duration::from_secs(120);

/// What all the experiments share.
#[derive(Clone, Copy, Debug)]
pub struct Experiment {
    /// The seed.
    pub seed: u64,
    /// The ring's settings.
    pub settings: Settings,
    /// The size of the ring.
    pub peers: usize,
    /// How many lookups to make.
    pub lookups: usize,
    /// How long messages take.
    pub latency: Latency,
}

/// What a set of cold lookups for random ids came to.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Measured {
    /// The size of the ring at the start.
    pub peers: usize,
    /// Messages up to the one that reaches the owner.
    pub mean_hops: f64,
    /// The 99th percentile of that.
    pub p99_hops: u8,
    /// Peers tried in vain, for each lookup.
    pub mean_timeouts: f64,
    /// Lookups with no answer or a wrong one.
    pub wrong: usize,
    /// The most other peers that any peer knows.
    pub table_peers: usize,
    /// The median of a lookup's time over that of one round trip to the owner.
    pub stretch: f64,
    /// How many lookups took no hop, one hop, and so on.
    pub by_hops: Vec<usize>,
}

/// A ring that only routes, and the truth about it, against which answers are judged.
pub(crate) struct Overlay {
    pub world: World,
    pub members: Vec<Host>,
    spec: HostSpec,
    /// Each member's positions, and since when all its neighbours have known them.
    truth: BTreeMap<Position, Duration>,
    started: BTreeMap<(Host, RequestId), (Id, Duration)>,
    ended: Vec<Ended>,
}

struct Ended {
    right: bool,
    hops: u8,
    timeouts: u8,
    stretch: Option<f64>,
}

impl Overlay {
    pub fn new(
        seed: u64,
        settings: Settings,
        timings: Timings,
        latency: Latency,
        spec: HostSpec,
    ) -> Overlay {
        let mut world = World::new(seed, settings, Network::new(latency));

        world.timings = timings;
        let founder = world.add(spec.clone());
        world.with(founder, |core, now| core.create_ring(now));
        let (members, truth, started, ended) = Default::default();
        let mut overlay = Overlay { world, members, spec, truth, started, ended };
        overlay.collect();
        overlay
    }

    /// Grows the ring by running the protocol: each peer joins through a random member.
    fn grow(experiment: Experiment, timings: Timings, progress: &mut dyn FnMut(usize)) -> Overlay {
        let Experiment { seed, settings, peers, latency, .. } = experiment;
        // Chosen positions are more even, which could only flatter the router.
        let spec = HostSpec { positions: Positions::Random, ..HostSpec::default() };
        let mut overlay = Overlay::new(seed, settings, timings, latency, spec);
        while overlay.members.len() < peers {
            overlay.join((overlay.members.len() / 2).clamp(1, peers - overlay.members.len()));
            progress(overlay.members.len());
        }
        // Textbook fingers are right only after a periodic refresh.
        let rest = if settings.routing == Routing::Textbook { 50 } else { 3 };
        overlay.run_for(Duration::from_secs(rest));
        overlay
    }

    fn start_join(&mut self) {
        let contacts: Vec<Host> = self.members.sample(&mut self.world.rng, 3).copied().collect();
        self.world.join(self.spec.clone(), &contacts);
    }

    /// Starts `count` joins at once, and runs until they are done.
    pub fn join(&mut self, count: usize) {
        let goal = self.members.len() + count;
        let limit = self.world.now() + PATIENCE;
        for _ in 0..count {
            self.start_join();
        }
        while self.members.len() < goal {
            assert!(self.world.step(limit), "a join never finished");
            self.collect();
        }
    }

    /// Takes the member at `index` out: by a crash, or else by leaving.
    pub fn remove(&mut self, index: usize, crash: bool) {
        let host = self.members.remove(index);
        for position in self.positions(host) {
            self.truth.remove(&position);
        }
        self.started.retain(|&(origin, _), _| origin != host);
        if crash {
            self.world.crash(host, Crash::Machine);
        } else {
            self.world.with(host, |core, now| core.leave(now));
        }
    }

    pub fn positions(&mut self, host: Host) -> Vec<Position> {
        let peer = self.world.peer(host);
        let profile =
            self.world.with(host, |core, _| core.report(Detail::Totals).routing.profile).flatten();
        profile
            .iter()
            .flat_map(|profile| &profile.positions)
            .map(|&id| Position { id, peer })
            .collect()
    }

    pub fn run_for(&mut self, time: Duration) {
        let limit = self.world.now() + time;
        while self.world.step(limit) {
            self.collect();
        }
    }

    fn look_up(&mut self) {
        let host = *self.members.choose(&mut self.world.rng).expect("the ring has a member");
        let target = Id::from(self.world.rng.random::<u128>());
        let id = self.world.with(host, |core, now| core.look_up(now, target, None, false));
        self.started.insert((host, id.expect("members run")), (target, self.world.now()));
        self.collect();
    }

    fn collect(&mut self) {
        while let Some((host, output)) = self.world.outputs.pop_front() {
            match output {
                Output::Joined => {
                    let positions = self.positions(host);
                    self.truth
                        .extend(positions.into_iter().map(|position| (position, self.world.now())));
                    self.members.push(host);
                }
                Output::LookedUp(id, found) => {
                    if let Some((target, start)) = self.started.remove(&(host, id)) {
                        self.ended.push(self.judge(host, target, start, found.as_deref()));
                    }
                }
                _ => {}
            }
        }
    }

    /// An answer is right if it passes over no peer that was a member for the whole lookup.
    fn judge(
        &self,
        origin: Host,
        target: Id,
        start: Duration,
        found: Option<&LookupResult>,
    ) -> Ended {
        let Some(found) = found else {
            return Ended { right: false, hops: 0, timeouts: 0, stretch: None };
        };
        let from = Position { id: target, peer: self.world.peer(Host(0)) };
        let clockwise = self.truth.range(from..).chain(&self.truth);
        let mut passed = clockwise
            .take_while(|(p, _)| target.clockwise_to(p.id) < target.clockwise_to(found.owner.id));
        let direct = 2 * self.world.network.distance(origin, found.owner.peer.into());
        Ended {
            right: !passed.by_ref().take(self.truth.len()).any(|(_, &since)| since <= start),
            hops: found.hops,
            timeouts: found.timeouts,
            stretch: (found.hops > 0).then(|| (self.world.now() - start).div_duration_f64(direct)),
        }
    }

    /// Waits for the lookups that are under way, and sums up all since the last time.
    fn conclude(&mut self, peers: usize) -> Measured {
        let limit = self.world.now() + PATIENCE;
        while !self.started.is_empty() {
            assert!(self.world.step(limit), "a lookup never ended");
            self.collect();
        }
        let ended = std::mem::take(&mut self.ended);
        let right = || ended.iter().filter(|ended| ended.right);
        let mean = |of: fn(&Ended) -> u8| {
            right().map(|ended| f64::from(of(ended))).sum::<f64>() / right().count() as f64
        };
        let mut hops: Vec<u8> = right().map(|ended| ended.hops).collect();
        let mut stretches: Vec<f64> = right().filter_map(|ended| ended.stretch).collect();
        hops.sort_unstable();
        stretches.sort_by(f64::total_cmp);
        let known =
            |host| self.world.with(host, |core, _| core.report(Detail::Totals).routing.known_peers);
        Measured {
            peers,
            mean_hops: mean(|ended| ended.hops),
            p99_hops: hops.get(hops.len() * 99 / 100).copied().unwrap_or(0),
            mean_timeouts: mean(|ended| ended.timeouts),
            wrong: ended.len() - hops.len(),
            table_peers: self.members.iter().copied().filter_map(known).max().unwrap_or(0),
            stretch: stretches.get(stretches.len() / 2).copied().unwrap_or(1.0),
            by_hops: (0..=hops.last().copied().unwrap_or(0))
                .map(|n| hops.iter().filter(|&&h| h == n).count())
                .collect(),
        }
    }
}

/// Lookups in a ring at rest. `progress` hears how many peers have joined.
pub fn lookups(experiment: Experiment, progress: &mut dyn FnMut(usize)) -> Measured {
    let mut overlay = Overlay::grow(experiment, Timings::default(), progress);
    for _ in 0..experiment.lookups {
        overlay.look_up();
    }
    overlay.conclude(experiment.peers)
}

/// Lookups just after a `fraction` of the peers has failed at once. As in the paper, nobody
/// repairs a table or drops a dead peer from one.
pub fn failures(
    experiment: Experiment,
    fraction: f64,
    progress: &mut dyn FnMut(usize),
) -> Measured {
    let timings = Timings { suspect_after: 10 * PATIENCE, ..Timings::default() };
    let mut overlay = Overlay::grow(experiment, timings, progress);
    let failed = ((experiment.peers as f64 * fraction).round() as usize).min(experiment.peers - 1);
    for _ in 0..failed {
        let index = overlay.world.rng.random_range(0..overlay.members.len());
        overlay.remove(index, true);
    }
    for _ in 0..experiment.lookups {
        overlay.look_up();
    }
    overlay.conclude(experiment.peers)
}

/// How peers come and go.
#[derive(Clone, Copy, Debug)]
pub struct Churn {
    /// Joins a second, and as many departures.
    pub rate: f64,
    /// Whether peers crash in place of leaving.
    pub crashes: bool,
    /// Lookups a second.
    pub lookup_rate: f64,
}

/// Lookups while peers join and depart, all as Poisson processes.
pub fn churn(experiment: Experiment, churn: Churn, progress: &mut dyn FnMut(usize)) -> Measured {
    let mut overlay = Overlay::grow(experiment, Timings::default(), progress);
    let total = 2.0 * churn.rate + churn.lookup_rate;
    // A lookup whose origin departs has no outcome, and another is made in its place.
    while overlay.ended.len() + overlay.started.len() < experiment.lookups {
        let gap: f64 = overlay.world.rng.sample(Exp1);
        overlay.run_for(Duration::from_secs_f64(gap / total));
        match overlay.world.rng.random_range(0.0..total) {
            pick if pick < churn.rate => overlay.start_join(),
            pick if pick < 2.0 * churn.rate && overlay.members.len() > 1 => {
                let index = overlay.world.rng.random_range(0..overlay.members.len());
                overlay.remove(index, churn.crashes);
            }
            _ => overlay.look_up(),
        }
    }
    overlay.conclude(experiment.peers)
}

/// How many of `count` lookups in any running ring go wrong, for tests.
pub fn wrong_lookups(world: &mut World, count: usize) -> usize {
    let survey = world.survey(Detail::Totals);
    let members = world.members();
    let mut expected = BTreeSet::new();
    for _ in 0..count {
        let host = *members.choose(&mut world.rng).expect("a member");
        let target = Id::from(world.rng.random::<u128>());
        let id = world.with(host, |core, now| core.look_up(now, target, None, false));
        expected.insert((host, id, survey.clockwise(target).next()));
    }
    world.run_for(Duration::from_secs(3));
    for (host, output) in &world.outputs {
        if let Output::LookedUp(id, Some(found)) = output {
            expected.remove(&(*host, Some(*id), Some(found.owner)));
        }
    }
    expected.len()
}
