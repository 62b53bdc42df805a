//! Three peers in this process, each with ten times as much data as it has cache.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use chordial::Node;
use hdrhistogram::Histogram;
use serde_json::json;
use tokio::process::Command;

use crate::{
    load::{Contender, IN_FLIGHT, Op, key, measure},
    ours::on_disk,
    slow_reads,
};

const KEYS: u64 = 330_000;
const VALUE_BYTES: usize = 1000;
const TIME: Duration = Duration::from_secs(5);

struct Large(Vec<Node>);

fn value(number: u64) -> Vec<u8> {
    key(number).repeat(VALUE_BYTES / 8)
}

impl Contender for Large {
    fn nodes(&self) -> usize {
        self.0.len()
    }

    fn keys(&self) -> u64 {
        KEYS
    }

    async fn get(&self, node: usize, number: u64) -> bool {
        matches!(self.0[node].get(key(number)).await, Ok(Some(entry)) if entry.value == value(number))
    }

    async fn put(&self, node: usize, number: u64) -> bool {
        self.0[node].put(key(number), value(number)).await.is_ok()
    }
}

/// The bytes that this process has sent to disks.
fn bytes_written() -> Result<f64> {
    let io = std::fs::read_to_string("/proc/self/io").context("this needs Linux")?;
    let count = io.lines().find_map(|line| line.strip_prefix("write_bytes: "));
    Ok(count.context("the kernel does not count writes")?.parse()?)
}

/// The 99th percentile of how long a sleep of 1 ms takes on this runtime, in milliseconds.
async fn timer_p99(time: Duration) -> f64 {
    let mut times = Histogram::<u64>::new(2).expect("a valid precision");
    let end = Instant::now() + time;
    while Instant::now() < end {
        let start = Instant::now();
        tokio::time::sleep(Duration::from_millis(1)).await;
        times += start.elapsed().as_micros() as u64;
    }
    times.value_at_quantile(0.99) as f64 / 1000.0
}

pub async fn run() -> Result<()> {
    let (nodes, _folder) = on_disk(3).await?;
    let (start, before) = (Instant::now(), bytes_written()?);
    for first in (0..KEYS).step_by(10_000) {
        let puts =
            nodes[0].put_many((first..first + 10_000).map(|number| (key(number), value(number))));
        puts.await.into_iter().try_for_each(|put| put.map(drop))?;
    }
    let loading = start.elapsed();
    // The compactions that the load has brought about count too.
    let mut written = before;
    while std::mem::replace(&mut written, bytes_written()?) < written - 1e6 {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    let stored = (nodes.len() * KEYS as usize * (8 + VALUE_BYTES)) as f64;
    let mut result = json!({
        "loaded_per_second": KEYS as f64 / loading.as_secs_f64(),
        "bytes_written_for_each_stored": (written - before) / stored,
    });

    let ring = Arc::new(Large(nodes));
    for (name, op) in [("get", Op::Get), ("put", Op::Put)] {
        let one = measure(&ring, op, 1, TIME).await;
        let timer = tokio::spawn(timer_p99(TIME));
        let many = measure(&ring, op, IN_FLIGHT, TIME).await;
        result[name] = json!({
            "one": one,
            "many": many,
            "ratio": many.per_second / one.per_second,
            "timer_p99_ms": timer.await?,
        });
    }
    println!("{result}");
    futures::future::join_all(ring.0.iter().map(Node::abort)).await;
    Ok(())
}

/// The same in a process whose every read of a disk takes `delay_us` longer.
pub async fn run_on_slow_disk(delay_us: u32) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let library = slow_reads::build(folder.path(), delay_us).await?;
    let mut slowed = Command::new(std::env::current_exe()?);
    ensure!(slowed.arg("large").env("LD_PRELOAD", library).status().await?.success());
    Ok(())
}
