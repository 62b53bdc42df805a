//! Hosts that run cores, and the one queue of events that drives them all.

mod folders;
mod hardware;
mod links;
mod messages;
mod observe;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use chordial_core::{
    Batch, Config, Core, Disk, Founders, Id, Marks, Message, Output, Peer, Read, Record, Settings,
    Stamp, StartError, Time, Timings, Topic,
};
use rand::{RngExt, SeedableRng};

pub use self::messages::Flight;
use self::{links::Link, messages::Sent};
use crate::{
    Crash, Folder, Handicap, Host, HostSpec, Network, Release, Rng, host::Process, queue::Queue,
};

struct Machine {
    spec: HostSpec,
    handicap: Handicap,
    folder: Folder,
    core: Result<Box<Core>, Crash>,
    /// The one that runs, or ran last. A dead process's events are dropped.
    process: Process,
    peer: Peer,
    /// The world's time when the process started, and its own clock then.
    started: (Duration, Time),
    timer: Duration,
    writing: Option<Batch>,
    paused_until: Duration,
    /// When its processor will have done all that has come so far.
    busy_until: Duration,
    links: BTreeMap<Peer, Link>,
    /// The peers whose latest link to this process was made by a copy of them.
    routes: BTreeMap<Peer, Host>,
}

enum Event {
    Message(Box<Sent>),
    Timer,
    Synced,
    Read(Box<(Read, Vec<(Id, Record)>)>),
    /// The processor has spent its time on this.
    Worked(Box<Event>),
    Dialled {
        to: Host,
        until: Duration,
    },
    Unreachable(Peer),
    /// With the number of the link.
    LinkEnded(Peer, u64),
    Progress(Peer),
    TurnedAway(Stamp),
}

/// A simulated ring.
pub struct World {
    /// The ring's settings.
    pub settings: Settings,
    /// The timings of hosts that start from now on.
    pub timings: Timings,
    /// The network.
    pub network: Network,
    /// The source of all randomness.
    pub rng: Rng,
    /// What cores have put out, other than messages, for the caller to take.
    pub outputs: VecDeque<(Host, Output)>,
    /// How many messages have been sent.
    pub messages: u64,
    /// How many frames of a later release have been skipped.
    pub skipped_frames: u64,
    /// If set, every message goes through its encoding, and into this hash of the whole run.
    pub trace: Option<u64>,
    /// If set, every message is added to this, with its sender and its receiver.
    pub recording: Option<Vec<(Host, Host, Message)>>,
    /// How many links have been made.
    pub links_made: u64,
    /// Whether [`Output::Gained`] and [`Output::Lost`] are among the outputs.
    pub tracks_ownership: bool,
    now: Duration,
    /// That of the answers to the last message that was delivered, if it was part of a lookup.
    lookup_topic: Topic,
    /// Those of the processes that have ended.
    marks: Marks,
    machines: Vec<Machine>,
    /// Each event is for one start of one host.
    queue: Queue<(Host, u32, Event)>,
    /// The links that have ended in an orderly way, so that all on them still arrives.
    retired: BTreeSet<u64>,
}

impl World {
    /// A world with no hosts.
    pub fn new(seed: u64, settings: Settings, network: Network) -> World {
        World {
            settings,
            timings: Timings::default(),
            network,
            rng: Rng::seed_from_u64(seed),
            outputs: VecDeque::new(),
            messages: 0,
            skipped_frames: 0,
            trace: None,
            recording: None,
            links_made: 0,
            tracks_ownership: false,
            now: Duration::ZERO,
            lookup_topic: Topic::Ring,
            marks: Marks::default(),
            machines: Vec::new(),
            queue: Queue::new(),
            retired: BTreeSet::new(),
        }
    }

    /// The true time, which no host sees.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// The peer that `host` runs.
    pub fn peer(&self, host: Host) -> Peer {
        self.machines[host.0].peer
    }

    /// The core of `host`, if it is running.
    pub fn core(&self, host: Host) -> Option<&Core> {
        self.machines[host.0].core.as_deref().ok()
    }

    /// Whether `host` has a process.
    pub fn is_running(&self, host: Host) -> bool {
        self.machines[host.0].core.is_ok()
    }

    /// Whether `host` has a process that is frozen.
    pub fn is_paused(&self, host: Host) -> bool {
        self.is_running(host) && self.machines[host.0].paused_until > self.now
    }

    /// The hosts that have a process.
    pub fn running(&self) -> impl Iterator<Item = Host> {
        (0..self.machines.len()).map(Host).filter(|&host| self.is_running(host))
    }

    /// The running hosts that have positions or are taking them.
    pub fn members(&self) -> Vec<Host> {
        self.running()
            .filter(|host| self.machines[host.0].core.as_ref().is_ok_and(|core| core.has_place()))
            .collect()
    }

    /// Starts a host that is in no ring yet.
    pub fn add(&mut self, spec: HostSpec) -> Host {
        let host = self.add_idle(spec);
        self.restart(host);
        host
    }

    fn add_idle(&mut self, spec: HostSpec) -> Host {
        let host = Host(self.machines.len());
        self.machines.push(Machine {
            peer: Peer::new(host.0 as u64, spec.zone),
            spec,
            handicap: Handicap::default(),
            folder: Folder::default(),
            core: Err(Crash::Machine),
            process: Process { host, start: 0, lives: None, release: Release::Current },
            started: (self.now, Time::ZERO),
            timer: Duration::MAX,
            writing: None,
            paused_until: Duration::ZERO,
            busy_until: Duration::ZERO,
            links: BTreeMap::new(),
            routes: BTreeMap::new(),
        });
        host
    }

    /// Starts a host that founds a ring.
    pub fn found(&mut self, spec: HostSpec) -> Host {
        let weight = spec.weight;
        let host = self.add(spec);
        self.with(host, |core, now| core.found(now, weight));
        host
    }

    /// Starts hosts that found a ring together, each at its positions.
    pub fn found_together(&mut self, specs: Vec<(HostSpec, Vec<Id>)>) -> Vec<Host> {
        let (hosts, positions): (Vec<Host>, Vec<_>) =
            specs.into_iter().map(|(spec, positions)| (self.add(spec), positions)).unzip();
        let nonce = self.rng.random();
        let founders =
            Founders::new(nonce, hosts.iter().map(|&host| self.peer(host)).zip(positions));
        for &host in &hosts {
            self.with(host, |core, now| core.found_together(now, &founders));
        }
        hosts
    }

    /// Starts a host that joins through `contacts`.
    pub fn join(&mut self, spec: HostSpec, contacts: &[Host]) -> Host {
        let host = self.add(spec);
        self.enter(host, contacts);
        host
    }

    /// Has a running host reach `contacts`, and join unless it has a place.
    pub fn enter(&mut self, host: Host, contacts: &[Host]) {
        self.introduce(host, contacts);
        let HostSpec { weight, positions, .. } = self.machines[host.0].spec.clone();
        self.with(host, |core, now| (!core.has_place()).then(|| core.join(now, weight, positions)));
    }

    /// Has `host` reach `contacts`, as if they were in its ticket.
    pub fn introduce(&mut self, host: Host, contacts: &[Host]) {
        for &contact in contacts.iter().filter(|&&contact| contact != host) {
            let peer = self.peer(contact);
            self.with(host, |core, now| core.on_contact(now, peer));
        }
    }

    /// Has a host that is not running start as `release` from now on.
    pub fn install(&mut self, host: Host, release: Release) {
        assert!(!self.is_running(host), "{host:?} is running");
        self.machines[host.0].process.release = release;
    }

    /// Starts the process of a host that has none, on whatever its disk holds.
    pub fn restart(&mut self, host: Host) {
        self.try_restart(host).expect("its folder can start");
    }

    /// The same, where the folder may be that of a peer that has ended for good.
    pub fn try_restart(&mut self, host: Host) -> Result<(), StartError> {
        let mut config = Config::new(self.peer(host), self.settings, self.rng.random());
        let clock = Time::ZERO + Duration::from_secs(self.rng.random_range(1..7200));
        let machine = &mut self.machines[host.0];
        assert!(machine.core.is_err(), "{host:?} is running");
        config.disk = machine
            .spec
            .disk
            .map(|_| Disk { rows: machine.folder.load_rows(), cache: machine.spec.cache });
        config.timings = self.timings.clone();
        config.max_links = machine.spec.max_links;
        let core = Core::new(config, clock)?;
        machine.process.start += 1;
        machine.process.lives = core.lives().cloned().map(Arc::new);
        machine.core = Ok(Box::new(core));
        machine.started = (self.now, clock);
        machine.timer = Duration::MAX;
        machine.paused_until = self.now;
        machine.busy_until = self.now;
        machine.links.clear();
        machine.routes.clear();
        self.with(host, |_, _| ());
        Ok(())
    }

    /// Ends a host's process. The batch that it was writing may or may not be on its disk.
    pub fn crash(&mut self, host: Host, how: Crash) {
        let machine = &mut self.machines[host.0];
        if let Ok(core) = std::mem::replace(&mut machine.core, Err(how)) {
            self.marks = self.marks | core.marks();
        }
        if let Some(batch) = machine.writing.take().filter(|_| self.rng.random()) {
            machine.folder.write(batch, machine.process.release);
        }
        if how == Crash::Process {
            for peer in self.machines[host.0].links.keys().copied().collect::<Vec<_>>() {
                self.end_link(host, peer, false);
            }
        }
    }

    /// Freezes a host's process while its clock runs on. With [`Duration::MAX`], that lasts until the
    /// next call.
    pub fn pause(&mut self, host: Host, time: Duration) {
        self.machines[host.0].paused_until = self.now.saturating_add(time);
    }

    /// Calls into a host's core, if it is running, and carries out what comes of it.
    pub fn with<T>(&mut self, host: Host, call: impl FnOnce(&mut Core, Time) -> T) -> Option<T> {
        let machine = &mut self.machines[host.0];
        let core = machine.core.as_mut().ok()?;
        let (rate, (start, clock)) = (machine.spec.clock_rate, machine.started);
        let local = clock + (self.now - start).mul_f64(rate);
        let _span = tracing::debug_span!("host", id = host.0, at = ?self.now).entered();
        let result = call(core, local);

        let wait = (core.deadline() - local).min(Duration::from_secs(3600)).div_f64(rate)
            + Duration::from_micros(1);
        let batch = core.take_batch(local);
        if core.failure().is_some() {
            self.crash(host, Crash::Process);
            return Some(result);
        }
        if self.now + wait < machine.timer {
            machine.timer = self.now + wait;
            self.schedule(wait, host, Event::Timer);
        }
        if let Some(batch) = batch {
            self.start_write(host, batch);
        }
        while let Some(output) =
            self.machines[host.0].core.as_mut().ok().and_then(|core| core.poll_output())
        {
            match output {
                Output::Send(to, message) => self.send(host, to, message),
                Output::Gained(..) | Output::Lost(_) if !self.tracks_ownership => {}
                Output::Dial(peer) => self.dial(host, peer),
                Output::Close(peer) => self.end_link(host, peer, false),
                Output::Retire(peer) => self.end_link(host, peer, true),
                Output::Suspected(_) | Output::RoutedRound(..) | Output::News(_) => {}
                Output::Read(read) => self.start_read(host, read),
                Output::Departed | Output::Outdated => {
                    self.outputs.push_back((host, output));
                    self.crash(host, Crash::Process);
                }
                output => self.outputs.push_back((host, output)),
            }
        }
        Some(result)
    }

    fn schedule(&mut self, delay: Duration, host: Host, event: Event) {
        self.queue.push(self.now + delay, (host, self.machines[host.0].process.start, event));
    }

    /// Runs the next event if it comes by `limit`, and otherwise moves the time on to `limit`.
    pub fn step(&mut self, limit: Duration) -> bool {
        let Some((time, (host, start, event))) = self.queue.pop(limit) else {
            self.now = self.now.max(limit);
            return false;
        };
        self.now = time;
        let machine = &mut self.machines[host.0];
        if start != machine.process.start || machine.core.is_err() {
            if let Event::Message(sent) = event {
                self.miss(host, &sent);
            }
            return true;
        }
        let Some(event) = self.unless_held_up(host, event) else { return true };
        let machine = &mut self.machines[host.0];
        match event {
            Event::Message(sent) => self.deliver(host, *sent),
            Event::Dialled { to, until } => self.on_dialled(host, to, until),
            Event::Unreachable(peer) => {
                _ = self.with(host, |core, now| core.on_unreachable(now, peer));
            }
            Event::LinkEnded(peer, number) => self.on_link_ended(host, peer, number),
            Event::Progress(peer) => self.on_progress(host, peer),
            Event::Timer if machine.timer > time => {}
            Event::Timer => {
                machine.timer = Duration::MAX;
                self.with(host, |core, now| core.on_timeout(now));
            }
            Event::Synced => self.finish_write(host),
            Event::Read(done) => self.finish_read(host, &done.0, done.1),
            Event::Worked(_) => unreachable!("it is unwrapped once the time is spent"),

            Event::TurnedAway(stamp) => {
                self.with(host, |core, now| core.on_refused(now, stamp));
            }
        }
        true
    }

    /// Lets `time` pass.
    pub fn run_for(&mut self, time: Duration) {
        let limit = self.now + time;
        while self.step(limit) {}
    }
}
