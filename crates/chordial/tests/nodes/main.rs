//! Real nodes on loopback, through the public API.

mod charter;
mod data;
mod disk;
mod fixture;
mod groups;
mod hidden;
mod joining;
mod links;
mod overload;
mod rights;

use std::time::Duration;

use chordial::{Error, Node, libp2p::Multiaddr, testing::TestRing};

const PATIENCE: Duration = Duration::from_secs(60);

fn address(text: &str) -> Multiaddr {
    text.parse().unwrap()
}

/// A TCP address on loopback where nothing listens, and that no other test's node is given.
fn unused_address() -> Multiaddr {
    let host = std::net::Ipv4Addr::new(
        127,
        rand::random_range(1..255),
        rand::random(),
        rand::random_range(1..255),
    );
    let port = std::net::TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().port();
    address(&format!("/ip4/{host}/tcp/{port}"))
}

async fn fill(node: &Node, keys: usize) {
    let puts = node
        .put_many((0..keys).map(|number| (number.to_string(), format!("value {number}"))))
        .await;
    for put in puts {
        put.unwrap();
    }
}

async fn verify(node: &Node, keys: usize) {
    for (number, entry) in
        node.get_many((0..keys).map(|number| number.to_string())).await.into_iter().enumerate()
    {
        assert_eq!(entry.unwrap().unwrap().value, format!("value {number}"));
    }
}
