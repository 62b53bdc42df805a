//! A read-through cache that spares its origin while every one of its peers is replaced.

use std::time::Duration;

use chordial::{Bytes, Node, testing::TestRing};

#[derive(Default)]
struct Origin {
    requests: usize,
}

async fn page(cache: &Node, origin: &mut Origin, path: &str) -> chordial::Result<Bytes> {
    if let Some(entry) = cache.get(path).await? {
        return Ok(entry.value);
    }
    origin.requests += 1;
    let page = Bytes::from(format!("<h1>{path}</h1>"));
    cache.put(path, &page).ttl(Duration::from_secs(600)).await?;
    Ok(page)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut ring = TestRing::start(4).await?;
    let mut origin = Origin::default();
    let cache = ring.client().await?;
    for old in 0..4 {
        for number in 0..100 {
            page(&cache, &mut origin, &format!("/pages/{number}")).await?;
        }
        ring.add(1).await?;
        ring.leave(old).await?;
    }
    println!("400 requests for 100 pages reached the origin {} times", origin.requests);
    anyhow::ensure!(origin.requests == 100);
    Ok(())
}
