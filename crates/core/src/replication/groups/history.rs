//! The latest changes of a peer's groups, in memory.
//!
//! They let a watcher fetch what it has missed, also from a new owner, and let the later pages of a
//! listing show the revision of the first. Each change names the revision before it, and a revision is
//! never used twice. So a chain that leads back from a group's head is right, whoever recorded it, and
//! a change that never committed is on no such chain.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;

use crate::{Delta, Id, Stored, Version, replication::message::GroupWrite};

const MAX_BYTES: usize = 32 << 20;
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

#[derive(Default)]
pub(in crate::replication) struct History {
    /// By the group's head and the revision that the change made.
    changes: HashMap<(Id, Version), Past>,
    oldest_first: VecDeque<(Id, Version)>,
    bytes: usize,
}

impl History {
    pub(super) fn add(&mut self, head: Id, past: Past) {
        let name = (head, past.delta.to);
        if past.delta.from >= past.delta.to || self.changes.contains_key(&name) {
            return;
        }
        self.bytes += past.bytes();
        self.changes.insert(name, past);
        self.oldest_first.push_back(name);
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.bytes -= self.changes.remove(&oldest).as_ref().map_or(0, Past::bytes);
        }
    }

    /// Records a change that has come from an owner.
    pub fn on_copied(&mut self, GroupWrite { from, deleted, writes }: &GroupWrite) {
        let records = writes.iter().filter_map(|write| Some((write.id, write.stored.as_ref()?)));
        let Some((head, new)) = records.clone().find(|(_, new)| new.record.is_head()) else {
            return;
        };
        let put =
            records.map(|(_, new)| new).filter(|new| new.record.is_member()).cloned().collect();
        let delta = Delta { from: *from, to: new.record.version(), put, deleted: deleted.clone() };
        self.add(head, Past { delta: Arc::new(delta), undo: None });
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
