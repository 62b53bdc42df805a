//! The one workload that every contender gets.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

pub const KEYS: u64 = 20_000;
pub const VALUE_BYTES: usize = 100;
pub const IN_FLIGHT: usize = 64;

pub fn key(number: u64) -> [u8; 8] {
    number.to_be_bytes()
}

/// Each key has a value of its own, so that a read can be verified.
pub fn value(number: u64) -> [u8; VALUE_BYTES] {
    std::array::from_fn(|index| key(number)[index % 8] ^ index as u8)
}

/// Something that can be asked, at one of its nodes, to get or put a numbered key.
pub trait Contender: Send + Sync + 'static {
    fn nodes(&self) -> usize;
    fn keys(&self) -> u64 {
        KEYS
    }

    /// Says whether the right value came back.
    fn get(&self, node: usize, number: u64) -> impl Future<Output = bool> + Send;
    /// Says whether it was stored.
    fn put(&self, node: usize, number: u64) -> impl Future<Output = bool> + Send;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Get,
    Put,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// Requests that succeeded.
    pub per_second: f64,
    pub median_us: f64,
    pub failed: u64,
}

/// Keeps `in_flight` requests going for `time`, each for a random key from a random node.
pub async fn measure<C: Contender>(
    contender: &Arc<C>,
    op: Op,
    in_flight: usize,
    time: Duration,
) -> Sample {
    let start = Instant::now();
    let work = |contender: Arc<C>| async move {
        let mut times = Histogram::<u64>::new(2).expect("a valid precision");
        let mut failed = 0;
        let mut asked = Instant::now();
        while asked - start < time {
            let node = rand::random_range(0..contender.nodes());
            let number = rand::random_range(0..contender.keys());
            let right = match op {
                Op::Get => contender.get(node, number).await,
                Op::Put => contender.put(node, number).await,
            };
            let took = std::mem::replace(&mut asked, Instant::now());
            if right { times += (asked - took).as_nanos() as u64 } else { failed += 1 }
        }
        (times, failed)
    };
    let results =
        (0..in_flight).map(|_| work(contender.clone())).collect::<JoinSet<_>>().join_all().await;
    let times: Histogram<u64> = results.iter().map(|(times, _)| times.clone()).sum();
    Sample {
        per_second: times.len() as f64 / start.elapsed().as_secs_f64(),
        median_us: times.value_at_quantile(0.5) as f64 / 1000.0,
        failed: results.iter().map(|(_, failed)| failed).sum(),
    }
}

/// One contender's results in one round.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    pub get: Sample,
    pub put: Sample,
    /// One request at a time.
    pub single_get: Sample,
    pub single_put: Sample,
}

/// Warms up until connections and caches are in place, then measures.
pub async fn round<C: Contender>(contender: C, time: Duration) -> Round {
    let contender = Arc::new(contender);
    measure(
        &contender,
        Op::Get,
        IN_FLIGHT,
        time.max(Duration::from_millis(contender.nodes() as u64 * 60)),
    )
    .await;
    Round {
        get: measure(&contender, Op::Get, IN_FLIGHT, time).await,
        single_get: measure(&contender, Op::Get, 1, time / 2).await,
        put: measure(&contender, Op::Put, IN_FLIGHT, time).await,
        single_put: measure(&contender, Op::Put, 1, time / 2).await,
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
