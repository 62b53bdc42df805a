//! Alone in its process, since it counts that process's descriptors.

use chordial::{Error, Node, libp2p::Multiaddr};

fn descriptors() -> usize {
    std::fs::read_dir("/dev/fd").unwrap().count()
}

#[tokio::test]
async fn a_hundred_restarts_on_one_port_leave_no_task_or_descriptor() {
    let folder = tempfile::tempdir().unwrap();
    let before = descriptors();
    let mut places: Vec<Multiaddr> = ["/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1"]
        .map(|any| any.parse().unwrap())
        .into();
    for round in 0..100 {
        let builder = places.into_iter().fold(Node::builder(), chordial::Builder::listen);
        let node = builder.data(folder.path()).start().await.unwrap();
        places = node.member().addresses.clone();
        node.put("round", [round]).await.unwrap();
        node.stop().await.unwrap();
        assert!(matches!(node.get("round").await, Err(Error::Stopped)));
        tokio::task::yield_now().await;
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
        assert_eq!(descriptors(), before);
    }
}
