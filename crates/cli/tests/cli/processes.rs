//! Real faults on real processes, under load. Times are printed, never asserted.

use chordial::{Node, Settings};
use chordial_testnet::PeerSpec;
use itertools::Itertools;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{
    load::{Load, key},
    *,
};

fn names(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(|number| format!("p{number}")).collect()
}

async fn clients(testnet: &Testnet) -> Vec<Node> {
    futures::future::try_join_all([(); 3].map(|()| testnet.client())).await.unwrap()
}

async fn assert_three_copies(testnet: &Testnet, keys: usize) {
    let copies: u64 =
        testnet.wait(PATIENCE).await.unwrap().peers().iter().map(|peer| peer.keys).sum();
    assert_eq!(copies, 3 * keys as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_while_all_peers_are_replaced_by_leaving() {
    let testnet = testnet(8).await;
    let nodes = clients(&testnet).await;
    let load = Load::start(&nodes, 5000).await;
    testnet.add(8, &PeerSpec::default()).await.unwrap();
    testnet.leave(&names(0..8)).await.unwrap();
    assert_eq!(load.finish(&nodes[0]).await, [""; 0]);
    assert_three_copies(&testnet, 5000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_in_a_rolling_restart() {
    let testnet = testnet(5).await;
    let nodes = clients(&testnet).await;
    let load = Load::start(&nodes, 1000).await;
    for name in names(0..5) {
        testnet.restart(&[&name]).await.unwrap();
        nodes[0]
            .wait_until(PATIENCE, |ring| {
                ring.peers().iter().any(|peer| peer.name == name && peer.ready)
            })
            .await
            .unwrap();
    }
    assert_eq!(load.finish(&nodes[0]).await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_stay_right_through_kills_a_pause_a_split_and_a_power_cut() {
    let testnet = testnet(8).await;
    let nodes = clients(&testnet).await;
    let load = Load::start(&nodes, 1000).await;
    let replicas = async || {
        nodes[0]
            .lookup(key(0))
            .await
            .unwrap()
            .replicas
            .iter()
            .map(|peer| peer.name.clone())
            .collect_vec()
    };

    let (victims, start) = (replicas().await, Instant::now());
    testnet.kill(&victims[..2]).await.unwrap();
    nodes[0].get(key(0)).await.unwrap();
    println!("readable {:.2?} after two replicas were killed", start.elapsed());
    testnet.restart(&victims[..2]).await.unwrap();
    testnet.wait(PATIENCE).await.unwrap();

    let (owner, start) = (replicas().await, Instant::now());
    testnet.pause(&owner[..1]).unwrap();
    nodes[0].get(key(0)).await.unwrap();
    println!("served {:.2?} after the owner was paused", start.elapsed());
    testnet.resume(&owner[..1]).unwrap();
    testnet.wait(PATIENCE).await.unwrap();

    testnet.split(&replicas().await[..2]).await.unwrap();
    nodes[0].wait_until(PATIENCE, |ring| !ring.is_settled()).await.unwrap();
    testnet.heal().await.unwrap();
    testnet.wait(PATIENCE).await.unwrap();

    let mut all = names(0..8);
    testnet.kill(&all).await.unwrap();
    all.shuffle(&mut rand::rng());
    for name in all {
        testnet.restart(&[name]).await.unwrap();
    }
    assert_three_copies(&testnet, 1000).await;
    load.finish(&nodes[0]).await;
}

async fn replace_by_killing(peers: usize) {
    let settings = Settings { repair_delay: Duration::from_millis(200), ..Settings::default() };
    let testnet = Testnet::temporary(PROGRAM, &Options { peers, settings, ..Options::default() })
        .await
        .unwrap();
    let load = Load::start(&[testnet.client().await.unwrap()], 2000).await;
    for old in names(0..peers) {
        testnet.kill(&[old]).await.unwrap();
        testnet.add(1, &PeerSpec::default()).await.unwrap();
        testnet.wait(PATIENCE).await.unwrap();
    }
    load.finish(&testnet.client().await.unwrap()).await;
    assert_three_copies(&testnet, 2000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn all_keys_remain_when_sixteen_peers_are_killed_and_replaced_one_by_one() {
    replace_by_killing(16).await;
}

/// Resident MiB and open descriptors, summed over the running peers.
async fn footprint(testnet: &Testnet) -> (u64, usize) {
    let pids = testnet.status().await.unwrap().peers.into_iter().filter_map(|peer| peer.pid);
    pids.fold((0, 0), |(kib, descriptors), pid| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let open = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        (kib + resident.trim().trim_end_matches(" kB").parse::<u64>().unwrap(), descriptors + open)
    })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes half an hour, and reads Linux's /proc"]
async fn soak() {
    let testnet = testnet(16).await;
    let (nodes, start) = (clients(&testnet).await, Instant::now());
    let (load, mut peers, mut reports) = (Load::start(&nodes, 5000).await, names(0..16), 0);
    while start.elapsed() < Duration::from_secs(30 * 60) {
        let victims =
            peers.sample(&mut rand::rng(), rand::random_range(1..=2)).cloned().collect_vec();
        let lasts = tokio::time::sleep(Duration::from_millis(rand::random_range(0..6000)));
        match rand::random_range(0..5) {
            0 => {
                (
                    testnet.kill(&victims).await.unwrap(),
                    lasts.await,
                    testnet.restart(&victims).await.unwrap(),
                )
                    .0
            }
            1 => {
                (
                    testnet.stop(&victims).await.unwrap(),
                    lasts.await,
                    testnet.restart(&victims).await.unwrap(),
                )
                    .0
            }
            2 => {
                (testnet.pause(&victims).unwrap(), lasts.await, testnet.resume(&victims).unwrap()).0
            }
            3 => {
                (testnet.split(&victims).await.unwrap(), lasts.await, testnet.heal().await.unwrap())
                    .0
            }
            _ => {
                testnet.leave(&victims).await.unwrap();
                peers.retain(|peer| !victims.contains(peer));
                peers.extend(testnet.add(victims.len(), &PeerSpec::default()).await.unwrap());
            }
        }
        let ring = testnet.wait(PATIENCE).await.unwrap();
        tokio::time::sleep(Duration::from_secs(5)).await;
        if start.elapsed().as_secs() / 180 >= reports {
            let ((kib, descriptors), disk) =
                (footprint(&testnet).await, ring.peers().iter().map(|peer| peer.disk).sum::<u64>());
            let (views, minutes) =
                (nodes[0].ring().await.unwrap().range_count(), start.elapsed().as_secs() / 60);
            println!(
                "minute {minutes}: {} MiB resident, {descriptors} descriptors, {views} views, {} MiB on disk",
                kib >> 10,
                disk >> 20
            );
            reports += 1;
        }
    }
    load.finish(&nodes[0]).await;
    assert_three_copies(&testnet, 5000).await;
}
