//! The commands, and the options that several of them share.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use chordial::Settings;
use clap::{Args, Parser, Subcommand};
use serde::Deserialize;

use crate::{
    admin, backup, demo, init, keys, load, node, output::Out, secrets, sim, testnet, trace,
};

/// A Chord-style distributed hash table. Try `chordial demo`.
#[derive(Parser)]
#[command(
    name = "chordial",
    version,
    after_help = "Exit codes: 0 done; 1 key not found, condition not met or check failed; 2 wrong usage or input; \
                  3 failed and not applied; 4 outcome unknown, or partly applied; 5 carried out, but \
                  the output could not be written."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The ring's ticket, or a file that holds it
    #[arg(
        long,
        global = true,
        env = "CHORDIAL_JOIN",
        hide_env_values = true,
        value_name = "TICKET"
    )]
    pub join: Option<String>,
    /// The testnet's folder
    #[arg(long, global = true, env = "CHORDIAL_TESTNET", value_name = "DIR")]
    pub testnet: Option<PathBuf>,
    /// Start the request at this peer: a name, or a unique part of an id
    #[arg(long, global = true, value_name = "PEER")]
    pub via: Option<String>,
    /// Give up after this long [default: 10s; 60s for `testnet wait`]
    #[arg(long, global = true, value_parser = humantime::parse_duration, value_name = "DURATION")]
    pub timeout: Option<Duration>,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Ring(RingCommand),
    /// Run a peer
    #[command(display_order = 1)]
    Node(Box<node::NodeArgs>),
    /// Run experiments on simulated rings
    #[command(subcommand)]
    Sim(sim::Experiment),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum RingCommand {
    /// Start a ring, store keys, trace, join, leave, verify and clean up
    #[command(display_order = 0)]
    Demo,
    #[command(flatten)]
    Keys(keys::Command),
    #[command(flatten)]
    Backup(backup::Command),
    /// Show every hop of a real lookup
    Trace(trace::TraceArgs),
    #[command(flatten)]
    Admin(admin::Command),
    /// Found a ring: in a data folder, or among the nodes that wait with a ticket from `ticket new`
    Init(init::InitArgs),
    #[command(flatten)]
    Secrets(secrets::SecretCommand),
    /// Run and disturb real peers on this machine
    #[command(subcommand)]
    Testnet(testnet::Command),
    /// Load a running ring and report
    Bench(load::LoadArgs),
}

impl RingCommand {
    pub async fn run(self, global: &Global, out: Out) -> Result<()> {
        match self {
            RingCommand::Demo => demo::run(out).await,
            RingCommand::Keys(command) => command.run(global, out).await,
            RingCommand::Backup(command) => command.run(global, out).await,
            RingCommand::Trace(args) => trace::run(args, global, out).await,
            RingCommand::Admin(command) => command.run(&global.connect().await?, out).await,
            RingCommand::Init(args) => init::run(args, global, out).await,
            RingCommand::Secrets(command) => command.run(global, out),
            RingCommand::Testnet(command) => command.run(global, out).await,
            RingCommand::Bench(args) => load::run(args, &global.connect().await?, out).await,
        }
    }
}

#[derive(Args, Clone, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Ring settings (fixed by the founder)")]
pub struct RingSettings {
    /// Copies of each key [default: 3]
    #[arg(long, value_name = "N")]
    replicas: Option<usize>,
    /// Positions a peer takes per unit of weight [default: 16; 1 with --textbook]
    #[arg(long, value_name = "N")]
    positions: Option<usize>,
    /// Distinct peers in a successor list [default: 6, or twice the replicas]
    #[arg(long, value_name = "N")]
    successors: Option<usize>,
    /// Route as the Chord paper does: clockwise, powers of two, no cache
    #[arg(long)]
    textbook: bool,
    /// Restart a range from the best copy left once it has been blocked this long [default: never]
    #[arg(long, value_name = "DURATION")]
    #[serde(deserialize_with = "node::parsed")]
    forget_after: Option<humantime::Duration>,
    /// How long to wait for a missing replica before making a new copy [default: 60s; 2s in a
    /// testnet]
    #[arg(long, value_name = "DURATION")]
    #[serde(deserialize_with = "node::parsed")]
    repair_delay: Option<humantime::Duration>,
}

impl RingSettings {
    pub fn is_given(&self) -> bool {
        *self != RingSettings::default()
    }

    /// `base` with whatever was given here.
    pub fn over(&self, base: Settings) -> Settings {
        let Settings { routing, positions, .. } =
            if self.textbook { Settings::textbook() } else { base };
        let replicas = self.replicas.unwrap_or(base.replicas);
        Settings {
            replicas,
            routing,
            positions: self.positions.unwrap_or(positions),
            successors: self
                .successors
                .unwrap_or(base.successors.max(self.replicas.unwrap_or(0).saturating_mul(2))),
            forget_after: self.forget_after.map(Into::into).or(base.forget_after),
            repair_delay: self.repair_delay.map_or(base.repair_delay, Into::into),
        }
    }
}
