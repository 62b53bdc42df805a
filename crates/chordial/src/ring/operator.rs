//! Asks a ring's peers how they stand, and tells them what to do.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use chordial_core::{
    Answer, Peer, Presence, Query,
    report::{Detail, Report},
    survey::Survey,
};
use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};

use super::{forget::ForgetPlan, inspect::Inspection, snapshot::Ring};
use crate::{
    Error, Member, Range, Result,
    api::{caller::Caller, limits::check_weight},
    timings::POLL,
};

/// How many peers are asked at one time.
const AT_ONCE: usize = 32;
/// Replicas differ for a moment with every write, so a difference counts once it has lasted.
const COMPARISONS: usize = 6;

/// Its methods are those of a [`Node`](crate::Node), where they are described.
pub(crate) struct Operator<'a>(pub &'a Caller);

impl Operator<'_> {
    pub async fn ring(&self) -> Result<Ring> {
        self.survey(Detail::Ranges).await
    }

    async fn survey(&self, detail: Detail) -> Result<Ring> {
        let driver = self.0.driver();
        // A client that has just been launched has nobody to ask yet.
        if driver.is_client()
            && let Ok(joined) = tokio::time::timeout(self.0.timeout(), driver.joined()).await
        {
            joined?;
        }
        let mut unasked = driver.linked();
        unasked.push(driver.me());
        unasked.retain(|member| member.is_peer());
        let mut members: BTreeMap<Peer, Member> =
            unasked.iter().map(|member| (member.peer, member.clone())).collect();
        let mut asking = FuturesUnordered::new();
        let mut reports = Vec::new();
        loop {
            while asking.len() < AT_ONCE
                && let Some(member) = unasked.pop()
            {
                asking.push(async move { self.report(&member, detail).await });
            }
            let Some(report) = asking.next().await else { break };
            let Ok(report) = report else { continue };
            let new: BTreeSet<Peer> =
                report.peers().filter(|peer| !members.contains_key(peer)).collect();
            for member in driver.members(new) {
                members.insert(member.peer, member.clone());
                unasked.push(member);
            }
            reports.push(report);
        }
        if reports.is_empty() {
            return Err(if driver.has_ended() { driver.why_ended() } else { driver.no_ring() });
        }
        Ok(Ring::new(Survey::new(driver.founders_settings(), reports), members))
    }

    async fn report(&self, member: &Member, detail: Detail) -> Result<Report> {
        match self.0.ask(member, Query::Report(detail)).await? {
            Answer::Report(report) if report.peer == member.peer => Ok(*report),
            _ => Err(Error::Unreachable(member.clone())),
        }
    }

    pub async fn inspect(&self, peer: &Member) -> Result<Inspection> {
        let report = self.report(peer, Detail::Full).await?;
        let ring = self.survey(Detail::Totals).await?;
        Ok(Inspection::new(&report, &ring, &|peer| self.0.driver().member(peer)))
    }

    pub async fn wait_until(
        &self,
        patience: Duration,
        mut is_done: impl FnMut(&Ring) -> bool,
    ) -> Result<Ring> {
        let start = Instant::now();
        loop {
            let asked = Instant::now();
            let ring = self.ring().await?;
            if is_done(&ring) {
                return Ok(ring);
            }
            if start.elapsed() >= patience {
                return Err(Error::Unsettled(ring.problems().join("; ")));
            }
            // Asking takes from the peers the very time that they need to get there.
            tokio::time::sleep(asked.elapsed().clamp(POLL, 20 * POLL)).await;
        }
    }

    pub async fn audit(&self) -> Result<(Ring, Vec<Range>)> {
        let mut ring = self.survey(Detail::Full).await?;
        let mut suspects = ring.diverging();
        for _ in 1..COMPARISONS {
            if suspects.is_empty() {
                break;
            }
            tokio::time::sleep(4 * POLL).await;
            let later = self.survey(Detail::Full).await?;
            // A range that is being written shows new summaries each time.
            let summaries = |ring: &Ring, range| {
                let all =
                    ring.survey.reports.keys().flat_map(|&peer| ring.survey.holdings(peer, range));
                all.map(|held| held.summary).collect::<Vec<_>>()
            };
            suspects.retain(|&range| summaries(&ring, range) == summaries(&later, range));
            ring = later;
        }
        Ok((ring, suspects))
    }

    pub async fn remove(&self, peer: &Member) -> Result<()> {
        if matches!(self.0.ask(peer, Query::Leave).await?, Answer::Refused) {
            return Err(Error::LastPeer);
        }
        loop {
            tokio::time::sleep(POLL).await;
            match self.report(peer, Detail::Totals).await.map(|report| report.presence) {
                Ok(Presence::Leaving) => {}
                Ok(Presence::Present) => return Err(Error::LastPeer),
                Ok(Presence::Sick) => return Err(Error::HungDisk(peer.clone())),
                Ok(Presence::Left) => return Ok(()),
                // It may have said goodbye between two looks. If so, no range names it any more.
                Ok(_) | Err(_) if self.ring().await?.survey.missing().contains(&peer.peer) => {
                    return Err(Error::Unreachable(peer.clone()));
                }
                Ok(_) | Err(_) => return Ok(()),
            }
        }
    }

    pub async fn forget(&self, plan: &ForgetPlan) -> Result<()> {
        let orders = plan.orders().map(async |(survivor, [dismiss, restart])| {
            self.0.ask(survivor, dismiss).await?;
            self.0.ask(survivor, restart).await
        });
        try_join_all(orders).await.map(drop)
    }

    pub async fn set_weight(&self, peer: &Member, weight: f64) -> Result<()> {
        check_weight(weight)?;
        self.reposition(peer, Some(weight), 0).await
    }

    pub async fn rebalance(&self) -> Result<usize> {
        let in_place = |ring: &Ring| ring.survey.ring_faults().next().is_none();
        let mut ring = self.wait_until(self.0.timeout(), in_place).await?;
        let mut unhelpful = BTreeSet::new();
        let mut moves = 0;
        while let Some(peer) =
            ring.survey.next_to_move(&unhelpful).filter(|_| moves < ring.survey.ring.len())
        {
            self.reposition(&ring.members[&peer], None, 1).await?;
            let after = self.wait_until(self.0.timeout(), in_place).await?;
            if after.survey.ring == ring.survey.ring {
                unhelpful.insert(peer);
            } else {
                moves += 1;
            }
            ring = after;
        }
        Ok(moves)
    }

    async fn reposition(&self, peer: &Member, weight: Option<f64>, moves: usize) -> Result<()> {
        if matches!(self.0.ask(peer, Query::Reposition(weight, moves)).await?, Answer::Refused) {
            return Err(Error::InMotion(peer.clone()));
        }
        while self.report(peer, Detail::Totals).await?.routing.placing {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    pub async fn limit_transfers(&self, peer: &Member, rate: Option<u64>) -> Result<()> {
        self.0.ask(peer, Query::LimitTransfers(rate)).await.map(drop)
    }

    pub async fn cut_off(&self, peer: &Member, others: &[Member]) -> Result<()> {
        self.cause_fault(peer, Query::CutOff(others.iter().map(|other| other.peer).collect())).await
    }

    pub async fn cause_fault(&self, peer: &Member, order: Query) -> Result<()> {
        match self.0.ask(peer, order).await? {
            Answer::Refused => Err(Error::NotUnderTest(peer.clone())),
            _ => Ok(()),
        }
    }
}
