//! One voter, spoken to directly, for orders of messages that a simulated ring too seldom makes.

use std::sync::Arc;

use super::{
    message::{Message, Note},
    paxos::Ballot,
    view::{Members, Roster, View},
};
use crate::{
    Config, Core, Disk, Handshake, Output, Peer, Range, Rows, Settings, Time, Zone, message::Body,
};

const VOTER: Peer = Peer::new(1, Zone::NONE);
const PROPOSER: Peer = Peer::new(2, Zone::NONE);

/// Starts the voter on `rows`, and returns its answer to `message`. It then crashes.
fn answer(rows: &mut Rows, message: Message) -> Note {
    let mut config = Config::new(VOTER, Settings::default(), 1);
    config.disk = Some(Disk { rows: rows.clone(), cache: 0 });
    let mut core = Core::new(config, Time::ZERO).unwrap();
    core.on_link(
        Time::ZERO,
        PROPOSER,
        Handshake { round_trip: Default::default(), is_client: false },
    );
    core.on_message(Time::ZERO, PROPOSER, message.into());
    loop {
        while let Some(output) = core.poll_output() {
            if let Output::Send(
                _,
                crate::Message { body: Body::Replication(Message::About(_, note)), .. },
            ) = output
            {
                return note;
            }
        }
        rows.apply(&core.take_batch(Time::ZERO).expect("an answer, or a write before it"));
        core.on_synced(Time::ZERO);
    }
}

#[test]
fn a_voter_that_crashes_after_each_answer_keeps_its_promise_and_its_vote() {
    let members =
        Members { replicas: vec![PROPOSER], voters: vec![PROPOSER, VOTER], away: Vec::new() };
    let roster = Arc::new(Roster::first(Default::default(), members.clone()));
    let next = Arc::new(roster.next(members, false));
    let view = View { range: Range::ALL, roster };
    let ballot = |round| Ballot { round, nonce: 0 };
    let prepare = |round| Message::Prepare(view.clone(), ballot(round));
    let accept = |round| Message::Accept(vec![view.clone()], ballot(round), next.clone());

    let rows = &mut Rows::default();
    assert!(matches!(answer(rows, prepare(2)), Note::Promise(_, None)));
    assert!(matches!(answer(rows, accept(1)), Note::Outvoted(by) if by == ballot(2)));
    assert!(matches!(answer(rows, accept(2)), Note::Accepted(_)));
    assert!(matches!(answer(rows, prepare(3)), Note::Promise(_, Some((_, vote))) if vote == next));
}
