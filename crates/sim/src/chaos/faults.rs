//! The faults of a chaos run. Each seed turns on only some kinds, so that rare pairs meet often.

use std::{collections::BTreeSet, time::Duration};

use chordial_core::{Ending, Id, Output, Query, StartError, report::Detail, survey::Restart};
use rand::{
    RngExt,
    seq::{IndexedRandom, IteratorRandom, SliceRandom},
};

use super::{
    key::name,
    mishaps::{Aftermath, Mishaps},
    setup::pick_host,
    verdict::Violation,
};
use crate::{Crash, Handicap, Host, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Join,
    Leave,
    Reweigh,
    Loss,
    Stragglers,
    /// Messages are held up for seconds, and then arrive in order.
    Stall,
    /// Messages to a host stall. Some time later so do its own, and the others cannot reach it.
    Reject,
    Split,
    OneWay,
    /// Single links fail, so that who can reach whom is not transitive.
    Holes,
    /// Some directions lose all full packets.
    BlackHoles,
    /// Some hosts are up to two seconds away, there and back.
    Far,
    /// Some hosts have a line of as little as a megabit, and packets are lost.
    Narrow,
    Flap,
    Pause,
    /// A pause in which its messages are lost, so that it wakes with no news of what has changed.
    Suspend,
    Crash,
    /// A crash with a restart so quick that messages to the old process's peers are still about.
    Bounce,
    PowerCut,
    Stop,
    /// Several peers stop cleanly, one soon after another.
    Stops,
    FullDisk,
    HungDisk,
    /// The disks of some hosts, or of all, take longer for writes and for reads.
    SlowDisks,
    /// Some hosts get little of a processor.
    Starve,
    /// The operator gives up whoever is missing, whatever else is going on.
    Forget,
    /// Half of the peers crash, and are given up before they return.
    Outage,
    RollBack,
    Clone,
}

const GENTLE: [Kind; 3] = [Kind::Join, Kind::Leave, Kind::Reweigh];
const HARSH: [Kind; 26] = {
    use Kind::*;
    [
        Loss, Stragglers, Stall, Reject, Split, OneWay, Holes, BlackHoles, Far, Narrow, Flap,
        Pause, Suspend, Crash, Bounce, PowerCut, Stop, Stops, FullDisk, HungDisk, SlowDisks,
        Starve, Forget, Outage, RollBack, Clone,
    ]
};

/// How long a folder that has gone back, or runs twice, has to meet its peers.
const MISHAP_LASTS: Duration = Duration::from_secs(8);
/// How long a host that was suspended stays cut off once it has woken.
const RECONNECTING: Duration = Duration::from_millis(300);

enum Later {
    Restart(Host),
    Cut(Vec<(Host, Host)>),
    Mend(Vec<(Host, Host)>),
    Calm,
    /// These hosts are near again, on a good line.
    Rewire(Vec<Host>),
    Stop(Host),
    MakeRoom(Host),
    Repair(Host),
    /// The second half of [`Kind::Reject`], and when it ends.
    Reject(Host, Duration),
    Forget,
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
    mishaps: Mishaps,
    mishap_ends: Duration,
    /// The host that the latest fault was aimed at.
    pub victim: Option<Host>,
    /// Only while every write has had a second copy can one folder go back without a loss.
    pub every_write_had_two_copies: bool,
    /// The ranges that have been restarted, in which the first promise does not hold.
    pub restarts: Vec<Restart>,
    /// A peer is gone for good at a time that the ring need not survive.
    lost_a_peer: bool,
}

impl Faults {
    /// The peers that are `in_memory` end at once.
    pub fn new(world: &mut World, zones: u32, gentle: bool, in_memory: &[Host]) -> Faults {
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
            mishaps: Mishaps::default(),
            mishap_ends: Duration::ZERO,
            victim: None,
            every_write_had_two_copies: true,
            restarts: Vec::new(),
            lost_a_peer: false,
        };
        // The ring is settled now, so it must survive the loss of a minority of voters for good.
        let voters = world.settings.voters().min(faults.peers.len());
        let bearable = if gentle || zones > 0 || !in_memory.is_empty() || world.rng.random_bool(0.7)
        {
            0
        } else {
            (voters - 1) / 2
        };
        for _ in 0..bearable {
            let host = world.any_member();
            let how = pick_crash(world);
            world.crash(host, how);
            faults.peers.remove(&host);
        }
        for &host in in_memory {
            world.crash(host, Crash::Process);
            faults.peers.remove(&host);
        }
        faults
    }

    pub fn peers(&self) -> Vec<Host> {
        self.peers.iter().copied().collect()
    }

    pub fn tick(&mut self, world: &mut World) -> Result<(), Violation> {
        self.catch_up(world, world.now());
        if self.end_mishap(world)? && world.rng.random_bool(self.rate) {
            let kind = *self.kinds.choose(&mut world.rng).expect("one kind at least");
            self.inject(world, kind);
        }
        let takes_backups =
            self.kinds.iter().any(|kind| matches!(kind, Kind::RollBack | Kind::Clone));
        if takes_backups
            && world.rng.random_bool(self.rate)
            && let Some(&host) = self.peers().choose(&mut world.rng)
        {
            self.mishaps.back_up(world, host);
        }
        Ok(())
    }

    /// Says whether no mishap is under way any more.
    fn end_mishap(&mut self, world: &mut World) -> Result<bool, Violation> {
        if world.now() < self.mishap_ends {
            return Ok(false);
        }
        match self.mishaps.resolve(world).map_err(Violation::Twins)? {
            Aftermath::Running => {}
            Aftermath::Stopped(host) => self.after(world, 1000, Later::Restart(host)),
            Aftermath::Lost(host) => {
                self.peers.remove(&host);
                self.lost_a_peer = true;
                let spec = pick_host(&mut world.rng, self.zones);
                let heir = world.start_anew(spec, world.copy_folder(host));
                world.enter(heir, &self.peers());
                self.peers.insert(heir);
            }
        }
        Ok(true)
    }

    fn end_faults(&mut self, world: &mut World) {
        self.later.retain(|(_, later)| {
            !matches!(later, Later::Stop(_) | Later::Reject(..) | Later::Forget)
        });
        self.catch_up(world, Duration::MAX);
        world.network.heal();
    }

    pub fn heal(&mut self, world: &mut World) -> Result<(), Violation> {
        self.end_faults(world);
        let is_calm = self.end_mishap(world)? && self.are_over();
        if is_calm && std::mem::take(&mut self.lost_a_peer) {
            self.restarts.extend(world.forget_missing(&self.peers()));
        }
        Ok(())
    }

    pub fn are_over(&self) -> bool {
        self.later.is_empty()
            && self.leaving.is_empty()
            && self.stopping.is_empty()
            && !self.mishaps.is_under_way()
    }

    pub fn on_output(&mut self, world: &mut World, host: Host, output: &Output) {
        match output {
            Output::Departed if self.stopping.remove(&host) => {
                self.after(world, 4000, Later::Restart(host));
            }
            Output::Departed => self.on_gone(world, host),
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
                Later::Restart(host) => self.restart(world, host),
                Later::Stop(host) => self.stop(world, host),
                Later::MakeRoom(host) => {
                    world.with(host, |core, _| core.set_capacity(u64::MAX));
                }
                Later::Reject(victim, until) => reject(world, victim, until),
                Later::Repair(host) => *world.handicap(host) = Handicap::default(),
                Later::Forget => self.forget(world),
                Later::Cut(links) => world.network.cuts.extend(links),
                Later::Mend(links) => world.network.cuts.retain(|link| !links.contains(link)),
                Later::Rewire(hosts) => {
                    let network = &mut world.network;
                    network.far.retain(|host, _| !hosts.contains(host));
                    network.narrow.retain(|host, _| !hosts.contains(host));
                    network.black_holes.retain(|(host, _)| !hosts.contains(host));
                    network.packet_loss = 0.0;
                }
                Later::Calm => (world.network.loss, world.network.stragglers) = (0.0, 0.0),
            }
        }
    }

    fn restart(&mut self, world: &mut World, host: Host) {
        match world.try_restart(host) {
            Ok(()) => world.enter(host, &self.peers()),
            // It crashed while it was saying goodbye.
            Err(StartError::Ended(Ending::Left)) => self.on_gone(world, host),
            Err(error) => panic!("the right folder of {host:?} does not start: {error}"),
        }
    }

    fn on_gone(&mut self, world: &mut World, host: Host) {
        self.leaving.remove(&host);
        self.peers.remove(&host);
        // A ticket lists several peers. Without that, whoever knew only this one is adrift.
        for other in world.running().collect::<Vec<_>>() {
            world.introduce(other, &self.peers());
        }
    }

    fn stop(&mut self, world: &mut World, host: Host) {
        let is_awake = world.is_running(host) && !world.is_paused(host);
        if is_awake && !self.leaving.contains(&host) && self.stopping.insert(host) {
            world.with(host, |core, now| core.stop(now));
        }
    }

    /// Once in a run, as an operator who reaches what some peer does.
    fn forget(&mut self, world: &mut World) {
        let mut awake = world.members();
        awake.retain(|&host| !world.is_paused(host));
        let Some(&near) = awake.choose(&mut world.rng).filter(|_| self.restarts.is_empty()) else {
            return;
        };
        awake.retain(|&host| host == near || !world.network.cuts.contains(&(host, near)));
        self.restarts = world.forget_missing(&awake);
        tracing::info!(at = ?world.now(), ?awake, ?self.restarts, "forgot the others");
    }

    fn begin_mishap(&mut self, world: &mut World, kind: Kind) {
        let is_busy = !self.leaving.is_empty()
            || !self.stopping.is_empty()
            || self.peers.iter().any(|&host| world.is_paused(host));
        let has_witnesses =
            self.peers.len() > 1 && self.every_write_had_two_copies && self.restarts.is_empty();
        // The survivor of two serves with nobody to ask, and so would a copy of it.
        let views = world.survey(Detail::Ranges).views;
        let decides_alone = |host| views.iter().any(|view| view.voters == [world.peer(host)]);
        let candidates = self.mishaps.backed_up().filter(|host| self.peers.contains(host));
        let candidates: Vec<Host> = candidates.filter(|&host| !decides_alone(host)).collect();
        let Some(host) =
            candidates.into_iter().choose(&mut world.rng).filter(|_| has_witnesses && !is_busy)
        else {
            return;
        };
        self.end_faults(world);
        if !self.peers.contains(&host) {
            return;
        }
        tracing::info!(at = ?world.now(), ?kind, ?host, "mishap");
        self.mishap_ends = world.now() + MISHAP_LASTS;
        if kind == Kind::Clone {
            let ticket = self.peers();
            return self.mishaps.start_copy(world, host, &ticket);
        }
        let crashed = if world.rng.random() { self.peers() } else { vec![host] };
        for &host in &crashed {
            self.crash(world, host, 1);
        }
        self.mishaps.roll_back(world, host);
    }

    fn inject(&mut self, world: &mut World, kind: Kind) {
        let mut hosts: Vec<Host> = world.running().collect();
        hosts.shuffle(&mut world.rng);
        let awake = |host: &Host| self.peers.contains(host) && !world.is_paused(*host);
        let Some(victim) = hosts.iter().copied().find(awake) else { return };
        self.victim = Some(victim);
        let staying = !self.leaving.contains(&victim) && !self.stopping.contains(&victim);
        let (these, those) = hosts.split_at(world.rng.random_range(1..=hosts.len()));
        let one_way: Vec<_> = itertools::iproduct!(these, those).map(|(&a, &b)| (a, b)).collect();
        let both_ways: Vec<_> = one_way.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).collect();
        tracing::info!(at = ?world.now(), ?kind, ?victim, ?these, "fault");
        match kind {
            Kind::Join if self.peers.len() < 16 => {
                let spec = pick_host(&mut world.rng, self.zones);
                self.peers.insert(world.join(spec, &self.peers()));
            }
            Kind::Leave if staying && self.peers.len() > self.leaving.len() + 1 => {
                self.leaving.insert(victim);
                world.with(victim, |core, now| core.leave(now));
            }
            Kind::Stop => self.stop(world, victim),
            Kind::Stops => {
                for &host in these {
                    if self.peers.contains(&host) {
                        self.after(world, 1500, Later::Stop(host));
                    }
                }
            }
            Kind::Reweigh => {
                let peer = world.peer(victim);
                let query = Query::Reposition(Some(world.rng.random_range(0.5..2.0)), 1);
                world
                    .with(victim, |core, now| core.query(now, peer, query, Duration::from_secs(1)));
            }
            Kind::Join | Kind::Leave => {}
            Kind::Loss => {
                world.network.loss = world.rng.random_range(0.0..0.25);
                self.after(world, 5000, Later::Calm);
            }
            Kind::Stragglers => {
                world.network.stragglers = world.rng.random_range(0.0..0.1);
                self.after(world, 8000, Later::Calm);
            }
            Kind::Stall => {
                let links = if world.rng.random() { one_way } else { both_ways };
                stall(world, links);
            }
            Kind::Reject => {
                let until = stall(world, hosts.iter().map(|&host| (host, victim)));
                let lasts = (until - world.now()).as_millis() as u64;
                self.after(world, lasts, Later::Reject(victim, until));
            }
            Kind::FullDisk => {
                let share = world.rng.random_range(0.5..1.2);
                world.with(victim, |core, _| {
                    core.set_capacity((core.stored().bytes as f64 * share) as u64);
                });
                self.after(world, 10_000, Later::MakeRoom(victim));
            }
            Kind::HungDisk => {
                let until =
                    world.now() + Duration::from_millis(world.rng.random_range(100..15_000));
                world.handicap(victim).hung_until = until;
                self.later.push((until, Later::Repair(victim)));
            }
            Kind::SlowDisks => {
                let sync_delay = Duration::from_millis(world.rng.random_range(0..1500));
                let read_delay = Duration::from_millis(world.rng.random_range(0..100));
                self.hamper(
                    world,
                    these,
                    Handicap { sync_delay, read_delay, ..Handicap::default() },
                );
            }
            Kind::Starve => {
                let work = Duration::from_micros(world.rng.random_range(100..10_000));
                self.hamper(world, these, Handicap { work, ..Handicap::default() });
            }
            Kind::Forget => self.forget(world),
            Kind::Outage => {
                hosts.retain(|host| self.peers.contains(host));
                // A range that loses all its replicas restarts empty, and keeps tombstones.
                if world.rng.random() {
                    let views = world.survey(Detail::Ranges).views;
                    let busiest = views.iter().find(|view| view.range.contains(Id::of(&name(0))));
                    let replicas = busiest.map_or(&[][..], |view| &view.replicas);
                    hosts.sort_by_key(|&host| !replicas.contains(&world.peer(host)));
                }
                for host in hosts.drain(..hosts.len().div_ceil(2)) {
                    self.crash(world, host, 12_000);
                }
                self.after(world, 2000, Later::Forget);
            }
            Kind::RollBack | Kind::Clone => self.begin_mishap(world, kind),
            Kind::Split => self.cut(world, both_ways),
            Kind::OneWay => self.cut(world, one_way),
            Kind::Holes => {
                let links = itertools::iproduct!(hosts.clone(), hosts)
                    .filter(|_| world.rng.random_bool(0.2))
                    .collect();
                self.cut(world, links);
            }
            Kind::BlackHoles => {
                world.network.black_holes.extend(one_way);
                self.after(world, 15_000, Later::Rewire(these.to_vec()));
            }
            Kind::Far => {
                let round_trip =
                    Duration::from_secs(2).div_f64(world.rng.random_range(0.0..6.0f64).exp2());
                world.network.far.extend(these.iter().map(|&host| (host, round_trip)));
                self.after(world, 40_000, Later::Rewire(these.to_vec()));
            }
            Kind::Narrow => {
                let rate = world.rng.random_range(125_000..500_000);
                world.network.narrow.extend(these.iter().map(|&host| (host, rate)));
                world.network.packet_loss = world.rng.random_range(0.0..0.02);
                self.after(world, 20_000, Later::Rewire(these.to_vec()));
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

    fn hamper(&mut self, world: &mut World, hosts: &[Host], handicap: Handicap) {
        for &host in hosts {
            *world.handicap(host) = handicap;
            self.after(world, 12_000, Later::Repair(host));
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

/// For 50 ms to 12 s, with short times as likely as long ones. Returns when it ends.
fn stall(world: &mut World, links: impl IntoIterator<Item = (Host, Host)>) -> Duration {
    let until =
        world.now() + Duration::from_millis(50).mul_f64(world.rng.random_range(0.0..8.0f64).exp2());
    world.network.stalls.extend(links.into_iter().map(|link| (link, until)));
    until
}

fn reject(world: &mut World, victim: Host, until: Duration) {
    for host in world.running().filter(|&host| host != victim).collect::<Vec<_>>() {
        world.network.stalls.insert((victim, host), until);
        if !world.is_paused(host) {
            world.reject(host, victim);
        }
    }
}

fn pick_crash(world: &mut World) -> Crash {
    if world.rng.random() { Crash::Process } else { Crash::Machine }
}
