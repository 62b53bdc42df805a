//! Requests whose range has no cached view, and so need a lookup.
//!
//! Only some look up at once. Their answers bring the views that the others need, so a cold burst
//! costs a lookup for about every range, not for every request.

use std::collections::{BTreeSet, VecDeque};

use crate::{RequestId, Time, io::Io};

const MAX_LOOKUPS: usize = 128;

#[derive(Default)]
pub(super) struct Cold {
    waiting: BTreeSet<RequestId>,
    /// Oldest first, each with when it began.
    looking_up: VecDeque<(RequestId, Time)>,
}

impl Cold {
    pub fn add(&mut self, id: RequestId) {
        self.waiting.insert(id);
    }

    pub fn remove(&mut self, id: RequestId) {
        self.waiting.remove(&id);
    }

    /// The oldest request, if another lookup may start.
    pub fn take_next(&mut self, io: &Io) -> Option<RequestId> {
        // Lookups that are lost must not hold up those for other parts of the ring.
        while self.looking_up.pop_front_if(|(_, began)| io.now - *began >= io.timings.hop).is_some()
        {
        }
        (self.looking_up.len() < MAX_LOOKUPS).then(|| self.waiting.pop_first()).flatten()
    }

    pub fn on_lookup(&mut self, id: RequestId, now: Time) {
        self.looking_up.push_back((id, now));
    }

    pub fn on_looked_up(&mut self, id: RequestId) {
        self.looking_up.retain(|&(other, _)| other != id);
    }
}
