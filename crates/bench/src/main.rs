//! Measures Chordial beside other DHTs and beside the bare transport, all on loopback.

mod announcements;
mod compare;
mod durable;
mod echo;
mod etcd;
mod etcd_groups;
mod figures;
mod groups;
mod kad;
mod large;
mod load;
mod opendht;
mod operations;
mod ours;
mod recovery;
mod regions;
mod slow_reads;
mod swarm;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[cfg(not(feature = "system-allocator"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
#[cfg(feature = "system-allocator")]
use mimalloc as _;

/// With no command, compares Chordial, libp2p-kad, a bare echo and, if it is installed, OpenDHT.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    compare: compare::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Single and batched gets from a client to three peers, beside a pipelined echo
    Batch,
    /// Gets on 64 peers that have just started, and again once they are warm, beside the echo
    Cold,
    /// One writer and 64 writers on three peers with data folders
    Disk,
    /// Testnets of this `chordial` binary with data folders, beside etcd if it is installed
    Durable { program: PathBuf },
    /// Listings, transactions, locks and watches on a testnet of this `chordial` binary, beside etcd
    Groups { program: PathBuf },
    /// 10,000 announcements with a TTL of 5 s, on a testnet that gains peers and loses their owner
    Announcements {
        program: PathBuf,
        /// How long they are kept
        #[arg(long, default_value_t = 600)]
        seconds: u64,
    },
    /// Three peers with ten times as much data as cache
    Large {
        /// Make each read of the disk take this many microseconds longer
        #[arg(long)]
        read_delay_us: Option<u32>,
    },
    /// How soon testnets of this `chordial` binary recover from bursts and from a bad disk
    Recovery { program: PathBuf },
    /// Gets and puts on a ring that spans three regions, beside libp2p-kad
    Regions,
    /// How soon a watcher on another peer hears of a write
    Watch,
    /// Memory for each peer in a ring of 64, and for each copy
    Memory,
    /// Memory and restart time of one peer as its data folder grows to this many keys
    Restart { keys: u64 },
    /// Every operation through every interface, on a testnet of this `chordial` binary
    Operations { program: PathBuf },
}

#[tokio::main]
async fn main() -> Result<()> {
    // Each pair of nodes has a connection, with both ends in this process.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )?;
    let cli = Cli::parse();
    match cli.command {
        None => compare::run(cli.compare).await,
        Some(Command::Batch) => figures::batch().await,
        Some(Command::Cold) => figures::cold().await,
        Some(Command::Disk) => figures::disk().await,
        Some(Command::Durable { program }) => durable::run(&program).await,
        Some(Command::Large { read_delay_us: None }) => large::run().await,
        Some(Command::Large { read_delay_us: Some(delay) }) => large::run_on_slow_disk(delay).await,
        Some(Command::Groups { program }) => groups::run(&program).await,
        Some(Command::Announcements { program, seconds }) => {
            announcements::run(&program, seconds).await
        }
        Some(Command::Recovery { program }) => recovery::run(&program).await,
        Some(Command::Regions) => regions::run().await,
        Some(Command::Watch) => figures::watch().await,
        Some(Command::Memory) => figures::memory().await,
        Some(Command::Restart { keys }) => figures::restart(keys).await,
        Some(Command::Operations { program }) => operations::run(program).await,
    }
}
