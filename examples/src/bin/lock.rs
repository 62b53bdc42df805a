//! A lock with fencing. A TTL frees the lock of a holder that stalls, so the holder may wake up
//! without it. The version of its write is a fencing token, by which the resource can tell.

use std::time::Duration;

use chordial::{Error, Node, Version, testing::TestRing};

async fn acquire(node: &Node, lock: &str) -> chordial::Result<Version> {
    let mut changes = node.watch(lock).await?;
    loop {
        match node.put(lock, "held").if_absent().ttl(Duration::from_millis(300)).await {
            Err(Error::ConditionNotMet { .. }) => _ = changes.next().await.ok_or(Error::Stopped)?,
            acquired => return Ok(acquired?.version),
        }
    }
}

/// Takes writes only from the latest holder that it has seen.
#[derive(Default)]
struct Resource {
    highest: Option<Version>,
}

impl Resource {
    fn accepts(&mut self, token: Version) -> bool {
        self.highest = self.highest.max(Some(token));
        self.highest == Some(token)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let ring = TestRing::start(3).await?;
    let mut resource = Resource::default();
    let stalled = acquire(ring.node(0), "lock").await?;
    let current = acquire(ring.node(1), "lock").await?;

    anyhow::ensure!(resource.accepts(current) && !resource.accepts(stalled));
    println!("the resource takes {current} and fences off {stalled}");
    // The stalled holder cannot release what is no longer its own, either.
    anyhow::ensure!(ring.node(0).delete("lock").if_version(stalled).await.is_err());
    Ok(())
}
