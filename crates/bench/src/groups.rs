//! What applications do with groups, beside the same on etcd: three members with disks, and one client.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use chordial::{Condition, Group, Lock, Node, Version};
use chordial_testnet::{Options, Testnet};
use futures::{StreamExt, future::try_join_all, stream::BoxStream};
use serde_json::json;

use crate::{
    etcd::Etcd,
    load::{IN_FLIGHT, key, median, value},
};

pub const LISTED: usize = 100;
const WATCHERS: usize = 1000;
const CONTENDERS: usize = 8;
const ROUNDS: usize = 3;
const TIME: Duration = Duration::from_secs(2);

/// A store with groups, or with prefixes that serve as such.
pub trait Coordinator {
    /// What names one write of a key. The default stands for none.
    type Revision: Default;
    type Lock;

    async fn put(&self, group: &str, key: &str, value: &[u8]) -> Result<()>;
    /// Reads all keys with their values, and returns how many there are.
    async fn list(&self, group: &str) -> Result<usize>;
    /// Writes both keys, which must be at this revision, and returns the next.
    async fn transfer(
        &self,
        group: &str,
        keys: &[String; 2],
        from: Self::Revision,
    ) -> Result<Self::Revision>;
    async fn lock(&self, contender: usize) -> Result<Self::Lock>;
    async fn unlock(&self, lock: Self::Lock) -> Result<()>;
    /// Starts `count` watches, and gives one item for each change that reaches each.
    async fn watch(&self, group: &str, count: usize) -> Result<BoxStream<'static, ()>>;
}

impl Coordinator for Node {
    type Revision = Option<Version>;
    type Lock = Lock;

    async fn put(&self, group: &str, key: &str, value: &[u8]) -> Result<()> {
        Ok(self.group(group).put(key, value).await.map(drop)?)
    }

    async fn list(&self, group: &str) -> Result<usize> {
        Ok(self.group(group).list("").await?.len())
    }

    async fn transfer(
        &self,
        group: &str,
        keys: &[String; 2],
        from: Option<Version>,
    ) -> Result<Option<Version>> {
        let (group, unchanged) =
            (self.group(group), from.map_or(Condition::Absent, Condition::Version));
        let puts = keys.each_ref().map(|key| group.put(key, value(0)).condition(unchanged));
        Ok(Some(group.commit(puts).await?.version))
    }

    async fn lock(&self, _: usize) -> Result<Lock> {
        Ok(self.lock("lock").await?)
    }

    async fn unlock(&self, lock: Lock) -> Result<()> {
        Ok(lock.release().await?)
    }

    async fn watch(&self, group: &str, count: usize) -> Result<BoxStream<'static, ()>> {
        let group = self.group(group);
        let watches = try_join_all(std::iter::repeat_n(&group, count).map(Group::watch)).await?;
        let changes = watches.into_iter().map(|watch| watch.into_changes().skip(1).map(drop));
        Ok(futures::stream::select_all(changes).boxed())
    }
}

fn micros(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e6
}

/// The time of each `step` of one caller, in microseconds.
async fn repeat(mut step: impl AsyncFnMut() -> Result<()>) -> Result<Vec<f64>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < TIME {
        let began = Instant::now();
        step().await?;
        times.push(micros(began));
    }
    Ok(times)
}

async fn listings(store: &impl Coordinator) -> Result<Vec<f64>> {
    repeat(async || {
        ensure!(store.list("listed").await? == LISTED);
        Ok(())
    })
    .await
}

async fn transfers(store: &impl Coordinator, teller: usize) -> Result<Vec<f64>> {
    let (keys, mut revision) = ([format!("{teller}a"), format!("{teller}b")], Default::default());
    repeat(async || {
        revision = store.transfer("bank", &keys, std::mem::take(&mut revision)).await?;
        Ok(())
    })
    .await
}

/// From one holder's call to release the lock until the next has it. Each works for a moment, in which
/// the last holder queues again.
async fn handovers(store: &impl Coordinator) -> Result<Vec<f64>> {
    let (released, times) = (Mutex::new(None), Mutex::new(Vec::new()));
    let contend = |contender| {
        let (released, times) = (&released, &times);
        repeat(async move || {
            let lock = store.lock(contender).await?;
            times
                .lock()
                .expect("no panic")
                .extend(released.lock().expect("no panic").take().map(micros));
            tokio::time::sleep(Duration::from_millis(5)).await;
            *released.lock().expect("no panic") = Some(Instant::now());
            store.unlock(lock).await
        })
    };
    try_join_all((0..CONTENDERS).map(contend)).await?;
    Ok(times.into_inner()?)
}

/// From the start of a put until the last of the watchers has it.
async fn fan_outs(store: &impl Coordinator) -> Result<Vec<f64>> {
    let mut changes = store.watch("watched", WATCHERS).await?;
    repeat(async || {
        let new = value(0);
        let (put, heard) = tokio::join!(
            store.put("watched", "key", &new),
            changes.by_ref().take(WATCHERS).count()
        );
        ensure!(heard == WATCHERS);
        put
    })
    .await
}

/// Each figure is a time in microseconds.
async fn round(store: &impl Coordinator) -> Result<BTreeMap<&'static str, f64>> {
    for number in 0..LISTED {
        store.put("listed", &format!("key {number}"), &value(0)).await?;
    }
    let each = |all: Vec<Vec<f64>>| TIME.as_secs_f64() * 1e6 / all.concat().len() as f64;
    Ok(BTreeMap::from([
        ("list", median(listings(store).await?)),
        ("list_64_in_flight", each(try_join_all((0..IN_FLIGHT).map(|_| listings(store))).await?)),
        ("transaction", median(transfers(store, IN_FLIGHT).await?)),
        (
            "transaction_64_in_flight",
            each(try_join_all((0..IN_FLIGHT).map(|teller| transfers(store, teller))).await?),
        ),
        ("lock_handover", median(handovers(store).await?)),
        ("fan_out", median(fan_outs(store).await?)),
    ]))
}

/// How much longer a listing takes once the ring has a million other keys.
async fn crowding(node: &Node) -> Result<f64> {
    let before = median(listings(node).await?);
    for first in (0..1_000_000).step_by(4000) {
        for put in
            node.put_many((first..first + 4000).map(|number| (key(number), value(number)))).await
        {
            put?;
        }
    }
    // The stores compact for a while.
    tokio::time::sleep(5 * TIME).await;
    Ok(median(listings(node).await?) / before)
}

pub async fn run(program: &Path) -> Result<()> {
    let (mut ours, mut theirs, mut crowded) = (Vec::new(), Vec::new(), 0.0);
    for number in 1..=ROUNDS {
        let etcd = Etcd::start().await?.context("this needs `etcd` on the PATH")?;
        theirs.push(round(&etcd.with_leases(CONTENDERS).await?).await?);
        let testnet =
            Testnet::temporary(program, &Options { peers: 3, ..Options::default() }).await?;
        let node = testnet.client().await?;
        ours.push(round(&node).await?);
        if number == ROUNDS {
            crowded = crowding(&node).await?;
        }
    }
    let medians = |figure: &dyn Fn(usize, &str) -> f64| -> BTreeMap<_, _> {
        ours[0]
            .keys()
            .map(|&name| (name, median((0..ROUNDS).map(|round| figure(round, name)))))
            .collect()
    };
    let result = json!({
        "chordial_us": medians(&|round, name| ours[round][name]),
        "etcd_us": medians(&|round, name| theirs[round][name]),
        "times_as_fast": medians(&|round, name| theirs[round][name] / ours[round][name]),
        "list_among_a_million_over_empty": crowded,
    });
    println!("{result}");
    Ok(())
}
