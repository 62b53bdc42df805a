//! Founding the ring of a ticket that was made ahead, exactly once.

use std::time::{Duration, Instant};

use chordial_core::{Answer, Query};

use super::{Ring, manage::POLL};
use crate::{Error, Member, Node, Result};

/// How long waiting nodes keep to one founder's choice, should its maker die.
const RESERVATION: Duration = Duration::from_secs(10);

impl Ring {
    /// The nodes that are waiting for their ring, in the same order for everyone who asks.
    fn waiting(&self) -> Vec<&Member> {
        let waiting = self.survey.reports.values().filter(|report| report.routing.placing);
        waiting.map(|report| &self.members[&report.peer]).collect()
    }
}

impl Node {
    /// Founds the ring of a ticket that was [made ahead](crate::Ticket::new), whose nodes are
    /// waiting. Returns the founder. Of calls that reach a node in common, only one succeeds.
    pub async fn init(&self) -> Result<Member> {
        let start = Instant::now();
        // The ring may have been founded at an address that is slow to answer.
        while start.elapsed() < self.timeout
            && !self.shared().with(|engine, _| engine.has_tried_the_ticket() || engine.has_ended())
        {
            tokio::time::sleep(POLL).await;
        }
        loop {
            let is_ripe = |ring: &Ring| ring.is_founded() || !ring.waiting().is_empty();
            let ring = match self.wait_until(self.timeout, is_ripe).await {
                Err(Error::Unsettled(_)) => return Err(Error::NoneWaiting),
                ring => ring?,
            };
            if ring.is_founded() {
                return Err(Error::AlreadyFounded);
            }
            if let Some(founder) = self.try_to_found(&ring.waiting()).await? {
                return Ok(founder);
            }
            if start.elapsed() > self.timeout.saturating_add(RESERVATION) {
                return Err(Error::TimedOut);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// `None` if another caller has got to one of the `waiting` nodes first.
    async fn try_to_found(&self, waiting: &[&Member]) -> Result<Option<Member>> {
        for node in waiting {
            if matches!(self.ask(node, Query::Reserve(RESERVATION)).await?, Answer::Refused) {
                return Ok(None);
            }
        }
        let agreed = matches!(self.ask(waiting[0], Query::Found).await?, Answer::Agreed);
        Ok(agreed.then(|| waiting[0].clone()))
    }
}
