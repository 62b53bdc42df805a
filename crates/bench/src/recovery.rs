//! How soon a testnet's puts are back to normal after a burst, or once one disk has gone bad.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, pin::pin, time::Duration};

use anyhow::{Context, Result};
use chordial::{Node, testing::Slowness};
use chordial_testnet::{Options, Testnet};
use futures::future::try_join_all;
use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{load::key, slow_reads};

const PROBES_PER_SECOND: u32 = 50;
/// A second is normal if no probe fails, and their p90 is within this many times that at rest.
const TOLERANCE: u32 = 3;
/// Recovery is the start of this many normal seconds in a row.
const NORMAL_SECONDS: usize = 5;
const WATCHED_SECONDS: u32 = 25;

pub async fn run(program: &Path) -> Result<()> {
    slow_reads(program).await?;
    tenth_of_a_core(program).await?;
    mass_expiry(program).await?;
    bad_disk(program, "one disk of five takes 500 ms a sync", Duration::from_millis(500)).await?;
    bad_disk(program, "one disk of five hangs", Duration::from_hours(1)).await
}

async fn slow_reads(program: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let library = slow_reads::build(folder.path(), 200).await?;
    let slowed = folder.path().join("slowed");
    fs::write(&slowed, format!("#!/bin/sh\nLD_PRELOAD={library:?} exec {program:?} \"$@\"\n"))?;
    fs::set_permissions(&slowed, fs::Permissions::from_mode(0o700))?;
    let ring = Probed::start(&slowed, 3).await?;
    ring.burst(200_000, 1000, None).await?;
    ring.burst(50_000, 1000, None).await?;
    ring.report("a burst with slow reads").await
}

async fn tenth_of_a_core(program: &Path) -> Result<()> {
    const PERIOD: Duration = Duration::from_millis(200);
    let ring = Probed::start(program, 3).await?;
    let peers = ring.testnet.status().await?.peers;
    let pids = peers.iter().filter_map(|peer| Pid::from_raw(peer.pid? as i32)).collect_vec();
    let signal = |signal| pids.iter().try_for_each(|&pid| kill_process(pid, signal));
    let running = PERIOD / (10 * std::thread::available_parallelism()?.get() as u32);
    let mut burst = pin!(ring.burst(50_000, 100, None));
    // The peers run for a small part of each period, and go on at full speed after the last.
    let starve = async || -> Result<()> {
        signal(Signal::STOP)?;
        sleep(PERIOD - running).await;
        signal(Signal::CONT)?;
        sleep(running).await;
        Ok(())
    };
    loop {
        tokio::select! {
            stored = &mut burst => break stored?,
            starved = starve() => starved?,
        }
    }
    signal(Signal::CONT)?;
    ring.report("a burst on a tenth of a core").await
}

async fn mass_expiry(program: &Path) -> Result<()> {
    let ring = Probed::start(program, 3).await?;
    let expiry = Instant::now() + Duration::from_secs(90);
    ring.burst(1_000_000, 100, Some(expiry)).await?;
    sleep_until(expiry).await;
    ring.report("a million keys expire").await
}

async fn bad_disk(program: &Path, name: &str, disk: Duration) -> Result<()> {
    let ring = Probed::start(program, 5).await?;
    ring.testnet.slow(&["p3"], Slowness { disk, ..Slowness::default() }).await?;
    ring.report(name).await
}

/// A testnet whose puts have been timed at rest.
struct Probed {
    testnet: Testnet,
    client: Node,
    p90_at_rest: Duration,
}

/// What came of the probes of one second.
struct Second {
    median: Duration,
    p90: Duration,
    failed: usize,
}

impl Probed {
    async fn start(program: &Path, peers: usize) -> Result<Probed> {
        let testnet = Testnet::temporary(program, &Options { peers, ..Options::default() }).await?;
        let client = testnet.client().await?;
        let at_rest = probe(&client, 5).await?.into_iter().map(|second| second.p90).sorted();
        Ok(Probed { testnet, client, p90_at_rest: at_rest.as_slice()[2] })
    }

    /// Puts `keys` values of `size` bytes as fast as it can, all to end at `expiry`.
    async fn burst(&self, keys: u64, size: usize, expiry: Option<Instant>) -> Result<()> {
        const BATCH: u64 = 5000;
        let value = vec![b'v'; size];
        for first in (0..keys).step_by(BATCH as usize) {
            let ttl = expiry.map(|expiry| expiry - Instant::now());
            let puts =
                (first..first + BATCH).map(|number| self.client.put(key(number), &value).ttl(ttl));
            let written = self.client.write_many(puts).await;
            written.into_iter().try_for_each(|put| put.map(drop)).context("the burst failed")?;
        }
        Ok(())
    }

    /// Probes from now on, and prints one line of JSON.
    async fn report(&self, name: &str) -> Result<()> {
        let seconds = probe(&self.client, WATCHED_SECONDS).await?;
        let is_normal =
            |second: &Second| second.failed == 0 && second.p90 <= TOLERANCE * self.p90_at_rest;
        let logs = self.testnet.logs(&[""; 0])?.into_iter().map(|(_, log)| fs::read_to_string(log));
        let logs: String = logs.collect::<Result<_, _>>()?;
        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        let result = json!({
            "case": name,
            "normal_from_second": seconds.windows(NORMAL_SECONDS).position(|run| run.iter().all(is_normal)),
            "last_failure_in_second": seconds.iter().rposition(|second| second.failed > 0),
            "has_suspected_a_peer": logs.contains("does not answer"),
            "median_ms": seconds.iter().map(|second| millis(second.median)).collect_vec(),
            "p90_ms_at_rest": millis(self.p90_at_rest),
            "p90_ms": seconds.iter().map(|second| millis(second.p90)).collect_vec(),
        });
        println!("{result}");
        Ok(())
    }
}

/// Starts puts at a steady rate, whether or not the earlier ones have ended.
async fn probe(client: &Node, seconds: u32) -> Result<Vec<Second>> {
    let start = Instant::now();
    let probes = (0..seconds * PROBES_PER_SECOND).map(|number| {
        let client = client.clone();
        tokio::spawn(async move {
            sleep_until(start + Duration::from_secs(number.into()) / PROBES_PER_SECOND).await;
            let asked = Instant::now();
            let has_failed = client.put(format!("probe {number}"), "v").await.is_err();
            (asked.elapsed(), has_failed)
        })
    });
    let probes = try_join_all(probes).await?;
    let second = |probes: &[(Duration, bool)]| {
        let times = probes.iter().map(|&(time, _)| time).sorted().collect_vec();
        Second {
            median: times[times.len() / 2],
            p90: times[times.len() * 9 / 10],
            failed: probes.iter().filter(|&&(_, has_failed)| has_failed).count(),
        }
    };
    Ok(probes.chunks(PROBES_PER_SECOND as usize).map(second).collect())
}
