//! The commands that look at a ring, and `forget`, which acts on what it sees.

use anyhow::Result;
use chordial::{Text, ring::Ring};
use clap::Subcommand;
use serde_json::json;

use super::{
    forget::{self, ForgetArgs},
    inspect,
};
use crate::{
    advice,
    client::{Aimed, Client},
    exit::No,
    output::{self, Out, list, size},
};

#[derive(Clone, Subcommand)]
pub enum Look {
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
    /// Declare peers gone for good, and restart the ranges that they block from the best copies left
    Forget(ForgetArgs),
}

impl Look {
    pub async fn run(self, client: &Aimed<impl Client>, out: &Out) -> Result<()> {
        let (client, out) = (&**client, &out.in_notation(client.settings().notation()));
        match self {
            Look::Ring => print_ring(&client.ring().await?, out),
            Look::Inspect { peer } => {
                let inspection = client.inspect(&client.find(&peer).await?).await?;
                out.print(&inspection, || inspect::describe(&inspection, out.notation))
            }
            Look::Hot => {
                let hottest: Vec<_> = client.ring().await?.hottest().into_iter().take(20).collect();
                out.table(&hottest, ["requests/s", "served by", "key"], |hot| {
                    let key =
                        hot.key.clone().unwrap_or_else(|| format!("(no value; id {})", hot.key_id));
                    [format!("{:.1}", hot.rate), list(&hot.peers), key]
                })
            }
            Look::Check { can_stop: None } => check(client, out).await,
            Look::Check { can_stop: Some(peer) } => {
                let ring = client.ring().await?;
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
            Look::Forget(args) => forget::run(args, client, out).await,
        }
    }
}

fn no_unless(all_is_well: bool, otherwise: String) -> Result<()> {
    if all_is_well { Ok(()) } else { Err(No(otherwise).into()) }
}

fn print_ring(ring: &Ring, out: &Out) -> Result<()> {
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
    for line in output::transfers(ring)
        .into_iter()
        .chain(relays(ring))
        .chain(ring.problems())
        .chain(advice::on_ring(ring))
    {
        out.note(&line);
    }
    Ok(())
}

/// A line for each peer that is hidden, or has links that are not direct.
fn relays(ring: &Ring) -> impl Iterator<Item = String> {
    ring.peers().into_iter().filter_map(|peer| {
        let links =
            list(peer.relayed.iter().map(|link| format!("{} through {}", link.peer, link.through)));
        match (peer.hidden, links.is_empty()) {
            (true, true) => Some(format!("{} is hidden, and its links are direct", peer.member)),
            (true, false) => Some(format!("{} is hidden, and reaches {links}", peer.member)),
            (false, false) => Some(format!("{} reaches {links}", peer.member)),
            (false, true) => None,
        }
    })
}

async fn check(client: &impl Client, out: &Out) -> Result<()> {
    let (ring, diverging) = client.audit().await?;
    let mut problems = ring.problems();
    problems.extend(
        diverging
            .iter()
            .map(|range| format!("the replicas of {} differ", out.notation.range(*range))),
    );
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
        "warnings": ring.warnings(),
    });
    out.print(&report, || {
        if problems.is_empty() {
            format!(
                "all is well: {} peers, {ranges} ranges, {copies} copies, and all replicas agree",
                peers.iter().filter(|peer| !missing.contains(&peer.member)).count()
            )
        } else {
            problems.join("\n")
        }
    })?;
    for warning in ring.warnings() {
        out.note(&format!("warning: {warning}"));
    }
    if let Some(advice) = advice::on_ring(&ring) {
        out.note(&advice);
    }
    if problems.is_empty() && !missing.is_empty() {
        out.note(&format!("still missing, though no range waits for them: {}", list(&missing)));
    }
    no_unless(
        problems.is_empty(),
        if missing.is_empty() {
            "the check failed".into()
        } else {
            format!("the check failed; missing peers: {}", list(&missing))
        },
    )
}
