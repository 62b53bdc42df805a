//! What the code for one range works with.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;
use rangemap::{RangeInclusiveMap, RangeInclusiveSet};

use super::{
    arrival::Arrival,
    chores::Turns,
    fetches::{Fetches, Priority, Waiter},
    groups::{History, Indexes},
    hot::HotKeys,
    lease::{LongestTerm, Readers},
    message::{Message, Note},
    pacing::{Backlogs, Throttle},
    view::View,
};
use crate::{
    Epoch, Id, Peer, Placement, Presence, Range, Time,
    io::Io,
    liveness::Liveness,
    lives::Witness,
    ops::Reply,
    store::{Store, SyncPoint},
    time::Alarm,
};

/// Past this many the disk has stalled, and further messages are lost, as any may be.
const MAX_AFTER_SYNC: usize = 1 << 18;

/// The parts of a peer that replication uses and does not own.
pub(crate) struct Env<'a> {
    pub io: &'a mut Io,
    pub liveness: &'a Liveness,
    pub store: &'a mut Store,
    pub witness: &'a Witness,
}

/// What one range asks to have done to the set of ranges.
pub(super) enum Action {
    /// End a range at this id.
    CutAfter(Id),
    Adopt(View),
    Release(Range),
    Restart(Range),
}

impl Action {
    /// The cuts that leave no part of `range` half in and half out of `sector`.
    pub fn cuts(sector: Range, range: Range) -> impl Iterator<Item = Action> {
        let ends = [sector.first().minus(1), sector.last()].into_iter();
        ends.filter(move |&end| range.contains(end) && end != range.last()).map(Action::CutAfter)
    }
}

/// What all ranges of a peer share.
#[derive(Default)]
pub(super) struct Shared {
    /// Messages that may leave only when the disk has caught up with them.
    pub after_sync: VecDeque<(SyncPoint, Peer, Message)>,
    pub actions: VecDeque<Action>,
    pub lookups: VecDeque<Id>,
    /// The sectors that Chord gives this peer, cut at zero and keyed by their last id.
    pub placements: BTreeMap<Id, (Range, Placement)>,
    /// The ids that the application has been told it owns, each with the epoch that it was told.
    pub owned: RangeInclusiveMap<Id, Epoch>,
    /// Neighbours that do not answer, and have neither left nor been forgotten.
    pub missing: Vec<Peer>,
    pub readers: Readers,
    pub longest_term: LongestTerm,
    pub throttle: Throttle,
    pub turns: Turns,
    pub next_discard: Time,
    pub backlogs: Backlogs,
    pub hot: HotKeys,
    pub fetches: Fetches,
    pub history: History,
    pub indexes: Indexes,
}

impl Shared {
    /// Our own sector around `id`.
    pub fn placement(&self, id: Id) -> Option<&(Range, Placement)> {
        self.placements.range(id..).next().map(|(_, own)| own).filter(|own| own.0.contains(id))
    }
}

/// For the roles, which use all of it. The parts that they are made of take only what they need.
pub(super) struct Cx<'a> {
    pub io: &'a mut Io,
    pub liveness: &'a Liveness,
    pub store: &'a mut Store,
    pub witness: &'a Witness,
    pub shared: &'a mut Shared,
    /// When the range in hand next needs attention.
    pub alarm: Alarm,
}

impl<'a> Cx<'a> {
    pub fn new(env: &'a mut Env, shared: &'a mut Shared) -> Cx<'a> {
        let Env { io, liveness, store, witness } = env;
        Cx { io, liveness, store, witness, shared, alarm: Alarm::default() }
    }

    /// Has the range woken at `time`, unless that has come already.
    pub fn wake_at(&mut self, time: Time) {
        self.alarm.set_unless_past(time, self.io.now);
    }

    pub fn wake_now(&mut self) {
        self.alarm.set(self.io.now);
    }

    /// Whether the records in `ranges` are in memory. If not, they are fetched, and the holding of
    /// `view` is then woken.
    pub fn has_fetched(
        &mut self,
        view: &View,
        priority: Priority,
        ranges: impl IntoIterator<Item = Range, IntoIter: Clone>,
    ) -> bool {
        let ranges = ranges.into_iter();
        let knows_all = ranges.clone().all(|range| self.store.knows(range));
        if !knows_all {
            self.shared.fetches.push(
                ranges.collect(),
                priority,
                Waiter::Holding(view.range.last()),
            );
        }
        knows_all
    }

    /// The same for the [page](Store::page) at the start of `range`.
    pub fn has_fetched_page(&mut self, view: &View, range: Range, budget: usize) -> bool {
        self.has_fetched(view, Priority::Background, [self.store.extent(range, budget)])
    }

    /// The same for what the summaries of `parts` need.
    pub fn has_fetched_ends(
        &mut self,
        view: &View,
        priority: Priority,
        parts: impl IntoIterator<Item = Range>,
    ) -> bool {
        // Many small parts end in one segment.
        let ends: RangeInclusiveSet<Id> =
            parts.into_iter().flat_map(|part| self.store.ends(part)).map(Range::ids).collect();
        self.has_fetched(view, priority, ends.into_iter().map(Range::from).collect_vec())
    }

    /// Has `arrival` arrive again once `ranges` are in memory.
    pub fn fetch(&mut self, arrival: Arrival, ranges: Vec<Range>) {
        if self.shared.fetches.has_room() {
            self.shared.fetches.push(ranges, Priority::Urgent, Waiter::Request(arrival));
        } else {
            arrival.reply(self.io, Reply::Retry);
        }
    }

    pub fn note(&mut self, to: Peer, at: Id, note: Note) {
        self.io.send(to, Message::About(at, note));
    }

    /// Tells everyone in `old` and `new` that the latter has begun.
    pub fn announce(&mut self, old: &View, new: View) {
        let is_sick = |peer| self.liveness.presence(peer) == Presence::Sick;
        for peer in old.peers().chain(new.peers()).sorted().dedup() {
            if peer != self.io.me && (!self.liveness.is_down(peer) || is_sick(peer)) {
                self.io.send(peer, Message::Tell(new.clone()));
            }
        }
        self.shared.actions.push_back(Action::Adopt(new));
    }

    /// Sends `message` once everything written so far is on disk.
    pub fn send_after_sync(&mut self, to: Peer, message: Message) {
        let point = self.store.sync_point();
        if self.store.has_synced(point) {
            self.io.send(to, message);
        } else if to == self.io.me || self.shared.after_sync.len() < MAX_AFTER_SYNC {
            self.shared.after_sync.push_back((point, to, message));
        }
    }

    pub fn note_after_sync(&mut self, to: Peer, at: Id, note: Note) {
        self.send_after_sync(to, Message::About(at, note));
    }
}
