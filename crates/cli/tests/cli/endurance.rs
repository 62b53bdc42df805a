//! Long runs on real processes. They read Linux's `/proc`, and are meant for a release build.

use std::sync::{Arc, Mutex};

use chordial::{Error, Node, testing::Slowness};
use chordial_testnet::PeerSpec;
use futures::future::try_join_all;
use hdrhistogram::Histogram;
use itertools::Itertools;
use rand::seq::IndexedRandom;
use tokio::{task::JoinSet, time::sleep};

use super::{
    load::Load,
    processes::{assert_three_copies, clients, names},
    *,
};

/// A process's own resident MiB, without its mapped files.
fn resident(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    kib.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

async fn pids(testnet: &Testnet) -> Vec<u32> {
    testnet.status().await.unwrap().peers.iter().filter_map(|peer| peer.pid).collect()
}

const MEASURES: [&str; 5] =
    ["MiB resident", "descriptors", "views", "MiB on disk", "MiB resident in the steady peer"];

/// The [`MEASURES`], of all peers together but for the last.
async fn footprint(testnet: &Testnet, steady: u32) -> [u64; 5] {
    let pids = pids(testnet).await;
    let ring = testnet.wait(PATIENCE).await.unwrap();
    let descriptors = |pid| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64;
    [
        pids.iter().copied().map(resident).sum(),
        pids.iter().map(descriptors).sum(),
        ring.range_count() as u64,
        ring.peers().iter().map(|peer| peer.disk).sum::<u64>() >> 20,
        resident(steady),
    ]
}

/// One fault on one or two of `peers`, from its start to its end.
async fn disturb(testnet: &Testnet, peers: &mut Vec<String>) -> chordial_testnet::Result<()> {
    let victims = peers.sample(&mut rand::rng(), rand::random_range(1..=2)).cloned().collect_vec();
    let lasts = Duration::from_millis(rand::random_range(0..6000));
    match rand::random_range(0..7) {
        0 => {
            testnet.kill(&victims).await?;
            sleep(lasts).await;
            testnet.restart(&victims).await
        }
        1 => {
            testnet.stop(&victims).await?;
            sleep(lasts).await;
            testnet.restart(&victims).await
        }
        2 => {
            testnet.pause(&victims)?;
            sleep(lasts).await;
            testnet.resume(&victims)
        }
        3 => {
            testnet.split(&victims).await?;
            sleep(lasts).await;
            testnet.heal().await
        }
        kind @ (4 | 5) => {
            let up_to = |millis| Duration::from_millis(rand::random_range(50..millis));
            let slowness = if kind == 4 {
                Slowness { disk: up_to(2000), ..Slowness::default() }
            } else {
                Slowness { delay: up_to(1200), rate: Some(2 << 20), ..Slowness::default() }
            };
            testnet.slow(&victims, slowness).await?;
            sleep(3 * lasts).await;
            testnet.heal().await
        }
        _ => {
            testnet.leave(&victims).await?;
            peers.retain(|peer| !victims.contains(peer));
            peers.extend(testnet.add(victims.len(), &PeerSpec::default()).await?);
            Ok(())
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes half an hour or more"]
async fn soak() {
    const PERIOD: Duration = Duration::from_mins(5);
    /// Journals fill by what is written, so on a slow machine a period lasts until it has had these.
    const OPERATIONS: u64 = 180_000;
    let testnet = testnet(16).await;
    let nodes = clients(&testnet).await;
    let load = Load::start(&nodes, 5000).await;
    // A slow leak shows only in a peer that is never restarted.
    let steady = pids(&testnet).await[0];
    let mut peers = names(1..16);
    let mut means = Vec::new();
    for period in 1..=6 {
        let start = Instant::now();
        let mut samples = Vec::new();
        while start.elapsed() < PERIOD || load.started() < period * OPERATIONS {
            disturb(&testnet, &mut peers).await.unwrap();
            testnet.wait(PATIENCE).await.unwrap();
            sleep(Duration::from_secs(5)).await;
            samples.push(footprint(&testnet, steady).await);
        }
        let mean = [0, 1, 2, 3, 4].map(|measure| {
            samples.iter().map(|sample| sample[measure]).sum::<u64>() / samples.len() as u64
        });
        let figures =
            mean.iter().zip(MEASURES).map(|(mean, name)| format!("{mean} {name}")).join(", ");
        println!("period {period}: {} faults, {figures}", samples.len());
        means.push(mean);
    }
    load.finish(&nodes[0]).await;
    assert_three_copies(&testnet, 5000).await;
    // Caches and journals take the first two periods to fill.
    for (measure, name) in MEASURES.iter().enumerate() {
        let [middle, end] =
            [2, 4].map(|period| means[period][measure] + means[period + 1][measure]);
        assert!(4 * end <= 5 * middle, "{name} grew from {} to {}", middle / 2, end / 2);
    }
}

/// How the puts of a flood have ended. Each has a key of its own, its number.
#[derive(Default)]
struct Tally {
    acknowledged: Vec<u64>,
    /// Some of those that were refused.
    refused: Vec<u64>,
    errors: std::collections::BTreeMap<String, u64>,
    busy: u64,
}

async fn put(node: Node, number: u64, tally: Arc<Mutex<Tally>>) {
    let result = node.put(number.to_le_bytes(), [0; 100]).await;
    let mut tally = tally.lock().unwrap();
    match result {
        Ok(_) => tally.acknowledged.push(number),
        Err(Error::Busy) => {
            tally.busy += 1;
            if tally.busy.is_multiple_of(1000) {
                tally.refused.push(number);
            }
        }
        Err(error) => *tally.errors.entry(error.to_string()).or_default() += 1,
    }
}

/// The most puts a second that the ring takes from clients who wait for their answers.
async fn sustainable_rate(nodes: &[Node]) -> u64 {
    const SECONDS: u64 = 5;
    let start = Instant::now();
    let work = |node: Node| async move {
        let mut puts = 0;
        while start.elapsed().as_secs() < SECONDS {
            node.put(rand::random::<[u8; 9]>(), [0; 100]).await.unwrap();
            puts += 1;
        }
        puts
    };
    let workers: JoinSet<u64> = nodes.iter().cycle().take(2048).cloned().map(work).collect();
    workers.join_all().await.into_iter().sum::<u64>() / SECONDS
}

/// The median and the 99th percentile, in microseconds, of a second of puts made one at a time.
/// One that is refused is timed until a later try succeeds.
async fn latency(node: &Node) -> [u64; 2] {
    let mut times = Histogram::<u64>::new(2).unwrap();
    let start = Instant::now();
    while start.elapsed().as_secs() < 1 {
        let asked = Instant::now();
        while node.put("probe", [0; 100]).await.is_err() {}
        times += asked.elapsed().as_micros() as u64;
    }
    [0.5, 0.99].map(|quantile| times.value_at_quantile(quantile))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes two minutes and all of the machine"]
async fn ten_times_the_sustainable_load_evicts_no_peer_and_loses_nothing() {
    const SECONDS: u64 = 60;
    let testnet = testnet(8).await;
    let nodes = try_join_all([(); 4].map(|()| testnet.client())).await.unwrap();
    let pids = pids(&testnet).await;
    let rate = sustainable_rate(&nodes).await;
    println!("sustainable: {rate} puts a second; at rest {:?} µs", latency(&nodes[0]).await);
    let epochs = async || {
        let locations =
            try_join_all((0..2000u32).map(|key| nodes[0].lookup(key.to_le_bytes()))).await;
        locations.unwrap().iter().map(|location| location.epoch).collect_vec()
    };
    let epochs_before = epochs().await;

    let tally = Arc::<Mutex<Tally>>::default();
    let start = Instant::now();
    let mut offered = 0;
    let mut peaks = [[0; 2]; 6];
    // A task that the runtime has not started has made no call yet.
    let unstarted = || tokio::runtime::Handle::current().metrics().global_queue_depth();
    while start.elapsed().as_secs() < SECONDS {
        let due = 10 * rate * start.elapsed().as_millis() as u64 / 1000;
        // In slices, so that a generator that falls behind shows as a lower rate.
        let slice = offered..due.min(offered + rate / 4);
        offered = slice.end;
        for number in slice {
            tokio::spawn(put(nodes[number as usize % nodes.len()].clone(), number, tally.clone()));
        }
        let peak = &mut peaks[(start.elapsed().as_secs() / 10).min(5) as usize];
        peak[0] = peak[0].max(Arc::strong_count(&tally).saturating_sub(unstarted()) as u64);
        peak[1] = pids.iter().copied().map(resident).fold(peak[1], u64::max);
        sleep(Duration::from_millis(5)).await;
    }
    wait_for("the last call", || (unstarted() == 0).then_some(()));
    let ended = Instant::now();
    println!("offered {:.0} puts a second", offered as f64 / start.elapsed().as_secs_f64());
    println!("peak of [calls that wait, a peer's MiB] in each ten seconds: {peaks:?}");
    while ended.elapsed().as_secs() < 8 {
        let after = ended.elapsed();
        println!("from {after:.1?} after: {:?} µs", latency(&nodes[0]).await);
    }

    wait_for("the last put", || (Arc::strong_count(&tally) == 1).then_some(()));
    let Tally { acknowledged, refused, errors, busy } = std::mem::take(&mut *tally.lock().unwrap());
    println!("{} acknowledged, {busy} busy, and {errors:?}", acknowledged.len());
    assert!(busy > acknowledged.len() as u64, "that was no overload");
    // Dropping a replica, even for a moment, takes a new epoch.
    assert!(epochs().await == epochs_before);
    assert!(peaks.iter().all(|&[_, peer]| peer < 256));
    for (numbers, applied) in [(acknowledged, true), (refused, false)] {
        for numbers in numbers.chunks(100_000) {
            let entries =
                nodes[0].get_many(numbers.iter().map(|number| number.to_le_bytes())).await;
            assert!(entries.into_iter().all(|entry| entry.unwrap().is_some() == applied));
        }
    }
}
