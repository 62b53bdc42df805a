use chordial::{Refusal, Settings, Ticket};
use data_encoding::BASE32_NOPAD_NOCASE;

use super::*;

#[tokio::test]
async fn a_joiner_waits_for_a_peer_that_is_not_up_yet_and_so_does_its_first_put() {
    let place = unused_address();
    let ticket = Ticket::new(Settings::default(), vec![place.clone()]).unwrap();
    let early = Node::builder().join(ticket.clone()).launch().await.unwrap();
    let refused = early.with_timeout(Duration::from_millis(200)).put("k", "v").await;
    assert!(matches!(refused, Err(Error::NoRing { .. })));

    let late = Node::builder().join(ticket.clone()).listen(place).launch().await.unwrap();
    let client = Node::builder().client(ticket).start().await.unwrap();
    let (founded, put) = tokio::join!(client.init(), early.put("k", "v").into_future());
    assert_eq!(founded.unwrap().id, late.member().id);
    put.unwrap();
    early.joined().await.unwrap();
    assert!(matches!(client.init().await, Err(Error::AlreadyFounded)));
}

#[tokio::test]
async fn a_ticket_works_with_dead_addresses_in_it_and_without_the_founder() {
    let mut ring = TestRing::start(3).await.unwrap();
    fill(ring.node(0), 50).await;
    let ticket = ring.node(0).ticket();
    ring.leave(0).await.unwrap();
    let ticket =
        ticket.with_addresses([unused_address()].into_iter().chain(ticket.addresses().to_vec()));
    verify(&Node::builder().join(ticket).start().await.unwrap(), 50).await;
}

#[tokio::test]
async fn another_rings_ticket_and_a_wrong_secret_get_their_own_errors() {
    let node = Node::builder().start().await.unwrap();
    let other = Node::builder().start().await.unwrap();
    let foreign = other.ticket().with_addresses(node.member().addresses.clone());
    let joined = Node::builder().join(foreign).start().await;
    assert!(matches!(joined, Err(Error::Refused { reason: Refusal::OtherRing, .. })));

    // The secret comes after the eight bytes of the ring's id, and a checksum comes last.
    let digits = node.ticket().to_string().split_off("chordial1".len());
    let mut bytes = BASE32_NOPAD_NOCASE.decode(digits.as_bytes()).unwrap();
    bytes.truncate(bytes.len() - 4);
    bytes[8] ^= 1;
    bytes.extend(&blake3::hash(&bytes).as_bytes()[..4]);
    let forged: Ticket =
        format!("chordial1{}", BASE32_NOPAD_NOCASE.encode(&bytes)).parse().unwrap();
    let joined = Node::builder().client(forged).start().await;
    assert!(matches!(joined, Err(Error::Refused { reason: Refusal::WrongSecret, .. })));
    assert_eq!((node.ring().await.unwrap().peers().len(), node.metrics().links), (1, 0));
}

#[tokio::test]
async fn a_client_with_no_ring_to_talk_to_fails_and_says_where_it_looked() {
    let place = unused_address();
    let ticket = Ticket::new(Settings::default(), vec![place.clone()]).unwrap();
    assert!(
        Node::builder()
            .client(ticket)
            .start()
            .await
            .unwrap_err()
            .to_string()
            .contains(&place.to_string())
    );
}

#[tokio::test]
async fn the_last_peer_refuses_to_leave_and_goes_on_serving() {
    let node = Node::builder().start().await.unwrap();
    fill(&node, 10).await;
    assert!(matches!(node.leave().await, Err(Error::LastPeer)));
    verify(&node, 10).await;
    node.stop().await.unwrap();
    node.leave().await.unwrap();
}

#[tokio::test]
async fn dropping_the_last_handle_hands_the_data_over() {
    let settings = Settings { replicas: 1, ..Settings::default() };
    let first = Node::builder().settings(settings).start().await.unwrap();
    let second = Node::builder().join(first.ticket()).start().await.unwrap();
    fill(&first, 100).await;
    drop(first);
    second.wait_until(PATIENCE, |ring| ring.is_settled() && ring.peers().len() == 1).await.unwrap();
    verify(&second, 100).await;
}

#[tokio::test]
async fn a_dead_peer_is_replaced_by_one_of_the_same_name() {
    let mut ring = TestRing::start(3).await.unwrap();
    let before = ring.settle().await.unwrap().peers().remove(1);
    ring.kill(1).await;
    ring.settle().await.unwrap();
    let heir = Node::builder().join(ring.node(0).ticket()).name("p1").replace("p1").start().await;
    let after = heir.unwrap().settled(PATIENCE).await.unwrap().peers().remove(1);
    assert!(after.member.id != before.member.id && after.positions == before.positions);
}

#[tokio::test]
async fn a_client_that_has_just_been_launched_can_found_the_ring() {
    let place = unused_address();
    let ticket = Ticket::new(Settings::default(), vec![place.clone()]).unwrap();
    let node = Node::builder().join(ticket.clone()).listen(place).launch().await.unwrap();
    let client = Node::builder().client(ticket).launch().await.unwrap();
    assert_eq!(client.with_timeout(PATIENCE).init().await.unwrap().id, node.member().id);
}

#[tokio::test]
async fn a_memory_peer_on_quic_is_succeeded_by_one_with_its_name_and_address() {
    let quic = address("/ip4/127.0.0.1/udp/0/quic-v1");
    let first = Node::builder().listen(quic.clone()).start().await.unwrap();
    let second = |place| Node::builder().join(first.ticket()).name("b").listen(place).start();
    let old = second(quic).await.unwrap();
    first.wait_until(PATIENCE, |ring| ring.is_settled() && ring.peers().len() == 2).await.unwrap();
    fill(&first, 20).await;
    old.abort().await;
    let new = second(old.member().addresses[0].clone()).await.unwrap();
    new.settled(PATIENCE).await.unwrap();
    verify(&new, 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_stops_under_its_own_load_leaves_no_write_in_doubt() {
    let ring = TestRing::start(3).await.unwrap();
    let node = ring.node(0).with_timeout(PATIENCE);
    let write = async |key: u8| loop {
        if let Err(error) = node.put([key], "v").await {
            break error;
        }
    };
    let (ended, stopped) = tokio::join!(futures::future::join_all((0..32).map(write)), node.stop());
    stopped.unwrap();
    assert!(ended.iter().all(|error| matches!(error, Error::Stopped)), "{ended:?}");
}

#[tokio::test]
async fn only_a_node_under_test_obeys_an_order_to_fail() {
    let node = Node::builder().start().await.unwrap();
    let client = Node::builder().client(node.ticket()).start().await.unwrap();
    let error = client.cut_off(&node.member(), &[client.member()]).await.unwrap_err();
    assert!(matches!(error, Error::NotUnderTest(_)), "{error}");
    client.put("still", "served").await.unwrap();
}
