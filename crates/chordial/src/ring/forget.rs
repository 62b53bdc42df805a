//! Giving up on peers that are gone.

use chordial_core::{
    Query,
    survey::{Remains, Restart},
};

use super::snapshot::Ring;
use crate::{Error, Member, Range, Result};

/// What giving up on some peers would do. [`Ring::plan_forget`] makes one, and changes nothing.
#[derive(Clone, Debug)]
pub struct ForgetPlan {
    /// The peers.
    pub forgotten: Vec<Member>,
    restarts: Vec<Restart>,
    survivors: Vec<Member>,
}

impl ForgetPlan {
    /// What to tell each survivor, in order.
    pub(crate) fn orders(&self) -> impl Iterator<Item = (&Member, [Query; 2])> {
        self.survivors.iter().map(|survivor| {
            let gone = self.forgotten.iter().map(|member| member.peer).collect();
            let own = self.restarts.iter().filter(|restart| restart.source == survivor.peer);
            let ranges = own.map(|restart| (restart.range, restart.latest)).collect();
            (survivor, [Query::Dismiss(gone), Query::Restart(ranges)])
        })
    }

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

    pub(super) fn answering(&self) -> Vec<Member> {
        self.survey.reports.keys().map(|peer| self.members[peer].clone()).collect()
    }
}
