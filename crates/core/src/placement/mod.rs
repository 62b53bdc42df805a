//! Placement: where on the ring a peer sits, and which peers should hold each sector.
//!
//! The paper hashes a node's address for its id, which leaves the fullest peer with several times
//! its share. Here a joiner weighs a sample of the ring and chooses the positions that best
//! even it out. It then hands them to Chord, which does not care where they came from.
//!
//! Nothing but evenness depends on this module.

mod balance;
mod choice;
mod founders;
pub(crate) mod message;
mod queue;
pub(crate) mod replicas;
pub(crate) mod zones;

use self::{
    balance::stored_share,
    choice::{Choice, Goal},
    message::{Load, Message},
    queue::JoinQueue,
};
pub use self::{
    founders::{Founders, deal},
    replicas::{Placement, replicas, replicas_along, voters},
};
use crate::{
    Id, LookupResult, Peer, Profile, Routing, Time, chord::ring::Ring, io::Io, liveness::Liveness,
    time::Alarm,
};

/// How a peer comes by its positions.
#[derive(Clone, Debug, Default)]
pub enum Positions {
    /// The ones that best even out the ring.
    #[default]
    Chosen,
    /// At random, as in the paper.
    Random,
    /// These.
    At(Vec<Id>),
    /// Those of this peer, which is leaving or gone.
    Replacing(Peer, Vec<Id>),
}

/// What a [`Placer`] needs of Chord.
pub(crate) enum Need {
    LookUp(Vec<Id>),
    Join(Profile),
}

/// Chooses this peer's positions, and helps others to choose theirs.
#[derive(Default)]
pub(crate) struct Placer {
    choice: Option<Choice>,
    /// The keeper of the queue, while it waits for us to finish.
    keeper: Option<Peer>,
    queue: JoinQueue,
    /// Until our lists change.
    stored_share: Option<f64>,
    alarm: Alarm,
}

pub(crate) fn random_profile(io: &mut Io, weight: f64) -> Profile {
    let count = io.settings.position_count(weight);
    Profile::at((0..count).map(|_| io.random_id()).collect(), weight)
}

impl Placer {
    /// A joiner's profile, unless it has to be chosen first.
    pub fn place(&mut self, io: &mut Io, weight: f64, positions: Positions) -> Option<Profile> {
        match positions {
            Positions::Chosen if io.settings.routing == Routing::Tuned => {
                self.choose(io.now, Goal { weight, moves: 0 });
                None
            }
            Positions::Chosen | Positions::Random => Some(random_profile(io, weight)),
            Positions::At(positions) => Some(Profile::at(positions, weight)),
            Positions::Replacing(peer, positions) => {
                Some(Profile { replaces: Some(peer), ..Profile::at(positions, weight) })
            }
        }
    }

    /// Fits our `own` positions to `weight`, and moves up to `moves` of them.
    pub fn reposition(&mut self, io: &Io, own: &Profile, weight: f64, moves: usize) {
        let fits =
            weight == own.weight && own.positions.len() == io.settings.position_count(weight);
        if moves > 0 || !fits {
            self.choose(io.now, Goal { weight, moves: moves.min(own.positions.len()) });
        }
    }

    fn choose(&mut self, now: Time, goal: Goal) {
        self.choice = Some(Choice::new(goal, now));
        self.alarm.set(now);
    }

    pub fn cancel(&mut self) {
        self.choice = None;
        self.keeper = None;
    }

    pub fn on_message(&mut self, io: &mut Io, ring: &Ring, from: Peer, message: Message) {
        match (message, &mut self.choice) {
            (Message::Enqueue, _) => self.queue.on_enqueue(io, from),
            (Message::Finished, _) => self.queue.remove(from),
            (Message::QueueAt(keeper), Some(choice)) => choice.queue_at(keeper, io.now),
            (Message::GoAhead, Some(choice)) if choice.is_queued() => {
                self.keeper = Some(from);
                choice.sample(io, ring);
            }
            (Message::GoAhead, _) if self.keeper.is_none() => io.send(from, Message::Finished),
            (Message::Weigh, _) => {
                let Some(own) = ring.own() else { return };
                let share = *self.stored_share.get_or_insert_with(|| stored_share(io, ring));
                return io.send(from, Message::Load(Load { share, weight: own.weight }));
            }
            (Message::Load(load), Some(choice)) => choice.on_load(from, load),
            (Message::GoAhead | Message::QueueAt(_) | Message::Load(_), _) => {}
        }
        self.alarm.set(io.now);
    }

    pub fn on_looked_up(&mut self, io: &Io, target: Id, result: Option<Box<LookupResult>>) {
        if let Some(choice) = &mut self.choice {
            choice.on_looked_up(io, target, result);
            self.alarm.set(io.now);
        }
    }

    /// There is a way into the ring, where there was none.
    pub fn on_way_in(&mut self, now: Time) {
        if let Some(choice) = &mut self.choice {
            choice.wanted.retry_now(now);
            self.alarm.set(now);
        }
    }

    pub fn on_joined(&mut self, io: &mut Io) {
        if let Some(keeper) = self.keeper.take() {
            io.send(keeper, Message::Finished);
        }
        self.alarm.set(io.now);
    }

    pub fn on_lists_changed(&mut self) {
        self.stored_share = None;
    }

    pub fn on_peer_gone(&mut self, peer: Peer, now: Time) {
        self.queue.remove(peer);
        self.alarm.set(now);
    }

    /// While we `are_announcing` positions, our neighbours may not know them yet, so the next in the
    /// queue has to wait.
    pub fn on_timeout(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        ring: &Ring,
        are_announcing: bool,
    ) -> Option<Need> {
        self.alarm = Alarm::default();
        self.queue.on_timeout(io.now);
        if !are_announcing {
            let keeper = ring.clockwise(Id::MIN).next().map_or(io.me, |position| position.peer);
            self.queue.advance(io, keeper);
        }
        self.alarm.set(self.queue.deadline());

        let choice = self.choice.as_mut()?;
        if let Some(profile) = choice.advance(io, liveness, ring) {
            self.choice = None;
            return Some(Need::Join(profile));
        }
        let due = choice.wanted.take_due(io);
        self.alarm.set(choice.deadline(io.now));
        Some(Need::LookUp(due))
    }

    pub fn deadline(&self) -> Time {
        self.alarm.time()
    }

    pub fn is_choosing(&self) -> bool {
        self.choice.is_some()
    }

    /// The weight for which we are to choose, if we have not reached the queue yet.
    pub fn waiting_weight(&self) -> Option<f64> {
        self.choice.as_ref()?.waiting_weight()
    }
}
