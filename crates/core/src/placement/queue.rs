//! Lets joiners choose their positions one at a time.
//!
//! Joiners that weigh the ring at the same moment all relieve the same peers and leave it uneven.
//! So they queue at its *keeper*, whichever peer owns id zero. This is a courtesy: the keeper waits
//! only so long for one joiner, and a joiner only so long for the keeper.

use std::collections::VecDeque;

use super::message::Message;
use crate::{Peer, Time, io::Io};

const MAX_WAITING: usize = 1024;
/// A joiner that has missed this many polls has gone.
const MISSED_POLLS: u32 = 3;

#[derive(Default)]
pub(super) struct JoinQueue {
    /// The joiner that is choosing, and until when it may.
    choosing: Option<(Peer, Time)>,
    /// Each with the time at which it last asked.
    waiting: VecDeque<(Peer, Time)>,
}

impl JoinQueue {
    pub fn on_enqueue(&mut self, io: &mut Io, peer: Peer) {
        if self.choosing.is_some_and(|(choosing, _)| choosing == peer) {
            io.send(peer, Message::GoAhead);
        } else if let Some((_, asked)) = self.waiting.iter_mut().find(|(other, _)| *other == peer) {
            *asked = io.now;
        } else if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back((peer, io.now));
        }
    }

    pub fn remove(&mut self, peer: Peer) {
        self.waiting.retain(|&(waiting, _)| waiting != peer);
        self.choosing.take_if(|(choosing, _)| *choosing == peer);
    }

    pub fn on_timeout(&mut self, now: Time) {
        self.choosing.take_if(|(_, until)| *until <= now);
    }

    /// If nobody is choosing, lets the next go ahead, or sends all on if we are not the `keeper`.
    pub fn advance(&mut self, io: &mut Io, keeper: Peer) {
        if self.choosing.is_some() {
            return;
        }
        self.waiting
            .retain(|&(_, asked)| io.now - asked < MISSED_POLLS * io.timings.join_queue_poll);
        if keeper != io.me {
            for (peer, _) in self.waiting.drain(..) {
                io.send(peer, Message::QueueAt(keeper));
            }
        } else if let Some((peer, _)) = self.waiting.pop_front() {
            self.choosing = Some((peer, io.now + io.timings.join_choice));
            io.send(peer, Message::GoAhead);
        }
    }

    pub fn deadline(&self) -> Time {
        self.choosing.map_or(Time::NEVER, |(_, until)| until)
    }
}
