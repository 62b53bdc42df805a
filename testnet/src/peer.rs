//! One peer's files and process.
//!
//! ```text
//! p0/        its data folder
//! p0.spec    how to start it, and what was last done to it
//! p0.card    written by the process, and locked for as long as that lives
//! p0.log     its standard error
//! ```

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::{
    net::TcpSocket,
    process::{Child, Command},
};

use crate::{Error, PeerSpec, Result, write_private};

const POLL: Duration = Duration::from_millis(5);
const START_TIMEOUT: Duration = Duration::from_secs(300);
const PORT_TIMEOUT: Duration = Duration::from_secs(5);

/// What a running node tells the testnet about itself: the last whole line of its `--card` file.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Card {
    /// Its process.
    pub pid: u32,
    /// Its peer id.
    pub id: String,
    /// Where it listens.
    pub addresses: Vec<chordial::libp2p::Multiaddr>,
    /// Where it serves HTTP.
    pub http: Option<SocketAddr>,

    /// Whether it has taken its place.
    pub joined: bool,
    /// Whether it has since given that up.
    pub left: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mark {
    #[default]
    Started,
    Paused,
    Stopped,
    Killed,
    Left,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub spec: PeerSpec,
    pub mark: Mark,
}

#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub name: String,
    stem: PathBuf,
}

impl Peer {
    pub fn new(folder: &Path, number: usize) -> Peer {
        let unnamed = Peer { stem: folder.join(format!("p{number}")), name: String::new() };
        Peer { name: unnamed.saved().spec.name(number), ..unnamed }
    }

    pub fn file(&self, extension: &str) -> PathBuf {
        self.stem.with_extension(extension)
    }

    pub fn exists(&self) -> bool {
        self.file("spec").exists()
    }

    pub fn saved(&self) -> Saved {
        fs::read(self.file("spec"))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default()
    }

    pub fn save(&self, saved: &Saved) -> io::Result<()> {
        write_private(&self.file("spec"), &serde_json::to_string(saved)?)
    }

    pub fn mark(&self, mark: Mark) -> io::Result<()> {
        self.save(&Saved { mark, ..self.saved() })
    }

    /// The card of its current or its last process.
    pub fn card(&self) -> Option<Card> {
        fs::read_to_string(self.file("card"))
            .ok()?
            .lines()
            .rev()
            .find_map(|line| serde_json::from_str(line).ok())
    }

    /// A process id alone could be another program's by now. The lock cannot.
    pub fn is_alive(&self) -> bool {
        File::open(self.file("card")).is_ok_and(|card| card.try_lock_shared().is_err())
    }

    pub fn is_answering(&self) -> bool {
        self.is_alive() && self.saved().mark != Mark::Paused
    }

    /// How it stands, as far as files can tell.
    pub fn state(&self) -> &'static str {
        match (self.is_alive(), self.saved().mark) {
            (true, Mark::Paused) => "paused",
            (true, _) => "running",
            (false, Mark::Stopped) => "stopped",
            (false, Mark::Killed) => "killed",
            (false, Mark::Left) => "left",
            (false, _) if self.card().is_some_and(|card| card.left) => "left",
            (false, Mark::Started | Mark::Paused) => "exited",
        }
    }

    pub fn wrong_state(&self) -> Error {
        Error::WrongState { name: self.name.clone(), state: self.state() }
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) =
            self.card().filter(|_| self.is_alive()).and_then(|card| Pid::from_raw(card.pid as i32))
        {
            // It can only fail because the process has just exited.
            let _ = kill_process(pid, signal);
        }
    }

    pub async fn exited(&self, patience: Duration) -> Result<()> {
        let start = Instant::now();
        while self.is_alive() {
            if start.elapsed() > patience {
                return Err(Error::Lingers(self.name.clone()));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// Where it last served HTTP, unless another program has taken that port for good.
    pub async fn http_address(&self) -> io::Result<SocketAddr> {
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let Some(last) = self.card().and_then(|card| card.http) else { return Ok(any_port) };
        // A process that ends lets go of its card before it lets go of its ports.
        let start = Instant::now();
        while start.elapsed() < PORT_TIMEOUT {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            if socket.bind(last).is_ok() {
                return Ok(last);
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(any_port)
    }

    /// Starts `command`, a `chordial node`, as this peer. It exits by itself if its standard input
    /// closes before a byte has come, so whatever ends us before that leaves nothing behind.
    pub fn spawn(&self, mut command: Command, memory: bool, http: SocketAddr) -> io::Result<Child> {
        let Saved { spec, .. } = self.saved();
        command.args(["--name", &self.name, "--http", &http.to_string()]);
        if memory {
            command.arg("--memory");
        } else {
            command.arg("--data").arg(&self.stem);
        }
        command.args(spec.weight.map(|weight| format!("--weight={weight}")));
        command.args(spec.zone.iter().map(|zone| format!("--zone={zone}")));
        command.args(spec.replace.iter().map(|peer| format!("--replace={peer}")));
        command.args(spec.positions().iter().map(|position| format!("--at={position}")));
        // Its weight may be changed while it runs, and a data folder remembers that. Only a numbered
        // peer is tied to its place when it comes back as a new one.
        let weight = spec.weight.filter(|_| memory);
        let positions = if spec.id.is_some() { spec.positions.clone() } else { Vec::new() };
        let spec = PeerSpec { weight, replace: None, positions, ..spec };
        self.save(&Saved { spec, mark: Mark::Started })?;
        let log = File::options().append(true).create(true).mode(0o600).open(self.file("log"))?;
        command
            .arg("--card")
            .arg(self.file("card"))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log);
        // Its own group, so that Ctrl-C in this terminal does not reach it.
        command.process_group(0).spawn()
    }

    /// Waits until `child` has written a card that `is_far_enough`.
    pub async fn reached(&self, child: &mut Child, is_far_enough: fn(&Card) -> bool) -> Result<()> {
        let start = Instant::now();
        while !self.card().is_some_and(|card| is_far_enough(&card) && Some(card.pid) == child.id())
        {
            let status = child.try_wait()?;
            if status.is_some() || start.elapsed() > START_TIMEOUT {
                let log = fs::read_to_string(self.file("log"))?;
                let log = log
                    .lines()
                    .last()
                    .unwrap_or("its log is empty")
                    .trim_start_matches("error: ")
                    .to_owned();
                return Err(Error::Start {
                    name: self.name.clone(),
                    code: status.and_then(|status| status.code()),
                    log,
                });
            }
            tokio::time::sleep(POLL.max(start.elapsed() / 32)).await;
        }
        Ok(())
    }

    /// Any file may be missing. What cannot be removed shows when the folder is next used.
    pub fn remove_data(&self) {
        let _ = fs::remove_dir_all(&self.stem);
    }

    pub fn remove_files(&self) {
        self.remove_data();
        for extension in ["card", "log", "spec"] {
            let _ = fs::remove_file(self.file(extension));
        }
    }
}
