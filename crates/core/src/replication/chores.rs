//! The pace of the deletes that nobody waits for: of expired keys, and of spent tombstones.
//!
//! A closed loop keeps the disk busy however few are in flight, and each put then queues behind
//! them. So while requests come, the ranges with a backlog take turns, with one small batch each.

use std::time::Duration;

use super::{context::Cx, message::Progress};
use crate::{Time, io::Io};

/// A peer has about this many in flight, shared among its ranges. As many in one make a backlog.
pub(super) const AT_ONCE: usize = 256;
/// A put that meets a batch of this many waits about as long as for one other put.
const PER_TURN: usize = 32;
/// How long after a request more are expected.
const REQUESTS_LINGER: Duration = Duration::from_secs(1);

/// One peer's turns, which go to its ranges in the order that they ask.
#[derive(Default)]
pub(super) struct Turns {
    next_free: Time,
}

impl Turns {
    fn book(&mut self, io: &Io) -> Time {
        let turn = self.next_free.max(io.now);
        self.next_free = turn + io.timings.chore_turn;
        turn
    }
}

/// Those of one range.
#[derive(Default)]
pub(super) struct Chores {
    /// The last write of the last batch.
    last_write: u64,
    turn: Option<Time>,
}

impl Chores {
    /// How many of those that are `waiting` may be done now.
    pub fn allowance(
        &mut self,
        cx: &mut Cx,
        Progress { seq, committed }: Progress,
        mut waiting: impl Iterator,
    ) -> usize {
        if committed < Some(self.last_write) {
            return 0;
        }
        let must_yield = cx.io.now - cx.shared.hot.last_served < REQUESTS_LINGER
            && waiting.nth(AT_ONCE - 1).is_some();
        let share = if must_yield {
            let turn = *self.turn.get_or_insert_with(|| cx.shared.turns.book(cx.io));
            if turn <= cx.io.now { PER_TURN } else { 0 }
        } else {
            AT_ONCE.div_ceil(cx.shared.placements.len().max(1))
        };
        // One more for each write since, so that expiry keeps up with any rate of puts.
        (share + (seq - self.last_write) as usize).min(AT_ONCE)
    }

    /// One has been done, and the range's writes have got to `seq`.
    pub fn on_done(&mut self, seq: u64, now: Time) {
        self.last_write = seq;
        self.turn.take_if(|turn| *turn <= now);
    }

    /// When to ask again, with some still waiting.
    pub fn next_look(&self, io: &Io) -> Time {
        self.turn.filter(|&turn| turn > io.now).unwrap_or(io.now + io.timings.journal_poll)
    }
}
