//! What takes minutes or a stalled link to show, brought about from the inside.

use std::time::Duration;

use chordial_core::{Condition, Id, Op, Query, Record, Stored, Write};

use crate::{Node, testing::TestRing};

const TIMEOUT: Duration = Duration::from_secs(10);

#[tokio::test]
async fn idle_links_are_let_go_and_made_again_without_a_failed_write() {
    let ring = TestRing::start(3).await.unwrap();
    let node = ring.node(0);
    let ticket = node.ticket().with_addresses(node.member().addresses.clone());
    let client = Node::builder().client(ticket).start().await.unwrap();
    client.put("k", "v").await.unwrap();
    for _ in 0..10 {
        let puts = futures::future::try_join_all(
            (0..50).map(|key| ring.node(1).put([key], "v").into_future()),
        );
        let sweeps = async {
            node.caller().driver().with(|state, now| {
                for _ in 0..6 {
                    state.sweep(now);
                }
                assert_eq!(state.links.dialable().count(), 0);
                assert!(state.links.has_identity(client.member().id));
            });
        };
        let (puts, ()) = tokio::join!(puts, sweeps);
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
    let put = Op::Write(Write { stored, condition: Condition::Always });

    // Nothing is written to the link while the state is locked.
    client.caller().driver().with(|state, now| {
        for _ in 0..3000 {
            state.core.request(now, Id::of(b"k"), put.clone(), TIMEOUT);
        }
        state.flush(now);
        let full = state.links.current(to).unwrap().queued();
        assert!((16 << 20..17 << 20).contains(&full), "{full}");
        state.core.query(now, to, Query::LimitTransfers(None), TIMEOUT);
        state.flush(now);
        assert!(state.links.current(to).unwrap().queued() > full);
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
