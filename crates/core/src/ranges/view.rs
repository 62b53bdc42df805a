//! A view says who holds a range and who decides what comes next.

use std::{fmt, ops::Deref, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{Epoch, Peer, Range, liveness::Liveness, version::Lineage};

/// A roster remembers this many earlier lineages.
const MAX_ANCESTORS: usize = 64;

/// The peers of a view.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Crew {
    /// Each of them holds every acknowledged write. The first is the owner.
    #[serde(deserialize_with = "at_least_one")]
    pub replicas: Vec<Peer>,
    /// A majority of them decides the next view. They include the replicas.
    pub voters: Vec<Peer>,
    /// Replicas that were dropped, and whose return is awaited before a new copy is made.
    pub away: Vec<Peer>,
}

fn at_least_one<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Peer>, D::Error> {
    Some(Vec::deserialize(deserializer)?)
        .filter(|replicas| !replicas.is_empty())
        .ok_or_else(|| de::Error::custom("a view with no replica"))
}

impl Crew {
    /// The replica that orders writes.
    pub fn owner(&self) -> Peer {
        self.replicas[0]
    }

    /// How many voters it takes to decide.
    pub fn majority(&self) -> usize {
        self.voters.len() / 2 + 1
    }

    /// Whether the view cannot be changed while the peers that `is_missing` picks stay missing.
    pub fn is_blocked(&self, is_missing: impl Fn(Peer) -> bool) -> bool {
        self.voters.iter().filter(|&&voter| !is_missing(voter)).count() < self.majority()
            || self.replicas.iter().all(|&replica| is_missing(replica))
    }

    /// The voters that are down, if they block the view.
    pub(crate) fn blockers(&self, liveness: &Liveness) -> Option<Vec<Peer>> {
        self.is_blocked(|peer| liveness.is_down(peer))
            .then(|| self.voters.iter().copied().filter(|&peer| liveness.is_down(peer)).collect())
    }

    /// The voters and the peers that are away.
    pub fn peers(&self) -> impl Iterator<Item = Peer> + Clone {
        self.voters.iter().chain(&self.away).copied()
    }
}

/// What the voters decide: a view without its range.
///
/// Every id has its own chain of rosters, and a range is only a run of ids that share one. So
/// cutting a range in two needs nobody's agreement, and both halves keep their epoch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Roster {
    /// Greater than the epoch of every earlier roster of these ids.
    pub epoch: Epoch,
    /// The peers.
    pub crew: Crew,
    /// For each other lineage, the last epoch whose writes this one has seen.
    pub(crate) ancestors: Vec<Epoch>,
    /// No read lease of an earlier epoch is still running.
    pub(crate) leases_ended: bool,
}

impl Roster {
    /// The first roster of a lineage.
    pub(crate) fn first(lineage: Lineage, crew: Crew) -> Roster {
        let epoch = Epoch { lineage, number: 1 };
        Roster { epoch, crew, ancestors: Vec::new(), leases_ended: false }
    }

    pub(crate) fn next(&self, crew: Crew, leases_ended: bool) -> Roster {
        Roster { epoch: self.epoch.next(), crew, ancestors: self.ancestors.clone(), leases_ended }
    }

    /// Whether this roster's replicas have seen what was acknowledged in `epoch`.
    pub fn includes(&self, epoch: Epoch) -> bool {
        self.history().any(|seen| seen.follows(epoch))
    }

    /// Records that our replicas have seen all that `other`'s had.
    pub(crate) fn absorb(&mut self, other: &Roster) {
        for epoch in other.history() {
            if !self.includes(epoch) && epoch.lineage != self.epoch.lineage {
                self.ancestors.retain(|ancestor| ancestor.lineage != epoch.lineage);
                self.ancestors.push(epoch);
            }
        }
        self.ancestors.drain(..self.ancestors.len().saturating_sub(MAX_ANCESTORS));
    }

    fn history(&self) -> impl Iterator<Item = Epoch> {
        self.ancestors.iter().copied().chain([self.epoch])
    }
}

impl Deref for Roster {
    type Target = Crew;

    fn deref(&self) -> &Crew {
        &self.crew
    }
}

/// A range with its replicas, its voters and an epoch.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    /// The ids.
    pub range: Range,
    /// The rest.
    pub roster: Arc<Roster>,
}

impl View {
    pub(crate) fn over(&self, range: Range) -> View {
        View { range, roster: self.roster.clone() }
    }
}

impl Deref for View {
    type Target = Roster;

    fn deref(&self) -> &Roster {
        &self.roster
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Crew { replicas, voters, away } = &self.crew;
        write!(f, "{} at {} on {replicas:?} of {voters:?} away {away:?}", self.range, self.epoch)
    }
}
