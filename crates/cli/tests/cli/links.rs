//! Real processes on links that are far, narrow or few.

use std::io::{BufRead, BufReader};

use chordial::{Node, testing::Slowness};
use futures::{TryStreamExt, future::try_join_all};

use super::*;

/// Writes and reads `count` keys, all at once.
async fn use_keys(client: &Node, count: usize) {
    let keys = || (0..count).map(|number| format!("key {number}"));
    assert!(
        client
            .put_many(keys().map(|key| (key.clone(), key)))
            .await
            .into_iter()
            .all(|put| put.unwrap().copies == 3)
    );
    for (key, entry) in keys().zip(client.get_many(keys()).await) {
        assert_eq!(entry.unwrap().unwrap().value, key);
    }
}

#[test]
#[ignore = "takes up to a minute, so it is left to CI"]
fn a_testnet_with_latency_and_a_slow_peer_serves_every_key_and_heals() {
    let user = User::with_testnet("--peers 3 --latency 40ms");
    let slowest_hop = || {
        let hops = (0..8).map(|key| user.json(&format!("trace key{key} --via p0"))["hops"].clone());
        let times = hops.flat_map(|hops| hops.as_array().unwrap().clone());
        times.map(|hop| hop["ms"].as_f64().unwrap()).fold(0.0, f64::max)
    };
    assert!(slowest_hop() >= 40.0);
    user.ok("testnet slow p1 p2 --delay 300ms --rate 4Mbit --disk 20ms");
    user.write(
        "keys",
        (0..30).map(|key| format!("{{\"key\":\"{key}\",\"value\":\"v\"}}\n")).collect::<String>(),
    );
    assert_eq!(user.json("import keys")["imported"], 30);
    assert_eq!(user.ok("keys").lines().count(), 30);
    assert!(slowest_hop() >= 340.0);
    user.ok("testnet heal");
    user.ok("testnet wait");
    user.fails("testnet slow p1", 2, "--delay");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes up to a minute, so it is left to CI"]
async fn a_client_on_a_narrow_line_moves_more_than_its_timeout_would_allow() {
    let testnet = testnet(3).await;
    let line =
        Slowness { rate: Some(150_000), delay: Duration::from_millis(50), ..Slowness::default() };
    let client =
        Node::builder().client(testnet.ticket().unwrap()).slow(line).start().await.unwrap();
    // Each takes 14 s, and they go in opposite directions.
    let value = vec![7; 2 << 20];
    testnet.client().await.unwrap().put("down", &value).await.unwrap();
    let mut large = std::pin::pin!(futures::future::join(
        client.put("up", &value).into_future(),
        client.entries("down").try_collect::<Vec<_>>(),
    ));
    tokio::select! {
        biased;
        _ = &mut large => panic!("small requests have waited for the large ones"),
        () = async { for _ in 0..3 { use_keys(&client, 20).await; } } => {}
    }
    let (up, listed) = large.await;
    assert_eq!(up.unwrap().copies, 3);
    assert!(listed.unwrap()[0].value == value);
}

#[tokio::test(flavor = "multi_thread")]
async fn peers_with_fewer_links_than_neighbours_serve_every_request() {
    let options = Options { peers: 14, memory: true, max_links: Some(10), ..Options::default() };
    let testnet = Testnet::temporary(PROGRAM, &options).await.unwrap();
    let client = testnet.client().await.unwrap();
    let peers = client.ring().await.unwrap().peers();
    let through = |member| {
        let via = client.via(member);
        tokio::spawn(async move { use_keys(&via, 20).await })
    };
    try_join_all(peers.into_iter().map(|peer| through(peer.member))).await.unwrap();

    let joiner =
        Node::builder().join(testnet.ticket().unwrap()).max_links(8).start().await.unwrap();
    use_keys(&joiner, 200).await;
    assert!(joiner.metrics().links <= 8);
}

#[test]
fn a_watch_says_that_it_has_lost_the_ring_and_that_it_is_back() {
    let user = User::with_testnet("--peers 1");
    user.ok("put k v");
    let mut watch = user.spawn("watch k --json");
    let lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut changes = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut next =
        || changes.next().map(|change| (change["value"] == "v", change["stale"] == true));
    assert_eq!(next(), Some((true, false)));
    user.ok("testnet kill p0");
    assert_eq!(next(), Some((true, true)));
    user.ok("testnet restart p0");
    assert_eq!(next(), Some((true, false)));
}
