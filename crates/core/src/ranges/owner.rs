//! An owner's term in one view: start, serve, drain, and propose the next view.
//!
//! Two rules make every replica of every view hold all acknowledged writes:
//!
//! - A view serves only after the owner has made all its replicas equal to itself. Each of them
//!   has then left the earlier epochs, so no earlier view can commit another write. An owner that
//!   finds a replica ahead of it hands the view to that one: its own disk may have gone back.
//! - Only the owner adds replicas. It stops writing for good, waits until the learners have
//!   everything, and then proposes. Anyone else may only propose some of the old replicas.

use super::{
    Crew, Cx, Message, Note, Provenance, Roster, View,
    arrival::{Arrival, Held},
    feed::Feed,
    journal::{Answer, Journal, Kind, Legacy},
    lease::Grants,
    merge,
    message::{CopyState, Item, Merge},
    plan,
    service::Service,
};
use crate::{
    Mark, Peer, Time,
    report::{Serving, Transfer},
    time::Backoff,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Nothing has been sent yet, so cutting the range costs nothing.
    Fresh,
    Starting,
    Serving,
    Draining {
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
    wanted: Option<Crew>,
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
pub(super) struct Estate {
    pub legacy: Legacy,
    pub held: Vec<Arrival>,
}

impl Owner {
    pub fn new(cx: &mut Cx, view: &View, phase: Phase, estate: Estate) -> Owner {
        let mut service = Service::default();
        service.held = Held::inherit(estate.held);
        Owner {
            phase,
            since: cx.io.now,
            journal: Journal::new(estate.legacy, cx.io.nonce()),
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

    pub fn into_estate(mut self) -> Estate {
        Estate { legacy: self.journal.legacy, held: self.service.held.take() }
    }

    pub fn on_request(&mut self, cx: &mut Cx, view: &View, arrival: Arrival) {
        match self.phase {
            Phase::Serving => self.service.serve(cx, view, &mut self.journal, arrival),
            _ => self.service.held.push(cx, view, arrival),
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
            (Note::Lease { nonce }, _) => {
                if self.service.lease.on_grant(from, nonce) && self.phase == Phase::Serving {
                    self.service.serve_held(cx, view, &mut self.journal);
                }
                return;
            }
            _ => return,
        }
        self.journal.commit(cx, view);
        if self.phase != Phase::Serving || !self.service.held.is_empty() && self.journal.has_room()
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
        let watchers = self.journal.legacy.watchers.iter();
        let items: Vec<_> =
            watchers.map(|(id, watchers)| Item::Watchers(id, watchers.to_vec())).collect();
        let feed = self.journal.feed(peer).expect("it just opened");
        feed.on_opened(cx, view, progress.seq, token, ours, theirs);
        for item in items {
            feed.send(cx, view, progress, item);
        }
    }

    /// Grants our part of a follower's read lease, and says whether we did.
    pub fn grant(&mut self, cx: &mut Cx, view: &View, to: Peer, nonce: u64) -> bool {
        let serving = self.phase == Phase::Serving;
        let progress = self.journal.progress();
        let feed = self.journal.feed(to).filter(|feed| serving && feed.is_live());
        let Some(feed) = feed else { return false };
        feed.send(cx, view, progress, Item::Lease { nonce });
        cx.shared.readers.add(cx.io, cx.witness, to);
        true
    }

    /// Notes that `peer` has the view, and says whether it may discard its copy.
    pub fn on_check(&mut self, cx: &Cx, view: &View, peer: Peer) -> bool {
        self.on_has_view(peer);
        let Some(wanted) = &self.wanted else { return false };
        let release = self.phase == Phase::Serving
            && 2 * self.uninformed.len() < view.voters.len()
            && self.uninformed.iter().all(|&voter| cx.liveness.is_down(voter))
            && view.replicas.len() >= wanted.replicas.len()
            && !wanted.replicas.iter().chain(&wanted.away).any(|&needed| needed == peer)
            && self.journal.feed(peer).is_none();
        self.enlisted.retain(|&enlisted| enlisted != peer || !release);
        release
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
        let merged = self.journal.legacy.merged.advance(view, &merge);
        for theirs in merge.records {
            let id = theirs.record.id();
            if view.range.contains(id)
                && Some(id) > merged
                && let Some(resolved) = merge::resolve(cx, view, theirs, &merge.source.roster)
            {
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
    /// `peers` is the overlay's word on this range, if we have it.
    pub fn advance(
        &mut self,
        cx: &mut Cx,
        view: &View,
        grants: Grants,
        peers: Option<&[Peer]>,
    ) -> Option<Roster> {
        if self.phase == Phase::Fresh {
            self.journal.open(cx, view);
            self.phase = Phase::Starting;
        }
        if self.phase != Phase::Retired {
            self.wanted = peers.and_then(|peers| plan::wanted(cx, view, self.since, peers));
            self.tend_feeds(cx, view);
        }
        if matches!(self.phase, Phase::Starting | Phase::Serving) {
            self.inform_voters(cx, view);
        }
        self.service.lacks_a_replica = view.replicas.iter().any(|&peer| self.is_lost(cx, peer));
        if self.phase == Phase::Starting {
            if cx.reached(grants.inherited_until) && self.journal.start(cx, view) {
                self.service.start(cx, view);
                self.phase = Phase::Serving;
                self.tend_feeds(cx, view);
            } else if self.service.lacks_a_replica && view.blockers(cx.liveness).is_none() {
                self.phase = Phase::Retired;
            }
        }
        if self.phase == Phase::Serving {
            self.serve(cx, view);
            if plan::may_change(cx, view) && self.has_cause_to_change(cx, view) {
                self.journal.broadcast(cx, view, &Item::Seal);
                self.phase = Phase::Draining { until: cx.io.now + cx.io.timings.drain };
                self.inform =
                    Backoff::new(cx.io.now + cx.io.timings.inform / 10, cx.io.timings.inform);
            }
        }
        self.service.held.return_overdue(cx, view);
        let Phase::Draining { until } = self.phase else { return None };
        let mut crew = self.next_crew(cx, view, Feed::is_drained);
        let viable = plan::is_viable(cx, view, &crew, &self.enlisted, until - cx.io.timings.drain);
        if !viable && self.inform.fires(cx.io.now, cx.io.timings.inform, &mut cx.alarm) {
            let newcomers = crew.voters.iter().filter(|voter| !view.voters.contains(voter));
            for &voter in newcomers {
                cx.io.send(voter, Message::Tell(view.clone()));
            }
        }
        if !self.has_drained(cx, view, grants, until) || !viable && !cx.reached(until) {
            return None;
        }
        if !viable {
            cx.io.mark(Mark::CrewNotViable);
            crew = self.cautious_crew(cx, view);
        }
        self.phase = Phase::Retired;
        let mut next = view.next(crew, true);
        for lineage in &self.absorbed {
            next.absorb(lineage);
        }
        Some(next)
    }

    /// The same voters, and the replicas that are not lost. One that is ahead of us becomes the owner.
    pub fn cautious_crew(&self, cx: &Cx, view: &View) -> Crew {
        let mut replicas = plan::survivors(cx.io.me, view, |peer| self.is_lost(cx, peer));
        replicas.sort_by_key(|&peer| Some(peer) != self.ahead);
        plan::interim(cx, view, replicas, None)
    }

    fn serve(&mut self, cx: &mut Cx, view: &View) {
        self.service.expire(cx, view, &mut self.journal);
        self.service.serve_held(cx, view, &mut self.journal);
        self.service.sweep_tombstones(cx, view, &mut self.journal);
        for id in self.journal.legacy.watchers.sweep(cx.io) {
            self.journal.broadcast(
                cx,
                view,
                &Item::Watchers(id, self.journal.legacy.watchers.of(id)),
            );
        }
        if let Some(due) = self.journal.legacy.watchers.next_sweep() {
            cx.alarm.set(due);
        }
        // Followers of a quiet view would otherwise never hear that it has started.
        let progress = self.journal.progress();
        for feed in self.journal.feeds.iter_mut().filter(|feed| feed.is_unused()) {
            if cx.reached(self.since + cx.io.timings.quiet_view) {
                feed.send(cx, view, progress, Item::Poll);
            }
        }
        if cx.reached(self.next_scrub) {
            self.next_scrub = cx.io.about(cx.io.timings.scrub);
            let idle = self.journal.feeds.iter_mut().filter(|feed| feed.is_drained());
            for feed in idle {
                feed.scrub(cx, view);
            }
        }
    }

    fn tend_feeds(&mut self, cx: &mut Cx, view: &View) {
        if let (Phase::Serving, Some(wanted)) = (self.phase, &self.wanted) {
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
        let progress = self.journal.progress();
        let last_copy = view.replicas.len() == 1 && view.voters.len() > 1;
        for feed in &mut self.journal.feeds {
            feed.advance(cx, view, progress, last_copy || view.replicas.contains(&feed.peer));
        }
    }

    fn inform_voters(&mut self, cx: &mut Cx, view: &View) {
        if !self.uninformed.is_empty()
            && self.inform.fires(cx.io.now, 25 * cx.io.timings.inform, &mut cx.alarm)
        {
            for &voter in &self.uninformed {
                cx.io.send(voter, Message::Tell(view.clone()));
                cx.liveness.probe(cx.io, voter);
            }
        }
    }

    fn is_lost(&self, cx: &Cx, peer: Peer) -> bool {
        let stuck = |feed: &Feed| feed.peer == peer && feed.is_stuck(cx);
        cx.liveness.is_down(peer) || self.journal.feeds.iter().any(stuck)
    }

    fn is_absent(&self, cx: &Cx, peer: Peer) -> bool {
        self.is_lost(cx, peer) || cx.liveness.absent_since(peer).is_some()
    }

    /// The wanted crew if its learners are all `ready`, or else the nearest that can be had now.
    fn next_crew(&self, cx: &Cx, view: &View, ready: fn(&Feed) -> bool) -> Crew {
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
        plan::interim(cx, view, replicas, self.wanted.as_ref().filter(|_| view.voters.len() > 1))
    }

    /// While learners catch up, only a change that makes the range safer is worth its pause.
    fn has_cause_to_change(&self, cx: &Cx, view: &View) -> bool {
        let next = self.next_crew(cx, view, Feed::is_live);
        let drops_absent = |old: &[Peer], new: &[Peer]| {
            old.iter().any(|&peer| !new.contains(&peer) && self.is_absent(cx, peer))
        };
        // If that voter gives us up, the epoch tells what we wrote before from what we wrote after.
        let has_just_gone = |&voter: &Peer| {
            cx.liveness.is_suspected(voter) && cx.liveness.absent_since(voter) > Some(self.since)
        };
        let worthwhile = Some(&next) == self.wanted.as_ref() && next != view.crew
            || drops_absent(&view.replicas, &next.replicas)
            || drops_absent(&view.voters, &next.voters)
            || view.replicas.len() == 1 && next.replicas.len() > 1
            || view.voters.iter().any(has_just_gone)
            || !self.absorbed.is_empty();
        worthwhile && next.blockers(cx.liveness).is_none()
    }

    fn has_drained(&self, cx: &mut Cx, view: &View, grants: Grants, until: Time) -> bool {
        let feeds = &self.journal.feeds;
        let is_replica = |feed: &&Feed| view.replicas.contains(&feed.peer);
        let can_commit = feeds.iter().filter(is_replica).all(|feed| !self.is_lost(cx, feed.peer));
        let flushed = feeds
            .iter()
            .all(|feed| feed.is_drained() || !feed.is_live() || self.is_lost(cx, feed.peer))
            && (self.journal.is_drained() || !can_commit);
        // Every follower's lease needs our grant, so these are all the leases there are.
        let leases_ended =
            feeds.iter().filter(is_replica).all(Feed::is_sealed) || cx.reached(grants.until);
        (flushed || cx.reached(until)) && leases_ended
    }

    pub fn state(&self, view: &View) -> Serving {
        let at_rest = self.wanted.as_ref() == Some(&view.crew)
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
