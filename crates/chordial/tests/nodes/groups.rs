//! Groups, touches, announcements, locks and elections.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use chordial::{Bytes, Condition, Cursor, MAX_VALUE, Settings, Ticket};
use futures::{FutureExt, StreamExt, TryStreamExt, future::try_join_all};

use super::*;

const HOUR: Duration = Duration::from_hours(1);

async fn all(keys: impl futures::Stream<Item = chordial::Result<Bytes>>) -> Vec<Bytes> {
    keys.try_collect().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_is_apart_and_in_order() {
    let ring = TestRing::start(3).await.unwrap();
    let (node, group) = (ring.node(0), ring.node(1).group("a/b"));
    for key in ["c", "ab", "", "aa", "b"] {
        group.put(key, key).await.unwrap();
    }
    node.put("b", "plain").await.unwrap();
    node.group("a").put("/bb", "other").await.unwrap();
    group.delete("c").await.unwrap();

    assert_eq!(all(group.keys("")).await, ["", "aa", "ab", "b"]);
    assert_eq!(all(group.keys("a")).await, ["aa", "ab"]);
    assert_eq!(group.get("b").await.unwrap().unwrap().value, "b");
    assert_eq!(all(node.keys("")).await, ["b"]);
    assert_eq!(all(node.groups("a/")).await, ["a/b"]);

    let first = group.page("").limit(3).await.unwrap();
    group.delete("b").await.unwrap();
    let cursor: Cursor = first.next.unwrap().to_string().parse().unwrap();
    let second = group.page("").after(cursor).await.unwrap();
    assert_eq!(
        (first.entries.len(), &second.entries[0].value, second.next),
        (3, &Bytes::from("b"), None)
    );
    assert!(matches!(node.group("").get("k").await, Err(Error::Usage(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_is_all_or_nothing_and_names_what_stood_in_its_way() {
    let node = Node::builder().start().await.unwrap();
    let (group, other) = (node.group("g"), node.group("h"));
    let a = group.put("a", "1").await.unwrap();
    let failed = group.commit([group.put("b", "2"), group.check("a", Condition::Absent)]).await;
    assert!(
        matches!(failed, Err(Error::CheckFailed { key, current }) if key == "a" && current == Some(a.version))
    );

    let large = vec![0; MAX_VALUE];
    for (steps, cause) in [
        (vec![group.put("b", "2"), other.put("c", "3")], "must be in its group"),
        (vec![group.put("b", "2"), node.put("c", "3")], "must be in its group"),
        (vec![group.put("b", "2"), group.delete("b")], "only once"),
        (vec![group.touch("a", HOUR)], "no touch"),
        ((0..1025).map(|number| group.put(number.to_string(), "")).collect(), "at most"),
        (vec![group.put("b", &large), group.put("c", &large)], "at most"),
    ] {
        assert!(group.commit(steps).await.unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert_eq!(all(group.keys("")).await, ["a"]);

    let made = group
        .commit([group.delete("a").if_version(a.version), group.put("b", "2"), group.put("c", "3")])
        .await
        .unwrap();
    let versions: Vec<_> =
        group.list("").await.unwrap().iter().map(|entry| entry.version).collect();
    assert_eq!(versions, [made.version; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_touch_and_an_update_keep_what_they_should() {
    let ring = TestRing::start(3).await.unwrap();
    let node = ring.node(0);
    let put = node.put("key", "1").ttl(HOUR).await.unwrap();
    let mut watch = node.watch("key").await.unwrap();
    watch.next().await;
    assert_eq!(node.touch("key", 3 * HOUR).await.unwrap().version, put.version);
    node.update("key", |_| "2").await.unwrap();

    let change = watch.next().await.unwrap();
    assert_eq!((change.entry.unwrap().value, change.missed), ("2".into(), false));
    let left = node.get("key").await.unwrap().unwrap().ttl.unwrap();
    assert!(2 * HOUR < left && left <= 3 * HOUR, "{left:?}");
    assert!(matches!(
        node.touch("none", HOUR).await,
        Err(Error::ConditionNotMet { current: None })
    ));
    assert!(matches!(
        node.touch("key", HOUR).if_version(put.version).await,
        Err(Error::ConditionNotMet { .. })
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watcher_that_falls_behind_while_the_owner_dies_still_gets_each_change() {
    const CHANGES: usize = 3000;
    let mut ring = TestRing::start(4).await.unwrap();
    let group = ring.client().await.unwrap().group("g");
    group.put("before", "").await.unwrap();
    let mut watch = group.watch().await.unwrap();
    let puts = futures::stream::iter(0..CHANGES)
        .map(|number| group.put("key", number.to_string()).into_future());
    let mut versions: Vec<_> =
        puts.buffer_unordered(32).map_ok(|put| put.version).try_collect().await.unwrap();
    versions.sort();
    let owner = group.lookup().await.unwrap().owner;
    ring.kill(owner.name[1..].parse().unwrap()).await;

    let mut changes = watch.by_ref().filter(|change| std::future::ready(!change.put.is_empty()));
    assert_eq!(changes.next().await.unwrap().put[0].key, "before");
    for version in versions {
        let change = changes.next().await.unwrap();
        assert_eq!((change.put[0].version, change.missed), (version, false));
    }
    assert!(watch.entries().eq(&group.list("").await.unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_announcement_lives_with_its_handle_and_returns_after_a_lapse() {
    let ring = TestRing::start(3).await.unwrap();
    let (client, seen) = (ring.client().await.unwrap(), ring.node(0).group("g"));
    let mut announcement =
        client.group("g").announce("a", "1").ttl(Duration::from_secs(4)).await.unwrap();
    seen.delete("a").await.unwrap();
    announcement.lapsed().await;
    announcement.live().await.unwrap();
    assert_eq!(seen.get("a").await.unwrap().unwrap().value, "1");
    announcement.withdraw().await.unwrap();
    assert_eq!(seen.get("a").await.unwrap(), None);

    let dropped = client.group("g").announce("b", "").ttl(HOUR).await.unwrap();
    let kept = client.group("g").announce("c", "").ttl(HOUR).await.unwrap();
    let mut watch = seen.watch().await.unwrap();
    watch.next().await;
    drop(dropped);
    assert_eq!(watch.next().await.unwrap().deleted, ["b"]);
    client.stop().await.unwrap();
    assert_eq!(watch.next().await.unwrap().deleted, ["c"]);
    assert!(!kept.is_live());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_goes_to_one_at_a_time_in_the_order_of_asking() {
    let ring = TestRing::start(3).await.unwrap();
    let election = ring.node(0).election("lock");
    let mut queue = ring.node(1).group("locks/lock").watch().await.unwrap();
    let first = election.campaign("first").ttl(HOUR).await.unwrap();
    let mut leaders = election.watch().await.unwrap();
    assert_eq!(leaders.next().await.unwrap().unwrap().value, "first");

    let turns = Arc::new(AtomicUsize::new(0));
    let mut waiters = Vec::new();
    for place in 0..6 {
        let (campaign, turns) = (ring.node(place % 3).lock("lock").ttl(HOUR), turns.clone());
        waiters.push(tokio::spawn(async move {
            let lock = campaign.await.unwrap();
            assert_eq!(turns.fetch_add(1, SeqCst), place.saturating_sub(1));
            lock.fence()
        }));
        while queue.entries().count() < place + 2 {
            queue.next().await;
        }
    }
    // One that gives up does not hold up those behind it.
    waiters.remove(0).abort();
    while queue.entries().count() > 6 {
        queue.next().await;
    }
    assert!(first.is_held() && turns.load(SeqCst) == 0);
    let fence = first.fence();
    first.release().await.unwrap();
    let fences = try_join_all(waiters).await.unwrap();
    assert!(fence < fences[0] && fences.is_sorted());
    while leaders.next().await.unwrap().is_some() {}
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_is_cut_off_hears_of_it_before_the_next_has_the_lock() {
    let ring = TestRing::start(3).await.unwrap();
    let held = ring.node(0).lock("lock").ttl(Duration::from_secs(3)).await.unwrap();
    ring.split(&[0]).await.unwrap();
    let next = ring.node(1).lock("lock").await.unwrap();
    assert!(!held.is_held() && held.lost().now_or_never().is_some() && next.fence() > held.fence());
}

#[tokio::test(flavor = "multi_thread")]
async fn identical_instances_found_one_ring_and_a_minority_founds_none() {
    for _ in 0..5 {
        let ticket =
            Ticket::new(Settings::default(), (0..5).map(|_| unused_address()).collect()).unwrap();
        let builder = Node::builder().join(ticket).found_if_new();
        let mut nodes = try_join_all((0..2).map(|_| builder.clone().launch())).await.unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(300), nodes[0].joined()).await.is_err());
        nodes.extend(try_join_all((0..3).map(|_| builder.clone().launch())).await.unwrap());
        try_join_all(nodes.iter().map(Node::joined)).await.unwrap();

        // Two rings would have two lineages.
        let puts =
            try_join_all(nodes.iter().map(|node| node.put("key", "").into_future())).await.unwrap();
        let lineage = |put: &chordial::Written| u128::from(put.version.epoch()) >> 64;
        assert!(puts.iter().all(|put| lineage(put) == lineage(&puts[0])));
        futures::future::join_all(nodes.iter().map(Node::abort)).await;
    }
}
