//! A service registry with a leader. Start each copy with the same command:
//!
//! ```sh
//! registry "$(cat ticket)"    # from `chordial ticket new`, with an address for each copy
//! ```

use std::time::Duration;

use anyhow::{Context, Result};
use chordial::{Node, Text};

#[tokio::main]
async fn main() -> Result<()> {
    let ticket = std::env::args().nth(1).context("give the ring's ticket")?.parse()?;
    let builder = Node::builder().join(ticket).found_if_new().forget_after(Duration::from_secs(15));
    let node = builder.join_timeout(Duration::MAX).start().await?;
    tokio::select! {
        failed = discover(&node) => failed?,
        failed = lead(&node) => failed?,
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }
    Ok(node.stop().await?)
}

async fn discover(node: &Node) -> Result<()> {
    let (web, me) = (node.group("services/web"), node.member());
    let _registration = web.announce(&me.name, me.addresses[0].to_string()).await?;
    let mut members = web.watch().await?;
    while members.next().await.is_some() {
        let all: Vec<_> = members.entries().map(|entry| Text(&entry.value).to_string()).collect();
        println!("{} instances: {}", all.len(), all.join(" "));
    }
    Ok(())
}

async fn lead(node: &Node) -> Result<()> {
    loop {
        let lead = node.lock("leader").await?;
        println!("leading with fence {}", lead.fence());
        lead.lost().await;
        println!("no longer leading");
    }
}
