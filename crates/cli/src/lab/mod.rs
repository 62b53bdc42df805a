//! The lab: the real core in the simulator, behind the dashboard and under scripts.
//!
//! Commands are the same futures that work on a testnet. Here they wait on a [`simulation`], and a
//! [`run`] polls them between its events, so that a seed and the commands decide everything. That is
//! also how the [`player`] goes back: it does it all again, and stops sooner.

mod changes;
mod client;
mod faults;
mod messages;
mod player;
mod run;
mod simulation;

use std::{path::PathBuf, rc::Rc, time::Instant};

use anyhow::Result;
use chordial_testnet::Options;
use clap::{Args, Subcommand};

pub use self::player::Order;
use self::{player::Player, run::Run};
use crate::{
    dashboard,
    output::{self, Out},
    script::Script,
    signals::Signals,
    up::UpArgs,
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct LabArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Play this script. Flags go over those of its `up`
    script: Option<PathBuf>,
    /// The port on loopback [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    #[command(flatten)]
    up: UpArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Run a script with no dashboard, print each command's result, and check its expectations
    Run {
        script: PathBuf,
        #[command(flatten)]
        up: UpArgs,
    },
}

pub async fn run(LabArgs { command, script, port, up }: LabArgs, out: &Out) -> Result<()> {
    if let Some(Command::Run { script, up }) = command {
        let script = Script::read(&script)?;
        let mut run = Run::start(&options(&script, &up)?)?;
        let (lab, out) = (run.lab.clone(), out.clone());
        return run.finish(async move { script.run(&lab, &out).await });
    }
    let script = script.as_deref().map(Script::read).transpose()?.unwrap_or_default();
    let options = options(&script, &up)?;
    let listener = dashboard::listen(port).await?;
    let (start, peers) = (Instant::now(), output::count(options.peers as u64, "simulated peer"));
    let player = Player::new(options, Rc::new(script))?;
    output::note(&format!("{peers} settled in {:.1?}", start.elapsed()));

    let mut signals = Signals::catch()?;
    let folder = tempfile::TempDir::with_prefix("chordial-lab-")?;
    let token = crate::token::random();
    let (questions, _server) = dashboard::serve(listener, &token, folder.path(), out)?;
    tokio::select! {
        served = player.serve(questions) => served,
        _ = signals.stop() => Ok(()),
    }
}

fn options(script: &Script, flags: &UpArgs) -> Result<Options> {
    flags.over(script.options()?.unwrap_or_default())
}
