//! Starting a testnet's peers.

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    time::Duration,
};

use chordial::{Node, Ticket};
use futures::future::try_join_all;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::{
    Error, Options, PeerSpec, Result,
    peer::{Card, Mark, Peer, Saved},
};

use super::{MANIFEST, Manifest, Testnet};

const UP_TIMEOUT: Duration = Duration::from_secs(120);

impl Testnet {
    /// Starts `count` more peers, and returns their names once they have joined.
    pub async fn add(&self, count: usize, spec: &PeerSpec) -> Result<Vec<String>> {
        if !self.peers().any(|peer| peer.is_answering()) {
            return Err(Error::NoneRunning);
        }
        let settings = self.ticket()?.settings();
        let mut specs: Vec<PeerSpec> = self.peers().map(|peer| peer.saved().spec).collect();
        let old = specs.len();
        for _ in 0..count {
            specs.push(spec.clone().placed(&settings, self.manifest.seed, &specs)?);
        }
        let peers = self.reserve(specs.split_off(old))?;
        let children = self.join(&peers).await.inspect_err(|_| {
            // Names have no gaps, so they can be given back only while they are the last.
            if self.peers().last().map(|last| last.name)
                == peers.last().map(|last| last.name.clone())
            {
                peers.iter().rev().for_each(Peer::remove_files);
            }
        })?;
        self.adopt(children).await?;
        Ok(peers.into_iter().map(|peer| peer.name).collect())
    }

    pub(super) async fn start(self, options: &Options) -> Result<Testnet> {
        let specs = options.specs()?;
        let path = self.folder.join(MANIFEST);
        if !path.exists() && fs::read_dir(&self.folder)?.next().is_some() {
            return Err(Error::NotEmpty(self.folder.clone()));
        }
        let manifest = File::options().append(true).create(true).mode(0o600).open(&path)?;
        if manifest.try_lock().is_err() || manifest.metadata()?.len() > 0 {
            return Err(Error::Exists(self.folder.clone()));
        }
        // What is here now was left by a start that was interrupted.
        self.clear().await?;
        match self.populate(specs, options).await {
            Ok(children) => {
                serde_json::to_writer(&manifest, &self.manifest).map_err(std::io::Error::from)?;
                self.adopt(children).await?;
                Ok(self)
            }
            Err(error) => {
                self.down().await?;
                Err(error)
            }
        }
    }

    async fn populate(&self, specs: Vec<PeerSpec>, options: &Options) -> Result<Vec<Child>> {
        let peers = self.reserve(specs)?;
        let plan: Vec<_> =
            peers.iter().map(|peer| (peer.name.clone(), peer.saved().spec.positions())).collect();
        let ticket = Ticket::new(options.settings, Vec::new())?;
        let mut children = self.spawn(&peers, &ticket, &["--await-founders"]).await?;
        let found = async {
            reached(&peers, &mut children, |_| true).await?;
            let addresses = peers.iter().filter_map(Peer::card).flat_map(|card| card.addresses);
            let client = Node::builder()
                .client(ticket.with_addresses(addresses))
                .start()
                .await?
                .with_timeout(UP_TIMEOUT);
            client.found_together(&plan).await?;
            reached(&peers, &mut children, |card| card.joined).await?;
            Ok(client.wait_until(UP_TIMEOUT, |ring| self.is_settled(ring)).await.map(drop)?)
        };
        let founded = found.await;
        unless_failed(children, founded).await
    }

    /// Takes the next free places in the folder.
    fn reserve(&self, specs: Vec<PeerSpec>) -> Result<Vec<Peer>> {
        let mut numbers = self.peers().count()..;
        let reserve = |spec| loop {
            let number = numbers.next().expect("they do not end");
            let peer = Peer::new(&self.folder, number);
            match File::create_new(peer.file("spec")) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => continue,
                made => made?,
            };
            peer.save(&Saved { spec, mark: Mark::Started })?;
            return Ok(Peer::new(&self.folder, number));
        };
        specs.into_iter().map(reserve).collect()
    }

    pub(super) async fn join(&self, peers: &[Peer]) -> Result<Vec<Child>> {
        let mut children = self.spawn(peers, &self.ticket()?, &[]).await?;
        let joined = reached(peers, &mut children, |card| card.joined).await;
        unless_failed(children, joined).await
    }

    async fn spawn(&self, peers: &[Peer], ticket: &Ticket, flags: &[&str]) -> Result<Vec<Child>> {
        // In a file, because any user can read a process's arguments.
        let ticket_file = self.folder.join("ticket");
        self.set_ticket(ticket)?;
        let addresses = try_join_all(peers.iter().map(Peer::http_address)).await?;
        let spawn = |(peer, http): (&Peer, _)| {
            let mut command = Command::new(&self.program);
            // The caller's own settings are not meant for the peers.
            for (name, _) in std::env::vars_os()
                .filter(|(name, _)| name.to_string_lossy().starts_with("CHORDIAL_"))
            {
                command.env_remove(name);
            }
            command.arg("node").args(flags).arg("--join").arg(&ticket_file);
            command.arg("--token-file").arg(self.folder.join("token"));
            let Manifest { latency, max_links, .. } = self.manifest;
            command.args(
                (!latency.is_zero()).then(|| format!("--delay={}us", latency.as_micros() / 2)),
            );
            command.args(max_links.map(|links| format!("--max-links={links}")));
            // It may hold a password, and any user can read a process's arguments.
            command.envs(self.manifest.otlp.iter().map(|url| ("CHORDIAL_OTLP", url)));
            peer.spawn(command, self.manifest.memory, http)
        };
        Ok(peers.iter().zip(addresses).map(spawn).collect::<Result<_, _>>()?)
    }

    pub(super) async fn adopt(&self, children: Vec<Child>) -> Result<()> {
        if let Some((leashed, _)) = &self.temporary {
            leashed.lock().expect("no holder panics").extend(children);
            return Ok(());
        }
        for mut child in children {
            child.stdin.take().expect("it is piped").write_all(b"\n").await?;
        }
        Ok(())
    }
}

/// Waits until each peer's process has written a card that `is_far_enough`.
async fn reached(
    peers: &[Peer],
    children: &mut [Child],
    is_far_enough: fn(&Card) -> bool,
) -> Result<()> {
    try_join_all(peers.iter().zip(children).map(|(peer, child)| peer.reached(child, is_far_enough)))
        .await
        .map(drop)
}

async fn unless_failed(mut children: Vec<Child>, start: Result<()>) -> Result<Vec<Child>> {
    if start.is_err() {
        try_join_all(children.iter_mut().map(Child::kill)).await?;
    }
    start.map(|()| children)
}
