//! The commands.

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{
    admin, backup, demo, global::Global, groups, init, keys, lab, load, lock, node, output::Out,
    secrets, sim, testnet, trace, watch,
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

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Ring(RingCommand),
    /// Run a peer
    #[command(display_order = 1)]
    Node(Box<node::NodeArgs>),
    /// Watch, step and disturb a simulated ring in a browser
    Lab(Box<lab::LabArgs>),
    /// Run experiments on simulated rings
    #[command(subcommand)]
    Sim(sim::Experiment),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Kill the command of a `chordial lock` that has been killed or suspended
    #[command(hide = true)]
    Watchdog,
    /// Become the command of a `chordial lock`, once its watchdog is ready
    #[command(hide = true)]
    Job {
        #[arg(required = true)]
        command: Vec<std::ffi::OsString>,
    },
}

#[derive(Subcommand)]
pub enum RingCommand {
    /// Start a ring, store keys, trace, join, leave, verify and clean up
    #[command(display_order = 0)]
    Demo,
    #[command(flatten)]
    Keys(keys::Command),
    /// Print a key's value or a group's keys, and then each change
    Watch(watch::WatchArgs),
    #[command(flatten)]
    Groups(groups::Command),
    /// Run a command while holding a lock, and stop it if the lock is lost
    Lock(lock::LockArgs),
    #[command(flatten)]
    Backup(backup::Command),
    /// Show every hop of a real lookup
    Trace(trace::TraceArgs),
    #[command(flatten)]
    Look(admin::Look),
    #[command(flatten)]
    Admin(admin::Command),
    /// Remove a member and keep it out, and print the ring's new first ticket
    Evict { peer: String },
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
    pub async fn run(self, global: &Global, out: &Out) -> Result<()> {
        match self {
            RingCommand::Demo => demo::run(out).await,
            RingCommand::Keys(command) => command.run(&global.connect().await?, out).await,
            RingCommand::Watch(args) => watch::run(args, &*global.connect().await?, out).await,
            RingCommand::Groups(command) => command.run(&*global.connect().await?, out).await,
            RingCommand::Lock(args) => lock::run(args, &*global.connect().await?).await,
            RingCommand::Look(command) => command.run(&global.connect().await?, out).await,
            RingCommand::Backup(command) => command.run(global, out).await,
            RingCommand::Trace(args) => trace::run(args, &global.connect().await?, out).await,
            RingCommand::Admin(command) => command.run(&*global.connect().await?, out).await,
            RingCommand::Init(args) => init::run(args, global, out).await,
            RingCommand::Secrets(command) => command.run(global, out).await,
            RingCommand::Evict { peer } => admin::tickets::evict(&peer, global, out).await,
            RingCommand::Testnet(command) => command.run(global, out).await,
            RingCommand::Bench(args) => load::run(args, &*global.connect().await?, out).await,
        }
    }
}
