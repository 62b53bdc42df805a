//! The faults of a chaos run. Each seed turns on only some kinds, so that rare pairs meet often.

use std::{collections::BTreeSet, time::Duration};

use chordial_core::{Output, Query};
use rand::{
    RngExt,
    seq::{IndexedRandom, SliceRandom},
};

use crate::{Crash, Host, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Join,
    Leave,
    Reweigh,
    Loss,
    Stragglers,
    Split,
    OneWay,
    /// Single links fail, so that who can reach whom is not transitive.
    Holes,
    Flap,
    Pause,
    /// A pause in which its messages are lost, so that it wakes with no news of what has changed.
    Suspend,
    Crash,
    /// A crash with a restart so quick that messages to the old process's peers are still about.
    Bounce,
    PowerCut,
    Stop,
}

const GENTLE: [Kind; 3] = [Kind::Join, Kind::Leave, Kind::Reweigh];
const HARSH: [Kind; 12] = {
    use Kind::*;
    [Loss, Stragglers, Split, OneWay, Holes, Flap, Pause, Suspend, Crash, Bounce, PowerCut, Stop]
};

/// How long a host that was suspended stays cut off once it has woken.
const RECONNECTING: Duration = Duration::from_millis(300);

enum Later {
    Restart(Host),
    Cut(Vec<(Host, Host)>),
    Mend(Vec<(Host, Host)>),
    Calm,
}

pub(super) struct Faults {
    kinds: Vec<Kind>,
    /// The chance of a new fault in one tick.
    rate: f64,
    zones: u32,
    later: Vec<(Duration, Later)>,
    /// Peers that have neither left nor been destroyed.
    peers: BTreeSet<Host>,
    leaving: BTreeSet<Host>,
    stopping: BTreeSet<Host>,
}

impl Faults {
    pub fn new(world: &mut World, zones: u32, gentle: bool) -> Faults {
        let mut kinds = GENTLE.to_vec();
        if !gentle {
            kinds.extend(HARSH);
            kinds.shuffle(&mut world.rng);
            kinds.truncate(world.rng.random_range(1..=8));
        }
        let mut faults = Faults {
            kinds,
            rate: *[0.002, 0.005, 0.015].choose(&mut world.rng).expect("rates"),
            zones,
            later: Vec::new(),
            peers: world.members().into_iter().collect(),
            leaving: BTreeSet::new(),
            stopping: BTreeSet::new(),
        };
        // The ring is settled now, so it must survive the loss of a minority of voters for good.
        let voters = world.settings.voters().min(faults.peers.len());
        let bearable =
            if gentle || zones > 0 || world.rng.random_bool(0.7) { 0 } else { (voters - 1) / 2 };
        for _ in 0..bearable {
            let host = world.any_member();
            let how = pick_crash(world);
            world.crash(host, how);
            faults.peers.remove(&host);
        }
        faults
    }

    pub fn peers(&self) -> Vec<Host> {
        self.peers.iter().copied().collect()
    }

    pub fn tick(&mut self, world: &mut World) {
        self.catch_up(world, world.now());
        if world.rng.random_bool(self.rate) {
            let kind = *self.kinds.choose(&mut world.rng).expect("one kind at least");
            self.inject(world, kind);
        }
    }

    pub fn heal(&mut self, world: &mut World) {
        self.catch_up(world, Duration::MAX);
        world.network.heal();
    }

    pub fn are_over(&self) -> bool {
        self.later.is_empty() && self.leaving.is_empty() && self.stopping.is_empty()
    }

    pub fn on_output(&mut self, world: &mut World, host: Host, output: &Output) {
        match output {
            Output::Departed if self.stopping.remove(&host) => {
                self.after(world, 4000, Later::Restart(host));
            }
            Output::Departed => {
                self.leaving.remove(&host);
                self.peers.remove(&host);
                // A ticket lists several peers. Without that, whoever knew only this one is adrift.
                for other in world.running().collect::<Vec<_>>() {
                    world.introduce(other, &self.peers());
                }
            }
            Output::LastPeer => _ = self.leaving.remove(&host),
            _ => {}
        }
    }

    fn after(&mut self, world: &mut World, most_ms: u64, later: Later) {
        self.later
            .push((world.now() + Duration::from_millis(world.rng.random_range(0..most_ms)), later));
    }

    fn catch_up(&mut self, world: &mut World, time: Duration) {
        for (_, later) in self.later.extract_if(.., |(due, _)| *due <= time).collect::<Vec<_>>() {
            match later {
                Later::Restart(host) => {
                    world.restart(host);
                    world.enter(host, &self.peers());
                }
                Later::Cut(links) => world.network.cuts.extend(links),
                Later::Mend(links) => world.network.cuts.retain(|link| !links.contains(link)),
                Later::Calm => (world.network.loss, world.network.stragglers) = (0.0, 0.0),
            }
        }
    }

    fn inject(&mut self, world: &mut World, kind: Kind) {
        let mut hosts: Vec<Host> = world.running().collect();
        hosts.shuffle(&mut world.rng);
        let awake = |host: &Host| self.peers.contains(host) && !world.is_paused(*host);
        let Some(victim) = hosts.iter().copied().find(awake) else { return };
        let staying = !self.leaving.contains(&victim) && !self.stopping.contains(&victim);
        let (these, those) = hosts.split_at(world.rng.random_range(1..=hosts.len()));
        let one_way: Vec<_> = itertools::iproduct!(these, those).map(|(&a, &b)| (a, b)).collect();
        let both_ways: Vec<_> = one_way.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).collect();
        tracing::info!(at = ?world.now(), ?kind, ?victim, ?these, "fault");
        match kind {
            Kind::Join if self.peers.len() < 16 => {
                let spec = super::pick_host(&mut world.rng, self.zones);
                self.peers.insert(world.join(spec, &self.peers()));
            }
            Kind::Leave if staying && self.peers.len() > self.leaving.len() + 1 => {
                self.leaving.insert(victim);
                world.with(victim, |core, now| core.leave(now));
            }
            Kind::Stop if staying => {
                self.stopping.insert(victim);
                world.with(victim, |core, now| core.stop(now));
            }
            Kind::Reweigh => {
                let peer = world.peer(victim);
                let query = Query::Reposition(Some(world.rng.random_range(0.5..2.0)), 1);
                world
                    .with(victim, |core, now| core.query(now, peer, query, Duration::from_secs(1)));
            }
            Kind::Join | Kind::Leave | Kind::Stop => {}
            Kind::Loss => {
                world.network.loss = world.rng.random_range(0.0..0.25);
                self.after(world, 5000, Later::Calm);
            }
            Kind::Stragglers => {
                world.network.stragglers = world.rng.random_range(0.0..0.1);
                self.after(world, 8000, Later::Calm);
            }
            Kind::Split => self.cut(world, both_ways),
            Kind::OneWay => self.cut(world, one_way),
            Kind::Holes => {
                let links = itertools::iproduct!(hosts.clone(), hosts)
                    .filter(|_| world.rng.random_bool(0.2))
                    .collect();
                self.cut(world, links);
            }
            Kind::Flap => {
                let period = Duration::from_millis(world.rng.random_range(100..2500));
                for flap in 0..3 {
                    let start = world.now() + 2 * flap * period;
                    self.later.push((start, Later::Cut(both_ways.clone())));
                    self.later.push((start + period, Later::Mend(both_ways.clone())));
                }
            }
            Kind::Pause => {
                let time = Duration::from_millis(world.rng.random_range(100..7000));
                world.pause(victim, time);
            }
            Kind::Suspend => {
                let time = Duration::from_millis(world.rng.random_range(2000..7000));
                let links: Vec<_> =
                    hosts.iter().flat_map(|&host| [(host, victim), (victim, host)]).collect();
                world.pause(victim, time);
                world.network.cuts.extend(&links);
                self.later.push((world.now() + time + RECONNECTING, Later::Mend(links)));
            }
            Kind::Crash => self.crash(world, victim, 6000),
            Kind::Bounce => self.crash(world, victim, 20),
            Kind::PowerCut => {
                hosts.retain(|host| self.peers.contains(host));
                for host in hosts {
                    self.crash(world, host, 1000);
                }
            }
        }
    }

    fn cut(&mut self, world: &mut World, links: Vec<(Host, Host)>) {
        world.network.cuts.extend(&links);
        self.after(world, 7000, Later::Mend(links));
    }

    fn crash(&mut self, world: &mut World, host: Host, most_ms: u64) {
        let how = pick_crash(world);
        world.crash(host, how);
        self.leaving.remove(&host);
        self.stopping.remove(&host);
        self.after(world, most_ms, Later::Restart(host));
    }
}

fn pick_crash(world: &mut World) -> Crash {
    if world.rng.random() { Crash::Process } else { Crash::Machine }
}
