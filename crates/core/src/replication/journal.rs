//! The owner's writes, from being numbered to being on every replica.
//!
//! Invariant: no answer leaves before every write that it reflects is on the disk of every
//! replica of the view. Writes go into the owner's store at once; it is the answers that wait.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;

use super::{
    context::Cx,
    feed::Feed,
    merge::Merged,
    message::{GroupWrite, Item, Note, Overwrite, Progress},
    view::View,
    watchers::Watchers,
};
use crate::{
    Change, Delta, Id, Mark, Message, Peer, RequestId, Settings, Stored, Time, Version,
    io::Io,
    ops::{Cursor, Reply, Response},
};

const MAX_WAITING: usize = 4096;
const MAX_BYTES_IN_FLIGHT: usize = 16 << 20;
/// Watchers fetch a larger change of a group themselves, each at its own pace.
const MAX_PUSHED_BYTES: usize = 16 << 10;

/// What an answer is, which decides what becomes of it if its writes never commit here.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// The outcome is then unknown.
    Write(RequestId),
    /// The request can be made again.
    Read(RequestId),
    /// Its receiver will notice the loss.
    Notice,
}

pub(super) struct Answer {
    pub to: Peer,
    pub id: Id,
    pub kind: Kind,
    pub message: Message,
}

/// What outlives a view: it carries over while one peer stays the owner.
#[derive(Default)]
pub(super) struct Outstanding {
    seq: u64,
    /// Each with the write that it waits for.
    waiting: VecDeque<(u64, Answer)>,
    pub watchers: Watchers,
    pub merged: Merged,
}

impl Outstanding {
    pub fn split_off(&mut self, first: Id) -> Outstanding {
        let (lower, upper) = self.waiting.drain(..).partition(|(_, answer)| answer.id < first);
        self.waiting = lower;
        Outstanding {
            seq: self.seq,
            waiting: upper,
            watchers: self.watchers.split_off(first),
            merged: self.merged.clone(),
        }
    }

    pub fn append(&mut self, mut other: Outstanding, is_first: bool) {
        self.seq = self.seq.max(other.seq);
        self.waiting.append(&mut other.waiting);
        self.watchers.append(other.watchers);
        // They count from the start of the range, so only the lowest part's still hold.
        if is_first {
            self.merged = other.merged;
        }
    }

    /// Another peer is the owner now.
    pub fn abandon(self, io: &mut Io, view: &View) {
        for (_, Answer { to, kind, .. }) in self.waiting {
            match kind {
                Kind::Write(request) => {
                    io.mark(Mark::WriteAbandoned);
                    io.send(to, Reply::Lost.to(request));
                }
                Kind::Read(request) => io.send(to, Reply::Moved(view.clone()).to(request)),
                Kind::Notice => {}
            }
        }
        for watcher in self.watchers.iter().flat_map(|(_, watchers)| watchers) {
            io.send(watcher.peer, Response::Renew(watcher.watch));
        }
    }
}

struct Uncommitted {
    seq: u64,
    id: Id,
    bytes: usize,
}

pub(super) struct Journal {
    pub outstanding: Outstanding,
    /// One for each other replica and each learner.
    pub feeds: Vec<Feed>,
    nonce: u64,
    /// The last write on our own disk.
    synced: Option<u64>,
    /// `None` until the view has started to serve.
    committed: Option<u64>,
    /// The last uncommitted write to each id.
    last_write: HashMap<Id, u64>,
    in_flight: VecDeque<Uncommitted>,
    bytes_in_flight: usize,
}

impl Journal {
    pub fn new(outstanding: Outstanding, nonce: u64) -> Journal {
        Journal {
            outstanding,
            feeds: Vec::new(),
            nonce,
            synced: None,
            committed: None,
            last_write: HashMap::default(),
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
        }
    }

    /// Sets out to make every replica equal to us.
    pub fn open(&mut self, cx: &mut Cx, view: &View) {
        self.feeds = view.replicas[1..].iter().map(|&peer| Feed::open(cx, view, peer)).collect();
        self.sync(cx, view);
    }

    pub fn progress(&self) -> Progress {
        Progress { seq: self.outstanding.seq, committed: self.committed }
    }

    pub fn position(&self, view: &View) -> Version {
        Version { epoch: view.epoch, seq: self.outstanding.seq }
    }

    /// The last write that every replica has, if they have all caught up with us at least once.
    fn everywhere(&self, view: &View) -> Option<u64> {
        let replicas = self.feeds.iter().filter(|feed| view.replicas.contains(&feed.peer));
        replicas.map(|feed| feed.confirmed).fold(self.synced, Option::min)
    }

    /// Whether every replica has been equal to us.
    pub fn can_start(&self, view: &View) -> bool {
        self.everywhere(view).is_some()
    }

    pub fn start(&mut self, cx: &mut Cx, view: &View) {
        self.committed = self.everywhere(view);
        self.commit(cx, view);
    }

    pub fn is_drained(&self) -> bool {
        self.committed == Some(self.outstanding.seq)
    }

    pub fn has_room(&self) -> bool {
        self.is_under(MAX_WAITING, MAX_BYTES_IN_FLIGHT)
    }

    pub fn is_half_empty(&self) -> bool {
        self.is_under(MAX_WAITING / 2, MAX_BYTES_IN_FLIGHT / 2)
    }

    fn is_under(&self, writes: usize, bytes: usize) -> bool {
        self.outstanding.waiting.len().max(self.in_flight.len()) < writes
            && self.bytes_in_flight < bytes
    }

    /// Those whose requests wait for a commit.
    pub fn askers(&self) -> impl Iterator<Item = Peer> {
        self.outstanding.waiting.iter().map(|(_, answer)| answer.to)
    }

    pub fn is_in_flight(&self, id: Id) -> bool {
        self.last_write.contains_key(&id)
    }

    pub fn has_full_replica(&self, view: &View) -> bool {
        self.feeds.iter().any(|feed| feed.full && view.replicas.contains(&feed.peer))
    }

    /// Asks them for an answer, since they may have made room in another range.
    pub fn poll_full_replicas(&mut self, cx: &mut Cx, view: &View) {
        let progress = self.progress();
        let replicas = self.feeds.iter_mut().filter(|feed| view.replicas.contains(&feed.peer));
        for feed in replicas.filter(|feed| feed.full && feed.is_drained()) {
            feed.send(cx, view, progress, Item::Poll);
        }
    }

    pub fn feed(&mut self, peer: Peer) -> Option<&mut Feed> {
        self.feeds.iter_mut().find(|feed| feed.peer == peer)
    }

    pub fn broadcast(&mut self, cx: &mut Cx, view: &View, item: &Item) {
        let progress = self.progress();
        for feed in &mut self.feeds {
            feed.send(cx, view, progress, item.clone());
        }
    }

    /// Numbers a write, applies it and sends it on. Follow it with [`Journal::commit`].
    pub fn write(&mut self, cx: &mut Cx, view: &View, id: Id, stored: Option<Stored>) -> Version {
        let at = self.next_position(view);
        let write = self.apply(cx, at, id, stamped(stored, at), None);
        self.send_on(cx, view, &Item::Write(write));
        at
    }

    /// The same for the `writes` of one change to a group, which all get one number.
    pub fn write_group(
        &mut self,
        cx: &mut Cx,
        view: &View,
        from: Version,
        deleted: Vec<Bytes>,
        writes: Vec<(Id, Option<Stored>)>,
    ) -> Arc<Delta> {
        let at = self.next_position(view);
        let writes: Vec<_> =
            writes.into_iter().map(|(id, stored)| (id, stamped(stored, at))).collect();
        let put =
            writes.iter().flat_map(|(_, stored)| stored).filter(|stored| stored.record.is_member());
        let delta =
            Arc::new(Delta { from, to: at, put: put.cloned().collect(), deleted: deleted.clone() });
        let notice = Some(&delta).filter(|delta| delta.size() <= MAX_PUSHED_BYTES);
        let writes = writes.into_iter().map(|(id, stored)| {
            let is_head = stored.as_ref().is_some_and(|stored| stored.record.is_head());
            self.apply(cx, at, id, stored, notice.filter(|_| is_head))
        });
        let writes = writes.collect();
        self.send_on(cx, view, &Item::Group(Arc::new(GroupWrite { from, deleted, writes })));
        delta
    }

    fn next_position(&mut self, view: &View) -> Version {
        self.outstanding.seq += 1;
        self.position(view)
    }

    fn apply(
        &mut self,
        cx: &mut Cx,
        at: Version,
        id: Id,
        stored: Option<Stored>,
        delta: Option<&Arc<Delta>>,
    ) -> Overwrite {
        let bytes = Stored::size_of_all(stored.as_slice());
        self.last_write.insert(id, at.seq);
        self.in_flight.push_back(Uncommitted { seq: at.seq, id, bytes });
        self.bytes_in_flight += bytes;

        for watcher in self.outstanding.watchers.count_change(id, stored.as_ref()) {
            let record = stored
                .as_ref()
                .map(|stored| stored.record.clone())
                .filter(|record| !record.is_tombstone());
            let change =
                Box::new(Change { cursor: watcher.cursor, at, record, delta: delta.cloned() });
            let message = Response::Changed(watcher.watch, change).into();
            let answer = Answer { to: watcher.peer, id, kind: Kind::Notice, message };
            self.outstanding.waiting.push_back((at.seq, answer));
        }
        let replaced = cx.store.set(id, stored.clone(), cx.io.now);
        Overwrite { id, stored, replaced }
    }

    fn send_on(&mut self, cx: &mut Cx, view: &View, item: &Item) {
        self.broadcast(cx, view, item);
        cx.store.set_applied(view.range, self.position(view));
        self.sync(cx, view);
    }

    /// Adds or renews a watcher, unless there is no room.
    pub fn watch(
        &mut self,
        cx: &mut Cx,
        view: &View,
        id: Id,
        peer: Peer,
        watch: RequestId,
    ) -> Option<Cursor> {
        self.outstanding.watchers.renew(id, peer, watch, cx.io).or_else(|| {
            let cursor = Cursor::start(cx.io.nonce());
            self.outstanding.watchers.add(id, peer, watch, cursor).then(|| {
                self.broadcast(cx, view, &Item::Watchers(id, self.outstanding.watchers.of(id)));
                cx.wake_now();
                cursor
            })
        })
    }

    pub fn unwatch(&mut self, cx: &mut Cx, view: &View, id: Id, peer: Peer, watch: RequestId) {
        self.outstanding.watchers.remove(id, peer, watch);
        self.broadcast(cx, view, &Item::Watchers(id, self.outstanding.watchers.of(id)));
    }

    /// Drops the watchers that have stopped renewing.
    pub fn sweep_watchers(&mut self, cx: &mut Cx, view: &View) {
        for id in self.outstanding.watchers.sweep(cx.io) {
            self.broadcast(cx, view, &Item::Watchers(id, self.outstanding.watchers.of(id)));
        }
        cx.wake_at(self.outstanding.watchers.next_sweep().unwrap_or(Time::NEVER));
    }

    /// Sends `answer` once all writes so far are committed.
    pub fn answer_after_commit(&mut self, cx: &mut Cx, view: &View, answer: Answer) {
        self.outstanding.waiting.push_back((self.outstanding.seq, answer));
        self.commit(cx, view);
    }

    fn sync(&mut self, cx: &mut Cx, view: &View) {
        let seq = self.outstanding.seq;
        if cx.store.has_synced(cx.store.sync_point()) {
            self.synced = Some(seq);
        } else {
            cx.note_after_sync(
                cx.io.me,
                view.range.last(),
                Note::Synced { nonce: self.nonce, seq },
            );
        }
    }

    pub fn on_synced(&mut self, nonce: u64, seq: u64) {
        if nonce == self.nonce {
            self.synced = self.synced.max(Some(seq));
        }
    }

    /// Moves the commit mark as far as it goes, and sends the answers that waited for it.
    pub fn commit(&mut self, cx: &mut Cx, view: &View) {
        let Some(committed) = self.committed.and(self.everywhere(view)) else { return };
        assert!(committed <= self.outstanding.seq, "only a write that was made can commit");
        self.committed = Some(committed);
        while let Some(Uncommitted { seq, id, bytes }) =
            self.in_flight.pop_front_if(|write| write.seq <= committed)
        {
            self.bytes_in_flight -= bytes;
            if self.last_write.get(&id) == Some(&seq) {
                self.last_write.remove(&id);
            }
        }
        let mut need_a_second_copy = Vec::new();
        while let Some((seq, mut answer)) =
            self.outstanding.waiting.pop_front_if(|next| next.0 <= committed)
        {
            if matches!(answer.kind, Kind::Write(_)) && !has_enough_copies(&cx.io.settings, view) {
                cx.io.mark(Mark::AwaitedSecondCopy);
                need_a_second_copy.push((seq, answer));
            } else {
                answer.message.set_copies(view.replicas.len());
                cx.io.send(answer.to, answer.message);
            }
        }
        for kept in need_a_second_copy.into_iter().rev() {
            self.outstanding.waiting.push_front(kept);
        }
    }
}

fn stamped(stored: Option<Stored>, at: Version) -> Option<Stored> {
    stored.map(|Stored { record, ttl }| Stored { record: record.with_stamp(at), ttl })
}

/// A write needs two copies, unless the ring has one peer or keeps one replica.
pub(super) fn has_enough_copies(settings: &Settings, view: &View) -> bool {
    view.replicas.len() >= 2.min(settings.replicas).min(view.voters.len())
}
