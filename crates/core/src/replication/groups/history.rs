//! The latest changes of a peer's groups, in memory.
//!
//! They let a watcher fetch what it has missed, also from a new owner, and let the later pages of a
//! listing show the revision of the first. Each change names the revision before it, and a revision is
//! never used twice. So a chain that leads back from a group's head is right, whoever recorded it, and
//! a change that never committed is on no such chain.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashMap;

use crate::{Delta, Id, Stored, Time, Version, replication::message::GroupWrite};

const MAX_BYTES: usize = 32 << 20;
/// When room is short, changes older than this go first. Then those of the group that takes the most, so that
/// one busy group cannot end the listings of all others.
const RECENT: Duration = Duration::from_secs(300);
/// About what a change costs beyond its records.
const ENTRY_BYTES: usize = 256;

/// What each key of a change held before it.
pub(super) type Undo = Vec<(Bytes, Option<Stored>)>;

pub(super) struct Past {
    pub delta: Arc<Delta>,
    /// Only an owner has the records that it replaces in memory.
    pub undo: Option<Undo>,
}

impl Past {
    fn bytes(&self) -> usize {
        let replaced = self.undo.iter().flatten().map(|(key, old)| {
            size_of::<(Bytes, Option<Stored>)>() + key.len() + Stored::size_of_all(old.as_slice())
        });
        ENTRY_BYTES + self.delta.size() + replaced.sum::<usize>()
    }
}

/// The changes that are kept of one group.
#[derive(Default)]
struct Kept {
    oldest_first: VecDeque<(Time, Version)>,
    bytes: usize,
}

#[derive(Default)]
pub(in crate::replication) struct History {
    /// By the group's head and the revision that the change made.
    changes: HashMap<(Id, Version), Past>,
    groups: HashMap<Id, Kept>,
    /// The groups by their oldest change, and by their bytes.
    by_age: BTreeSet<(Time, Id)>,
    by_size: BTreeSet<(usize, Id)>,
    bytes: usize,
}

impl History {
    pub(super) fn add(&mut self, head: Id, past: Past, now: Time) {
        let (revision, bytes) = (past.delta.to, past.bytes());
        if past.delta.from >= revision || self.changes.contains_key(&(head, revision)) {
            return;
        }
        self.changes.insert((head, revision), past);
        let mut kept = self.take(head);
        kept.oldest_first.push_back((now, revision));
        kept.bytes += bytes;
        self.put_back(head, kept);
        while self.bytes > MAX_BYTES {
            let oldest = self.by_age.first().filter(|&&(time, _)| now - time > RECENT);
            let largest = self.by_size.last().expect("something takes the room").1;
            self.drop_oldest_of(oldest.map_or(largest, |&(_, head)| head));
        }
    }

    fn drop_oldest_of(&mut self, head: Id) {
        let mut kept = self.take(head);
        let (_, revision) =
            kept.oldest_first.pop_front().expect("a group that is kept has a change");
        kept.bytes -= self.changes.remove(&(head, revision)).as_ref().map_or(0, Past::bytes);
        self.put_back(head, kept);
    }

    fn take(&mut self, head: Id) -> Kept {
        let kept = self.groups.remove(&head).unwrap_or_default();
        if let Some(&(oldest, _)) = kept.oldest_first.front() {
            self.by_age.remove(&(oldest, head));
            self.by_size.remove(&(kept.bytes, head));
            self.bytes -= kept.bytes;
        }
        kept
    }

    fn put_back(&mut self, head: Id, kept: Kept) {
        if let Some(&(oldest, _)) = kept.oldest_first.front() {
            self.by_age.insert((oldest, head));
            self.by_size.insert((kept.bytes, head));
            self.bytes += kept.bytes;
            self.groups.insert(head, kept);
        }
    }

    /// Records a change that has come from an owner.
    pub fn on_copied(&mut self, GroupWrite { from, deleted, writes }: &GroupWrite, now: Time) {
        let records = writes.iter().filter_map(|write| Some((write.id, write.stored.as_ref()?)));
        let Some((head, new)) = records.clone().find(|(_, new)| new.record.is_head()) else {
            return;
        };
        let put =
            records.map(|(_, new)| new).filter(|new| new.record.is_member()).cloned().collect();
        let delta = Delta { from: *from, to: new.record.version(), put, deleted: deleted.clone() };
        self.add(head, Past { delta: Arc::new(delta), undo: None }, now);
    }

    /// The changes that lead `from` one revision `to` another, latest first, if we have them all.
    pub(super) fn between(&self, head: Id, from: Version, mut to: Version) -> Option<Vec<&Past>> {
        let mut chain = Vec::new();
        while to != from {
            let past = self.changes.get(&(head, to)).filter(|_| to > from)?;
            chain.push(past);
            to = past.delta.from;
        }
        Some(chain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_group_leaves_the_recent_changes_of_others_alone() {
        let revision = |seq| Version { seq, ..Version::default() };
        let change = |from| {
            let deleted = vec![Bytes::from(vec![0; 1 << 20])];
            let delta =
                Delta { from: revision(from), to: revision(from + 1), put: Vec::new(), deleted };
            Past { delta: Arc::new(delta), undo: None }
        };
        let (quiet, busy, mut history) = (Id::of(b"quiet"), Id::of(b"busy"), History::default());
        history.add(quiet, change(0), Time::ZERO);
        for from in 0..100 {
            history.add(busy, change(from), Time::ZERO);
        }
        assert!(history.between(quiet, revision(0), revision(1)).is_some());
        assert!(history.between(busy, revision(0), revision(100)).is_none());
        for from in 100..200 {
            history.add(busy, change(from), Time::ZERO + 2 * RECENT);
        }
        assert!(history.between(quiet, revision(0), revision(1)).is_none());
    }
}
