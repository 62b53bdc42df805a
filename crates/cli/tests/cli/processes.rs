//! Real faults on real processes, under load. Times are printed, never asserted.

use chordial::{Node, Settings};
use chordial_testnet::PeerSpec;
use itertools::Itertools;
use rand::seq::SliceRandom;
use tokio::sync::Mutex;

use super::{
    load::{Load, key},
    *,
};

/// Two of these rings together starve each other on a small machine, until live peers are taken
/// for dead.
pub static ONE_RING_AT_A_TIME: Mutex<()> = Mutex::const_new(());

pub fn names(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(|number| format!("p{number}")).collect()
}

/// One whose requests do not fail merely because the machine is slow.
async fn client(testnet: &Testnet) -> Node {
    testnet.client().await.unwrap().with_timeout(PATIENCE)
}

pub async fn clients(testnet: &Testnet) -> Vec<Node> {
    futures::future::join_all([(); 3].map(|()| client(testnet))).await
}

pub async fn assert_three_copies(testnet: &Testnet, keys: usize) {
    let copies: u64 =
        testnet.wait(PATIENCE).await.unwrap().peers().iter().map(|peer| peer.keys).sum();
    assert_eq!(copies, 3 * keys as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_while_all_peers_are_replaced_by_leaving() {
    let _turn = ONE_RING_AT_A_TIME.lock().await;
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
    let _turn = ONE_RING_AT_A_TIME.lock().await;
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
#[ignore = "takes up to a minute, so it is left to CI"]
async fn answers_stay_right_through_kills_a_pause_a_split_and_a_power_cut() {
    let _turn = ONE_RING_AT_A_TIME.lock().await;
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

    let victims = replicas().await;
    let start = Instant::now();
    testnet.kill(&victims[..2]).await.unwrap();
    nodes[0].get(key(0)).await.unwrap();
    println!("readable {:.2?} after two replicas were killed", start.elapsed());
    testnet.restart(&victims[..2]).await.unwrap();
    testnet.wait(PATIENCE).await.unwrap();

    let owner = replicas().await;
    let start = Instant::now();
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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes up to a minute, so it is left to CI"]
async fn all_keys_remain_when_sixteen_peers_are_killed_and_replaced_one_by_one() {
    let _turn = ONE_RING_AT_A_TIME.lock().await;
    let peers = 16;
    let settings = Settings { repair_delay: Duration::from_millis(200), ..Settings::default() };
    let testnet = Testnet::temporary(PROGRAM, &Options { peers, settings, ..Options::default() })
        .await
        .unwrap();
    let load = Load::start(&[client(&testnet).await], 2000).await;
    for old in names(0..peers) {
        testnet.kill(&[old]).await.unwrap();
        testnet.add(1, &PeerSpec::default()).await.unwrap();
        testnet.wait(PATIENCE).await.unwrap();
    }
    load.finish(&client(&testnet).await).await;
    assert_three_copies(&testnet, 2000).await;
}

#[test]
#[ignore = "waits for disks to count as hung, so it is left to CI"]
fn a_peer_whose_disk_hangs_can_be_stopped_and_says_why_it_cannot_leave() {
    let user = User::with_testnet("--peers 5");
    user.ok("testnet slow p3 p4 --disk 1h");
    user.fails("leave p3", 3, "while its disk hangs");
    user.ok("testnet stop p4");
    user.ok("put key value");
    // By now no table need name it.
    user.ok("testnet slow p3 --disk 2h");
    user.ok("testnet split p3");
    user.ok("testnet heal");
    let has_left = || user.ok("testnet logs p3").contains("left the ring").then_some(());
    wait_for("the leave to go on", has_left);
}
