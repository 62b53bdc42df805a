//! Sharded workers: each job goes to the peer that owns its key, which keeps state for that key
//! and drops it when the key moves to another peer.

use std::collections::HashMap;

use chordial::{Bytes, Calls, Id, Ownership, OwnershipEvents, Text, testing::TestRing};

async fn work(
    name: String,
    mut calls: Calls,
    mut ownership: OwnershipEvents,
) -> chordial::Result<()> {
    let mut jobs_done: HashMap<Bytes, u32> = HashMap::new();
    loop {
        tokio::select! {
            Some(call) = calls.next() => {
                let count = jobs_done.entry(call.key().clone()).or_default();
                *count += 1;
                call.answer(format!("{name} did its job number {count}"))?;
            }
            Some(event) = ownership.next() => if let Ownership::Lost(range) = event {
                jobs_done.retain(|key, _| !range.contains(Id::of(key)));
            },
            else => return Ok(()),
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut ring = TestRing::start(3).await?;
    for node in ring.nodes() {
        tokio::spawn(work(node.member().to_string(), node.calls(), node.ownership()));
    }
    let client = ring.client().await?;
    for round in 0..2 {
        for shard in ["orders", "invoices", "mail", "reports"] {
            println!("{shard}: {}", Text(&client.call(shard, "run").await?));
        }
        ring.leave(round).await?;
        println!("p{round} has left");
    }
    Ok(())
}
