//! A feed makes one follower's copy of a range equal to the owner's, and keeps it so.
//!
//! It is one ordered stream of writes, comparisons and bulk copies, so a comparison always sees
//! the same writes on both sides. Handoff, repair, catch-up and scrubbing are all just a feed
//! being opened, which starts a [sync]. Nothing is resent: a feed that has lost an entry is opened
//! again. One that is only slow is left alone, since a sync would give its follower more to do.

use std::collections::VecDeque;

use super::{
    context::Cx,
    message::{CopyState, Entry, Item, Message, Note, Overwrite, Progress},
    sync::{self, Differences},
    view::View,
};
use crate::{Lane, Mark, Peer, Range, Summary, Time, report::Transfer};

/// The most bulk entries that may be on their way.
const WINDOW: usize = 16;

enum Phase {
    Opening {
        nonce: u64,
        /// Nothing is known to be amiss.
        is_scrub: bool,
    },
    /// `bulk` holds the indexes of unacknowledged comparisons and copies.
    Syncing {
        token: u64,
        differences: Differences,
        comparing: usize,
        bulk: Vec<u64>,
    },
    Live {
        token: u64,
    },
}

impl Phase {
    fn syncing(token: u64, differences: Differences) -> Phase {
        Phase::Syncing { token, differences, comparing: 0, bulk: Vec::new() }
    }
}

pub(super) struct Feed {
    pub peer: Peer,
    phase: Phase,
    sent: u64,
    stored: u64,
    /// The follower has on disk what the owner had after this write, or something later.
    pub confirmed: Option<u64>,
    /// The index of our [`Item::CaughtUp`]. Until then, a replica [stages](super::staging) some writes.
    caught_up: u64,
    /// The index of our [`Item::Seal`].
    seal: Option<u64>,
    pub full: bool,
    /// Something was not sent because the learner is full, so it must be compared afresh.
    skipped: bool,
    /// The ids whose TTLs are yet to be aligned, because one side has been down.
    unaligned: Option<Range>,
    /// When the follower last made progress, or first had something to make progress with.
    progressed: Time,
    /// When we last sent an `Open` or a nudge.
    asked: Time,
    /// The same for comparisons, which can be lost while writes get through.
    compared: Time,
    /// Unacknowledged copies: the index of each, and its number in the backlog.
    copies: VecDeque<(u64, u64)>,
    /// How often we have asked since the follower last stored something.
    nudges: u32,
    transfer: Transfer,
}

impl Feed {
    pub fn open(cx: &mut Cx, view: &View, peer: Peer) -> Feed {
        let mut feed = Feed {
            peer,
            phase: Phase::Opening { nonce: 0, is_scrub: false },
            sent: 0,
            stored: 0,
            confirmed: None,
            caught_up: 0,
            seal: None,
            full: false,
            skipped: false,
            unaligned: None,
            progressed: cx.io.now,
            asked: cx.io.now,
            compared: cx.io.now,
            copies: VecDeque::new(),
            nudges: 0,
            transfer: Transfer { to: peer, sent: 0, total: 0 },
        };
        feed.reopen(cx, view);
        feed
    }

    pub fn reopen(&mut self, cx: &mut Cx, view: &View) {
        self.send_open(cx, view, false);
    }

    /// Compares the follower with the owner, although both should be equal.
    pub fn scrub(&mut self, cx: &mut Cx, view: &View) {
        self.send_open(cx, view, true);
    }

    fn send_open(&mut self, cx: &mut Cx, view: &View, is_scrub: bool) {
        if !self.is_waiting() {
            self.progressed = cx.io.now;
        }
        let nonce = cx.io.nonce();
        self.copies.clear();
        self.phase = Phase::Opening { nonce, is_scrub };
        self.sent = 0;
        self.stored = 0;
        self.caught_up = 0;
        self.seal = None;
        self.skipped = false;
        self.asked = cx.io.now;
        cx.alarm.set(cx.io.now + cx.io.timings.feed_probe);
        // Our own adoption of the view must be on disk before anyone builds on it.
        cx.send_after_sync(self.peer, Message::Open(view.clone(), nonce));
    }

    pub fn token(&self) -> Option<u64> {
        match self.phase {
            Phase::Opening { .. } => None,
            Phase::Syncing { token, .. } | Phase::Live { token } => Some(token),
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Live { .. })
    }

    pub fn is_at_rest(&self) -> bool {
        matches!(self.phase, Phase::Live { .. } | Phase::Opening { is_scrub: true, .. })
    }

    pub fn is_unused(&self) -> bool {
        self.is_live() && self.sent == 0
    }

    /// Whether the follower's disk holds exactly what the owner has.
    pub fn is_drained(&self) -> bool {
        self.is_live() && self.stored == self.sent
    }

    /// Whether the follower has confirmed that it stopped reading.
    pub fn is_sealed(&self) -> bool {
        self.seal.is_some_and(|index| self.stored >= index)
    }

    pub fn is_stuck(&self, cx: &Cx) -> bool {
        self.is_waiting() && cx.io.now - self.progressed > cx.io.timings.feed_stuck
    }

    /// The link is working off a queue in `lane`. Says whether entries of ours may be in it.
    pub fn on_progress(&mut self, now: Time, lane: Lane) -> bool {
        let is_held_up = self.stored < self.sent && (lane != Lane::Background || !self.is_live());
        if is_held_up {
            (self.progressed, self.compared) = (now, now);
        }
        is_held_up
    }

    pub fn transfer(&self) -> Option<Transfer> {
        matches!(self.phase, Phase::Syncing { .. }).then_some(self.transfer)
    }

    fn is_waiting(&self) -> bool {
        match self.phase {
            Phase::Opening { .. } => true,
            Phase::Syncing { comparing, .. } => comparing > 0 || self.stored < self.sent,
            Phase::Live { .. } => self.stored < self.sent,
        }
    }

    /// Sends `item` if the feed is open. If not, opening it will make up for the item.
    pub fn send(&mut self, cx: &mut Cx, view: &View, progress: Progress, item: Item) {
        let Some(token) = self.token() else { return };
        if self.has_no_room(view) && item.writes().iter().any(Overwrite::may_take_room) {
            self.skipped = true;
            if self.is_live() {
                self.phase = Phase::syncing(token, Differences::default());
                cx.wake_now();
            }
            return;
        }
        if !self.is_waiting() {
            self.progressed = cx.io.now;
            cx.alarm.set(cx.io.now + cx.io.timings.feed_probe);
        }
        self.sent += 1;
        if matches!(item, Item::Replace(..)) {
            self.copies
                .push_back((self.sent, cx.shared.backlogs.add(cx.io, self.peer, item.size())));
        }
        if matches!(item, Item::Seal) {
            self.seal = Some(self.sent);
        }
        let entry = Entry { index: self.sent, progress, completes: self.is_live(), item };
        cx.note(self.peer, view.range.last(), Note::Entry { token, entry });
    }

    /// A learner must not fill the disk that its other ranges need. A replica cannot be spared.
    fn has_no_room(&self, view: &View) -> bool {
        self.full && !view.replicas.contains(&self.peer)
    }

    /// Whether `nonce` is that of our latest `Open`.
    pub fn awaits(&self, nonce: u64) -> bool {
        matches!(self.phase, Phase::Opening { nonce: ours, .. } if ours == nonce)
    }

    /// `ours` sums up the owner's records, and `seq` is its last write.
    pub fn on_opened(
        &mut self,
        cx: &mut Cx,
        view: &View,
        seq: u64,
        token: u64,
        ours: Summary,
        theirs: CopyState,
    ) {
        self.progressed = cx.io.now;
        self.full = theirs.full;
        let late = theirs.late || cx.store.expiries.are_late(view.range);
        self.unaligned = late.then_some(view.range);
        self.transfer.sent = 0;
        self.transfer.total = ours.bytes.saturating_sub(theirs.summary.bytes);
        // Equal records alone confirm nothing. A write that we made while this answer was on its
        // way may have changed none, and the follower may since have left the view.
        if ours == theirs.summary && cx.store.applied(view.range) == theirs.applied && !late {
            self.phase = Phase::Live { token };
            self.confirmed = Some(seq);
        } else {
            let mut differences = Differences::default();
            if ours != theirs.summary {
                differences.add(view.range, vec![(view.range, theirs.summary)]);
            }
            self.phase = Phase::syncing(token, differences);
        }
    }

    pub fn on_differs(&mut self, cx: &mut Cx, view: &View, parts: Vec<(Range, Summary)>) {
        self.on_compared(cx);
        if let Phase::Syncing { differences, .. } = &mut self.phase {
            differences.add(view.range, parts);
        }
    }

    /// The follower has answered a comparison of summaries or of TTLs.
    pub fn on_compared(&mut self, cx: &mut Cx) {
        if let Phase::Syncing { comparing, .. } = &mut self.phase {
            *comparing = comparing.saturating_sub(1);
            self.compared = cx.io.now;
            cx.wake_now();
        }
    }

    pub fn on_stored(&mut self, cx: &mut Cx, index: u64, seq: u64) {
        if index <= self.stored || index > self.sent {
            return;
        }
        self.stored = index;
        self.progressed = cx.io.now;
        self.nudges = 0;
        while let Some((_, number)) = self.copies.pop_front_if(|copy| copy.0 <= index) {
            cx.shared.backlogs.on_acknowledged(self.peer, number, cx.io.now);
            self.compared = cx.io.now;
        }
        match &mut self.phase {
            Phase::Live { .. } if index >= self.caught_up => self.confirmed = Some(seq),
            Phase::Syncing { bulk, .. }
                if self.skipped || bulk.first().is_some_and(|&first| first <= index) =>
            {
                bulk.retain(|&sent| sent > index);
                cx.wake_now();
            }
            _ => {}
        }
    }

    /// Keeps the sync going, and the feed from stalling. Only `urgent` copies ignore the throttle.
    pub fn advance(&mut self, cx: &mut Cx, view: &View, progress: Progress, urgent: bool) {
        self.sync(cx, view, progress, urgent);
        let comparing = matches!(self.phase, Phase::Syncing { comparing: 1.., .. });
        let since = self
            .progressed
            .min(if comparing { self.compared } else { Time::NEVER })
            .max(self.asked);
        if !self.is_waiting() {
            return;
        }
        let probe_at = since + cx.io.timings.feed_probe;
        if cx.io.now < probe_at {
            return cx.wake_at(probe_at);
        }
        cx.io.probe(self.peer);
        let patience =
            cx.io.towards(self.peer, |timings| timings.feed_first) * (1 << self.nudges.min(8));
        let ask_at = since + patience.min(cx.io.timings.feed_longest);
        cx.wake_at(ask_at);
        if ask_at <= cx.io.now {
            self.nudges += 1;
            self.ask_again(cx, view);
            cx.wake_at(cx.io.now + cx.io.timings.feed_probe);
        }
    }

    fn ask_again(&mut self, cx: &mut Cx, view: &View) {
        let has_lost_an_answer =
            matches!(&self.phase, Phase::Syncing { comparing: 1.., bulk, .. } if bulk.is_empty());
        if let Some(token) = self.token().filter(|_| !has_lost_an_answer) {
            cx.io.mark(Mark::FeedNudged);
            self.asked = cx.io.now;
            cx.note(self.peer, view.range.last(), Note::Nudge { token, index: self.stored + 1 });
        } else {
            cx.io.mark(Mark::FeedTimedOut);
            self.reopen(cx, view);
        }
    }

    fn sync(&mut self, cx: &mut Cx, view: &View, progress: Progress, urgent: bool) {
        let has_no_room = self.has_no_room(view);
        while let Phase::Syncing { token, differences, comparing, bulk } = &mut self.phase
            && bulk.len() < WINDOW
        {
            if !differences.is_empty() {
                if !urgent && cx.io.now < cx.shared.throttle.free_at {
                    return cx.wake_at(cx.shared.throttle.free_at);
                }
                if cx.shared.backlogs.is_long(cx.io, self.peer) {
                    return cx.wake_at(cx.io.now + cx.io.timings.backlog_poll);
                }
            }
            // The copies that shrink go on, since it is they that make room.
            if has_no_room {
                let dropped = differences.drop_growing();
                self.skipped |= dropped;
                if dropped {
                    cx.io.mark(Mark::LearnerFull);
                }
            }
            if !differences.is_ready(cx, view) {
                return;
            }
            let item = match differences.step(cx.store, cx.io.now) {
                Some(item) => item,
                None if !differences.is_empty() => continue,
                None if *comparing > 0 || !bulk.is_empty() => return,
                None if self.skipped => return self.wait_for_room(cx, view, progress),
                // Only now do both sides have the same records, so that a TTL means the same one.
                None if let Some(range) = self.unaligned => {
                    cx.io.mark(Mark::TtlsAligned);
                    let (item, rest) = sync::first_ttls(cx.store, range, cx.io.now);
                    self.unaligned = rest;
                    item
                }
                None => {
                    self.phase = Phase::Live { token: *token };
                    // Its answer is the first that confirms the whole range.
                    self.caught_up = self.sent + 1;
                    let caught_up = Item::CaughtUp(cx.store.applied(view.range));
                    return self.send(cx, view, progress, caught_up);
                }
            };
            if let Item::Replace(_, records) = &item {
                let bytes = records.iter().map(|stored| stored.record.size() as u64).sum();
                self.transfer.sent += bytes;
                cx.shared.throttle.spend(bytes, cx.io.now);
            } else {
                if *comparing == 0 {
                    self.compared = cx.io.now;
                }
                *comparing += 1;
            }
            bulk.push(self.sent + 1);
            self.send(cx, view, progress, item);
        }
    }

    fn wait_for_room(&mut self, cx: &mut Cx, view: &View, progress: Progress) {
        let poll_at = self.progressed + cx.io.timings.full_poll;
        if !self.full {
            self.reopen(cx, view);
        } else if cx.io.now < poll_at {
            cx.wake_at(poll_at);
        } else if self.stored == self.sent {
            self.send(cx, view, progress, Item::Poll);
        }
    }
}
