//! A whole testnet.

use std::{
    fs::{self, DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use chordial::{Member, Node, Routing, Settings, Ticket, ring::Ring};
use futures::future::try_join_all;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::{
    Error, PeerSpec, Result,
    peer::{Mark, Peer, Saved},
    read_or_create_token, write_private,
};

/// Locked while the testnet is coming up, and written once it has.
const MANIFEST: &str = "testnet.json";
const SPLIT: &str = "split";
const PEERS_IN_TICKET: usize = 5;
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
const UP_TIMEOUT: Duration = Duration::from_secs(120);

/// What kind of testnet to start.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many peers.
    pub peers: usize,
    /// Whether they keep everything in memory, and not in data folders.
    pub memory: bool,
    /// The zones to deal the peers into, in turn.
    pub zones: Vec<String>,
    /// The ring's settings.
    pub settings: Settings,
}

impl Default for Options {
    fn default() -> Options {
        let settings = Settings { repair_delay: Duration::from_secs(2), ..Settings::default() };
        Options { peers: 8, memory: false, zones: Vec::new(), settings }
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    memory: bool,
}

/// How a testnet stands.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// A ticket to its ring.
    pub ticket: String,
    /// The token of every peer's HTTP API.
    pub token: String,
    /// Whether all the peers that answer form one settled ring.
    pub settled: bool,
    /// Every peer that it has ever had.
    pub peers: Vec<PeerStatus>,
}

/// How one of its peers stands.
#[derive(Clone, Debug, Serialize)]
pub struct PeerStatus {
    /// Its name.
    pub name: String,
    /// Its peer id.
    pub id: Option<String>,
    /// Its process, if it has one.
    pub pid: Option<u32>,
    /// `up`, `joining`, `leaving`, `stopping`, `missing`, `paused`, `stopped`, `killed`, `left` or `exited`.
    pub state: String,
    /// The URL of its HTTP API.
    pub http: Option<String>,
    /// The copies that it stores.
    pub keys: u64,
    /// The bytes of their keys and values.
    pub bytes: u64,
}

/// Real peers on loopback, named `p0`, `p1` and so on.
pub struct Testnet {
    program: PathBuf,
    folder: PathBuf,
    memory: bool,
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
        Testnet { program: program.into(), folder, memory: options.memory, temporary: None }
            .start(options)
            .await
    }

    /// Like [`Testnet::up`] in a temporary folder, but it all ends when this is dropped.
    pub async fn temporary(program: impl Into<PathBuf>, options: &Options) -> Result<Testnet> {
        let home = TempDir::with_prefix("chordial-")?;
        let (folder, temporary) = (home.path().to_owned(), Some((Mutex::default(), home)));
        Testnet { program: program.into(), folder, memory: options.memory, temporary }
            .start(options)
            .await
    }

    /// The testnet that is in `folder`.
    pub fn open(program: impl Into<PathBuf>, folder: &Path) -> Result<Testnet> {
        let manifest = fs::read(folder.join(MANIFEST))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let Manifest { memory } = manifest.ok_or_else(|| Error::NoTestnet(folder.to_owned()))?;
        Ok(Testnet {
            program: program.into(),
            folder: std::path::absolute(folder)?,
            memory,
            temporary: None,
        })
    }

    async fn start(self, options: &Options) -> Result<Testnet> {
        options.settings.validate().map_err(chordial::Error::from)?;
        let path = self.folder.join(MANIFEST);
        if !path.exists() && fs::read_dir(&self.folder)?.next().is_some() {
            return Err(Error::NotEmpty(self.folder.clone()));
        }
        let manifest = File::options().append(true).create(true).open(&path)?;
        if manifest.try_lock().is_err() || manifest.metadata()?.len() > 0 {
            return Err(Error::Exists(self.folder.clone()));
        }
        // What is here now was left by a start that was interrupted.
        self.clear().await?;
        match self.populate(options).await {
            Ok(children) => {
                serde_json::to_writer(&manifest, &Manifest { memory: self.memory })
                    .map_err(std::io::Error::from)?;
                self.adopt(children).await?;
                Ok(self)
            }
            Err(error) => {
                self.down().await?;
                Err(error)
            }
        }
    }

    async fn populate(&self, options: &Options) -> Result<Vec<Child>> {
        self.token()?;
        let zones = options.zones.iter().cloned().map(Some).cycle().chain(std::iter::repeat(None));
        let specs =
            zones.map(|zone| PeerSpec { zone, ..PeerSpec::default() }).take(options.peers.max(1));
        let peers: Vec<Peer> = specs.map(|spec| self.reserve(spec)).collect::<Result<_>>()?;
        let mut children = self.launch(&peers[..1], &founding_flags(options.settings)).await?;
        children.extend(self.join(&peers[1..]).await?);
        self.wait(UP_TIMEOUT).await?;
        Ok(children)
    }

    /// Takes the next free name.
    fn reserve(&self, spec: PeerSpec) -> Result<Peer> {
        loop {
            let peer = Peer::new(&self.folder, self.peers().count());
            match File::create_new(peer.file("spec")) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => continue,
                made => made?,
            };
            peer.save(&Saved { spec, mark: Mark::Started })?;
            return Ok(peer);
        }
    }

    async fn join(&self, peers: &[Peer]) -> Result<Vec<Child>> {
        // In a file, because any user can read a process's arguments.
        let ticket = self.folder.join("ticket");
        write_private(&ticket, &self.ticket()?.to_string())?;
        self.launch(peers, &[format!("--join={}", ticket.display())]).await
    }

    async fn launch(&self, peers: &[Peer], flags: &[String]) -> Result<Vec<Child>> {
        let spawn = |peer: &Peer| {
            let mut command = Command::new(&self.program);
            // The caller's own settings are not meant for the peers.
            for (name, _) in std::env::vars_os()
                .filter(|(name, _)| name.to_string_lossy().starts_with("CHORDIAL_"))
            {
                command.env_remove(name);
            }
            command.arg("node").args(flags).arg("--token-file").arg(self.folder.join("token"));
            peer.spawn(command, self.memory)
        };
        let mut children: Vec<Child> = peers.iter().map(spawn).collect::<Result<_, _>>()?;
        if let Err(error) =
            try_join_all(peers.iter().zip(&mut children).map(|(peer, child)| peer.joined(child)))
                .await
        {
            try_join_all(children.iter_mut().map(Child::kill)).await?;
            return Err(error);
        }
        Ok(children)
    }

    async fn adopt(&self, children: Vec<Child>) -> Result<()> {
        if let Some((leashed, _)) = &self.temporary {
            leashed.lock().expect("no holder panics").extend(children);
            return Ok(());
        }
        for mut child in children {
            child.stdin.take().expect("it is piped").write_all(b"\n").await?;
        }
        Ok(())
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
            let peer = self
                .peers()
                .find(|peer| peer.name == name)
                .or_else(|| by_id.next().filter(|_| by_id.next().is_none()));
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

    /// Whether any of its peers has a process.
    pub fn is_running(&self) -> bool {
        self.peers().any(|peer| peer.is_alive())
    }

    /// The token of every peer's HTTP API.
    pub fn token(&self) -> Result<String> {
        Ok(read_or_create_token(&self.folder.join("token"))?)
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
        let ticket: Ticket = cards
            .first()
            .ok_or(Error::NoneRunning)?
            .ticket
            .parse()
            .map_err(chordial::Error::from)?;
        Ok(ticket.with_addresses(cards.into_iter().flat_map(|card| card.addresses)))
    }

    /// A client of its ring.
    pub async fn client(&self) -> Result<Node> {
        if !self.peers().any(|peer| peer.is_answering()) {
            return Err(Error::NoneRunning);
        }
        Ok(Node::builder().client(self.ticket()?).start().await?)
    }

    /// Each peer's name and log file.
    pub fn logs(&self, names: &[impl AsRef<str>]) -> Result<Vec<(String, PathBuf)>> {
        let peers =
            if names.is_empty() { self.peers().collect() } else { self.named(names, |_| true)? };
        Ok(peers.into_iter().map(|peer| (peer.name.clone(), peer.file("log"))).collect())
    }

    /// Starts `count` more peers, and returns their names once they have joined.
    pub async fn add(&self, count: usize, spec: &PeerSpec) -> Result<Vec<String>> {
        if !self.peers().any(|peer| peer.is_answering()) {
            return Err(Error::NoneRunning);
        }
        let peers: Vec<Peer> =
            (0..count).map(|_| self.reserve(spec.clone())).collect::<Result<_>>()?;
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

    /// Makes these peers hand over their ranges and exit.
    pub async fn leave(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let (peers, client) = (self.named(names, Peer::is_answering)?, self.client().await?);
        if self.peers().filter(Peer::is_answering).count() == peers.len() {
            return Err(chordial::Error::LastPeer.into());
        }
        let members = self.members(&client.ring().await?, &peers)?;
        try_join_all(peers.iter().zip(&members).map(async |(peer, member)| {
            client.remove(member).await?;
            peer.mark(Mark::Left)?;
            peer.exited(EXIT_TIMEOUT).await
        }))
        .await
        .map(drop)
    }

    /// Stops these peers cleanly, with SIGTERM.
    pub async fn stop(&self, names: &[impl AsRef<str>]) -> Result<()> {
        // A peer with no data folder must hand everything over first, however much that is.
        let patience = if self.memory { Duration::MAX } else { EXIT_TIMEOUT };
        self.end(&self.named(names, Peer::is_answering)?, Signal::TERM, Mark::Stopped, patience)
            .await
    }

    /// Kills these peers, with SIGKILL.
    pub async fn kill(&self, names: &[impl AsRef<str>]) -> Result<()> {
        self.end(&self.named(names, Peer::is_alive)?, Signal::KILL, Mark::Killed, EXIT_TIMEOUT)
            .await
    }

    async fn end(
        &self,
        peers: &[Peer],
        signal: Signal,
        mark: Mark,
        patience: Duration,
    ) -> Result<()> {
        self.signal(peers, signal, mark)?;
        try_join_all(peers.iter().map(|peer| peer.exited(patience))).await.map(drop)
    }

    fn signal(&self, peers: &[Peer], signal: Signal, mark: Mark) -> Result<()> {
        peers.iter().for_each(|peer| peer.signal(signal));
        Ok(peers.iter().try_for_each(|peer| peer.mark(mark))?)
    }

    /// Freezes these peers, with SIGSTOP.
    pub fn pause(&self, names: &[impl AsRef<str>]) -> Result<()> {
        self.signal(&self.named(names, Peer::is_alive)?, Signal::STOP, Mark::Paused)
    }

    /// Thaws these peers.
    pub fn resume(&self, names: &[impl AsRef<str>]) -> Result<()> {
        self.signal(&self.named(names, Peer::is_alive)?, Signal::CONT, Mark::Started)
    }

    /// Starts these peers again, after a clean stop of those that are running.
    pub async fn restart(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let peers = self.named(names, |peer| peer.state() != "paused")?;
        let staying =
            |peer: &Peer| peer.is_answering() && peers.iter().all(|named| named.name != peer.name);
        if self.memory && !self.peers().any(|peer| staying(&peer)) {
            return Err(chordial::Error::Usage(
                "the ring is all in memory, so some peer must keep running; or start a new testnet",
            )
            .into());
        }
        self.stop(
            &peers.iter().filter(|peer| peer.is_alive()).map(|peer| &peer.name).collect::<Vec<_>>(),
        )
        .await?;
        self.adopt(self.join(&peers).await?).await
    }

    /// Cuts these peers off from the rest, in place of any earlier split. Clients reach both sides.
    pub async fn split(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let (inside, client) = (self.named(names, Peer::is_answering)?, self.client().await?);
        let is_inside = |peer: &Peer| inside.iter().any(|named| named.name == peer.name);
        let outside: Vec<Peer> =
            self.peers().filter(|peer| peer.is_answering() && !is_inside(peer)).collect();
        let ring = client.ring().await?;
        let (inside, outside) = (self.members(&ring, &inside)?, self.members(&ring, &outside)?);
        // Peers take a while to notice, and until then the ring would pass for settled.
        fs::write(
            self.folder.join(SPLIT),
            if inside.is_empty() || outside.is_empty() { "" } else { "split" },
        )?;
        let orders = inside
            .iter()
            .map(|peer| (peer, &outside))
            .chain(outside.iter().map(|peer| (peer, &inside)));
        try_join_all(orders.map(|(peer, others)| client.cut_off(peer, others))).await?;
        Ok(())
    }

    /// Ends a split.
    pub async fn heal(&self) -> Result<()> {
        self.split(&[] as &[&str]).await
    }

    fn members(&self, ring: &Ring, peers: &[Peer]) -> Result<Vec<Member>> {
        peers
            .iter()
            .map(|peer| Ok(ring.find(&peer.card().ok_or_else(|| peer.wrong_state())?.id)?))
            .collect()
    }

    /// Whether it was split and has not been healed.
    pub fn is_split(&self) -> bool {
        fs::read(self.folder.join(SPLIT)).is_ok_and(|text| !text.is_empty())
    }

    /// Whether `ring` is settled, with every peer in it that should be.
    pub fn is_settled(&self, ring: &Ring) -> bool {
        ring.is_settled() && !self.is_split() && {
            let answering = ring
                .peers()
                .into_iter()
                .filter(|peer| peer.state != chordial::ring::State::Missing);
            let ids: Vec<String> = answering.map(|peer| peer.member.id.to_string()).collect();
            self.peers()
                .filter(Peer::is_answering)
                .all(|peer| peer.card().is_some_and(|card| ids.contains(&card.id)))
        }
    }

    /// Waits until the testnet has settled, for at most `patience`.
    pub async fn wait(&self, patience: Duration) -> Result<Ring> {
        match self.client().await?.wait_until(patience, |ring| self.is_settled(ring)).await {
            Err(chordial::Error::Unsettled(_)) if self.is_split() => {
                Err(chordial::Error::Unsettled("it is split; run `chordial testnet heal`".into())
                    .into())
            }
            waited => Ok(waited?),
        }
    }

    /// How the testnet stands.
    pub async fn status(&self) -> Result<Status> {
        let ring = async { self.client().await.ok()?.ring().await.ok() }.await;
        let reported = ring.as_ref().map(Ring::peers).unwrap_or_default();
        let status = |peer: Peer| {
            let (card, state) = (peer.card(), peer.state());
            let id = card.as_ref().map(|card| card.id.clone());
            let report = reported.iter().find(|report| Some(report.member.id.to_string()) == id);
            let card = card.filter(|_| peer.is_alive());
            PeerStatus {
                state: match report {
                    Some(report) if state == "running" => report.state.to_string(),
                    None if state == "running" => "joining".into(),
                    _ => state.into(),
                },
                pid: card.as_ref().map(|card| card.pid),
                http: card.and_then(|card| card.http).map(|address| format!("http://{address}")),
                keys: report.map_or(0, |report| report.keys),
                bytes: report.map_or(0, |report| report.bytes),
                name: peer.name,
                id,
            }
        };
        Ok(Status {
            ticket: self.ticket()?.to_string(),
            token: self.token()?,
            settled: ring.as_ref().is_some_and(|ring| self.is_settled(ring)),
            peers: self.peers().map(status).collect(),
        })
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
        ["ticket", "token", "dashboard.html", SPLIT, MANIFEST]
            .into_iter()
            .for_each(|file| _ = fs::remove_file(self.folder.join(file)));
        // Anything else in there is not ours to delete.
        let _ = fs::remove_dir(&self.folder);
        Ok(())
    }
}

impl Drop for Testnet {
    fn drop(&mut self) {
        // A paused peer would never notice that its leash is gone.
        if self.temporary.is_some() {
            self.peers().for_each(|peer| peer.signal(Signal::KILL));
            while self.is_running() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

fn founding_flags(settings: Settings) -> Vec<String> {
    let Settings { replicas, positions, successors, routing, repair_delay, forget_after } =
        settings;
    let mut flags = vec![
        format!("--replicas={replicas}"),
        format!("--positions={positions}"),
        format!("--successors={successors}"),
        format!("--repair-delay={}us", repair_delay.as_micros()),
    ];
    flags.extend((routing == Routing::Textbook).then(|| "--textbook".into()));
    flags.extend(forget_after.map(|time| format!("--forget-after={}us", time.as_micros())));
    flags
}
