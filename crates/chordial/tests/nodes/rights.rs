//! Every right against every operation.

use chordial::{Denial, Grant, Id, Rights, Setting};
use futures::{FutureExt, TryStreamExt, future::LocalBoxFuture};

use super::*;

type Call<'a> = LocalBoxFuture<'a, chordial::Result<()>>;

fn call<'a, T>(call: impl IntoFuture<Output = chordial::Result<T>> + 'a) -> Call<'a> {
    async { call.await.map(drop) }.boxed_local()
}

/// Each with the least right that it takes. All are about keys, groups and locks that start with `start`.
fn on_keys<'a>(node: &'a Node, start: &'a str) -> Vec<(&'static str, Rights, Call<'a>)> {
    let group = move || node.group(start);
    let hour = Duration::from_secs(3600);
    vec![
        ("put", Rights::Write, call(node.put(start, "v"))),
        ("touch", Rights::Write, call(node.touch(start, hour))),
        ("update", Rights::Write, call(node.update(start, |_| "w"))),
        (
            "put_many",
            Rights::Write,
            call(node.put_many([(start, "v")]).map(|mut all| all.remove(0))),
        ),
        ("trace_put", Rights::Write, call(node.trace_put(start, "v"))),
        (
            "call",
            Rights::Write,
            call(node.call(start, "?").map(|answer| match answer {
                Err(Error::NoHandler) => Ok(()),
                other => other.map(drop),
            })),
        ),
        ("get", Rights::Read, call(node.get(start))),
        ("get_stale", Rights::Read, call(node.get_stale(start))),
        ("get_many", Rights::Read, call(node.get_many([start]).map(|mut all| all.remove(0)))),
        ("trace_get", Rights::Read, call(node.trace_get(start))),
        ("watch", Rights::Read, call(node.watch(start))),
        ("keys", Rights::Read, call(node.keys(start).try_collect::<Vec<_>>())),
        ("page", Rights::Read, call(node.page(start, Id::MIN, 5, true))),
        ("groups", Rights::Read, call(node.groups(start).try_collect::<Vec<_>>())),
        ("delete", Rights::Write, call(node.delete(start))),
        ("group put", Rights::Write, call(async move { group().put("k", "v").await })),
        ("group touch", Rights::Write, call(async move { group().touch("k", hour).await })),
        ("commit", Rights::Write, call(async move { group().commit([group().delete("k")]).await })),
        ("announce", Rights::Write, call(async move { group().announce("a", "v").await })),
        ("group get", Rights::Read, call(async move { group().get("k").await })),
        ("list", Rights::Read, call(async move { group().list("").await })),
        ("group watch", Rights::Read, call(async move { group().watch().await })),
        ("watch_key", Rights::Read, call(async move { group().watch_key("k").await })),
        ("lock", Rights::Write, call(async move { node.lock(start).await?.release().await })),
        ("leader", Rights::Read, call(async move { node.election(start).leader().await })),
    ]
}

fn on_the_ring<'a>(
    node: &'a Node,
    peer: &'a chordial::Member,
) -> Vec<(&'static str, Rights, Call<'a>)> {
    vec![
        ("lookup", Rights::Observe, call(node.lookup("any"))),
        ("trace", Rights::Observe, call(node.trace("any"))),
        ("audit", Rights::Observe, call(node.audit())),
        ("inspect", Rights::Observe, call(node.inspect(peer))),
        ("weight", Rights::Admin, call(node.set_weight(peer, 1.0))),
        ("throttle", Rights::Admin, call(node.limit_transfers(peer, None))),
        ("cut_off", Rights::Admin, call(node.cut_off(peer, &[]))),
        (
            "forget",
            Rights::Admin,
            call(async { node.forget(&node.ring().await?.plan_forget(None)?).await }),
        ),
        ("set", Rights::Admin, call(node.set(Setting::Throttle(None)))),
        ("issued", Rights::Admin, call(node.issued())),
        (
            "issue and revoke",
            Rights::Admin,
            call(async {
                node.issue_token("brief", Grant::ALL).await?;
                node.revoke("brief").await
            }),
        ),
    ]
}

/// A client with a ticket, the same through a peer, and a member's handle with a token.
async fn holders(ring: &TestRing, name: &str, grant: Grant) -> [Node; 3] {
    let admin = ring.node(0);
    let ticket = admin.issue_ticket(name, grant.clone()).await.unwrap();
    let token = admin.issue_token(&format!("{name} token"), grant).await.unwrap();
    let client = Node::builder().client(ticket.to_string().parse().unwrap()).start().await.unwrap();
    [client.via(ring.node(1).member()), client, ring.node(2).with_token(&token).await.unwrap()]
}

#[tokio::test(flavor = "multi_thread")]
async fn each_right_allows_its_operations_and_no_other() {
    let ring = TestRing::start(3).await.unwrap();
    let peer = ring.node(1).member();
    for held in Rights::ALL {
        for node in holders(&ring, &held.to_string(), Grant::new(held)).await {
            for (name, needed, call) in
                on_keys(&node, "k").into_iter().chain(on_the_ring(&node, &peer))
            {
                match call.await {
                    Ok(()) if held >= needed => {}
                    Err(Error::Denied(Denial::Lacks(_))) if held < needed => {}
                    other => panic!("{name} with the right to {held}: {other:?}"),
                }
            }
            if held < Rights::Admin {
                for order in
                    [call(node.remove(&peer)), call(node.evict(&peer)), call(node.rotate())]
                {
                    assert!(matches!(order.await, Err(Error::Denied(_))));
                }
            }
        }
    }
    for held in Rights::ALL {
        let ticket = ring
            .node(0)
            .issue_ticket(&format!("joining with {held}"), Grant::new(held))
            .await
            .unwrap();
        match Node::builder().join(ticket).start().await {
            Ok(joined) if held >= Rights::Join => joined.leave().await.unwrap(),
            Err(Error::Denied(Denial::Lacks(Rights::Join))) if held < Rights::Join => {}
            other => panic!("joining with the right to {held}: {other:?}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_outside_a_prefix_is_served_or_named() {
    let ring = TestRing::start(3).await.unwrap();
    let (admin, secrets) = (ring.node(0), ring.node(0).group("secrets"));
    for _ in 0..20 {
        admin.put("secret", "v").await.unwrap();
        admin.put("app/hot", "v").await.unwrap();
        secrets.put("app/in a secret group", "v").await.unwrap();
        secrets.get("app/in a secret group").await.unwrap();
    }
    let hottest = async |node: &Node| {
        node.ring()
            .await
            .unwrap()
            .hottest()
            .into_iter()
            .map(|hot| hot.key.unwrap_or_default())
            .collect::<Vec<_>>()
    };
    assert!(hottest(admin).await.contains(&"secret".into()));
    for node in holders(&ring, "observer", Grant::new(Rights::Observe)).await {
        assert_eq!(hottest(&node).await, [""; 0]);
    }
    let holders = holders(&ring, "app", Grant::new(Rights::Write).within("app/")).await;
    for node in &holders {
        assert_eq!(node.keys("").try_collect::<Vec<_>>().await.unwrap(), ["app/hot"]);
        assert!(node.groups("").try_collect::<Vec<_>>().await.unwrap().is_empty());
        assert_eq!(
            node.stale_entries("").map_ok(|entry| entry.key).try_collect::<Vec<_>>().await.unwrap(),
            ["app/hot"]
        );
        assert!(node.stale_group_entries("").try_collect::<Vec<_>>().await.unwrap().is_empty());
        assert_eq!(hottest(node).await, ["app/hot"]);
    }
    for node in &holders {
        for (name, _, call) in on_keys(node, "app/k") {
            call.await.unwrap_or_else(|error| panic!("{name}: {error}"));
        }
        for (name, _, call) in on_keys(node, "secret") {
            assert!(matches!(call.await, Err(Error::Denied(Denial::OutsidePrefix))), "{name}");
        }
    }
}
