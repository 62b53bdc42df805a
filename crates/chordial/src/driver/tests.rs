//! What takes minutes or a stalled link to show, brought about from the inside.

use std::time::Duration;

use chordial_core::{Condition, Id, Lane, Op, Query, Record, Stored, Write, wire::decode};

use crate::{
    Denial, Grant, Node, Rights,
    testing::TestRing,
    wire::{self, Content, Frame},
};

const TIMEOUT: Duration = Duration::from_secs(10);

#[tokio::test]
async fn links_are_retired_and_made_again_without_a_failed_write() {
    let ring = TestRing::start(3).await.unwrap();
    for _ in 0..10 {
        let puts = futures::future::try_join_all(
            (0..50).map(|key| ring.node(1).put([key], vec![0; 50_000]).into_future()),
        );
        let retiring = async {
            ring.node(0).caller().driver().with(|state, now| {
                for peer in state.links.members().map(|member| member.peer).collect::<Vec<_>>() {
                    state.links.retire_all(peer, now);
                    state.core.on_link_retired(now, peer);
                }
            });
        };
        let (puts, ()) = tokio::join!(puts, retiring);
        assert!(puts.unwrap().iter().all(|put| put.copies == 3));
    }
}

#[tokio::test]
async fn a_link_that_is_full_of_requests_still_takes_what_keeps_the_ring_going() {
    let peer = Node::builder().start().await.unwrap();
    let client = Node::builder().client(peer.ticket()).start().await.unwrap();
    client.put("k", "the view is cached now").await.unwrap();
    let to = peer.member().peer;
    let stored = Some(Stored { record: Record::new(b"k", &[0; 16 << 10]), ttl: None });
    let put = Op::Write(Write::new(stored, Condition::Always));

    // Nothing is written to the link while the state is locked.
    client.caller().driver().with(|state, now| {
        for _ in 0..3000 {
            state.core.request(now, Id::of(b"k"), put.clone(), TIMEOUT);
        }
        state.flush(now);
        let link = state.links.current(to).unwrap().clone();
        let queued = |lane| link.outbox.lock().queued(lane);
        assert!((16 << 20..17 << 20).contains(&queued(Some(Lane::Small))));
        let ready = queued(None);
        state.core.query(now, to, Query::LimitTransfers(None), TIMEOUT);
        state.flush(now);
        assert!((ready + 1..1 << 20).contains(&queued(None)));
    });
}

#[tokio::test]
async fn a_peer_is_not_blamed_while_our_own_link_to_it_gets_no_turn() {
    let peer = Node::builder().start().await.unwrap();
    let client = Node::builder().client(peer.ticket()).start().await.unwrap();
    let to = peer.member().peer;
    client.caller().driver().with(|state, start| {
        state.core.probe(start, to);
        for tenths in 0..50 {
            let now = start + Duration::from_millis(100) * tenths;
            state.on_timeout(now);
            state.flush(now);
        }
        assert!(state.links.current(to).is_some());
    });
}

#[tokio::test]
async fn a_relay_passes_nothing_between_clients_or_to_a_node_that_it_has_not_admitted() {
    let relay = Node::builder().start().await.unwrap();
    let client = || Node::builder().client(relay.ticket()).start();
    let (sender, other) = tokio::try_join!(client(), client()).unwrap();
    let stranger = Node::builder().start().await.unwrap();
    let driver = sender.caller().driver();
    for receiver in [other, stranger] {
        let id = driver
            .with(|state, now| state.open_circuit(now, relay.member().id, receiver.member().peer))
            .unwrap();
        assert!(driver.with(|state, _| state.send_segment(id, Content::Bytes(0, "hello".into()))));
        let answer =
            std::future::poll_fn(|cx| driver.with(|state, _| state.circuits.poll_take(id, cx, 1)));
        assert!(answer.await.is_err());
    }
    assert!(!relay.caller().driver().read(|state| state.has_relayed));
}

#[tokio::test]
async fn raw_frames_from_a_client_that_may_only_read_change_nothing() {
    let ring = TestRing::start(3).await.unwrap();
    ring.node(0).put("k", "v").await.unwrap();
    let ticket = ring.node(0).issue_ticket("reader", Grant::new(Rights::Read)).await.unwrap();
    let client = Node::builder().client(ticket).start().await.unwrap();
    let (victim, other) = (ring.node(0), ring.node(1).member());
    client.inspect(&victim.member()).await.unwrap();
    let state = async || {
        let epochs = victim
            .inspect(&victim.member())
            .await
            .unwrap()
            .ranges
            .into_iter()
            .map(|held| (held.epoch, held.keys));
        (
            epochs.collect::<Vec<_>>(),
            victim.caller().driver().charter(),
            victim.find("p1").await.unwrap(),
        )
    };
    let before = state().await;

    // One of every message that there is.
    let samples = include_str!("../../../core/src/wire/golden.hex").lines();
    let messages = samples
        .filter_map(|hex| decode(&data_encoding::HEXLOWER.decode(hex.as_bytes()).ok()?).ok());
    let moved = wire::Contact { addresses: Vec::new(), changes: 1000, ..other.to_wire() };
    let others = [
        Frame::Contact(Box::new(moved)),
        Frame::Denied(Denial::Evicted),
        Frame::TurnedAway(decode(&[99, 2, 3]).unwrap()),
    ];
    client.caller().driver().with(|state, _| {
        let link = state.links.current(victim.member().peer).unwrap();
        for frame in messages.map(Frame::Message).chain(others) {
            link.send(&frame);
        }
    });
    client.inspect(&victim.member()).await.unwrap();
    assert!(victim.metrics().counters.denied_requests > 50);
    assert!(before == state().await && victim.ring().await.unwrap().is_settled());
}
