//! The commands that start, stop and disturb peers, be they a testnet's or the lab's.

use std::time::Duration;

use anyhow::Result;
use chordial::{Node, testing::Slowness};
use chordial_gateway::overview::{Fleet, Launched};
use chordial_testnet::{PeerSpec, Testnet};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::{
    admin::moves,
    client::{Client, Clock},
    connect::start_client,
    otlp,
    output::{self, Out},
    values::Rate,
};

const WAIT: Duration = Duration::from_secs(60);

/// What can be done to some peers, which are named apart.
#[derive(Clone, Copy)]
pub enum Fault {
    Leave,
    Stop,
    Kill,
    Pause,
    Resume,
    Restart,
    Split,
    Slow(Slowness),
}

/// Peers that are ours to disturb. Its methods are those of a [`Testnet`], where they are described.
pub trait Stage: Clock {
    type Client: Client;

    async fn client(&self) -> Result<Self::Client>;
    fn fleet(&self) -> Result<Fleet>;
    async fn add(&self, count: usize, spec: &PeerSpec) -> Result<Vec<String>>;
    async fn cause(&self, fault: Fault, peers: &[String]) -> Result<()>;
    async fn heal(&self) -> Result<()>;
    async fn wait(&self, patience: Duration) -> Result<()>;
    async fn print_status(&self, out: &Out) -> Result<()>;
}

#[derive(Args, Clone)]
pub struct Peers {
    /// Names such as p0, or unique parts of ids
    #[arg(required = true, value_name = "PEER")]
    peers: Vec<String>,
}

#[derive(Clone, Subcommand)]
pub enum Action {
    /// Start more peers, return once they have joined, and say what has moved
    Add {
        #[arg(default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
        count: u16,
        /// Its place, on a ring with --bits
        #[arg(long, conflicts_with_all = ["count", "weight", "replace"])]
        id: Option<u32>,
        /// Their weight
        #[arg(long)]
        weight: Option<f64>,
        /// Their zone
        #[arg(long)]
        zone: Option<String>,
        /// Take over this peer's positions
        #[arg(long, value_name = "PEER", conflicts_with = "count")]
        replace: Option<String>,
    },
    /// Make peers hand over their ranges and exit, and say what has moved
    Leave(Peers),
    /// Stop peers cleanly
    Stop(Peers),
    /// Kill peers with SIGKILL
    Kill(Peers),
    /// Freeze peers with SIGSTOP
    Pause(Peers),
    /// Thaw frozen peers
    Resume(Peers),
    /// Start peers again, after a clean stop if they are running
    Restart(Peers),
    /// Cut these peers off from the rest
    Split(Peers),
    /// Put peers on a far or a narrow line, or on a slow disk
    #[command(group = clap::ArgGroup::new("how").required(true).multiple(true))]
    Slow {
        #[command(flatten)]
        peers: Peers,
        /// Add this to each round trip to them, such as 300ms
        #[arg(long, group = "how", value_parser = humantime::parse_duration, value_name = "DURATION")]
        delay: Option<Duration>,
        /// What the line of each carries a second, either way, such as 4Mbit
        #[arg(long, group = "how")]
        rate: Option<Rate>,
        /// Add this to each write of their disks, such as 500ms
        #[arg(long, group = "how", value_parser = humantime::parse_duration, value_name = "DURATION")]
        disk: Option<Duration>,
    },
    /// End a split, and what `slow` has done
    Heal,
    /// Wait until the testnet has settled
    Wait,
    /// List the peers
    Status,
}

impl Action {
    pub async fn run(self, stage: &impl Stage, timeout: Option<Duration>, out: &Out) -> Result<()> {
        let (fault, verb, Peers { peers }) = match self {
            Action::Add { count, id, weight, zone, replace } => {
                let spec = PeerSpec { id, weight, zone, replace, ..PeerSpec::default() };
                return say_what_moves(stage, "added", stage.add(count.into(), &spec), out).await;
            }
            Action::Leave(Peers { peers }) => {
                let leave =
                    async { stage.cause(Fault::Leave, &peers).await.map(|()| peers.clone()) };
                return say_what_moves(stage, "left", leave, out).await;
            }
            Action::Heal => {
                stage.heal().await?;
                return out.print(&json!({ "healed": true }), || "healed");
            }
            Action::Wait => {
                stage.wait(timeout.unwrap_or(WAIT)).await?;
                return out.print(&json!({ "settled": true }), || "settled");
            }
            Action::Status => return stage.print_status(out).await,
            Action::Stop(peers) => (Fault::Stop, "stopped", peers),
            Action::Kill(peers) => (Fault::Kill, "killed", peers),
            Action::Pause(peers) => (Fault::Pause, "paused", peers),
            Action::Resume(peers) => (Fault::Resume, "resumed", peers),
            Action::Restart(peers) => (Fault::Restart, "restarted", peers),
            Action::Split(peers) => (Fault::Split, "split", peers),
            Action::Slow { peers, delay, rate, disk } => {
                let [delay, disk] = [delay, disk].map(Option::unwrap_or_default);
                let rate = rate.and_then(|rate| rate.0);
                (Fault::Slow(Slowness { delay, rate, disk }), "slowed", peers)
            }
        };
        stage.cause(fault, &peers).await?;
        out.print(&json!({ verb: peers }), || format!("{verb} {}", peers.join(", ")))
    }
}

/// Makes a `change`, which gives the names of the peers that have come or gone.
async fn say_what_moves(
    stage: &impl Stage,
    verb: &str,
    change: impl Future<Output = Result<Vec<String>>>,
    out: &Out,
) -> Result<()> {
    let client = stage.client().await?;
    let before = moves::look(&client).await;
    let peers = change.await?;
    let moved = moves::since(&client, before).await;
    moved.print(json!({ verb: peers }), format!("{verb} {}", peers.join(", ")), out)
}

impl Clock for Testnet {}

impl Stage for Testnet {
    type Client = Node;

    async fn client(&self) -> Result<Node> {
        otlp::start(self.otlp())?;
        start_client(self.client_builder()?).await
    }

    fn fleet(&self) -> Result<Fleet> {
        let launched = |(name, state)| Launched {
            name,
            fate: Some(state).filter(|&state| state != "running"),
        };
        let peers = self.states().into_iter().map(launched).collect();
        Ok(Fleet {
            kind: "testnet",
            settings: self.ticket()?.settings(),
            peers,
            cut_off: self.cut_off(),
        })
    }

    async fn add(&self, count: usize, spec: &PeerSpec) -> Result<Vec<String>> {
        Ok(self.add(count, spec).await?)
    }

    async fn cause(&self, fault: Fault, peers: &[String]) -> Result<()> {
        Ok(match fault {
            Fault::Leave => output::with_transfers(&self.client().await?, self.leave(peers)).await,
            Fault::Stop => self.stop(peers).await,
            Fault::Kill => self.kill(peers).await,
            Fault::Pause => self.pause(peers),
            Fault::Resume => self.resume(peers),
            Fault::Restart => self.restart(peers).await,
            Fault::Split => self.split(peers).await,
            Fault::Slow(slowness) => self.slow(peers, slowness).await,
        }?)
    }

    async fn heal(&self) -> Result<()> {
        Ok(self.heal().await?)
    }

    async fn wait(&self, patience: Duration) -> Result<()> {
        output::with_transfers(&self.client().await?, self.wait(patience)).await?;
        Ok(())
    }

    async fn print_status(&self, out: &Out) -> Result<()> {
        let status = self.status().await?;
        out.print(&status, || {
            let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
            let rows = status.peers.iter().cloned().map(|peer| {
                let pid = or_dash(peer.pid.map(|pid| pid.to_string()));
                vec![
                    peer.name,
                    peer.state,
                    pid,
                    peer.keys.to_string(),
                    output::size(peer.bytes),
                    or_dash(peer.http),
                ]
            });
            let table = output::table(&["peer", "state", "pid", "keys", "bytes", "http"], rows);
            format!(
                "{table}\n{}",
                if status.settled { "settled" } else { "not settled; `chordial check` says why" }
            )
        })
    }
}
