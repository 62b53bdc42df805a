//! `sim chaos`.

use anyhow::{Result, bail, ensure};
use chordial_sim::chaos::{self, Scenario, Tally};
use rayon::prelude::*;
use serde_json::json;

use super::{common::Common, results::Plot};
use crate::{
    exit::No,
    output::{self, Out},
};

pub fn run(common: &Common, runs: u64, gentle: bool, out: &Out) -> Result<()> {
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
            output::note(&format!("seed {seed}: {violation}\n  replay: {}", replay_command(seed)));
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
    let mut words = std::env::args().skip(1);
    let mut kept = vec!["chordial".to_owned()];
    while let Some(word) = words.next() {
        match word.split_once('=') {
            None if word == "--seed" || word == "--runs" => _ = words.next(),
            Some(("--seed" | "--runs", _)) => {}
            _ => kept.push(word),
        }
    }
    format!("{} --seed {seed}", kept.join(" "))
}
