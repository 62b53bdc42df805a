//! Scripts: Chordial's own commands, one a line, for a testnet or the lab.

mod expect;
mod journal;
mod parse;

use std::time::Duration;

use anyhow::{Context, Result};
use chordial_testnet::Options;
use clap::Subcommand;
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Map, Value, json};

use self::expect::Expectation;
pub use self::journal::Journal;
use crate::{
    admin,
    client::Aimed,
    exit, keys,
    output::{self, Captured, Out},
    stage::{Action, Stage},
    trace,
    up::UpArgs,
};

/// A whole script, all of which is well formed.
#[derive(Default)]
pub struct Script {
    /// Its first command, if that starts a ring, with its text.
    pub up: Option<(String, UpArgs)>,
    pub lines: Vec<Line>,
    pub ends_with_down: bool,
}

/// One command, and what is expected of it.
#[derive(Clone)]
pub struct Line {
    number: usize,
    text: String,
    command: Command,
    via: Option<String>,
    timeout: Option<Duration>,
    /// The next command does not wait for it, and its failure ends nothing.
    in_background: bool,
    expectations: Vec<Expectation>,
}

#[derive(Clone, Subcommand)]
enum Command {
    #[command(flatten)]
    Keys(keys::Command),
    /// Show every hop of a real lookup
    Trace(trace::TraceArgs),
    #[command(flatten)]
    Look(admin::Look),
    #[command(flatten)]
    Act(Action),
    /// Let time pass, such as 5s
    Sleep {
        #[arg(value_parser = humantime::parse_duration)]
        time: Duration,
    },
}

/// How a command has ended.
pub struct Outcome {
    pub command: String,
    pub output: Captured,
    pub error: Option<anyhow::Error>,
}

impl Script {
    /// Those of the ring that it starts, if it does.
    pub fn options(&self) -> Result<Option<Options>> {
        self.up.as_ref().map(|(_, args)| args.over(Options::default())).transpose()
    }

    /// Runs it on a `stage` that is up, and prints each command's result.
    pub async fn run(&self, stage: &impl Stage, out: &Out) -> Result<()> {
        let fleet = stage.fleet()?;
        let out = &out.in_notation(fleet.settings.notation());
        if let Some((command, _)) = &self.up {
            let names: Vec<_> = fleet.peers.iter().map(|peer| &peer.name).collect();
            let settled = format!("{} settled", output::count(names.len() as u64, "peer"));
            let result = json!({ "command": command, "ok": true, "peers": names });
            out.print(&result, || format!("> {command}\n{settled}"))?;
        }
        let perform = async |line: &Line| {
            let outcome = line.perform(stage).await;
            outcome.print(line.in_background || line.expects_failure(), out);
            outcome
        };
        play(&self.lines, perform).await?;
        if self.ends_with_down {
            out.print(&json!({ "command": "down", "ok": true }), || "> down")?;
        }
        Ok(())
    }
}

/// Has `perform` do each of the `lines` in turn, up to the first that does not end as expected.
pub async fn play(lines: &[Line], perform: impl AsyncFn(&Line) -> Outcome) -> Result<()> {
    let mut background = FuturesUnordered::new();
    for line in lines {
        if line.in_background {
            background.push(perform(line));
            continue;
        }
        let meanwhile = async {
            background.by_ref().count().await;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            never = meanwhile => never,
            outcome = perform(line) => outcome,
        };
        line.judge(outcome)?;
    }
    background.count().await;
    Ok(())
}

impl Line {
    async fn perform(&self, stage: &impl Stage) -> Outcome {
        let out = &Out::capturing();
        let client =
            async || Aimed::new(stage.client().await?, self.via.as_deref(), self.timeout).await;
        let run = async {
            match self.command.clone() {
                Command::Keys(command) => command.run(&client().await?, out).await,
                Command::Trace(args) => trace::run(args, &client().await?, out).await,
                Command::Look(command) => command.run(&client().await?, out).await,
                Command::Act(action) => action.run(stage, self.timeout, out).await,
                Command::Sleep { time } => {
                    stage.sleep(time).await;
                    Ok(())
                }
            }
        };
        let error = run.await.err();
        Outcome { command: self.text.clone(), output: out.take_captured(), error }
    }

    fn expects_failure(&self) -> bool {
        self.expectations.iter().any(|expectation| expectation.fails)
    }

    fn judge(&self, outcome: Outcome) -> Result<()> {
        let text = outcome.text();
        let has_failed = outcome.error.is_some();
        if let Some(error) = outcome.error.filter(|_| !self.expects_failure()) {
            return Err(error).with_context(|| format!("line {}", self.number));
        }
        self.expectations.iter().try_for_each(|expectation| expectation.check(&text, has_failed))
    }
}

impl Outcome {
    /// All that the command has said.
    pub fn text(&self) -> String {
        let Captured { lines, notes, .. } = &self.output;
        let error =
            self.error.as_ref().map(|error| output::harmless(exit::message(error).as_bytes()));
        lines.iter().chain(notes).cloned().chain(error).collect::<Vec<_>>().join("\n")
    }

    /// An error that ends the script is printed then, so here it is unless it `is_tolerated`.
    fn print(&self, is_tolerated: bool, out: &Out) {
        let error = self.error.as_ref().map(exit::message);
        let mut object = Map::new();
        object.insert("command".into(), self.command.clone().into());
        object.insert("ok".into(), error.is_none().into());
        object.extend(error.clone().map(|error| ("error".into(), error.into())));
        match self.output.result.clone() {
            Value::Object(fields) => object.extend(fields),
            Value::Null => {}
            rows => _ = object.insert("rows".into(), rows),
        }
        let text = || {
            let failure = error.filter(|_| is_tolerated).map(|error| format!("failed: {error}"));
            let lines =
                [format!("> {}", self.command)].into_iter().chain(self.output.lines.clone());
            output::harmless(lines.chain(failure).collect::<Vec<_>>().join("\n").as_bytes())
        };
        out.print(&object, text).expect("it is JSON already");
        for note in &self.output.notes {
            out.note(note);
        }
    }
}
