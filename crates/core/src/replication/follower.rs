//! The receiving end of a [feed](super::feed): a replica other than the owner, or a learner.
//!
//! A follower overwrites its records with the owner's and never undoes anything. For each key it
//! holds the last committed write or a later one that nobody has seen, so any replica is fit to
//! become the next owner as it stands.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{
    context::Cx,
    fetches::Priority,
    lease::Lease,
    message::{CopyState, Entry, Item, Note, Overwrite},
    staging::Staging,
    sync,
    view::View,
    watchers::Watchers,
};
use crate::{Id, Mark, Peer, Range, Version, io::Io};

/// The most entries that wait for an earlier one or for the disk. Past it the feed is opened again.
const MAX_WAITING: usize = 8192;
const MAX_WAITING_BYTES: usize = 32 << 20;
const REPLACED_AT_ONCE: usize = 256 << 10;

pub(super) struct Follower {
    pub token: u64,
    applied: u64,
    /// The owner's last write when it sent the last entry that is applied.
    seq: u64,
    waiting: BTreeMap<u64, Entry>,
    waiting_bytes: usize,
    /// Writes that may not be on every replica yet.
    in_flight: VecDeque<(u64, Id)>,
    /// Until this write is committed, any record may be in flight.
    copied_at: Option<u64>,
    committed: Option<u64>,
    /// `None` once the owner has sealed the view.
    lease: Option<Lease>,
    staging: Staging,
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
            seq: 0,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            in_flight: VecDeque::new(),
            copied_at: None,
            committed: None,
            lease: Some(Lease::default()),
            staging: Staging::new(view.replicas.contains(&cx.io.me)),
            watchers: Watchers::default(),
        }
    }

    pub fn on_entry(&mut self, cx: &mut Cx, view: &View, entry: Entry) {
        let is_next = entry.index == self.applied + 1;
        let is_full = self.waiting.len() >= MAX_WAITING || self.waiting_bytes >= MAX_WAITING_BYTES;
        if self.has_received(entry.index) || is_full && !is_next {
            return;
        }
        if !is_next && !self.waiting.contains_key(&(entry.index - 1)) {
            cx.io.mark(Mark::EntryCameEarly);
        }
        if !is_next {
            self.keep(entry);
        } else if self.apply_or_keep(cx, view, entry) {
            self.apply_waiting(cx, view);
            self.acknowledge(cx, view);
        }
    }

    fn keep(&mut self, entry: Entry) {
        self.waiting_bytes += entry.item.size();
        self.waiting.insert(entry.index, entry);
    }

    /// The records that the next entry waited for may be in memory now.
    pub fn on_fetched(&mut self, cx: &mut Cx, view: &View) {
        let before = self.applied;
        self.apply_waiting(cx, view);
        if self.applied > before {
            self.acknowledge(cx, view);
        }
    }

    /// Applies entries until one is missing, or has to wait for the disk.
    fn apply_waiting(&mut self, cx: &mut Cx, view: &View) {
        while let Some(entry) = self.waiting.remove(&(self.applied + 1)) {
            self.waiting_bytes -= entry.item.size();
            if !self.apply_or_keep(cx, view, entry) {
                break;
            }
        }
    }

    /// Says whether it has applied `entry`, which is the next.
    fn apply_or_keep(&mut self, cx: &mut Cx, view: &View, mut entry: Entry) -> bool {
        let is_ready = self.prepare(cx, view, &mut entry);
        if is_ready {
            self.apply(cx, view, entry);
        } else {
            self.keep(entry);
        }
        is_ready
    }

    pub fn has_received(&self, index: u64) -> bool {
        index <= self.applied || self.waiting.contains_key(&index)
    }

    pub fn acknowledge(&self, cx: &mut Cx, view: &View) {
        let (token, index, seq, full) = (self.token, self.applied, self.seq, cx.store.is_full());
        cx.note_after_sync(
            view.owner(),
            view.range.last(),
            Note::Stored { token, index, seq, full },
        );
    }

    /// Whether the records that `entry` touches are in memory. If not, it has them fetched.
    fn prepare(&mut self, cx: &mut Cx, view: &View, entry: &mut Entry) -> bool {
        match &mut entry.item {
            // Only a copy that is complete has the record that the owner has replaced.
            item @ (Item::Write(_) | Item::Group(_)) if !entry.completes => cx.has_fetched(
                view,
                Priority::Urgent,
                item.writes().iter().map(|write| Range::from(write.id)),
            ),
            Item::Compare(parts) => {
                let parts = sync::within(view.range, parts.clone()).map(|(part, _)| part);
                cx.has_fetched_ends(view, Priority::Background, parts)
            }
            // We may have far more there than the owner, and that goes piece by piece.
            Item::Replace(range, records) if view.range.covers(*range) => loop {
                let piece = cx.store.extent(*range, REPLACED_AT_ONCE);
                let Some(rest) = range.after(piece.last()) else {
                    break cx.has_fetched(view, Priority::Background, [piece]);
                };
                if !cx.has_fetched(view, Priority::Background, [piece]) {
                    break false;
                }
                let within = records.extract_if(.., |stored| piece.contains(stored.record.id()));
                sync::replace(cx.io, cx.store, &mut self.staging, piece, within.collect());
                self.copied_at = Some(entry.progress.seq);
                *range = rest;
            },
            _ => true,
        }
    }

    fn apply(&mut self, cx: &mut Cx, view: &View, entry: Entry) {
        let Entry { index, progress, completes, item } = entry;
        self.applied = index;
        self.seq = progress.seq;
        self.committed = progress.committed;
        self.copied_at.get_or_insert(progress.seq);
        match item {
            Item::Write(write) => self.write(cx, view, completes, write),
            Item::Group(group) => {
                cx.shared.history.on_copied(&group, cx.io.now);
                for write in &group.writes {
                    self.write(cx, view, completes, write.clone());
                }
            }
            Item::Replace(range, records) if view.range.covers(range) => {
                sync::replace(cx.io, cx.store, &mut self.staging, range, records);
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
                // These come once all the records have, and are meant for those.
                self.staging.flush(cx.store);
                let sooner = sync::align_ttls(cx.store, range, ttls, late, cx.io.now);
                cx.note(view.owner(), view.range.last(), Note::Ttls { token: self.token, sooner });
            }
            Item::CaughtUp(write) => {
                self.staging.flush(cx.store);
                cx.store.set_applied(view.range, write);
            }
            Item::Watchers(id, watchers) => self.watchers.set(id, watchers),
            Item::Lease { nonce, term } => self.on_grant(cx, view.owner(), nonce, term),
            Item::Seal => self.lease = None,
            Item::Replace(..) | Item::Ttls { .. } | Item::Poll => {}
        }
        while self.in_flight.pop_front_if(|&mut (seq, _)| Some(seq) <= self.committed).is_some() {}
    }

    fn write(&mut self, cx: &mut Cx, view: &View, completes: bool, write: Overwrite) {
        let Overwrite { id, stored, replaced } = write;
        if !view.range.contains(id) {
            return;
        }
        self.in_flight.push_back((self.seq, id));
        self.watchers.count_change(id, stored.as_ref());
        if completes {
            cx.store.overwrite(id, stored, replaced, cx.io.now);
            cx.store.set_applied(view.range, Version { epoch: view.epoch, seq: self.seq });
        } else {
            self.staging.set(cx.io, cx.store, id, stored);
        }
    }

    pub fn on_grant(&mut self, cx: &mut Cx, from: Peer, nonce: u64, term: Duration) {
        if let Some(lease) = &mut self.lease {
            lease.on_grant(cx.io.now, from, nonce, term);
            cx.alarm.set(lease.next_renewal(cx.io));
        }
    }

    pub fn keep_lease(&mut self, cx: &mut Cx, view: &View) {
        if let Some(lease) = &mut self.lease {
            lease.keep(cx.io, view);
            cx.wake_at(lease.next_renewal(cx.io));
        }
    }

    /// Whether our record at `id` is the latest committed one right now.
    pub fn can_read(&self, io: &Io, view: &View, id: Id) -> bool {
        let has_lease = self.lease.as_ref().is_some_and(|lease| lease.covers(view, io.now));
        view.replicas.contains(&io.me) && has_lease && self.is_committed(id)
    }

    /// Sees to it that we can answer further reads of `id`.
    pub fn prepare_to_read(&mut self, cx: &mut Cx, view: &View, id: Id) {
        let is_committed = self.is_committed(id);
        let Some(lease) = self.lease.as_mut().filter(|_| view.replicas.contains(&cx.io.me)) else {
            return;
        };
        lease.renew(cx.io, view);
        // The owner's grant brings news of what is committed.
        if !is_committed {
            lease.ask(cx.io, view);
        }
        cx.wake_at(lease.next_renewal(cx.io));
    }

    fn is_committed(&self, id: Id) -> bool {
        self.copied_at.is_some_and(|seq| Some(seq) <= self.committed)
            && self.in_flight.iter().all(|&(_, written)| written != id)
    }
}
