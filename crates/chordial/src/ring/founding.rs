//! Founding the ring of a ticket that was made ahead, exactly once.

use std::{collections::BTreeMap, time::Instant};

use chordial_core::{Answer, Query};
use itertools::Itertools;

use super::{operator::Operator, snapshot::Ring};
use crate::{
    Error, Id, Member, Result,
    api::caller::Caller,
    clock,
    timings::{POLL, RESERVATION},
};

impl Ring {
    /// The nodes that are waiting for their ring, in the same order for everyone who asks.
    fn waiting(&self) -> Vec<&Member> {
        let waiting = self.survey.reports.values().filter(|report| report.routing.placing);
        waiting.map(|report| &self.members[&report.peer]).collect()
    }
}

/// The ring may have been founded at an address that is slow to answer.
async fn try_the_ticket(caller: &Caller) {
    let (start, driver) = (Instant::now(), caller.driver());
    while start.elapsed() < caller.timeout()
        && !driver.has_tried_the_ticket()
        && !driver.has_ended()
    {
        tokio::time::sleep(POLL).await;
    }
}

/// Returns once this node, which waits to join, has met its ring or has founded it.
///
/// Any two majorities of the ticket's addresses share a node, and that promises itself to one founder at a time.
pub(crate) async fn found_if_new(caller: &Caller) {
    let driver = caller.driver();
    try_the_ticket(caller).await;
    while !driver.has_met_the_ring() && !driver.has_ended() {
        let (found, addresses) = driver.nodes_at_the_ticket();
        if 2 * found.len() > addresses {
            // All ask in one order, so that one of them gets through.
            let nodes = found
                .into_iter()
                .chain([driver.me()])
                .sorted_by_key(|node| node.peer)
                .dedup()
                .collect_vec();
            if let Ok(Some(_)) =
                try_to_found(caller, &nodes.iter().collect_vec(), &driver.me()).await
            {
                return;
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

pub(crate) async fn found(caller: &Caller) -> Result<Member> {
    let start = Instant::now();
    try_the_ticket(caller).await;
    loop {
        let is_ripe = |ring: &Ring| ring.is_founded() || !ring.waiting().is_empty();
        let ring = match Operator(caller).wait_until(caller.timeout(), is_ripe).await {
            Err(Error::Unsettled(_)) => return Err(Error::NoneWaiting),
            ring => ring?,
        };
        if ring.is_founded() {
            return Err(Error::AlreadyFounded);
        }
        if let Some(founder) = try_to_found(caller, &ring.waiting(), ring.waiting()[0]).await? {
            return Ok(founder);
        }
        if start.elapsed() > caller.timeout().saturating_add(RESERVATION) {
            return Err(Error::TimedOut);
        }
        tokio::time::sleep(POLL).await;
    }
}

/// `None` if another caller has got to one of the `waiting` nodes first.
async fn try_to_found(
    caller: &Caller,
    waiting: &[&Member],
    founder: &Member,
) -> Result<Option<Member>> {
    for node in waiting {
        if matches!(caller.ask(node, Query::Reserve(RESERVATION)).await?, Answer::Refused) {
            return Ok(None);
        }
    }
    let agreed = matches!(caller.ask(founder, Query::Found).await?, Answer::Agreed);
    Ok(agreed.then(|| founder.clone()))
}

pub(crate) async fn found_together(caller: &Caller, peers: &[(String, Vec<Id>)]) -> Result<()> {
    let start = Instant::now();
    let mut members = BTreeMap::new();
    while !peers.iter().all(|(name, _)| members.contains_key(name)) {
        if start.elapsed() > caller.timeout() {
            return Err(caller.driver().no_ring());
        }
        tokio::time::sleep(POLL).await;
        members.extend(
            caller.driver().linked().into_iter().map(|member| (member.name.clone(), member)),
        );
    }
    let plan =
        peers.iter().map(|(name, positions)| (members[name].peer, positions.clone())).collect();
    let order = Query::FoundTogether(clock::generation(), rand::random(), plan);
    // One after another, so that two do not dial each other at once.
    for (name, _) in peers {
        if matches!(caller.ask(&members[name], order.clone()).await?, Answer::Refused) {
            return Err(Error::AlreadyFounded);
        }
    }
    Ok(())
}
