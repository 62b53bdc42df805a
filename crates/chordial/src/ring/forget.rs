//! What an operator does to a ring.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use chordial_core::{
    Answer, Presence, Query,
    report::Detail,
    survey::{Remains, Restart},
};
use futures::future::try_join_all;
use itertools::Itertools;

use super::Ring;
use crate::{Error, Member, Node, Range, Result, builder::check_weight};

pub(super) const POLL: Duration = Duration::from_millis(25);
/// Replicas differ for a moment with every write, so a difference counts once it has lasted.
const COMPARISONS: usize = 6;

/// What giving up on some peers would do. [`Ring::plan_forget`] makes one, and changes nothing.
#[derive(Clone, Debug)]
pub struct ForgetPlan {
    /// The peers.
    pub forgotten: Vec<Member>,
    restarts: Vec<Restart>,
    survivors: Vec<Member>,
}

impl ForgetPlan {
    fn ranges(&self, copies: &[Remains]) -> Vec<Range> {
        self.restarts
            .iter()
            .filter(|restart| copies.contains(&restart.copy))
            .map(|restart| restart.range)
            .collect()
    }

    /// The blocked ranges that restart from a copy that is provably up to date, and lose nothing.
    pub fn intact(&self) -> Vec<Range> {
        self.ranges(&[Remains::UpToDate])
    }

    /// Those that restart from a copy that is older, or that the missing peers could have gone on
    /// without. Their latest writes and deletes may be undone.
    pub fn stale(&self) -> Vec<Range> {
        self.ranges(&[Remains::Unconfirmed, Remains::Stale])
    }

    /// Those that restart empty.
    pub fn lost(&self) -> Vec<Range> {
        self.ranges(&[Remains::Nothing])
    }
}

impl Ring {
    /// Works out what declaring `peers` gone for good would do, or with none, all missing peers.
    pub fn plan_forget(&self, peers: Option<&[Member]>) -> Result<ForgetPlan> {
        let forgotten = peers.map_or_else(|| self.missing(), <[Member]>::to_vec);
        if let Some(alive) =
            forgotten.iter().find(|member| self.survey.reports.contains_key(&member.peer))
        {
            return Err(Error::StillAlive(alive.clone()));
        }
        let restarts = self
            .survey
            .restarts(&forgotten.iter().map(|member| member.peer).collect(), peers.is_none());
        Ok(ForgetPlan { forgotten, restarts, survivors: self.answering() })
    }

    fn answering(&self) -> Vec<Member> {
        self.survey.reports.keys().map(|peer| self.members[peer].clone()).collect()
    }
}

impl Node {
    /// Watches the ring until `is_done` says so, for at most `patience`.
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

    /// Waits until the ring [is settled](Ring::is_settled), for at most `patience`.
    pub async fn settled(&self, patience: Duration) -> Result<Ring> {
        self.wait_until(patience, Ring::is_settled).await
    }

    /// The ring, and the ranges whose replicas do not hold the same records.
    pub async fn audit(&self) -> Result<(Ring, Vec<Range>)> {
        let diverging =
            |ring: &Ring| ring.survey.diverging().map(|view| view.range).collect::<Vec<_>>();
        let mut ring = self.survey(Detail::Full).await?;
        let mut suspects = diverging(&ring);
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

    /// Makes `peer` leave, and returns once it has handed everything over.
    pub async fn remove(&self, peer: &Member) -> Result<()> {
        if matches!(self.ask(peer, Query::Leave).await?, Answer::Refused) {
            return Err(Error::LastPeer);
        }
        loop {
            tokio::time::sleep(POLL).await;
            match self.report(peer, Detail::Totals).await.map(|report| report.presence) {
                Ok(Presence::Leaving) => {}
                Ok(Presence::Present) => return Err(Error::LastPeer),
                Ok(Presence::Left) => return Ok(()),
                // It may have said goodbye between two looks. If so, no range names it any more.
                Ok(_) | Err(_) if self.ring().await?.survey.missing().contains(&peer.peer) => {
                    return Err(Error::Unreachable(peer.clone()));
                }
                Ok(_) | Err(_) => return Ok(()),
            }
        }
    }

    /// Carries out `plan`: nobody waits for its peers any longer, and the ranges that they blocked
    /// restart from the best copies left.
    pub async fn forget(&self, plan: &ForgetPlan) -> Result<()> {
        let gone: Vec<_> = plan.forgotten.iter().map(|member| member.peer).collect();
        let by_source = plan
            .restarts
            .iter()
            .map(|restart| (restart.source, (restart.range, restart.latest)))
            .into_group_map();
        let orders = plan.survivors.iter().map(async |survivor| {
            self.ask(survivor, Query::Dismiss(gone.clone())).await?;
            self.ask(
                survivor,
                Query::Restart(by_source.get(&survivor.peer).cloned().unwrap_or_default()),
            )
            .await
        });
        try_join_all(orders).await.map(drop)
    }

    /// Changes the weight of a running peer. It takes or gives up positions to match.
    pub async fn set_weight(&self, peer: &Member, weight: f64) -> Result<()> {
        check_weight(weight)?;
        self.reposition(peer, Some(weight), 0).await
    }

    /// Moves positions of the fullest peers, one at a time, until the ring is even or no move
    /// helps. Returns how many it moved. The data follows in the background.
    pub async fn rebalance(&self) -> Result<usize> {
        let in_place = |ring: &Ring| ring.survey.overlay_faults().next().is_none();
        let mut ring = self.wait_until(self.timeout, in_place).await?;
        let mut unhelpful = BTreeSet::new();
        let mut moves = 0;
        while let Some(peer) =
            ring.survey.next_to_move(&unhelpful).filter(|_| moves < ring.survey.ring.len())
        {
            self.reposition(&ring.members[&peer], None, 1).await?;
            let after = self.wait_until(self.timeout, in_place).await?;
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
        if matches!(self.ask(peer, Query::Reposition(weight, moves)).await?, Answer::Refused) {
            return Err(Error::InMotion(peer.clone()));
        }
        while self.report(peer, Detail::Totals).await?.routing.placing {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// Limits the bytes a second that `peer` sends to new replicas, until it restarts. Nothing
    /// lifts the limit. A range that is down to one copy is never held back.
    pub async fn limit_transfers(&self, peer: &Member, rate: Option<u64>) -> Result<()> {
        self.ask(peer, Query::LimitTransfers(rate)).await.map(drop)
    }

    /// For tests: `peer` ignores `others` from now on, and no longer any that it did before.
    pub async fn cut_off(&self, peer: &Member, others: &[Member]) -> Result<()> {
        self.ask(peer, Query::CutOff(others.iter().map(|other| other.peer).collect()))
            .await
            .map(drop)
    }
}
