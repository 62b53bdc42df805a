//! Single-decree Paxos: the voters of one view choose the roster of the next.
//!
//! Invariant: at most one roster is ever chosen to follow an epoch. It holds as long as a voter's
//! [`Vote`] is on disk before its answer is sent.

use std::sync::Arc;

use super::view::Roster;
use crate::Peer;

/// Round zero belongs to the view's owner, which uses it at most once and so needs no `Prepare`.
/// The nonce tells proposers apart, and one proposer's lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ballot {
    pub round: u32,
    pub nonce: u64,
}

pub(crate) type Proposal = (Ballot, Arc<Roster>);

/// A voter's memory of one view's succession.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Vote {
    pub promised: Ballot,
    pub accepted: Option<Proposal>,
}

impl Vote {
    /// What we have accepted so far, or the ballot that outranks this one.
    pub fn prepare(&mut self, ballot: Ballot) -> Result<Option<Proposal>, Ballot> {
        self.admit(ballot)?;
        self.promised = ballot;
        Ok(self.accepted.clone())
    }

    pub fn accept(&mut self, ballot: Ballot, roster: Arc<Roster>) -> Result<(), Ballot> {
        self.admit(ballot)?;
        self.promised = ballot;
        self.accepted = Some((ballot, roster));
        Ok(())
    }

    pub fn assert_invariants(&self) {
        assert!(
            self.accepted.iter().all(|&(ballot, _)| ballot <= self.promised),
            "a vote is also a promise"
        );
    }

    pub fn admit(&self, ballot: Ballot) -> Result<(), Ballot> {
        if ballot >= self.promised { Ok(()) } else { Err(self.promised) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Preparing { highest: Option<Proposal> },
    Accepting { roster: Arc<Roster> },
}

/// One proposer's attempt with one ballot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Round {
    pub ballot: Ballot,
    phase: Phase,
    majority: usize,
    answered: Vec<Peer>,
}

impl Round {
    /// A round whose `Prepare` is about to be sent.
    pub fn preparing(ballot: Ballot, majority: usize) -> Round {
        Round { ballot, phase: Phase::Preparing { highest: None }, majority, answered: Vec::new() }
    }

    /// The owner's round, whose `Accept` is about to be sent.
    pub fn owners(nonce: u64, majority: usize, roster: Arc<Roster>) -> Round {
        let ballot = Ballot { round: 0, nonce };
        Round { ballot, phase: Phase::Accepting { roster }, majority, answered: Vec::new() }
    }

    /// Once a majority has promised, the roster to send in `Accept`: any that may already be
    /// chosen, or else our `own`.
    pub fn on_promise(
        &mut self,
        voter: Peer,
        ballot: Ballot,
        accepted: Option<Proposal>,
        own: impl FnOnce() -> Roster,
    ) -> Option<Arc<Roster>> {
        let Phase::Preparing { highest } = &mut self.phase else { return None };
        if ballot != self.ballot {
            return None;
        }
        *highest = highest.take().into_iter().chain(accepted).max_by_key(|&(ballot, _)| ballot);
        let highest = highest.clone();
        self.completes_majority(voter).then(|| {
            let roster = highest.map_or_else(|| Arc::new(own()), |(_, roster)| roster);
            self.phase = Phase::Accepting { roster: roster.clone() };
            self.answered.clear();
            roster
        })
    }

    /// Once a majority has accepted, the chosen roster.
    pub fn on_accepted(&mut self, voter: Peer, ballot: Ballot) -> Option<Arc<Roster>> {
        let Phase::Accepting { roster } = &self.phase else { return None };
        let roster = roster.clone();
        (ballot == self.ballot && self.completes_majority(voter)).then_some(roster)
    }

    fn completes_majority(&mut self, voter: Peer) -> bool {
        let Err(place) = self.answered.binary_search(&voter) else { return false };
        self.answered.insert(place, voter);
        self.answered.len() == self.majority
    }
}

#[cfg(test)]
mod model;
