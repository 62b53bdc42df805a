//! The `testnet` commands.

use std::{
    io::{self, BufRead, BufReader, BufWriter, IsTerminal, Write},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use chordial::testing::Slowness;
use chordial_gateway::{Action, Gateway};
use chordial_testnet::{Options, PeerSpec, Testnet};
use clap::{Args, Subcommand};
use futures::FutureExt;
use itertools::Itertools;
use serde_json::json;

use crate::{
    global::Global,
    output::{self, Out},
    settings::RingSettings,
    values::Rate,
};

const WAIT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Peers {
    /// Names such as p0, or unique parts of ids
    #[arg(required = true, value_name = "PEER")]
    peers: Vec<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start peers p0, p1 and so on, and return once they have settled
    Up {
        /// How many
        #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=1000))]
        peers: u16,
        /// Keep everything in memory
        #[arg(long)]
        memory: bool,
        /// Deal the peers into these zones, such as a,b,c
        #[arg(long, value_delimiter = ',')]
        zones: Vec<String>,
        /// The round trip between any two peers, such as 80ms
        #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
        latency: Option<Duration>,
        /// The most links that each peer keeps [default: 512]
        #[arg(long, value_name = "N")]
        max_links: Option<usize>,
        #[command(flatten)]
        ring: RingSettings,
    },
    /// Start more peers, and return once they have joined
    Add {
        #[arg(default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
        count: u16,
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
    /// Make peers hand over their ranges and exit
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
    /// Print the peers' logs, merged by time
    Logs {
        /// Only these peers'
        #[arg(value_name = "PEER")]
        peers: Vec<String>,
        /// Only the lines about this request, whose id `trace` prints
        #[arg(long, value_name = "ID")]
        request: Option<String>,
    },
    /// Serve the dashboard, with controls for the testnet, and open it
    Ui {
        /// The port on loopback [default: a free one]
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
    /// Kill all peers and delete their data
    Down,
}

impl Command {
    pub async fn run(self, global: &Global, out: Out) -> Result<()> {
        if let Command::Up { peers, memory, zones, latency, max_links, ring } = self {
            let options = Options {
                peers: peers.into(),
                memory,
                zones,
                latency: latency.unwrap_or_default(),
                max_links,
                settings: ring.over(Options::default().settings),
            };
            let start = Instant::now();
            let testnet =
                Testnet::up(std::env::current_exe()?, &global.testnet_folder()?, &options).await?;
            output::note(&format!(
                "{peers} peers settled in {:.1?}, in {}",
                start.elapsed(),
                testnet.folder().display()
            ));
            return if out.json { status(&testnet, out).await } else { Ok(()) };
        }
        let testnet = global.open_testnet()?;
        let done = |verb: &str, peers: &[String]| {
            out.print(&json!({ verb: peers }), || format!("{verb} {}", peers.join(", ")))
        };
        match self {
            Command::Up { .. } => unreachable!("handled above"),
            Command::Add { count, weight, zone, replace } => {
                let added = testnet.add(count.into(), &PeerSpec { weight, zone, replace }).await?;
                // They have joined, whether or not the ring can be looked at now.
                let ring = async { testnet.client().await.ok()?.ring().await.ok() }.await;
                if let Some(transfers) = ring.as_ref().and_then(output::transfers) {
                    output::note(&transfers);
                }
                done("added", &added)
            }
            Command::Leave(Peers { peers }) => {
                output::with_transfers(&testnet.client().await?, testnet.leave(&peers)).await?;
                done("left", &peers)
            }
            Command::Stop(Peers { peers }) => {
                testnet.stop(&peers).await?;
                done("stopped", &peers)
            }
            Command::Kill(Peers { peers }) => {
                testnet.kill(&peers).await?;
                done("killed", &peers)
            }
            Command::Pause(Peers { peers }) => {
                testnet.pause(&peers)?;
                done("paused", &peers)
            }
            Command::Resume(Peers { peers }) => {
                testnet.resume(&peers)?;
                done("resumed", &peers)
            }
            Command::Restart(Peers { peers }) => {
                testnet.restart(&peers).await?;
                done("restarted", &peers)
            }
            Command::Split(Peers { peers }) => {
                testnet.split(&peers).await?;
                done("split", &peers)
            }
            Command::Slow { peers: Peers { peers }, delay, rate, disk } => {
                let [delay, disk] = [delay, disk].map(Option::unwrap_or_default);
                testnet
                    .slow(&peers, Slowness { delay, rate: rate.and_then(|rate| rate.0), disk })
                    .await?;
                done("slowed", &peers)
            }
            Command::Heal => {
                testnet.heal().await?;
                out.print(&json!({ "healed": true }), || "healed")
            }
            Command::Wait => {
                output::with_transfers(
                    &testnet.client().await?,
                    testnet.wait(global.timeout.unwrap_or(WAIT)),
                )
                .await?;
                out.print(&json!({ "settled": true }), || "settled")
            }
            Command::Status => status(&testnet, out).await,
            Command::Logs { peers, request } => {
                logs(&testnet, &peers, request.as_deref().unwrap_or(""), out)
            }
            Command::Ui { port } => ui(testnet, port, out).await,
            Command::Down => {
                testnet.down().await?;
                out.print(&json!({ "down": true }), || "the testnet is gone")
            }
        }
    }
}

async fn status(testnet: &Testnet, out: Out) -> Result<()> {
    let status = testnet.status().await?;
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

fn logs(testnet: &Testnet, peers: &[String], request: &str, out: Out) -> Result<()> {
    let mut logs = Vec::new();
    for (name, path) in testnet.logs(peers)? {
        let lines = BufReader::new(std::fs::File::open(path)?).split(b'\n').map_while(Result::ok);
        logs.push(
            lines
                .map(|line| output::harmless(&line))
                .filter(|line| line.contains(request))
                .map(move |line| (line, name.clone())),
        );
    }
    // Each line starts with its time, in a form that sorts.
    let mut stdout = BufWriter::new(output::Stream);
    for (line, peer) in logs.into_iter().kmerge() {
        if out.json {
            writeln!(stdout, "{}", json!({ "name": peer, "line": line }))?;
        } else {
            writeln!(stdout, "{peer:4} {line}")?;
        }
    }
    Ok(stdout.flush()?)
}

async fn ui(testnet: Testnet, port: u16, out: Out) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    let node = testnet.client().await?;
    let token = testnet.token()?;
    let testnet = Arc::new(testnet);
    // Browsers keep the fragment to themselves, so the token is in no request line or log.
    let url = format!("http://{}/#{token}", listener.local_addr()?);
    out.print(&json!({ "url": url }), || &url)?;
    output::note("serving the dashboard until Ctrl-C");
    if io::stdout().is_terminal() {
        open_privately(&testnet, &url)
            .unwrap_or_else(|_| output::note("open that address in a browser"));
    }
    let folder = testnet.folder().to_owned();
    let controls = Box::new(move |action, peers| {
        control(testnet.clone(), action, peers).map(|done| done.map_err(|e| e.to_string())).boxed()
    });
    let gone = async {
        while Testnet::exists(&folder) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        () = Gateway::new(node, &token).with_controls(controls).serve(listener) => {}
        () = gone => output::note("the testnet is gone"),
    }
    Ok(())
}

/// Through a private file, because any user can read the browser's arguments.
fn open_privately(testnet: &Testnet, url: &str) -> io::Result<()> {
    let page = testnet.folder().join("dashboard.html");
    chordial_testnet::write_private(
        &page,
        &format!(r#"<meta http-equiv="refresh" content="0; url={url}">"#),
    )?;
    open::that_detached(page)
}

async fn control(
    testnet: Arc<Testnet>,
    action: Action,
    peers: Vec<String>,
) -> chordial_testnet::Result<()> {
    match action {
        Action::Add => testnet.add(1, &PeerSpec::default()).await.map(drop),
        Action::Leave => testnet.leave(&peers).await,
        Action::Kill => testnet.kill(&peers).await,
        Action::Restart => testnet.restart(&peers).await,
        Action::Split => testnet.split(&peers).await,
        Action::Heal => testnet.heal().await,
    }
}
