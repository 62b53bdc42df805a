//! What an operator does with a ring.

use std::time::Duration;

use chordial_core::{Query, Slowness};

use super::Node;
use crate::{
    Id, Member, Range, Result,
    ring::{self, ForgetPlan, Inspection, Metrics, Operator, Ring},
};

impl Node {
    fn operator(&self) -> Operator<'_> {
        Operator(&self.caller)
    }

    /// Asks every peer that can be reached how it stands.
    pub async fn ring(&self) -> Result<Ring> {
        self.operator().ring().await
    }

    /// The peer with this name, or with this text in its id.
    pub async fn find(&self, name: &str) -> Result<Member> {
        self.ring().await?.find(name)
    }

    /// The routing tables and ranges of `peer`. It asks the whole ring, to tell which entries are stale.
    pub async fn inspect(&self, peer: &Member) -> Result<Inspection> {
        self.operator().inspect(peer).await
    }

    /// This node's own counters.
    pub fn metrics(&self) -> Metrics {
        Metrics::of(self.caller.driver())
    }

    /// Watches the ring until `is_done` says so, for at most `patience`.
    pub async fn wait_until(
        &self,
        patience: Duration,
        is_done: impl FnMut(&Ring) -> bool,
    ) -> Result<Ring> {
        self.operator().wait_until(patience, is_done).await
    }

    /// Waits until the ring [is settled](Ring::is_settled), for at most `patience`.
    pub async fn settled(&self, patience: Duration) -> Result<Ring> {
        self.wait_until(patience, Ring::is_settled).await
    }

    /// The ring, and the ranges whose replicas do not hold the same records.
    pub async fn audit(&self) -> Result<(Ring, Vec<Range>)> {
        self.operator().audit().await
    }

    /// Founds the ring of a ticket that was [made ahead](crate::Ticket::new), whose nodes are
    /// waiting. Returns the founder. Of calls that reach a node in common, only one succeeds.
    pub async fn init(&self) -> Result<Member> {
        ring::found(&self.caller).await
    }

    /// For testnets: has the peers with these names, which [wait for it](crate::Builder::await_founders) at
    /// the addresses of this client's ticket, found their ring all at once, each at its positions. That spares
    /// the handoffs of joining one by one.
    pub async fn found_together(&self, peers: &[(String, Vec<Id>)]) -> Result<()> {
        ring::found_together(&self.caller, peers).await
    }

    /// Makes `peer` leave, and returns once it has handed everything over.
    pub async fn remove(&self, peer: &Member) -> Result<()> {
        self.operator().remove(peer).await
    }

    /// Carries out `plan`: nobody waits for its peers any longer, and the ranges that they blocked
    /// restart from the best copies left.
    pub async fn forget(&self, plan: &ForgetPlan) -> Result<()> {
        self.operator().forget(plan).await
    }

    /// Changes the weight of a running peer. It takes or gives up positions to match.
    pub async fn set_weight(&self, peer: &Member, weight: f64) -> Result<()> {
        self.operator().set_weight(peer, weight).await
    }

    /// Moves positions of the fullest peers, one at a time, until the ring is even or no move
    /// helps. Returns how many it moved. The data follows in the background.
    pub async fn rebalance(&self) -> Result<usize> {
        self.operator().rebalance().await
    }

    /// Limits the bytes a second that `peer` sends to new replicas, until it restarts. `None`
    /// lifts the limit. A range that is down to one copy is never held back.
    pub async fn limit_transfers(&self, peer: &Member, rate: Option<u64>) -> Result<()> {
        self.operator().limit_transfers(peer, rate).await
    }

    /// For tests: `peer` ignores `others` from now on, and no longer any that it did before. It fails
    /// unless that peer [obeys faults](crate::Builder::obey_faults).
    pub async fn cut_off(&self, peer: &Member, others: &[Member]) -> Result<()> {
        self.operator().cut_off(peer, others).await
    }

    /// For tests: `peer` is this slow from now on. It too must obey faults.
    pub async fn slow_down(&self, peer: &Member, slowness: Slowness) -> Result<()> {
        self.operator().cause_fault(peer, Query::Slow(slowness)).await
    }
}
