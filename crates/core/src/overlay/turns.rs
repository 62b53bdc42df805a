//! Lets joiners choose their positions one at a time.
//!
//! Joiners that weigh the ring at the same moment all relieve the same peers and leave it uneven.
//! So they queue at whichever peer owns id zero. This is a courtesy: a turn times out, a joiner
//! that waits too long goes ahead, and nothing but evenness depends on it.

use std::collections::VecDeque;

use super::Message;
use crate::{Peer, Time, io::Io, time::Alarm};

const MAX_WAITING: usize = 1024;

#[derive(Default)]
pub(super) struct Turns {
    current: Option<Peer>,
    /// Each with the time at which it last asked.
    waiting: VecDeque<(Peer, Time)>,
    pub alarm: Alarm,
}

impl Turns {
    pub fn on_ask(&mut self, io: &mut Io, peer: Peer) {
        if self.current == Some(peer) {
            io.send(peer, Message::Turn);
        } else if let Some((_, asked)) =
            self.waiting.iter_mut().find(|(waiting, _)| *waiting == peer)
        {
            *asked = io.now;
        } else if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back((peer, io.now));
        }
    }

    pub fn on_done(&mut self, peer: Peer) {
        self.waiting.retain(|&(waiting, _)| waiting != peer);
        self.current.take_if(|current| *current == peer);
    }

    pub fn on_timeout(&mut self, now: Time) {
        if self.alarm.rings(now) {
            self.current = None;
        }
    }

    /// Whether someone waits, and it is nobody's turn.
    pub fn is_due(&self) -> bool {
        self.current.is_none() && !self.waiting.is_empty()
    }

    /// Gives the next its turn, or sends the queue on if another peer now `owns_zero`.
    pub fn advance(&mut self, io: &mut Io, owns_zero: Peer) {
        self.waiting.retain(|&(_, asked)| io.now - asked < 3 * io.timings.join_queue_poll);
        if owns_zero != io.me {
            return self
                .waiting
                .drain(..)
                .for_each(|(peer, _)| io.send(peer, Message::QueueAt(owns_zero)));
        }
        self.current = self.waiting.pop_front().map(|(peer, _)| peer);
        self.alarm = Alarm::default();
        if let Some(peer) = self.current {
            io.send(peer, Message::Turn);
            self.alarm.set(io.now + io.timings.join_turn);
        }
    }
}
