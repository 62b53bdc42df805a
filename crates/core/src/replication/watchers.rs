//! Who watches which key of a range.
//!
//! Every replica keeps this table and counts the changes, so that a new owner carries each
//! watcher's numbering on, and the watcher can tell whether it missed anything.

use std::collections::BTreeMap;

use super::message::Watcher;
use crate::{Id, Peer, RequestId, Stored, Time, io::Io, ops::Cursor};

/// The most watchers of one range.
const MAX_WATCHERS: usize = 4096;

#[derive(Default)]
pub(super) struct Watchers {
    by_id: BTreeMap<Id, Vec<Watcher>>,
    next_sweep: Time,
}

impl Watchers {
    pub fn iter(&self) -> impl Iterator<Item = (Id, &[Watcher])> {
        self.by_id.iter().map(|(&id, watchers)| (id, &watchers[..]))
    }

    pub fn of(&self, id: Id) -> Vec<Watcher> {
        self.by_id.get(&id).cloned().unwrap_or_default()
    }

    pub fn set(&mut self, id: Id, watchers: Vec<Watcher>) {
        if watchers.is_empty() {
            self.by_id.remove(&id);
        } else if self.by_id.len() < MAX_WATCHERS || self.by_id.contains_key(&id) {
            self.by_id.insert(id, watchers);
        }
    }

    pub fn renew(&mut self, id: Id, peer: Peer, watch: RequestId, io: &Io) -> Option<Cursor> {
        let mut watchers = self.by_id.get_mut(&id)?.iter_mut();
        let watcher = watchers.find(|watcher| (watcher.peer, watcher.watch) == (peer, watch))?;
        watcher.expires = Some(io.now + io.timings.watch);
        Some(watcher.cursor)
    }

    /// Says whether there was room.
    pub fn add(&mut self, id: Id, peer: Peer, watch: RequestId, cursor: Cursor) -> bool {
        let room = self.by_id.values().map(Vec::len).sum::<usize>() < MAX_WATCHERS;
        if room {
            self.by_id.entry(id).or_default().push(Watcher { peer, watch, cursor, expires: None });
        }
        room
    }

    pub fn remove(&mut self, id: Id, peer: Peer, watch: RequestId) {
        let mut watchers = self.of(id);
        watchers.retain(|watcher| (watcher.peer, watcher.watch) != (peer, watch));
        self.set(id, watchers);
    }

    /// Counts the write of `stored` to `id`, and returns who is to hear of it. A touch is no change.
    pub fn count_change(&mut self, id: Id, stored: Option<&Stored>) -> &[Watcher] {
        let watchers = self
            .by_id
            .get_mut(&id)
            .filter(|_| stored.is_none_or(|stored| !stored.record.is_touched()));
        let watchers = watchers.map_or(&mut [][..], Vec::as_mut_slice);
        for watcher in watchers.iter_mut() {
            watcher.cursor = watcher.cursor.next();
        }
        watchers
    }

    /// Drops those that have stopped renewing, and returns the ids that they watched.
    pub fn sweep(&mut self, io: &Io) -> Vec<Id> {
        let mut changed = Vec::new();
        if self.next_sweep().is_some_and(|due| due <= io.now) {
            self.next_sweep = io.now + io.timings.watch / 2;
            self.by_id.retain(|&id, watchers| {
                let before = watchers.len();
                watchers.retain_mut(|watcher| {
                    *watcher.expires.get_or_insert(io.now + io.timings.watch) > io.now
                });
                changed.extend((watchers.len() < before).then_some(id));
                !watchers.is_empty()
            });
        }
        changed
    }

    pub fn next_sweep(&self) -> Option<Time> {
        (!self.by_id.is_empty()).then_some(self.next_sweep)
    }

    /// Takes the watchers of `first` and all higher ids.
    pub fn split_off(&mut self, first: Id) -> Watchers {
        Watchers { by_id: self.by_id.split_off(&first), next_sweep: self.next_sweep }
    }

    pub fn append(&mut self, mut other: Watchers) {
        self.by_id.append(&mut other.by_id);
    }
}
