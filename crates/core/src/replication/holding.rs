//! One peer's part in one view: owner, follower, voter, or a bystander that is waiting to let go.

use std::{sync::Arc, time::Duration};

use super::{
    arrival::Arrival,
    context::{Action, Cx},
    fetches::{Priority, Waiter},
    follower::Follower,
    lease::Grants,
    merge::{self, Merging},
    message::{Merge, Message, Note},
    owner::{Handover, Owner, Phase},
    paxos::Vote,
    plan,
    proposer::Proposer,
    quorum::is_blocked,
    verdict,
    view::{Provenance, Roster, View},
    view_check::ViewCheck,
};
use crate::{
    Epoch, Id, Lane, Mark, Op, Outcome, Peer, Placement, Range, Slot, Time, Version,
    ops::Reply,
    report::{RangeReport, Serving},
    store::Store,
    time::{Alarm, Backoff},
};

/// The bytes discarded in one step, so that a large range does not hold the peer up.
const DISCARD_STEP: usize = 64 << 10;

/// The part of a holding that is on disk.
#[derive(Clone)]
pub(crate) struct Durable {
    pub view: View,
    pub vote: Vote,
    /// The last roster that named us a replica, if we still have those records.
    pub copy: Option<Arc<Roster>>,
}

impl Durable {
    pub(super) fn provenance(&self, store: &Store) -> Option<Provenance> {
        Some(Provenance { roster: self.copy.clone()?, seen: store.applied(self.view.range) })
    }
}

enum Role {
    Owner(Box<Owner>),
    /// The owner has opened a feed, and we will answer once our earlier grants have run out.
    Opening(u64),
    Follower(Box<Follower>),
    Idle,
    /// The owner has said that it does not need our copy, of which this much is left.
    Discarding(Range),
    Released,
}

pub(super) struct Holding {
    pub durable: Durable,
    pub grants: Grants,
    pub proposer: Proposer,
    pub alarm: Alarm,
    role: Role,
    view_check: ViewCheck,
    merging: Option<Box<Merging>>,
    /// Chord's word, when the range is in another peer's sector.
    elsewhere: Option<Vec<Peer>>,
    look_up: Backoff,
    blocked_since: Option<Time>,
}

impl Holding {
    /// If we own the view, we do so from `phase` on.
    pub fn new(
        cx: &mut Cx,
        durable: Durable,
        grants: Grants,
        phase: Phase,
        handover: Handover,
    ) -> Holding {
        let view = &durable.view;
        let role = if view.owner() == cx.io.me {
            Role::Owner(Box::new(Owner::new(cx, view, phase, handover)))
        } else {
            handover.outstanding.abandon(cx.io, view);
            for arrival in &handover.held {
                arrival.reply(cx.io, Reply::Moved(view.clone()));
            }
            Role::Idle
        };
        let unmerged = durable.copy.as_ref().is_some_and(|copy| !view.includes(copy.epoch));
        let mut alarm = Alarm::default();
        alarm.set(cx.io.now);
        let holding = Holding {
            merging: unmerged.then(|| Box::new(Merging::new(view))),
            durable,
            grants,
            proposer: Proposer::default(),
            alarm,
            role,
            view_check: ViewCheck::new(cx.io),
            elsewhere: None,
            look_up: Backoff::new(cx.io.now, cx.io.timings.placement_lookup / 20),
            blocked_since: None,
        };
        holding.save(cx);
        holding
    }

    pub fn view(&self) -> &View {
        &self.durable.view
    }

    pub fn save(&self, cx: &mut Cx) {
        cx.store.save(Slot::Holding(self.view().range.last()), &self.durable);
    }

    pub fn owner(&self) -> Option<&Owner> {
        if let Role::Owner(owner) = &self.role { Some(owner) } else { None }
    }

    /// Whether this is the holding for `range`, and it has no records left.
    pub fn is_released(&self, range: Range) -> bool {
        self.view().range == range && matches!(self.role, Role::Released)
    }

    pub fn is_merging(&self) -> bool {
        self.merging.is_some()
    }

    /// Whether the owner has confirmed the view, and is not still bringing us up to date.
    pub fn is_caught_up(&self, me: Peer) -> bool {
        let view = self.view();
        match &self.role {
            Role::Owner(owner) => owner.phase == Phase::Serving,
            Role::Opening(_) | Role::Follower(_) => view.replicas.contains(&me),
            _ => self.view_check.confirmed && !view.away.contains(&me) && !self.is_merging(),
        }
    }

    /// Ends our term as the owner without a drain, because the same members go on.
    pub fn retire(&mut self) {
        if let Role::Owner(owner) = &mut self.role {
            owner.phase = Phase::Retired;
        }
    }

    /// What the holding that replaces this one takes over. `succeeding` says if we will own it.
    pub fn into_handover(self, succeeding: bool) -> Handover {
        match self.role {
            Role::Owner(owner) => owner.into_handover(),
            Role::Follower(follower) if succeeding => {
                let mut handover = Handover::default();
                handover.outstanding.watchers = follower.watchers;
                handover
            }
            _ => Handover::default(),
        }
    }

    /// The holding as two, with the same epoch and the same vote.
    pub fn cut(self, cx: &mut Cx, lower: Range, upper: Range) -> [Holding; 2] {
        cx.store.set_applied(lower, cx.store.applied(upper));
        let retired = self.owner().is_some_and(|owner| owner.phase == Phase::Retired);
        let phase = if retired { Phase::Retired } else { Phase::Fresh };
        let durable = self.durable.clone();
        let grants = self.grants;
        let mut below = self.into_handover(false);
        let held =
            below.held.extract_if(.., |arrival| upper.contains(arrival.request.target)).collect();
        let above = Handover { outstanding: below.outstanding.split_off(upper.first()), held };
        [(lower, below), (upper, above)].map(|(range, handover)| {
            let durable = Durable { view: durable.view.over(range), ..durable.clone() };
            Holding::new(cx, durable, grants, phase, handover)
        })
    }

    pub fn on_request(&mut self, cx: &mut Cx, arrival: Arrival) {
        let (view, id) = (&self.durable.view, arrival.request.target);
        let readable = match (&arrival.request.op, &mut self.role) {
            (op, _) if op.is_stale() && self.durable.copy.is_some() => true,
            (op, _) if op.is_stale() => return arrival.reply(cx.io, Reply::Moved(view.clone())),
            (_, Role::Owner(owner)) => return owner.on_request(cx, view, arrival),
            (Op::Get, Role::Follower(follower)) if arrival.request.assumed == view.epoch => {
                follower.prepare_to_read(cx, view, id);
                let can_read =
                    follower.can_read(cx.io, view, id) && !cx.store.expiries.is_due(id, cx.io.now);
                if can_read {
                    cx.io.mark(Mark::FollowerRead);
                }
                can_read
            }
            _ => false,
        };
        if readable {
            let read = match &arrival.request.op {
                Op::List(list) => verdict::page(cx, view, id, list),
                _ if cx.store.knows(id.into()) => {
                    Ok(Outcome::Value(cx.store.get_stored(id, cx.io.now)))
                }
                _ => Err(id.into()),
            };
            let reply = match read {
                Ok(outcome) => arrival.conclude(cx.io, &mut cx.shared.hot, view, outcome),
                Err(needed) => return cx.fetch(arrival, vec![needed]),
            };
            return arrival.reply(cx.io, reply);
        }
        // The sender may have come to us because the owner does not answer.
        cx.io.probe(view.owner());
        if cx.liveness.is_down(view.owner()) || arrival.request.assumed > view.epoch {
            arrival.defer(cx.io, cx.liveness, view);
        } else {
            arrival.reply(cx.io, Reply::Moved(view.clone()));
        }
        if arrival.request.assumed != view.epoch {
            self.hurry_check(cx);
        }
    }

    /// Something suggests that the view has changed.
    fn hurry_check(&mut self, cx: &mut Cx) {
        if self.owner().is_none() {
            self.view_check.hurry(cx.io);
            cx.wake_at(self.view_check.deadline());
        }
    }

    pub fn on_tell(&mut self, cx: &mut Cx, from: Peer) {
        if from == self.view().owner() {
            self.hurry_check(cx);
        }
    }

    pub fn on_check(&mut self, cx: &mut Cx, from: Peer, nonce: u64) {
        if let Role::Owner(owner) = &mut self.role {
            let view = &self.durable.view;
            let release = owner.on_check(cx.liveness, view, from);
            cx.note(from, view.range.last(), Note::Checked { nonce, release });
        }
    }

    pub fn on_open(&mut self, cx: &mut Cx, from: Peer, nonce: u64) {
        if from == self.view().owner() && from != cx.io.me && !self.is_merging() {
            let is_replica = self.view().replicas.contains(&cx.io.me);
            self.view_check.confirm(cx.io, is_replica);
            // A learner keeps asking: if its feed is dropped, it must get its release.
            if !is_replica {
                self.hurry_check(cx);
            }
            self.role = Role::Opening(nonce);
            cx.wake_now();
        }
    }

    pub fn on_merge(&mut self, cx: &mut Cx, from: Peer, merge: Box<Merge>) {
        let Role::Owner(owner) = &mut self.role else { return };
        let view = &self.durable.view;
        let ids: Vec<Range> =
            merge.records.iter().flat_map(|stored| merge::needed_for(&stored.record)).collect();
        if ids.iter().all(|&id| cx.store.knows(id)) {
            owner.on_merge(cx, view, from, *merge);
            cx.wake_now();
        } else if cx.shared.fetches.has_room() {
            let waiter = Waiter::Merge(from, view.clone(), merge);
            cx.shared.fetches.push(ids, Priority::Urgent, waiter);
        }
    }

    /// Some records that it has asked for are in memory.
    pub fn on_fetched(&mut self, cx: &mut Cx) {
        if let Role::Follower(follower) = &mut self.role {
            follower.on_fetched(cx, &self.durable.view);
        }
        if !matches!(self.role, Role::Follower(_)) || !cx.store.is_aligned(self.view().range) {
            cx.wake_now();
        }
    }

    /// The link to `peer` is working off a queue in `lane`. Returns who waits for that.
    pub fn on_progress(&mut self, cx: &mut Cx, peer: Peer, lane: Lane) -> Vec<Peer> {
        let view = &self.durable.view;
        if let Some(merging) = self.merging.as_mut().filter(|_| peer == view.owner()) {
            merging.on_progress(cx.io);
        }
        let Role::Owner(owner) = &mut self.role else { return Vec::new() };
        owner.on_progress(cx.io.now, view, peer, lane)
    }

    pub fn on_peer_changed(&mut self, cx: &mut Cx, peer: Peer) {
        if self.owner().is_some() || self.view().voters.contains(&peer) {
            cx.wake_now();
        }
        if peer == self.view().owner() {
            self.hurry_check(cx);
        }
    }

    /// Chord has named the peers of the sector that this range is in.
    pub fn on_placement(&mut self, cx: &mut Cx, placement: Placement) {
        // Lookups end at the sector's owner, so that is where the view must be known.
        if let Some(&owner) = placement.peers.first().filter(|&&owner| owner != cx.io.me) {
            cx.io.send(owner, Message::Tell(self.view().clone()));
        }
        if placement.sector.ranges().any(|sector| sector.covers(self.view().range)) {
            self.elsewhere = Some(placement.peers);
        }
        cx.wake_now();
    }

    pub fn on_note(&mut self, cx: &mut Cx, from: Peer, at: Id, note: Note) {
        let view = &self.durable.view;
        match (note, &mut self.role) {
            (Note::Entry { token, entry }, Role::Follower(follower)) if follower.token == token => {
                follower.on_entry(cx, view, entry);
            }
            (Note::Nudge { token, index }, Role::Follower(follower))
                if follower.token == token && follower.has_received(index) =>
            {
                follower.acknowledge(cx, view);
            }
            (Note::Entry { token, .. } | Note::Nudge { token, .. }, _) => {
                cx.note(from, at, Note::Closed { token });
            }
            (Note::AskLease { range, epoch, nonce, term }, _) => {
                self.on_ask_lease(cx, from, range, epoch, nonce, term);
            }
            (Note::Lease { nonce, term }, Role::Follower(follower)) => {
                follower.on_grant(cx, from, nonce, term);
            }
            (Note::Checked { nonce, release }, _) => self.on_checked(cx, nonce, release),
            (Note::Merged { nonce }, _) => {
                if let Some(merging) = &mut self.merging {
                    merging.on_merged(nonce);
                    cx.wake_now();
                }
            }
            (note @ (Note::Promise(..) | Note::Accepted(_) | Note::Outvoted(_)), role) => {
                let members = match role {
                    Role::Owner(owner) => owner.cautious_members(cx, view),
                    _ => {
                        let alive = plan::survivors(cx.io.me, view, |p| cx.liveness.is_down(p));
                        plan::interim(&cx.io.settings, view, alive, None)
                    }
                };
                let own = || view.next(members, false);
                if let Some(chosen) = self.proposer.on_note(cx.io, view, from, note, own) {
                    cx.announce(view, chosen);
                }
            }
            (note, Role::Owner(owner)) => owner.on_note(cx, view, from, note),
            _ => {}
        }
    }

    fn on_ask_lease(
        &mut self,
        cx: &mut Cx,
        from: Peer,
        range: Range,
        epoch: Epoch,
        nonce: u64,
        asked: Duration,
    ) {
        let view = &self.durable.view;
        if epoch != view.epoch || !view.range.covers(range) {
            return cx.io.send(from, Message::Tell(view.clone()));
        }
        let term = cx.shared.longest_term.allow(cx.io, cx.store, asked);
        if let Role::Owner(owner) = &mut self.role {
            if !owner.grant(cx, view, from, nonce, term) {
                return;
            }
        } else {
            cx.note(from, range.last(), Note::Lease { nonce, term });
        }
        self.grants.grant(cx.io, term);
    }

    fn on_checked(&mut self, cx: &mut Cx, nonce: u64, release: bool) {
        let is_replica = self.view().replicas.contains(&cx.io.me);
        if !self.view_check.has_asked(nonce) {
            return;
        }
        let release = release && !is_replica && !self.is_merging();
        let is_voter = self.view().voters.contains(&cx.io.me);
        self.view_check.confirm(cx.io, is_replica || release && is_voter);
        if release {
            if !matches!(self.role, Role::Discarding(_)) {
                self.role = Role::Discarding(self.view().range);
            }
            if self.durable.copy.take().is_some() {
                cx.store.set_applied(self.view().range, Version::default());
                self.save(cx);
            }
            cx.wake_now();
        }
    }

    pub fn advance(&mut self, cx: &mut Cx) {
        let view = &self.durable.view;
        if !cx.store.is_aligned(view.range)
            && cx.has_fetched_ends(view, Priority::Urgent, [view.range])
        {
            cx.store.align(view.range);
        }
        match self.role {
            Role::Owner(_) => self.advance_as_owner(cx),
            Role::Opening(_) if !cx.store.is_aligned(view.range) => {}
            Role::Opening(_) if cx.io.now < self.grants.inherited_until => {
                cx.wake_at(self.grants.inherited_until);
            }
            Role::Opening(nonce) => {
                self.role = Role::Follower(Box::new(Follower::open(cx, view, nonce)));
            }
            Role::Discarding(_) if cx.io.now < cx.shared.next_discard => {
                cx.wake_at(cx.shared.next_discard);
            }
            Role::Discarding(rest) => self.discard(cx, rest),
            Role::Follower(ref mut follower) => follower.keep_lease(cx, view),
            Role::Idle | Role::Released => {}
        }
        let view = &self.durable.view;
        if self.owner().is_none() {
            self.view_check.advance(cx, view);
            cx.alarm.set(self.view_check.deadline());
        }
        if let (Some(merging), Some(copy)) = (&mut self.merging, self.durable.provenance(cx.store))
        {
            merging.advance(cx, view, &copy);
            cx.wake_at(merging.deadline());
        }

        let blocked = is_blocked(view, cx.liveness);
        match self.rank_as_proposer(cx).filter(|_| !blocked) {
            Some(rank) => {
                self.proposer.contend(cx.io, cx.liveness, view, self.durable.vote.promised, rank);
            }
            None => self.proposer.stand_down(),
        }
        cx.alarm.set(self.proposer.deadline());

        self.blocked_since = blocked.then(|| self.blocked_since.unwrap_or(cx.io.now));
        if let (Some(since), Some(delay)) = (self.blocked_since, cx.io.settings.forget_after) {
            let restart_at = since + delay + cx.io.timings.forget_stagger * self.rank_as_source(cx);
            cx.wake_at(restart_at);
            if restart_at <= cx.io.now {
                cx.shared.actions.push_back(Action::Restart(view.range));
            }
        }
    }

    fn advance_as_owner(&mut self, cx: &mut Cx) {
        let Role::Owner(owner) = &mut self.role else { return };
        let view = &self.durable.view;
        let peers = match cx.shared.placement(view.range.middle()) {
            Some((own, placement)) if own.covers(view.range) => {
                self.elsewhere = None;
                self.look_up = Backoff::new(cx.io.now, cx.io.timings.placement_lookup / 20);
                Some(placement.peers.clone())
            }
            Some(&(own, _))
                if matches!(owner.phase, Phase::Fresh | Phase::Starting | Phase::Serving) =>
            {
                return cx.shared.actions.extend(Action::cuts(own, view.range));
            }
            _ => {
                if self.look_up.take_due(cx.io.now, cx.io.timings.placement_lookup) {
                    cx.shared.lookups.push_back(view.range.middle());
                }
                cx.wake_at(self.look_up.due());
                self.elsewhere.clone()
            }
        };
        if let Some(next) = owner.advance(cx, view, self.grants, peers.as_deref()) {
            self.proposer.propose(cx.io, cx.liveness, vec![view.clone()], next);
        }
    }

    fn discard(&mut self, cx: &mut Cx, rest: Range) {
        let view = &self.durable.view;
        // A voter is released again at each check of its view, and must not read the disk for that.
        let is_empty = cx.store.is_aligned(view.range) && cx.store.summary(view.range).keys == 0;
        if !is_empty && !cx.has_fetched_page(view, rest, DISCARD_STEP) {
            return;
        }
        if !is_empty && let Some(rest) = cx.store.clear(rest, DISCARD_STEP, cx.io.now) {
            self.role = Role::Discarding(rest);
            cx.shared.next_discard = cx.io.now + cx.io.timings.discard;
            return cx.alarm.set(cx.shared.next_discard);
        }
        self.role = Role::Released;
        // Lookups for our own sector end here, so we keep its view even with no part in it.
        if !view.voters.contains(&cx.io.me) && cx.shared.placement(view.range.middle()).is_none() {
            cx.shared.actions.push_back(Action::Release(view.range));
        }
    }

    /// Our place in the line of those who should end this view, if we are in it.
    fn rank_as_proposer(&self, cx: &Cx) -> Option<usize> {
        let view = self.view();
        match self.owner() {
            Some(owner) => (owner.phase == Phase::Retired).then_some(0),
            None if cx.liveness.is_down(view.owner()) => view
                .replicas
                .iter()
                .filter(|&&p| !cx.liveness.is_down(p))
                .position(|&p| p == cx.io.me),
            None => None,
        }
    }

    /// Our place in the line of those who could restart the range: better copies go first.
    fn rank_as_source(&self, cx: &Cx) -> u32 {
        let view = self.view();
        let me = cx.io.me;
        let alive = view.voters.iter().filter(|&&voter| !cx.liveness.is_down(voter));
        let place = alive.take_while(|&&voter| voter != me).count();
        let class =
            usize::from(!view.replicas.contains(&me)) + usize::from(self.durable.copy.is_none());
        (class * cx.io.settings.voters() + place) as u32
    }

    pub fn report(&self, store: &Store, with_summary: bool) -> RangeReport {
        let view = self.view().clone();
        RangeReport {
            summary: (with_summary && store.is_aligned(view.range))
                .then(|| store.summary(view.range)),
            copy: self.durable.copy.as_ref().map(|copy| copy.epoch),
            serving: self.owner().map_or(Serving::No, |owner| owner.state(&view)),
            blocked: self.blocked_since.is_some(),
            has_voted: self.durable.vote.accepted.is_some(),
            released: matches!(self.role, Role::Released),
            transfers: self.owner().into_iter().flat_map(Owner::transfers).collect(),
            view,
        }
    }
}
