//! The `sim` commands.

mod results;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use chordial::Settings;
use chordial_sim::{
    Latency, balance,
    chaos::{self, Scenario, Tally},
    routing::{self, Churn, Measured},
};
use clap::{Args, Subcommand};
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::{Value, json};

use self::results::{Plot, Results};
use crate::{
    args::RingSettings,
    exit::No,
    output::{self, Out},
};

#[derive(Args)]
pub struct Common {
    /// The sizes of ring to run, such as 64,1024
    #[arg(long, value_delimiter = ',', value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    peers: Vec<u32>,
    /// The same seed gives the same run
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Also draw the results
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    ring: RingSettings,
}

#[derive(Args)]
pub struct Lookups {
    /// How many lookups in each run
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    lookups: u32,
    /// The mean delay of a message; each hop times out after 500ms
    #[arg(long, default_value = "50ms", value_parser = humantime::parse_duration)]
    delay: Duration,
    #[command(flatten)]
    common: Common,
}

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

impl Common {
    fn sizes(&self, default: usize) -> Vec<usize> {
        if self.peers.is_empty() {
            vec![default]
        } else {
            self.peers.iter().map(|&peers| peers as usize).collect()
        }
    }

    fn settings(&self) -> Result<Settings> {
        let settings = self.ring.over(Settings::default());
        settings.validate().map_err(chordial::Error::from)?;
        Ok(settings)
    }

    fn results(&self, out: Out) -> Results {
        Results::new(out, self.csv, self.plot.clone())
    }
}

impl Lookups {
    /// Runs `measure` for each size and each of `values`, side by side.
    fn sweep(
        &self,
        default_size: usize,
        latency: Latency,
        values: &[f64],
        measure: impl Fn(routing::Experiment, f64, &mut dyn FnMut(usize)) -> Measured + Sync,
    ) -> Result<Vec<(f64, Measured)>> {
        ensure!(
            self.delay > Duration::ZERO && self.delay <= Duration::from_millis(100),
            "--delay must be above 0 and at most 100ms"
        );
        let Common { seed, ref ring, .. } = self.common;
        let settings = ring.over(Settings::default());
        // No data is stored, so a list may be as short as the paper's.
        Settings { replicas: 1, ..settings }.validate().map_err(chordial::Error::from)?;
        let runs: Vec<_> = self
            .common
            .sizes(default_size)
            .into_iter()
            .cartesian_product(values.iter().copied())
            .collect();
        let bar = output::progress_bar(runs.iter().map(|run| run.0 as u64).sum(), "peers joined");
        let run = |&(peers, value): &(usize, f64)| {
            let experiment = routing::Experiment {
                seed,
                settings,
                peers,
                lookups: self.lookups as usize,
                latency,
            };
            let mut joined = 0;
            (
                value,
                measure(experiment, value, &mut |now| {
                    bar.inc((now - std::mem::replace(&mut joined, now)) as u64)
                }),
            )
        };
        Ok(runs.par_iter().map(run).collect())
    }

    fn report(
        &self,
        out: Out,
        swept: Option<&str>,
        runs: Vec<(f64, Measured)>,
        plot: Plot,
    ) -> Result<()> {
        let row = |(value, measured): (f64, Measured)| {
            let Value::Object(fields) = json!(measured) else { unreachable!("a struct") };
            swept.map(|name| (name.to_owned(), json!(value))).into_iter().chain(fields).collect()
        };
        let rows: Vec<Value> = runs.into_iter().map(row).collect();
        self.common.results(out).print(&rows, &rows, plot)
    }
}

pub fn run(experiment: Experiment, out: Out) -> Result<()> {
    match experiment {
        Experiment::Lookups(args) => {
            // Two random points of a cube are on average two thirds of its side apart.
            let space = Latency::Space(args.delay.mul_f64(1.5));
            let runs = args.sweep(1024, space, &[0.0], |experiment, _, progress| {
                routing::lookups(experiment, progress)
            })?;
            args.report(
                out,
                None,
                runs,
                Plot { x: "peers", y: &["mean_hops", "p99_hops"], split_by: None },
            )
        }
        Experiment::Failures { fail, lookups } => {
            ensure!(
                fail.iter().all(|fraction| (0.0..1.0).contains(fraction)),
                "--fail must be from 0 to below 1"
            );
            let runs = lookups.sweep(
                1000,
                Latency::Exponential(lookups.delay),
                &fail,
                routing::failures,
            )?;
            lookups.report(
                out,
                Some("failed"),
                runs,
                Plot { x: "failed", y: &["mean_hops", "mean_timeouts"], split_by: Some("peers") },
            )
        }
        Experiment::Churn { rate, crashes, lookup_rate, lookups } => {
            ensure!(
                rate.iter().all(|rate| (0.0..=100.0).contains(rate)),
                "--rate must be from 0 to 100"
            );
            let runs = lookups.sweep(
                1000,
                Latency::Exponential(lookups.delay),
                &rate,
                |experiment, rate, progress| {
                    routing::churn(
                        experiment,
                        Churn { rate, crashes, lookup_rate: lookup_rate.into() },
                        progress,
                    )
                },
            )?;
            lookups.report(
                out,
                Some("rate"),
                runs,
                Plot { x: "rate", y: &["mean_hops", "wrong"], split_by: Some("peers") },
            )
        }
        Experiment::Balance { keys, churn, common } => run_balance(&common, keys, churn, out),
        Experiment::Chaos { runs, gentle, common } => run_chaos(&common, runs, gentle, out),
    }
}

fn run_balance(common: &Common, keys: Option<u32>, churn: bool, out: Out) -> Result<()> {
    let (settings, mut lines, mut rows) = (common.settings()?, Vec::new(), Vec::new());
    for peers in common.sizes(100) {
        ensure!(peers >= 2, "--peers must be 2 or more");
        let (bar, keys) = (
            output::progress_bar(peers as u64, "peers joined"),
            keys.map_or((2000 * peers).min(500_000), |keys| keys as usize),
        );
        let balance = balance::run(common.seed, settings, peers, keys, churn, &mut |joined| {
            bar.set_position(joined as u64)
        });
        drop(bar);
        for figures in &balance.schemes {
            let Value::Object(fields) = json!(figures) else { unreachable!("a struct") };
            rows.push([("peers".to_owned(), json!(peers))].into_iter().chain(fields).collect());
        }
        if !out.json {
            output::note(&format!(
                "{peers} peers: the fullest has {:.3} times the mean share of the ring",
                balance.peak_to_mean
            ));
            balance.churned.iter().for_each(|churned| {
                output::note(&format!(
                    "  {:.3} after every peer was replaced, {:.3} after a quarter left, {:.3} after a rebalance that moved {} positions",
                    churned.after_replacing_all, churned.after_a_quarter_left, churned.after_rebalance, churned.positions_moved
                ));
            });
        }
        lines.push(json!(balance));
    }
    common.results(out).print(
        &lines,
        &rows,
        Plot { x: "peers", y: &["peak_keys"], split_by: Some("scheme") },
    )
}

fn run_chaos(common: &Common, runs: u64, gentle: bool, out: Out) -> Result<()> {
    let settings = common.ring.is_given().then(|| common.settings()).transpose()?;
    ensure!(
        settings.is_none_or(|settings| settings.forget_after.is_none()),
        "--forget-after gives up the promises that chaos checks"
    );
    ensure!(common.plot.is_none(), "chaos has nothing to plot");
    let bar = output::progress_bar(runs, "seeds");
    let run = |seed: u64| {
        let peers = common
            .peers
            .get(seed as usize % common.peers.len().max(1))
            .map(|&peers| peers as usize);
        let outcome =
            std::panic::catch_unwind(|| chaos::run(seed, Scenario { peers, settings, gentle }));
        bar.inc(1);
        let violation = match outcome {
            Ok(Ok(tally)) => return Some(tally),
            Ok(Err(violation)) => violation.to_string(),
            Err(_) => "a panic".into(),
        };
        bar.suspend(|| {
            output::note(&format!("seed {seed}: {violation}\n  replay: {}", replay_command(seed)))
        });
        None
    };
    let outcomes: Vec<Option<Tally>> =
        (0..runs).into_par_iter().map(|run| common.seed.wrapping_add(run)).map(run).collect();
    drop(bar);
    let sum =
        |count: fn(&Tally) -> u64| outcomes.iter().flatten().map(count).fold(0, u64::wrapping_add);
    let violations = outcomes.iter().filter(|outcome| outcome.is_none()).count();
    let rows = [json!({
        "runs": runs,
        "operations": sum(|tally| tally.succeeded + tally.refused + tally.unknown),
        "succeeded": sum(|tally| tally.succeeded),
        "refused": sum(|tally| tally.refused),
        "unknown": sum(|tally| tally.unknown),
        "violations": violations,
        "trace": format!("{:016x}", sum(|tally| tally.trace)),
    })];
    common.results(out).print(&rows, &rows, Plot { x: "runs", y: &[], split_by: None })?;
    if violations > 0 {
        bail!(No(format!(
            "{violations} of {runs} runs broke a promise; set RUST_LOG=debug to follow a replay"
        )));
    }
    Ok(())
}

/// This command, for just one seed.
fn replay_command(seed: u64) -> String {
    let (mut words, mut kept) = (std::env::args().skip(1), vec!["chordial".to_owned()]);
    while let Some(word) = words.next() {
        match word.split_once('=') {
            None if word == "--seed" || word == "--runs" => _ = words.next(),
            Some(("--seed" | "--runs", _)) => {}
            _ => kept.push(word),
        }
    }
    format!("{} --seed {seed}", kept.join(" "))
}
