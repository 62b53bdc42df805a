//! Keeps a replica's groups whole while it is being synced.
//!
//! A sync copies a range piece by piece, and the owner may die between two pieces. For plain keys that
//! does no harm. But this replica may be the next owner, and would have half of a transaction. So it
//! holds back what a sync does to groups, and applies all of that at once when the sync is complete.

use std::collections::BTreeMap;

use super::message::Overwrite;
use crate::{Id, Mark, Range, Record, Stored, Time, io::Io, store::Store};

/// Several times what can be in flight. A copy that differs by more has lost acknowledged writes
/// anyway, and waiting would not make it fit to take over.
const MAX_BYTES: usize = 64 << 20;

pub(super) struct Staging {
    /// A learner cannot take over before it has caught up, and so stages nothing.
    is_replica: bool,
    /// Each with the time from which its TTL counts.
    staged: BTreeMap<Id, (Overwrite, Time)>,
    bytes: usize,
}

impl Staging {
    pub fn new(is_replica: bool) -> Staging {
        Staging { is_replica, staged: BTreeMap::new(), bytes: 0 }
    }

    /// Writes or deletes the record at `id`, which is in memory, now or at the [flush](Staging::flush).
    pub fn set(&mut self, io: &Io, store: &mut Store, id: Id, stored: Option<Stored>) {
        let is_grouped = |record: &Record| record.group().is_some();
        let must_wait = self.is_replica
            && (self.staged.contains_key(&id)
                || stored.as_ref().is_some_and(|new| is_grouped(&new.record))
                || store.get(id).is_some_and(|old| is_grouped(&old)));
        if !must_wait {
            store.set(id, stored, io.now);
            return;
        }
        io.mark(Mark::GroupStaged);
        self.forget(id.into());
        let write = Overwrite { id, stored, replaced: store.summary_at(id) };
        self.bytes += weight(&write);
        self.staged.insert(id, (write, io.now));
        if self.bytes > MAX_BYTES {
            self.flush(store);
        }
    }

    /// Drops what is staged in `range`.
    pub fn forget(&mut self, range: Range) {
        let dropped = self.staged.extract_if(range.ids(), |_, _| true);
        self.bytes -= dropped.map(|(_, (write, _))| weight(&write)).sum::<usize>();
    }

    pub fn flush(&mut self, store: &mut Store) {
        self.bytes = 0;
        for (write, at) in std::mem::take(&mut self.staged).into_values() {
            store.overwrite(write.id, write.stored, write.replaced, at);
        }
    }
}

fn weight(write: &Overwrite) -> usize {
    size_of::<Overwrite>() + Stored::size_of_all(write.stored.as_slice())
}
