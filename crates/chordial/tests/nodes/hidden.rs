//! Peers that nobody can dial, since they announce an address where nothing listens.

use chordial::{
    Builder, Member,
    libp2p::{SwarmBuilder, identity::Keypair, noise, tcp, yamux},
    ring::Ring,
};
use futures::{StreamExt, future::try_join_all};

use super::*;

fn hidden(public: &Node, name: &str) -> Builder {
    Node::builder().join(public.ticket()).name(name).announce(unused_address())
}

async fn whole(node: &Node, peers: usize) -> Ring {
    node.wait_until(PATIENCE, |ring| ring.is_settled() && ring.peers().len() == peers)
        .await
        .unwrap()
}

/// The peer through which `from` reaches `to`.
async fn relay_between(from: &Node, to: &Node) -> Member {
    let relay = |ring: &Ring| {
        let from = ring.peers().into_iter().find(|peer| peer.member.id == from.member().id)?;
        Some(from.relayed.into_iter().find(|link| link.peer.id == to.member().id)?.through)
    };
    relay(&from.wait_until(PATIENCE, |ring| relay(ring).is_some()).await.unwrap()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn hidden_peers_are_full_members_and_clients_reach_them() {
    let public = Node::builder().name("public").start().await.unwrap();
    let peers =
        try_join_all(["a", "b", "c"].map(|name| hidden(&public, name).start())).await.unwrap();
    let ring = whole(&public, 4).await;
    assert!(
        ring.peers().iter().all(|peer| peer.hidden == (peer.name != "public") && peer.share > 0.0)
    );
    assert!(ring.warnings()[0].contains("hangs on public"));
    assert_eq!(relay_between(&peers[0], &peers[1]).await.name, "public");
    assert_eq!(peers[0].ticket().addresses()[0], public.member().addresses[0]);

    let client = Node::builder().client(peers[0].ticket()).start().await.unwrap();
    fill(&client, 200).await;
    verify(&peers[2], 200).await;
    let large = vec![7; chordial::MAX_VALUE];
    client.via(peers[1].member()).put("large", &large).await.unwrap();
    assert!(peers[0].get("large").await.unwrap().unwrap().value == large);

    let traces = try_join_all((0..200u8).map(|key| peers[0].trace([key]))).await.unwrap();
    assert!(traces.iter().any(|trace| trace.to_string().contains("relayed by public")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_leaves_without_a_failed_write() {
    let first = Node::builder().start().await.unwrap();
    let second = Node::builder().join(first.ticket()).start().await.unwrap();
    let peers =
        try_join_all(["a", "b", "c"].map(|name| hidden(&first, name).start())).await.unwrap();
    assert!(whole(&first, 5).await.warnings().is_empty());

    let relay = relay_between(&peers[0], &peers[1]).await;
    let relay = if relay.id == first.member().id { first } else { second };
    let writer = peers[0].with_timeout(PATIENCE);
    let write = async {
        loop {
            fill(&writer, 20).await;
        }
    };
    let leave = async {
        relay.leave().await.unwrap();
        whole(&peers[1], 4).await
    };
    tokio::select! { _ = write => {}, _ = leave => {} }
    assert_ne!(relay_between(&peers[0], &peers[1]).await.id, relay.member().id);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_applications_swarm_that_listens_nowhere_is_a_member() {
    let public = Node::builder().start().await.unwrap();
    let keypair = Keypair::generate_ed25519();
    let (attached, behaviour) = Node::builder().join(public.ticket()).attach(&keypair).unwrap();
    let builder = SwarmBuilder::with_existing_identity(keypair).with_tokio();
    let builder =
        builder.with_tcp(tcp::Config::new(), noise::Config::new, yamux::Config::default).unwrap();
    tokio::spawn(builder.with_behaviour(|_| behaviour).unwrap().build().count());
    let other = hidden(&public, "other").start().await.unwrap();
    whole(&attached, 3).await;
    assert_eq!(relay_between(&attached, &other).await.id, public.member().id);
    fill(&other, 50).await;
    verify(&attached, 50).await;
}
