use chordial::{Entry, Id, MAX_KEY, MAX_VALUE, Ownership, Settings};
use futures::{TryStreamExt, future::try_join_all};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn any_bytes_up_to_the_limits_round_trip_and_one_more_is_refused() {
    let ring = TestRing::start(3).await.unwrap();
    let client = ring.client().await.unwrap();
    let largest: Vec<u8> = (0..MAX_VALUE).map(|index| (index % 251) as u8).collect();
    let pairs: [(&[u8], &[u8]); 3] =
        [(b"", b""), (b"a/b%2F\"<script>\x1b[2J\xff", b"\0\xfe"), (&[7; MAX_KEY], &largest)];
    for (key, value) in pairs {
        assert_eq!(client.put(key, value).await.unwrap().copies, 3);
        assert!(ring.node(1).get(key).await.unwrap().unwrap().value == value);
    }
    assert!(matches!(
        client.put([0; MAX_KEY + 1], "").await,
        Err(Error::KeyTooLarge { size: 1025, .. })
    ));
    assert!(matches!(
        client.put("k", vec![0; MAX_VALUE + 1]).await,
        Err(Error::ValueTooLarge { .. })
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_requests_at_once_all_succeed() {
    let ring = TestRing::start(4).await.unwrap();
    let node = ring.node(0).with_timeout(PATIENCE);
    let puts = (0..10_000)
        .map(|number| node.put(number.to_string(), format!("value {number}")).into_future());
    try_join_all(puts).await.unwrap();
    verify(&ring.node(1).with_timeout(PATIENCE), 10_000).await;
    let listed: Vec<_> = ring.node(2).keys("99").try_collect().await.unwrap();
    assert_eq!(listed.len(), 1 + 10 + 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_counter_is_exact_while_peers_join_and_leave() {
    let mut ring = TestRing::start(4).await.unwrap();
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let raise = |(client, stopped): (Node, tokio::sync::watch::Receiver<bool>)| async move {
        let mut raises = 0;
        while !*stopped.borrow() {
            client
                .update("n", |old| {
                    (old.map_or(0, |old| old.json::<u64>().unwrap()) + 1).to_string()
                })
                .await
                .unwrap();
            raises += 1;
        }
        raises
    };
    let clients = try_join_all((0..4).map(|_| ring.client())).await.unwrap();
    let raisers: tokio::task::JoinSet<u64> =
        clients.into_iter().zip(std::iter::repeat(stopped)).map(raise).collect();
    for old in 0..4 {
        ring.add(1).await.unwrap();
        ring.leave(old).await.unwrap();
    }
    stop.send_replace(true);
    let raises: u64 = raisers.join_all().await.into_iter().sum();
    assert_eq!(ring.node(4).get_json::<u64>("n").await.unwrap(), Some(raises));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watcher_sees_each_change_across_handoffs_and_the_expiry() {
    let mut ring = TestRing::start(3).await.unwrap();
    let client = ring.client().await.unwrap();
    let mut watch = client.watch("k").await.unwrap();
    let mut next = async || {
        watch
            .next()
            .await
            .map(|change| (change.entry.map(|entry: Entry| entry.value), change.missed))
            .unwrap()
    };
    assert_eq!(next().await, (None, false));
    for old in 0..3 {
        ring.add(1).await.unwrap();
        ring.leave(old).await.unwrap();
        client.put("k", old.to_string()).await.unwrap();
        assert_eq!(next().await, (Some(old.to_string().into()), false));
    }
    client.put("k", "brief").ttl(Duration::from_millis(50)).await.unwrap();
    assert_eq!([next().await, next().await], [(Some("brief".into()), false), (None, false)]);
}

#[tokio::test]
async fn a_watcher_that_falls_behind_is_told_and_ends_on_the_latest() {
    let node = Node::builder().start().await.unwrap();
    let mut watch = node.watch("k").await.unwrap();
    for number in 0..=1500 {
        node.put("k", number.to_string()).await.unwrap();
    }
    assert!(watch.next().await.unwrap().missed);
    while watch.next().await.unwrap().entry.unwrap().value != "1500" {}
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_reach_the_owner_and_ownership_events_follow_the_keys() {
    let mut ring = TestRing::start(1).await.unwrap();
    fill(ring.node(0), 100).await;
    let mut events = ring.node(0).ownership();
    assert!(matches!(events.next().await, Some(Ownership::Gained(..))));
    assert!(matches!(ring.node(0).call("k", "?").await, Err(Error::NoHandler)));
    ring.add(1).await.unwrap();
    ring.settle().await.unwrap();
    for node in ring.nodes() {
        let mut calls = node.calls();
        let name = node.member().to_string();
        tokio::spawn(async move {
            while let Some(call) = calls.next().await {
                call.answer(name.clone()).unwrap();
            }
        });
    }
    let lost = loop {
        match events.next().await.unwrap() {
            Ownership::Lost(range) if ring.node(1).local_keys(range).next().is_some() => {
                break range;
            }
            _ => {}
        }
    };
    for key in ring.node(1).local_keys(lost) {
        assert!(lost.contains(Id::of(&key)));
        assert_eq!(ring.node(0).call(key, "who?").await.unwrap(), "p1");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_small_side_of_a_split_refuses_and_names_the_missing() {
    let ring = TestRing::start(3).await.unwrap();
    ring.node(0).put("k", "old").await.unwrap();
    ring.split(&[2]).await.unwrap();
    while ring.node(0).put("k", "new").await.is_err() {}
    let refusal = loop {
        match ring.node(2).get("k").await.unwrap_err() {
            Error::TimedOut => {}
            refusal => break refusal.to_string(),
        }
    };
    assert!(
        refusal.contains("p0") && refusal.contains("p1") && refusal.contains("forgotten"),
        "{refusal}"
    );
    assert!(ring.node(2).get_stale("k").await.unwrap().is_some());
    ring.heal().await.unwrap();
    ring.settle().await.unwrap();
    assert_eq!(ring.node(2).get("k").await.unwrap().unwrap().value, "new");
}

#[tokio::test]
async fn a_full_node_refuses_puts_until_there_is_room() {
    let node = Node::builder().capacity(100).start().await.unwrap();
    node.put("big", [0; 100]).await.unwrap();
    assert!(matches!(node.put("small", "x").await, Err(Error::Full)));
    assert!(node.get("big").await.unwrap().is_some());
    node.delete("big").await.unwrap();
    node.put("small", "x").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ring_that_has_shrunk_around_a_missing_peer_counts_its_ranges_as_short() {
    let settings = Settings { repair_delay: Duration::from_millis(100), ..Settings::default() };
    let mut ring = TestRing::start_with(Node::builder().settings(settings), 3).await.unwrap();
    ring.leave(2).await.unwrap();
    ring.settle().await.unwrap();
    assert_eq!(ring.node(0).metrics().under_replicated_ranges, 0);

    ring.add(1).await.unwrap();
    ring.kill(3).await;
    ring.settle().await.unwrap();
    let metrics = ring.node(0).metrics();
    assert!(metrics.owned_ranges > 0);
    assert_eq!(metrics.under_replicated_ranges, metrics.owned_ranges);
}
