//! The commands that look at a ring and look after it.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail};

use chordial::{
    Member, Node, Range, Text,
    ring::{Entry, ForgetPlan, Inspection, Ring, State},
};
use clap::Subcommand;
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::json;

use crate::{
    advice,
    exit::{No, Partly},
    output::{self, Out, list, size},
    values::Rate,
};

#[derive(Subcommand)]
pub enum Command {
    /// List the members, missing ones too, with their load and transfers
    Ring,
    /// Show a peer's positions, predecessors, successors, fingers and ranges
    Inspect { peer: String },
    /// List the most requested keys
    Hot,
    /// Audit the ring and the copies
    Check {
        /// Only ask whether this peer can be stopped now without blocking a range
        #[arg(long, value_name = "PEER")]
        can_stop: Option<String>,
    },
    /// Make a peer hand over its ranges and exit
    Leave { peer: String },
    /// Declare peers gone for good, and restart the ranges that they block from the best copies
    /// left
    Forget {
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
    },
    /// Even out the ring after departures, by moving as few positions as it can
    Rebalance,
    /// Change a running peer's weight
    Weight { peer: String, weight: f64 },
    /// Limit how fast each peer copies ranges to others, until it restarts
    Throttle {
        /// Bytes a second, such as 50MiB, or "off"
        rate: Rate,
    },
}

impl Command {
    pub async fn run(self, node: &Node, out: Out) -> Result<()> {
        match self {
            Command::Ring => print_ring(&node.ring().await?, out),
            Command::Inspect { peer } => {
                let inspection = node.inspect(&node.find(&peer).await?).await?;
                out.print(&inspection, || describe(&inspection))
            }
            Command::Hot => {
                let hottest: Vec<_> = node.ring().await?.hottest().into_iter().take(20).collect();
                out.table(&hottest, ["requests/s", "served by", "key"], |hot| {
                    let key =
                        hot.key.clone().unwrap_or_else(|| format!("(no value; id {})", hot.key_id));
                    [format!("{:.1}", hot.rate), list(&hot.peers), key]
                })
            }
            Command::Check { can_stop: None } => check(node, out).await,
            Command::Check { can_stop: Some(peer) } => {
                let ring = node.ring().await?;
                let peer = ring.find(&peer)?;
                let needing = ring.ranges_needing(&peer);
                let verdict = if needing == 0 { "can stop" } else { "is needed" };
                out.print(
                    &json!({ "peer": peer, "can_stop": needing == 0, "ranges": needing }),
                    || format!("{peer} {verdict}"),
                )?;
                no_unless(
                    needing == 0,
                    format!("{needing} ranges would be blocked, or left with one copy"),
                )
            }
            Command::Leave { peer } => {
                let peer = node.find(&peer).await?;
                output::with_transfers(node, node.remove(&peer)).await?;
                out.print(&json!({ "left": peer }), || format!("{peer} has left"))
            }
            Command::Forget { peers, missing, dry_run, yes } => {
                let ring = node.ring().await?;
                let named: Vec<Member> = peers
                    .iter()
                    .map(|peer| ring.find_missing(peer))
                    .flatten_ok()
                    .collect::<Result<_, _>>()?;
                forget(node, &ring.plan_forget((!missing).then_some(&named))?, dry_run, yes, out)
                    .await
            }
            Command::Rebalance => {
                let before = node.ring().await?.peak_to_mean();
                let moved = output::with_transfers(node, node.rebalance()).await?;
                let after = node
                    .ring()
                    .await
                    .context(Partly(format!("{moved} positions were moved")))?
                    .peak_to_mean();
                let report = json!({
                    "positions_moved": moved,
                    "peak_to_mean_before": before,
                    "peak_to_mean": after,
                });
                out.print(&report, || {
                    format!(
                        "moved {moved} positions; the fullest peer goes from {before:.2} \
                         to {after:.2} times its share"
                    )
                })
            }
            Command::Weight { peer, weight } => {
                let peer = node.find(&peer).await?;
                node.set_weight(&peer, weight).await?;
                out.print(&json!({ "peer": peer, "weight": weight }), || {
                    format!("{peer} now has weight {weight}")
                })
            }
            Command::Throttle { rate: Rate(rate) } => {
                let mut peers = node.ring().await?.peers();
                peers.retain(|peer| peer.state != State::Missing);
                try_join_all(peers.iter().map(|peer| node.limit_transfers(&peer.member, rate)))
                    .await?;
                let limit = rate.map_or("without a limit".into(), |rate| {
                    format!("at most {} a second", size(rate))
                });
                out.print(&json!({ "peers": peers.len(), "rate": rate }), || {
                    format!("{} peers now copy {limit}", peers.len())
                })
            }
        }
    }
}

fn no_unless(all_is_well: bool, otherwise: String) -> Result<()> {
    if all_is_well { Ok(()) } else { Err(No(otherwise).into()) }
}

fn print_ring(ring: &Ring, out: Out) -> Result<()> {
    let header = [
        "peer",
        "state",
        "zone",
        "weight",
        "share",
        "keys",
        "bytes",
        "disk",
        "requests/s",
        "sending",
    ];
    out.table(&ring.peers(), header, |peer| {
        [
            peer.member.to_string(),
            peer.state.to_string(),
            peer.zone.as_ref().map_or("-".into(), |zone| Text(zone.as_bytes()).to_string()),
            peer.weight.to_string(),
            format!("{:.1}%", 100.0 * peer.share),
            peer.keys.to_string(),
            size(peer.bytes),
            size(peer.disk),
            format!("{:.0}", peer.request_rate),
            size(peer.transfers.iter().map(|transfer| transfer.total - transfer.sent).sum()),
        ]
    })?;
    for line in
        output::transfers(ring).into_iter().chain(ring.problems()).chain(advice::on_ring(ring))
    {
        output::note(&line);
    }
    Ok(())
}

fn describe(inspection: &Inspection) -> String {
    let Inspection { peer, known_peers, positions, ranges, .. } = inspection;
    let entry = |entry: &Entry| format!("{} {:.8}", entry.peer, entry.position);
    let mut lines = vec![format!(
        "{peer} ({}); positions: {}; other peers known: {known_peers}",
        peer.id,
        positions.len()
    )];
    for tables in positions {
        lines.push(format!("\nposition {:.8}", tables.position));
        lines.push(format!("  predecessors  {}", list(tables.predecessors.iter().map(entry))));
        lines.push(format!("  successors    {}", list(tables.successors.iter().map(entry))));
        for finger in &tables.fingers {
            let name = chordial::By::Finger(finger.reach).to_string();
            lines.push(format!(
                "  {name:16} aims at {:.8}, reaches {}",
                finger.target,
                entry(&finger.entry)
            ));
        }
    }
    let rows = ranges.iter().map(|held| {
        vec![
            held.range.to_string(),
            held.role.into(),
            held.keys.to_string(),
            list(&held.replicas),
            list(&held.voters),
            held.epoch.to_string(),
        ]
    });
    format!(
        "{}\n\n{}",
        lines.join("\n"),
        output::table(&["range", "role", "keys", "replicas", "voters", "epoch"], rows)
    )
}

async fn check(node: &Node, out: Out) -> Result<()> {
    let (ring, diverging) = node.audit().await?;
    let mut problems = ring.problems();
    problems.extend(diverging.iter().map(|range| format!("the replicas of {range} differ")));
    let peers = ring.peers();
    let missing = ring.missing();
    let ranges = ring.range_count();
    let copies: u64 = peers.iter().map(|peer| peer.keys).sum();
    let report = json!({
        "ok": problems.is_empty(),
        "peers": peers.len(),
        "ranges": ranges,
        "copies": copies,
        "missing": missing,
        "problems": problems,
    });
    out.print(&report, || {
        if problems.is_empty() {
            format!(
                "all is well: {} peers, {ranges} ranges, {copies} copies, and all replicas agree",
                peers.len()
            )
        } else {
            problems.join("\n")
        }
    })?;
    if let Some(advice) = advice::on_ring(&ring) {
        output::note(&advice);
    }
    if problems.is_empty() && !missing.is_empty() {
        output::note(&format!("still missing, and no longer needed: {}", list(&missing)));
    }
    no_unless(
        problems.is_empty(),
        format!(
            "the check failed; missing peers: {}",
            if missing.is_empty() { "none".into() } else { list(&missing) }
        ),
    )
}

async fn forget(node: &Node, plan: &ForgetPlan, dry_run: bool, yes: bool, out: Out) -> Result<()> {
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
    out.print(&report, || describe_plan(plan))?;
    if dry_run {
        output::note("this was a dry run, and nothing was changed");
        return Ok(());
    }
    if !yes && stale.len() + lost.len() > 0 && io::stdin().is_terminal() {
        output::note("type \"yes\" to give that up");
        if io::stdin().lines().next().transpose()?.is_none_or(|answer| answer.trim() != "yes") {
            bail!(No("nothing was changed".into()));
        }
    }
    Ok(node.forget(plan).await?)
}

fn describe_plan(plan: &ForgetPlan) -> String {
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
            list(ranges)
        ));
    }
    if lines.len() == 1 {
        lines.push("no range has to restart".into());
    }
    lines.join("\n")
}
