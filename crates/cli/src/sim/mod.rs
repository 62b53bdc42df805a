//! The `sim` commands.

mod balance;
mod chaos;
mod common;
mod results;
mod routing;

use anyhow::Result;
use clap::Subcommand;

use self::{common::Common, routing::Lookups};
use crate::output::Out;

#[derive(Subcommand)]
pub enum Experiment {
    /// Hops and stretch of cold lookups, with peers placed in a 3-d space [default size: 1024]
    Lookups(Lookups),
    /// Lookups just after many peers fail at once, with no repair [default size: 1000]
    Failures {
        /// The fractions that fail
        #[arg(long, value_delimiter = ',', default_value = "0,0.1,0.2,0.3,0.4,0.5")]
        fail: Vec<f64>,
        #[command(flatten)]
        lookups: Lookups,
    },
    /// Lookups while peers join and leave [default size: 1000]
    Churn {
        /// Joins a second, with as many departures
        #[arg(long, value_delimiter = ',', default_value = "0.05,0.1,0.15,0.2,0.25,0.3,0.35,0.4")]
        rate: Vec<f64>,
        /// Peers crash in place of leaving
        #[arg(long)]
        crashes: bool,
        /// Lookups a second
        #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..))]
        lookup_rate: u32,
        #[command(flatten)]
        lookups: Lookups,
    },
    /// Evenness and movement of chosen positions, beside four other schemes [default size: 100]
    Balance {
        /// How many keys [default: 2000 a peer, and at most 500000]
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
        keys: Option<u32>,
        /// Then replace every peer, make a quarter leave, and rebalance
        #[arg(long)]
        churn: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Random faults under load, with every answer checked [default size: the seed's choice]
    Chaos {
        /// How many seeds, from --seed on
        #[arg(long, default_value_t = 1)]
        runs: u64,
        /// Only joins and leaves, under which every request must succeed
        #[arg(long)]
        gentle: bool,
        #[command(flatten)]
        common: Common,
    },
}

pub fn run(experiment: Experiment, out: &Out) -> Result<()> {
    match experiment {
        Experiment::Lookups(args) => routing::lookups(&args, out),
        Experiment::Failures { fail, lookups } => routing::failures(&lookups, &fail, out),
        Experiment::Churn { rate, crashes, lookup_rate, lookups } => {
            routing::churn(&lookups, &rate, crashes, lookup_rate.into(), out)
        }
        Experiment::Balance { keys, churn, common } => balance::run(&common, keys, churn, out),
        Experiment::Chaos { runs, gentle, common } => chaos::run(&common, runs, gentle, out),
    }
}
