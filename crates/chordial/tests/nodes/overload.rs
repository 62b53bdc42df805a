//! More than a node will take, from its own application and from strangers.

use std::task::Poll;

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
use futures::{AsyncReadExt, AsyncWriteExt, future::poll_fn};

use super::*;

#[tokio::test]
async fn requests_past_the_queue_are_busy_and_not_applied() {
    let node = Node::builder().start().await.unwrap();
    let client = Node::builder().client(node.ticket()).start().await.unwrap();
    let patient = client.with_timeout(Duration::MAX);
    // Reads fill the window and the queue, since a slow machine can only make them late.
    let mut reads: Vec<_> = (0..4096 + 65_536).map(|_| Box::pin(patient.get("k"))).collect();
    // Unconstrained, so that nothing else runs, and all of it happens before a read can end.
    let overfill = async {
        for read in &mut reads {
            assert!(futures::poll!(read).is_pending());
        }
        let mut put = patient.put("k", "v").into_future();
        // A refusal yields once.
        assert!(futures::poll!(&mut put).is_pending());
        assert!(matches!(futures::poll!(put), Poll::Ready(Err(Error::Busy))));
        assert!(futures::poll!(reads.last_mut().unwrap()).is_pending());
    };
    tokio::task::unconstrained(overfill).await;

    // The last in the queue gets its turn once those before it have gone.
    let last = reads.pop().unwrap();
    drop(reads);
    assert_eq!(last.await.unwrap(), None);
    assert_eq!(node.metrics().keys, 0);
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
    let protocol = b"\x13/multistream/1.0.0\n\x0c/chordial/2\n";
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
