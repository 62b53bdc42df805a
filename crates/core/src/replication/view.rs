//! A view says who holds a range and who decides what comes next.

use std::{fmt, ops::Deref, sync::Arc};

use itertools::Itertools;

use crate::{Epoch, Peer, Range, Version, version::Lineage};

/// A roster remembers this many earlier lineages.
const MAX_ANCESTORS: usize = 64;

const MAX_MEMBERS: usize = 32;

/// The peers of a view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Members {
    /// Each of them holds every acknowledged write. The first is the owner.
    pub replicas: Vec<Peer>,
    /// A majority of them decides the next view. They include the replicas.
    pub voters: Vec<Peer>,
    /// Replicas that were dropped, and whose return is awaited before a new copy is made.
    pub away: Vec<Peer>,
}

impl Members {
    /// Fails if the lists, which another peer or a disk gave, break the rules above.
    pub(crate) fn checked(self) -> Result<Members, &'static str> {
        let Members { replicas, voters, away } = &self;
        if replicas.is_empty() || [replicas, voters, away].iter().any(|p| p.len() > MAX_MEMBERS) {
            Err("a view with too few or too many peers")
        } else if !replicas.iter().all_unique() || !voters.iter().all_unique() {
            Err("a view that names a peer twice")
        } else if !replicas.iter().all(|replica| voters.contains(replica)) {
            Err("a view with a replica that is no voter")
        } else {
            Ok(self)
        }
    }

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
        self.lacks(self.majority(), is_missing)
    }

    /// The same, where it takes this many `votes`.
    pub(super) fn lacks(&self, votes: usize, is_missing: impl Fn(Peer) -> bool) -> bool {
        self.voters.iter().filter(|&&voter| !is_missing(voter)).count() < votes
            || self.replicas.iter().all(|&replica| is_missing(replica))
    }

    /// The voters and the peers that are away.
    pub fn peers(&self) -> impl Iterator<Item = Peer> + Clone {
        self.voters.iter().chain(&self.away).copied()
    }
}

impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "on {:?} of {:?}", self.replicas, self.voters)?;
        if self.away.is_empty() { Ok(()) } else { write!(f, " away {:?}", self.away) }
    }
}

/// What the voters decide: a view without its range.
///
/// Every id has its own chain of rosters, and a range is only a run of ids that share one. So
/// cutting a range in two needs nobody's agreement, and both halves keep their epoch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Roster {
    /// Greater than the epoch of every earlier roster of these ids.
    pub epoch: Epoch,
    /// The peers.
    pub members: Members,
    /// The copies from other lineages that went into this one.
    pub(crate) ancestors: Vec<Ancestor>,
    /// No read lease of an earlier epoch is still running.
    pub(crate) leases_ended: bool,
    /// This lineage restarted without a copy of that epoch, and has not merged one since. Deletes
    /// leave tombstones meanwhile, so that such a copy cannot bring their keys back.
    pub(crate) given_up: Option<Epoch>,
}

/// How far one lineage had got when a copy of it went into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ancestor {
    pub epoch: Epoch,
    pub seen: Version,
}

/// Where a replica's records come from.
#[derive(Clone, Debug)]
pub(crate) struct Provenance {
    /// The last roster that named it a replica.
    pub roster: Arc<Roster>,
    /// It has every write up to this one. A later write of the same epoch may have missed it, and
    /// been acknowledged in a later view.
    pub seen: Version,
}

impl Roster {
    /// The first roster of a lineage.
    pub(crate) fn first(lineage: Lineage, members: Members) -> Roster {
        let epoch = Epoch { lineage, number: 1 };
        Roster { epoch, members, ancestors: Vec::new(), leases_ended: false, given_up: None }
    }

    pub(crate) fn next(&self, members: Members, leases_ended: bool) -> Roster {
        let ancestors = self.ancestors.clone();
        Roster {
            epoch: self.epoch.next(),
            members,
            ancestors,
            leases_ended,
            given_up: self.given_up,
        }
    }

    /// Whether this roster's replicas have all that was acknowledged in `epoch`.
    pub(crate) fn includes(&self, epoch: Epoch) -> bool {
        self.epoch.follows(epoch)
            || self.ancestors.iter().any(|ancestor| ancestor.epoch.follows(epoch))
    }

    /// Whether they are known to have had this write.
    pub(crate) fn has_seen(&self, write: Version) -> bool {
        let covers = |ancestor: &Ancestor| {
            ancestor.seen.epoch.follows(write.epoch) && ancestor.seen >= write
        };
        self.epoch.follows(write.epoch) || self.ancestors.iter().any(covers)
    }

    /// Whether this write was made in a view that had been given up when this lineage started.
    pub(crate) fn has_given_up(&self, write: Version) -> bool {
        Some(write.epoch) <= self.given_up
    }

    /// Records that our replicas have all that `copy` had.
    pub(crate) fn absorb(&mut self, copy: &Provenance) {
        let latest = Ancestor { epoch: copy.roster.epoch, seen: copy.seen };
        for &ancestor in copy.roster.ancestors.iter().chain([&latest]) {
            let lineage = ancestor.epoch.lineage;
            match self.ancestors.iter_mut().find(|known| known.epoch.lineage == lineage) {
                Some(known) => {
                    known.epoch = known.epoch.max(ancestor.epoch);
                    known.seen = known.seen.max(ancestor.seen);
                }
                None if lineage != self.epoch.lineage => self.ancestors.push(ancestor),
                None => {}
            }
        }
        self.ancestors.drain(..self.ancestors.len().saturating_sub(MAX_ANCESTORS));
        self.given_up =
            self.given_up.max(copy.roster.given_up).filter(|&lost| !self.includes(lost));
    }
}

impl Deref for Roster {
    type Target = Members;

    fn deref(&self) -> &Members {
        &self.members
    }
}

/// A range with its replicas, its voters and an epoch.
#[derive(Clone, PartialEq, Eq, Hash)]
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
        write!(f, "{} at {} {}", self.range, self.epoch, self.members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Zone, wire};

    #[test]
    fn members_that_break_their_own_rules_do_not_decode() {
        let decode = |replicas: &[u64], voters: &[u64]| {
            let peers = |numbers: &[u64]| -> Vec<Peer> {
                numbers.iter().map(|&number| Peer::new(number, Zone::NONE)).collect()
            };
            wire::decode::<Members>(&wire::encode(&(peers(replicas), peers(voters), peers(&[]))))
        };
        assert!(decode(&[2, 1], &[1, 2, 3]).is_ok());
        assert!(decode(&[], &[1]).is_err());
        assert!(decode(&[4], &[1, 2, 3]).is_err());
        assert!(decode(&[1], &[1, 1, 2]).is_err());
    }
}
