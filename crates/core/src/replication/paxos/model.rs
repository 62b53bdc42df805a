//! Model-checks a view change over the real [`Vote`] and [`Round`]: every order of delivery, any
//! loss, with voters and proposers that crash and restart.

use std::{collections::BTreeSet, sync::Arc};

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::{Ballot, Proposal, Round, Vote};
use crate::{Members, Peer, Roster, Zone};

const VOTERS: usize = 3;
const MAJORITY: usize = 2;
/// The owner on its fast path, a replica that takes over, and the owner after a restart. Crashed
/// proposers are those that take no further step.
const BALLOTS: [Ballot; 3] =
    [Ballot { round: 0, nonce: 9 }, Ballot { round: 1, nonce: 1 }, Ballot { round: 1, nonce: 2 }];

fn peer(index: usize) -> Peer {
    Peer::new(index as u64, Zone::NONE)
}

/// What `proposer` would like: itself as the only replica.
fn own_proposal(proposer: usize) -> Roster {
    let members = Members {
        replicas: vec![peer(proposer)],
        voters: (0..VOTERS).map(peer).collect(),
        away: Vec::new(),
    };
    Roster::first(Default::default(), members)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Answer {
    Promise(Option<Proposal>),
    Accepted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Proposer {
    round: Round,
    /// What it has sent in `Accept`.
    proposed: Option<Arc<Roster>>,
    /// From each voter, the answers that are on their way.
    promises: [Option<Answer>; VOTERS],
    accepts: [Option<Answer>; VOTERS],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    votes: [Vote; VOTERS],
    proposers: Vec<Proposer>,
    /// The owners of the rosters that proposers have announced.
    chosen: BTreeSet<Peer>,
}

/// Each names a proposer, then a voter. A message that is never delivered is lost.
#[derive(Clone, Debug, PartialEq)]
enum Step {
    Prepare(usize, usize),
    Accept(usize, usize),
    Promise(usize, usize),
    Accepted(usize, usize),
    Restart(usize),
}

struct ViewChange {
    /// What is left of a vote after its voter restarts.
    restart: fn(&Vote) -> Vote,
    ballots: &'static [Ballot],
}

impl Model for ViewChange {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        let proposers = self.ballots.iter().enumerate().map(|(index, &ballot)| {
            let proposed = (ballot.round == 0).then(|| Arc::new(own_proposal(index)));
            let round = match &proposed {
                Some(roster) => Round::owners(ballot.nonce, MAJORITY, roster.clone()),
                None => Round::preparing(ballot, MAJORITY),
            };
            Proposer { round, proposed, promises: Default::default(), accepts: Default::default() }
        });
        vec![State {
            votes: Default::default(),
            proposers: proposers.collect(),
            chosen: BTreeSet::new(),
        }]
    }

    fn actions(&self, _: &State, steps: &mut Vec<Step>) {
        for voter in 0..VOTERS {
            steps.push(Step::Restart(voter));
            for proposer in 0..self.ballots.len() {
                steps.extend(
                    [Step::Prepare, Step::Accept, Step::Promise, Step::Accepted]
                        .map(|step| step(proposer, voter)),
                );
            }
        }
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut state = state.clone();
        let State { votes, proposers, chosen } = &mut state;
        match step {
            Step::Restart(voter) => votes[voter] = (self.restart)(&votes[voter]),
            Step::Prepare(index, voter) if BALLOTS[index].round > 0 => {
                let promise = Answer::Promise(votes[voter].prepare(BALLOTS[index]).ok()?);
                let listening = proposers[index].proposed.is_none();
                proposers[index].promises[voter] = listening.then_some(promise);
            }
            Step::Prepare(..) => return None,
            Step::Accept(index, voter) => {
                votes[voter].accept(BALLOTS[index], proposers[index].proposed.clone()?).ok()?;
                proposers[index].accepts[voter] = Some(Answer::Accepted);
            }
            Step::Promise(index, voter) => {
                let proposer = &mut proposers[index];
                let Some(Answer::Promise(accepted)) = proposer.promises[voter].take() else {
                    return None;
                };
                proposer.proposed =
                    proposer
                        .round
                        .on_promise(peer(voter), BALLOTS[index], accepted, || own_proposal(index));
                if proposer.proposed.is_some() {
                    proposer.promises = Default::default();
                }
            }
            Step::Accepted(index, voter) => {
                proposers[index].accepts[voter].take()?;
                let roster = proposers[index].round.on_accepted(peer(voter), BALLOTS[index]);
                chosen.extend(roster.map(|roster| roster.owner()));
            }
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("one successor", |_, state: &State| state.chosen.len() <= 1),
            Property::sometimes("the owner's is chosen", |_, state: &State| {
                state.chosen.contains(&peer(0))
            }),
            Property::sometimes("a takeover's is chosen", |_, state: &State| {
                state.chosen.contains(&peer(1))
            }),
        ]
    }
}

#[test]
fn no_two_rosters_follow_one_view() {
    let through_the_disk = |vote: &Vote| crate::wire::decode(&crate::wire::encode(vote)).unwrap();
    let checker = ViewChange { restart: through_the_disk, ballots: &BALLOTS }
        .checker()
        .threads(2)
        .spawn_dfs()
        .join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn the_model_catches_a_voter_that_forgets_its_promise() {
    let forgetful = |vote: &Vote| Vote { promised: Ballot::default(), ..vote.clone() };
    let checker = ViewChange { restart: forgetful, ballots: &BALLOTS[..2] }
        .checker()
        .finish_when(HasDiscoveries::AnyFailures);
    checker.spawn_bfs().join().assert_any_discovery("one successor");
}
