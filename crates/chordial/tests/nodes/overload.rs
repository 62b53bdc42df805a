//! More than a node will take, from its own application and from strangers.

use chordial::libp2p::{
    Transport,
    core::{
        Endpoint,
        muxing::{StreamMuxerBox, StreamMuxerExt},
        transport::{DialOpts, PortUse},
        upgrade::Version,
    },
    identity::Keypair,
    noise, tcp, yamux,
};
use futures::{
    AsyncReadExt, AsyncWriteExt,
    future::{join_all, poll_fn},
};

use super::*;

#[tokio::test]
async fn requests_past_the_queue_are_busy_and_not_applied() {
    let node = Node::builder().start().await.unwrap();
    let client = Node::builder().client(node.ticket()).start().await.unwrap();
    let patient = client.with_timeout(PATIENCE);
    // Unconstrained, so that all of them are made before the first can end.
    let mut puts: Vec<_> =
        (0..70_000).map(|key| patient.put(key.to_string(), "v").into_future()).collect();
    let start = async {
        for put in &mut puts {
            assert!(futures::poll!(put).is_pending());
        }
    };
    tokio::task::unconstrained(start).await;

    let results = join_all(puts).await;
    let (taken, refused) = results.split_at(4096 + 65_536);
    assert!(taken.iter().all(Result::is_ok));
    assert!(refused.iter().all(|put| matches!(put, Err(Error::Busy))));
    assert_eq!(node.metrics().keys, taken.len() as u64);
}

/// A libp2p connection to `node`, from a peer with no ticket.
async fn connect_as_stranger(node: &Node) -> StreamMuxerBox {
    let noise = noise::Config::new(&Keypair::generate_ed25519()).unwrap();
    let tcp = tcp::tokio::Transport::default().upgrade(Version::V1);
    let mut transport = tcp.authenticate(noise).multiplex(yamux::Config::default()).boxed();
    let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
    transport.dial(node.member().addresses[0].clone(), options).unwrap().await.unwrap().1
}

/// Sends `bytes` on a new stream, and returns all that comes back, unless the connection ends.
async fn exchange(connection: &mut StreamMuxerBox, bytes: &[u8]) -> Option<Vec<u8>> {
    let mut stream = poll_fn(|cx| connection.poll_outbound_unpin(cx)).await.ok()?;
    let talk = async {
        let mut answer = Vec::new();
        stream.write_all(bytes).await.ok()?;
        stream.close().await.ok()?;
        stream.read_to_end(&mut answer).await.ok()?;
        Some(answer)
    };
    tokio::select! {
        answer = talk => answer,
        _ = poll_fn(|cx| connection.poll_unpin(cx)) => None,
    }
}

#[tokio::test]
async fn a_stranger_gets_one_byte_and_cannot_keep_its_connection() {
    let node = Node::builder().start().await.unwrap();
    let client = Node::builder().client(node.ticket()).start().await.unwrap();
    let mut stranger = connect_as_stranger(&node).await;
    let protocol = b"\x13/multistream/1.0.0\n\x0c/chordial/1\n";
    let answer = exchange(&mut stranger, &[&protocol[..], &[7; 1000]].concat()).await;
    assert_eq!(answer.unwrap(), [&protocol[..], &[1]].concat());

    // Each new stream restarts libp2p's idle timeout.
    let linger = async {
        while exchange(&mut stranger, protocol).await.is_some() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(PATIENCE, linger).await.expect("the node keeps the connection");
    assert_eq!(node.metrics().links, 1);
    fill(&client, 10).await;
}
