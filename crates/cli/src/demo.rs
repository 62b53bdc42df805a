//! A ring's whole life in a few seconds, on real processes.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use chordial::{Member, Node, Settings};
use chordial_testnet::{Options, PeerSpec, Testnet};
use futures::future::try_join_all;
use serde_json::json;

use crate::{exit::No, output::Out};

const PEERS: usize = 16;
const KEYS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(60);

fn key(number: usize) -> String {
    format!("key-{number}")
}

fn value(number: usize) -> String {
    format!("value-{number}")
}

pub async fn run(out: &Out) -> Result<()> {
    // Dropping the tour ends its peers and deletes their folder.
    tokio::select! {
        toured = tour(out) => toured,
        _ = tokio::signal::ctrl_c() => bail!(No("interrupted; all peers are gone".into())),
    }
}

async fn tour(out: &Out) -> Result<()> {
    let start = Instant::now();
    let testnet =
        Testnet::temporary(crate::program()?, &Options { peers: PEERS, ..Options::default() })
            .await?;
    out.print(&json!({ "step": "up", "peers": PEERS }), || {
        format!(
            "Started {PEERS} peers, each its own process, and they settled in {:.1?}.",
            start.elapsed()
        )
    })?;

    let node = testnet.client().await?;
    let start = Instant::now();
    node.put_many((0..KEYS).map(|number| (key(number), value(number))))
        .await
        .into_iter()
        .try_for_each(|put| put.map(drop))?;
    out.print(&json!({ "step": "put", "keys": KEYS }), || {
        format!("Stored {KEYS} keys in {:.1?}, each on the disks of three peers.", start.elapsed())
    })?;

    trace_on_the_papers_ring(out).await?;

    let before = replicas(&node).await?;
    let joiner = testnet.add(1, &PeerSpec::default()).await?.remove(0);
    testnet.wait(PATIENCE).await?;
    let after_join = replicas(&node).await?;
    report_moves(out, &joiner, "joined", &before, &after_join)?;

    testnet.leave(&["p0"]).await?;
    let ring = testnet.wait(PATIENCE).await?;
    report_moves(out, "p0", "left", &after_join, &replicas(&node).await?)?;

    for (number, entry) in node.get_many((0..KEYS).map(key)).await.into_iter().enumerate() {
        ensure!(
            entry?.is_some_and(|entry| entry.value == value(number)),
            No(format!("{} is wrong", key(number)))
        );
    }
    let copies: u64 = ring.peers().iter().map(|peer| peer.keys).sum();
    ensure!(copies == 3 * KEYS as u64, No(format!("there are {copies} copies of {KEYS} keys")));
    out.print(&json!({ "step": "verify", "keys": KEYS, "copies": copies }), || {
        format!("Verified all {KEYS} keys; the peers hold exactly {copies} copies.")
    })?;

    testnet.down().await?;
    out.print(
        &json!({ "step": "down" }),
        || "Cleaned up. For a ring that stays, run `chordial testnet up`.",
    )
}

/// Among sixteen peers, each knows all the others, so there a lookup has nothing to show.
async fn trace_on_the_papers_ring(out: &Out) -> Result<()> {
    let settings = Settings { bits: Some(6), successors: 1, replicas: 1, ..Settings::textbook() };
    let ids = vec![1, 8, 14, 21, 32, 38, 42, 48, 51, 56];
    let options = Options { ids, settings, memory: true, ..Options::default() };
    let testnet = Testnet::temporary(crate::program()?, &options).await?;
    let node = testnet.client().await?;
    let trace = node.via(node.find("N8").await?).trace_id(settings.notation().parse("54")?).await?;
    out.print(&json!({ "step": "trace", "trace": trace }), || {
        format!(
            "\nThe Chord paper's lookup, hop by hop, on a second ring of ten processes:\n{trace}\n"
        )
    })
}

async fn replicas(node: &Node) -> Result<Vec<Vec<Member>>> {
    let locations = try_join_all((0..KEYS).map(|number| node.lookup(key(number)))).await?;
    Ok(locations.into_iter().map(|location| location.replicas).collect())
}

fn report_moves(
    out: &Out,
    peer: &str,
    step: &str,
    before: &[Vec<Member>],
    after: &[Vec<Member>],
) -> Result<()> {
    let moved = before
        .iter()
        .zip(after)
        .filter(|(old, new)| new.iter().any(|peer| old.iter().all(|had| had.id != peer.id)))
        .count();
    let ideal = 3 * KEYS / (PEERS + 1);
    out.print(&json!({ "step": step, "peer": peer, "moved": moved, "ideal": ideal }), || {
        format!("{peer} {step}: {moved} keys moved one copy, against an ideal of {ideal}.")
    })
}
