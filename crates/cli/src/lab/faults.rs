//! Starting, stopping and disturbing the lab's peers, as a testnet does its processes.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use chordial::Error;
use chordial_core::{Positions, report::Detail};
use chordial_gateway::overview::{Fleet, Launched};
use chordial_sim::{Crash, Host};
use chordial_testnet::{Error as Mistake, PeerSpec};
use itertools::Itertools;
use serde_json::json;

use super::{
    client::Lab,
    simulation::{Simulation, host_spec},
};
use crate::{
    client::Clock,
    output::{self, Out},
    stage::{Fault, Stage},
};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
/// For a peer to join or to exit.
const PATIENCE: Duration = Duration::from_secs(300);
const MOST_PEERS: usize = 10_000;

impl Simulation {
    /// The indices of the peers with these `names`, each of which is in one of these `states`.
    fn named(&self, names: &[String], states: impl Fn(&str) -> bool) -> Result<Vec<usize>> {
        let find = |name: &String| {
            let index = self.find(name)?;
            let state = self.state(&self.peers[index]);
            ensure!(states(state), Mistake::WrongState { name: name.clone(), state });
            Ok(index)
        };
        Ok(names.iter().map(find).collect::<Result<Vec<_>>>()?.into_iter().unique().collect())
    }

    fn is_any_staying(&self, going: &[usize]) -> bool {
        self.answering().any(|host| going.iter().all(|&index| self.peers[index].host != host))
    }

    /// Starts the peer with this `index`, or a new last one, on a new host.
    fn join(&mut self, index: usize, spec: PeerSpec) -> Result<()> {
        let mut machine = host_spec(&self.options, &spec);
        if let Some(name) = &spec.replace {
            let old = &self.peers[self.find(name)?];
            machine.weight = old.spec.weight.unwrap_or(machine.weight);
            machine.positions =
                Positions::Replacing(self.world.peer(old.host), self.positions[&old.host].clone());
        }
        let contacts = self.contacts();
        let host = self.world.add(machine);
        self.enrol(index, PeerSpec { replace: None, ..spec }, host);
        self.world.enter(host, &contacts);
        Ok(())
    }

    fn start_again(&mut self, index: usize) -> Result<()> {
        let (peer, contacts) = (&self.peers[index], self.contacts());
        let (host, mut spec) = (peer.host, peer.spec.clone());
        self.cut_off.retain(|name| *name != peer.name);
        self.world.network.cuts.retain(|&(from, to)| from != host && to != host);
        if self.options.memory || self.world.try_restart(host).is_err() {
            // Only a numbered peer is tied to its place when it comes back as a new one.
            spec.positions.retain(|_| spec.id.is_some());
            return self.join(index, spec);
        }
        self.peers[index].has_joined = false;
        self.restore_speed(host);
        self.world.enter(host, &contacts);
        Ok(())
    }

    fn split(&mut self, indices: &[usize]) {
        let inside = indices.iter().map(|&index| self.peers[index].host).collect_vec();
        let outside = self.answering().filter(|host| !inside.contains(host)).collect_vec();
        self.world.network.cuts.clear();
        self.world.network.split(&inside, &outside);
        let cut_off = indices.iter().filter(|_| !outside.is_empty());
        self.cut_off = cut_off.map(|&index| self.peers[index].name.clone()).collect();
    }

    /// Does what takes no time, and sets off the rest.
    fn begin(&mut self, fault: Fault, index: usize) {
        let host: Host = self.peers[index].host;
        match fault {
            Fault::Kill => {
                self.peers[index].end = "killed";
                self.world.crash(host, Crash::Process);
            }
            Fault::Leave => {
                self.peers[index].end = "left";
                self.world.with(host, |core, now| core.leave(now));
            }
            Fault::Stop | Fault::Restart if self.world.is_running(host) => {
                self.peers[index].end = "stopped";
                // One with no folder hands its data over, unless it is the last.
                let leaves = self.options.memory && self.is_any_staying(&[index]);
                self.world
                    .with(host, |core, now| if leaves { core.leave(now) } else { core.stop(now) });
            }
            Fault::Pause => self.world.pause(host, Duration::MAX),
            Fault::Resume => self.world.pause(host, Duration::ZERO),
            Fault::Slow(slowness) => {
                self.restore_speed(host);
                self.world.network.far.insert(host, self.options.latency + slowness.delay);
                self.world.network.narrow.extend(slowness.rate.map(|rate| (host, rate)));
                self.world.handicap(host).sync_delay = slowness.disk;
            }
            Fault::Stop | Fault::Restart | Fault::Split => {}
        }
    }

    /// Why the ring has not settled, if it has not.
    fn unsettled(&self) -> chordial::Result<Option<String>> {
        if !self.cut_off.is_empty() {
            return Ok(Some("it is split; run `heal`".into()));
        }
        let problems = self.ring(Detail::Ranges)?.problems();
        Ok((!problems.is_empty()).then(|| problems.join("; ")))
    }
}

impl Lab {
    /// Looks ever more rarely, until `lacking` gives nothing. After `patience`, returns what it gives.
    async fn wait_while<T>(
        &self,
        patience: Duration,
        lacking: impl Fn(&Simulation) -> Option<T>,
    ) -> Option<T> {
        let start = self.now();
        loop {
            let lacks = lacking(&self.simulation())?;
            let waited = self.now() - start;
            if waited >= patience {
                return Some(lacks);
            }
            self.sleep(FIRST_PAUSE.max(waited / 4).min(patience - waited)).await;
        }
    }

    async fn joined(&self, indices: &[usize]) -> Result<()> {
        let late = |simulation: &Simulation| {
            let mut peers = indices.iter().map(|&index| &simulation.peers[index]);
            peers
                .find(|peer| !peer.has_joined && simulation.world.is_running(peer.host))
                .map(|_| ())
        };
        self.wait_while(PATIENCE, late).await;
        let simulation = self.simulation();
        let mut peers = indices.iter().map(|&index| &simulation.peers[index]);
        if let Some(peer) = peers.find(|peer| !peer.has_joined) {
            let log = if simulation.world.is_running(peer.host) {
                "it has not joined in five minutes"
            } else {
                "it has ended first"
            };
            bail!(Mistake::Start { name: peer.name.clone(), code: None, log: log.into() });
        }
        Ok(())
    }

    async fn exited(&self, indices: &[usize]) -> Result<()> {
        let running = |simulation: &Simulation| {
            let mut peers = indices.iter().map(|&index| &simulation.peers[index]);
            peers.find(|peer| simulation.world.is_running(peer.host)).map(|peer| peer.name.clone())
        };
        self.wait_while(PATIENCE, running)
            .await
            .map_or(Ok(()), |name| bail!(Mistake::Lingers(name)))
    }
}

impl Stage for Lab {
    type Client = Lab;

    async fn client(&self) -> Result<Lab> {
        let mut simulation = self.simulation();
        let (client, contacts) = (simulation.client, simulation.contacts());
        ensure!(!contacts.is_empty(), "no peer is running; `restart` some");
        simulation.world.introduce(client, &contacts);
        Ok(self.clone())
    }

    fn fleet(&self) -> Result<Fleet> {
        let simulation = self.simulation();
        let peers = simulation.peers.iter().map(|peer| {
            let fate = Some(simulation.state(peer)).filter(|&state| state != "running");
            Launched { name: peer.name.clone(), fate }
        });
        let (settings, cut_off) = (simulation.world.settings, simulation.cut_off.clone());
        Ok(Fleet { kind: "lab", settings, peers: peers.collect(), cut_off })
    }

    async fn add(&self, count: usize, spec: &PeerSpec) -> Result<Vec<String>> {
        spec.weight.map(chordial::simulated::check_weight).transpose()?;
        let indices = {
            let mut simulation = self.simulation();
            let (old, options) = (simulation.peers.len(), &simulation.options);
            ensure!(old + count <= MOST_PEERS, "the lab has at most {MOST_PEERS} peers");
            let mut specs = simulation.peers.iter().map(|peer| peer.spec.clone()).collect_vec();
            for _ in 0..count {
                specs.push(spec.clone().placed(&options.settings, options.seed, &specs)?);
            }
            for (index, spec) in specs.into_iter().enumerate().skip(old) {
                simulation.join(index, spec)?;
            }
            (old..old + count).collect_vec()
        };
        self.joined(&indices).await?;
        Ok(indices.iter().map(|&index| self.simulation().peers[index].name.clone()).collect())
    }

    async fn cause(&self, fault: Fault, names: &[String]) -> Result<()> {
        let indices = {
            let mut simulation = self.simulation();
            let indices = simulation.named(names, |state| match fault {
                Fault::Kill | Fault::Pause | Fault::Resume => matches!(state, "running" | "paused"),
                Fault::Restart => state != "paused",
                _ => state == "running",
            })?;
            match fault {
                Fault::Leave if !simulation.is_any_staying(&indices) => bail!(Error::LastPeer),
                Fault::Restart
                    if simulation.options.memory && !simulation.is_any_staying(&indices) =>
                {
                    bail!(Mistake::NoneStaying)
                }
                Fault::Split => simulation.split(&indices),
                _ => {}
            }
            for &index in &indices {
                simulation.begin(fault, index);
            }
            indices
        };
        if let Fault::Leave | Fault::Stop | Fault::Restart = fault {
            self.exited(&indices).await?;
        }
        if let Fault::Restart = fault {
            for &index in &indices {
                let mut simulation = self.simulation();
                // Another command may have got there first.
                if !simulation.world.is_running(simulation.peers[index].host) {
                    simulation.start_again(index)?;
                }
            }
            self.joined(&indices).await?;
        }
        Ok(())
    }

    async fn heal(&self) -> Result<()> {
        let mut simulation = self.simulation();
        simulation.split(&[]);
        for host in simulation.answering().collect_vec() {
            simulation.restore_speed(host);
        }
        Ok(())
    }

    async fn wait(&self, patience: Duration) -> Result<()> {
        match self.wait_while(patience, |simulation| simulation.unsettled().transpose()).await {
            Some(problems) => bail!(Error::Unsettled(problems?)),
            None => Ok(()),
        }
    }

    async fn print_status(&self, out: &Out) -> Result<()> {
        let simulation = self.simulation();
        let settled = matches!(simulation.unsettled(), Ok(None));
        let peers = simulation.peers.iter().map(|peer| {
            let stored =
                simulation.world.core(peer.host).map(|core| core.stored()).unwrap_or_default();
            let state = match simulation.state(peer) {
                "running" if peer.has_joined => "up",
                "running" => "joining",
                state => state,
            };
            (&peer.name, state, stored.keys, stored.bytes)
        });
        let objects = peers.clone().map(|(name, state, keys, bytes)| json!({ "name": name, "state": state, "keys": keys, "bytes": bytes }));
        let rows = peers.map(|(name, state, keys, bytes)| {
            vec![name.clone(), state.into(), keys.to_string(), output::size(bytes)]
        });
        out.print(&json!({ "settled": settled, "peers": objects.collect_vec() }), || {
            let verdict = if settled { "settled" } else { "not settled; `check` says why" };
            format!("{}\n{verdict}", output::table(&["peer", "state", "keys", "bytes"], rows))
        })
    }
}
