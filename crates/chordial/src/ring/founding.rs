//! Founding the ring of a ticket that was made ahead, exactly once.

use std::time::Instant;

use chordial_core::{Answer, Query};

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

pub(crate) async fn found(caller: &Caller) -> Result<Member> {
    let start = Instant::now();
    // The ring may have been founded at an address that is slow to answer.
    while start.elapsed() < caller.timeout()
        && !caller.driver().has_tried_the_ticket()
        && !caller.driver().has_ended()
    {
        tokio::time::sleep(POLL).await;
    }
    loop {
        let is_ripe = |ring: &Ring| ring.is_founded() || !ring.waiting().is_empty();
        let ring = match Operator(caller).wait_until(caller.timeout(), is_ripe).await {
            Err(Error::Unsettled(_)) => return Err(Error::NoneWaiting),
            ring => ring?,
        };
        if ring.is_founded() {
            return Err(Error::AlreadyFounded);
        }
        if let Some(founder) = try_to_found(caller, &ring.waiting()).await? {
            return Ok(founder);
        }
        if start.elapsed() > caller.timeout().saturating_add(RESERVATION) {
            return Err(Error::TimedOut);
        }
        tokio::time::sleep(POLL).await;
    }
}

/// `None` if another caller has got to one of the `waiting` nodes first.
async fn try_to_found(caller: &Caller, waiting: &[&Member]) -> Result<Option<Member>> {
    for node in waiting {
        if matches!(caller.ask(node, Query::Reserve(RESERVATION)).await?, Answer::Refused) {
            return Ok(None);
        }
    }
    let agreed = matches!(caller.ask(waiting[0], Query::Found).await?, Answer::Agreed);
    Ok(agreed.then(|| waiting[0].clone()))
}
