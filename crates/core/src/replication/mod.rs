//! Replication: views, copies and handoff.
//!
//! Invariant: every answer is linearizable per key, whatever Chord says. Chord only
//! suggests who should hold a range; a view changes only by a Paxos round among its own voters.
//!
//! This file finds the holding that a message is for. [`owner`] tells the story of a view,
//! [`journal`] that of a write, and [`feed`] that of a copy.

mod arrival;
mod chores;
mod coalesce;
mod context;
mod feed;
mod fetches;
mod follower;
mod groups;
pub(crate) mod holding;
mod hot;
mod journal;
mod lease;
mod merge;
pub(crate) mod message;
mod owner;
mod pacing;
pub(crate) mod paxos;
mod plan;
mod proposer;
mod quorum;
mod range_table;
mod service;
mod staging;
mod sync;
#[cfg(test)]
mod tests;
mod verdict;
pub(crate) mod view;
mod view_check;
mod watchers;

use std::{collections::BTreeSet, sync::Arc};

pub(crate) use self::context::Env;
pub use self::pacing::DEFAULT_TRANSFER_RATE;
use self::{
    arrival::Arrival,
    context::{Action, Cx, Shared},
    fetches::Waiter,
    holding::Holding,
    lease::LongestTerm,
    message::{Message, Note},
    owner::Phase,
    paxos::Ballot,
    quorum::is_blocked,
    range_table::RangeTable,
    view::{Members, Roster, View},
};
use crate::{
    DiskError, Epoch, Id, Lane, Output, Peer, Placement, Range, Read, Rows, Time,
    io::Io,
    liveness::Liveness,
    ops::{Reply, Request, Response},
    placement,
    report::{Detail, HotKey, RangesReport},
    store::{Store, SyncPoint},
    time::Alarm,
    version::Lineage,
};

const HOTTEST: usize = 16;
/// The most later views that one stale view is answered with.
const MAX_CORRECTIONS: usize = 32;

#[derive(Default)]
pub(crate) struct Replication {
    table: RangeTable,
    shared: Shared,

    /// Since when part of our sectors has had no view.
    viewless_since: Option<Time>,
    /// When the latest lineage that we started is on disk.
    restarted: SyncPoint,
    tidy: Alarm,
    alarm: Alarm,
}

impl Replication {
    pub fn restore(env: &mut Env, rows: &Rows) -> Result<Replication, DiskError> {
        let mut replication = Replication::default();
        replication.shared.longest_term = LongestTerm::restore(env.io, rows)?;
        replication.table = RangeTable::restore(&mut Cx::new(env, &mut replication.shared), rows)?;
        replication.alarm.set(env.io.now);
        Ok(replication)
    }

    /// Creates the first view of `range`, on the `peers` that follow it clockwise.
    pub fn found(&mut self, env: &mut Env, lineage: Lineage, range: Range, peers: &[Peer]) {
        let replicas = placement::replicas(peers, env.io.settings.replicas);
        let voters = placement::voters(&replicas, peers, env.io.settings.voters());
        let roster = Roster::first(lineage, Members { replicas, voters, away: Vec::new() });
        self.shared.actions.push_back(Action::Adopt(View { range, roster: Arc::new(roster) }));
        self.act(env);
    }

    /// Runs `step` on the holding around `id`, if there is one.
    fn with<T>(
        &mut self,
        env: &mut Env,
        id: Id,
        step: impl FnOnce(&mut Holding, &mut Cx) -> T,
    ) -> Option<T> {
        let holding = self.table.at(id)?;
        let cx = &mut Cx::new(env, &mut self.shared);
        let result = step(holding, cx);
        holding.alarm.set(cx.alarm.time());
        self.alarm.set(cx.alarm.time());
        Some(result)
    }

    pub fn on_request(&mut self, env: &mut Env, from: Peer, request: Request) {
        self.on_arrival(env, Arrival { from, at: env.io.now, request });
    }

    fn on_arrival(&mut self, env: &mut Env, arrival: Arrival) {
        let (from, id, target) = (arrival.from, arrival.request.id, arrival.request.target);
        if self.with(env, target, |holding, cx| holding.on_request(cx, arrival)).is_none() {
            env.io.send(from, Reply::NoView.to(id));
        }
    }

    /// Starts the reads that may start. Says whether it has resumed some work that needed none.
    pub fn start_reads(&mut self, env: &mut Env) -> bool {
        self.shared
            .fetches
            .start(env.io, env.store)
            .map(|waiter| self.resume(env, waiter))
            .is_some()
    }

    /// The store has taken in the records of `read`.
    pub fn on_read(&mut self, env: &mut Env, read: &Read) {
        let waiter = self.shared.fetches.on_read(read);
        self.resume(env, waiter);
    }

    fn resume(&mut self, env: &mut Env, waiter: Waiter) {
        match waiter {
            Waiter::Request(arrival) => self.on_arrival(env, arrival),
            Waiter::Merge(from, view, merge) => {
                self.on_message(env, from, Message::Merge(view, merge));
            }
            Waiter::Holding(id) => _ = self.with(env, id, Holding::on_fetched),
            Waiter::Segment(id) => env.store.halve_segment(id),
        }
    }

    /// The parts of `range` that must be kept in memory for reads that are under way.
    pub fn in_use(&self, range: Range) -> Vec<Range> {
        self.shared.fetches.in_use().filter_map(|used| used.overlap(range)).collect()
    }

    pub fn reading_since(&self) -> Option<Time> {
        self.shared.fetches.waiting_since()
    }

    pub fn on_message(&mut self, env: &mut Env, from: Peer, message: Message) {
        match message {
            Message::About(at, note) => {
                _ = self.with(env, at, |h, cx| h.on_note(cx, from, at, note));
            }
            Message::Tell(view) => self.with_view(env, from, &view, |h, cx| h.on_tell(cx, from)),
            Message::Check(view, nonce) => {
                self.with_view(env, from, &view, |h, cx| h.on_check(cx, from, nonce));
            }
            Message::Open(view, nonce) => {
                self.with_view(env, from, &view, |h, cx| h.on_open(cx, from, nonce));
            }
            Message::Merge(view, merge) => {
                self.with_view(env, from, &view, |h, cx| h.on_merge(cx, from, merge));
            }
            Message::Prepare(view, ballot) => self.with_view(env, from, &view, |holding, cx| {
                let vote = holding.durable.vote.prepare(ballot);
                holding.save(cx);
                let note =
                    vote.map_or_else(Note::Outvoted, |accepted| Note::Promise(ballot, accepted));
                cx.note_after_sync(from, view.range.last(), note);
            }),
            Message::Accept(views, ballot, next) => {
                self.on_accept(env, from, &views, ballot, &next);
            }
        }
        self.act(env);
    }

    /// Accepts for all of `views` or for none.
    fn on_accept(
        &mut self,
        env: &mut Env,
        from: Peer,
        views: &[View],
        ballot: Ballot,
        next: &Arc<Roster>,
    ) {
        let Some(at) = views.first().map(|view| view.range.last()) else { return };
        for view in views {
            self.learn(env, from, view);
        }
        let votes =
            views.iter().map(|view| Some(self.table.exactly(view)?.durable.vote.admit(ballot)));
        let Some(admitted) = votes.collect::<Option<Result<(), Ballot>>>() else { return };
        let cx = &mut Cx::new(env, &mut self.shared);
        for view in views.iter().filter(|_| admitted.is_ok()) {
            let holding = self.table.exactly(view).expect("it admitted the ballot");
            holding.durable.vote.accept(ballot, next.clone()).expect("it admitted the ballot");
            holding.save(cx);
        }
        cx.note_after_sync(
            from,
            at,
            admitted.map_or_else(Note::Outvoted, |()| Note::Accepted(ballot)),
        );
    }

    /// Learns `view`, and runs `step` if that leaves us holding exactly it.
    fn with_view(
        &mut self,
        env: &mut Env,
        from: Peer,
        view: &View,
        step: impl FnOnce(&mut Holding, &mut Cx),
    ) {
        self.learn(env, from, view);
        if self.table.exactly(view).is_some() {
            self.with(env, view.range.last(), step);
        }
    }

    /// Learns what is new in `view`, and tells its sender whatever we know better.
    fn learn(&mut self, env: &mut Env, from: Peer, view: &View) {
        if self.table.exactly(view).is_some() {
            return;
        }
        self.adopt(env, view);
        if self.table.exactly(view).is_none() && from != env.io.me {
            let better = self.table.overlapping(view.range).take(MAX_CORRECTIONS);
            for holding in better {
                env.io.send(from, Message::Tell(holding.view().clone()));
            }
        }
    }

    fn adopt(&mut self, env: &mut Env, view: &View) {
        self.table.adopt(&mut Cx::new(env, &mut self.shared), view);
        self.alarm.set(env.io.now);
        self.tidy.set(env.io.now + env.io.timings.tidy);
        let me = env.io.me;
        let owned = &mut self.shared.owned;
        for held in self.table.overlapping(view.range).map(Holding::view) {
            // In another lineage, some other peer may have owned them with a greater epoch.
            let is_lost =
                |gained: Epoch| held.owner() != me || gained.lineage != held.epoch.lineage;
            let lost = owned.overlapping(held.range.ids()).filter(|&(_, &gained)| is_lost(gained));
            let lost: Vec<_> =
                lost.filter_map(|(ids, _)| held.range.overlap(ids.clone().into())).collect();
            for range in lost {
                env.io.emit(Output::Lost(range));
                owned.remove(range.ids());
            }
        }
    }

    /// Carries out what single ranges have asked for.
    fn act(&mut self, env: &mut Env) {
        while let Some(action) = self.shared.actions.pop_front() {
            self.alarm.set(env.io.now);
            match action {
                Action::Adopt(view) => self.adopt(env, &view),
                Action::CutAfter(id) => {
                    self.table.cut_after(&mut Cx::new(env, &mut self.shared), id);
                }
                Action::Release(range) => {
                    self.table.release(&mut Cx::new(env, &mut self.shared), range);
                }
                Action::Restart(range) => self.restart(env, range, Epoch::default()),
            }
        }
    }

    /// Gives up on the missing peers of `range`, whose views are at most of epoch `latest`.
    pub fn restart(&mut self, env: &mut Env, range: Range, latest: Epoch) {
        let nearby =
            self.shared.placements.range(range.last()..).chain(&self.shared.placements).next();
        let witnesses =
            nearby.map(|(_, (_, placement))| placement.peers.clone()).unwrap_or_default();
        self.table.restart(&mut Cx::new(env, &mut self.shared), range, latest, &witnesses);
        self.act(env);
        self.restarted = env.store.sync_point();
    }

    /// Whether we have started a lineage that a crash would make us forget. No other peer may hear
    /// of it yet: we could discard our copy, and then be told that the lineage rests on it.
    pub fn has_unsaved_lineage(&self, store: &Store) -> bool {
        !store.has_synced(self.restarted)
    }

    /// The sectors that Chord now gives us.
    pub fn set_placements(&mut self, env: &mut Env, placements: Vec<Placement>) {
        let own = placements
            .iter()
            .flat_map(|p| p.sector.ranges().map(|range| (range.last(), (range, p.clone()))));
        self.shared.placements = own.collect();
        let owned = self.table.holdings.values_mut().filter(|holding| holding.owner().is_some());
        for holding in owned {
            holding.alarm.set(env.io.now);
        }
        self.alarm.set(env.io.now);
        self.tidy.set(env.io.now + env.io.timings.tidy);
    }

    /// The next id whose sector some range needs looked up.
    pub fn poll_lookup(&mut self) -> Option<Id> {
        self.shared.lookups.pop_front()
    }

    pub fn on_looked_up(&mut self, env: &mut Env, id: Id, placement: Placement) {
        let Some(sector) = placement.sector.ranges().find(|range| range.contains(id)) else {
            return;
        };
        let Some(holding) = self.table.at(id) else { return };
        // A cut would undo a drain or a vote, and the next view can be cut just as well.
        let ending = holding
            .owner()
            .is_some_and(|owner| matches!(owner.phase, Phase::Draining { .. } | Phase::Retired));
        if !ending || is_blocked(holding.view(), env.liveness) {
            self.shared.actions.extend(Action::cuts(sector, holding.view().range));
            self.act(env);
        }
        self.with(env, id, |holding, cx| holding.on_placement(cx, placement));
    }

    pub fn on_link_lost(&mut self, env: &mut Env, peer: Peer) {
        self.shared.backlogs.forget(peer);
        self.on_peer_changed(env, peer);
    }

    /// The link to `peer` is working off a queue in `lane`.
    pub fn on_progress(&mut self, env: &mut Env, peer: Peer, lane: Lane) {
        self.shared.backlogs.on_progress(peer, env.io.now);
        let mut askers = BTreeSet::new();
        for holding in self.table.holdings.values_mut() {
            askers.extend(holding.on_progress(&mut Cx::new(env, &mut self.shared), peer, lane));
        }
        for asker in askers {
            env.io.send(asker, Response::Working);
        }
    }

    pub fn checkpoint(&mut self, env: &mut Env) {
        self.shared.longest_term.shorten(env.io, env.store);
    }

    pub fn on_peer_changed(&mut self, env: &mut Env, peer: Peer) {
        for last in self.table.holdings.keys().copied().collect::<Vec<_>>() {
            self.with(env, last, |holding, cx| holding.on_peer_changed(cx, peer));
        }
    }

    pub fn on_synced(&mut self, env: &mut Env) {
        while let Some((_, to, message)) =
            self.shared.after_sync.pop_front_if(|next| env.store.has_synced(next.0))
        {
            env.io.send(to, message);
        }
        // The first views of a peer make a burst that never comes again.
        if self.shared.after_sync.is_empty() {
            self.shared.after_sync.shrink_to(16);
        }
    }

    pub fn on_timeout(&mut self, env: &mut Env) {
        let now = env.io.now;
        if self.tidy.take_due(now) {
            self.tidy_up(env);
        }
        if !self.alarm.take_due(now) {
            return;
        }
        for holding in self.table.holdings.values_mut() {
            if holding.alarm.take_due(now) {
                let cx = &mut Cx::new(env, &mut self.shared);
                holding.advance(cx);
                holding.alarm.set(cx.alarm.time());
            }
            self.alarm.set(holding.alarm.time());
        }
        self.act(env);
    }

    /// Coalesces views, and in a ring that forgets, restarts ranges whose every holder is gone.
    fn tidy_up(&mut self, env: &mut Env) {
        let now = env.io.now;
        let sectors: Vec<Range> =
            self.shared.placements.values().map(|&(sector, _)| sector).collect();
        let cx = &mut Cx::new(env, &mut self.shared);
        let mut unfinished = false;
        for &sector in &sectors {
            unfinished |= coalesce::coalesce(cx, &mut self.table, sector);
        }
        if unfinished {
            self.tidy.set(now + env.io.timings.tidy);
            self.alarm.set(now);
        }
        let Some(forget_after) = env.io.settings.forget_after else { return };
        let gaps: Vec<Range> = sectors.iter().flat_map(|&sector| self.table.gaps(sector)).collect();
        self.viewless_since = (!gaps.is_empty()).then(|| self.viewless_since.unwrap_or(now));
        let Some(since) = self.viewless_since else { return };
        self.tidy.set(now + env.io.timings.tidy);
        // Any peer that does have a view or a copy gets to speak first.
        if now - since > forget_after + 8 * env.io.timings.tidy {
            let latest = self.views().map(|view| view.epoch).max().unwrap_or_default();
            for gap in gaps {
                self.restart(env, gap, latest);
            }
        }
    }

    pub fn deadline(&self) -> Time {
        self.alarm.time().min(self.tidy.time())
    }

    pub fn set_transfer_rate(&mut self, now: Time, rate: Option<u64>) {
        self.shared.throttle.rate = rate;
        self.shared.throttle.free_at = now;
        for holding in self.table.holdings.values_mut() {
            holding.alarm.set(now);
        }
        self.alarm.set(now);
    }

    pub fn assert_invariants(&self, me: Peer, store: &Store) {
        self.table.assert_invariants();
        assert!(
            store.ranges_with_applied().eq(self.table.holdings.keys().copied()),
            "just the holdings have a last write"
        );
        for (ids, _) in self.shared.owned.iter() {
            let range = Range::from(ids.clone());
            let is_ours = self.table.overlapping(range).all(|holding| holding.view().owner() == me);
            assert!(
                is_ours && self.table.gaps(range).is_empty(),
                "we have gained only what we own"
            );
        }
    }

    pub fn holds_any(&self) -> bool {
        !self.table.holdings.is_empty()
    }

    /// Whether some view is about to go on without us, and does so more smoothly while we stay.
    pub fn needs_us(
        &self,
        me: Peer,
        liveness: &Liveness,
        has_folder: impl Fn(Peer) -> bool,
    ) -> bool {
        self.views().any(|view| {
            let is_half = view.voters.len() == 2 && view.voters.contains(&me);
            (view.replicas.contains(&me) || is_half)
                && plan::may_change(liveness, view, &self.shared.missing, &has_folder)
        })
    }

    /// Whether every view would still take writes if this peer crashed.
    pub fn can_spare(&self, me: Peer, liveness: &Liveness) -> bool {
        let is_down = |peer| peer == me || liveness.is_down(peer);
        self.views().filter(|view| view.voters.contains(&me)).all(|view| {
            !view.is_blocked(is_down) && view.replicas.iter().any(|&replica| !is_down(replica))
        })
    }

    pub fn set_missing(&mut self, missing: Vec<Peer>) {
        self.shared.missing = missing;
    }

    fn views(&self) -> impl Iterator<Item = &View> {
        self.table.holdings.values().map(|holding| holding.view())
    }

    /// The peers that we share a view with.
    pub fn peers(&self) -> BTreeSet<Peer> {
        self.views().flat_map(|view| view.peers()).collect()
    }

    /// Whether we own all our sectors, and no range is still bringing us up to date.
    pub fn is_caught_up(&self, me: Peer) -> bool {
        let owns = |&(sector, _): &(Range, Placement)| {
            self.shared.owned.gaps(&sector.ids()).next().is_none()
        };
        !self.shared.placements.is_empty()
            && self.shared.placements.values().all(owns)
            && self.table.holdings.values().all(|holding| holding.is_caught_up(me))
    }

    pub fn report(&self, io: &Io, store: &Store, detail: Detail) -> RangesReport {
        let (request_rate, hottest) =
            self.shared.hot.rates(io, if detail == Detail::Totals { 0 } else { HOTTEST });
        let name = |(id, rate): (Id, f64)| HotKey {
            id,
            rate,
            key: store.knows(id.into()).then(|| store.get(id)).flatten().map(|record| {
                record.group().filter(|_| record.is_head()).unwrap_or(record.key()).to_vec()
            }),
        };
        let hottest = hottest.into_iter().map(name).collect();
        let holdings = self.table.holdings.values().filter(|_| detail != Detail::Totals);
        RangesReport {
            ranges: holdings.map(|holding| holding.report(store, detail == Detail::Full)).collect(),
            requests: self.shared.hot.served,
            request_rate,
            hottest,
            transfer_rate: self.shared.throttle.rate,
            transferred: self.shared.throttle.sent,
        }
    }
}
