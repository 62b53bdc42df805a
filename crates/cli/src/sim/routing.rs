//! `sim lookups`, `sim failures` and `sim churn`.

use std::time::Duration;

use anyhow::{Result, ensure};
use chordial::Settings;
use chordial_sim::{
    Latency,
    routing::{self, Churn, Measured},
};
use clap::Args;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::{common::Common, results::Plot};
use crate::output::{self, Out};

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
                    bar.inc((now - std::mem::replace(&mut joined, now)) as u64);
                }),
            )
        };
        Ok(runs.par_iter().map(run).collect())
    }

    fn report(
        &self,
        out: &Out,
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

pub fn lookups(args: &Lookups, out: &Out) -> Result<()> {
    // Two random points of a cube are on average two thirds of its side apart.
    let space = Latency::Space(args.delay.mul_f64(1.5));
    let runs = args.sweep(1024, space, &[0.0], |experiment, _, progress| {
        routing::lookups(experiment, progress)
    })?;
    let plot = Plot { x: "peers", y: &["mean_hops", "p99_hops"], split_by: None };
    args.report(out, None, runs, plot)
}

pub fn failures(args: &Lookups, fractions: &[f64], out: &Out) -> Result<()> {
    let valid = fractions.iter().all(|fraction| (0.0..1.0).contains(fraction));
    ensure!(valid, "--fail must be from 0 to below 1");
    let runs = args.sweep(1000, Latency::Exponential(args.delay), fractions, routing::failures)?;
    let plot = Plot { x: "failed", y: &["mean_hops", "mean_timeouts"], split_by: Some("peers") };
    args.report(out, Some("failed"), runs, plot)
}

pub fn churn(
    args: &Lookups,
    rates: &[f64],
    crashes: bool,
    lookup_rate: f64,
    out: &Out,
) -> Result<()> {
    ensure!(rates.iter().all(|rate| (0.0..=100.0).contains(rate)), "--rate must be from 0 to 100");
    let latency = Latency::Exponential(args.delay);
    let runs = args.sweep(1000, latency, rates, |experiment, rate, progress| {
        routing::churn(experiment, Churn { rate, crashes, lookup_rate }, progress)
    })?;
    let plot = Plot { x: "rate", y: &["mean_hops", "wrong"], split_by: Some("peers") };
    args.report(out, Some("rate"), runs, plot)
}
