//! Revoking, rotating and evicting.

use chordial::{Denial, Grant, Rights};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_revoked_ticket_loses_its_watch_and_a_member_that_joined_with_it_stays() {
    let admin = Node::builder().start().await.unwrap();
    let ticket = admin.issue_ticket("fleet", Grant::new(Rights::Join)).await.unwrap();
    let member = Node::builder().join(ticket.clone()).start().await.unwrap();
    let second = Node::builder().join(member.ticket()).start().await.unwrap();
    assert!(member.ticket().to_string().starts_with("chordial2"));
    let client = Node::builder().client(ticket.clone()).start().await.unwrap();
    let mut watch = client.watch("k").await.unwrap();
    watch.next().await.unwrap();

    admin.revoke("fleet").await.unwrap();
    admin.put("k", "after").await.unwrap();
    while let Some(change) = watch.next().await {
        assert_eq!(change.entry, None);
    }
    assert!(matches!(client.get("k").await, Err(Error::Denied(Denial::Revoked))));
    assert!(matches!(
        Node::builder().client(ticket).start().await,
        Err(Error::Denied(Denial::Revoked))
    ));
    assert_eq!(second.settled(PATIENCE).await.unwrap().peers().len(), 3);
    assert_eq!(member.put("k", "v").await.unwrap().copies, 3);
    assert!(matches!(admin.revoke("first").await, Err(Error::Usage(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_evicted_peer_that_does_not_obey_is_shut_out_with_the_ticket_that_it_came_with() {
    let ring = TestRing::start(3).await.unwrap();
    let admin = ring.node(0);
    let (old, named) = (admin.ticket(), admin.issue_ticket("ops", Grant::ALL).await.unwrap());
    let rogue = Node::builder().join(named.clone()).obey_faults().start().await.unwrap();
    admin.wait_until(PATIENCE, |ring| ring.is_settled() && ring.peers().len() == 4).await.unwrap();
    fill(admin, 50).await;
    rogue.cut_off(&rogue.member(), &[admin.member()]).await.unwrap();

    let new = admin.evict(&rogue.member()).await.unwrap().ticket;
    assert!(matches!(rogue.ended().await, Err(Error::Evicted)));
    for ticket in [&old, &named] {
        assert!(matches!(
            Node::builder().join(ticket.clone()).start().await,
            Err(Error::Denied(Denial::Revoked))
        ));
    }
    admin.wait_until(PATIENCE, |ring| ring.is_settled() && ring.peers().len() == 3).await.unwrap();
    let spared = Node::builder().client(old.clone()).start().await.unwrap();
    verify(&spared, 50).await;
    assert!(matches!(spared.rotate().await, Err(Error::Denied(_))));

    let newest = Node::builder().client(new).start().await.unwrap().rotate().await.unwrap();
    assert!(matches!(spared.ended().await, Err(Error::Denied(Denial::Revoked))));
    verify(&Node::builder().join(newest).start().await.unwrap(), 50).await;
}
