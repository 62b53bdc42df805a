//! A whole testnet: its folder, and the ways into its ring.

mod faults;
mod launch;
mod status;

use std::{
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use chordial::{Builder, Node, Ticket};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::process::Child;

pub use self::status::{PeerStatus, Status};
use crate::{
    Error, Options, Result,
    peer::{Mark, Peer},
};

/// Locked while the testnet is coming up, and written once it has.
const MANIFEST: &str = "testnet.json";
const SPLIT: &str = "split";
const PEERS_IN_TICKET: usize = 5;
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

/// What all peers are started with, also those that are added later.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Manifest {
    memory: bool,
    latency: Duration,
    max_links: Option<usize>,
    seed: u64,
    otlp: Option<String>,
    /// Those that it was started with.
    flags: Vec<String>,
}

impl From<&Options> for Manifest {
    fn from(options: &Options) -> Manifest {
        let Options { memory, latency, max_links, seed, otlp, .. } = options.clone();
        Manifest { memory, latency, max_links, seed, otlp, flags: options.flags() }
    }
}

/// Real peers on loopback, named `p0`, `p1` and so on, or by their ids.
pub struct Testnet {
    program: PathBuf,
    folder: PathBuf,
    manifest: Manifest,
    /// A temporary testnet keeps its peers on their leash, so that they end with this process.
    temporary: Option<(Mutex<Vec<Child>>, TempDir)>,
}

impl Testnet {
    /// Starts a testnet in `folder` that outlives this process, and returns once it has settled.
    /// `program` is the `chordial` binary. If this fails or is interrupted, no peer is left.
    pub async fn up(
        program: impl Into<PathBuf>,
        folder: &Path,
        options: &Options,
    ) -> Result<Testnet> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let folder = std::path::absolute(folder)?;
        Testnet { program: program.into(), folder, manifest: options.into(), temporary: None }
            .start(options)
            .await
    }

    /// Like [`Testnet::up`] in a temporary folder, but it all ends when this is dropped.
    pub async fn temporary(program: impl Into<PathBuf>, options: &Options) -> Result<Testnet> {
        let home = TempDir::with_prefix("chordial-")?;
        let folder = home.path().to_owned();
        let temporary = Some((Mutex::default(), home));
        Testnet { program: program.into(), folder, manifest: options.into(), temporary }
            .start(options)
            .await
    }

    /// Whether there is a testnet in `folder`.
    pub fn exists(folder: &Path) -> bool {
        folder.join(MANIFEST).exists()
    }

    /// The testnet that is in `folder`.
    pub fn open(program: impl Into<PathBuf>, folder: &Path) -> Result<Testnet> {
        let manifest = match fs::read(folder.join(MANIFEST)) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error.into()),
            read => read.ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()),
        };
        let manifest = manifest.ok_or_else(|| Error::NoTestnet(folder.to_owned()))?;
        Ok(Testnet {
            program: program.into(),
            folder: std::path::absolute(folder)?,
            manifest,
            temporary: None,
        })
    }

    fn peers(&self) -> impl Iterator<Item = Peer> {
        (0..).map(|number| Peer::new(&self.folder, number)).take_while(Peer::exists)
    }

    /// The peers with these names, or with these parts of an id, all of which `fits`.
    fn named(&self, names: &[impl AsRef<str>], fits: impl Fn(&Peer) -> bool) -> Result<Vec<Peer>> {
        let mut found: Vec<Peer> = Vec::new();
        for name in names.iter().map(AsRef::as_ref) {
            let mut by_id =
                self.peers().filter(|peer| peer.card().is_some_and(|card| card.id.contains(name)));
            // A name that no peer has must not pass for a part of some id.
            let is_a_name =
                name.strip_prefix(['p', 'N']).is_some_and(|rest| rest.parse::<u32>().is_ok());
            let peer = self
                .peers()
                .find(|peer| peer.name == name)
                .or_else(|| by_id.next().filter(|_| !is_a_name && by_id.next().is_none()));
            let peer = peer.ok_or_else(|| Error::NoSuchPeer(name.to_owned()))?;
            if !fits(&peer) {
                return Err(peer.wrong_state());
            }
            found.retain(|other| other.name != peer.name);
            found.push(peer);
        }
        Ok(found)
    }

    /// The folder that it is in.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The flags of `chordial testnet up` that start one like it.
    pub fn flags(&self) -> &[String] {
        &self.manifest.flags
    }

    /// Where its peers export their traces to.
    pub fn otlp(&self) -> Option<&str> {
        self.manifest.otlp.as_deref()
    }

    /// Each peer's name, and `running`, `paused`, `stopped`, `killed`, `left` or `exited`.
    pub fn states(&self) -> Vec<(String, &'static str)> {
        self.peers().map(|peer| (peer.name.clone(), peer.state())).collect()
    }

    /// Whether any of its peers has a process.
    pub fn is_running(&self) -> bool {
        self.peers().any(|peer| peer.is_alive())
    }

    /// The token of every peer's HTTP API.
    pub fn token(&self) -> Result<String> {
        // The first peer made it.
        Ok(fs::read_to_string(self.folder.join("token"))?.trim().to_owned())
    }

    /// Keeps the first ticket that the ring has now, as after a rotation.
    pub fn set_ticket(&self, ticket: &Ticket) -> Result<()> {
        Ok(crate::secret::write_private(&self.folder.join("ticket"), &ticket.to_string())?)
    }

    /// A ticket with the addresses of some peers, running ones first.
    pub fn ticket(&self) -> Result<Ticket> {
        let joined = |peer: &Peer| peer.card().filter(|card| card.joined);
        let mut cards: Vec<_> = self
            .peers()
            .filter(Peer::is_answering)
            .filter_map(|peer| joined(&peer))
            .take(PEERS_IN_TICKET)
            .collect();
        if cards.is_empty() {
            cards = self.peers().filter_map(|peer| peer.card()).take(PEERS_IN_TICKET).collect();
        }
        if cards.is_empty() {
            return Err(Error::NoneRunning);
        }
        let ticket: Ticket = std::fs::read_to_string(self.folder.join("ticket"))?
            .parse()
            .map_err(chordial::Error::from)?;
        Ok(ticket.with_addresses(cards.into_iter().flat_map(|card| card.addresses)))
    }

    /// A client of its ring.
    pub async fn client(&self) -> Result<Node> {
        Ok(self.client_builder()?.start().await?)
    }

    /// The same, yet to be started.
    pub fn client_builder(&self) -> Result<Builder> {
        if !self.peers().any(|peer| peer.is_answering()) {
            return Err(Error::NoneRunning);
        }
        Ok(Node::builder().client(self.ticket()?))
    }

    /// Each peer's name and log file.
    pub fn logs(&self, names: &[impl AsRef<str>]) -> Result<Vec<(String, PathBuf)>> {
        let peers =
            if names.is_empty() { self.peers().collect() } else { self.named(names, |_| true)? };
        Ok(peers.into_iter().map(|peer| (peer.name.clone(), peer.file("log"))).collect())
    }

    async fn clear(&self) -> Result<()> {
        let peers: Vec<Peer> = self.peers().collect();
        self.end(&peers, Signal::KILL, Mark::Killed, EXIT_TIMEOUT).await?;
        peers.iter().rev().for_each(Peer::remove_files);
        Ok(())
    }

    /// Kills all peers, and deletes their data and the testnet's other files.
    pub async fn down(self) -> Result<()> {
        self.clear().await?;
        for file in ["ticket", "token", "dashboard.html", SPLIT, MANIFEST] {
            let _ = fs::remove_file(self.folder.join(file));
        }
        // Anything else in there is not ours to delete.
        let _ = fs::remove_dir(&self.folder);
        Ok(())
    }
}

impl Drop for Testnet {
    fn drop(&mut self) {
        // A paused peer would never notice that its leash is gone.
        if self.temporary.is_some() {
            for peer in self.peers() {
                peer.signal(Signal::KILL);
            }
            while self.is_running() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
