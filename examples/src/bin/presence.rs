//! A presence directory: users are online while they keep renewing a key with a TTL.

use std::time::Duration;

use chordial::{Node, Text, testing::TestRing};
use futures::TryStreamExt;

const TTL: Duration = Duration::from_secs(1);

async fn stay_online(node: Node, user: &str) -> chordial::Result<()> {
    loop {
        node.put(format!("online/{user}"), "available").ttl(TTL).await?;
        tokio::time::sleep(TTL / 4).await;
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let ring = TestRing::start(3).await?;
    let mut guest = ring.node(0).watch("online/guest").await?;
    let session = tokio::spawn(stay_online(ring.client().await?, "guest"));

    while guest.next().await.is_some_and(|change| change.entry.is_none()) {}
    for key in ring.node(1).keys("online/").try_collect::<Vec<_>>().await? {
        println!("listed: {}", Text(&key));
    }

    // The client goes away without a word, and its key expires.
    session.abort();
    while guest.next().await.is_some_and(|change| change.entry.is_some()) {}
    println!("guest went offline");
    Ok(())
}
