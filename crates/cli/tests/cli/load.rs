//! Constant load on a real ring, with every answer recorded and checked.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use chordial::{Entry, Error, Node};
use chordial_sim::history::{self, Effect, Operation};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::task::JoinSet;

use super::*;

const WORKERS: usize = 8;
const AT_A_TIME: usize = 32;
/// Enough for a soak to take each store through many flushes and journals.
const VALUE_BYTES: usize = 2000;
/// Leaves the peers most of a small machine.
const PAUSE: Duration = Duration::from_millis(2);

pub fn key(number: usize) -> String {
    format!("key {number}")
}

/// An operation on a numbered key, unless it was refused.
type Record = Result<(usize, Operation), String>;

struct Shared {
    start: Instant,
    keys: usize,
    values: AtomicU64,
    stop: AtomicBool,
}

pub struct Load {
    shared: Arc<Shared>,
    workers: JoinSet<Vec<Record>>,
}

impl Load {
    /// Gives each of `keys` keys the value 0, then reads and overwrites them through `nodes`.
    pub async fn start(nodes: &[Node], keys: usize) -> Load {
        a_few_at_a_time(keys, |number| nodes[0].put(key(number), "0").into_future()).await;
        let shared = Arc::new(Shared {
            start: Instant::now(),
            keys,
            values: AtomicU64::new(1),
            stop: AtomicBool::new(false),
        });
        let workers = nodes
            .iter()
            .cycle()
            .take(WORKERS.max(nodes.len()))
            .map(|node| shared.clone().work(node.clone()))
            .collect();
        Load { shared, workers }
    }

    /// How many operations have been started.
    pub fn started(&self) -> u64 {
        self.shared.values.load(Relaxed) - 1
    }

    /// Stops, reads every key once more through `node`, and checks each key's history. Returns the
    /// errors of the operations that failed.
    pub async fn finish(self, node: &Node) -> Vec<String> {
        self.shared.stop.store(true, Relaxed);
        let (mut operations, mut failed): (Vec<_>, Vec<_>) =
            self.workers.join_all().await.into_iter().flatten().partition_result();
        let unknown = operations.iter().filter(|(_, operation)| operation.end.is_none()).count();
        failed.extend(std::iter::repeat_n("outcome unknown".to_owned(), unknown));
        let succeeded = operations.len() - unknown;

        let start = self.shared.start.elapsed();
        let entries = a_few_at_a_time(self.shared.keys, |number| node.get(key(number))).await;
        for (number, entry) in entries.into_iter().enumerate() {
            let first = Effect::Write { from: None, to: Some(0) };
            operations.push((
                number,
                Operation { start: Duration::ZERO, end: Some(Duration::ZERO), effect: first },
            ));
            operations.push((
                number,
                Operation { start, end: Some(self.shared.start.elapsed()), effect: read(entry) },
            ));
        }
        if let Some(path) = std::env::var_os("CHORDIAL_TEST_HISTORY") {
            std::fs::write(path, operations.iter().map(json_line).join("\n")).unwrap();
        }
        for (number, history) in operations.into_iter().into_group_map() {
            history::check(&history).unwrap_or_else(|error| panic!("{}: {error}", key(number)));
        }
        println!(
            "{succeeded} operations succeeded, {unknown} had an unknown outcome, {} were refused",
            failed.len() - unknown
        );
        assert!(succeeded > failed.len());
        failed
    }
}

/// The results of `request` for each of `keys` keys. Thousands at once would overload a slow
/// machine, whose peers would then answer pings too late and be taken for dead.
async fn a_few_at_a_time<T, F>(keys: usize, request: impl FnMut(usize) -> F) -> Vec<T>
where
    F: Future<Output = chordial::Result<T>>,
{
    stream::iter(0..keys).map(request).buffered(AT_A_TIME).try_collect().await.unwrap()
}

/// For a checker other than ours. Times are in nanoseconds.
fn json_line((key, Operation { start, end, effect }): &(usize, Operation)) -> Value {
    let (op, value) = match effect {
        Effect::Read(value) => ("get", value),
        Effect::Write { to, .. } => ("put", to),
    };
    let (start, end) = (start.as_nanos(), end.map(|end| end.as_nanos()));
    serde_json::json!({ "key": key, "op": op, "value": value, "start": start, "end": end })
}

fn read(entry: Option<Entry>) -> Effect {
    Effect::Read(entry.map(|entry| entry.json().unwrap()))
}

impl Shared {
    async fn work(self: Arc<Shared>, node: Node) -> Vec<Record> {
        let mut records = Vec::new();
        while !self.stop.load(Relaxed) {
            // Half the load goes to a few keys, so that operations on one key overlap.
            let number = rand::random_range(0..if rand::random() { self.keys } else { 8 });
            let start = self.start.elapsed();
            let value = self.values.fetch_add(1, Relaxed);
            let write = Effect::Write { from: None, to: Some(value) };
            let (result, writes) = if rand::random() {
                (node.put(key(number), format!("{value:VALUE_BYTES$}")).await.map(|_| write), true)
            } else {
                (node.get(key(number)).await.map(read), false)
            };
            records.push(match result {
                Ok(effect) => {
                    Ok((number, Operation { start, end: Some(self.start.elapsed()), effect }))
                }
                Err(Error::OutcomeUnknown) if writes => {
                    Ok((number, Operation { start, end: None, effect: write }))
                }
                Err(error) => Err(error.to_string()),
            });
            tokio::time::sleep(PAUSE).await;
        }
        records
    }
}
