//! The `forget` command.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use chordial::{Member, Notation, Range, ring::ForgetPlan};
use clap::Args;
use itertools::Itertools;
use serde_json::json;

use crate::{
    client::Client,
    exit::No,
    output::{self, Out, list},
};

#[derive(Args, Clone)]
pub struct ForgetArgs {
    #[arg(required_unless_present = "missing")]
    peers: Vec<String>,
    /// All the peers that do not answer
    #[arg(long, conflicts_with = "peers")]
    missing: bool,
    /// Only say what would be given up
    #[arg(long)]
    dry_run: bool,
    /// Do not ask on a terminal before giving up data
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: ForgetArgs, client: &impl Client, out: &Out) -> Result<()> {
    let ForgetArgs { peers, missing, dry_run, yes } = args;
    let ring = client.ring().await?;
    let named: Vec<Member> =
        peers.iter().map(|peer| ring.find_missing(peer)).flatten_ok().try_collect()?;
    let plan = &ring.plan_forget((!missing).then_some(&named))?;
    let intact = plan.intact();
    let stale = plan.stale();
    let lost = plan.lost();
    let names = |ranges: &[Range]| {
        ranges
            .iter()
            .map(|range| [range.first().to_string(), range.last().to_string()])
            .collect::<Vec<_>>()
    };
    let report = json!({
        "forgotten": plan.forgotten,
        "intact": intact.len(),
        "stale": names(&stale),
        "lost": names(&lost),
    });
    out.print(&report, || describe_plan(plan, out.notation))?;
    if dry_run {
        out.note("this was a dry run, and nothing was changed");
        return Ok(());
    }
    if !yes && !out.is_capturing() && stale.len() + lost.len() > 0 && io::stdin().is_terminal() {
        output::note("type \"yes\" to give that up");
        if io::stdin().lines().next().transpose()?.is_none_or(|answer| answer.trim() != "yes") {
            bail!(No("nothing was changed".into()));
        }
    }
    Ok(client.forget(plan).await?)
}

fn describe_plan(plan: &ForgetPlan, notation: Notation) -> String {
    let forgotten =
        if plan.forgotten.is_empty() { "no peer".into() } else { list(&plan.forgotten) };
    let mut lines = vec![format!("forgetting {forgotten}")];
    match plan.intact().len() {
        0 => {}
        intact => lines.push(format!(
            "{intact} blocked ranges restart from an up-to-date copy, and lose nothing"
        )),
    }
    let losses = [
        (
            plan.stale(),
            "restart from a copy that may have missed their latest writes and deletes, so those may be lost",
        ),
        (plan.lost(), "have no copy left, and restart empty"),
    ];
    for (ranges, fate) in losses.iter().filter(|(ranges, _)| !ranges.is_empty()) {
        let count = ranges.len();
        let share = 100.0 * ranges.iter().map(|range| range.turns()).sum::<f64>();
        lines.push(format!(
            "{count} ranges, with {share:.2}% of the keys, {fate}: {}",
            list(ranges.iter().map(|&range| notation.range(range)))
        ));
    }
    if lines.len() == 1 {
        lines.push("no range has to restart".into());
    }
    lines.join("\n")
}
