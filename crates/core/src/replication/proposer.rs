//! Runs [Paxos](super::paxos) rounds for one view until its successor is chosen.

use std::{sync::Arc, time::Duration};

use super::{
    message::{Message, Note},
    paxos::{Ballot, Round},
    quorum::Quorum,
    view::{Roster, View},
};
use crate::{Mark, Peer, Range, Time, io::Io, liveness::Liveness};

#[derive(Default)]
pub(super) struct Proposer {
    /// With the range that it decides, which is more than the view's when views coalesce.
    round: Option<Box<(Round, Range)>>,
    /// The voters whose answers count in that round.
    electors: Vec<Peer>,
    /// When to start the next round, if we are contending.
    due: Option<Time>,
    timeout: Duration,
    highest: Ballot,
}

impl Proposer {
    /// As the owner of `views`, proposes that `next` follow them all.
    pub fn propose(&mut self, io: &mut Io, liveness: &Liveness, views: Vec<View>, next: Roster) {
        let range =
            views.iter().map(|view| view.range).reduce(|a, b| a.join(b).expect("neighbours"));
        let next = Arc::new(next);
        let quorum = Quorum::new(&views[0], liveness);
        let round = Round::owners(io.nonce(), quorum.votes, next.clone());
        self.electors = quorum.of;
        for &voter in &views[0].voters {
            io.send(voter, Message::Accept(views.clone(), round.ballot, next.clone()));
        }
        self.round = range.map(|range| Box::new((round, range)));
        self.wait(io);
    }

    /// Gives the round that is running, ours or another's, time to finish.
    pub fn wait(&mut self, io: &mut Io) {
        self.timeout = (self.timeout * 2).clamp(io.timings.ballot, 10 * io.timings.ballot);
        self.due = Some(io.about(self.timeout));
    }

    /// Starts a round when it is our turn, of `rank`, or the last has timed out.
    pub fn contend(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        view: &View,
        promised: Ballot,
        rank: usize,
    ) {
        let due = *self.due.get_or_insert(io.now + io.timings.takeover_stagger * rank as u32);
        if io.now < due {
            return;
        }
        let round = self.highest.max(promised).round.saturating_add(1);
        self.highest = Ballot { round, nonce: io.nonce() };
        let quorum = Quorum::new(view, liveness);
        self.round = Some(Box::new((Round::preparing(self.highest, quorum.votes), view.range)));
        self.electors = quorum.of;
        for &voter in &view.voters {
            io.send(voter, Message::Prepare(view.clone(), self.highest));
            io.probe(voter);
        }
        self.wait(io);
    }

    /// When the next round is due.
    pub fn deadline(&self) -> Time {
        self.due.unwrap_or(Time::NEVER)
    }

    /// Starts no further round, though the running one may still finish.
    pub fn stand_down(&mut self) {
        self.due = None;
        self.timeout = Duration::ZERO;
    }

    /// Returns the next view once it is chosen. `own` gives the roster to propose if no other can
    /// have been.
    pub fn on_note(
        &mut self,
        io: &mut Io,
        view: &View,
        from: Peer,
        note: Note,
        own: impl FnOnce() -> Roster,
    ) -> Option<View> {
        let (round, range) = self.round.as_deref_mut().filter(|_| self.electors.contains(&from))?;
        match note {
            Note::Promise(ballot, accepted) => {
                if accepted.is_some() && ballot == round.ballot {
                    io.mark(Mark::ProposalTakenOver);
                }
                if let Some(next) = round.on_promise(from, ballot, accepted, own) {
                    for &voter in &view.voters {
                        io.send(voter, Message::Accept(vec![view.clone()], ballot, next.clone()));
                    }
                }
            }
            Note::Accepted(ballot) => {
                if let Some(roster) = round.on_accepted(from, ballot) {
                    if self.electors.len() < view.voters.len() {
                        io.mark(Mark::HalfDecided);
                    }
                    return Some(View { range: *range, roster });
                }
            }
            Note::Outvoted(ballot) => {
                io.mark(Mark::Outvoted);
                self.highest = self.highest.max(ballot);
            }
            _ => {}
        }
        None
    }
}
