//! The receiving end of a [feed](super::feed): a replica other than the owner, or a learner.
//!
//! A follower overwrites its records with the owner's and never undoes anything. For each key it
//! holds the last committed write or a later one that nobody has seen, so any replica is fit to
//! become the next owner as it stands.

use std::collections::{BTreeMap, VecDeque};

use super::{
    context::Cx,
    lease::Lease,
    message::{CopyState, Entry, Item, Note},
    sync,
    view::View,
    watchers::Watchers,
};
use crate::{Id, Mark, Peer, Version, io::Io};

/// The most entries that wait for an earlier one. Past it the feed stalls, and is opened again.
const MAX_EARLY: usize = 8192;
const MAX_EARLY_BYTES: usize = 32 << 20;

pub(super) struct Follower {
    pub token: u64,
    applied: u64,
    early: BTreeMap<u64, Entry>,
    early_bytes: usize,
    /// Writes that may not be on every replica yet.
    in_flight: VecDeque<(u64, Id)>,
    /// Until this write is committed, any record may be in flight.
    copied_at: Option<u64>,
    committed: Option<u64>,
    /// `None` once the owner has sealed the view.
    lease: Option<Lease>,
    pub watchers: Watchers,
}

impl Follower {
    /// Answers an `Open`. From here on, entries of any earlier feed are ignored.
    pub fn open(cx: &mut Cx, view: &View, nonce: u64) -> Follower {
        let token = cx.io.nonce();
        let copy = Box::new(CopyState {
            summary: cx.store.summary(view.range),
            applied: cx.store.applied(view.range),
            full: cx.store.is_full(),
            late: cx.store.expiries.are_late(view.range),
        });
        cx.note_after_sync(view.owner(), view.range.last(), Note::Opened { nonce, token, copy });
        Follower {
            token,
            applied: 0,
            early: BTreeMap::new(),
            early_bytes: 0,
            in_flight: VecDeque::new(),
            copied_at: None,
            committed: None,
            lease: Some(Lease::default()),
            watchers: Watchers::default(),
        }
    }

    pub fn on_entry(&mut self, cx: &mut Cx, view: &View, entry: Entry) {
        if entry.index != self.applied + 1 {
            if entry.index > self.applied
                && self.early.len() < MAX_EARLY
                && self.early_bytes < MAX_EARLY_BYTES
            {
                cx.io.mark(Mark::EntryCameEarly);
                self.early_bytes += entry.item.size();
                self.early.insert(entry.index, entry);
            }
            return;
        }
        let mut seq = self.apply(cx, view, entry);
        while let Some(entry) = self.early.remove(&(self.applied + 1)) {
            self.early_bytes -= entry.item.size();
            seq = self.apply(cx, view, entry);
        }
        let token = self.token;
        let index = self.applied;
        let full = cx.store.is_full();
        cx.note_after_sync(
            view.owner(),
            view.range.last(),
            Note::Stored { token, index, seq, full },
        );
    }

    fn apply(&mut self, cx: &mut Cx, view: &View, entry: Entry) -> u64 {
        let Entry { index, progress, completes, item } = entry;
        self.applied = index;
        self.committed = progress.committed;
        self.copied_at.get_or_insert(progress.seq);
        match item {
            Item::Write(id, stored) if view.range.contains(id) => {
                cx.store.set(id, stored, cx.io.now);
                if completes {
                    cx.store
                        .set_applied(view.range, Version { epoch: view.epoch, seq: progress.seq });
                }
                self.in_flight.push_back((progress.seq, id));
                self.watchers.count_change(id);
            }
            Item::Replace(range, records) if view.range.covers(range) => {
                sync::replace(cx.store, range, records, cx.io.now);
                self.copied_at = Some(progress.seq);
            }
            Item::Compare(parts) => {
                let parts = sync::compare(cx.store, view.range, parts);
                cx.note(
                    view.owner(),
                    view.range.last(),
                    Note::Differs { token: self.token, parts },
                );
            }
            Item::Ttls { range, ttls, late } if view.range.covers(range) => {
                let sooner = sync::align_ttls(cx.store, range, ttls, late, cx.io.now);
                cx.note(view.owner(), view.range.last(), Note::Ttls { token: self.token, sooner });
            }
            Item::CaughtUp(write) => cx.store.set_applied(view.range, write),
            Item::Watchers(id, watchers) => self.watchers.set(id, watchers),
            Item::Lease { nonce } => self.on_grant(view.owner(), nonce),
            Item::Seal => self.lease = None,
            Item::Write(..) | Item::Replace(..) | Item::Ttls { .. } | Item::Poll => {}
        }
        while self.in_flight.pop_front_if(|&mut (seq, _)| Some(seq) <= self.committed).is_some() {}
        progress.seq
    }

    pub fn on_grant(&mut self, from: Peer, nonce: u64) {
        if let Some(lease) = &mut self.lease {
            lease.on_grant(from, nonce);
        }
    }

    /// Whether our record at `id` is the latest committed one right now.
    pub fn can_read(&self, io: &Io, view: &View, id: Id) -> bool {
        let has_lease = self.lease.as_ref().is_some_and(|lease| lease.covers(io, view, io.now));
        view.replicas.contains(&io.me) && has_lease && self.is_committed(id)
    }

    /// Sees to it that we can answer further reads of `id`.
    pub fn prepare_to_read(&mut self, io: &mut Io, view: &View, id: Id) {
        let is_committed = self.is_committed(id);
        match self.lease.as_mut().filter(|_| view.replicas.contains(&io.me)) {
            Some(lease) if is_committed => lease.renew(io, view),
            // The owner's grant brings news of what is committed.
            Some(lease) => lease.ask(io, view),
            None => {}
        }
    }

    fn is_committed(&self, id: Id) -> bool {
        self.copied_at.is_some_and(|seq| Some(seq) <= self.committed)
            && self.in_flight.iter().all(|&(_, written)| written != id)
    }
}
