//! Takes the load of a hot key off its owner: reads go to any replica, and those made at the same
//! time share one request.
//!
//! A read may only share a request that leaves after the read was made, or it could miss a write
//! that had finished by then. So readers wait for the next request, never the current one.

use foldhash::HashMap;

use crate::{Id, RequestId, Time, io::Io};

const MAX_HOT_KEYS: usize = 64;

#[derive(Default)]
struct Readers {
    hot_until: Time,
    /// The request that is on its way, and the reads that share it.
    current: Option<(RequestId, Vec<RequestId>)>,
    next: Vec<RequestId>,
}

#[derive(Default)]
pub(super) struct SharedReads {
    by_id: HashMap<Id, Readers>,
}

/// What follows from the end of a shared request.
#[derive(Default)]
pub(super) struct Sharers {
    pub answered: Vec<RequestId>,
    pub next_leader: Option<RequestId>,
}

impl SharedReads {
    pub fn mark_hot(&mut self, id: Id, io: &Io) {
        let now = io.now;
        if self.by_id.len() >= MAX_HOT_KEYS {
            self.by_id.retain(|_, readers| readers.hot_until > now || readers.current.is_some());
        }
        if self.by_id.len() < MAX_HOT_KEYS || self.by_id.contains_key(&id) {
            self.by_id.entry(id).or_default().hot_until = now + io.timings.stays_hot;
        }
    }

    pub fn is_hot(&self, id: Id, now: Time) -> bool {
        !self.by_id.is_empty() && self.by_id.get(&id).is_some_and(|readers| readers.hot_until > now)
    }

    /// Adds a read of a hot key. Says whether it waits for another's request, or must make its own.
    pub fn add(&mut self, id: Id, read: RequestId) -> bool {
        let Some(readers) = self.by_id.get_mut(&id) else { return false };
        let waits = readers.current.is_some();
        if waits {
            readers.next.push(read);
        } else {
            readers.current = Some((read, Vec::new()));
        }
        waits
    }

    /// `is_pending` tells which of the waiting reads have not timed out.
    pub fn on_finished(
        &mut self,
        id: Id,
        read: RequestId,
        is_pending: impl Fn(&RequestId) -> bool,
    ) -> Sharers {
        let readers = if self.by_id.is_empty() { None } else { self.by_id.get_mut(&id) };
        let Some(readers) = readers else { return Sharers::default() };
        let Some((_, sharers)) = readers.current.take_if(|(leader, _)| *leader == read) else {
            return Sharers::default();
        };
        readers.next.retain(is_pending);
        let next_leader = readers.next.pop();
        readers.current = next_leader.map(|leader| (leader, std::mem::take(&mut readers.next)));
        Sharers { answered: sharers, next_leader }
    }
}
