//! An owner's term in one view: start, serve, drain, and propose the next view.
//!
//! Two rules make every replica of every view hold all acknowledged writes:
//!
//! - A view serves only after the owner has made all its replicas equal to itself. Each of them
//!   has then left the earlier epochs, so no earlier view can commit another write. An owner that
//!   finds a replica ahead of it hands the view to that one: its own disk may have gone back.
//! - Only the owner adds replicas. It stops writing for good, waits until the learners have
//!   everything, and then proposes. Anyone else may only propose some of the old replicas.

use std::time::Duration;

use super::{
    arrival::{Arrival, Held},
    context::Cx,
    feed::Feed,
    journal::{Answer, Journal, Kind, Outstanding},
    lease::Grants,
    merge,
    message::{CopyState, Item, Merge, Message, Note},
    plan,
    quorum::is_blocked,
    service::Service,
    view::{Members, Provenance, Roster, View},
};
use crate::{
    Lane, Mark, Peer, Stored, Time,
    io::Io,
    liveness::Liveness,
    report::{Serving, Transfer},
    time::Backoff,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Nothing has been sent yet, so cutting the range costs nothing.
    Fresh,
    /// It makes its replicas equal to itself, and waits for earlier leases to run out.
    Starting,
    Serving,
    /// It takes no more writes, and waits for its followers, at most `until` then.
    Draining {
        began: Time,
        until: Time,
    },
    /// It may have proposed, or forgotten writes, so it never serves in this epoch again.
    Retired,
}

pub(super) struct Owner {
    pub phase: Phase,
    since: Time,
    journal: Journal,
    service: Service,
    wanted: Option<Members>,
    /// Voters that have not confirmed that they have the view on disk.
    uninformed: Vec<Peer>,
    inform: Backoff,
    /// Other peers that are known to hold the view, and that we have not released.
    enlisted: Vec<Peer>,
    /// Lineages that have been merged in full, for the next roster to record.
    absorbed: Vec<Provenance>,
    next_scrub: Time,
    /// A replica that has later writes than we do.
    ahead: Option<Peer>,
}

/// What an owner passes to its successor on the same peer.
#[derive(Default)]
pub(super) struct Handover {
    pub outstanding: Outstanding,
    pub held: Vec<Arrival>,
}

impl Owner {
    pub fn new(cx: &mut Cx, view: &View, phase: Phase, handover: Handover) -> Owner {
        let mut service = Service::default();
        service.held = Held::inherit(handover.held);
        Owner {
            phase,
            since: cx.io.now,
            journal: Journal::new(handover.outstanding, cx.io.nonce()),
            service,
            wanted: None,
            uninformed: view.voters.iter().copied().filter(|&voter| voter != cx.io.me).collect(),
            inform: Backoff::new(cx.io.now + cx.io.timings.inform, 2 * cx.io.timings.inform),
            enlisted: Vec::new(),
            absorbed: Vec::new(),
            ahead: None,
            next_scrub: cx.io.about(cx.io.timings.scrub),
        }
    }

    pub fn into_handover(mut self) -> Handover {
        Handover { outstanding: self.journal.outstanding, held: self.service.held.take() }
    }

    pub fn on_request(&mut self, cx: &mut Cx, view: &View, arrival: Arrival) {
        match self.phase {
            Phase::Serving => self.service.serve(cx, view, &mut self.journal, arrival),
            _ => self.service.hold(cx, view, arrival),
        }
    }

    pub fn on_note(&mut self, cx: &mut Cx, view: &View, from: Peer, note: Note) {
        let progress = self.journal.progress();
        match (note, self.journal.feed(from)) {
            (Note::Stored { token, index, seq, full }, Some(feed))
                if feed.token() == Some(token) =>
            {
                feed.on_stored(cx, index, seq.min(progress.seq));
                feed.full = full;
            }
            // The feed times out, and is opened again.
            (Note::Opened { .. }, _)
                if cx.shared.readers.has_earlier_life_of(cx.io, cx.witness, from) => {}
            (Note::Opened { nonce, token, copy }, Some(feed)) if feed.awaits(nonce) => {
                self.on_opened(cx, view, from, token, *copy);
            }
            (Note::Ttls { token, sooner }, Some(feed)) if feed.token() == Some(token) => {
                feed.on_compared(cx);
                // Once the view serves, those ids may have other records.
                if self.phase == Phase::Starting {
                    for (id, ttl) in sooner.into_iter().filter(|&(id, _)| view.range.contains(id)) {
                        cx.store.shorten_ttl(id, ttl, cx.io.now);
                    }
                }
            }
            (Note::Differs { token, parts }, Some(feed)) if feed.token() == Some(token) => {
                feed.on_differs(cx, view, parts);
            }
            (Note::Closed { token }, Some(feed)) if feed.token() == Some(token) => {
                feed.reopen(cx, view);
            }
            (Note::Synced { nonce, seq }, _) => self.journal.on_synced(nonce, seq),
            (Note::Lease { nonce, term }, _) => {
                let is_whole = self.service.lease.on_grant(cx.io.now, from, nonce, term);
                if is_whole && self.phase == Phase::Serving {
                    self.service.serve_held(cx, view, &mut self.journal);
                    cx.alarm.set(self.service.lease.next_renewal(cx.io));
                }
                return;
            }
            _ => return,
        }
        self.journal.commit(cx, view);
        // Each try goes through all that are held, so one for each commit would take seconds.
        if self.phase != Phase::Serving
            || !self.service.held.is_empty() && self.journal.is_half_empty()
        {
            cx.wake_now();
        }
    }

    fn on_opened(&mut self, cx: &mut Cx, view: &View, peer: Peer, token: u64, theirs: CopyState) {
        self.on_has_view(peer);
        cx.wake_now();
        let ours = cx.store.summary(view.range);
        let is_ahead = theirs.applied > cx.store.applied(view.range) && theirs.summary != ours;
        if self.phase == Phase::Starting && is_ahead {
            cx.io.mark(Mark::ReplicaAhead);
            self.ahead = Some(peer);
            self.phase = Phase::Retired;
        }
        if self.phase == Phase::Retired {
            return;
        }
        let progress = self.journal.progress();
        let watchers = self.journal.outstanding.watchers.iter();
        let items: Vec<_> =
            watchers.map(|(id, watchers)| Item::Watchers(id, watchers.to_vec())).collect();
        let feed = self.journal.feed(peer).expect("it just opened");
        feed.on_opened(cx, view, progress.seq, token, ours, theirs);
        for item in items {
            feed.send(cx, view, progress, item);
        }
    }

    /// Grants our part of a follower's read lease, and says whether we did.
    pub fn grant(
        &mut self,
        cx: &mut Cx,
        view: &View,
        to: Peer,
        nonce: u64,
        term: Duration,
    ) -> bool {
        let serving = self.phase == Phase::Serving;
        let progress = self.journal.progress();
        let feed = self.journal.feed(to).filter(|feed| serving && feed.is_live());
        let Some(feed) = feed else { return false };
        feed.send(cx, view, progress, Item::Lease { nonce, term });
        cx.shared.readers.add(cx.io, cx.witness, to, term);
        true
    }

    /// The link to `peer` is working off a queue in `lane`. Returns who waits for that.
    pub fn on_progress(&mut self, now: Time, view: &View, peer: Peer, lane: Lane) -> Vec<Peer> {
        let is_held_up = self.journal.feed(peer).is_some_and(|feed| feed.on_progress(now, lane));
        if is_held_up && view.replicas.contains(&peer) {
            self.journal.askers().collect()
        } else {
            Vec::new()
        }
    }

    /// Notes that `peer` has the view. Returns whether it may discard its copy.
    pub fn on_check(&mut self, liveness: &Liveness, view: &View, peer: Peer) -> bool {
        self.on_has_view(peer);
        let release = self.can_do_without(liveness, view, peer);
        self.enlisted.retain(|&enlisted| enlisted != peer || !release);
        release
    }

    fn can_do_without(&self, liveness: &Liveness, view: &View, peer: Peer) -> bool {
        // Without Chord's word, we cannot tell whether it is about to be needed.
        let Some(wanted) = &self.wanted else { return false };
        // Only now has every replica all that the copy could have.
        self.phase == Phase::Serving
            // Most voters have this view on disk, so it is not lost with us.
            && 2 * self.uninformed.len() < view.voters.len()
            // A voter that lacks it may be looking for it, and `peer` may be all that it knows.
            && self.uninformed.iter().all(|&voter| liveness.is_down(voter))
            // While copies are short, an old one is what `forget` would fall back on.
            && view.replicas.len() >= wanted.replicas.len()
            // A peer that is to be a replica again then needs only what has changed.
            && !wanted.replicas.contains(&peer) && !wanted.away.contains(&peer)
            // What a feed has confirmed must stay on the follower's disk.
            && self.journal.feeds.iter().all(|feed| feed.peer != peer)
    }

    fn on_has_view(&mut self, peer: Peer) {
        self.uninformed.retain(|&voter| voter != peer);
        if !self.enlisted.contains(&peer) {
            self.enlisted.push(peer);
        }
    }

    pub fn on_merge(&mut self, cx: &mut Cx, view: &View, from: Peer, merge: Merge) {
        if self.phase != Phase::Serving
            || !self.journal.has_room()
            || view.includes(merge.source.roster.epoch)
        {
            return;
        }
        if merge.records.is_empty() {
            self.absorbed.retain(|copy| copy.roster.epoch != merge.source.roster.epoch);
            return self.absorbed.push(merge.source);
        }
        // A key that has been merged once may have been written or deleted since.
        let merged = self.journal.outstanding.merged.advance(view, &merge);
        for theirs in merge.records {
            let id = theirs.record.id();
            if view.range.contains(id)
                && Some(id) > merged
                && let Some(resolved) =
                    merge::resolve(cx.io, cx.store, view, theirs, &merge.source.roster)
            {
                let resolved = Stored { record: resolved.record.untouched(), ..resolved };
                self.service.write(cx, view, &mut self.journal, id, Some(resolved));
            }
        }
        let id = view.range.last();
        let message = Message::About(id, Note::Merged { nonce: merge.nonce }).into();
        self.journal.answer_after_commit(
            cx,
            view,
            Answer { to: from, id, kind: Kind::Notice, message },
        );
    }

    /// Moves the term along, and returns the next roster when it is time to propose one.
    /// `peers` is Chord's word on this range, if we have it.
    pub fn advance(
        &mut self,
        cx: &mut Cx,
        view: &View,
        grants: Grants,
        peers: Option<&[Peer]>,
    ) -> Option<Roster> {
        if self.phase != Phase::Retired {
            self.wanted = peers.and_then(|peers| {
                plan::watch_absentees(cx.io, cx.liveness, &mut cx.alarm, view, self.since, peers);
                plan::wanted(cx.io, cx.liveness, view, self.since, peers)
            });
        }
        let proposal = loop {
            let phase = match self.phase {
                // A feed opens with the summary of the range.
                Phase::Fresh if !cx.store.is_aligned(view.range) => Phase::Fresh,
                Phase::Fresh => {
                    self.journal.open(cx, view);
                    Phase::Starting
                }
                Phase::Starting => self.start(cx, view, grants),
                Phase::Serving => self.serve(cx, view),
                Phase::Draining { began, until } => {
                    break self.drain(cx, view, grants, began, until);
                }
                Phase::Retired => break None,
            };
            if std::mem::replace(&mut self.phase, phase) == phase {
                break None;
            }
        };
        self.service.held.return_overdue(cx.io, cx.liveness, view);
        cx.alarm.set(self.service.held.deadline(cx.io));
        proposal
    }

    fn start(&mut self, cx: &mut Cx, view: &View, grants: Grants) -> Phase {
        self.tend_feeds(cx, view);
        self.inform_voters(cx, view);
        cx.wake_at(grants.inherited_until);
        if grants.inherited_until <= cx.io.now && self.journal.can_start(view) {
            self.journal.start(cx, view);
            self.service.start(cx, view);
            Phase::Serving
        } else if self.service.lacks_a_replica && !is_blocked(view, cx.liveness) {
            // It can never start, so the voters are to drop that replica.
            Phase::Retired
        } else {
            Phase::Starting
        }
    }

    fn serve(&mut self, cx: &mut Cx, view: &View) -> Phase {
        self.enrol_learners(cx, view);
        self.tend_feeds(cx, view);
        self.inform_voters(cx, view);
        self.service.lease.keep(cx.io, view);
        cx.wake_at(self.service.lease.next_renewal(cx.io));
        self.service.expire(cx, view, &mut self.journal);
        self.service.serve_held(cx, view, &mut self.journal);
        self.service.sweep_tombstones(cx, view, &mut self.journal);
        self.journal.sweep_watchers(cx, view);
        self.check_followers(cx, view);
        let may_change = plan::may_change(cx.liveness, view, &cx.shared.missing, |peer| {
            cx.witness.has_folder(peer)
        });
        if !may_change || !self.has_cause_to_change(cx, view) {
            return Phase::Serving;
        }
        self.journal.broadcast(cx, view, &Item::Seal);
        self.inform = Backoff::new(cx.io.now + cx.io.timings.inform / 10, cx.io.timings.inform);
        Phase::Draining { began: cx.io.now, until: cx.io.now + cx.io.timings.drain }
    }

    /// Retires, and returns the next roster, once the drain is over.
    fn drain(
        &mut self,
        cx: &mut Cx,
        view: &View,
        grants: Grants,
        began: Time,
        until: Time,
    ) -> Option<Roster> {
        self.tend_feeds(cx, view);
        cx.wake_at(until);
        cx.wake_at(grants.until);

        let mut members = self.next_members(cx, view, Feed::is_drained);
        let is_viable = plan::is_viable(cx.io, cx.liveness, view, &members, &self.enlisted, began);
        if !is_viable {
            self.call_on(cx.io, view, &members, began);
            cx.wake_at(cx.io.now + cx.io.timings.drain_poll);
        }
        if !self.has_drained(cx, view, grants, until) || !is_viable && cx.io.now < until {
            return None;
        }

        if !is_viable {
            cx.io.mark(Mark::MembersNotViable);
            members = self.cautious_members(cx, view);
        }
        self.phase = Phase::Retired;
        let mut next = view.next(members, true);
        for lineage in &self.absorbed {
            next.absorb(lineage);
        }
        Some(next)
    }

    /// Asks the `next` voters for signs of life, and enlists those that are new.
    fn call_on(&mut self, io: &mut Io, view: &View, next: &Members, drain_began: Time) {
        for &voter in &next.voters {
            io.probe_after(voter, drain_began);
        }
        if self.inform.take_due(io.now, io.timings.inform) {
            for &newcomer in next.voters.iter().filter(|voter| !view.voters.contains(voter)) {
                io.send(newcomer, Message::Tell(view.clone()));
            }
        }
    }

    /// The same voters, and the replicas that are not lost. One that is ahead of us becomes the owner.
    pub fn cautious_members(&self, cx: &Cx, view: &View) -> Members {
        let mut replicas = plan::survivors(cx.io.me, view, |peer| self.is_lost(cx, peer));
        replicas.sort_by_key(|&peer| Some(peer) != self.ahead);
        plan::interim(&cx.io.settings, view, replicas, None)
    }

    /// Followers of a quiet view would otherwise never hear that it has started, and replicas that
    /// have come to differ would never be found out.
    fn check_followers(&mut self, cx: &mut Cx, view: &View) {
        let progress = self.journal.progress();
        let poll_at = self.since + cx.io.timings.quiet_view;
        for feed in self.journal.feeds.iter_mut().filter(|feed| feed.is_unused()) {
            cx.wake_at(poll_at);
            if poll_at <= cx.io.now {
                feed.send(cx, view, progress, Item::Poll);
            }
        }
        if self.next_scrub <= cx.io.now {
            self.next_scrub = cx.io.about(cx.io.timings.scrub);
            for feed in self.journal.feeds.iter_mut().filter(|feed| feed.is_drained()) {
                feed.scrub(cx, view);
            }
        }
        cx.wake_at(self.next_scrub);
    }

    /// Keeps a feed to just the replicas and those that are wanted as such.
    fn enrol_learners(&mut self, cx: &mut Cx, view: &View) {
        let Some(wanted) = &self.wanted else { return };
        let feeds = &mut self.journal.feeds;
        feeds.retain(|feed| {
            view.replicas.contains(&feed.peer) || wanted.replicas.contains(&feed.peer)
        });
        for &peer in &wanted.replicas {
            if peer != cx.io.me && feeds.iter().all(|feed| feed.peer != peer) {
                feeds.push(Feed::open(cx, view, peer));
            }
        }
    }

    fn tend_feeds(&mut self, cx: &mut Cx, view: &View) {
        let progress = self.journal.progress();
        let last_copy = view.replicas.len() == 1 && view.voters.len() > 1;
        for feed in &mut self.journal.feeds {
            feed.advance(cx, view, progress, last_copy || view.replicas.contains(&feed.peer));
        }
        self.service.lacks_a_replica = view.replicas.iter().any(|&peer| self.is_lost(cx, peer));
    }

    fn inform_voters(&mut self, cx: &mut Cx, view: &View) {
        if self.uninformed.is_empty() {
            return;
        }
        if self.inform.take_due(cx.io.now, 25 * cx.io.timings.inform) {
            for &voter in &self.uninformed {
                cx.io.send(voter, Message::Tell(view.clone()));
                cx.io.probe(voter);
            }
        }
        cx.wake_at(self.inform.due());
    }

    fn is_lost(&self, cx: &Cx, peer: Peer) -> bool {
        let stuck = |feed: &Feed| feed.peer == peer && feed.is_stuck(cx);
        cx.liveness.is_down(peer) || self.journal.feeds.iter().any(stuck)
    }

    fn is_absent(&self, cx: &Cx, peer: Peer) -> bool {
        self.is_lost(cx, peer) || cx.liveness.absent_since(peer).is_some()
    }

    /// The wanted members if their learners are all `ready`, or else the nearest that can be had now.
    fn next_members(&self, cx: &Cx, view: &View, ready: fn(&Feed) -> bool) -> Members {
        let mut replicas = plan::survivors(cx.io.me, view, |peer| self.is_absent(cx, peer));
        if let Some(wanted) = &self.wanted {
            let learners =
                self.journal.feeds.iter().filter(|feed| !view.replicas.contains(&feed.peer));
            let caught_up =
                learners.filter(|feed| ready(feed) && wanted.replicas.contains(&feed.peer));
            replicas.extend(caught_up.map(|feed| feed.peer));
            if wanted.replicas.iter().all(|peer| replicas.contains(peer)) {
                return wanted.clone();
            }
        }
        // A replica that is stopping stays until a second copy has been made without it.
        for &peer in &view.replicas {
            if replicas.len() < 2 && !replicas.contains(&peer) && !self.is_lost(cx, peer) {
                replicas.push(peer);
            }
        }
        replicas.truncate(cx.io.settings.replicas);
        plan::interim(
            &cx.io.settings,
            view,
            replicas,
            self.wanted.as_ref().filter(|_| view.voters.len() > 1),
        )
    }

    /// While learners catch up, only a change that makes the range safer is worth its pause.
    fn has_cause_to_change(&self, cx: &Cx, view: &View) -> bool {
        let next = self.next_members(cx, view, Feed::is_live);
        let drops_absent = |old: &[Peer], new: &[Peer]| {
            old.iter().any(|&peer| !new.contains(&peer) && self.is_absent(cx, peer))
        };
        // If that voter gives us up, the epoch tells what we wrote before from what we wrote after.
        let has_just_gone = |&voter: &Peer| {
            cx.liveness.is_suspected(voter) && cx.liveness.absent_since(voter) > Some(self.since)
        };
        let worthwhile = Some(&next) == self.wanted.as_ref() && next != view.members
            || drops_absent(&view.replicas, &next.replicas)
            || drops_absent(&view.voters, &next.voters)
            || view.replicas.len() == 1 && next.replicas.len() > 1
            || view.voters.iter().any(has_just_gone)
            || !self.absorbed.is_empty();
        worthwhile && !is_blocked(&next, cx.liveness)
    }

    fn has_drained(&self, cx: &Cx, view: &View, grants: Grants, until: Time) -> bool {
        let feeds = &self.journal.feeds;
        let is_replica = |feed: &&Feed| view.replicas.contains(&feed.peer);
        let can_commit = feeds.iter().filter(is_replica).all(|feed| !self.is_lost(cx, feed.peer));
        let flushed = feeds
            .iter()
            .all(|feed| feed.is_drained() || !feed.is_live() || self.is_lost(cx, feed.peer))
            && (self.journal.is_drained() || !can_commit);
        // Every follower's lease needs our grant, so these are all the leases there are.
        let leases_ended =
            feeds.iter().filter(is_replica).all(Feed::is_sealed) || grants.until <= cx.io.now;
        (flushed || until <= cx.io.now) && leases_ended
    }

    pub fn state(&self, view: &View) -> Serving {
        let at_rest = self.wanted.as_ref() == Some(&view.members)
            && self.uninformed.is_empty()
            && self.journal.feeds.iter().all(Feed::is_at_rest);
        match self.phase {
            Phase::Serving if at_rest => Serving::AtRest,
            Phase::Serving => Serving::Adjusting,
            _ => Serving::Paused,
        }
    }

    /// Whether every write is on every replica.
    pub fn is_drained(&self) -> bool {
        self.journal.is_drained()
    }

    pub fn since(&self) -> Time {
        self.since
    }

    pub fn transfers(&self) -> impl Iterator<Item = Transfer> {
        self.journal.feeds.iter().filter_map(Feed::transfer)
    }
}
