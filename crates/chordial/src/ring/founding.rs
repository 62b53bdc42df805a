//! Founding the ring of a ticket that was made ahead, exactly once.

use std::time::Instant;

use chordial_core::{Answer, Query};
use itertools::Itertools;

use super::{operator::Operator, snapshot::Ring};
use crate::{
    Error, Member, Result,
    api::caller::Caller,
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
