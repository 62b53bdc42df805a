//! Single figures about Chordial. Each prints one line of JSON.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use chordial::{Node, testing::TestRing};
use futures::future::try_join_all;
use serde_json::json;

use crate::{
    echo::Echo,
    load::{IN_FLIGHT, KEYS, Op, VALUE_BYTES, key, measure, median, value},
    ours::{Chordial, on_disk},
};

const TIME: Duration = Duration::from_secs(3);

const MIB: f64 = (1 << 20) as f64;

pub async fn batch() -> Result<()> {
    const BATCH: u64 = 1000;
    let echo = measure(&Arc::new(Echo::start(2).await?), Op::Get, 1024, TIME).await;
    let ring = TestRing::start(3).await?;
    let contender = Arc::new(Chordial::over(vec![ring.client().await?]).await?);
    let singles = measure(&contender, Op::Get, IN_FLIGHT, TIME).await;
    let client = &contender.nodes[0];
    let start = Instant::now();
    let read = |client: Node| async move {
        let mut keys = 0;
        while start.elapsed() < TIME {
            let first = rand::random_range(0..KEYS - BATCH);
            for (number, entry) in
                (first..).zip(client.get_many((first..first + BATCH).map(key)).await)
            {
                ensure!(entry?.context("a key is missing")?.value == value(number)[..]);
            }
            keys += BATCH;
        }
        Ok(keys)
    };
    let keys: Result<u64> =
        try_join_all([0, 1].map(|_| tokio::spawn(read(client.clone())))).await?.into_iter().sum();
    println!(
        "{}",
        json!({
            "keys_per_second": keys? as f64 / start.elapsed().as_secs_f64(),
            "singles_per_second": singles.per_second,
            "echo_per_second": echo.per_second,
        })
    );
    Ok(())
}

pub async fn cold() -> Result<()> {
    const PEERS: usize = 64;
    const SPELL: Duration = Duration::from_secs(6);
    let ring = Arc::new(Chordial::start(PEERS).await?);
    let cold = measure(&ring, Op::Get, IN_FLIGHT, SPELL).await;
    measure(&ring, Op::Get, IN_FLIGHT, SPELL).await;
    let warm = measure(&ring, Op::Get, IN_FLIGHT, SPELL).await;
    ensure!(cold.failed + warm.failed == 0, "a get failed");
    futures::future::join_all(ring.nodes.iter().map(Node::abort)).await;
    drop(ring);
    let echo = Arc::new(Echo::start(PEERS).await?);
    measure(&echo, Op::Get, IN_FLIGHT, SPELL).await;
    let echo = measure(&echo, Op::Get, IN_FLIGHT, SPELL).await;
    println!(
        "{}",
        json!({
            "echo_per_second": echo.per_second,
            "cold_over_echo": cold.per_second / echo.per_second,
            "warm_over_echo": warm.per_second / echo.per_second,
        })
    );
    Ok(())
}

pub async fn disk() -> Result<()> {
    let (nodes, _folder) = on_disk(3).await?;
    let ring = Arc::new(Chordial::over(nodes).await?);
    let one = measure(&ring, Op::Put, 1, TIME).await;
    let many = measure(&ring, Op::Put, IN_FLIGHT, TIME).await;
    println!(
        "{}",
        json!({
            "one_writer": one,
            "many_writers": many,
            "ratio": many.per_second / one.per_second,
        })
    );
    futures::future::join_all(ring.nodes.iter().map(Node::abort)).await;
    Ok(())
}

pub async fn watch() -> Result<()> {
    let ring = TestRing::start(8).await?;
    let mut times = Vec::new();
    for number in 0..50 {
        let mut watch = ring.node(1).watch(key(number)).await?;
        watch.next().await;
        for write in 0..100 {
            let start = Instant::now();
            let heard = async { (watch.next().await, start.elapsed()) };
            let ((change, time), put) =
                tokio::join!(heard, ring.node(0).put(key(number), value(write)).into_future());
            ensure!(
                change.and_then(|change| change.entry).map(|entry| entry.version)
                    == Some(put?.version)
            );
            times.push(time.as_secs_f64() * 1e6);
        }
    }
    println!("{}", json!({ "median_us_from_the_start_of_the_put": median(times) }));
    Ok(())
}

/// `chordial node` goes without huge pages too. They keep what the allocator has freed resident.
fn use_small_pages() -> Result<()> {
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(true)?;
    Ok(())
}

/// Resident bytes that are not mapped files, after a rest in which the allocator may return some.
async fn resident() -> Result<f64> {
    tokio::time::sleep(Duration::from_secs(3)).await;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"))
        .context("this needs Linux")?;
    Ok(1024.0 * line.trim().trim_end_matches(" kB").parse::<f64>()?)
}

async fn fill(node: &Node, numbers: std::ops::Range<u64>) -> Result<()> {
    for first in numbers.clone().step_by(4096) {
        let batch =
            (first..numbers.end.min(first + 4096)).map(|number| (key(number), value(number)));
        node.put_many(batch).await.into_iter().try_for_each(|put| put.map(drop))?;
    }
    Ok(())
}

pub async fn memory() -> Result<()> {
    const PEERS: usize = 64;
    const MORE_KEYS: u64 = 2_000_000;
    use_small_pages()?;
    let before = resident().await?;
    let ring = Arc::new(Chordial::start(PEERS).await?);
    // With every link open and every view cached.
    measure(&ring, Op::Get, IN_FLIGHT, 2 * TIME).await;
    let warm = resident().await?;
    fill(&ring.nodes[0], KEYS..KEYS + MORE_KEYS).await?;
    let per_copy =
        (resident().await? - warm) / (3 * MORE_KEYS) as f64 - (key(0).len() + VALUE_BYTES) as f64;
    println!(
        "{}",
        json!({
            "mib_per_peer": (warm - before) / PEERS as f64 / MIB,
            "bytes_per_copy_beyond_key_and_value": per_copy,
        })
    );
    Ok(())
}

pub async fn restart(keys: u64) -> Result<()> {
    use_small_pages()?;
    let folder = tempfile::tempdir_in(".")?;
    let mut node = Node::builder().data(folder.path()).start().await?;
    for (from, to) in [(0, keys / 10), (keys / 10, keys)] {
        let start = Instant::now();
        fill(&node, from..to).await?;
        let puts = (to - from) as f64 / start.elapsed().as_secs_f64();
        let memory = resident().await? / MIB;
        node.abort().await;
        let start = Instant::now();
        node = Node::builder().data(folder.path()).start().await?;
        ensure!(node.get(key(to - 1)).await?.is_some() && node.metrics().keys == to);
        println!(
            "{}",
            json!({
                "keys": to,
                "puts_per_second": puts,
                "resident_mib": memory,
                "seconds_to_first_get": start.elapsed().as_secs_f64(),
            })
        );
    }
    node.abort().await;
    Ok(())
}
