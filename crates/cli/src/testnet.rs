//! The `testnet` commands.

use std::{
    io::{BufRead, BufReader, BufWriter, Write},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use chordial_gateway::Problem;
use chordial_testnet::{Options, Testnet};
use clap::Subcommand;
use futures::StreamExt;
use itertools::Itertools;
use serde_json::json;

use crate::{
    client::Clock,
    dashboard::{self, Ask, Question},
    global::Global,
    otlp,
    output::{self, Out},
    script::{Journal, Script},
    stage::{Action, Stage},
    up::UpArgs,
};

const MOST_PEERS: usize = 1000;

#[derive(Subcommand)]
pub enum Command {
    /// Start peers p0, p1 and so on, and return once they have settled
    Up(UpArgs),
    #[command(flatten)]
    Act(Action),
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
    /// Run a script of these and other commands, and check its expectations
    Run { script: PathBuf },
    /// Kill all peers and delete their data
    Down,
}

impl Command {
    pub async fn run(self, global: &Global, out: &Out) -> Result<()> {
        match self {
            Command::Up(args) => {
                let testnet = up(args.over(Options::default())?, global).await?;
                if out.json { testnet.print_status(out).await } else { Ok(()) }
            }
            Command::Act(action) => action.run(&global.open_testnet()?, global.timeout, out).await,
            Command::Logs { peers, request } => {
                logs(&global.open_testnet()?, &peers, request.as_deref().unwrap_or(""), out)
            }
            Command::Ui { port } => ui(&global.open_testnet()?, port, out).await,
            Command::Run { script } => run_script(&Script::read(&script)?, global, out).await,
            Command::Down => {
                global.open_testnet()?.down().await?;
                out.print(&json!({ "down": true }), || "the testnet is gone")
            }
        }
    }
}

async fn up(options: Options, global: &Global) -> Result<Testnet> {
    ensure!(
        options.peers <= MOST_PEERS,
        "a testnet has at most {MOST_PEERS} peers, since each is a process; `chordial lab` simulates more"
    );
    global.otlp.as_deref().map(otlp::endpoint).transpose()?;
    let options = Options { otlp: global.otlp.clone(), ..options };
    let start = Instant::now();
    let testnet = Testnet::up(crate::program()?, &global.testnet_folder()?, &options).await?;
    let (peers, folder) = (options.peers, testnet.folder().display());
    output::note(&format!("{peers} peers settled in {:.1?}, in {folder}", start.elapsed()));
    Ok(testnet)
}

async fn run_script(script: &Script, global: &Global, out: &Out) -> Result<()> {
    otlp::start(global.otlp.as_deref())?;
    let testnet = match script.options()? {
        Some(options) => up(options, global).await?,
        None => global.open_testnet()?,
    };
    let result = script.run(&testnet, out).await;
    if script.ends_with_down {
        testnet.down().await?;
    } else if script.up.is_some() {
        output::note("the testnet is still up; `chordial testnet down` removes it");
    }
    result
}

fn logs(testnet: &Testnet, peers: &[String], request: &str, out: &Out) -> Result<()> {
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

async fn ui(testnet: &Testnet, port: u16, out: &Out) -> Result<()> {
    let listener = dashboard::listen(port).await?;
    // One client serves all the looks, of which there are several a second.
    let client = Stage::client(testnet).await?;
    let journal = Journal::new(testnet.flags(), &[], testnet.now());
    let (questions, _server) =
        dashboard::serve(listener, &testnet.token()?, testnet.folder(), out)?;
    let answer = async |(ask, reply): Question| {
        let _ = reply.send(match ask {
            Ask::Look(look) => look.answer(testnet, &client, &journal).await,
            Ask::Run(line) => dashboard::of_outcome(&journal.perform(testnet, &line).await),
            Ask::Lab { .. } => {
                Err(Problem::bad_request("a testnet runs in real time; see `chordial lab`"))
            }
        });
    };
    let gone = async {
        while Testnet::exists(testnet.folder()) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        () = questions.for_each_concurrent(dashboard::AT_ONCE, answer) => {}
        () = gone => output::note("the testnet is gone"),
    }
    Ok(())
}
