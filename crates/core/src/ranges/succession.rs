//! Runs [Paxos](super::paxos) rounds for one view until its successor is chosen.

use std::{sync::Arc, time::Duration};

use super::{
    Action, Cx, Message, Note, Roster, View,
    paxos::{Ballot, Round},
};
use crate::{Mark, Peer, Range, Time};

#[derive(Default)]
pub(super) struct Succession {
    /// With the range that it decides, which is more than the view's when views coalesce.
    round: Option<(Round, Range)>,
    /// The voters whose answers count in that round.
    electors: Vec<Peer>,
    /// When to start the next round, if we are contending.
    due: Option<Time>,
    timeout: Duration,
    highest: Ballot,
}

impl Succession {
    /// As the owner of `views`, proposes that `next` follow them all.
    pub fn propose(&mut self, cx: &mut Cx, views: Vec<View>, next: Roster) {
        let range =
            views.iter().map(|view| view.range).reduce(|a, b| a.join(b).expect("neighbours"));
        let next = Arc::new(next);
        let quorum = views[0].quorum(cx.liveness);
        let round = Round::owners(cx.io.nonce(), quorum.votes, next.clone());
        self.electors = quorum.of;
        for &voter in &views[0].voters {
            cx.io.send(voter, Message::Accept(views.clone(), round.ballot, next.clone()));
        }
        self.round = range.map(|range| (round, range));
        self.wait(cx);
    }

    /// Gives the round that is running, ours or another's, time to finish.
    pub fn wait(&mut self, cx: &mut Cx) {
        self.timeout = (self.timeout * 2).clamp(cx.io.timings.ballot, 10 * cx.io.timings.ballot);
        let due = cx.io.about(self.timeout);
        self.due = Some(due);
        cx.alarm.set(due);
    }

    /// Starts a round when it is our turn, of `rank`, or the last has timed out.
    pub fn contend(&mut self, cx: &mut Cx, view: &View, promised: Ballot, rank: usize) {
        let due = *self.due.get_or_insert(cx.io.now + cx.io.timings.takeover_stagger * rank as u32);
        if !cx.reached(due) {
            return;
        }
        let round = self.highest.max(promised).round.saturating_add(1);
        self.highest = Ballot { round, nonce: cx.io.nonce() };
        let quorum = view.quorum(cx.liveness);
        self.round = Some((Round::preparing(self.highest, quorum.votes), view.range));
        self.electors = quorum.of;
        for &voter in &view.voters {
            cx.io.send(voter, Message::Prepare(view.clone(), self.highest));
            cx.liveness.probe(cx.io, voter);
        }
        self.wait(cx);
    }

    /// Starts no further round, though the running one may still finish.
    pub fn stand_down(&mut self) {
        self.due = None;
        self.timeout = Duration::ZERO;
    }

    /// `own` gives the roster to propose if no other can have been chosen.
    pub fn on_note(
        &mut self,
        cx: &mut Cx,
        view: &View,
        from: Peer,
        note: Note,
        own: impl FnOnce(&Cx) -> Roster,
    ) {
        let Some((round, range)) = self.round.as_mut().filter(|_| self.electors.contains(&from))
        else {
            return;
        };
        match note {
            Note::Promise(ballot, accepted) => {
                if accepted.is_some() && ballot == round.ballot {
                    cx.io.mark(Mark::ProposalTakenOver);
                }
                if let Some(next) = round.on_promise(from, ballot, accepted, || own(cx)) {
                    for &voter in &view.voters {
                        cx.io
                            .send(voter, Message::Accept(vec![view.clone()], ballot, next.clone()));
                    }
                }
            }
            Note::Accepted(ballot) => {
                if let Some(roster) = round.on_accepted(from, ballot) {
                    if self.electors.len() < view.voters.len() {
                        cx.io.mark(Mark::HalfDecided);
                    }
                    announce(cx, view, View { range: *range, roster });
                }
            }
            Note::Outvoted(ballot) => {
                cx.io.mark(Mark::Outvoted);
                self.highest = self.highest.max(ballot);
            }
            _ => {}
        }
    }
}

/// Tells everyone in `old` and `new` that the latter has begun.
pub(super) fn announce(cx: &mut Cx, old: &View, new: View) {
    let mut audience: Vec<Peer> = old.peers().chain(new.peers()).collect();
    audience.sort();
    audience.dedup();
    for peer in audience {
        if peer != cx.io.me && !cx.liveness.is_down(peer) {
            cx.io.send(peer, Message::Tell(new.clone()));
        }
    }
    cx.shared.actions.push_back(Action::Adopt(new));
}
