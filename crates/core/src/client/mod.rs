//! The asking side of a request: find the owner, send, follow redirects, give up in time.
//!
//! Invariant: an op that has an effect is sent again only after a definite "not applied". If it
//! may have arrived and no answer comes, it ends as [`Failure::Unknown`].

mod cache;
mod cold;
mod nearest;
mod pending;
mod shared_reads;
mod watch;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::seq::IndexedRandom;

use self::{
    cache::ViewCache,
    cold::Cold,
    pending::{Pending, Stage},
    shared_reads::SharedReads,
    watch::Watches,
};
use crate::{
    Epoch, Failure, Id, Leg, Mark, News, Op, Outcome, Output, Peer, RequestId, Routing, SentBy,
    Target, Time, Timeout,
    io::Io,
    liveness::Liveness,
    ops::{Reply, Request, Response},
    time::Alarm,
};

pub(crate) struct Client {
    last_id: u64,
    pending: BTreeMap<RequestId, Pending>,
    paused: BTreeSet<(Time, RequestId)>,
    sweep: Alarm,
    cache: ViewCache,
    shared_reads: SharedReads,
    watches: Watches,
    cold: Cold,
    /// A lookup has gone unanswered since this was last taken.
    pub has_lost_a_lookup: bool,
    finished: VecDeque<(RequestId, Result<Outcome, Failure>)>,
}

impl Client {
    pub fn new(io: &mut Io) -> Client {
        Client {
            last_id: io.nonce() >> 1,
            pending: BTreeMap::new(),
            paused: BTreeSet::new(),
            sweep: Alarm::default(),
            cache: ViewCache::default(),
            shared_reads: SharedReads::default(),
            watches: Watches::default(),
            cold: Cold::default(),
            has_lost_a_lookup: false,
            finished: VecDeque::new(),
        }
    }

    pub fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        RequestId(self.last_id)
    }

    pub fn submit(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        target: Target,
        op: Op,
        timeout: Timeout,
    ) -> RequestId {
        let id = self.next_id();
        let is_hot_read = matches!(op, Op::Get) && self.shared_reads.is_hot(target.id, io.now);
        let shares = if is_hot_read { self.shared_reads.add(target.id, id) } else { false };
        self.pending.insert(id, Pending::new(target, op, io.now, timeout));
        self.sweep.set(io.now + timeout.duration().min(io.timings.request_sweep));
        if !shares {
            self.dispatch(io, liveness, id);
        }
        id
    }

    pub fn watch(&mut self, target: Target, now: Time) -> RequestId {
        let watch = self.next_id();
        self.watches.add(watch, target, now);
        watch
    }

    /// The owner would drop it in time. But each wait for a lock is a watch, and those can come fast.
    pub fn unwatch(&mut self, io: &mut Io, liveness: &Liveness, watch: RequestId) {
        if let Some(target) = self.watches.remove(watch) {
            self.submit(
                io,
                liveness,
                target,
                Op::Unwatch(watch),
                Timeout::Fixed(io.timings.request),
            );
        }
    }

    /// Sends by the cached view, or asks for a lookup.
    fn dispatch(&mut self, io: &mut Io, liveness: &Liveness, id: RequestId) {
        if let Some(pending) = self.unless_sent_by_cache(io, liveness, id) {
            pending.stage = Stage::Cold { if_uncached: true };
            pending.since = io.now;
            self.cold.add(id);
        }
    }

    fn unless_sent_by_cache(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        id: RequestId,
    ) -> Option<&mut Pending> {
        let pending = self.pending.get_mut(&id)?;
        let any_replica_will_do = matches!(pending.op, Op::Get) && pending.setbacks == 0;
        let cached = self.cache.get(pending.target).and_then(|view| {
            let to = if !any_replica_will_do {
                pending.pick(liveness, view)
            } else if let Some(nearer) = nearest::nearer_replica(io, liveness, view) {
                nearer
            } else if self.shared_reads.is_hot(pending.target, io.now) {
                *view.replicas.choose(&mut io.rng)?
            } else {
                view.owner()
            };
            (!liveness.is_down(to)).then_some((to, view.epoch))
        });
        let Some((to, epoch)) = cached else { return Some(pending) };
        pending.send(io, id, to, epoch, SentBy::Cache);
        None
    }

    /// The next request whose turn it is to be [located](Client::locate).
    pub fn poll_cold(&mut self, io: &Io) -> Option<RequestId> {
        self.cold.take_next(io)
    }

    /// The id to look up for a request, unless its view has been cached while it waited. A get goes
    /// along. A write must not, since a lookup that goes round a slow peer can arrive twice.
    pub fn locate(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        id: RequestId,
    ) -> Option<(Id, Option<Request>)> {
        let Stage::Cold { if_uncached } = self.pending.get(&id)?.stage else { return None };
        let pending = if if_uncached {
            self.unless_sent_by_cache(io, liveness, id)?
        } else {
            self.pending.get_mut(&id)?
        };
        let is_passenger = matches!(pending.op, Op::Get);
        (pending.stage, pending.since) = (Stage::Locating { is_passenger }, io.now);
        let lookup = (pending.target, is_passenger.then(|| pending.request(id, Epoch::default())));
        self.cold.on_lookup(id, io.now);
        Some(lookup)
    }

    /// Whether a lookup would lead this request to the peer that it has been sent to.
    pub fn can_look_up(&self, id: RequestId) -> bool {
        let is_first_try = |pending: &Pending| {
            pending.setbacks == 0 && matches!(pending.stage, Stage::Sent { by: SentBy::Cache, .. })
        };
        self.pending.get(&id).is_some_and(is_first_try)
    }

    /// The request has not left, and is to follow the ring's own routes.
    pub fn look_up_instead(&mut self, io: &Io, id: RequestId) {
        if let Some(pending) = self.pending.get_mut(&id) {
            (pending.stage, pending.since) = (Stage::Cold { if_uncached: false }, io.now);
            self.cold.add(id);
        }
    }

    pub fn poll_finished(&mut self) -> Option<(RequestId, Result<Outcome, Failure>)> {
        self.finished.pop_front()
    }

    pub fn on_looked_up(&mut self, io: &mut Io, id: RequestId, owner: Result<Peer, Failure>) {
        self.cold.on_looked_up(id);
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let Stage::Locating { is_passenger } = pending.stage else { return };
        let owner = match owner {
            Ok(owner) => owner,
            Err(failure) => return self.pause(io, id, Some(failure)),
        };
        pending
            .obstacle
            .take_if(|obstacle| matches!(obstacle.failure, Failure::NoRing | Failure::NotFounded));
        if is_passenger {
            (pending.stage, pending.since) =
                (Stage::Sent { to: owner, by: SentBy::Lookup }, io.now);
        } else {
            pending.send(io, id, owner, Epoch::default(), SentBy::Lookup);
        }
    }

    pub fn on_message(&mut self, io: &mut Io, liveness: &Liveness, from: Peer, message: Response) {
        match message {
            Response::Reply(id, reply) => self.on_reply(io, liveness, from, id, reply),
            Response::Changed(watch, change) => self.watches.on_changed(io, watch, *change),
            Response::Renew(watch) => self.watches.hurry(watch, io.now),
            Response::Working => self.on_progress(io, from),
        }
    }

    fn on_reply(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        from: Peer,
        id: RequestId,
        reply: Reply,
    ) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let target = pending.target;
        match pending.stage {
            Stage::Sent { to, by } if to == from && matches!(pending.op, Op::Locate) => {
                pending.route.push(Leg { to, by, time: io.now - pending.since });
            }
            Stage::Sent { to, .. } if to == from => {}
            Stage::Locating { is_passenger: true } => {}
            // A slow answer to an earlier sending of a read is as good as any.
            _ if matches!(reply, Reply::Done { .. }) => {}
            // It comes from the first peer on the way.
            _ if matches!(reply, Reply::Denied(_)) => {}
            _ => return,
        }
        let caches = io.settings.routing == Routing::Tuned;
        match reply {
            Reply::Done { mut outcome, view, hot } => {
                if let Some(view) = view.filter(|_| caches) {
                    self.cache.insert(view);
                }
                if hot && caches {
                    self.shared_reads.mark_hot(target, io);
                }
                if let Outcome::Located { route, .. } = &mut outcome {
                    *route = std::mem::take(&mut pending.route);
                }
                self.finish(io, liveness, id, Ok(outcome));
            }
            Reply::Moved(view) => {
                pending.setbacks += 1;
                if pending.op.is_stale() {
                    // It passes over peers that are down, so nothing else would show that they are back.
                    for peer in view.peers().filter(|&peer| liveness.is_down(peer)) {
                        io.probe(peer);
                    }
                    // A voter may still have an older copy, so the read goes on for a while.
                    if view.replicas.iter().all(|&peer| liveness.is_down(peer)) {
                        pending.meet(Failure::NoView, io.now);
                    }
                }
                let to = pending.pick(liveness, &view);
                if liveness.is_down(to) {
                    io.probe(to);
                    self.pause(io, id, None);
                } else if pending.setbacks % 4 == 0 {
                    // Two peers that each name the other need time, not more messages.
                    self.pause(io, id, None);
                } else {
                    pending.send(io, id, to, view.epoch, SentBy::Redirect);
                }
                if caches {
                    self.cache.insert(view);
                }
            }
            Reply::Retry => {
                pending.obstacle = None;
                self.pause(io, id, None);
            }
            Reply::Blocked(all) => {
                // In a split we may have asked the small side, and be able to reach the other.
                let lately = io.now - io.timings.request;
                let (mut reachable, silent): (Vec<Peer>, Vec<Peer>) =
                    all.iter().partition(|&&peer| liveness.has_spoken_since(peer, lately));
                for peer in silent {
                    io.probe(peer);
                }
                reachable.retain(|&peer| !liveness.is_down(peer));
                let redirected = matches!(pending.stage, Stage::Sent { by: SentBy::Redirect, .. });
                match reachable.choose(&mut io.rng).filter(|_| !redirected) {
                    Some(&peer) => {
                        pending.setbacks += 1;
                        pending.send(io, id, peer, Epoch::default(), SentBy::Redirect);
                    }
                    None => self.pause(io, id, Some(Failure::Blocked(all))),
                }
            }
            Reply::NoView => self.pause(io, id, Some(Failure::NoView)),
            Reply::Full => self.finish(io, liveness, id, Err(Failure::Full)),
            Reply::NoHandler => self.finish(io, liveness, id, Err(Failure::NoHandler)),
            Reply::Denied(denial) => self.finish(io, liveness, id, Err(Failure::Denied(denial))),
            Reply::Lost => self.finish(io, liveness, id, Err(Failure::Unknown)),
        }
    }

    /// The transport knows that this request never left.
    pub fn on_undelivered(&mut self, io: &mut Io, to: Peer, id: RequestId) {
        if let Some(pending) = self.pending.get(&id).filter(|pending| pending.is_sent_to(to)) {
            self.cache.evict(pending.target);
            self.pause(io, id, None);
        }
    }

    /// The same because too much is queued for `to`, which a slow link is working off.
    pub fn on_congested(&mut self, io: &mut Io, to: Peer, id: RequestId) {
        if let Some(pending) = self.pending.get_mut(&id).filter(|pending| pending.is_sent_to(to)) {
            pending.on_progress(io.now);
            self.pause(io, id, None);
        }
    }

    /// A slow link is getting our requests to `peer` across, or their answers.
    pub fn on_progress(&mut self, io: &Io, peer: Peer) {
        for pending in self.pending.values_mut().filter(|pending| pending.is_sent_to(peer)) {
            io.mark(Mark::JudgedByProgress);
            pending.on_progress(io.now);
        }
    }

    /// Answers from `peer` to what we have sent so far are unlikely to come.
    pub fn on_peer_lost(&mut self, io: &mut Io, liveness: &Liveness, peer: Peer) {
        let stranded = self.pending.iter().filter(|(_, pending)| pending.is_sent_to(peer));
        for id in stranded.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.give_up_on_reply(io, liveness, id);
        }
    }

    fn give_up_on_reply(&mut self, io: &mut Io, liveness: &Liveness, id: RequestId) {
        let Some(pending) = self.pending.get(&id) else { return };
        self.cache.evict(pending.target);
        if pending.op.has_effect() {
            self.finish(io, liveness, id, Err(Failure::Unknown));
        } else {
            self.pause(io, id, None);
        }
    }

    /// The request was not applied. Tries again shortly.
    fn pause(&mut self, io: &mut Io, id: RequestId, obstacle: Option<Failure>) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        pending.setbacks += 1;
        if obstacle.is_some() || pending.setbacks % 3 == 0 {
            self.cache.evict(pending.target);
        }
        if let Some(failure) = obstacle {
            pending.meet(failure, io.now);
        }
        pending.stage = Stage::Paused;
        pending.since = io.now;
        let pause = (io.timings.request_pause * (1 << pending.setbacks.min(8)))
            .min(io.timings.request_sweep);
        self.paused.insert((io.about(pause), id));
    }

    fn finish(
        &mut self,
        io: &mut Io,
        liveness: &Liveness,
        id: RequestId,
        result: Result<Outcome, Failure>,
    ) {
        let Some(mut pending) = self.pending.remove(&id) else { return };
        if let Some(delay) = pending.take_delay(io, id, result.as_ref().err()) {
            io.tell(News::Delayed(delay));
        }
        let Pending { target, op, .. } = pending;
        self.cold.remove(id);
        if matches!(op, Op::Unwatch(_)) {
            return;
        }
        if let Op::Watch(watch, _) = op {
            let change = match &result {
                Ok(Outcome::Watching(change)) => Ok((**change).clone()),
                Ok(_) => Err(Failure::Unknown),
                Err(failure) => Err(failure.clone()),
            };
            if !self.watches.on_renewed(io, watch, change) {
                self.watches.remove(watch);
                io.emit(Output::Done(watch, result));
            }
            return;
        }
        let sharers =
            self.shared_reads.on_finished(target, id, |read| self.pending.contains_key(read));
        for sharer in sharers.answered {
            if result.is_err() {
                self.dispatch(io, liveness, sharer);
            } else if self.pending.remove(&sharer).is_some() {
                self.finished.push_back((sharer, result.clone()));
            }
        }
        if let Some(leader) = sharers.next_leader {
            self.dispatch(io, liveness, leader);
        }
        self.finished.push_back((id, result));
    }

    pub fn on_timeout(&mut self, io: &mut Io, liveness: &Liveness) {
        for (target, renewal) in self.watches.take_due(io.now) {
            self.submit(io, liveness, target, renewal, Timeout::Elastic(io.timings.watch / 2));
        }
        while let Some(&(due, id)) = self.paused.first()
            && due <= io.now
        {
            self.paused.pop_first();
            if self
                .pending
                .get(&id)
                .is_some_and(|p| matches!(p.stage, Stage::Paused) && io.now < p.deadline(io))
            {
                self.dispatch(io, liveness, id);
            }
        }
        if self.sweep.take_due(io.now) {
            let slow = self.pending.iter().filter(|(_, pending)| !pending.is_fresh(io));
            for id in slow.map(|(&id, _)| id).collect::<Vec<_>>() {
                self.chase(io, liveness, id);
            }
            let first_deadline =
                self.pending.values().map(|p| p.deadline(io)).filter(|&d| d > io.now).min();
            if !self.pending.is_empty() {
                self.sweep.set(
                    first_deadline.unwrap_or(Time::NEVER).min(io.now + io.timings.request_sweep),
                );
            }
        }
    }

    /// Looks after a request that is taking long.
    fn chase(&mut self, io: &mut Io, liveness: &Liveness, id: RequestId) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        pending.account(id, io.now);
        let patience_gone =
            pending.stalled_for(io) >= io.timings.request * (1 + pending.setbacks.min(8) / 4);
        if let Stage::Sent { to, .. } = pending.stage {
            io.probe(to);
            if pending.op.has_effect() {
                if io.now >= pending.deadline(io) + io.timings.write_grace {
                    self.give_up_on_reply(io, liveness, id);
                }
                return;
            }
        }
        let refused = pending
            .obstacle
            .as_ref()
            .is_some_and(|obstacle| io.now - obstacle.since >= io.timings.refuse_after);
        if io.now >= pending.deadline(io) || refused && !matches!(pending.stage, Stage::Sent { .. })
        {
            let failure =
                pending.obstacle.take().map_or(Failure::TimedOut, |obstacle| obstacle.failure);
            self.finish(io, liveness, id, Err(failure));
        } else if patience_gone
            && matches!(
                pending.stage,
                Stage::Sent { .. } | Stage::Cold { .. } | Stage::Locating { .. }
            )
        {
            self.has_lost_a_lookup |= matches!(pending.stage, Stage::Locating { .. });
            if matches!(pending.stage, Stage::Sent { .. }) {
                self.cache.evict(pending.target);
            }
            self.pause(io, id, None);
        }
    }

    pub fn deadline(&self) -> Time {
        let paused = self.paused.first().map_or(Time::NEVER, |&(due, _)| due);
        paused.min(self.sweep.time()).min(self.watches.alarm.time())
    }

    pub fn has_one_request(&self) -> bool {
        self.pending.len() == 1
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn known_peers(&self) -> impl Iterator<Item = Peer> {
        self.cache.views().flat_map(|view| view.peers())
    }
}
