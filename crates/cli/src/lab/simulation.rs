//! The lab's world, its peers by name, and the commands that wait for something to happen in it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, anyhow};
use chordial::{Error, Id, Member, ring::Ring, simulated::Directory};
use chordial_core::{Output, Positions, RequestId, Span, Zone, report::Detail};
use chordial_sim::{Host, HostSpec, Latency, Network, World};
use chordial_testnet::{Options, PeerSpec};
use futures::channel::oneshot;

/// Hosts lie in a cube this wide, so that messages take a few milliseconds, and not all the same.
const SPACE: Duration = Duration::from_millis(5);
const DISK_WRITE: Duration = Duration::from_millis(1);
const CONTACTS: usize = 5;
const FIRST_LOOK: Duration = Duration::from_millis(250);
const UP_TIMEOUT: Duration = Duration::from_secs(120);

/// One peer, through all its restarts.
pub struct LabPeer {
    pub name: String,
    pub spec: PeerSpec,
    /// That of its latest life.
    pub host: Host,
    pub has_joined: bool,
    /// Why it does not run, whenever that is so.
    pub end: &'static str,
}

/// The result of one of the client's requests, and the spans of that if it was followed.
pub type Reply = (Output, Vec<Span>);

pub struct Simulation {
    pub world: World,
    pub directory: Directory,
    pub options: Options,
    pub peers: Vec<LabPeer>,
    pub client: Host,
    pub cut_off: Vec<String>,
    /// Where each host was last seen on the ring.
    pub positions: BTreeMap<Host, Vec<Id>>,
    /// The world's time when the ring had settled.
    pub origin: Duration,
    requests: BTreeMap<RequestId, oneshot::Sender<Reply>>,
    sleepers: BTreeMap<Duration, Vec<oneshot::Sender<()>>>,
}

impl Simulation {
    /// A ring that has settled.
    pub fn new(options: &Options) -> Result<Simulation> {
        let specs = options.specs()?;
        let mut world =
            World::new(options.seed, options.settings, Network::new(Latency::Space(SPACE)));
        let client = world.add(HostSpec::client());
        let mut directory = Directory::new(options.settings);
        directory.add(world.peer(client), "client".into(), None);
        let founders = specs.iter().map(|spec| (host_spec(options, spec), spec.positions()));
        let hosts = world.found_together(founders.collect());
        let mut simulation = Simulation {
            world,
            directory,
            options: options.clone(),
            peers: Vec::new(),
            client,
            cut_off: Vec::new(),
            positions: BTreeMap::new(),
            origin: Duration::ZERO,
            requests: BTreeMap::new(),
            sleepers: BTreeMap::new(),
        };
        for (spec, host) in specs.into_iter().zip(hosts) {
            simulation.enrol(simulation.peers.len(), spec, host);
        }
        simulation.settle()?;
        Ok(simulation)
    }

    fn settle(&mut self) -> Result<()> {
        self.world.introduce(self.client, &self.contacts());
        loop {
            self.world.run_for(FIRST_LOOK.max(self.world.now() / 2));
            self.take_outputs();
            self.origin = self.world.now();
            let ring = self.ring(Detail::Ranges)?;
            if ring.is_settled() {
                return Ok(());
            }
            if self.origin > UP_TIMEOUT {
                return Err(anyhow!(Error::Unsettled(ring.problems().join("; "))));
            }
        }
    }

    /// From now on the peer with this `index`, or a new last one, lives on `host`.
    pub fn enrol(&mut self, index: usize, spec: PeerSpec, host: Host) {
        let name = spec.name(index);
        self.directory.add(self.world.peer(host), name.clone(), spec.zone.clone());
        self.positions.insert(host, spec.positions());
        self.restore_speed(host);
        let peer = LabPeer { name, spec, host, has_joined: false, end: "exited" };
        match self.peers.get_mut(index) {
            Some(old) => *old = peer,
            None => self.peers.push(peer),
        }
    }

    pub fn restore_speed(&mut self, host: Host) {
        let network = &mut self.world.network;
        network.narrow.remove(&host);
        network.far.remove(&host);
        network
            .far
            .extend(Some((host, self.options.latency)).filter(|(_, latency)| !latency.is_zero()));
        *self.world.handicap(host) = Default::default();
    }

    /// `running`, `paused`, `stopped`, `killed`, `left` or `exited`, as in a testnet.
    pub fn state(&self, peer: &LabPeer) -> &'static str {
        match self.world.core(peer.host) {
            Some(_) if self.world.is_paused(peer.host) => "paused",
            Some(_) => "running",
            None => peer.end,
        }
    }

    pub fn answering(&self) -> impl Iterator<Item = Host> {
        self.peers.iter().filter(|peer| self.state(peer) == "running").map(|peer| peer.host)
    }

    /// The peers whose addresses a ticket would have.
    pub fn contacts(&self) -> Vec<Host> {
        self.answering().take(CONTACTS).collect()
    }

    pub fn member(&self, host: Host) -> Member {
        self.directory.member(self.world.peer(host))
    }

    /// The index of the peer with this name or this id.
    pub fn find(&self, name: &str) -> chordial::Result<usize> {
        let by_name = self.peers.iter().position(|peer| peer.name == name);
        let has_the_id = |peer: &LabPeer| self.member(peer.host).id.to_string() == name;
        by_name
            .or_else(|| self.peers.iter().position(has_the_id))
            .ok_or_else(|| Error::NoSuchPeer(name.into()))
    }

    /// It reads the peers' state, and so takes no time and sends nothing: to look changes no run.
    pub fn ring(&self, detail: Detail) -> chordial::Result<Ring> {
        let cores = self.answering().filter_map(|host| self.world.core(host));
        let reports: Vec<_> = cores.map(|core| core.report(detail)).collect();
        if reports.is_empty() {
            return Err(Error::Usage("no peer is running; `restart` some"));
        }
        Ok(self.directory.ring(reports))
    }

    pub fn reply_to(&mut self, request: RequestId) -> oneshot::Receiver<Reply> {
        let (sender, receiver) = oneshot::channel();
        self.requests.insert(request, sender);
        // It may have ended on the spot.
        self.take_outputs();
        receiver
    }

    pub fn alarm(&mut self, after: Duration) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.sleepers.entry(self.world.now().saturating_add(after)).or_default().push(sender);
        receiver
    }

    /// `limit`, or the time of an earlier alarm.
    pub fn horizon(&self, limit: Duration) -> Duration {
        self.sleepers.keys().next().map_or(limit, |&alarm| alarm.min(limit))
    }

    /// Has the next thing happen, if it comes by `limit`, and otherwise moves the time on to that.
    pub fn step(&mut self, limit: Duration) -> bool {
        if self.world.step(self.horizon(limit)) {
            self.take_outputs();
            return true;
        }
        let Some(due) =
            self.sleepers.first_entry().filter(|alarm| *alarm.key() <= self.world.now())
        else {
            return false;
        };
        for sleeper in due.remove() {
            let _ = sleeper.send(());
        }
        true
    }

    fn take_outputs(&mut self) {
        let mut spans = Vec::new();
        while let Some((host, output)) = self.world.outputs.pop_front() {
            match output {
                // They come just before the result that they are about.
                Output::Spans(ended) if host == self.client => spans = ended,
                Output::Done(id, _) | Output::LookedUp(id, _) | Output::Answered(id, _)
                    if host == self.client =>
                {
                    if let Some(asker) = self.requests.remove(&id) {
                        let _ = asker.send((output, std::mem::take(&mut spans)));
                    }
                }
                Output::Joined => self.on_joined(host),
                _ => {}
            }
        }
    }

    fn on_joined(&mut self, host: Host) {
        let profile =
            self.world.core(host).and_then(|core| core.report(Detail::Totals).routing.profile);
        self.positions.extend(profile.map(|profile| (host, profile.positions.clone())));
        if let Some(peer) = self.peers.iter_mut().find(|peer| peer.host == host) {
            peer.has_joined = true;
        }
    }
}

pub fn host_spec(options: &Options, spec: &PeerSpec) -> HostSpec {
    let usual = HostSpec::default();
    HostSpec {
        disk: (!options.memory).then_some(DISK_WRITE),
        zone: spec.zone.as_deref().map_or(Zone::NONE, Zone::named),
        weight: spec.weight.unwrap_or(usual.weight),
        positions: if spec.positions.is_empty() {
            Positions::Chosen
        } else {
            Positions::At(spec.positions())
        },
        max_links: options.max_links.unwrap_or(usual.max_links),
        ..usual
    }
}
