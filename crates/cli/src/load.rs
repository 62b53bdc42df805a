//! The `bench` command: loads a running ring, with keys of its own that it deletes afterwards.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use chordial::{MAX_VALUE, Node};
use clap::Args;
use hdrhistogram::Histogram;
use rand::RngExt;
use rand_distr::Zipf;
use serde::Serialize;
use tokio::{task::JoinSet, time::Instant};

use crate::output::{self, Out};

/// Keys outlive a run that is killed by this much.
const TTL_MARGIN: Duration = Duration::from_secs(3600);
const BATCH_BYTES: u64 = 16 << 20;

#[derive(Args, Clone)]
pub struct LoadArgs {
    /// How long to run
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The share of requests that are gets, from 0 to 1; the rest are puts
    #[arg(long, default_value_t = 0.9)]
    reads: f64,
    /// The size of each value
    #[arg(long, default_value = "100B", value_name = "BYTES")]
    value_size: ByteSize,
    /// How many distinct keys [default: 10000, or as many as make 256 MiB]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    keys: Option<u64>,
    /// The Zipf exponent of the keys' popularity; 0 is uniform
    #[arg(long, default_value_t = 0.0)]
    skew: f64,
    /// The most requests in flight
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    concurrency: u32,
    /// Start this many requests a second, and time each from when it was due [default: as many as
    /// can be]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

struct Load {
    args: LoadArgs,
    node: Node,
    prefix: String,
    value: Vec<u8>,
    popularity: Zipf<f64>,
    start: Instant,
    issued: AtomicU64,
}

/// Microseconds of each request that succeeded, and how many failed.
struct Times(Histogram<u64>, u64);

#[derive(Serialize)]
struct Row {
    operation: &'static str,
    requests: u64,
    failed: u64,
    per_second: f64,
    p50_ms: f64,
    p99_ms: f64,
    p999_ms: f64,
    max_ms: f64,
}

pub async fn run(args: LoadArgs, node: &Node, out: &Out) -> Result<()> {
    ensure!((0.0..=1.0).contains(&args.reads), "--reads must be from 0 to 1");
    ensure!(args.value_size.0 <= MAX_VALUE as u64, "--value-size must be at most 4MiB");
    let size = args.value_size.0.max(1);
    let keys = args.keys.unwrap_or(10_000.min((256 << 20) / size));
    let mut load = Load {
        popularity: Zipf::new(keys as f64, args.skew)
            .map_err(|_| anyhow::anyhow!("--skew must be 0 or more"))?,
        value: rand::random_iter().take(args.value_size.0 as usize).collect(),
        prefix: format!("chordial-bench/{:08x}/", rand::random::<u32>()),
        args,
        node: node.clone(),
        start: Instant::now(),
        issued: AtomicU64::new(0),
    };
    let batch = (BATCH_BYTES / size).min(4096);
    let batches =
        || (0..keys.div_ceil(batch)).map(|number| number * batch..keys.min((number + 1) * batch));
    output::note(&format!("storing {keys} keys under {}", load.prefix));
    for batch in batches() {
        node.write_many(batch.map(|number| load.put(number)))
            .await
            .into_iter()
            .try_for_each(|put| put.map(drop))?;
    }

    load.start = Instant::now();
    let load = Arc::new(load);
    let workers: JoinSet<_> = (0..load.args.concurrency).map(|_| load.clone().work()).collect();
    let times = workers.join_all().await;
    let elapsed = load.start.elapsed();
    let rows = [(0, "get"), (1, "put")]
        .map(|(kind, name)| row(name, times.iter().map(|both| &both[kind]), elapsed));
    let rows: Vec<_> = rows.into_iter().filter(|row| row.requests > 0).collect();
    out.table(
        &rows,
        ["", "requests", "failed", "per second", "p50 ms", "p99 ms", "p99.9 ms", "max ms"],
        |row| {
            let [p50, p99, p999, max] =
                [row.p50_ms, row.p99_ms, row.p999_ms, row.max_ms].map(|ms| format!("{ms:.2}"));
            [
                row.operation.into(),
                row.requests.to_string(),
                row.failed.to_string(),
                format!("{:.0}", row.per_second),
                p50,
                p99,
                p999,
                max,
            ]
        },
    )?;
    for batch in batches() {
        node.write_many(batch.map(|number| node.delete(load.key(number))))
            .await
            .into_iter()
            .try_for_each(|delete| delete.map(drop))?;
    }
    Ok(())
}

impl Load {
    fn key(&self, number: u64) -> String {
        format!("{}{number}", self.prefix)
    }

    fn put(&self, number: u64) -> chordial::Write<'_> {
        self.node
            .put(self.key(number), &self.value)
            .ttl(self.args.duration.saturating_add(TTL_MARGIN))
    }

    async fn work(self: Arc<Load>) -> [Times; 2] {
        let mut times = [0, 1].map(|_| Times(Histogram::new(2).expect("a valid precision"), 0));
        loop {
            let turn = self.issued.fetch_add(1, Ordering::Relaxed);
            let due = self
                .args
                .rate
                .map_or(Instant::now(), |rate| self.start + Duration::from_secs(turn) / rate);
            if (due.max(Instant::now()) - self.start) >= self.args.duration {
                return times;
            }
            // A request that is late has queued, and that counts. The timer's own lateness does
            // not.
            let mut since = due;
            if due > Instant::now() {
                tokio::time::sleep_until(due).await;
                since = Instant::now();
            }
            let number = rand::rng().sample(self.popularity) as u64 - 1;
            let reads = rand::random_bool(self.args.reads);
            let right = if reads {
                self.node
                    .get(self.key(number))
                    .await
                    .is_ok_and(|entry| entry.is_some_and(|e| e.value == self.value))
            } else {
                self.put(number).await.is_ok()
            };
            let Times(histogram, failed) = &mut times[usize::from(!reads)];
            if right { *histogram += since.elapsed().as_micros() as u64 } else { *failed += 1 }
        }
    }
}

fn row<'a>(
    operation: &'static str,
    times: impl Iterator<Item = &'a Times> + Clone,
    elapsed: Duration,
) -> Row {
    let (all, failed): (Histogram<u64>, u64) =
        (times.clone().map(|times| times.0.clone()).sum(), times.map(|times| times.1).sum());
    let ms = |quantile| all.value_at_quantile(quantile) as f64 / 1000.0;
    let per_second = all.len() as f64 / elapsed.as_secs_f64();
    Row {
        operation,
        requests: all.len() + failed,
        failed,
        per_second,
        p50_ms: ms(0.5),
        p99_ms: ms(0.99),
        p999_ms: ms(0.999),
        max_ms: ms(1.0),
    }
}
